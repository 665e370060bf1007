"""A frozen model: columns, charts and a diagnoser. Fit, train, score, evaluate, and its file."""
