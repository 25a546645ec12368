"""The plotting functions."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special
lazy from matplotlib.axes import Axes

from probreg._typing import DataLike, LabelsLike, Seed
from probreg._validation import as_count, as_number
from probreg.distributions import Binomial, Distribution
from probreg.distributions.base import as_generator
from probreg.plots.axes import (
    BAND_COLOR,
    GUIDE_COLOR,
    SERIES_COLORS,
    add_legend,
    draw_diagonal,
    prepare_axes,
)
from probreg.plots.curves import draw_outcomes, prepare_curve_axes, sort_along_input
from probreg.plots.statistics import (
    SortedSample,
    compute_distances,
    compute_rank_band,
    compute_reliability,
    compute_residuals,
    is_classification,
    select_ranks,
)

type Distributions = Distribution | Mapping[Any, Distribution]


def read_predictions(distributions: Distributions) -> tuple[list[Distribution], list[tuple[str, str]]]:
    """Return the predictions, and the label and color of each."""
    by_name = distributions if isinstance(distributions, Mapping) else {"": distributions}
    if not by_name:
        raise ValueError("distributions is empty. Pass at least one prediction.")
    return list(by_name.values()), list(zip(map(str, by_name), itertools.cycle(SERIES_COLORS), strict=False))


def draw_residuals(
    ax: Axes, samples: list[SortedSample], styles: list[tuple[str, str]], is_detrended: bool = False
) -> list[tuple[Any, str]]:
    """Draw quantile residuals against their normal quantiles, and return the entries of the legend."""
    entries: list[tuple[Any, str]] = []
    for (label, color), (residuals, weights, _) in zip(styles, samples, strict=True):
        ranks = select_ranks(len(residuals))
        expected, observed = special.ndtri((weights.cumsum() - weights / 2)[ranks]), residuals[ranks]
        observed = observed - expected if is_detrended else observed
        entries.append((ax.scatter(expected, observed, s=13, color=color, linewidths=0, zorder=2), label))
        for infinity, height, marker in ((-np.inf, 0.02, "v"), (np.inf, 0.98, "^")):
            if len(x := expected[observed == infinity]):
                ax.plot(x, np.full(len(x), height), marker, color=color, transform=ax.get_xaxis_transform())
    return entries


def fan(
    x: LabelsLike,
    distribution: Distribution,
    y: LabelsLike | None = None,
    *,
    coverages: Sequence[float] = (0.5, 0.8, 0.95),
    ax: Axes | None = None,
) -> Axes:
    """Draw the predicted median and central intervals along one input.

    Parameters
    ----------
    x : array_like of shape (rows,)
        The horizontal coordinate, such as a feature or a date.
    distribution : Distribution
        The prediction of one output for each row.
    y : array_like of shape (rows,), optional
        The outcomes, drawn as points.
    coverages : sequence of float, default (0.5, 0.8, 0.95)
        The probability of each band.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    levels = sorted((as_number("coverages", level, 0, 1, closed="neither") for level in coverages), reverse=True)
    rows = sort_along_input(x, distribution, y, "A fan")
    sorted_x, selection, ax = rows.x, rows.distribution, prepare_curve_axes(ax, x, y, rows)
    entries: list[tuple[Any, str]] = []
    for saturation, level in zip(np.linspace(0.16, 0.52, len(levels)), levels, strict=True):
        color = tuple(1 - saturation * (1 - np.array([0.122, 0.435, 0.698])))
        band = ax.fill_between(sorted_x, *selection.interval(level), color=color, linewidth=0)
        entries.append((band, f"{100 * level:.6g}%"))
    entries.append((ax.plot(sorted_x, selection.median(), color="#0f4576", linewidth=1.8, zorder=3)[0], "median"))
    if y is not None:
        draw_outcomes(ax, rows)
    add_legend(ax, entries[::-1])
    return ax


