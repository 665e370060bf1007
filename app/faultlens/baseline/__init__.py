"""What is expected of a row: the in-control mean, covariance and exact relations."""
