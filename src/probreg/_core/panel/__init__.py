"""The steps of fits with shrinkage, factor structure or missing values."""
