"""The classifier: everything that learns from labels."""
