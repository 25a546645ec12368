"""The robust errors of glum."""

import numpy as np
import pandas as pd

from benchmarks.isolated import PreparedCall


def prepare_glum_errors(X: pd.DataFrame, y: np.ndarray, clusters: np.ndarray | None) -> PreparedCall:
    """Export the clustered errors, or without `clusters` the HC1 errors. glum has no HC3."""
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="poisson", drop_first=True, gradient_tol=1e-8)
    return PreparedCall(lambda: model.fit(X, y).std_errors(X, y, clusters=clusters), np.asarray)
