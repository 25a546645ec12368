"""A fit's estimates with their names and notes, and the errors that a covariance gives them."""

import dataclasses
import math

import numpy as np

from probreg._linalg.roots import compute_row_norms
from probreg._linalg.scatter import Scatter
from probreg._typing import FloatArray
from probreg.inference.coefficients import Inference
from probreg.inference.models import Model
from probreg.linear.glm.problem import MAX_RIDGE_INFORMATION
lazy from probreg.inference.group_df import compute_group_df

_LASSO_NOTE = (
    "The lasso selects and shrinks coefficients, so no standard error is valid. Refit with alpha=0 on new rows."
)
_RIDGE_NOTE = (
    "The fit is penalized. Errors and intervals are posterior ones, under the normal prior that the ridge represents, "
    "and there are no p-values."
)
_PRIOR_NOTE = (
    "The likelihood has no maximum, and a weak prior keeps some coefficients finite. Errors and intervals are "
    "posterior ones, and there are no p-values. Give the scale or shape fewer features, or choose a simpler family."
)
_MISSING_DATA_NOTE = (
    "With missing values in y the standard errors are computed from the data. Call probreg.inference.infer(fit, "
    'X, y), or give the estimator cov_type="robust".'
)


def describe_estimates(model: Model) -> Inference:
    """Return the estimates with their names and notes, and NaN as standard errors."""
    fit, terms = model.fit, model.terms * len(model.estimates)
    notes = [_LASSO_NOTE if model.has_lasso else _RIDGE_NOTE if model.alpha else _PRIOR_NOTE] * model.is_penalized
    if model.has_missing_outputs:
        notes = [_MISSING_DATA_NOTE]
    elif fit.information is None and fit.loglik == math.inf:
        notes = ["The model fits y exactly, so there are no standard errors."]
    elif fit.information is None and not model.has_lasso:
        reason = (
            "With this many penalized coefficients"
            if model.is_penalized and len(model.terms) > MAX_RIDGE_INFORMATION // len(model.estimates)
            else "With a penalty and missing values in y"
        )
        notes = [f"{reason} the fit keeps no information matrix, so there are no standard errors."]
    elif not model.has_lasso:
        for flags, meaning in (
            (model.aliased, "Aliased with earlier columns, and set to 0"),
            (model.separated, "Infinite, because the data are separated"),
            (model.on_boundary, "No standard error, because the optimum is on the boundary of the valid means"),
            (model.at_limit, "No standard error, because the parameter is fixed at a limit of the family"),
        ):
            if flags.any():
                notes.append(f"{meaning}: {model.list_terms(np.flatnonzero(flags))}.")
    if not fit.converged:
        notes.append("The fit did not converge, so none of these statistics can be trusted.")
    return model.build_inference(
        std_errors=np.full(len(terms), np.nan),
        df=model.df_residual if model.has_t_intervals else math.inf,
        testable=not model.is_penalized and fit.information is not None,
        notes=tuple(notes),
    )


def attach_roots(inference: Inference, model: Model, roots: FloatArray, scatter: Scatter | None) -> Inference:
    """Return `inference` with the covariance that `roots` and `scatter` define, and its standard errors."""
    if model.is_symmetric:
        intercepts = roots[0, :: len(model.terms)]
        intercepts -= intercepts.mean(axis=0)
    errors = compute_row_norms(roots).ravel()
    if scatter is not None:
        errors = np.outer(np.sqrt(scatter.diagonal()), errors).ravel()
    errors[model.aliased | model.on_boundary | model.at_limit] = np.nan
    errors[model.separated] = np.inf
    # Only model-based errors have a scatter. Robust ones count their own degrees of freedom.
    has_groups = model.has_shrinkage and scatter is not None
    group_df = compute_group_df(model, roots[0], float(inference.df)) if has_groups else None
    return dataclasses.replace(inference, std_errors=errors, roots=roots, scatter=scatter, group_df=group_df)
