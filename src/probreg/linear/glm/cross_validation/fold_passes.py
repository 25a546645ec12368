"""The passes over each fold's training rows, with the sums that folds and penalties can share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

from probreg._core.glm.pass_source import CallbackSource, PassSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray
from probreg.families import Family
from probreg.linear.glm.problem import GLMProblem

# The Hessians of all folds together take at most 256 MB.
_MAX_SHARED_ELEMENTS = 1 << 25
# With fewer rows, a Hessian is cheap, and it changes quickly along the path.
_MIN_SHARED_ROWS, _MIN_ROWS_PER_PARAMETER = 10_000, 20
# Below this work of a least-squares Hessian, the solver's own passes cost less than calls to Python.
_MIN_SHARED_QUADRATIC_WORK = 500_000
# The folds' sources and held-out rows are kept between penalties if they have at most this many elements.
MAX_CACHED_ELEMENTS = 1 << 23
# A fold's Hessian, or every fold's, is recomputed once a coefficient, or its mean, changes a predictor by this much.
_MAX_FOLD_DRIFT, _MAX_MEAN_DRIFT = 0.7, 0.5
# A step needs no pass if it changes no predictor by more than the first limit, and if the error that the outdated
# Hessian causes is below the second in squared standard errors, and below the third as a fraction of the loss.
_MAX_MODEL_DRIFT, _MAX_MODEL_CHI_SQUARE, _MAX_LOSS_ERROR = 0.3, 0.3, 3e-4
_MIN_HESSIAN_ERROR = 0.1
# Under these links, the relative change of a row's information is about that of its predictor.
_UNIT_FREE_LINKS = ("log", "logit", "probit", "cloglog")


class FoldMasks(NamedTuple):
    """Masks of shape (folds, rows). Both are False in rows of weight 0."""

    training: NDArray[np.bool_]
    validation: NDArray[np.bool_]


def select_training_rows(problem: GLMProblem, is_training: NDArray[np.bool_]) -> GLMProblem:
    """Return the problem with the weight 0 in all other rows, so that X is not copied."""
    weights = problem.observations.sample_weight
    weights = is_training.astype(float) if weights is None else weights * is_training
    return dataclasses.replace(problem, observations=dataclasses.replace(problem.observations, sample_weight=weights))


class FoldPasses:
    """Creates the solver's source for each fold.

    All Hessians are computed together, at reference coefficients. Where the folds partition the rows, that takes one
    pass, since a fold's training sums are those of the other folds. Only gradients are then computed for each fold,
    and for least squares they follow from the Hessian too.
    """

    def __init__(self, problem: GLMProblem, masks: FoldMasks, team: ThreadTeam) -> None:
        self._problem, self._masks, self._team, family = problem, masks, team, problem.family
        source = problem.create_source(problem.create_kernel())
        self._scaling, self._size = source.scaling, source.size
        self._is_quadratic = family.is_gaussian and family.link == "identity"
        # The Hessian of a quadratic loss never drifts.
        self._max_abs = np.zeros(source.size) if self._is_quadratic else self._scaling[2]
        min_rows = max(_MIN_SHARED_ROWS, _MIN_ROWS_PER_PARAMETER * source.size)
        self._shares_hessians = len(masks.training) * source.size**2 <= _MAX_SHARED_ELEMENTS and (
            source.rows > source.size and source.rows * source.size**2 >= _MIN_SHARED_QUADRATIC_WORK
            if self._is_quadratic
            else source.rows >= min_rows and family.link in _UNIT_FREE_LINKS and not family.is_user_defined
        )
        self._reference = np.full(source.size, np.nan)
        self._reference_sums = np.empty((0, 0))
        self._last_passes: dict[int, _ModelPasses] = {}
        self._sources: dict[int, PassSource] = {}

    @property
    def runs_without_gil(self) -> bool:
        """Whether a fit to a fold calls no Python, and shares nothing with the other folds."""
        return not (self._shares_hessians or self._problem.family.is_user_defined)

    def update_reference(self, parameters: FloatArray, family: Family) -> None:
        """Recompute the Hessians if `parameters`, near which the next fits will be, are far from the reference."""
        if not self._shares_hessians:
            return
        shift, scale, _ = self._scaling
        coef = (parameters / scale).reshape(family.n_predictors, -1)
        coef[:, 0] += (parameters * shift).reshape(coef.shape).sum(axis=1)
        if _measure_drift((coef := coef.ravel()) - self._reference, self._max_abs) <= _MAX_MEAN_DRIFT:
            return
        kernel, (training, validation) = self._problem.create_kernel(family), self._masks

        def sum_rows(problem: GLMProblem) -> FloatArray:
            source = problem.create_source(kernel)
            source.scaling = self._scaling
            return source.run(self._team, kernel, "hessian", coef, expected=True)

        if self._is_partition:
            parts = np.array([sum_rows(self._problem.select_rows(np.flatnonzero(mask))) for mask in validation])
            # Subtracting a fold from the total would cancel where that fold has an outlier.
            self._reference_sums = (1 - np.eye(len(parts))) @ parts
        else:
            self._reference_sums = np.array([sum_rows(select_training_rows(self._problem, mask)) for mask in training])
        self._reference = coef

    @functools.cached_property
    def _is_partition(self) -> bool:
        training, validation = self._masks
        is_used = validation.any(axis=0)
        return bool(validation.sum() == is_used.sum() and ((training | validation) == is_used).all())

    def create_source(self, fold: int, family: Family) -> PassSource:
        """Return the passes over a fold's training rows. The statistics of a fit to them are not valid."""
        kernel = self._problem.create_kernel(family)
        if (source := self._sources.get(fold)) is None:
            source = select_training_rows(self._problem, self._masks.training[fold]).create_source(kernel)
            if self._masks.training.size <= MAX_CACHED_ELEMENTS:
                self._sources[fold] = source
        if not self._shares_hessians:
            return source
        source.scaling, sums = self._scaling, self._reference_sums[fold]
        last = self._last_passes.get(fold)
        anchor = last.anchor if last else None
        if self._is_quadratic:
            anchor = _Anchor(self._reference, sums[: -(self._size**2)], None)
        passes = self._last_passes[fold] = _ModelPasses(
            run_rows=functools.partial(source.run, self._team, kernel),
            hessian=self._get_hessian(fold),
            reference=self._reference,
            max_abs=self._max_abs,
            constant_sums=last.constant_sums if last else {},
            anchor=anchor,
        )
        traits: dict[str, Any] = source.traits | {"hessian_cost": 0.0, "prefers_float32": False}
        return CallbackSource(passes.run_pass, source.rows, self._scaling, **traits)

    def _get_hessian(self, fold: int) -> FloatArray:
        return self._reference_sums[fold, -(self._size**2) :].reshape(self._size, self._size)


