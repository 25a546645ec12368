"""Smooths and random effects: normal priors on blocks of coefficients, whose variances REML estimates."""
