"""The pass over rows of a family with linear predictors, Newton's method, the lasso and separation."""