def _measure_drift(step: FloatArray, max_abs: FloatArray) -> float:
    return float((np.abs(step) * max_abs).max())


class _Anchor(NamedTuple):
    """The sums of a gradient pass. `shape` is the family's dispersion and power, or None if the loss is quadratic."""

    coef: FloatArray
    sums: FloatArray
    shape: bytes | None


@dataclasses.dataclass(kw_only=True)
class _ModelPasses:
    """Answers the requests of one fit from a quadratic model where that is accurate, and otherwise from the rows."""

    run_rows: Callable[..., FloatArray]
    hessian: FloatArray  # the lower triangle
    reference: FloatArray
    max_abs: FloatArray
    constant_sums: dict[object, FloatArray]
    anchor: _Anchor | None

    def run_pass(self, kind: str, coef: FloatArray, **options: Any) -> FloatArray:
        indices = options["working_set"] = options["working_set"] if kind == "hessian" else None
        shape = np.array(options["shape"]).tobytes()
        if options["subsample_stride"] > 1 or options["smoothing"]:
            return self.run_rows(kind, coef, **options)
        if options["constant"] or (kind == "summary" and not options["estimate"]):
            # The null model is the same at every penalty, and the summary is not read.
            key = kind, (coef.tobytes(), shape) if options["constant"] else None
            if key not in self.constant_sums:
                self.constant_sums[key] = self.run_rows(kind, coef, **options)
            return self.constant_sums[key]
        if kind not in ("gradient", "hessian"):
            return self.run_rows(kind, coef, **options)
        if (sums := self._extrapolate_sums(coef, shape)) is None:
            is_outdated = _measure_drift(coef - self.reference, self.max_abs) > _MAX_FOLD_DRIFT
            sums = self.run_rows("hessian" if is_outdated else "gradient", coef, expected=True, shape=options["shape"])
            if is_outdated:
                sums, hessian = np.split(sums, [-self.hessian.size])
                self.hessian, self.reference = hessian.reshape(self.hessian.shape), coef
            self.anchor = _Anchor(coef, sums.copy(), shape)
        if kind == "gradient":
            return sums
        return np.append(sums, self.hessian if indices is None else self.hessian[np.ix_(indices, indices)])

    def _extrapolate_sums(self, coef: FloatArray, shape: bytes) -> FloatArray | None:
        """Return the sums of a gradient pass, unless `coef` is too far from the last one that read the rows."""
        anchor = self.anchor
        if anchor is None or anchor.shape not in (None, shape):
            return None
        step, sums = coef - anchor.coef, anchor.sums.copy()
        if not _measure_drift(step, self.max_abs) <= _MAX_MODEL_DRIFT:
            return None
        information, score_squares = sums[2 : -len(step)].reshape(-1, 2).sum(axis=0)
        errors = step * (_MIN_HESSIAN_ERROR + np.expm1(np.abs(coef - self.reference) * self.max_abs))
        chi_square = self.hessian.diagonal() @ errors**2 * information / score_squares
        gradient = sums[-len(step) :]
        is_accurate = chi_square <= _MAX_MODEL_CHI_SQUARE and abs(gradient @ errors) <= _MAX_LOSS_ERROR * sums[0]
        if anchor.shape is not None and not is_accurate:
            return None
        change = blas.dsymv(1.0, self.hessian.T, step)
        sums[0] = max(sums[0] + step @ (gradient + change / 2), 0)
        gradient += change
        return sums
