"""Special functions, and the densities, tails, quantiles and CRPS of the distributions."""
