"""Compiled kernels. They hold no policy, raise no warnings and report by status code."""
