"""HTTP: thin routes, errors, keys, and the pools that keep long work out of the serving process."""
