"""The standard errors of a linear fit."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from probreg._data.dask.chunks import Chunks
from probreg._data.observations import CENSORING_INPUT_NAMES, PREDICTION_INPUT_NAMES, ObservationData
from probreg._results.batch import BatchResult
from probreg._runtime.progress import track_progress
from probreg._runtime.threads import blas_guard
from probreg._typing import CovarianceType, DataLike, FloatArray, LabelsLike, WeightType
from probreg._validation import (
    as_numbers,
    as_outputs,
    as_weights,
    exclude_empty_rows,
    has_dask_input,
    list_items,
    reject_dask_option,
    require_choice,
    select_columns,
)
from probreg._validation.weight_types import WEIGHT_TYPES, count_observations, has_integer_values
from probreg.inference.adapters import FitAdapter, SupportsPrediction, adapt_fit
from probreg.inference.coefficients import Inference
from probreg.inference.description import attach_roots, describe_estimates
from probreg.inference.missing_data import MissingDataModel
from probreg.inference.models import Model, NamedCoefficients, build_model, reject_grouped_fits
from probreg.inference.posterior import describe_posterior
from probreg.inference.robust_errors.clusters import read_cluster_codes
from probreg.inference.robust_errors.robust import CovarianceOptions, compute_robust_inference, resolve_cov_type
from probreg.inference.robust_errors.sandwich import RowSums, find_serial_order
from probreg.linear.bayes.result import BayesFit
from probreg.linear.distributional.result import DistributionalFit
lazy from probreg.inference.chunked_rows import create_training_chunks, sum_chunk_weights
lazy from probreg.inference.robust_errors.chunked_sums import ChunkedSums

_NO_OBSERVATIONS = ObservationData()
QUASI_METHOD = "quasi-likelihood"
_QUASI_NOTE = "The smoothing parameters and the tests of smooths and random effects assume the family's variance."


class FeatureEncoder(Protocol):
    """The part of an estimator's encoder that relates features to the columns of a frame."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def variables(self) -> tuple[Any, ...]: ...

    def find_feature_indices(self, name: str) -> list[int]: ...


