"""The process, its threads and devices, compiled kernels, and the checkpoints of a run."""
