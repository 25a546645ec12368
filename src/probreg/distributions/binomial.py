"""The binomial distribution."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._typing import DataLike, FloatArray
from probreg.distributions.base import FunctionName
from probreg.distributions.numerics.special import ComplexArray, PanjerParameters, compute_complex_log1p
from probreg.distributions.parameters import Shape, as_parameter, create_value_error
from probreg.distributions.univariate import CompiledDistribution, run_kernel


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Binomial(CompiledDistribution):
    """Binomial distributions of the number of successes.

    Parameters
    ----------
    probability : float or array_like
        The probability of success in one trial.
    trials : int or array_like
        The number of trials. The default gives the Bernoulli distribution.
    complement : float or array_like, optional
        1 - probability, where it is known more accurately than the subtraction gives it.
    """

    probability: FloatArray
    trials: FloatArray
    complement: FloatArray

    _is_discrete = True
    _row_fields: ClassVar = {"probability": 0, "trials": 0, "complement": 0}
    _kernel_name = "binomial"

    def __init__(self, probability: DataLike, trials: DataLike = 1, *, complement: DataLike | None = None) -> None:
        success = as_parameter(probability, "probability", 0, 1, "both")
        failure = 1 - success if complement is None else as_parameter(complement, "complement", 0, 1, "both")
        counts = as_parameter(trials, "trials", 0, 2.0**53, "both")
        if (is_fractional := counts != np.floor(counts)).any():
            raise create_value_error("trials must be whole numbers, but it is", counts, is_fractional)
        self._set_fields(probability=success, trials=counts, complement=failure)
        if complement is not None and (is_invalid := abs(success + failure - 1) > 1e-6).any():
            total = np.asarray(success + failure)
            raise create_value_error("probability and complement must sum to 1, but their sum is", total, is_invalid)

    @override
    def mean(self) -> FloatArray:
        """Return each row's mean number of successes."""
        return self._broadcast_to_rows(self.trials * self.probability)

    @override
    def var(self) -> FloatArray:
        return self._broadcast_to_rows(self.trials * self.probability * self.complement)

    @override
    def _evaluate_function(self, function: FunctionName, x: np.ndarray) -> FloatArray:
        if function != "log_score":
            return super()._evaluate_function(function, x)
        if self.complement.min(initial=1) > 1e-3:
            return run_kernel(self._kernel_name, function, x, self.trials, self.probability)
        # Count the rarer of success and failure, whose probability has full relative accuracy.
        rarer_count = np.where(self.probability > self.complement, self.trials - x, x)
        return run_kernel(
            self._kernel_name, function, rarer_count, self.trials, np.minimum(self.probability, self.complement)
        )

    @override
    def _get_panjer_parameters(self) -> PanjerParameters | None:
        return PanjerParameters(self.trials * self.probability, -1 / np.maximum(self.trials, 1))

    @override
    def _has_closed_form_pgf(self) -> bool:
        return True

    @override
    def _compute_log_pgf(self, w: ComplexArray) -> ComplexArray:
        return self.trials * compute_complex_log1p(self.probability * w)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return rng.binomial(self.trials.astype(np.int64), self.probability, size)
