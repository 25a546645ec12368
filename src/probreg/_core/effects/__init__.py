"""Kernels for effects that have a value for each level of a factor, and that a solver eliminates."""
