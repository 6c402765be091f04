"""Scores models under a named protocol, and compares variants of them."""
