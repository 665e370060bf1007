"""From a Phase-I table to a model."""