def infer(
    fit: SupportsPrediction,
    X: DataLike | None = None,
    y: LabelsLike | None = None,
    *,
    cov_type: CovarianceType = "model",
    clusters: LabelsLike | None = None,
    lags: int | None = None,
    sample_weight: DataLike | None = None,
    weight_type: WeightType = "auto",
    offset: DataLike | None = None,
    exposure: DataLike | None = None,
    trials: DataLike | None = None,
    right_censored: DataLike | None = None,
    left_censored: DataLike | None = None,
    y_upper: DataLike | None = None,
    truncated_below: DataLike | None = None,
    truncated_above: DataLike | None = None,
) -> Inference:
    """Return a fit's standard errors, with its intervals and Wald tests.

    Parameters
    ----------
    fit : result of `fit_normal`, `fit_student_t`, `fit_glm` or `fit_bayes`, or their fitted estimator
        Or a `DistributionalRegressor`. An estimator reads the data as its `fit` does, with its own formula, named
        columns and `weight_type`.
    X : array_like or data frame of shape (rows, features), optional
        The features.
    y : array_like or data frame of shape (rows,) or (rows, outputs), optional
        The training data. Model-based errors need none, unless a joint fit had missing values in `y`. Dask
        inputs are read chunk by chunk.
    cov_type : {"model", "quasi", "robust", "HC0", "HC1", "HC2", "HC3", "cluster", "newey_west"}, default "model"
        "quasi" scales the model-based covariance by Pearson's dispersion. "robust" is "HC1". Newey-West errors take
        the rows as consecutive in time, in the order of their dates if a pandas index has any.
    clusters : array_like of shape (rows,) or (rows, dimensions), or a list of vectors, optional
        Labels of any type. Passing them selects clustered errors, in one to four dimensions.
    lags : int, optional
        For Newey-West errors. The default is ``floor(4 (rows / 100) ** (2 / 9))``.
    sample_weight, offset, exposure, trials : array_like of shape (rows,), optional
        As they were passed to the fit.
    right_censored, left_censored, y_upper, truncated_below, truncated_above : array_like of shape (rows,), optional
        As they were passed to a distributional fit.
    weight_type : {"auto", "frequency", "relative", "precision"}, default "auto"
        "auto" is the type that the fit used.

    Returns
    -------
    Inference
        The estimates and their covariance.

    References
    ----------
    .. [1] MacKinnon, J. G. and White, H. (1985). Some heteroskedasticity-consistent covariance matrix estimators with
       improved finite sample properties. Journal of Econometrics 29, 305-325.
    .. [2] Liang, K.-Y. and Zeger, S. L. (1986). Longitudinal data analysis using generalized linear models.
       Biometrika 73, 13-22.
    .. [3] Newey, W. K. and West, K. D. (1987). A simple, positive semi-definite, heteroskedasticity and
       autocorrelation consistent covariance matrix. Econometrica 55, 703-708.

    Examples
    --------
    >>> fit = pr.fit_normal([[0.0], [1.0], [2.0], [3.0]], [0.0, 1.0, 1.0, 3.0])
    >>> pr.inference.infer(fit).std_errors.round(3)
    array([0.495, 0.265])
    """
    resolved_type = resolve_cov_type(cov_type, lags, clusters is not None)
    require_choice("weight_type", weight_type, WEIGHT_TYPES)
    time_order = find_serial_order(X=X, y=y, sample_weight=sample_weight) if resolved_type == "newey_west" else None
    adapter = adapt_fit(fit)
    observations = ObservationData(
        y=y,
        sample_weight=sample_weight,
        offset=offset,
        exposure=exposure,
        trials=trials,
        clusters=clusters,
        right_censored=right_censored,
        left_censored=left_censored,
        y_upper=y_upper,
        truncated_below=truncated_below,
        truncated_above=truncated_above,
    )
    if (censoring := observations.get_arguments(CENSORING_INPUT_NAMES)) and not isinstance(
        adapter.result, DistributionalFit
    ):
        raise ValueError(f"Only a distributional fit takes {next(iter(censoring))}. Leave it out.")
    options = CovarianceOptions(
        cov_type=resolved_type,
        lags=lags,
        weight_type=adapter.weight_type if weight_type == "auto" else weight_type,
        time_order=time_order,
    )
    if has_dask_input(X, *observations.get_arguments().values()):
        return adapter.attach_source_columns(infer_chunks(adapter, X, observations, options))
    X, observations = adapter.encode_training_data(X, observations)
    observations.check_indexes(X)
    if resolved_type not in ("model", "quasi") and observations.y is None:
        raise ValueError(f"{resolved_type} errors are computed from the data. Pass the X and y that the fit was given.")
    return adapter.attach_source_columns(infer_result(adapter.get_model_source(), X, observations, options))


def infer_chunks(
    adapter: FitAdapter, X: object, observations: ObservationData, options: CovarianceOptions
) -> Inference:
    """Return what `infer` does, for Dask inputs that are not encoded."""
    if isinstance(adapter.result, BatchResult):
        reject_dask_option("The errors of several separate fits", "Pass one fit and its column of y")
    chunks = create_training_chunks(adapter, X, observations, options.cov_type == "newey_west")
    return infer_result(adapter.get_model_source(), chunks, _NO_OBSERVATIONS, options)


def attach_source_columns(inference: Inference, encoders: Iterable[FeatureEncoder]) -> Inference:
    """Return the inference with the terms that the encoders compute from each column of a frame."""
    terms_by_column: dict[str, tuple[str, ...]] = {}
    for encoder in encoders:
        columns = {column for variable in encoder.variables for column in variable.columns}
        for column in sorted(columns.difference(encoder.names)):
            terms = (encoder.names[index] for index in encoder.find_feature_indices(column))
            terms_by_column[column] = (*terms_by_column.get(column, ()), *terms)
    return dataclasses.replace(inference, terms_by_column=terms_by_column)


