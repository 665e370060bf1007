"""How far a row is from what is expected, and which measurements moved."""
