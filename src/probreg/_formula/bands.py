"""The formula function ``cut``, which turns numbers into ordered bands."""

import itertools
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from probreg._runtime.optional import import_extra
from probreg._typing import FloatArray
from probreg._validation import as_flag

MAX_BAND_COUNT = 10_000


def compute_bands(
    x: ArrayLike,
    breaks: ArrayLike | None = None,
    labels: Sequence[str] | None = None,
    *,
    right: bool = True,
    include_lowest: bool = False,
    quantiles: int | None = None,
    _state: dict[str, Any],
) -> Any:
    """Return each value's band, as an ordered categorical. Values outside the breaks are in two unbounded bands."""
    values, right = np.asarray(x, float), as_flag("right", right)
    if not _state:
        _state["breaks"] = _select_breaks(values, breaks, quantiles)
    edges = _state["breaks"]
    codes = np.searchsorted(edges, values, "left" if right else "right")
    # The bands below -inf and above inf are empty, and have no label.
    bounds = [-np.inf, *edges, np.inf]
    brackets = [["(" if right or low == -np.inf else "[", "]" if right and high < np.inf else ")"]
                for low, high in itertools.pairwise(bounds)]  # fmt: skip
    if as_flag("include_lowest", include_lowest) and np.isfinite(outer_edge := edges[0 if right else -1]):
        outer, inner = (0, 1) if right else (len(edges), len(edges) - 1)
        codes[values == outer_edge] = inner
        brackets[outer][int(right)], brackets[inner][int(not right)] = (")", "[") if right else ("(", "]")
    texts = [np.format_float_positional(bound + 0.0, trim="-") for bound in bounds]
    names = [f"{left}{texts[i]}, {texts[i + 1]}{closing}" for i, (left, closing) in enumerate(brackets)]
    if labels is not None:
        names = _apply_labels(names, labels)
    codes[~np.isfinite(values)] = -1
    return import_extra("pandas", "formula").Categorical.from_codes(codes, names, ordered=True)


def _select_breaks(values: FloatArray, breaks: ArrayLike | None, quantiles: int | None) -> FloatArray:
    if (breaks is None) == (quantiles is None):
        raise ValueError("cut takes either breaks, as in cut(age, [25, 40, 65]), or a count, as in quantiles=5.")
    if breaks is not None and np.ndim(breaks):
        edges = np.asarray(breaks, float)
        if edges.ndim != 1 or not 0 < len(edges) < MAX_BAND_COUNT or not (edges[1:] >= edges[:-1]).all():
            raise ValueError(f"breaks must be 1 to {MAX_BAND_COUNT - 1:,} increasing numbers, not {breaks!r:.80}.")
        if np.isnan(edges).any():
            raise ValueError("breaks contains NaN.")
        return np.unique(edges)
    count = quantiles if breaks is None else breaks
    if not isinstance(count, Integral) or not 2 <= int(count) <= MAX_BAND_COUNT:
        raise ValueError(
            f"the number of bands must be from 2 to {MAX_BAND_COUNT:,}, not {count!r}. Or list the breaks."
        )
    fractions, values = np.arange(1, int(count)) / int(count), values[np.isfinite(values)]
    if breaks is None:
        return np.unique(np.quantile(values, fractions, method="inverted_cdf"))
    edges, width = values.min() + fractions * np.ptp(values), np.ptp(values) / int(count)
    # Rounding to three digits of the width keeps the labels short.
    return np.unique(edges.round(3 - int(np.floor(np.log10(width)))) if width else edges)


def _apply_labels(names: list[str], labels: Sequence[str]) -> list[str]:
    if not isinstance(labels, list) or len(labels) not in (len(names), len(names) - 2):
        raise ValueError(
            f"labels must list {len(names) - 2} names for the bands between the breaks, or {len(names)} to name the "
            f"two outer bands too, not {labels!r:.80}."
        )
    texts = list(map(str, labels))
    return texts if len(texts) == len(names) else [names[0], *texts, names[-1]]
