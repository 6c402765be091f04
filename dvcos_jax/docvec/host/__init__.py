"""The objective, the tables and the noise as plain data. The default CPU fit needs no more.

Nothing here imports JAX, which would be a quarter of the time of a small fit.
"""
