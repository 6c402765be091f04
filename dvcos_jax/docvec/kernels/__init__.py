"""Compiled code for the CPU. It never imports JAX, so that one prediction is quick."""
