"""Each group of routes in the OpenAPI document has a file."""
