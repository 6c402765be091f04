"""The ways to minimise the loss. Each is a module with the functions of `base.Solver`."""
