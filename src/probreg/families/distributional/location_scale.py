"""Normal and Student t outputs whose locations, scales and dependence all come from predictors."""

import dataclasses
import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from probreg import distributions
from probreg._core.families.family import MAX_JOINT_OUTPUT_COUNT, Kernel
from probreg._core.families.family_arrays import FamilyRows
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray, LinkName
from probreg._validation import as_number, describe_columns, require_choice
from probreg.distributions.base import Distribution
from probreg.errors import SingularScatterError
from probreg.families.distributional.base import Distributional, exponentiate_scale, refine_constants
from probreg.families.distributional.parameters import Parameter
from probreg.families.predictive import RowUncertainty, combine_df
lazy from probreg._linalg.row_scatter import RowScatter

# The kernel clips the predictor of ln df here, since the distribution is then normal to rounding error.
MAX_LOG_DF = 27.0
# Where df starts when its best constant is infinite, so that a fit can still move it.
_START_DF = 100.0
_MAX_LEVERAGE = 1e100


@functools.cache
def _list_parameters(output_count: int, has_df: bool) -> tuple[Parameter, ...]:
    suffixes = [f"[{i}]" for i in range(output_count)] if output_count > 1 else [""]
    return (
        *(Parameter(f"loc{suffix}") for suffix in suffixes),
        *(Parameter(f"scale{suffix}", "log", spread_exponent=1.0) for suffix in suffixes),
        *(Parameter(f"dependence[{i},{j}]") for i in range(output_count) for j in range(i)),
        *[Parameter("df", "log")] * has_df,
    )


