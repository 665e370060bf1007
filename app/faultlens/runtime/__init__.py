"""What keeps a serving process free: pools, jobs, group commit, micro-batching and the spool. It knows no HTTP."""