def pit_histogram(
    y: LabelsLike,
    distributions: Distributions,
    *,
    bins: int = 20,
    sample_weight: DataLike | None = None,
    rng: Seed = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw the histogram of the probability integral transform, which is flat for a calibrated prediction.

    A U shape means that the distributions are too narrow, a hump that they are too wide, and a slope that they are
    biased. Under a correct model, a bar ends in the gray band with probability 0.95.

    Parameters
    ----------
    y : array_like of shape (rows,) or (rows, outputs)
        The outcomes. Several outputs are pooled.
    distributions : Distribution or dict of them
        The predicted distribution of each row, or a dict from labels to the predictions to compare.
    bins : int, default 20
        The number of bars.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.
    rng : int or numpy.random.Generator, default 0
        The seed of the draws at atoms.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    edges, generator = np.linspace(0, 1, as_count("bins", bins) + 1), as_generator(rng)
    predictions, styles = read_predictions(distributions)
    samples = [compute_residuals(y, prediction, sample_weight, generator) for prediction in predictions]
    ax = prepare_axes(ax, "Probability integral transform", "Density")
    entries: list[tuple[Any, str]] = []
    for (label, color), sample in zip(styles, samples, strict=True):
        heights = np.histogram(special.ndtr(sample.values), edges, weights=sample.weights)[0] * bins
        if len(samples) == 1:
            bars = ax.bar(edges[:-1], heights, 1 / bins, align="edge", color=color, alpha=0.75, edgecolor="white")
            entries.append((bars, label))
        else:
            outline = ax.step(edges, np.append(heights, heights[-1]), where="post", color=color, linewidth=2)[0]
            entries.append((outline, label))
    count = max(round(samples[0].effective_size), 1)
    low, high = Binomial(1 / bins, count).interval(0.95)
    ax.axhspan(float(low * bins / count), float(high * bins / count), color=BAND_COLOR, linewidth=0, zorder=0)
    ax.axhline(1, color=GUIDE_COLOR, linewidth=1, linestyle="--")
    ax.set(xlim=(0, 1), ylim=(0, 1.1 * ax.get_ylim()[1]))
    add_legend(ax, entries, "best")
    return ax


def calibration_curve(
    y: LabelsLike,
    distributions: Distributions,
    *,
    bins: int = 10,
    sample_weight: DataLike | None = None,
    rng: Seed = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw the observed coverage of central intervals against their nominal coverage.

    A curve below the diagonal is overconfident. For categorical and Bernoulli distributions the plot is the
    reliability diagram instead: observed frequency against predicted probability.

    Parameters
    ----------
    y : array_like of shape (rows,) or (rows, outputs)
        The outcomes. Several outputs are pooled.
    distributions : Distribution or dict of them
        The predicted distribution of each row, or a dict from labels to the predictions to compare.
    bins : int, default 10
        The number of equally weighted groups in a reliability diagram.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.
    rng : int or numpy.random.Generator, default 0
        The seed of the draws at atoms.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    (predictions, styles), generator = read_predictions(distributions), as_generator(rng)
    if all(map(is_classification, predictions)):
        bin_count = as_count("bins", bins)
        curves = [compute_reliability(y, prediction, sample_weight, bin_count) for prediction in predictions]
        ax, marker = prepare_axes(ax, "Predicted probability", "Observed frequency"), "o"
    else:
        levels, curves = np.linspace(0, 1, 101), []
        for prediction in predictions:
            sample = compute_residuals(y, prediction, sample_weight, generator)
            fractions = np.histogram(special.erf(abs(sample.values) / np.sqrt(2)), levels, weights=sample.weights)[0]
            curves.append((levels, np.append(0, fractions.cumsum())))
        ax, marker = prepare_axes(ax, "Nominal coverage", "Observed coverage"), ""
        count = max(round(sample.effective_size), 1)
        low, high = Binomial(levels, count).interval(0.95)
        ax.fill_between(levels, low / count, high / count, color=BAND_COLOR, linewidth=0)
        ax.set(xlim=(0, 1), ylim=(0, 1))
    entries: list[tuple[Any, str]] = [
        (ax.plot(*curve, color=color, linewidth=2, marker=marker, markersize=5)[0], label)
        for (label, color), curve in zip(styles, curves, strict=True)
    ]
    draw_diagonal(ax)
    add_legend(ax, entries)
    return ax


def qq(
    y: LabelsLike,
    distributions: Distributions,
    *,
    sample_weight: DataLike | None = None,
    rng: Seed = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw the quantile residuals against the normal quantiles that they have under a correct model.

    Ends that are steeper than the diagonal mean that the data has heavier tails than the model. Under a correct
    model, a point is in the gray band with probability 0.95. An outcome outside the support is a triangle at the edge.

    Parameters
    ----------
    y : array_like of shape (rows,) or (rows, outputs)
        The outcomes. Several outputs are pooled.
    distributions : Distribution or dict of them
        The predicted distribution of each row, or a dict from labels to the predictions to compare.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.
    rng : int or numpy.random.Generator, default 0
        The seed of the draws at atoms.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    (predictions, styles), generator = read_predictions(distributions), as_generator(rng)
    samples = [compute_residuals(y, prediction, sample_weight, generator) for prediction in predictions]
    ax = prepare_axes(ax, "Normal quantile", "Quantile residual")
    ax.fill_between(*special.ndtri(compute_rank_band(samples[0].effective_size)), color=BAND_COLOR, linewidth=0)
    entries = draw_residuals(ax, samples, styles)
    draw_diagonal(ax)
    add_legend(ax, entries)
    return ax


def mahalanobis(
    y: DataLike, distributions: Distributions, *, sample_weight: DataLike | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each row's Mahalanobis distance against the distance that its rank has under the model.

    Pass `{"normal": ..., "Student t": ...}` to compare the two: with heavy tails the normal's points leave the
    diagonal, and the t's stay near it.

    Parameters
    ----------
    y : array_like of shape (rows, outputs)
        Outputs that are NaN are excluded from their row.
    distributions : MultivariateNormal, MultivariateStudentT or dict of them
        The predicted distribution of each row, or a dict from labels to the predictions to compare.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    predictions, styles = read_predictions(distributions)
    distances = [compute_distances(y, prediction, sample_weight) for prediction in predictions]
    ax = prepare_axes(ax, "Distance that the model expects", "Observed Mahalanobis distance")
    entries: list[tuple[Any, str]] = [
        (ax.scatter(expected, observed, s=13, color=color, linewidths=0, zorder=2), label)
        for (label, color), (expected, observed) in zip(styles, distances, strict=True)
    ]
    draw_diagonal(ax)
    add_legend(ax, entries)
    return ax
