"""A model: fitting, training, scoring, evaluating and dating with it, and its file."""
