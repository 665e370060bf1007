"""From labelled fault rows to a model that also diagnoses."""
