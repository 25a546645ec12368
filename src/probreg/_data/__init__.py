"""Containers of training data: designs, per-row inputs, groups and Dask chunks."""
