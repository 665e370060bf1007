"""Bytes to named columns and back, for every route and format."""
