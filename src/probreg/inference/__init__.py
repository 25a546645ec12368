"""Standard errors, tests, fit statistics and summaries for the results of linear fits."""

# Importing these modules registers their results with `build_model`.
from probreg.inference import distributional_model, elliptical_model, glm_model  # noqa: F401
from probreg.inference.coefficients import Inference, Test
from probreg.inference.linear import infer
from probreg.inference.mean_intervals import predict_mean_interval
from probreg.inference.statistics import (
    FitStatistics,
    fit_statistics,
    likelihood_ratio_test,
    quantile_residuals,
    summarize,
)
from probreg.inference.tables import CoefTable, Summary, Table

__all__ = [
    "CoefTable",
    "FitStatistics",
    "Inference",
    "Summary",
    "Table",
    "Test",
    "fit_statistics",
    "infer",
    "likelihood_ratio_test",
    "predict_mean_interval",
    "quantile_residuals",
    "summarize",
]
