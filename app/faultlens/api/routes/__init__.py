"""The routes, one file for each group in the OpenAPI document."""
