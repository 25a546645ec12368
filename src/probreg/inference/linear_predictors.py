"""The sampling variance of linear predictors at new rows, from a root of their coefficients' covariance.

A root has one row for each parameter: predictor by predictor, each as its intercept, if it has one, and its slopes.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from probreg._core.linalg.lapack_nogil import solve_lower
from probreg._data.design import Design
from probreg._data.predictor_variance import (
    compute_dense_root_variance,
    compute_predictor_covariance,
    compute_predictor_variance,
)
from probreg._linalg.information import Information
from probreg._runtime.threads import blas_guard
from probreg._typing import FloatArray
from probreg.inference.coefficients import Inference
from probreg.inference.models import build_model
from probreg.inference.robust_errors.unit_leverage import MAX_OMITTED_VARIANCE
from probreg.inference.robust_errors.whitened_design import split_rows, uncenter_root
from probreg.linear.effects.result import EffectsFit
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.glm.result import GLMFit

# A row that is farther from the span of the training rows, relative to its standard error, is not estimable.
_SPAN_TOLERANCE = 1e-4
# Up to this many columns, a product with the root costs no more than a quadratic form in categorical columns.
_MAX_PRODUCT_COLUMNS = 64


def compute_root_covariance(root: FloatArray, designs: Sequence[Design], has_intercept: bool) -> FloatArray:
    """Return the covariance of predictors that each have a design, as rows x predictors x predictors."""
    first, row_count = int(has_intercept), len(designs[0])
    parts = np.split(root, list(itertools.accumulate(first + design.shape[1] for design in designs[:-1])))
    is_dense = all(design._is_dense for design in designs)
    if row_count and not is_dense and root.shape[1] > _MAX_PRODUCT_COLUMNS:
        # A quadratic form loses the digits of large offsets, unless the rows are centered.
        centers = [design.transposed_product(np.full(row_count, first / row_count)) for design in designs]
        centered = np.concatenate(
            [
                np.r_[part[:first] + center @ part[first:], part[first:]]
                for part, center in zip(parts, centers, strict=True)
            ]
        )
        return compute_predictor_covariance(centered @ centered.T, designs, centers, has_intercept)
    if is_dense and len(designs) == 1 and 0 < len(root) <= root.shape[1] < row_count / 8:
        return compute_dense_root_variance(root, designs[0], has_intercept)[:, None, None]
    covariance = np.zeros((row_count, len(designs), len(designs)))
    with blas_guard:
        for span in split_rows(row_count if root.size else 0, root.shape[1] * len(designs)):
            products = [
                design[span].product(part[first:]) + part[:first].sum(axis=0)
                for design, part in zip(designs, parts, strict=True)
            ]
            for i, j in itertools.combinations_with_replacement(range(len(designs)), 2):
                covariance[span, i, j] = covariance[span, j, i] = np.vecdot(products[i], products[j])
    return covariance


def compute_variances(root: FloatArray, design: Design, has_intercept: bool) -> FloatArray:
    """Return the variances of predictors that share a design, as rows x predictors."""
    parts = np.split(root, max(len(root) // max(has_intercept + design.shape[1], 1), 1))
    return np.column_stack([compute_root_covariance(part, [design], has_intercept)[:, 0] for part in parts])


def compute_null_root(information: Information, centers: Sequence[FloatArray], has_intercept: bool) -> FloatArray:
    """Return the directions that aliasing or separation leave undetermined, for predictors with these centers.

    They are scaled so that a row is not estimable if its variance under this root exceeds its model-based variance.
    """
    aliased = np.flatnonzero(information.aliased)
    root = np.zeros((len(information.scale), len(aliased)))
    if not aliased.size:
        return root
    root[aliased, np.arange(len(aliased))] = 1 / _SPAN_TOLERANCE
    scale = np.where(information.scale > 0, information.scale, 1)  # a column of zeros has no scale
    root = solve_lower(information.lower, root, transpose=True) * scale[:, None]
    if has_intercept:
        uncenter_root(root, centers)
    return root


def _compute_effect_covariance(
    fit: GLMFit, effects: EffectsFit, inference: Inference, root: FloatArray, design: Design
) -> FloatArray:
    """The error of the effects is model-based, whatever that of the coefficients is."""
    assert fit.information is not None
    scatter = build_model(fit).compute_scatter() if inference.scatter is None else inference.scatter
    count, dispersion = fit.family.n_predictors, max(scatter.diagonal()[0], 1e-300)
    root = root / (1 if inference.scatter is not None else math.sqrt(dispersion))
    if fit.fit_intercept:
        uncenter_root(root, [-fit.information.centre] * count)
    covariance = dispersion * effects.compute_covariance(
        [design] * count, [len(root) // count] * count, root, len(design)
    )
    covariance[effects.compute_separated_variance(design) > 0] = np.nan
    return covariance if fit.family.is_categorical else covariance[:, 0]


def compute_fit_covariance(fit: EllipticalFit | GLMFit, inference: Inference, design: Design) -> FloatArray:
    """Return the predictors' variances as rows x outputs, or a multinomial's as rows x predictors x predictors.

    They are NaN where a row depends on a combination of coefficients that has no valid standard error.
    """
    assert inference.roots is not None
    information, has_intercept = fit.information, fit.fit_intercept
    root = inference.roots[0] if len(inference.roots) == 1 else np.concatenate(inference.roots)
    is_multinomial = isinstance(fit, GLMFit) and fit.family.is_categorical
    if isinstance(fit, GLMFit) and fit.effects is not None:
        return _compute_effect_covariance(fit, fit.effects, inference, root, design)
    if is_multinomial:
        covariance = compute_root_covariance(root, [design] * len(fit.coef), has_intercept)
    elif inference.scatter is not None and information is not None:
        covariance = compute_predictor_variance(information, design)[:, None] * inference.scatter.diagonal()
    else:
        covariance = compute_variances(root, design, has_intercept)
    if isinstance(fit, GLMFit) and fit.on_boundary:
        return np.full(covariance.shape, np.nan)
    invalid_roots = (
        [] if inference.unit_leverage_root is None else [inference.unit_leverage_root / math.sqrt(MAX_OMITTED_VARIANCE)]
    )
    # The direction that a symmetric multinomial leaves undetermined changes no probability.
    if information is not None and np.count_nonzero(information.aliased) and not build_model(fit).is_symmetric:
        centers = [information.centre] * information.n_predictors
        invalid_roots.append(compute_null_root(information, centers, has_intercept))
    if not invalid_roots:
        return covariance
    # With missing values in y the information was in the units of the covariance, and the fit does not keep it.
    reference = covariance
    if information is not None:
        reference = compute_variances(information.covariance_root(), design, has_intercept)
    is_invalid = compute_variances(np.hstack(invalid_roots), design, has_intercept) > reference
    return np.where(
        np.reshape(is_invalid.any(axis=1), (-1, 1, 1)) if is_multinomial else is_invalid, np.nan, covariance
    )
