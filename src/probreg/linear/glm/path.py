"""Penalized GLMs along a sequence of penalties, each started from the previous fit."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from probreg._core.glm import linear_predictors
from probreg._core.glm.pass_source import PassSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._results.batch import check_result_size
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._typing import DataLike, LabelsLike
from probreg._validation import as_count, as_number, as_numbers, list_items
from probreg.errors import FitWarning, emit_warning
from probreg.families import Family
from probreg.linear.glm.api import GLMOptions
from probreg.linear.glm.fit_warnings import find_warnings
from probreg.linear.glm.label_sample import add_label_sample
from probreg.linear.glm.problem import GLMProblem, make_problem
from probreg.linear.glm.result import GLMFit
from probreg.linear.glm.separation import add_finite_estimates

__all__ = ["GLMPath", "fit_glm_path"]

# No ridge makes a coefficient 0, so its path begins where it would at this l1_ratio.
_MIN_L1_RATIO = 1e-3
# The penalty that gives the null model.
_MAX_ALPHA = 1e100
# A larger negative binomial dispersion is that of responses that are all 0.
_MAX_START_DISPERSION = 1e6
# The approximate size of one result without its coefficients.
_FIT_DOUBLES = 300


@dataclass(frozen=True, eq=False, repr=False)
class GLMPath:
    """GLMs along a sequence of penalties. It is a sequence of `GLMFit`, none of which keeps its `information`.

    Attributes
    ----------
    fits : tuple of GLMFit
        The fit at each penalty.
    alphas, coef, intercept, deviance : ndarray
        The fits' values, with a first axis over the path.
    """

    fits: tuple[GLMFit, ...]

    @property
    def alphas(self) -> np.ndarray:
        return np.array([fit.alpha for fit in self.fits])

    @property
    def coef(self) -> np.ndarray:
        return np.array([fit.coef for fit in self.fits])

    @property
    def intercept(self) -> np.ndarray:
        return np.array([fit.intercept for fit in self.fits])

    @property
    def deviance(self) -> np.ndarray:
        return np.array([fit.deviance for fit in self.fits])

    def __len__(self) -> int:
        return len(self.fits)

    def __iter__(self) -> Iterator[GLMFit]:
        return iter(self.fits)

    def __getitem__(self, index: int) -> GLMFit:
        return self.fits[index]

    def __repr__(self) -> str:
        return f"GLMPath(fits={len(self)}, alphas={self.fits[0].alpha:.4g} to {self.fits[-1].alpha:.4g})"


def fit_glm_path(
    X: DataLike | None,
    y: LabelsLike,
    *,
    family: str | Family,
    alphas: DataLike | None = None,
    n_alphas: int = 100,
    min_alpha_ratio: float | None = None,
    l1_ratio: float = 1.0,
    n_threads: int | None = None,
    **options: Unpack[GLMOptions],
) -> GLMPath:
    """Fit a GLM at each of a sequence of elastic-net penalties.

    Parameters
    ----------
    X, y, family, n_threads
        As in `fit_glm`, with a single response.
    alphas : sequence of float, optional
        Positive penalties in any order, which the result keeps. By default they decrease by a constant factor from
        the smallest one at which every coefficient is 0.
    n_alphas : int, default 100
        The number of penalties in the default sequence.
    min_alpha_ratio : float, optional
        The last default penalty over the first: 1e-4 if there are more rows than features, and otherwise 1e-2.
    l1_ratio : float, default 1
        The lasso's fraction of the penalty.
    **options
        The other options of `fit_glm`, except `alpha`, `groups` and `start`.

    Returns
    -------
    GLMPath

    Examples
    --------
    >>> path = pr.fit_glm_path([0, 0, 1, 1], [1, 3, 5, 7], family="poisson", alphas=[2.0, 0.5])
    >>> path.coef.round(3).tolist()
    [[0.0], [0.511]]
    """
    if rejected := options.keys() & {"alpha", "groups", "start"}:
        raise ValueError(f"fit_glm_path does not take {list_items(sorted(rejected))}. Pass the penalties as alphas=.")
    problem = make_problem(X, y, family=family, alpha=1.0, l1_ratio=l1_ratio, **options)
    if problem.response_count:
        raise ValueError(
            f"A path is for one response, but y's shape is {problem.observations.y.shape}. Pass one column."
        )
    problem.reject_terms("A path", "Fit each alpha with fit_glm.")
    count, source = as_count("n_alphas", n_alphas), problem.create_source(problem.create_kernel())
    check_result_size(count if alphas is None else as_numbers(alphas, "alphas").size, source.size + _FIT_DOUBLES)
    with create_thread_team(n_threads, problem.work * count) as team:
        null, penalties = None, alphas
        if alphas is None:
            null = _fit_from_previous(dataclasses.replace(problem, alpha=_MAX_ALPHA, l1_ratio=1.0), team, source, None)
            penalties = _compute_default_alphas(problem, team, source, null, count, min_alpha_ratio)
        penalties = [as_number("alphas", a, closed="neither") for a in as_numbers(penalties, "alphas").ravel().tolist()]
        if not penalties:
            raise ValueError("alphas is empty. Pass at least one penalty, or alphas=None.")
        fits = run_interruptible_call(
            lambda: _fit_decreasing_alphas(problem, team, source, penalties, null), source.size**3, team
        )
    _emit_grouped_warnings(list(fits.values()))
    return GLMPath(tuple(fits[alpha] for alpha in penalties))


def _fit_decreasing_alphas(
    problem: GLMProblem, team: ThreadTeam, source: PassSource, penalties: Iterable[float], null: GLMFit | None
) -> dict[float, GLMFit]:
    fits: dict[float, GLMFit] = {}
    for alpha in sorted(set(penalties), reverse=True):
        previous = next(reversed(fits.values()), null)
        fits[alpha] = _fit_from_previous(dataclasses.replace(problem, alpha=alpha), team, source, previous)
    return fits


def _fit_from_previous(problem: GLMProblem, team: ThreadTeam, source: PassSource, previous: GLMFit | None) -> GLMFit:
    options = problem.create_solver_options() | {
        "information": False,
        "start": previous and problem.read_start(previous),
    }
    # The dispersion and the power continue from the previous fit too, since the objective can have several minima.
    is_continued = (
        previous is not None
        and options["start"] is not None
        and ("power" in problem.family.shape_parameters or previous.dispersion < _MAX_START_DISPERSION)
    )
    kernel = problem.create_kernel(previous.family if previous and is_continued else None)
    fit = problem.build_result(linear_predictors.solve_predictors(team, source, kernel, **options))
    return add_label_sample(add_finite_estimates(fit, problem, team, source), problem, team)


def _compute_default_alphas(
    problem: GLMProblem, team: ThreadTeam, source: PassSource, null: GLMFit, count: int, ratio: float | None
) -> np.ndarray:
    rows, features = problem.design.shape
    ratio = (1e-4 if rows > features else 1e-2) if ratio is None else ratio
    ratio = as_number("min_alpha_ratio", ratio, 0, 1, closed="right")
    first, scale = problem.fit_intercept, source.scaling[1]
    parameters = np.zeros((problem.family.n_predictors, features + first))
    if first:
        parameters[:, 0] = null.intercept
    sums = source.run(team, null.family.kernel(), "gradient", parameters.ravel())
    slopes = (sums[len(sums) - source.size :] / scale).reshape(parameters.shape)[:, first:]
    # The margin keeps rounding, or the tolerance of an estimated shape, from admitting a coefficient at first.
    margin = 1e-5 if null.power_estimated or problem.family.has_shape_dispersion else 1e-7
    largest = np.abs(slopes).max(initial=0) * (1 + margin) / null.weight_sum / max(problem.l1_ratio, _MIN_L1_RATIO)
    return (largest or 1.0) * np.geomspace(1, ratio, count)


def _emit_grouped_warnings(fits: list[GLMFit]) -> None:
    by_category: dict[type[FitWarning], list[tuple[float, str]]] = {}
    for fit in fits:
        for message, category in find_warnings(fit):
            by_category.setdefault(category, []).append((fit.alpha, message))
    for category, cases in by_category.items():
        emit_warning(f"At alpha = {list_items(f'{alpha:.3g}' for alpha, _ in cases)}: {cases[0][1]}", category)
