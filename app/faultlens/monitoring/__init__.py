"""Streams, alarms and webhooks."""
