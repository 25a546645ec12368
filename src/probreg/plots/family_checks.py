"""Plots that check the choice of a family: the worm plot, the rootogram and centile curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special
lazy from matplotlib.axes import Axes

from probreg._typing import DataLike, FloatArray, LabelsLike, Seed
from probreg._validation import as_count, as_number
from probreg.distributions import Categorical, Distribution
from probreg.distributions.base import as_generator
from probreg.plots.api import Distributions, draw_residuals, read_predictions
from probreg.plots.axes import BAND_COLOR, GUIDE_COLOR, SERIES_COLORS, add_legend, prepare_axes
from probreg.plots.curves import draw_outcomes, prepare_curve_axes, sort_along_input
from probreg.plots.statistics import compute_rank_band, compute_residuals
from probreg.scoring.censoring import CensoredOutcomes
from probreg.scoring.outcomes import ScoredRows, check_integer_counts, select_scored_rows

_DEFAULT_MAX_COUNT, _MAX_COUNT_LIMIT = 50, 1000


def worm(
    y: LabelsLike,
    distributions: Distributions,
    *,
    sample_weight: DataLike | None = None,
    rng: Seed = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw each quantile residual less the normal quantile that it has under a correct model.

    This is the QQ plot without its trend, which shows smaller faults. A shift means that the location is wrong, a
    slope that the spread is, a U shape that the skewness is, and an S shape that the tails are. Under a correct model,
    a point is in the gray band with probability 0.95.

    Parameters
    ----------
    y : array_like of shape (rows,) or (rows, outputs)
        The outcomes. Several outputs are pooled.
    distributions : Distribution or dict of them
        For censored outcomes, the result of `probreg.scoring.apply_censoring`.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.
    rng : int or numpy.random.Generator, default 0
        The seed of the draws at atoms.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    References
    ----------
    van Buuren, S. and Fredriks, M. (2001). Worm plot: a simple diagnostic device for modelling growth reference
    curves. Statistics in Medicine 20, 1259-1277.
    """
    (predictions, styles), generator = read_predictions(distributions), as_generator(rng)
    samples = [compute_residuals(y, prediction, sample_weight, generator) for prediction in predictions]
    ax = prepare_axes(ax, "Normal quantile", "Residual less its normal quantile")
    expected, lower, upper = special.ndtri(compute_rank_band(samples[0].effective_size))
    ax.fill_between(expected, lower - expected, upper - expected, color=BAND_COLOR, linewidth=0)
    entries = draw_residuals(ax, samples, styles, is_detrended=True)
    ax.axhline(0, color=GUIDE_COLOR, linewidth=1, linestyle="--", zorder=1)
    add_legend(ax, entries, "upper center")
    return ax


