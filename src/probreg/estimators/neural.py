"""An ensemble of neural nets as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any, Literal

from probreg._typing import FloatOrAuto, Seed, UnseenPolicy
from probreg.estimators.base import create_result_property
from probreg.estimators.inputs import Dataset
from probreg.estimators.learner import CrossFittedLearner, CrossValidation
from probreg.families import Family
from probreg.nonlinear.neural.api import NeuralFit, fit_neural

__all__ = ["NeuralRegressor"]


class NeuralRegressor(CrossFittedLearner):
    """An ensemble of multilayer perceptrons, each with one head for every parameter of a family.

    Inputs and outputs are standardized, and the members are trained by Adam in float32, across threads. Each holds
    out different rows, for early stopping and to calibrate the scale. `predict_dist` gives their `Mixture`.

    Parameters
    ----------
    family : str or Family, default "normal"
        Any family of `DistributionalRegressor`. With several columns in y, the normal and t are multivariate.
    df : float, "auto" or "varying", default "auto"
        Student t's degrees of freedom. "auto" estimates one value, and "varying" lets them depend on X.
    power : float or "auto", default "auto"
        Tweedie's power.
    hidden_layer_sizes : int or sequence of int, default (64, 64, 64)
        The number of units in each hidden layer.
    n_members : int, default 6
        With 1, `predict_dist` gives a distribution of the family instead of a mixture.
    max_epochs : int or "auto", default "auto"
        The learning rate decays to zero over this many epochs. "auto" plans 160 sqrt(rows) batches.
    batch_size : int, default 64
        The number of rows in each step of the optimizer.
    learning_rate : float, default 0.01
        Adam's rate at its peak.
    weight_decay : float or "auto", default "auto"
        Each step shrinks the weights by this times the learning rate. "auto" is 25 / rows, and at most 0.1.
    early_stopping : bool, default True
        Keep the weights with the best held-out loss, and stop once it no longer decreases.
    cv : scikit-learn splitter, int or list of (training, validation) indices, optional
        The members' folds. Each split gets at least one member. By default folds are random, or
        contiguous if the rows appear to be in order of time or of group.
    formula : str, optional
        Such as ``"claims ~ age + area"``. The left side is optional.
    offset, exposure, trials : str, optional
        The column of X that holds this input. It is excluded from the features, and predictions read it too.
    right_censored, left_censored, y_upper, truncated_below, truncated_above : str, optional
        The column of X that holds this input of `fit`. It is excluded from the features, and `score` reads it too.
    unseen : {"error", "base"}, default "error"
        How prediction handles a level that the fit did not see.
    random_state : int, Generator or RandomState, optional
        With an integer, the fit does not depend on the number of threads or the order of independent rows.
    n_threads : int, optional
        The maximum number of threads.

    Attributes
    ----------
    n_epochs_ : float
        The epochs at the checkpoint whose weights were retained.
    held_out_score_ : float
        The mean log score of single members on their held-out rows.
    family_ : Family
        The fitted family.
    feature_names_ : list of str
        The names of the features after encoding.
    result_ : NeuralFit
        The result of the underlying fit, which holds further details.

    References
    ----------
    Lakshminarayanan, B., Pritzel, A. and Blundell, C. (2017). Simple and scalable predictive uncertainty estimation
    using deep ensembles. NeurIPS 30.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (500, 2))
    >>> y = rng.normal(3 * X[:, 0], np.exp(X[:, 1]))
    >>> model = pr.NeuralRegressor(hidden_layer_sizes=16, n_members=3, random_state=0).fit(X, y)
    >>> len(model.predict_dist(X).components)
    3
    """

    held_out_score_ = create_result_property("held_out_score")
    n_epochs_ = create_result_property("n_epochs")

    def __init__(
        self,
        family: str | Family = "normal",
        *,
        df: float | Literal["auto", "varying"] = "auto",
        power: FloatOrAuto = "auto",
        hidden_layer_sizes: int | Sequence[int] = (64, 64, 64),
        n_members: int = 6,
        max_epochs: int | Literal["auto"] = "auto",
        batch_size: int = 64,
        learning_rate: float = 0.01,
        weight_decay: FloatOrAuto = "auto",
        early_stopping: bool = True,
        cv: CrossValidation = None,
        formula: str | None = None,
        offset: str | None = None,
        exposure: str | None = None,
        trials: str | None = None,
        right_censored: str | None = None,
        left_censored: str | None = None,
        y_upper: str | None = None,
        truncated_below: str | None = None,
        truncated_above: str | None = None,
        unseen: UnseenPolicy = "error",
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.family = family
        self.df = df
        self.power = power
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_members = n_members
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.early_stopping = early_stopping
        self.cv = cv
        self.formula = formula
        self.offset = offset
        self.exposure = exposure
        self.trials = trials
        self.right_censored = right_censored
        self.left_censored = left_censored
        self.y_upper = y_upper
        self.truncated_below = truncated_below
        self.truncated_above = truncated_above
        self.unseen = unseen
        self.random_state = random_state
        self.n_threads = n_threads

    def _keeps_all_levels(self) -> bool:
        return True

    def _fit(self, data: Dataset, **options: Any) -> NeuralFit:
        return fit_neural(data.X, data.y, **options)
