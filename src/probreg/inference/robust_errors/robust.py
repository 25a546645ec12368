"""The types of robust standard errors, with their small-sample factors and degrees of freedom."""

import dataclasses
import itertools
import math
from collections.abc import Iterable

import numpy as np
lazy from scipy import linalg

from probreg._linalg.roots import compute_row_norms
from probreg._typing import FloatArray, IndexArray
from probreg._validation import as_count, require_choice
from probreg.inference.coefficients import Inference
from probreg.inference.description import attach_roots, describe_estimates
from probreg.inference.models import Model
from probreg.inference.robust_errors.sandwich import RowSums, compute_default_lags
from probreg.inference.robust_errors.unit_leverage import MAX_OMITTED_VARIANCE

COV_TYPES = ("model", "quasi", "robust", "HC0", "HC1", "HC2", "HC3", "cluster", "newey_west")
_LEVERAGE_POWER = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
_UNIT_LEVERAGE_NOTE = (
    "No robust standard error, because a single {unit} has leverage 1 and leaves no residual to estimate its variance "
    "from: {names}."
)
_OMITTED_ROWS_NOTE = "The small-sample factor omits the {count:,} rows of singleton or separated levels."
_MIN_SINGULAR_VALUE, _MIN_RESIDUAL_DF = 1e-6, 1e-9
_ROBUST_RIDGE_NOTE = (
    "The fit is penalized. Errors and intervals leave out the penalty's bias, and there are no p-values."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CovarianceOptions:
    """How to estimate the covariance of the coefficients."""

    cov_type: str  # as `resolve_cov_type` returns it
    lags: int | None
    weight_type: str
    time_order: IndexArray | None = None


def resolve_cov_type(cov_type: str, lags: int | None, has_clusters: bool) -> str:
    """Return the type of covariance that the options select, or raise if they conflict."""
    require_choice("cov_type", cov_type, COV_TYPES)
    if lags is not None and cov_type != "newey_west":
        raise ValueError(
            f"lags applies to Newey-West errors only, but cov_type is {cov_type!r}. "
            'Set cov_type="newey_west", or leave lags out.'
        )
    if lags is not None:
        as_count("lags", lags, 0)
    if has_clusters and cov_type not in ("model", "robust", "cluster"):
        raise ValueError(f"clusters cannot be combined with cov_type={cov_type!r}. Leave one of them out.")
    if cov_type == "cluster" and not has_clusters:
        raise ValueError('cov_type="cluster" needs each row\'s cluster. Pass clusters=.')
    return "cluster" if has_clusters else "HC1" if cov_type == "robust" else cov_type


def compute_robust_inference(model: Model, sums: RowSums, options: CovarianceOptions) -> Inference:
    """Return the sandwich errors."""
    sandwich, dimensions = sums.sandwich, range(sums.dimension_count)
    cov_type, lags = options.cov_type, options.lags
    notes: tuple[str, ...] = ()
    leverage_power, absorbed = _LEVERAGE_POWER.get(cov_type, 0), sandwich.rows.absorbed
    row_count = model.fit.n_obs if sandwich.has_frequency_weights else float(sums.row_count)
    model.require_residuals(row_count)
    df_residual = max(row_count - model.rank, _MIN_RESIDUAL_DF)
    df, correction = df_residual if model.has_t_intervals else math.inf, 1.0
    if absorbed is not None and absorbed.has_fixed_effects:
        rank = model.rank - sum(term.edf for term in model.fit.additive.terms if term.kind == "fixed")
        row_count, omitted_count = absorbed.count_observations(), np.count_nonzero(~absorbed.is_counted)
        df_residual = max(row_count - rank - absorbed.count_fixed_effects(sums.clusters), 1)
        notes = (_OMITTED_ROWS_NOTE.format(count=omitted_count),) * bool(omitted_count)
    counts = tuple(map(sums.count_clusters, dimensions))
    if dimensions:
        if min(counts) < 2:
            raise ValueError("Clustered errors need two clusters or more, and every row is in one. Check clusters.")
        correction, df = min(counts) / (min(counts) - 1) * (row_count - 1) / df_residual, min(counts) - 1.0
        meats = [sums.compute_clustered_meat((dimension,)) for dimension in dimensions]
        meat = _combine_meats(sums, meats)
        method = f"clustered ({' and '.join(f'{count:,}' for count in counts)} clusters)"
    elif cov_type == "newey_west":
        lags = compute_default_lags(sums.row_count) if lags is None else int(lags)
        if lags >= sums.row_count:
            raise ValueError(f"lags must be less than the {sums.row_count} rows, not {lags}.")
        if sandwich.has_frequency_weights and not sums.has_unit_weights():
            raise ValueError(
                "Newey-West errors need one observation at each time, and frequency weights repeat rows. Fit with "
                'weight_type="relative" for decay weights, or with "precision" for inverse variances.'
            )
        meat, method = sums.compute_newey_west_meat(lags, options.time_order), f"Newey-West ({lags} lags)"
    else:
        correction = row_count / df_residual if cov_type == "HC1" else 1.0
        meat, method = sums.compute_heteroskedastic_meat(leverage_power), f"robust ({cov_type})"
    inference = describe_estimates(model)
    notes = ((_ROBUST_RIDGE_NOTE, *inference.notes[1:]) if model.is_penalized else inference.notes) + notes
    inference = dataclasses.replace(inference, method=method, df=df, notes=notes, cluster_counts=counts)
    inference = attach_roots(inference, model, sandwich.compute_roots(sums, meat * correction), None)
    pairs: Iterable[tuple[int | None, FloatArray]] = enumerate(meats) if dimensions else [(None, meat)]
    parts = [
        sandwich.find_unit_leverage(sums, part, index, leverage_power, model.is_penalized) for index, part in pairs
    ]
    directions = parts[0] if len(parts) == 1 else linalg.orth(np.hstack(parts), _MIN_SINGULAR_VALUE)
    unit = "cluster" if dimensions else "row"
    return _mask_unit_leverage(inference, model, sandwich.model_root, directions, unit)


def _combine_meats(sums: RowSums, meats: list[FloatArray]) -> FloatArray:
    """Return the multiway meat of Cameron, Gelbach and Miller (2011), with its negative eigenvalues raised to 0."""
    if len(meats) == 1:
        return meats[0]
    meat = sum(meats[1:], meats[0])
    for size in range(2, len(meats) + 1):
        for dimensions in itertools.combinations(range(len(meats)), size):
            meat += (-1) ** (size + 1) * sums.compute_clustered_meat(dimensions)
    # The score of an absorbed intercept sums to 0 in nested clusters, which must not change the slopes' errors.
    first = int(sums.sandwich.has_absorbed_intercept)
    values, vectors = np.linalg.eigh(meat[:, first:, first:])
    meat[:, first:, first:] -= vectors * values.clip(max=0)[:, None] @ vectors.mT
    if first:
        meat[:, 0, 1:] = meat[:, 1:, 0] = 0
        meat[:, 0, 0] = meat[:, 0, 0].clip(min=0)
    return meat


def _mask_unit_leverage(
    inference: Inference, model: Model, model_root: FloatArray, directions: FloatArray, unit: str
) -> Inference:
    """Return the inference with NaN for the errors that omit the variance along the whitened `directions`."""
    if not directions.size:
        return inference
    omitted_root = model_root @ directions
    omitted, total = compute_row_norms(omitted_root), compute_row_norms(model_root)
    is_masked = np.resize(omitted > math.sqrt(MAX_OMITTED_VARIANCE) * total, len(inference.terms))
    is_masked &= np.isfinite(inference.std_errors)
    notes = inference.notes
    if is_masked.any():
        names = model.list_terms(np.flatnonzero(is_masked))
        notes += (_UNIT_LEVERAGE_NOTE.format(unit=unit, names=names),)
    errors = np.where(is_masked, np.nan, inference.std_errors)
    return dataclasses.replace(inference, std_errors=errors, notes=notes, unit_leverage_root=omitted_root)
