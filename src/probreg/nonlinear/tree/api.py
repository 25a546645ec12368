"""Fit a distributional tree, whose splits detect a change in any parameter of a family."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from probreg._data.observations import ObservationData
from probreg._data.responses import (
    ResponseData,
    eliminate_offset,
    fit_shape_parameter,
    has_free_df,
    has_free_power,
    read_responses,
)
from probreg._runtime.threads import create_thread_team
from probreg._typing import DataLike, FloatArray, FloatOrAuto, IndexArray, LabelsLike, Seed, WeightType
from probreg._validation import (
    as_count,
    as_features,
    as_flag,
    as_number,
    describe_columns,
    find_weighted_rows,
    get_column_names,
    is_auto,
)
from probreg._validation.weight_types import count_observations, require_observations
from probreg.distributions.base import as_generator
from probreg.families import Family
from probreg.families.distributional import Distributional
from probreg.nonlinear.training.scaling import require_finite_features
from probreg.nonlinear.tree.growth import NodeArrays, build_split_rules, grow_tree, prune_tree, sort_features
from probreg.nonlinear.tree.leaves import NodeFitter
from probreg.nonlinear.tree.result import TreeFit

__all__ = ["TreeFit", "fit_tree"]

MAX_ROW_COUNT = 2_000_000_000
MAX_LEVEL_COUNT = 1_000_000
# The cuts along one feature are so correlated that they count as about this many independent tests.
_TESTS_PER_FEATURE = 10


def fit_tree(
    X: DataLike | None,
    y: LabelsLike,
    *,
    family: str | Family = "normal",
    df: float | Literal["auto", "varying"] = "auto",
    power: FloatOrAuto = "auto",
    max_depth: int | None = None,
    min_samples_leaf: FloatOrAuto = "auto",
    significance: float = 0.05,
    categorical: Sequence[int] = (),
    offset: DataLike | None = None,
    exposure: DataLike | None = None,
    trials: DataLike | None = None,
    right_censored: DataLike | None = None,
    left_censored: DataLike | None = None,
    y_upper: DataLike | None = None,
    truncated_below: DataLike | None = None,
    truncated_above: DataLike | None = None,
    sample_weight: DataLike | None = None,
    weight_type: WeightType = "auto",
    parameter_uncertainty: bool = True,
    random_state: Seed = None,
    n_threads: int | None = None,
) -> TreeFit:
    """Fit a distributional tree. The options are `TreeRegressor`'s, and `categorical` lists the columns of codes."""
    observations = ObservationData(
        y=y,
        sample_weight=sample_weight,
        offset=offset,
        exposure=exposure,
        trials=trials,
        right_censored=right_censored,
        left_censored=left_censored,
        y_upper=y_upper,
        truncated_below=truncated_below,
        truncated_above=truncated_above,
    )
    observations.check_indexes(X)
    depth_limit = math.inf if max_depth is None else as_count("max_depth", max_depth, 0)
    significance = as_number("significance", significance, 0, 1, closed="right")
    parameter_uncertainty = as_flag("parameter_uncertainty", parameter_uncertainty)
    full_data = read_responses(observations, family, weight_type, df=df, power=power).with_unbounded_support()
    features, weights, feature_names = as_features(X, len(full_data.y)), full_data.sample_weight, get_column_names(X)
    _check_features(features, weights, categorical, feature_names)
    count = count_observations(weights, len(features), full_data.weight_type)
    if weights is not None and np.count_nonzero(weights) > 1:
        require_observations(count, 1 + 1e-6, "a tree", True)
    rows = find_weighted_rows(weights, len(features))
    data = _normalize_weights(full_data.select_rows(rows), count)
    equivalent, jacobian_loss = eliminate_offset(data)
    # The exposure that is equivalent to an offset depends on the power, which may still change.
    data, jacobian_loss = (data, 0.0) if "power" in data.family.shape_parameters else (equivalent, jacobian_loss)
    min_weight = _resolve_min_weight(min_samples_leaf, count, data.family.n_predictors)
    feature_count = features.shape[1]
    columns = np.arange(feature_count)
    if random_state is not None:
        columns = as_generator(random_state, "random_state").permutation(feature_count)
    test_level = significance / (_TESTS_PER_FEATURE * max(feature_count, 1))
    critical_value = 0.0 if significance == 1 else float(chdtri(data.family.n_predictors, test_level))
    has_free_shape = has_free_df(family, df) or has_free_power(family, power)

    with create_thread_team(n_threads, 1000.0 * features.size) as thread_team:
        require_finite_features(thread_team, features, weights, feature_names, allow_nan=True)
        root = equivalent.fit_constant(thread_team)
        fitter = NodeFitter(thread_team, data, root)
        if not math.isfinite(fitter.compute_loss(data, np.array([0, len(rows)]), root[None])):
            raise ValueError(f"y is {data.y.flat[np.abs(data.y).argmax()]:g} in one row, too large to fit. Drop it.")
        entries = sort_features(thread_team, features, rows, columns)
        nodes = grow_tree(fitter, entries, np.isin(columns, categorical), depth_limit, min_weight, critical_value)
        nodes, order = prune_tree(nodes, critical_value), entries[0, :, 0]
        fitted_family, loss, location_variance = _evaluate_tree(fitter, nodes, entries[0], has_free_shape)
    nodes.feature[nodes.feature >= 0] = columns[nodes.feature[nodes.feature >= 0]]
    threshold, missing_left, level_start, level_left = build_split_rules(nodes, features, rows, order, categorical)
    return TreeFit(
        family=fitted_family,
        predictors=nodes.predictors + data.compute_predictor_shift(),
        weight=nodes.weight,
        feature=nodes.feature,
        left=nodes.left,
        threshold=threshold,
        missing_left=missing_left,
        level_start=level_start,
        level_left=level_left,
        gain=nodes.gain,
        loglik=float(-(loss + jacobian_loss) * (1 if weights is None else weights.sum() / count)),
        n_features=feature_count,
        row_inputs=data.row_input_names,
        feature_names=feature_names,
        output_names=get_column_names(y),
        weight_type=data.weight_type,
        parameter_uncertainty=parameter_uncertainty,
        location_variance=location_variance,
        has_fractional_response=full_data.has_fractional_response,
    )


