"""Episodes of signals, the people who work them, and the webhooks that announce them."""
