"""The exceptions and warnings of fits."""

import os
import warnings

_PACKAGE_DIRECTORY = os.path.dirname(__file__) + os.sep


class FitWarning(UserWarning):
    """The base class of probreg's warnings."""


class RankWarning(FitWarning):
    """Features are collinear. Later aliased columns get the coefficient 0, and the fitted values are unaffected."""


class SeparationWarning(FitWarning):
    """A coefficient is infinite. The result is the limiting fit, with no finite standard error for it."""


class SingularScatterWarning(FitWarning):
    """A normal fit's residual covariance is singular. The coefficients are unaffected, and `log_score` raises."""


class ConvergenceWarning(FitWarning):
    """The fit stopped before it converged."""


class SingularScatterError(ValueError):
    """The scatter matrix is singular, so there is no density."""


class UnboundedLikelihoodError(ValueError):
    """The likelihood grows without limit, so no maximum-likelihood fit exists."""


def emit_warning(message: str, category: type[FitWarning]) -> None:
    """Warn at the first line of the call stack that is outside probreg."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
