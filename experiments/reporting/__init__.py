"""Turns the results files into the tables and figures of the docs."""
