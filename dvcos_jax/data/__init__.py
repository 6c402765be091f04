"""Reads users' files and named benchmarks into plain records, and writes results back."""
