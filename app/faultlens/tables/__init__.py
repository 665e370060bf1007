"""Tables turn bytes into named columns and back, for every route and format."""
