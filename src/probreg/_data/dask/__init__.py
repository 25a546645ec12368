"""Dask inputs as chunks of rows, with merged passes and lazy predictions."""
