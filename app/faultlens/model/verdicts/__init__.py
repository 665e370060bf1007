"""Verdicts as columns, and the answers that are written from them."""
