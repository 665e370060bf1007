"""A machine's feed: its rows are scored, stored and read back."""
