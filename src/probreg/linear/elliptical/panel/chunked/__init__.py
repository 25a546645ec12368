"""Panel fits to Dask inputs, whose own rows are pseudo-observations with the moments of all chunks."""
