"""The sum of a random number of claims."""

import dataclasses
import functools
from typing import ClassVar, override

import numpy as np

from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.distributions.base import Distribution
from probreg.distributions.discrete.ordinal import as_count_distribution, as_numeric_distribution
from probreg.distributions.losses.claims import ExactClaims
from probreg.distributions.losses.lattice import LossModel, Part
from probreg.distributions.losses.total import (
    TotalLoss,
    compute_compound_support,
    compute_compound_variance,
    find_infinite_crps,
    multiply_counts,
)
from probreg.distributions.parameters import MAX_RESULT_SIZE, Shape, create_value_error
lazy from probreg.distributions.losses.portfolio import PortfolioLoss

_MIN_POINT_COUNT = 1024
_CLAIMS_PER_BLOCK = 1 << 20


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Compound(TotalLoss):
    """Distributions of the sum of a random number of independent claims: one total loss for each row.

    The mean, the variance, P(0) and draws are exact. The other functions come from the fast Fourier transform, which
    gives quantiles to about four digits. Probabilities below 1e-11 are rough. At an atom `log_score` is the
    log mass.

    Parameters
    ----------
    frequency : Distribution
        The number of claims: any distribution of counts, or a mixture of them.
    severity : Distribution
        The size of one claim: any distribution of one non-negative output, such as a mixture or a layer.

    References
    ----------
    Grübel and Hermesmeier (1999). Computation of compound distributions I: aliasing errors and exponential tilting.
    ASTIN Bulletin 29, 197-214.

    Examples
    --------
    >>> claim = pr.distributions.LogNormal(7.0, 1.5).layer(500, 50_000)
    >>> loss = pr.distributions.Compound(pr.distributions.Poisson([0.1, 2.0]), claim)
    >>> loss.sf(0).round(3)
    array([0.068, 0.753])
    """

    frequency: Distribution
    severity: Distribution

    _row_fields: ClassVar = {}
    _nested_fields = ("frequency", "severity")

    def __init__(self, frequency: Distribution, severity: Distribution) -> None:
        frequency = as_count_distribution(frequency, "frequency")
        severity = as_numeric_distribution(severity, "severity")
        for _, component in severity._split_components():
            lowest = np.asarray(component._evaluate_function("ppf", np.zeros(())))
            if (is_invalid := ~(lowest >= 0)).any():
                raise create_value_error(
                    "severity must not be negative, but its support starts at",
                    lowest,
                    is_invalid,
                    "Use severity.layer(0) for its positive part.",
                )
        self._set_fields(frequency=frequency, severity=severity)

    def sum(self) -> PortfolioLoss:
        """Return the distribution of the total over all rows, which are treated as independent.

        Returns
        -------
        PortfolioLoss
            A single distribution, whose `error_bound` gives the accuracy of its probabilities.
        """
        return PortfolioLoss(self.frequency, self.severity)

    @functools.cached_property
    def _claims(self) -> ExactClaims:
        return ExactClaims(self.severity._flatten_rows(self.shape)[:, None])

    @functools.cached_property
    @override
    def _model(self) -> LossModel:
        part = Part(self.frequency._flatten_rows(self.shape)[:, None], self._claims)
        median, unit = self._claims.compute_median(), self._claims.find_lattice_unit()
        return LossModel((part,), False, median[:, 0], unit[:, 0], _MIN_POINT_COUNT)

    @override
    def _estimate_quantile(self, rows: IndexArray, q: FloatArray) -> FloatArray:
        claims, count = self._claims.select(rows), self._model.claim_count[rows]
        level = np.minimum(q / count, 0.5)[:, None] * claims.get_positive_probability()
        return claims.severity._evaluate_function("isf", level)[:, 0] + 1.5 * count * self._model.median_claim[rows]

    @override
    def mean(self) -> FloatArray:
        return self._broadcast_to_rows(multiply_counts(self.frequency.mean(), self.severity.mean()))

    @override
    def var(self) -> FloatArray:
        return self._broadcast_to_rows(compute_compound_variance(self.frequency, self.severity))

    @override
    def _compute_support(self) -> tuple[FloatArray, FloatArray]:
        return compute_compound_support(self.frequency, self.severity)

    @override
    def _has_infinite_crps(self) -> BoolArray:
        return find_infinite_crps(self.frequency, self.severity)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        counts = np.ravel(self.frequency._draw_samples(rng, size))
        if (claim_count := counts.sum(dtype=float)) > MAX_RESULT_SIZE:
            raise ValueError(
                f"The draws would need {claim_count:.3g} claims, and the limit is {MAX_RESULT_SIZE:,}. "
                "Draw fewer, or apply ppf to uniform draws."
            )
        elements = np.flatnonzero(counts)
        ends, totals = counts[elements].astype(np.int64).cumsum(), np.zeros(len(counts))
        severity = self.severity._flatten_rows(self.shape)
        for start in range(0, int(claim_count), _CLAIMS_PER_BLOCK):
            stop = min(start + _CLAIMS_PER_BLOCK, int(claim_count))
            block = slice(np.searchsorted(ends, start, "right"), np.searchsorted(ends, stop) + 1)
            owners = np.repeat(elements[block], np.diff(np.minimum(ends[block], stop), prepend=start))
            rows = np.broadcast_to(np.arange(len(severity)).reshape(self.shape), size).flat[owners]
            np.add.at(totals, owners, severity[rows]._draw_samples(rng, owners.shape))
        return totals.reshape(size)
