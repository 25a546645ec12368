"""Fit a linear estimator's encoding on Dask inputs, and apply it to each chunk."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from probreg._data.dask.chunks import Chunk, Chunks
from probreg._data.dask.layout import count_rows, join
from probreg._data.observations import ObservationData
from probreg._formula.additive.groups import GroupTerm
from probreg._formula.additive.options import AdditiveTerm
from probreg._formula.additive.smooths import RowValues
from probreg._formula.encoding import list_input_columns, resolve_column_names
from probreg._formula.expressions import VariableValues
from probreg._formula.formulas import parse_formula
from probreg._formula.interaction_cells import find_representative_rows
from probreg._formula.terms import Layout
from probreg._formula.transforms import TransformStates, use_learned_states
from probreg._formula.variables import Variable
from probreg._typing import FloatArray, IndexArray
from probreg._validation import has_dask_input, reject_dask_input, reject_dask_option, take_rows
from probreg._validation.columns import CodedColumn, as_coded
from probreg._validation.frames import FrameReader, as_frame_reader
from probreg.estimators.additive.terms import AdditiveEstimator
from probreg.estimators.base import NAMED_INPUTS, Estimator
from probreg.estimators.dask.chunked_terms import refit_encoder
from probreg.estimators.dask.chunked_transforms import learn_transform_states
from probreg.estimators.inputs import Dataset
from probreg.inference.chunked_rows import list_cluster_dimensions

_MAX_LEVEL_COUNT = 200_000


@dataclass(frozen=True)
class _LevelSample:
    """Rows in which every level, class and interaction cell occurs. They give the same encoder as all rows."""

    X: Any
    y: Any


def encode_training_chunks(
    estimator: Estimator,
    X: Any,
    observations: ObservationData,
    layout: Layout | None,
    *,
    has_several_encoders: bool = False,
) -> Dataset:
    """Do the work of `_encode_training_data`. Inputs that need encoding are returned as one `Chunks`, in X and in y."""
    inputs = {"X": X, "y": None, "sample_weight": None} | replace(observations, clusters=None).get_arguments()
    if not has_dask_input(*inputs.values()):
        reject_dask_input(observations.clusters, "clusters")
    chunks = Chunks(inputs, estimator.n_threads)
    # The fit does not read the clusters, but their columns are no features.
    cluster_names = [name for name in list_cluster_dimensions(X, observations.clusters) if isinstance(name, str)]
    empty_chunk = chunks.empty()
    features, placeholders = empty_chunk["X"], _create_placeholders(empty_chunk)
    is_frame = as_frame_reader(features) is not None
    if is_frame and not hasattr(features, "iloc"):
        reject_dask_option("An X from another library than pandas", "Convert it")
    # Finding the levels takes a pass over all rows, which numeric columns do not need.
    has_levels = is_frame and (
        estimator.formula is not None or any(dtype.kind not in "fiu" for dtype in np.atleast_1d(features.dtypes))
    )
    states = learn_transform_states(_list_expressions(estimator, features, observations), chunks) if has_levels else {}
    if has_levels or is_classifier(estimator):
        find_sample = functools.partial(_find_level_sample, clone(estimator), cluster_names, states)
        merge_samples = functools.partial(_merge_level_samples, find_sample, placeholders)
        sample = (chunks if is_frame else chunks.drop_features()).reduce(find_sample, merge_samples)
    else:
        sample = _LevelSample(features.reindex([0], fill_value=1) if is_frame else None, None)
    sample_chunk = _insert_sample(placeholders, sample)
    if not is_frame and features is not None:
        sample_chunk["X"] = np.ones((1 if sample.y is None else len(sample.y), *features.shape[1:]))
    with use_learned_states(states):
        estimator._encode_training_data(sample_chunk["X"], _read_observations(sample_chunk, cluster_names), layout)

    if not (is_frame or is_classifier(estimator) or has_several_encoders):
        return Dataset(X=X, dask_inputs=(X, observations), **observations.get_arguments())
    if is_frame and isinstance(estimator, AdditiveEstimator):
        estimator._replace_encoders(functools.partial(refit_encoder, estimator, chunks))
    encoded = chunks.prepared(functools.partial(_encode_chunk, copy.copy(estimator)))
    return Dataset(X=encoded, y=encoded, clusters=observations.clusters, dask_inputs=(X, observations))


def _create_placeholders(chunk: Chunk) -> Chunk:
    """Replace each input that has values by the number 1. Column names and None stay."""
    return {name: value if value is None or isinstance(value, str) else 1.0 for name, value in chunk.items()}


def _insert_sample(placeholders: Chunk, sample: _LevelSample) -> Chunk:
    y = sample.y
    if y is None:
        has_values = isinstance(placeholders["y"], float)
        y = np.ones(1 if sample.X is None else count_rows(sample.X)) if has_values else placeholders["y"]
    return placeholders | {"X": sample.X, "y": y}


def _read_observations(chunk: Chunk, cluster_names: list[str]) -> ObservationData:
    return ObservationData.from_arguments(
        chunk | {"clusters": cluster_names[0] if len(cluster_names) == 1 else cluster_names or None}
    )


def _list_expressions(estimator: Estimator, features: Any, observations: ObservationData) -> list[Variable]:
    """Return the variables on both sides of the estimator's formulas."""
    frame, variables = as_frame_reader(features), []
    assert frame is not None
    for options in estimator._list_feature_options(observations.exposure is not None):
        if (formula := options.get("formula")) is not None:
            parsed = parse_formula(formula, frame.names)
            variables += [*parsed.responses, *parsed.variables]
            variables += [variable for term in parsed.additive_terms for variable in term.variables]
    return variables


