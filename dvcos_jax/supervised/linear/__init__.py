"""The classifier over the counts and the vectors: regressions, stacked into one."""
