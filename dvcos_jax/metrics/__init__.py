"""Scores of predictions, and their plots."""
