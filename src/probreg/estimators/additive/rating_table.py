"""A multiplicative model as a tariff: a base rate, and a relativity for each level or value of each term."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
lazy import pandas

from probreg._core.design.levels import sum_by_code
from probreg._data.observations import ObservationData
from probreg._formula.additive.groups import GroupTerm
from probreg._formula.additive.smooths import RowValues, SmoothTerm
from probreg._formula.terms import build_term_block
from probreg._formula.variables import Variable
from probreg._runtime.threads import blas_guard
from probreg._typing import DataLike, FloatArray, IndexArray
from probreg._validation import as_contiguous, as_number, as_numbers, list_items, reject_dask_input, require_finite
from probreg._validation.frames import FrameReader, as_frame_reader
from probreg.estimators.additive.predictor_terms import PredictorTerms, TermPrediction
from probreg.estimators.additive.terms import compute_row_sizes
from probreg.estimators.linear import GLMEstimator
from probreg.inference import Inference
from probreg.inference.tables import Table
lazy from probreg.linear.effects.result import EffectsFit

_DEFAULT_VALUE_COUNT = 12
_MAX_CELL_COUNT = 1_000_000


class _Axis(NamedTuple):
    """The values at which the table shows one variable, and the index of the value that each row of X counts for."""

    labels: list[str]
    values: np.ndarray  # as the term reads them
    row_indices: IndexArray


class _TermRows(NamedTuple):
    term: str
    levels: list[str]
    prediction: TermPrediction
    exposure: FloatArray
    mean_shifts: FloatArray | float = 0.0  # from the estimates to the logs of the relativities


class RatingTableMixin(GLMEstimator):
    """Adds `rating_table` to a GLM estimator."""

    def rating_table(
        self,
        X: DataLike,
        coverage: float = 0.95,
        *,
        values: Mapping[str, ArrayLike] | None = None,
        sample_weight: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
    ) -> Table:
        """Tabulate the base rate and the factor by which each level or value of each term multiplies it.

        A row's mean for one unit of exposure is the base rate times its relativities. Under the logit link, the table
        holds the base odds and odds ratios. The intervals use the estimator's standard errors, so they follow
        `cov_type` and `clusters`.

        Under the log link, a random effect's relativity is the posterior mean of its factor, as in `predict`. The
        product is approximate if several effects or random slopes are averaged, or under the logit link.

        Parameters
        ----------
        X : data frame of shape (rows, features)
            The rows whose exposure is added up by level, usually those of the fit.
        coverage : float, default 0.95
            The probability that each interval covers, between 0 and 1.
        values : dict of str to array_like, optional
            The values at which to show the smooths and splines of a column, by the name that the formula gives it.
            By default they are up to 12 quantiles of the exposure. A row counts for the nearest value.
        sample_weight, exposure, trials : array_like of shape (rows,), float or str, optional
            A row's exposure is its weight times its exposure or trials. A column that the fit named is read from `X`.

        Returns
        -------
        Table
            A dict of the columns `term`, `level`, `relativity`, `lower`, `upper` and `exposure`, and `output` if there
            are several. The first row is the base rate. A base level has the relativity 1. A numeric term has the
            factor for one unit. The bounds are NaN under a lasso and for absorbed fixed effects.

        Examples
        --------
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"area": ["city", "rural", "rural"], "years": [10, 20, 20], "claims": [4, 3, 5]})
        >>> model = pr.GLMRegressor("poisson", exposure="years", base_level="exposure").fit(frame, "claims")
        >>> table = model.rating_table(frame)
        >>> table["level"], table["relativity"].round(2).tolist()
        (['', 'city', 'rural'], [0.2, 2.0, 1.0])
        """
        inference, link = self.inference_, self.result_.family.link
        tail = (1 - as_number("coverage", coverage, 0, 1, closed="neither")) / 2
        if link not in ("log", "logit"):
            raise ValueError(
                f'Relativities need link="log" or "logit", but the link is {link!r}. Use coef_table or predict_terms.'
            )
        reject_dask_input(X, "X")
        if (frame := as_frame_reader(X)) is None or self.encoder_.columns is None:
            raise ValueError("A rating table names the columns of a data frame. Fit the model to a frame, and pass it.")
        inputs = ObservationData(sample_weight=sample_weight, offset=0.0, exposure=exposure, trials=trials)
        data = self._read_dataset(X, inputs, frame, reads_responses=False)
        if self.result_.has_exposure and data.exposure is None:
            raise ValueError("The model was fitted with an exposure. Pass exposure=, or exposure=1 to count the rows.")
        self.encoder_._require_columns(frame)
        sizes = compute_row_sizes(data)
        min_size, max_size = sizes.min(initial=np.inf), sizes.max(initial=0)
        if not (min_size >= 0 and max_size < np.inf):
            row = np.argmax(~(sizes >= 0) | np.isinf(sizes))
            raise ValueError(f"The exposure is {sizes[row]} in row {row}. It must be finite and >= 0.")
        if max_size == 0:
            raise ValueError("X has no row with a positive exposure.")
        effects = self.result_.effects if link == "log" else None
        row_values = RowValues(frame, None if min_size > 0 else sizes)
        portfolio = _Portfolio(row_values, sizes, dict(values or {}), self.unseen, set(), effects)
        # Waking BLAS's threads would take longer than the products of a term's covariance.
        with self._limit_threads(), blas_guard:
            rows = [
                (predictor.label, item)
                for predictor in self._list_predictors()
                for item in portfolio.tabulate_terms(predictor, inference)
            ]
        if unknown := portfolio.values.keys() - portfolio.curve_names:
            names = list_items(map(repr, sorted(portfolio.curve_names))) or "none"
            raise ValueError(f"values names {unknown.pop()!r}, but the columns with a smooth or a spline are: {names}.")
        return _build_table(rows, -float(special.stdtrit(np.min(inference.df), tail)))


def _build_table(rows: Sequence[tuple[str | None, _TermRows]], critical_value: float) -> Table:
    table = Table({} if rows[0][0] is None else {"output": [label for label, item in rows for _ in item.levels]})
    table["term"] = [item.term for _, item in rows for _ in item.levels]
    table["level"] = [level for _, item in rows for level in item.levels]
    estimate, std_error = np.concatenate([item.prediction for _, item in rows], axis=1)
    with np.errstate(over="ignore"):
        table["relativity"] = np.exp(np.concatenate([item.prediction.estimate + item.mean_shifts for _, item in rows]))
        for name, sign in (("lower", -1), ("upper", 1)):
            table[name] = np.exp(estimate + sign * critical_value * std_error)
    table["exposure"] = np.concatenate([item.exposure for _, item in rows])
    return table


@dataclass(frozen=True)
class _Portfolio:
    """The rows whose exposure `sizes` the table adds up. `curve_names` collects the valid keys of `values`."""

    rows: RowValues
    sizes: FloatArray
    values: dict[str, ArrayLike]
    unseen: str
    curve_names: set[str]
    averaged_effects: EffectsFit | None  # None unless the link is the log

    def tabulate_terms(self, predictor: PredictorTerms, inference: Inference) -> Iterator[_TermRows]:
        encoder, index = predictor.encoder, slice(predictor.first_slope - 1, predictor.first_slope)
        base = TermPrediction(np.zeros(1), np.zeros(1))
        if encoder.intercept:
            base = TermPrediction(inference.estimates[index], inference.std_errors[index])
        yield _TermRows("base rate", [""], base, self.sizes.sum(keepdims=True))
        spans = iter(predictor.list_spans())
        for term in encoder.terms:
            if encoder._list_term_names(term):
                (name, span), factors = next(spans), encoder._list_factors(term)
                axes = [self._create_axis(variable, reduced) for variable, reduced in factors]
                levels, cells, exposure = self._cross_axes(name, axes)
                prediction = predictor.predict_blocks([(build_term_block(factors, cells), span)], inference)
                yield _TermRows(name, levels, prediction, exposure)
        for additive_term, (name, span) in zip(encoder.additive_terms, spans, strict=True):
            if isinstance(additive_term, GroupTerm):
                yield self._tabulate_group(additive_term, predictor, inference)
                continue
            levels, block, exposure = self._evaluate_smooth(additive_term)
            yield _TermRows(name, levels, predictor.predict_blocks([(block, span)], inference), exposure)

    def _evaluate_smooth(self, smooth: SmoothTerm) -> tuple[list[str], Any, FloatArray]:
        axes = [self._create_curve_axis(margin.variable, smooth.name) for margin in smooth.margins]
        by_axes = [] if smooth.by is None else [self._create_axis(smooth.by, False)]
        levels, cells, exposure = self._cross_axes(smooth.name, by_axes + axes)
        return levels, smooth.create_block(cells[len(by_axes) :], cells[0] if by_axes else None), exposure

    def _tabulate_group(self, term: GroupTerm, predictor: PredictorTerms, inference: Inference) -> _TermRows:
        effects, covariances = predictor.compute_level_effects(term, inference)
        shifts = 0.0 if self.averaged_effects is None else self.averaged_effects.compute_log_mean_shifts(term.name)
        variances = np.full(effects.shape, np.nan) if covariances is None else np.diagonal(covariances, 0, 1, 2)
        suffixes = ["", *(f", per unit of {name}" for name in term.slope_names)]
        levels = [level + suffix for level in term.list_level_names() for suffix in suffixes]
        exposure = self._sum_sizes(term.build_block(self.rows, self.unseen).codes, term.level_count)
        prediction = TermPrediction(effects.ravel(), np.sqrt(variances).ravel())
        return _TermRows(term.name, levels, prediction, exposure.repeat(len(suffixes)), np.ravel(shifts))

    def _sum_sizes(self, indices: np.ndarray, count: int) -> FloatArray:
        """Rows with a larger index have a new level, which the table does not list."""
        return sum_by_code(as_contiguous(indices, None), count, self.sizes)

    def _cross_axes(self, name: str, axes: Sequence[_Axis]) -> tuple[list[str], list[np.ndarray], FloatArray]:
        """Return the label of each combination of values, each axis's value in it, and its exposure."""
        shape = tuple(len(axis.labels) for axis in axes)
        if (cell_count := math.prod(shape)) > _MAX_CELL_COUNT:
            raise ValueError(f"The term {name} needs {cell_count:,} rows, and the limit is {_MAX_CELL_COUNT:,}.")
        levels = [", ".join(labels) for labels in itertools.product(*(axis.labels for axis in axes))]
        cells = [axis.values[grid.ravel()] for axis, grid in zip(axes, np.indices(shape), strict=True)]
        if len(axes) == 1:
            return levels, cells, self._sum_sizes(axes[0].row_indices, cell_count)
        indices = np.ravel_multi_index([axis.row_indices for axis in axes], shape, mode="clip")
        for axis in axes:
            indices[axis.row_indices == len(axis.labels)] = cell_count
        return levels, cells, self._sum_sizes(indices, cell_count)

    def _create_axis(self, variable: Variable, reduced: bool) -> _Axis:
        frame, weights = self.rows.frame, self.rows.weights
        if variable.levels is not None:
            new_code = None if self.unseen == "error" else variable.base if reduced else len(variable.levels)
            codes = variable.encode_values(variable.evaluate(frame, weights), weights, new_code, False)
            return _Axis(list(map(str, variable.levels)), np.arange(len(variable.levels), dtype=np.int32), codes)
        if variable.labels is None:
            return _Axis(["per unit"], np.ones(1), np.zeros(len(self.sizes), np.int8))
        if len(columns := list(dict.fromkeys(variable.columns))) != 1:
            raise ValueError(f"The basis {variable.name} reads {len(columns)} columns, and a rating table needs one.")
        axis = self._create_curve_axis(Variable(columns[0]), variable.name)
        grid = as_frame_reader(pandas.DataFrame({columns[0]: axis.values}))
        assert isinstance(grid, FrameReader)
        return axis._replace(values=variable.encode_values(variable.evaluate(grid, None), None, None, False))

    def _create_curve_axis(self, variable: Variable, term_name: str) -> _Axis:
        numbers, has_size = self.rows.read_numbers(variable, term_name), self.sizes > 0
        self.curve_names.add(variable.name)
        if variable.name in self.values:
            label = f"values[{variable.name!r}]"
            points = np.unique(as_numbers(self.values[variable.name], label))
            require_finite(points, label)
            if not len(points):
                raise ValueError(f"{label} is empty.")
        elif len(points := self.rows.find_distinct_values(variable, term_name)) > _DEFAULT_VALUE_COUNT:
            fractions = np.linspace(0, 1, _DEFAULT_VALUE_COUNT)
            quantiles = np.quantile(numbers[has_size], fractions, weights=self.sizes[has_size], method="inverted_cdf")
            points = np.unique(quantiles)
        labels = [f"{point:.10g}" for point in points]
        return _Axis(labels, points.astype(float), np.searchsorted((points[1:] + points[:-1]) / 2, numbers))