@functools.singledispatch
def infer_result(
    fit: object, X: DataLike | Chunks | None, observations: ObservationData, options: CovarianceOptions
) -> Inference:
    """Return what `infer` does, for a result and the encoded data."""
    model = build_model(fit)
    is_model_based = options.cov_type == "model"
    needs_information = model.has_missing_outputs and observations.y is not None
    if is_model_based:
        model.require_residuals(model.fit.n_obs)
    if model.has_lasso or (model.fit.information is None and not needs_information):
        return describe_estimates(model)
    if options.cov_type == "quasi":
        return _infer_quasi_likelihood(model, X, observations)
    if is_model_based and not needs_information:
        root = model.compute_model_root()
        return attach_roots(describe_estimates(model), model, root[None], model.compute_scatter())
    return _infer_from_data(model, X, observations, options)


def count_fractional_rows(sample_weight: DataLike | None, row_count: int) -> int | None:
    """Return the number of rows with a positive weight, or None if the weights are whole numbers."""
    weights = as_weights(sample_weight, row_count)
    return None if weights is None or has_integer_values(weights) else int(np.count_nonzero(weights))


def _infer_quasi_likelihood(model: Model, X: DataLike | Chunks | None, observations: ObservationData) -> Inference:
    """Return the model-based errors with a dispersion that is estimated from Pearson's statistic."""
    if model.has_missing_outputs:
        raise ValueError('cov_type="quasi" needs complete outputs, and y had missing values. Use cov_type="robust".')
    row_count = None
    if model.weight_type == "frequency" and not model.has_dispersion:
        if isinstance(X, Chunks):
            totals = sum_chunk_weights(X)
            row_count = None if totals.has_integer_values else totals.positive_count
        elif observations.y is not None:
            row_count = count_fractional_rows(observations.sample_weight, len(observations.y))
    observation_count = model.fit.n_obs if row_count is None else row_count
    model.require_residuals(observation_count)
    scatter, inference = model.compute_quasi_scatter(row_count), describe_estimates(model)
    notes = inference.notes + (_QUASI_NOTE,) * (model.has_shrinkage and not model.has_dispersion)
    inference = dataclasses.replace(inference, method=QUASI_METHOD, df=observation_count - model.rank, notes=notes)
    return attach_roots(inference, model, model.compute_model_root()[None], scatter)


def _infer_from_data(
    model: Model, X: DataLike | Chunks | None, observations: ObservationData, options: CovarianceOptions
) -> Inference:
    if isinstance(X, Chunks):
        if model.has_missing_outputs:
            reject_dask_option("The errors of a fit with missing outputs", "Drop the incomplete rows")
        return compute_robust_inference(model, ChunkedSums(model, X, options.weight_type), options)
    fit, y = model.fit, observations.y
    weight_type = model.weight_type if options.weight_type == "auto" else options.weight_type
    weights = model.read_weights(observations)
    model.require_observation_count(count_observations(weights, len(y), weight_type))
    rows = slice(None) if weights is None or weights.all() else np.flatnonzero(weights)
    scaled_weights = None if weights is None else weights[rows] / fit.weight_sum * fit.n_obs
    if model.has_missing_outputs:
        model = MissingDataModel(fit, X, y, rows, scaled_weights, use_observed_curvature=options.cov_type != "model")
        if options.cov_type == "model":
            return _infer_missing_data(model)
    precisions = as_weights(observations.sample_weight, len(y)) if weight_type == "precision" else None
    observations = dataclasses.replace(observations, sample_weight=precisions)
    row_scores = model.compute_row_scores(X, observations, rows, scaled_weights)
    cluster_codes = [] if observations.clusters is None else read_cluster_codes(observations.clusters, len(y), rows)
    if options.time_order is not None:
        # The ranks of the rows with a positive weight give their order among themselves.
        options = dataclasses.replace(options, time_order=np.argsort(np.argsort(options.time_order)[rows]))
    # Under a fixed dispersion "auto" keeps the scale of fractional weights, but they do not count copies of a row.
    is_fractional = options.weight_type == "auto" and weights is not None and not has_integer_values(weights)
    has_frequency_weights = weight_type == "frequency" and not is_fractional
    # BLAS threads that these small products started would spin, and slow the threaded passes between them.
    with blas_guard:
        sandwich = model.create_sandwich(row_scores, scaled_weights, has_frequency_weights)
        return compute_robust_inference(model, RowSums(sandwich, cluster_codes), options)


