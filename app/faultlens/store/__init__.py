"""SQL and migrations, nothing else."""
