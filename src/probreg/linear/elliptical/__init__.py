"""Regression with normal or Student t errors."""
