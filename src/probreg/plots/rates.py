"""Plots that compare observed with predicted totals in groups of rows, as insurers check a tariff."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
lazy from matplotlib.axes import Axes

from probreg._typing import DataLike, FloatArray, IndexArray, LabelsLike
from probreg._validation import (
    as_count,
    as_number,
    as_numbers,
    as_row_values,
    as_weights,
    get_column_names,
    read_labels,
    require_finite,
    require_rows,
    require_same_index,
)
from probreg._validation.columns import as_coded, list_present_codes, sort_levels
from probreg.distributions import Distribution
from probreg.plots.api import read_predictions
from probreg.plots.axes import BAND_COLOR, GUIDE_COLOR, add_legend, label_levels, prepare_axes

type Prediction = Distribution | ArrayLike
type Predictions = Prediction | Mapping[Any, Prediction]

_MAX_LEVEL_COUNT = 200


class _Totals(NamedTuple):
    """Weighted values for each row, or their sums for each group. `variance` is that of `actual` under the model."""

    actual: FloatArray
    expected: FloatArray
    variance: FloatArray
    exposure: FloatArray

    def sum_groups(self, indices: IndexArray) -> _Totals:
        return _Totals(*(np.bincount(indices, values).astype(float) for values in self))

    def compute_band(self, coverage: float) -> FloatArray:
        """Return a central interval for each actual total, from the gamma distribution with its mean and variance."""
        tail = (1 - as_number("coverage", coverage, 0, 1, closed="neither")) / 2
        levels = np.array([[tail], [1 - tail]])
        with np.errstate(divide="ignore", invalid="ignore"):
            scale = self.variance / self.expected
            skewed = scale * special.gammaincinv(self.expected / scale, levels)
        is_skewed = (self.expected > 0).all() and (self.actual >= 0).all() and np.isfinite(skewed).all()
        return skewed if is_skewed else self.expected + special.ndtri(levels) * np.sqrt(self.variance)


def _read_totals(y: object, prediction: Any, exposure: DataLike | None, sample_weight: DataLike | None) -> _Totals:
    """Rows of weight 0 may hold anything, and become 0."""
    require_same_index(y=y, predictions=prediction, exposure=exposure, sample_weight=sample_weight)
    actual = as_numbers(y, "y")
    if actual.ndim != 1 or not len(actual):
        raise ValueError(f"y must have one number for each of one or more rows, but its shape is {actual.shape}.")
    weights = as_row_values(1.0 if sample_weight is None else as_weights(sample_weight, len(actual)), "", len(actual))
    sizes = as_row_values(1.0 if exposure is None else exposure, "exposure", len(actual))
    is_distribution = isinstance(prediction, Distribution)
    means = as_row_values(prediction.mean() if is_distribution else prediction, "predictions", len(actual))
    for values, name in ((actual, "y"), (means, "The predicted mean"), (sizes, "exposure")):
        require_finite(values, name, weights)
    actual, means, sizes = (np.where(weights > 0, values, 0.0) for values in (actual, means, sizes))
    if len(invalid := np.flatnonzero((sizes < 0) | ((sizes == 0) & ((actual != 0) | (means != 0))))):
        raise ValueError(f"exposure is {sizes[invalid[0]]:g} in row {invalid[0]}. Make it positive, or drop the row.")
    if not sizes.any():
        raise ValueError("exposure is 0 in every row, so there is nothing to draw.")
    variances = np.square(actual - means)
    if is_distribution:
        # A heavy tail has no finite variance, and the squared residual is then the only estimate.
        variances = np.where(np.isfinite(predicted := prediction.var()) & (weights > 0), predicted, variances)
    return _Totals(weights * actual, weights * means, weights**2 * variances, weights * sizes)


def _bin_by_exposure(values: FloatArray, exposure: FloatArray, bin_count: int) -> IndexArray:
    """Return each row's bin, in increasing order of `values`. Bins have similar exposure, and do not split ties."""
    has_exposure, indices = exposure > 0, np.zeros(len(values), np.intp)
    ranks = np.unique(values[has_exposure], return_inverse=True)[1]
    totals = np.bincount(ranks, exposure[has_exposure])
    bins = np.minimum(((totals.cumsum() - totals / 2) / totals.sum() * bin_count).astype(np.intp), bin_count - 1)
    indices[has_exposure] = np.unique(bins, return_inverse=True)[1][ranks]
    return indices


