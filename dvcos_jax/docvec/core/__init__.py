"""The pure JAX steps."""
