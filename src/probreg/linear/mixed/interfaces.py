"""What the REML iteration needs from a model's loss, and from effects that are eliminated.

The loss is a total over rows whose weights sum to the number of observations: half the deviance, or the negative
log-likelihood of a family without a scale dispersion. A precision `S` is in the same units, so the penalty is
`b' S b / 2` and the prior's covariance is `dispersion * inverse(S)`. With `H` the Hessian of the loss, REML minimizes

    criterion = (loss + b' S b / 2) / dispersion + (log|H + S| - log|S|) / 2

at the coefficients `b` that minimize the penalized loss.
"""

from typing import NamedTuple, Protocol

from probreg._typing import FloatArray


class VarianceUpdate(NamedTuple):
    """The next change of some variance parameters. They are unconstrained, and a change of 1 is large."""

    gradient: FloatArray  # of the criterion, at a fixed dispersion
    step: FloatArray  # Fellner-Schall's, or another that lowers the criterion; 0 for a parameter that stays at a bound


class ReducedExpansion(Protocol):
    """A quadratic model in a step of the coefficients, in which the eliminated effects are at their optimum."""

    @property
    def loss(self) -> float:
        """Its value at the step 0, which includes the penalty of the effects."""

    @property
    def gradient(self) -> FloatArray: ...

    @property
    def hessian(self) -> FloatArray:
        """The Schur complement, as a full symmetric matrix."""

    @property
    def log_determinant(self) -> float:
        """`log|Z' W Z + S| - log|S|` of the eliminated random effects."""

    def solve_effects(self, step: FloatArray) -> FloatArray:
        """Return the effects, not their change, that go with this step of the coefficients."""

    def compute_update(self, step: FloatArray, covariance: FloatArray, dispersion: float) -> VarianceUpdate:
        """Return the update of the effects' variance parameters. `covariance` is inverse(H + S)."""


class Expansion(Protocol):
    """The sums of one pass: the loss and its first two derivatives at given coefficients and effects."""

    @property
    def loss(self) -> float:
        """Without any penalty. It is not finite at an invalid point."""

    def initialize_parameters(self) -> FloatArray:
        """Return the first variance parameters of the eliminated effects. Absorbed factors have none."""

    def eliminate_effects(self, parameters: FloatArray) -> ReducedExpansion:
        """Return the model at these variance parameters. It is called many times, and should read no rows."""


class Loss(Protocol):
    """A model's loss in its coefficients and its eliminated effects.

    The coefficients run predictor by predictor. Those of dense columns may be centered and scaled.
    """

    @property
    def is_quadratic(self) -> bool:
        """Whether one expansion is exact."""

    @property
    def absorbed_count(self) -> float:
        """The rank of the eliminated effects that have no prior."""

    def expand(self, coef: FloatArray, effects: FloatArray) -> Expansion:
        """Run a pass."""

    def compute_effect_penalty(self, effects: FloatArray, parameters: FloatArray) -> float:
        """Return `u' S u / 2` of the eliminated effects."""

    def fit_shape(self, coef: FloatArray, effects: FloatArray) -> Dispersion:
        """Refit the family's dispersion and shape parameters at fixed predictors, for use in later passes."""


class Dispersion(NamedTuple):
    """The divisor of the loss in the log-likelihood."""

    value: float  # given, or the maximum-likelihood estimate; 1 for a family without a scale dispersion
    deviance_ratio: float | None = None  # if it is estimated: the deviance over `value`, about the observation count
    shape_change: float = 0.0  # the relative change of the shape parameters on which the loss depends
    has_new_loss: bool = False  # the loss has changed so much that the point must be expanded again
