"""The store holds the SQL and the migrations, and nothing else."""
