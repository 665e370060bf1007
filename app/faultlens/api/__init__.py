"""The HTTP interface. `app.create_app` builds it, and `middleware` is where each request begins."""
