"""Score predictive distributions against outcomes, directly or through scikit-learn's model selection.

Every metric takes the outcomes and then the distribution, as scikit-learn's take `y_true` and then `y_pred`.
A weight multiplies a row's score, and a weight of 0 excludes the row, whatever its values. Among several outputs,
one that is NaN counts as not observed.
"""

from probreg.scoring.censoring import apply_censoring
from probreg.scoring.metrics import compute_mean_score as compute_mean_score
from probreg.scoring.metrics import (
    coverage_error,
    cross_entropy,
    crps,
    energy_score,
    interval_coverage,
    interval_score,
    log_score,
)
from probreg.scoring.pipelines import predict_dist
from probreg.scoring.scorers import Scorer, scorer
from probreg.scoring.scorers import SupportsScoring as SupportsScoring

__all__ = [
    "Scorer",
    "apply_censoring",
    "coverage_error",
    "cross_entropy",
    "crps",
    "energy_score",
    "interval_coverage",
    "interval_score",
    "log_score",
    "predict_dist",
    "scorer",
]
