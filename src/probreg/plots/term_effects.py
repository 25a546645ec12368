"""Plots of what each smooth, random effect or factor adds to a model's linear predictor."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from probreg._formula.additive.groups import GroupTerm
from probreg._formula.additive.smooths import SmoothMargin, SmoothTerm
from probreg._formula.terms import build_term_block
from probreg._formula.variables import Variable
from probreg._runtime.optional import import_extra
from probreg._typing import FloatArray
from probreg._validation import as_number, list_items
from probreg.inference import Inference
from probreg.plots.axes import GUIDE_COLOR, POINT_COLOR, SERIES_COLORS, add_legend, label_levels, prepare_axes
from probreg.plots.statistics import select_ranks
lazy from probreg.estimators.additive.predictor_terms import PredictorTerms, TermPrediction
lazy from probreg.estimators.additive.terms import AdditiveEstimator

_CURVE_POINT_COUNT = 200
_SURFACE_POINT_COUNT = 50
_MAX_LEVEL_LABELS = 30
_MAX_PANEL_COUNT = 60
_PANELS_PER_ROW = 3


@dataclass(frozen=True, kw_only=True)
class _Panel:
    """One term of one predictor. `critical_value` is the half-width of an interval, in standard errors."""

    name: str
    predictor: PredictorTerms
    span: slice
    inference: Inference
    critical_value: float

    @property
    def label(self) -> str:
        return self.name if self.predictor.label is None else f"{self.predictor.label}: {self.name}"

    def predict_block(self, block: object) -> TermPrediction:
        return self.predictor.predict_blocks([(block, self.span)], self.inference)


type _Drawing = tuple[_Panel, Callable[[Axes | None], Axes]]


def term(
    model: AdditiveEstimator, name: str, *, output: str | None = None, coverage: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw one term's contribution to the linear predictor, with pointwise intervals.

    A smooth is a curve with a band, and has one curve for each level of a factor `by`. A tensor product is a filled
    contour plot, with dashed lines around the regions where the interval excludes 0; a third column is held at the
    middle of its range. A factor has one point for each level, and a group's effects are sorted by size.

    Parameters
    ----------
    model : GLMRegressor, GLMClassifier or DistributionalRegressor
        Fitted on a data frame.
    name : str
        The term as `predict_terms` names it, such as ``"s(age)"``.
    output : str, optional
        The parameter or class. By default the first one that has the term.
    coverage : float, default 0.95
        The probability that each interval covers, between 0 and 1.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    drawings = _list_drawings(model, coverage)
    for panel, draw in drawings:
        if "".join(panel.name.split()) == "".join(str(name).split()) and output in (None, panel.predictor.label):
            return draw(ax)
    raise ValueError(
        f"The model has no smooth, group or factor named {name!r}{'' if output is None else f' in {output!r}'}. "
        f"It has {list_items(repr(panel.label) for panel, _ in drawings)}."
    )


def terms(model: AdditiveEstimator, *, coverage: float = 0.95) -> Figure:
    """Draw every smooth, random effect, fixed effect and factor of a model, as `term` does, on a new figure.

    Parameters
    ----------
    model : GLMRegressor, GLMClassifier or DistributionalRegressor
        Fitted on a data frame.
    coverage : float, default 0.95
        The probability that each interval covers, between 0 and 1.

    Returns
    -------
    matplotlib.figure.Figure
    """
    drawings = _list_drawings(model, coverage)
    if len(drawings) > _MAX_PANEL_COUNT:
        raise ValueError(
            f"The model has {len(drawings):,} terms to draw, and the limit is {_MAX_PANEL_COUNT}. Call term for each."
        )
    column_count = 2 if len(drawings) == 4 else min(len(drawings), _PANELS_PER_ROW)
    row_count = math.ceil(len(drawings) / column_count)
    pyplot = import_extra("matplotlib.pyplot", "plot")
    figure = pyplot.figure(figsize=(4.2 * column_count, 3.3 * row_count), layout="constrained")
    for index, (_, draw) in enumerate(drawings, 1):
        draw(figure.add_subplot(row_count, column_count, index))
    return figure


def _list_drawings(model: AdditiveEstimator, coverage: float) -> list[_Drawing]:
    if not isinstance(model, AdditiveEstimator):
        raise ValueError(
            f"model must be a GLMRegressor, GLMClassifier or DistributionalRegressor, not a {type(model).__name__}."
        )
    tail = (1 - as_number("coverage", coverage, 0, 1, closed="neither")) / 2
    inference = model.inference_
    critical_value = -float(special.stdtrit(np.min(inference.df), tail))
    drawings = [
        drawing
        for predictor in model._list_predictors()
        for drawing in _list_predictor_drawings(predictor, inference, critical_value)
    ]
    if not drawings:
        raise ValueError("The model has no smooth, random effect, fixed effect or factor to draw.")
    return drawings


def _list_predictor_drawings(
    predictor: PredictorTerms, inference: Inference, critical_value: float
) -> Iterator[_Drawing]:
    encoder = predictor.encoder
    additive_terms = {item.name: item for item in encoder.additive_terms}
    main_effects = [(encoder.variables[index], reduced) for (index, reduced), *others in encoder.terms if not others]
    factors = {variable.name: (variable, reduced) for variable, reduced in main_effects if variable.levels}
    for name, span in predictor.list_spans():
        panel = _Panel(name=name, predictor=predictor, span=span, inference=inference, critical_value=critical_value)
        match additive_terms.get(name):
            case SmoothTerm() as smooth:
                draw = _draw_curves if len(smooth.margins) == 1 else _draw_surface
                yield panel, functools.partial(draw, panel, smooth)
            case GroupTerm() as group:
                yield panel, functools.partial(_draw_group, panel, group)
            case _ if name in factors:
                yield panel, functools.partial(_draw_factor, panel, *factors[name])


def _create_grid(margin: SmoothMargin, point_count: int) -> FloatArray:
    assert margin.value_range is not None
    lower, upper = margin.bounds or margin.value_range
    return np.linspace(lower, upper, point_count)


def _predict_smooth(panel: _Panel, smooth: SmoothTerm, values: list[FloatArray], level_code: int) -> TermPrediction:
    """A numeric `by` is 1, so the curve is its coefficient."""
    by_values = np.full(len(values[0]), level_code, np.int32) if smooth.by_levels else np.ones(len(values[0]))
    return panel.predict_block(smooth.create_block(values, by_values))


def _draw_zero_line(ax: Axes) -> None:
    ax.axhline(0, color=GUIDE_COLOR, linewidth=1, linestyle="--", zorder=1)


def _draw_curves(panel: _Panel, smooth: SmoothTerm, ax: Axes | None) -> Axes:
    (margin,) = smooth.margins
    ax, grid = prepare_axes(ax, margin.variable.name, panel.label), _create_grid(margin, _CURVE_POINT_COUNT)
    lines = []
    for code in range(len(smooth.by_levels) or 1):
        estimate, std_error = _predict_smooth(panel, smooth, [grid], code)
        color, half_width = SERIES_COLORS[code % len(SERIES_COLORS)], panel.critical_value * std_error
        ax.fill_between(grid, estimate - half_width, estimate + half_width, color=color, alpha=0.2, linewidth=0)
        lines += ax.plot(grid, estimate, color=color)
    _draw_zero_line(ax)
    if len(lines) <= len(SERIES_COLORS):
        add_legend(ax, list(zip(lines, map(str, smooth.by_levels), strict=False)), "best")
    return ax


def _draw_surface(panel: _Panel, smooth: SmoothTerm, ax: Axes | None) -> Axes:
    first, second, *others = smooth.margins
    ax = prepare_axes(ax, first.variable.name, second.variable.name)
    x, y = np.meshgrid(_create_grid(first, _SURFACE_POINT_COUNT), _create_grid(second, _SURFACE_POINT_COUNT))
    midpoints = {margin.variable.name: _create_grid(margin, 3)[1] for margin in others}
    values = [x.ravel(), y.ravel(), *(np.full(x.size, value) for value in midpoints.values())]
    estimate, std_error = (part.reshape(x.shape) for part in _predict_smooth(panel, smooth, values, 0))
    limit = float(np.abs(estimate).max()) or 1.0
    ax.figure.colorbar(ax.contourf(x, y, estimate, 14, cmap="RdBu_r", vmin=-limit, vmax=limit), ax=ax)
    excess = np.abs(estimate) - panel.critical_value * std_error
    if excess.min() < 0 < excess.max():
        ax.contour(x, y, excess, [0], colors=POINT_COLOR, linewidths=0.8, linestyles="--")
    conditions = [f"{name}={value:.4g}" for name, value in midpoints.items()]
    if smooth.by is not None and smooth.by_levels:
        conditions.append(f"{smooth.by.name}={smooth.by_levels[0]}")
    ax.set_title(", ".join([panel.label, *conditions]), fontsize="medium", parse_math=False, usetex=False)
    return ax


def _draw_factor(panel: _Panel, variable: Variable, reduced: bool, ax: Axes | None) -> Axes:
    levels = variable.levels or ()
    prediction = panel.predict_block(build_term_block([(variable, reduced)], [np.arange(len(levels))]))
    ax = prepare_axes(ax, variable.name, panel.label)
    _draw_intervals(ax, np.arange(len(levels)), prediction, panel.critical_value)
    if len(levels) <= _MAX_LEVEL_LABELS:
        label_levels(ax, list(map(str, levels)))
    return ax


def _draw_group(panel: _Panel, group: GroupTerm, ax: Axes | None) -> Axes:
    """Draw the intercepts. Of many levels, those at evenly spaced ranks and in the tails are drawn."""
    effects, variances = panel.predictor.compute_level_effects(group, panel.inference)
    order = np.flatnonzero(np.isfinite(effects[:, 0]))
    order = order[np.argsort(effects[order, 0], kind="stable")]
    ranks = select_ranks(len(order))
    errors = np.zeros(len(ranks)) if variances is None else np.sqrt(variances[order[ranks], 0, 0])
    ax = prepare_axes(ax, f"{group.group_name}, by rank", panel.label)
    _draw_intervals(ax, ranks, TermPrediction(effects[order[ranks], 0], errors), panel.critical_value)
    if len(order) <= _MAX_LEVEL_LABELS:
        names = group.list_level_names()
        label_levels(ax, [names[code] for code in order])
    return ax


def _draw_intervals(ax: Axes, positions: np.ndarray, prediction: TermPrediction, critical_value: float) -> None:
    estimate, half_width = prediction.estimate, critical_value * prediction.std_error
    is_dense = len(positions) > _MAX_LEVEL_LABELS
    ax.vlines(positions, estimate - half_width, estimate + half_width, SERIES_COLORS[0], alpha=0.3 if is_dense else 1)
    ax.plot(positions, estimate, "o", color=POINT_COLOR, markersize=1.5 if is_dense else 4)
    _draw_zero_line(ax)
