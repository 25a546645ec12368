"""The warnings of a generalized linear model."""

import numpy as np

from probreg._typing import BoolArray
from probreg._validation import describe_collinear, describe_columns, describe_nonconvergence
from probreg.errors import ConvergenceWarning, FitWarning, RankWarning, SeparationWarning, emit_warning
from probreg.linear.glm.result import GLMFit


def _describe_flagged_columns(fit: GLMFit, is_flagged: BoolArray) -> str:
    columns = is_flagged if is_flagged.ndim == 1 else np.asarray(is_flagged.any(axis=0))
    return describe_columns(columns.nonzero()[0], fit.feature_names)


def find_warnings(fit: GLMFit) -> list[tuple[str, type[FitWarning]]]:
    """Return the message and category of each warning about a fit."""
    warnings: list[tuple[str, type[FitWarning]]] = []
    if np.count_nonzero(fit.aliased):
        warnings.append(
            (describe_collinear(_describe_flagged_columns(fit, fit.aliased), fit.fit_intercept), RankWarning)
        )
    parts = ["the intercept"] * bool(np.count_nonzero(fit.intercept_separated))
    if np.count_nonzero(fit.separated):
        parts.append(_describe_flagged_columns(fit, fit.separated))
    if parts:
        message = (
            f"The responses are separated: some rows are fitted increasingly well as the coefficients of "
            f"{' and '.join(parts)} go to infinity, as when a level has only zeros. The result is the limiting fit, "
            "and those coefficients have no standard errors. Merge or drop such levels, or pass alpha=."
        )
        warnings.append((message, SeparationWarning))
    if fit.effects is not None and (description := fit.effects.describe_separation()):
        warnings.append((description, SeparationWarning))
    if not fit.converged:
        message = describe_nonconvergence(fit.n_iter, "pass alpha=, or use the family's default link")
        warnings.append((message, ConvergenceWarning))
    return warnings


def emit_fit_warnings(fit: GLMFit) -> GLMFit:
    for message, category in find_warnings(fit):
        emit_warning(message, category)
    return fit