def _check_features(
    features: FloatArray, weights: FloatArray | None, categorical: Sequence[int], names: tuple[str, ...] | None
) -> None:
    if len(features) > MAX_ROW_COUNT:
        raise ValueError(f"X has {len(features):,} rows, and the limit for a tree is {MAX_ROW_COUNT:,}. Fit a sample.")
    for column in categorical:
        codes = features[:, column] if weights is None else features[weights > 0, column]
        if ((codes < 0) | (codes >= MAX_LEVEL_COUNT) | (codes > np.floor(codes))).any():
            raise ValueError(
                f"X's {describe_columns([column], names)} must hold integer codes below {MAX_LEVEL_COUNT:,}."
            )


def _normalize_weights(data: ResponseData, count: float) -> ResponseData:
    """Return the responses with weights that sum to the observation count."""
    weights = (
        np.ones(len(data.y)) if data.sample_weight is None else data.sample_weight / (data.sample_weight.sum() / count)
    )
    return dataclasses.replace(data, y=np.asarray(data.y, dtype=float), sample_weight=weights)


def _resolve_min_weight(option: float | str, count: float, parameters: int) -> float:
    if not is_auto(option):
        return as_number('min_samples_leaf, if not "auto",', option, 1)
    # Selection biases a leaf's scale down. With 100 rows, a 90% interval loses about one percentage point of coverage.
    return max(min(1.25 * math.sqrt(count), 250), 10, 3 * parameters)


def _evaluate_tree(
    fitter: NodeFitter, nodes: NodeArrays, entries: NDArray[np.int32], has_free_shape: bool
) -> tuple[Distributional, float, FloatArray]:
    """Return the family, with a free df or power estimated, the loss, and the variances of the nodes' locations."""
    leaves = np.flatnonzero(nodes.feature < 0)
    subset, bounds = fitter.gather_rows(entries, nodes.first[leaves], nodes.end[leaves])
    if has_free_shape:
        subset = dataclasses.replace(subset, family=_refit_shape_parameter(fitter, nodes, entries, subset, bounds))
    loss, leaf_variance = fitter.evaluate_leaves(subset, bounds, nodes.predictors[leaves])
    variance = np.zeros((len(nodes.feature), leaf_variance.shape[1]))
    variance[leaves] = leaf_variance
    return subset.family, loss, variance


def _refit_shape_parameter(
    fitter: NodeFitter, nodes: NodeArrays, entries: NDArray[np.int32], subset: ResponseData, bounds: IndexArray
) -> Distributional:
    """Return the family with the df or power that fits the leaves' rows `subset`, and refit every node to it."""
    leaves = np.flatnonzero(nodes.feature < 0)

    def compute_loss(family: Distributional) -> float:
        changed, start = (
            dataclasses.replace(subset, family=family),
            fitter.convert_predictors(nodes.predictors[leaves], family),
        )
        predictors, _ = fitter.replace_family(family).fit(changed, fitter.create_rows(changed), bounds, start)
        return fitter.compute_loss(changed, bounds, predictors)

    family = fit_shape_parameter(subset.family, compute_loss, 1e-3)
    nodes.predictors[:], fitter = fitter.convert_predictors(nodes.predictors, family), fitter.replace_family(family)
    # Each row occurs once at every depth, so batches bound the memory.
    batches = np.cumsum(nodes.end - nodes.first) // max(2 * len(entries), 1_000_000)
    for batch in np.split(np.arange(len(batches)), np.flatnonzero(np.diff(batches)) + 1):
        batch_data, batch_bounds = fitter.gather_rows(entries, nodes.first[batch], nodes.end[batch])
        batch_rows = fitter.create_rows(batch_data)
        nodes.predictors[batch] = fitter.fit(batch_data, batch_rows, batch_bounds, nodes.predictors[batch])[0]
    return family