@dataclasses.dataclass(frozen=True)
class LocationScale(Distributional):
    """Normal or Student t outputs, with a predictor for each location, log scale and dependence term.

    Divide each output's residual by its scale. The dependence terms are then the coefficients of each such residual
    on the earlier ones, and what remains is a standard normal or t vector.

    Parameters
    ----------
    link : {"identity"}
        The link function, which cannot be changed.
    outputs : int
        The number of outputs.
    df : float or None
        Infinity gives the normal distribution. None adds a last predictor, the log of df.
    """

    location_scale = True
    accepts_exposure = False
    has_additive_errors = True
    mean_range = (-math.inf, math.inf)
    unconstrained_links = ("identity",)
    link: LinkName = "identity"
    outputs: int = 1
    df: float | None = math.inf

    def __post_init__(self) -> None:
        require_choice("The location's link", self.link, ("identity",))
        if self.df is not None:
            object.__setattr__(self, "df", as_number("df", self.df, closed="right"))
        if not 1 <= self.outputs <= MAX_JOINT_OUTPUT_COUNT:
            raise ValueError(
                f"y has {self.outputs} outputs, and the limit for a joint distribution whose scale depends on X is "
                f"{MAX_JOINT_OUTPUT_COUNT}. Fit fewer at a time, or use NormalRegressor or StudentTRegressor."
            )

    @property
    def name(self) -> str:  # type: ignore[override]
        return "normal" if self.df == math.inf else "student_t"

    @property
    def is_gaussian(self) -> bool:  # type: ignore[override]
        return self.df == math.inf

    @property
    def shape_parameters(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self.is_gaussian else ("df",)

    @property
    def boundary_family(self) -> str | None:  # type: ignore[override]
        return "normal" if self.df is None else None

    @property
    def standard_distribution(self) -> str | None:  # type: ignore[override]
        return "normal" if self.is_gaussian and self.outputs == 1 else None

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return _list_parameters(self.outputs, self.df is None)

    @property
    def n_outputs(self) -> int:
        return self.outputs

    @property
    def n_location(self) -> int:
        return self.outputs

    @property
    def n_mean_predictors(self) -> int:
        return self.n_location

    def kernel(self, *, start: ArrayLike | None = None, empirical: bool = False) -> Kernel:
        return Kernel(
            "elliptical",
            self.link,
            self.n_predictors,
            self.outputs,
            distributional=True,
            df=self.df or 1,
            start=start,
            empirical=empirical,
        )

    def mean(self, predictors: ArrayLike, size: ArrayLike | None = None) -> FloatArray:
        # The location is the mean wherever that exists.
        values = np.asarray(predictors, dtype=float)
        return (values[..., 0] if self.outputs == 1 else values[..., : self.outputs]).copy()

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> Distribution:
        values, d = np.asarray(predictors, dtype=float), self.outputs
        df = self._get_df(values)
        loc, scale = self.mean(values), exponentiate_scale(values[..., d : 2 * d])
        if d == 1 and self.df == math.inf:
            return distributions.Normal.unchecked(loc=loc, scale=scale[..., 0])
        if d == 1:
            return distributions.StudentT.unchecked(df=df, loc=loc, scale=scale[..., 0])
        lower = np.broadcast_to(np.eye(d), (*values.shape[:-1], d, d)).copy()
        for column, (i, j) in enumerate(zip(*np.tril_indices(d, -1), strict=True), start=2 * d):
            lower[..., i, :] += values[..., column, None] * lower[..., j, :]
        scatter = RowScatter(lower * scale[..., None])
        if self.df == math.inf:
            return distributions.MultivariateNormal.from_fit(loc, scatter, None)
        return distributions.MultivariateStudentT.from_fit(loc, scatter, None, df=df)

    def _get_df(self, predictors: FloatArray) -> FloatArray | float:
        return np.exp(np.minimum(predictors[..., -1], MAX_LOG_DF)) if self.df is None else self.df

    def compute_scale_information(self, predictors: FloatArray) -> FloatArray | float:
        return 2 - 6 / (self._get_df(predictors) + 3)

    @property
    def mixes_group_effects(self) -> bool:
        return self.outputs == 1 and self.df != math.inf

    def build_row_predictive(
        self,
        predictors: FloatArray,
        size: FloatArray | None,
        precisions: FloatArray | None,
        uncertainty: RowUncertainty | None,
    ) -> Distribution:
        # With constant scales and normal outputs, this t distribution is the exact predictive distribution.
        output_count = self.outputs
        log_scales = log_marginal_scales = predictors[:, output_count : 2 * output_count]
        if precisions is not None:
            log_scales -= np.log(precisions)[:, None] / 2
        if uncertainty is None:
            return self.distribution(predictors)
        if output_count > 1:
            standardized = predictors.copy()
            standardized[:, output_count : 2 * output_count] = 0
            log_marginal_scales = log_scales + np.log(
                LocationScale(outputs=output_count).distribution(standardized).std()
            )
        with np.errstate(divide="ignore"):
            log_leverage = np.log(uncertainty.location_variance) - 2 * log_marginal_scales
        df = self._get_df(predictors)
        # The center of a t distribution changes less than its variance does.
        leverage = np.exp(np.fmin(log_leverage, math.log(_MAX_LEVERAGE))) * np.expand_dims(1 - 2 / (df + 3), -1)
        log_scales += (np.log1p(leverage) - np.log(uncertainty.residual_fraction)[..., None]) / 2
        log_df = np.log(combine_df(df, uncertainty.residual_df))
        columns = predictors[:, : output_count * (output_count + 3) // 2], log_df
        return dataclasses.replace(self, df=None).distribution(np.column_stack(columns))

    def rescale(self, predictors: np.ndarray, shift: ArrayLike, scale: ArrayLike) -> np.ndarray:
        result, d = np.array(predictors, dtype=float), self.outputs
        result[..., :d] = np.add(shift, np.multiply(scale, result[..., :d]))
        result[..., d : 2 * d] += np.log(scale)
        return result

    def fit_constant(
        self,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        size: np.ndarray | None = None,
        team: ThreadTeam | None = None,
    ) -> np.ndarray:
        predictors = self._fit_moments(y, weights)
        if self.df == math.inf:
            return predictors
        predictors = self._make_start_robust(predictors, y, weights)
        rows = FamilyRows(team, self.kernel(), y, weights)
        if self.df is not None:
            return refine_constants(rows, len(y), predictors)
        predictors = refine_constants(rows, len(y), np.append(predictors, math.log(8)))
        if predictors[-1] < math.log(_START_DF):
            return predictors
        nearly_normal = dataclasses.replace(self, df=_START_DF)
        return np.append(nearly_normal.fit_constant(y, weights, None, team), math.log(_START_DF))

    def _make_start_robust(self, predictors: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return medians as the start where outliers dominate the moments."""
        values = (y if weights is None else y[weights > 0]).reshape(-1, self.outputs)
        values = values[:: len(values) // 1000 | 1].astype(float)
        center = np.median(values, axis=0)
        median_deviation = np.median(np.abs(values - center), axis=0)
        if (
            not median_deviation.all()
            or (predictors[self.outputs : 2 * self.outputs] < np.log(100 * median_deviation)).all()
        ):
            return predictors
        return np.concatenate([center, np.log(median_deviation), np.zeros(len(predictors) - 2 * self.outputs)])

    def _fit_moments(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        if weights is not None and not weights.all():
            y, weights = y[weights > 0], weights[weights > 0]
        values = np.array(y.T, dtype=float, ndmin=2, order="C")
        origin = values[:, 0].copy()
        values -= origin[:, None]
        total_weight = values.shape[1] if weights is None else weights.sum()
        center = (values if weights is None else values * weights).sum(axis=1) / total_weight
        values -= center[:, None]
        unit = np.abs(values).max(axis=1)
        if not unit.all():
            subject = "y" if self.outputs == 1 else f"y's {describe_columns(np.flatnonzero(unit == 0))}"
            rows = "1 sample" if values.shape[1] == 1 else "every row"
            raise SingularScatterError(f"{subject} has one value in {rows}, so there is no spread to model. Add rows.")
        values /= unit[:, None]
        scatter = np.einsum("in,jn->ij", values, values if weights is None else values * weights)
        scatter /= total_weight
        if self.outputs == 1:
            return np.concatenate([origin + center, np.log(np.sqrt(scatter[0]) * unit)])
        if np.linalg.eigvalsh(scatter / np.sqrt(np.outer(np.diag(scatter), np.diag(scatter))))[0] < 1e-13:
            raise SingularScatterError("One output is a linear function of the others. Drop it, or add rows.")
        lower = np.linalg.cholesky(scatter)
        dependence = -np.linalg.inv(lower / np.diag(lower)[:, None])[np.tril_indices(self.outputs, -1)]
        return np.concatenate([origin + center, np.log(np.diag(lower) * unit), dependence])