def rootogram(
    y: LabelsLike,
    distribution: Distribution,
    *,
    max_count: int | None = None,
    sample_weight: DataLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each count's observed frequency as a bar that hangs from the expected one, on a square-root scale.

    A bar that ends below 0 is a count that occurs more often than predicted. Under a correct model, a bar ends in the
    gray band with a probability of about 0.95.

    Parameters
    ----------
    y : array_like of shape (rows,)
        The counts.
    distribution : Distribution
        The predicted distribution of each row's count.
    max_count : int, optional
        The last bar holds this count and all larger ones. By default it is the largest outcome, but at most 50 unless
        over a tenth of the outcomes are larger.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    References
    ----------
    Kleiber, C. and Zeileis, A. (2016). Visualizing count data regressions using rootograms. The American Statistician
    70, 296-303.
    """
    rows = select_scored_rows(y, distribution, sample_weight)
    observed, expected, variance = _compute_frequencies(rows, max_count)
    counts, heights = np.arange(len(observed)), np.sqrt(expected)
    ax = prepare_axes(ax, f"Count (the last bar is {counts[-1]} or more)", "Square root of the frequency")
    ax.use_sticky_edges = False
    margins = special.ndtri(0.975) * np.sqrt(variance / np.maximum(4 * expected, np.finfo(float).tiny))
    edges = np.arange(len(counts) + 1) - 0.5
    band = np.pad([-margins, np.minimum(margins, heights)], ((0, 0), (0, 1)), mode="edge")
    ax.fill_between(edges, band[0], band[1], step="post", color=BAND_COLOR, linewidth=0, zorder=0)
    bars = ax.bar(counts, -np.sqrt(observed), 0.8, bottom=heights, color=SERIES_COLORS[0], alpha=0.6)
    curve = ax.plot(counts, heights, color=SERIES_COLORS[1], linewidth=2, marker="o", markersize=3)[0]
    ax.axhline(0, color=GUIDE_COLOR, linewidth=1, linestyle="--")
    ax.locator_params(axis="x", integer=True)
    add_legend(ax, [(curve, "expected"), (bars, "observed")], "upper right")
    return ax


def _compute_frequencies(rows: ScoredRows, max_count: int | None) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the observed frequency of each count, with its mean and variance. The last is that of the upper tail."""
    distribution, component = rows.distribution, rows.distribution._get_first_component()
    if not component.discrete or isinstance(component, Categorical) or len(distribution.shape) > 1:
        raise ValueError(
            f"A rootogram needs one count for each row, and distribution is a {type(distribution).__name__} of shape "
            f"{distribution.shape}. Use worm or pit_histogram."
        )
    if isinstance(distribution, CensoredOutcomes) and (distribution.bounds[:, 0] < distribution.bounds[:, 1]).any():
        raise ValueError("A rootogram needs exact counts, and some are censored. Use worm or pit_histogram.")
    check_integer_counts(rows)
    outcomes = distribution._read_outcome(rows.y)
    if (is_invalid := ~np.isfinite(outcomes) | (outcomes < 0)).any():
        row = is_invalid.argmax()
        raise ValueError(f"y is {outcomes[row]} in row {rows.indices[row]}. A count must be a whole number, 0 or more.")
    if max_count is None:
        limit = max(_DEFAULT_MAX_COUNT, int(np.quantile(outcomes, 0.9, method="higher")))
        max_count = int(np.clip(outcomes.max(), 1, limit))
    if (max_count := as_count("max_count", max_count)) > _MAX_COUNT_LIMIT:
        raise ValueError(
            f"A rootogram shows counts up to {_MAX_COUNT_LIMIT:,}, not {max_count:,}. Lower max_count, or use worm."
        )
    weights = np.ones(len(outcomes)) if rows.weights is None else rows.weights
    observed = np.bincount(np.minimum(outcomes, max_count).astype(np.intp), weights, max_count + 1).astype(float)
    expected, variance, tail = np.empty(max_count + 1), np.empty(max_count + 1), np.ones(len(outcomes))
    for count in range(max_count + 1):
        probabilities = tail.clip(min=0)
        if count < max_count:
            probabilities = np.exp(distribution.log_score(np.full(len(outcomes), float(count))))
            if isinstance(distribution, CensoredOutcomes) and distribution.bounds.shape[1] > 2:
                probabilities *= (distribution.bounds[:, 2] < count) & (count <= distribution.bounds[:, 3])
        expected[count], variance[count] = weights @ probabilities, weights @ (probabilities * (1 - probabilities))
        tail -= probabilities
    return observed, expected, variance


def centiles(
    x: LabelsLike,
    distribution: Distribution,
    y: LabelsLike | None = None,
    *,
    percentiles: Sequence[float] = (0.4, 2, 10, 25, 50, 75, 90, 98, 99.6),
    ax: Axes | None = None,
) -> Axes:
    """Draw predicted percentiles along one input, as in a growth chart.

    The curves are smooth only if the prediction depends on `x` alone, so hold any other features constant.

    Parameters
    ----------
    x : array_like of shape (rows,)
        The horizontal coordinate, such as an age.
    distribution : Distribution
        The prediction of one output for each row.
    y : array_like of shape (rows,), optional
        The outcomes, drawn as points. The legend then gives the percentage of them at or below each curve.
    percentiles : sequence of float, default (0.4, 2, 10, 25, 50, 75, 90, 98, 99.6)
        Between 0 and 100.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes

    References
    ----------
    Cole, T. J. and Green, P. J. (1992). Smoothing reference centile curves: the LMS method and penalized likelihood.
    Statistics in Medicine 11, 1305-1319.
    """
    levels = sorted((as_number("percentiles", level, 0, 100, closed="neither") for level in percentiles), reverse=True)
    rows = sort_along_input(x, distribution, y, "A centile plot")
    probabilities = None if y is None else distribution.cdf(rows.outcomes)
    ax = prepare_curve_axes(ax, x, y, rows)
    entries: list[tuple[Any, str]] = []
    for level in levels:
        distance = min(abs(special.ndtri(level / 100)) / 3, 1)
        color = "#0f4576" if level == 50 else SERIES_COLORS[level > 50]
        width, style = 2 - 1.1 * distance, "-" if distance < 0.5 else "--" if distance < 0.8 else ":"
        curve = ax.plot(rows.x, rows.distribution.ppf(level / 100), style, color=color, linewidth=width, zorder=3)[0]
        label = f"{level:g}%"
        if probabilities is not None:
            # At an atom the cdf passes the level, so only the quantile shows that the outcome is on the curve.
            is_below = (
                rows.outcomes <= distribution.ppf(level / 100)
                if distribution._has_atoms()
                else probabilities <= level / 100
            )
            label += f" ({100 * is_below.mean():.1f}%)"
        entries.append((curve, label))
    if y is not None:
        draw_outcomes(ax, rows)
    add_legend(ax, entries)
    if (legend := ax.get_legend()) is not None:
        legend.set_bbox_to_anchor((1, 1))
        legend.set_title("Centile" if y is None else "Centile (observed)")
    return ax
