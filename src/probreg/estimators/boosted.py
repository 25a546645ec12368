"""Gradient boosting as a scikit-learn estimator."""

from typing import Any, Literal

from probreg._typing import FloatOrAuto, Seed, UnseenPolicy
from probreg.estimators.base import create_result_property
from probreg.estimators.inputs import Dataset
from probreg.estimators.learner import CrossFittedLearner, CrossValidation
from probreg.families import Family
from probreg.nonlinear.boosting.api import BoostedFit, fit_boosted

__all__ = ["BoostedRegressor"]


class BoostedRegressor(CrossFittedLearner):
    """Gradient-boosted trees for every parameter of a family. It needs LightGBM, from the "boost" extra.

    The location or mean is boosted in several folds. The other parameters are then boosted on each fold's held-out
    residuals, so they are calibrated for new data. X may hold NaN, and a data frame categorical or text columns.

    Parameters
    ----------
    family : str or Family, default "normal"
        Any family of `DistributionalRegressor`. With several columns in y, the normal and t are multivariate.
    df : float, "auto" or "varying", default "auto"
        Student t's degrees of freedom. "auto" estimates one value, and "varying" lets them depend on X.
    power : float or "auto", default "auto"
        Tweedie's power.
    n_estimators : int or "auto", default "auto"
        The maximum number of trees for the location in each fold: 1000, or 150 with a single fold.
    learning_rate : float or "auto", default "auto"
        For the location: 0.12, or 0.25 with a single fold.
    num_leaves : int, default 31
        The maximum number of leaves in each tree of the location.
    min_samples_leaf : int or "auto", default "auto"
        The minimum number of rows in a leaf of those trees. "auto" is one row in 5,000, from 3 to 100.
    n_folds : int or "auto", default "auto"
        A prediction averages the folds. "auto" is 6 below 3,000 rows and 4 from there. With 1, a single model holds
        out 20% of the rows, which is the fastest setting.
    cv : scikit-learn splitter, int or list of (training, validation) indices, optional
        The folds, in place of `n_folds`. By default folds are random, or
        contiguous if the rows appear to be in order of time or of group.
    early_stopping_rounds : int or None, default 30
        Stop when the held-out loss has not decreased for this many rounds. None grows all `n_estimators` trees.
    tree_options : dict, optional
        Further LightGBM options for the location's trees, such as "max_depth" or "monotone_constraints".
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
    feature_importances_ : ndarray of shape (features,)
        Each feature's fraction of the gain in the location or mean.
    parameter_importances_ : dict of str to ndarray
        The same for each parameter, such as "loc" and "scale".
    n_rounds_ : dict of str to int
        The trees that each fold kept for each parameter.
    held_out_score_ : float
        The mean log score of single folds on their held-out rows.
    family_ : Family
        The fitted family.
    feature_names_ : list of str
        The names of the features after encoding.
    result_ : BoostedFit
        The result of the underlying fit, which holds further details.

    References
    ----------
    Ke, G. et al. (2017). LightGBM: a highly efficient gradient boosting decision tree. NeurIPS 30.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (1000, 2))
    >>> y = rng.normal(3 * X[:, 0], np.exp(X[:, 1]))
    >>> model = pr.BoostedRegressor(random_state=0).fit(X, y)
    >>> {name: int(values.argmax()) for name, values in model.parameter_importances_.items()}
    {'loc': 0, 'scale': 1}
    """

    _layout = "codes"
    feature_importances_ = create_result_property("feature_importances")
    parameter_importances_ = create_result_property("parameter_importances")
    held_out_score_ = create_result_property("held_out_score")
    n_rounds_ = create_result_property("n_rounds")

    def __init__(
        self,
        family: str | Family = "normal",
        *,
        df: float | Literal["auto", "varying"] = "auto",
        power: FloatOrAuto = "auto",
        n_estimators: int | Literal["auto"] = "auto",
        learning_rate: FloatOrAuto = "auto",
        num_leaves: int = 31,
        min_samples_leaf: int | Literal["auto"] = "auto",
        n_folds: int | Literal["auto"] = "auto",
        cv: CrossValidation = None,
        early_stopping_rounds: int | None = 30,
        tree_options: dict[str, Any] | None = None,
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
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.num_leaves = num_leaves
        self.min_samples_leaf = min_samples_leaf
        self.n_folds = n_folds
        self.cv = cv
        self.early_stopping_rounds = early_stopping_rounds
        self.tree_options = tree_options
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

    def _fit(self, data: Dataset, **options: Any) -> BoostedFit:
        return fit_boosted(data.X, data.y, categorical=list(self.encoder_.levels), **options)