def _find_level_sample(
    template: Estimator, cluster_names: list[str], states: TransformStates, chunk: Chunk
) -> _LevelSample:
    observations = _read_observations(chunk, cluster_names)
    with use_learned_states(states):
        data = copy.copy(template)._start_fit(chunk["X"], observations, template._find_response_formula())
        row_indices = _find_first_rows({"y": as_coded(data.y)} if is_classifier(template) else {}, data.sample_weight)
        for options in template._list_feature_options(data.exposure is not None):
            row_indices = np.union1d(row_indices, _find_level_rows(data, **options))
    has_labels = is_classifier(template) and hasattr(chunk["y"], "shape")
    return _LevelSample(
        take_rows(chunk["X"], row_indices) if isinstance(data.X, FrameReader) else None,
        take_rows(chunk["y"], row_indices) if has_labels else None,
    )


def _find_level_rows(
    data: Dataset, formula: str | None = None, columns: Sequence[str | int] | None = None
) -> IndexArray:
    """Return the rows from which one encoder learns its levels and its interactions' cells."""
    variables, products, additive_terms = _list_variables(data, formula, columns)
    values = [variable.evaluate(data.X, data.sample_weight).values for variable in variables]
    coded = {item.name: value for item, value in zip(variables, values, strict=True) if isinstance(value, CodedColumn)}
    row_indices = _find_first_rows(coded, data.sample_weight)
    for product in products:
        if len(product) > 1:
            cell_rows = find_representative_rows([values[index] for index in product], data.sample_weight)
            row_indices = np.union1d(row_indices, cell_rows)
    for term in additive_terms:
        row_indices = np.union1d(row_indices, _find_term_rows(term, RowValues(data.X, data.sample_weight)))
    return row_indices


def _find_term_rows(term: AdditiveTerm, rows: RowValues) -> IndexArray:
    """Return a row of each group and level of the term, and rows of three distinct values of each smoothed column."""
    if isinstance(term, GroupTerm):
        labels, factors = [term.fit(rows)[1]], list(term.slopes)
    else:
        numbers = [rows.read_numbers(margin.variable, term.name) for margin in term.margins]
        distinct = [rows.find_distinct_values(margin.variable, term.name) for margin in term.margins]
        labels = [
            (values > ends[0]).astype(np.int8) + (values >= ends[-1])
            for values, ends in zip(numbers, distinct, strict=True)
        ]
        factors = [] if term.by is None else [term.by]
    columns = {variable.name: variable.evaluate(rows.frame, rows.weights).values for variable in factors}
    coded = {name: column for name, column in columns.items() if isinstance(column, CodedColumn)}
    first_rows = [_find_first_occurrences(codes, rows.weights) for codes in labels]
    return np.concatenate([_find_first_rows(coded, rows.weights), *first_rows])


def _list_variables(
    data: Dataset, formula: str | None, columns: Sequence[str | int] | None
) -> tuple[list[Variable], list[tuple[int, ...]], list[AdditiveTerm]]:
    """Return the variables of the linear terms, the formula's products of them, and its other terms."""
    if not isinstance(data.X, FrameReader):
        return [], [], []
    names = [name for name in data.X.names if name not in data.non_feature_columns]
    if formula is None:
        selected = names if columns is None else resolve_column_names(columns, data.X)
        data.X.require_columns(selected, "Check the spelling.")
        return [Variable(name) for name in selected], [], []
    parsed = parse_formula(formula, names)
    data.X.require_columns(list_input_columns(parsed.variables, parsed.additive_terms), "Check the spelling.")
    return parsed.variables, parsed.products, parsed.additive_terms


def _find_first_rows(columns: dict[str, CodedColumn], weights: FloatArray | None) -> IndexArray:
    """Among the rows with positive weight, return the first one, and the first one of each level."""
    first_rows = [np.array([0 if weights is None else np.argmax(weights > 0)], np.intp)]
    for name, column in columns.items():
        Variable(name, levels=tuple(column.levels)).encode_values(
            VariableValues(column), weights, None, allow_missing=False
        )
        first_rows.append(_find_first_occurrences(column.codes, weights))
        if len(first_rows[-1]) > _MAX_LEVEL_COUNT:
            raise ValueError(f"{name!r} has more than {_MAX_LEVEL_COUNT:,} levels. Merge rare ones, or drop it.")
    return np.unique(np.concatenate(first_rows))


def _find_first_occurrences(codes: np.ndarray, weights: FloatArray | None) -> IndexArray:
    if weights is None:
        return np.unique(codes, return_index=True)[1]
    weighted_rows = np.flatnonzero(weights)
    return weighted_rows[np.unique(codes[weighted_rows], return_index=True)[1]]


def _merge_level_samples(
    find_sample: Callable[[Chunk], _LevelSample], placeholders: Chunk, samples: list[_LevelSample]
) -> _LevelSample:
    X = None if samples[0].X is None else join([sample.X for sample in samples])
    y = None if samples[0].y is None else join([sample.y for sample in samples])
    return find_sample(_insert_sample(placeholders, _LevelSample(X, y)))


def _encode_chunk(estimator: Estimator, chunk: Chunk) -> Chunk:
    data = estimator._read_dataset(chunk["X"], ObservationData.from_arguments(chunk), as_frame_reader(chunk["X"]))
    encoded = {"X": estimator._encode_features(data), "y": estimator._encode_outputs(data)}
    return encoded | {"sample_weight": data.sample_weight} | data.get_arguments(NAMED_INPUTS)
