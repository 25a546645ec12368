"""Robust, clustered and Newey-West covariances."""
