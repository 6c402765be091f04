"""The views of a text that the classifier reads."""
