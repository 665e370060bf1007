"""HTTP: thin routes, errors, keys, logs and metrics."""
