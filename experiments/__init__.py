"""Holds the scripts behind the docs' figures. Run each as `python -m experiments.NAME`."""