def _infer_missing_data(model: MissingDataModel) -> Inference:
    """Return model-based errors. Each output's small-sample correction counts only the rows that observe it."""
    inference, root = describe_estimates(model), model.fit.information.covariance_root()
    if model.has_t_intervals:
        df = np.repeat(model.output_df, len(model.terms))
        root *= np.sqrt(model.compute_small_sample_factor(df))[:, None]
        inference = dataclasses.replace(inference, df=df)
    return attach_roots(inference, model, root[None], None)


@infer_result.register(BayesFit)
def _infer_posterior(
    fit: BayesFit, X: DataLike | None, observations: ObservationData, options: CovarianceOptions
) -> Inference:
    if options.cov_type != "model":
        raise ValueError(f"A Bayesian fit has a posterior, and no robust errors ({options.cov_type}). Use fit_normal.")
    return describe_posterior(fit)


@infer_result.register(BatchResult)
def _infer_separate_fits(
    fits: BatchResult, X: DataLike | None, observations: ObservationData, options: CovarianceOptions
) -> Inference:
    """Return the concatenated errors of separate fits. A column whose fit failed holds NaN."""
    reject_grouped_fits(fits)
    coefficients, outputs = NamedCoefficients(fits), None
    if options.cov_type != "model" and observations.y is not None:
        outputs = as_outputs(select_columns(observations.y, fits.output_names, "y"))
    term_count, labels = len(coefficients.terms), coefficients.outputs or ()
    errors, df = np.full(coefficients.estimates.shape, np.nan), np.full(coefficients.estimates.shape, np.inf)
    roots, inference = np.full((len(fits), term_count, term_count), np.nan), None
    labels_by_note: dict[str, list[str]] = {}
    omitted_roots: dict[int, FloatArray] = {}
    for column in track_progress(range(len(fits)), "Standard errors"):
        if np.isnan(fits.logliks[column]):
            labels_by_note.setdefault("The fit failed.", []).append(labels[column])
            continue
        column_data = _NO_OBSERVATIONS if outputs is None else _select_column(observations, outputs, column)
        inference = infer_result(fits[column], X, column_data, options)
        errors[column], df[column] = inference.std_errors, inference.df
        if inference.roots is not None:
            scale = 1 if inference.scatter is None else np.sqrt(inference.scatter.diagonal())
            roots[column] = inference.roots[0] * scale
        if inference.unit_leverage_root is not None:
            omitted_roots[column] = inference.unit_leverage_root
        for note in inference.notes:
            labels_by_note.setdefault(note, []).append(labels[column])
    assert inference is not None  # a call whose every fit fails raises
    return coefficients.build_inference(
        std_errors=errors.ravel(),
        df=df.ravel(),
        method=inference.method,
        cluster_counts=inference.cluster_counts,
        testable=inference.testable,
        notes=tuple(
            note if len(names) == len(fits) else f"For {list_items(names)}: {note}"
            for note, names in labels_by_note.items()
        ),
        roots=roots,
        unit_leverage_root=_stack_roots(omitted_roots, len(fits), term_count) if omitted_roots else None,
    )


def _stack_roots(roots: dict[int, FloatArray], fit_count: int, term_count: int) -> FloatArray:
    """Return the fits' roots stacked vertically, padded with zeros."""
    stacked = np.zeros((fit_count, term_count, max(root.shape[1] for root in roots.values())))
    for index, root in roots.items():
        stacked[index, :, : root.shape[1]] = root
    return np.concatenate(stacked)


def _select_column(observations: ObservationData, outputs: FloatArray, column: int) -> ObservationData:
    """Return one column's inputs. A row in which it is missing had weight 0 in its fit."""
    y, weights = outputs[:, column], as_weights(observations.sample_weight, len(outputs))
    column_inputs = {
        name: as_numbers(values, name)[:, column]
        for name, values in observations.get_arguments(PREDICTION_INPUT_NAMES).items()
        if np.shape(values) == outputs.shape
    }
    return dataclasses.replace(observations, y=y, sample_weight=exclude_empty_rows(y, weights), **column_inputs)
