"""A distributional tree as a scikit-learn estimator."""

from typing import Any, Literal

from sklearn.utils.validation import check_is_fitted

from probreg._typing import DataLike, FloatOrAuto, IndexArray, Seed, UnseenPolicy, WeightType
from probreg.estimators.base import create_result_property
from probreg.estimators.inputs import Dataset
from probreg.estimators.learner import Learner
from probreg.families import Family
from probreg.nonlinear.tree.api import TreeFit, fit_tree

__all__ = ["TreeRegressor"]


class TreeRegressor(Learner):
    """One tree, with the maximum-likelihood distribution of a family in each leaf.

    A node is split where a score test finds the largest change in any parameter, so a change in scale counts like one
    in the mean. X may hold NaN, and a data frame categorical or text columns. A leaf with a degenerate distribution,
    such as one with only zeros, gets one pseudo-observation that is distributed like all of y.

    Parameters
    ----------
    family : str or Family, default "normal"
        Any family of `DistributionalRegressor`. With several columns in y, the normal and t are multivariate.
    df : float, "auto" or "varying", default "auto"
        Student t's degrees of freedom. "auto" estimates one value, and "varying" one for each leaf.
    power : float or "auto", default "auto"
        Tweedie's power.
    max_depth : int, optional
        The maximum number of conditions in a rule. By default there is no limit.
    min_samples_leaf : float or "auto", default "auto"
        The minimum weight in a leaf. "auto" is 1.25 sqrt(observations), clipped to the range from 10 to 250.
    significance : float, default 0.05
        The approximate probability of keeping a spurious split. Smaller values prune more, and 1 prunes nothing.
    formula : str, optional
        Such as ``"claims ~ age + area"``. The left side is optional.
    offset, exposure, trials : str, optional
        The column of X that holds this input. It is excluded from the features, and predictions read it too.
    right_censored, left_censored, y_upper, truncated_below, truncated_above : str, optional
        The column of X that holds this input of `fit`. It is excluded from the features, and `score` reads it too.
    unseen : {"error", "base"}, default "error"
        How prediction handles a level that the fit did not see.
    weight_type : {"auto", "frequency", "relative", "precision"}, default "auto"
        "auto" reads whole numbers as frequencies, and other weights as relative unless the family has no dispersion.
        A precision weight divides its row's dispersion.
    parameter_uncertainty : bool, default True
        Include the estimation error of the parameters in `predict_dist`. False gives the maximum-likelihood
        distribution.
    random_state : int, Generator or RandomState, optional
        Breaks ties between features. By default the first feature wins. Nothing else is random.
    n_threads : int, optional
        The maximum number of threads.

    Attributes
    ----------
    n_leaves_ : int
        The number of leaves.
    feature_importances_ : ndarray of shape (features,)
        Each feature's fraction of the splits' chi-squared statistics.
    loglik_ : float
        The log-likelihood of the training rows.
    family_ : Family
        The fitted family.
    feature_names_ : list of str
        The names of the features after encoding.
    result_ : TreeFit
        The result of the underlying fit, which holds further details.

    References
    ----------
    Zeileis, A., Hothorn, T. and Hornik, K. (2008). Model-based recursive partitioning. Journal of Computational and
    Graphical Statistics 17(2).

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (1000, 2))
    >>> y = rng.normal(scale=np.where(X[:, 1] > 0, 5, 1))
    >>> pr.TreeRegressor().fit(X, y).feature_importances_
    array([0., 1.])
    """

    _layout = "codes"
    n_leaves_ = create_result_property("n_leaves")
    feature_importances_ = create_result_property("feature_importances")
    loglik_ = create_result_property("loglik")

    def __init__(
        self,
        family: str | Family = "normal",
        *,
        df: float | Literal["auto", "varying"] = "auto",
        power: FloatOrAuto = "auto",
        max_depth: int | None = None,
        min_samples_leaf: FloatOrAuto = "auto",
        significance: float = 0.05,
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
        weight_type: WeightType = "auto",
        parameter_uncertainty: bool = True,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.family = family
        self.df = df
        self.power = power
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.significance = significance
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
        self.weight_type = weight_type
        self.parameter_uncertainty = parameter_uncertainty
        self.random_state = random_state
        self.n_threads = n_threads

    def _fit(self, data: Dataset, **options: Any) -> TreeFit:
        return fit_tree(data.X, data.y, categorical=list(self.encoder_.levels), **options)

    def apply(self, X: DataLike | None) -> IndexArray:
        """Return the index of each row's leaf.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.

        Returns
        -------
        ndarray of shape (rows,)
        """
        features = self._encode_new_data(X).X
        return self.result_.apply(features)

    def export_text(self, max_depth: int | None = None) -> str:
        """Return the tree as indented rules, each with its distribution and its number of observations.

        Parameters
        ----------
        max_depth : int, optional
            Deeper nodes are omitted.

        Returns
        -------
        str
        """
        check_is_fitted(self)
        return self.result_.export_text(max_depth, self.encoder_.levels)