def lift(
    y: DataLike,
    predictions: Predictions,
    *,
    exposure: DataLike | None = None,
    sample_weight: DataLike | None = None,
    bins: int = 10,
    coverage: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the observed and the predicted rate in groups of equal exposure, from the lowest prediction to the highest.

    The line is the predicted rate, and the points are the observed one. The steeper the points rise, the better the
    model separates low from high risks. Under a correct model, a point is in the band with about the probability
    `coverage`.

    Parameters
    ----------
    y : array_like of shape (rows,)
        Each row's total, such as its number of claims.
    predictions : Distribution, array_like of shape (rows,), or dict of them
        The prediction of `y`, at each row's own exposure. For an array of means, the band comes from the residuals,
        and so allows for overdispersion. Each model of a dict sorts the rows by its own prediction.
    exposure : array_like of shape (rows,), optional
        A rate is a total divided by its exposure, which is 1 for each row by default.
    sample_weight : array_like of shape (rows,), optional
        Multiplies a row's total and its exposure. Pass the exposure here if `y` holds rates.
    bins : int, default 10
        The number of groups of about equal exposure.
    coverage : float, default 0.95
        The probability that each interval covers, between 0 and 1.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    (models, styles), bin_count = read_predictions(cast(Any, predictions)), as_count("bins", bins)
    curves = []
    for model in models:
        rows = _read_totals(y, model, exposure, sample_weight)
        rates = np.divide(rows.expected, rows.exposure, out=np.zeros(len(rows.exposure)), where=rows.exposure > 0)
        # Dividing by the exposure leaves rounding errors, which must not separate equal rates.
        mantissas, exponents = np.frexp(rates)
        totals = rows.sum_groups(_bin_by_exposure(np.ldexp(mantissas.round(9), exponents), rows.exposure, bin_count))
        curves.append((totals, totals.compute_band(coverage)))
    name = (get_column_names(y) or ("Outcome",))[0]
    ax = prepare_axes(
        ax, "Fraction of exposure, by predicted rate", name + " per unit of exposure" * (exposure is not None)
    )
    entries: list[tuple[Any, str]] = []
    for (label, color), (totals, band) in zip(styles, curves, strict=True):
        positions = (totals.exposure.cumsum() - totals.exposure / 2) / totals.exposure.sum()
        ax.fill_between(positions, *band / totals.exposure, color=color, alpha=0.18, linewidth=0)
        (line,) = ax.plot(positions, totals.expected / totals.exposure, color=color, linewidth=2)
        (points,) = ax.plot(positions, totals.actual / totals.exposure, "o", color=color, markersize=4, zorder=3)
        entries += [((line, points), label)] if label else [(line, "predicted"), (points, "observed")]
    ax.set_xlim(0, 1)
    add_legend(ax, entries)
    return ax


def _group_rows(x: LabelsLike, exposure: FloatArray, bin_count: int) -> tuple[IndexArray, list[str]]:
    """Return each row's group, and the name of each group: its level, or its range of values."""
    column, has_exposure = read_labels(x, "x"), exposure > 0
    if isinstance(column, np.ndarray) and column.dtype.kind in "fiu":
        values = as_row_values(column, "x", len(exposure))
        require_finite(values, "x", exposure)
        distinct = np.unique(values[has_exposure])
        indices = (
            np.searchsorted(distinct, values) * has_exposure
            if len(distinct) <= bin_count
            else _bin_by_exposure(values, exposure, bin_count)
        )
        groups = (values[has_exposure & (indices == index)] for index in range(indices.max() + 1))
        bounds = ([np.format_float_positional(end, 6, False, False, "-") for end in (min(v), max(v))] for v in groups)
        return indices, [" to ".join(dict.fromkeys(ends)) for ends in bounds]
    coded = as_coded(column)
    require_rows("x", len(coded.codes), len(exposure))
    if (is_missing := (coded.codes < 0) & has_exposure).any():
        raise ValueError(f"x is missing in row {is_missing.argmax()}. Give missing values a level, or drop the row.")
    codes = {coded.levels[code]: code for code in list_present_codes(coded, exposure)}
    if len(codes) > _MAX_LEVEL_COUNT:
        raise ValueError(f"x has {len(codes):,} levels, and the limit is {_MAX_LEVEL_COUNT}. Merge the rare ones.")
    levels, ranks = list(codes) if coded.ordered else sort_levels(list(codes)), np.zeros(len(coded.levels), np.intp)
    ranks[[codes[level] for level in levels]] = np.arange(len(levels))
    return ranks[coded.codes], list(map(str, levels))


def actual_expected(
    x: LabelsLike,
    y: DataLike,
    predictions: Predictions,
    *,
    exposure: DataLike | None = None,
    sample_weight: DataLike | None = None,
    bins: int = 10,
    coverage: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the ratio of the actual to the expected total for each level or range of one column.

    A ratio above 1 means that the model predicts too little there. Under a correct model, a point is in the gray band
    with about the probability `coverage`. The bars at the bottom are proportional to the exposure.

    Parameters
    ----------
    x : array_like of shape (rows,)
        Labels or numbers. The model need not have used them.
    y, predictions, exposure, sample_weight
        As in `lift`. The band is that of the first prediction.
    bins : int, default 10
        Numbers with more distinct values are divided into this many ranges of about equal exposure.
    coverage : float, default 0.95
        The probability that each interval covers, between 0 and 1.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    require_same_index(x=x, y=y)
    models, styles = read_predictions(cast(Any, predictions))
    rows = [_read_totals(y, model, exposure, sample_weight) for model in models]
    indices, names = _group_rows(x, rows[0].exposure, as_count("bins", bins))
    groups = [item.sum_groups(indices) for item in rows]
    for totals in groups:
        if (is_invalid := totals.expected <= 0).any():
            raise ValueError(f"A ratio needs a positive expected total, which x = {names[is_invalid.argmax()]} lacks.")
    (lower, upper), positions = groups[0].compute_band(coverage) / groups[0].expected, np.arange(len(names))
    ax = prepare_axes(ax, (get_column_names(x) or ("",))[0], "Actual / expected")
    ax.bar(positions, upper - lower, 1, lower, color=BAND_COLOR, linewidth=0, zorder=0)
    ax.axhline(1, color=GUIDE_COLOR, linewidth=1, linestyle="--", zorder=1)
    entries: list[tuple[Any, str]] = []
    for index, ((label, color), totals) in enumerate(zip(styles, groups, strict=True)):
        shifted = positions + 0.5 * (index - (len(groups) - 1) / 2) / len(groups)
        entries.append((ax.plot(shifted, totals.actual / totals.expected, "o", color=color, markersize=4)[0], label))
    # The exposure takes the lowest part of the axes, below all ratios.
    low, high = ax.get_ylim()
    ax.set(xlim=(-0.5, len(names) - 0.5), ylim=(low - 0.25 * (high - low), high + 0.15 * (high - low)))
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    heights = 0.14 * groups[0].exposure / groups[0].exposure.max()
    bars = ax.bar(positions, heights, 0.7, color=GUIDE_COLOR, alpha=0.6, transform=ax.get_xaxis_transform())
    label_levels(ax, names)
    add_legend(ax, [*entries, (bars, "exposure")], "best")
    return ax
