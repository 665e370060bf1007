"""From the rows of a good period to a baseline and its charts: assumption checks, outliers, limits and the review."""
