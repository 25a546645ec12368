"""Quadrature, root finding and special functions on arrays of rows."""
