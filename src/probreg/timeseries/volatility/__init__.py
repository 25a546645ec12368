"""The dynamic panel model: `fit_dynamic`."""
