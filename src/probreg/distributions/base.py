"""The interface of every predictive distribution, and the methods that derive from a few primitives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np
lazy from scipy.special import ndtri, ndtri_exp

from probreg._core.distributions.special import exp
from probreg._typing import DataLike, FloatArray, LabelsLike, Seed, SupportsShape, Tail
from probreg._validation import Names, as_count, as_numbers, require_choice
from probreg._validation.risk_levels import reject_tail_probabilities
from probreg.distributions.batch import ParameterBatch
from probreg.distributions.numerics.special import ComplexArray, PanjerParameters, compute_complex_log1p
from probreg.distributions.parameters import ClosedEnds, Shape, broadcast_shapes, check_result_shape, require_between

# "logbelow" is log P(Y < x), "logfrom" is log P(Y >= x), "excess" is E max(Y - x, 0) and "deficit" is E max(x - Y, 0).
type FunctionName = Literal[
    "log_score", "cdf", "sf", "logcdf", "logsf", "ppf", "isf", "crps", "logbelow", "logfrom", "excess", "deficit"
]
type LossTail = Tail | Literal["left", "right"]
type OutputSelection = str | int | slice | Iterable[str | int] | SupportsShape
# Keys are the names or the positions of outputs.
type OutputValues = Mapping[Any, DataLike] | SupportsShape
type OutputWeights = Mapping[Any, float] | DataLike

# Quantile residuals come from the plain cdf between this tail probability and its complement, in a large batch.
_MIN_PLAIN_TAIL, _MIN_SPLIT_RESIDUAL_COUNT = 1e-3, 500
# The generating function of a count without a closed form is a polynomial of at most this degree.
_MAX_PGF_DEGREE = 20_000
_LOSS_SIGNS = {"lower": -1, "upper": 1, "left": -1, "right": 1}


def get_loss_sign(tail: str) -> int:
    """Return the factor that converts an outcome to a loss."""
    require_choice("tail", tail, _LOSS_SIGNS)
    return _LOSS_SIGNS[tail]


def as_generator(rng: Seed, label: str = "rng") -> np.random.Generator:
    """Return a generator from a seed, a generator, a legacy RandomState or None."""
    if isinstance(rng, np.random.RandomState):
        return np.random.default_rng(rng.randint(2**32, size=4, dtype=np.uint32))
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{label} must be a non-negative integer, a NumPy generator or None, not {rng!r}.") from error


def _draw_uniforms(generator: np.random.Generator, shape: Shape) -> FloatArray:
    """Draw from a derived stream, which is independent of the outcomes even if the same seed simulated them."""
    return np.random.default_rng(generator.integers(2**63, size=4)).random(shape)


class Distribution(ParameterBatch, ABC):
    """An immutable batch of probability distributions, one for each row: the result of `predict_dist`.

    `len(distribution)` counts the rows, and `distribution[rows]` selects some, with any NumPy index.

    Arguments broadcast against the batch as in SciPy: one value serves every row, a vector has one for each row,
    and a column such as `[[0.05], [0.95]]` gives one row of results for each of its values. The exception is a
    column of outcomes as long as the batch, which pairs with its rows. NaN gives NaN, and a single distribution
    returns scalars.

    A joint distribution has a non-empty `event_shape`. Its `log_score`, `pdf`, `sample`, `cov`, `energy_score`,
    `marginal`, `condition` and `project` are joint. Its other methods, `cdf` included, apply to each output's
    marginal, and return a last axis for the outputs. With one output, the joint-only methods raise ValueError.

    Examples
    --------
    >>> distribution = pr.distributions.Normal([0.0, 10.0], 2.0)
    >>> distribution.ppf(0.975).round(2)
    array([ 3.92, 13.92])
    >>> distribution[1]
    Normal(loc=10, scale=2)
    """

    _is_discrete: ClassVar[bool] = False
    # The row fields whose differences matter. For the others, which are not negative, ratios do.
    _linear_fields: ClassVar[tuple[str, ...]] = ("loc", "xi", "power")
    # The row fields for which a value beyond those of the rows may be invalid.
    _bounded_fields: ClassVar[tuple[str, ...]] = ("weights", "probabilities", "probability", "complement", "zero")

    @abstractmethod
    def _evaluate_function(self, function: FunctionName, x: np.ndarray) -> FloatArray:
        """Return a function of each output's distribution, at values that broadcast against the batch."""

    @abstractmethod
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        """Return independent draws of the shape `size + event_shape`. `size` ends in the shape of the batch."""

    @abstractmethod
    def mean(self) -> FloatArray:
        """Return each row's mean."""

    @abstractmethod
    def var(self) -> FloatArray:
        """Return each row's variance."""

    @property
    def event_shape(self) -> Shape:
        """The shape of one outcome: `()` for one output, and `(outputs,)` for several."""
        return ()

    @property
    def discrete(self) -> bool:
        """Whether the outcomes are counts or classes."""
        return self._is_discrete

    @property
    def names(self) -> Names:
        """The names of the outputs, by which a data frame's columns are matched, or None."""
        return None

    @property
    def classes(self) -> tuple[Hashable, ...] | None:
        """The labels of a categorical distribution, or None."""
        return None

    def _has_atoms(self) -> bool:
        return self.discrete

    def _get_first_component(self) -> Distribution:
        """Return the distribution that determines the family: itself, or a component of a mixture."""
        return self

    def _split_components(self) -> list[tuple[FloatArray, Distribution]]:
        """Return the weights and the components, all of one class, of which the distribution is a mixture."""
        return [(np.ones(()), self)]

    def _compute_tail_square(self, x: FloatArray) -> FloatArray:
        """Return E Y^2 [Y > x] in closed form. It is NaN or infinite where there is none."""
        return np.array(np.nan)

    def _convert_for_averaging(self, is_inverse: bool) -> Self:
        """Return fields in which no change offsets another, so that rows can be averaged, or undo that conversion."""
        return self

    def _get_panjer_parameters(self) -> PanjerParameters | None:
        """Return the parameters of counts whose masses follow Panjer's recursion, and otherwise None."""
        return None

    def _has_closed_form_pgf(self) -> bool:
        return False

    def _compute_log_pgf(self, w: ComplexArray) -> ComplexArray:
        """Return log E (1 + w)^Y of a count Y, for |1 + w| <= 1. By default the terms are summed."""
        degree = np.max(self._evaluate_function("isf", np.array(1e-17)))
        if not degree <= _MAX_PGF_DEGREE:
            raise ValueError(
                f"{type(self).__name__} counts reach {degree:g}, and the limit for a compound distribution is "
                f"{_MAX_PGF_DEGREE:,}. Use Poisson, NegativeBinomial or Binomial counts."
            )
        # The sum over the tails is accurate near w = 0, and that over the masses where the result is small.
        z, mass_sum, tail_sum, tail = 1 + w, np.zeros_like(w), np.zeros_like(w), np.zeros(())
        for count in np.arange(degree, -1, -1):
            mass = np.exp(self._evaluate_function("log_score", np.array(count)))
            mass_sum, tail_sum, tail = mass_sum * z + mass, tail_sum * z + tail, tail + mass
        return np.where(abs(mass_sum) > 0.5, compute_complex_log1p(w * tail_sum), np.log(mass_sum + 1e-320))

    def _read_argument(self, values: object, name: str) -> FloatArray:
        array, shape = as_numbers(values, name), self.shape + self.event_shape
        # A one-column table of outcomes, such as frame[["y"]], must not broadcast to rows x rows.
        if name == "y" and len(shape) == 1 and array.shape == (*shape, 1):
            array = array[:, 0]
        try:
            broadcast_shapes([array.shape, shape])
        except ValueError:
            raise ValueError(
                f"{name} has the shape {array.shape}, but the distribution has the shape {shape}. Pass one value, "
                f"one for each row, or a column ({name}[:, None]) to evaluate every row at every value."
            ) from None
        return np.asarray(array, dtype=float)

    def _read_outcome(self, y: object) -> FloatArray:
        return self._read_argument(y, "y")

    def _read_probability(self, values: object, name: str, closed: ClosedEnds = "both") -> FloatArray:
        array = self._read_argument(values, name)
        try:
            require_between(array, name, 0, 1, closed)
        except ValueError:
            require_between(np.where(np.isnan(array), 0.5, array), name, 0, 1, closed)
        return array

    def std(self) -> FloatArray:
        """Return each row's standard deviation."""
        return np.sqrt(self.var())

    def median(self) -> np.ndarray:
        """Return each row's median."""
        return self.ppf(0.5)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's smallest and largest possible outcome."""
        return self.ppf(0.0), self.ppf(1.0)

    def log_score(self, y: LabelsLike) -> FloatArray:
        """Return the log density, or the log mass, of each row's outcome. Higher is better.

        A joint distribution marginalizes over outputs that are NaN, so a row with none observed scores 0.
        SingularScatterError is raised if a scale is 0 or the scatter matrix is singular.

        Parameters
        ----------
        y : array_like
            The outcomes, which broadcast against the batch.

        Returns
        -------
        ndarray
        """
        return self._evaluate_function("log_score", self._read_outcome(y))

    def logpdf(self, y: LabelsLike) -> FloatArray:
        """Return `log_score(y)`. `logpmf` is the same method.

        Parameters
        ----------
        y : array_like
            The outcomes, which broadcast against the batch.

        Returns
        -------
        ndarray
        """
        return self.log_score(y)

    def pdf(self, y: LabelsLike) -> FloatArray:
        """Return the density, or the mass, of each row's outcome. `pmf` is the same method.

        Parameters
        ----------
        y : array_like
            The outcomes, which broadcast against the batch.

        Returns
        -------
        ndarray
        """
        return np.exp(self.log_score(y))

    logpmf = logpdf
    pmf = pdf

    def cdf(self, y: LabelsLike) -> FloatArray:
        """Return P(Y <= y). Unlike SciPy's multivariate `cdf`, it is marginal for several outputs.

        Parameters
        ----------
        y : array_like
            The outcomes, which broadcast against the batch.

        Returns
        -------
        ndarray
        """
        return self._evaluate_function("cdf", self._read_outcome(y))

    def sf(self, y: LabelsLike) -> FloatArray:
        """Return P(Y > y), with full relative accuracy in the upper tail.

        Parameters
        ----------
        y : array_like
            The outcomes, which broadcast against the batch.

        Returns
        -------
        ndarray
        """
        return self._evaluate_function("sf", self._read_outcome(y))

    def logcdf(self, y: LabelsLike) -> FloatArray:
        """Return log P(Y <= y), which is finite where the probability underflows.

        Parameters
        ----------
        y : array_like
            The outcomes, which broadcast against the batch.

        Returns
        -------
        ndarray
        """
        return self._evaluate_function("logcdf", self._read_outcome(y))

    def logsf(self, y: LabelsLike) -> FloatArray:
        """Return log P(Y > y), which is finite where the probability underflows.

        Parameters
        ----------
        y : array_like
            The outcomes, which broadcast against the batch.

        Returns
        -------
        ndarray
        """
        return self._evaluate_function("logsf", self._read_outcome(y))

    def ppf(self, q: DataLike) -> np.ndarray:
        """Return the quantile: the smallest outcome y with P(Y <= y) >= q.

        Parameters
        ----------
        q : float or array_like
            Probabilities, which broadcast against the batch.

        Returns
        -------
        ndarray
        """
        return self._evaluate_function("ppf", self._read_probability(q, "q"))

    def isf(self, q: DataLike) -> np.ndarray:
        """Return the smallest outcome y with P(Y > y) <= q. Unlike `ppf(1 - q)`, it is accurate for q near 0.

        Parameters
        ----------
        q : float or array_like
            Probabilities, which broadcast against the batch.

        Returns
        -------
        ndarray
        """
        return self._evaluate_function("isf", self._read_probability(q, "q"))

    def interval(self, coverage: DataLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the central interval, which excludes (1 - coverage) / 2 on each side.

        Parameters
        ----------
        coverage : float or array_like
            The probability of the interval. For several outputs it is marginal, not simultaneous.

        Returns
        -------
        lower, upper : ndarray
        """
        tail_probability = (1 - self._read_probability(coverage, "coverage")) / 2
        return self.ppf(tail_probability), self.isf(tail_probability)

    def crps(self, y: LabelsLike) -> FloatArray:
        """Return the continuous ranked probability score, in the units of y. Lower is better.

        It is the integral over x of (P(Y <= x) - [y <= x])^2, which generalizes the absolute error.

        Parameters
        ----------
        y : array_like
            The outcomes, which broadcast against the batch.

        Returns
        -------
        ndarray

        References
        ----------
        Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and estimation. JASA 102, 359-378.
        """
        return self._evaluate_function("crps", self._read_outcome(y))

    def pit(self, y: LabelsLike, rng: Seed = None) -> FloatArray:
        """Return the probability integral transform, which is uniform on [0, 1] under a correct model.

        At an atom it is drawn uniformly between P(Y < y) and P(Y <= y). Elsewhere it is `cdf(y)`.

        Parameters
        ----------
        y : array_like
            The outcomes, which broadcast against the batch.
        rng : int or numpy.random.Generator, optional
            The seed of the draws at atoms.

        Returns
        -------
        ndarray
        """
        outcome, generator = self._read_outcome(y), as_generator(rng)
        cdf = self._evaluate_function("cdf", outcome)
        if not self._has_atoms():
            return cdf
        mass = cdf - np.exp(self._evaluate_function("logbelow", outcome))
        return cdf - _draw_uniforms(generator, np.shape(cdf)) * mass

    def quantile_residuals(self, y: LabelsLike, rng: Seed = None) -> FloatArray:
        """Return the normal quantiles of `pit(y, rng)`, which are standard normal under a correct model.

        They are finite and accurate even where `pit` rounds to 0 or 1.

        Parameters
        ----------
        y : array_like
            The outcomes, which broadcast against the batch.
        rng : int or numpy.random.Generator, optional
            The seed of the draws at atoms.

        Returns
        -------
        ndarray

        References
        ----------
        Dunn and Smyth (1996). Randomized quantile residuals. J. Comput. Graph. Stat. 5, 236-244.
        """
        outcome, generator = self._read_outcome(y), as_generator(rng)
        cdf = self._evaluate_function("cdf", outcome)
        uniforms = _draw_uniforms(generator, np.shape(cdf)) if self._has_atoms() else None
        if self.event_shape or np.size(cdf) < _MIN_SPLIT_RESIDUAL_COUNT:
            return self._compute_tail_residuals(outcome, uniforms)
        if uniforms is not None:
            cdf = cdf - uniforms * self._compute_atom_mass(outcome, cdf)
        # The few rows far in a tail need both tails in logs, which takes up to four evaluations.
        residuals, is_extreme = ndtri(cdf), ~(abs(cdf - 0.5) < 0.5 - _MIN_PLAIN_TAIL)
        if is_extreme.any():
            residuals[is_extreme] = self._select_rows(cdf.shape, is_extreme)._compute_tail_residuals(
                np.broadcast_to(outcome, cdf.shape)[is_extreme], None if uniforms is None else uniforms[is_extreme]
            )
        return residuals

    def _compute_atom_mass(self, outcome: FloatArray, cdf: FloatArray) -> FloatArray:
        if self.discrete:
            return exp(self._evaluate_function("log_score", outcome))
        return cdf - exp(self._evaluate_function("logbelow", outcome))

    def _compute_tail_residuals(self, outcome: FloatArray, uniforms: FloatArray | None) -> FloatArray:
        lower, upper = self._evaluate_function("logcdf", outcome), self._evaluate_function("logsf", outcome)
        if uniforms is not None:
            log_below = self._evaluate_function("logbelow", outcome)
            with np.errstate(divide="ignore", invalid="ignore"):
                log_complement, log_uniforms = np.log1p(-uniforms), np.log(uniforms)
                lower = np.logaddexp(log_complement + lower, log_uniforms + log_below)
                upper = np.logaddexp(log_complement + upper, log_uniforms + self._evaluate_function("logfrom", outcome))
        return np.copysign(ndtri_exp(np.minimum(lower, upper)), np.where(lower < upper, -1.0, 1.0))

    def value_at_risk(self, level: DataLike, *, tail: LossTail) -> FloatArray:
        """Return the loss that is exceeded with a probability of at most 1 - level.

        Parameters
        ----------
        level : float or array_like
            The confidence, such as 0.99. It is at least 0.5.
        tail : {"lower", "upper"}
            The tail of the losses. "lower" (or "left") is for returns, whose loss is -Y. "upper" (or "right") is for
            claims and costs, whose loss is Y.

        Returns
        -------
        ndarray
            A loss is positive. Several outputs each have their own: for a portfolio, call `project` first.
        """
        sign, level = get_loss_sign(tail), self._read_probability(level, "level", "neither")
        reject_tail_probabilities(level)
        return self._evaluate_function("ppf", level) if sign > 0 else 0.0 - self._evaluate_function("ppf", 1 - level)

    def expected_shortfall(self, level: DataLike, *, tail: LossTail) -> FloatArray:
        """Return the mean loss in the worst 1 - level of outcomes, splitting an atom at the boundary.

        Parameters
        ----------
        level : float or array_like
            The confidence, such as 0.975. It is at least 0.5.
        tail : {"lower", "upper"}
            The tail of the losses, as in `value_at_risk`.

        Returns
        -------
        ndarray
            A loss is positive.

        References
        ----------
        Acerbi and Tasche (2002). On the coherence of expected shortfall. J. Banking and Finance 26, 1487-1503.
        """
        loss = np.asarray(self.value_at_risk(level, tail=tail))
        if get_loss_sign(tail) > 0:
            excess = self._evaluate_function("excess", loss)
        else:
            excess = self._evaluate_function("deficit", np.asarray(-loss))
        return np.where(excess == np.inf, 0, loss) + excess / (1 - self._read_argument(level, "level"))

    # Layer is a subclass, which this module cannot import, so the package's __init__ supplies its constructor.
    _create_layer: ClassVar[Callable[[Distribution, DataLike, DataLike], Distribution]]

    def layer(self, deductible: DataLike = 0.0, limit: DataLike = np.inf) -> Distribution:
        """Return the distribution of the payment min(max(y - deductible, 0), limit), for one output.

        Parameters
        ----------
        deductible : float or array_like, default 0
            The part of y that is not paid: one value, or one for each row.
        limit : float or array_like, default infinity
            The largest payment, which is positive.

        Returns
        -------
        Layer
            It has atoms at 0 and at the limit.
        """
        return Distribution._create_layer(self, deductible, limit)

    def sample(self, n: int | None = None, rng: Seed = None) -> np.ndarray:
        """Draw outcomes, independently for each row.

        Parameters
        ----------
        n : int, optional
            The number of draws for each row. Without it there is one, and no axis for the draws.
        rng : int or numpy.random.Generator, optional
            The seed or generator of the random draws.

        Returns
        -------
        ndarray of shape (n,) + shape + event_shape
        """
        return self._draw_checked_samples(rng, self.shape if n is None else (as_count("n", n, 0), *self.shape))

    def rvs(self, size: int | Shape | None = None, random_state: Seed = None) -> np.ndarray:
        """Draw outcomes, with SciPy's arguments.

        Parameters
        ----------
        size : int or tuple of int, optional
            The shape of the result, which must end in the shape of the batch.
        random_state : int or numpy.random.Generator, optional
            The seed or generator of the random draws.

        Returns
        -------
        ndarray of shape size + event_shape
        """
        if size is None:
            return self.sample(rng=random_state)
        shape = tuple(as_count("size", length, 0) for length in np.atleast_1d(size).tolist())
        if len(shape) < len(self.shape) or any(
            length not in (1, expected) for length, expected in zip(self.shape[::-1], shape[::-1], strict=False)
        ):
            raise ValueError(f"size is {size}, which does not end in {self.shape}. sample(n) draws n for each row.")
        return self._draw_checked_samples(random_state, shape)

    def _draw_checked_samples(self, rng: Seed, size: Shape) -> np.ndarray:
        check_result_shape(size + self.event_shape)
        return np.asarray(self._draw_samples(as_generator(rng), size))[()]

    def _create_univariate_error(self, method: str) -> ValueError:
        return ValueError(f"{method} needs several outputs with a joint distribution, but {self!r} is univariate.")

    def cov(self) -> FloatArray:
        """Return each row's covariance matrix, of the shape `(*shape, outputs, outputs)`."""
        raise self._create_univariate_error("cov")

    def energy_score(self, y: DataLike) -> FloatArray:
        """Return E|Y - y| - E|Y - Y'| / 2 for each row: the multivariate CRPS. Lower is better.

        For the normal and t it is computed by quadrature to about ten digits, and is infinite when df <= 1.

        Parameters
        ----------
        y : array_like of shape (..., outputs)
            Outputs that are NaN are excluded.

        Returns
        -------
        ndarray

        References
        ----------
        Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and estimation. JASA 102, 359-378.
        """
        raise self._create_univariate_error("energy_score")

    def marginals(self) -> Distribution:
        """Return the marginal distribution of every output, as one batch whose last axis indexes the outputs."""
        raise self._create_univariate_error("marginals")

    def marginal(self, columns: OutputSelection) -> Distribution:
        """Return the distribution of some outputs.

        Parameters
        ----------
        columns : str, int, or a sequence, slice or mask of them
            Names or positions.

        Returns
        -------
        Distribution
            Univariate for a single name or position. Otherwise joint, in the order of `columns`.
        """
        raise self._create_univariate_error("marginal")

    def condition(self, values: OutputValues) -> Self:
        """Return the conditional distribution of the other outputs, given the values of some.

        Under a t, `df` increases by the number of given outputs, and the scale depends on their Mahalanobis distance.
        A mixture's weights become the posterior probabilities of its components.

        Parameters
        ----------
        values : dict, series or data frame
            From an output's name or position to its value, or to one value for each row.

        Returns
        -------
        Distribution
            Joint, with the remaining outputs in their original order.
        """
        raise self._create_univariate_error("condition")

    def project(self, weights: OutputWeights, *, by_row: bool = False) -> Distribution:
        """Return the distribution of weighted sums of the outputs, such as a portfolio's return.

        Parameters
        ----------
        weights : array_like of shape (outputs,) or (combinations, outputs), dict, series or data frame
            Named weights are matched by name, and an output that they omit has the weight 0.
        by_row : bool, default False
            Interpret a matrix as one vector of weights for each row of the batch.

        Returns
        -------
        Distribution
            Univariate for a vector or with `by_row`. Otherwise the joint distribution of the combinations.
        """
        raise self._create_univariate_error("project")
