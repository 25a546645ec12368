"""scikit-learn estimators: thin wrappers around the fit functions."""
