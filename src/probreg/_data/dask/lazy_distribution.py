"""Predictions for Dask inputs, which are evaluated lazily."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from probreg._data.dask.chunks import Chunk, Chunks, read_chunk_weights
from probreg._data.dask.layout import count_rows
from probreg._validation import ChunkedInput, is_dask, reject_dask_input
from probreg._validation.options import has_precision_weights
from probreg.distributions.base import as_generator

__all__ = ["LazyDistribution"]

_DISTRIBUTION_METHODS = ("condition", "marginal", "marginals", "project")
_PRECISION_WEIGHT = "precision_weight"
_PAIR_METHODS = ("interval", "support")
_ROW_INVARIANT_ATTRIBUTES = ("classes", "discrete", "event_shape", "names")


def call_on_chunks(method: Any, inputs: Chunk) -> Any:
    """Return what a model's method gives for inputs of which some are Dask collections."""
    if method.__name__ == "predict_dist":
        # A metric has a sample_weight of its own, which must not replace the model's.
        inputs = {_PRECISION_WEIGHT if label == "sample_weight" else label: value for label, value in inputs.items()}
        return LazyDistribution(functools.partial(_call_method, method), inputs)
    if method.__name__ != "score":
        return Chunks(inputs, inputs.get("n_threads")).map(functools.partial(_call_method, method))
    return Chunks(inputs).reduce(functools.partial(_score_chunk, method), _merge_means)[0]


def _call_method(method: Callable[..., Any], chunk: Chunk, index: int = 0) -> Any:
    return method(**{"sample_weight" if label == _PRECISION_WEIGHT else label: value for label, value in chunk.items()})


def _score_chunk(method: Any, chunk: Chunk) -> tuple[float, float]:
    rows = count_rows(chunk["y" if chunk["X"] is None else "X"])
    weights = read_chunk_weights(chunk)
    if has_precision_weights(getattr(method.__self__, "result_", method.__self__)):
        weights = weights != 0
    return method(**chunk), rows * float(weights.mean(dtype=float))


def _merge_means(parts: list[tuple[float, float]]) -> tuple[float, float]:
    means, weights = np.array(parts).T
    return float(np.average(means, weights=weights / weights.max())), float(weights.sum())


class LazyDistribution(ChunkedInput):
    """The predictive distributions for the rows of a Dask input, as `predict_dist` returns them.

    It has the methods and parameters of the distribution that the model predicts, such as `log_score`, `cdf`, `ppf`,
    `interval`, `crps`, `mean` and `sample`. Each gives a Dask array, and computes nothing. An argument with a value
    for each row may be a Dask collection or be in memory. The metrics in `probreg.scoring` take it too, and make one
    pass.
    """

    def __init__(self, predict: Callable[[Chunk], Any], inputs: Chunk) -> None:
        self._predict, self._inputs = predict, inputs
        self._empty_distribution = predict(Chunks(inputs).empty())

    def __repr__(self) -> str:
        return f"LazyDistribution({type(self._empty_distribution).__name__})"

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._empty_distribution) if not name.startswith("_")]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("rvs", "shape", "unchecked", "from_fit"):
            raise AttributeError(f"A LazyDistribution has no attribute {name!r}.")
        value = getattr(self._empty_distribution, name)
        if inspect.ismethod(value):
            return functools.wraps(value)(functools.partial(self._call_method, name))
        if name in _ROW_INVARIANT_ATTRIBUTES or 0 not in getattr(value, "shape", ()):
            return value
        return self._create_chunks({}).map(functools.partial(_read_parameter, self._predict, list(self._inputs), name))

    def _create_chunks(self, row_arguments: Chunk) -> Chunks:
        return Chunks(self._inputs | row_arguments, self._inputs.get("n_threads"))

    def _call_method(self, name: str, /, *args: Any, **options: Any) -> Any:
        signature = inspect.signature(getattr(self._empty_distribution, name))
        arguments = signature.bind(*args, **options).arguments
        if name in _DISTRIBUTION_METHODS:
            for label, value in arguments.items():
                reject_dask_input(value, label)
            return LazyDistribution(
                functools.partial(_derive_distribution, self._predict, name, arguments), self._inputs
            )
        row_arguments = {label: value for label, value in arguments.items() if self._varies_by_row(label, value)}
        shared_arguments = {label: value for label, value in arguments.items() if label not in row_arguments}
        # The seed is drawn now, so that computing the array twice gives the same numbers.
        seed = int(as_generator(arguments.get("rng")).integers(2**63)) if "rng" in signature.parameters else None
        evaluate = functools.partial(_evaluate_method, self._predict, list(self._inputs), name, shared_arguments, seed)
        result = self._create_chunks(row_arguments).map(evaluate)
        return (result[0], result[1]) if name in _PAIR_METHODS else result

    def _varies_by_row(self, label: str, value: Any) -> bool:
        if is_dask(value):
            return True
        response_axis_count = len(self._empty_distribution.shape) - 1 + len(self._empty_distribution.event_shape)
        is_vector = label == "y" or (response_axis_count == 0 and label != "rng")
        return is_vector and np.ndim(value) == response_axis_count + 1 and len(value) != 1

    def _average(self, mean_and_weight: Callable[..., tuple[float, float]], y: Any, sample_weight: Any) -> float:
        """Return the mean over all chunks of `mean_and_weight(y, distribution, sample_weight)`."""
        score = functools.partial(_score_distribution, self._predict, list(self._inputs), mean_and_weight)
        return self._create_chunks({"y": y, "sample_weight": sample_weight}).reduce(score, _merge_means)[0]


def _predict_chunk(predict: Callable[[Chunk], Any], labels: list[str], chunk: Chunk) -> tuple[Any, Chunk]:
    """Return the chunk's distribution, and the inputs that are not the model's."""
    distribution = predict({label: chunk[label] for label in labels})
    return distribution, {label: value for label, value in chunk.items() if label not in labels}


def _derive_distribution(predict: Callable[[Chunk], Any], name: str, arguments: Chunk, chunk: Chunk) -> Any:
    return getattr(predict(chunk), name)(**arguments)


def _read_parameter(predict: Callable[[Chunk], Any], labels: list[str], name: str, chunk: Chunk, index: int) -> Any:
    return getattr(_predict_chunk(predict, labels, chunk)[0], name)


def _evaluate_method(
    predict: Callable[[Chunk], Any],
    labels: list[str],
    name: str,
    shared_arguments: Chunk,
    seed: int | None,
    chunk: Chunk,
    index: int,
) -> Any:
    distribution, row_arguments = _predict_chunk(predict, labels, chunk)
    rng_argument = {} if seed is None else {"rng": np.random.default_rng([seed, index])}
    return getattr(distribution, name)(**(shared_arguments | row_arguments | rng_argument))


def _score_distribution(
    predict: Callable[[Chunk], Any], labels: list[str], score: Callable[..., Any], chunk: Chunk
) -> Any:
    distribution, responses = _predict_chunk(predict, labels, chunk)
    return score(responses["y"], distribution, responses["sample_weight"])
