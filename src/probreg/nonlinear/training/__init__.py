"""The training rows, folds and held-out calibration that boosting and nets share."""
