"""Normal and Student t fits with shrinkage, a structured scatter or missing values."""
