"""The encoding of Dask inputs for the estimators."""
