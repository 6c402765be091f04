"""The scikit-learn estimators: thin classes over `docvec` and `supervised`."""
