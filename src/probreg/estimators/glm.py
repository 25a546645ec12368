"""Generalized linear models as scikit-learn estimators."""

from typing import Any, Literal, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import column_or_1d

from probreg._data.censoring import reject_unsupported_inputs
from probreg._data.observations import ObservationData
from probreg._typing import (
    BaseLevel,
    CovarianceType,
    DataLike,
    FloatArray,
    FloatOrAuto,
    LabelsLike,
    LinkName,
    Seed,
    UnseenPolicy,
    WeightType,
)
from probreg.estimators.additive.rating_table import RatingTableMixin
from probreg.estimators.base import create_result_property
from probreg.estimators.inputs import Dataset
from probreg.estimators.penalty_search import PenalizedGLMEstimator
from probreg.estimators.regressor import ExposureRegressor
from probreg.families import FAMILIES, Family
from probreg.families.distributional import get_family_prototype
from probreg.linear.glm.api import fit_glm
from probreg.linear.glm.result import GLMFit
lazy from probreg.estimators.learner import CrossValidation

_FIT_OPTIONS = (
    "family",
    "link",
    "dispersion",
    "power",
    "l1_ratio",
    "parameter_uncertainty",
    "tol",
    "max_iter",
    "n_threads",
)


class GLMRegressor(PenalizedGLMEstimator, RatingTableMixin, ExposureRegressor):
    """A generalized linear model, fitted by `fit_glm`.

    X may be an array, a sparse matrix or a data frame. Text, categorical and boolean columns are never expanded.

    Parameters
    ----------
    family : str or Family, default "normal"
        "normal", "binomial", "poisson", "gamma", "inverse_gaussian", "tweedie" or "negative_binomial".
    link : str, optional
        By default identity for the normal family, logit for the binomial, and log for the rest.
    dispersion, power : float or "auto", default "auto"
        `power` is Tweedie's.
    alpha : float or "cv", default 0
        The elastic net's strength. "cv" chooses it by the cross-validated log score. Under a penalty every level has a
        coefficient.
    l1_ratio : float, default 0
        The fraction of the penalty that is lasso: 0 is ridge regression, and 1 the lasso.
    cv : int, splitter or list of (train, validation) indices, optional
        The folds of ``alpha="cv"``. By default 5 reproducible ones: random, or contiguous blocks if the rows are in
        order of time or of group. A number gives that many contiguous folds.
    fit_intercept : bool, default True
        Whether the model has an intercept.
    formula : str, optional
        Such as ``"claims ~ s(age) + area * fuel + re(region)"``. The left side may be left out. `s`, `te` and `ti`
        are penalized smooths, `re` is a random effect, and `fe` an absorbed fixed effect.
    offset, exposure, trials : str, optional
        The column of X that holds it. It is then no feature, and predictions read it too.
    unseen : {"error", "base"}, default "error"
        What to do at prediction with a level that the fit did not see.
    base_level : {"first", "exposure"}, default "first"
        The level of each factor that has no coefficient: the first, or the one with the largest sum of the exposure
        (or the trials) times `sample_weight`. A coding in the formula takes precedence.
    cov_type : {"model", "quasi", "robust", "HC0", "HC1", "HC2", "HC3", "cluster", "newey_west"}, default "model"
        The kind of standard errors. "quasi" scales them by Pearson's dispersion, as quasi-Poisson and quasi-binomial
        models do. Passing `clusters` to `fit` selects clustered ones.
    lags : int, optional
        For Newey-West errors.
    weight_type : {"auto", "frequency", "relative", "precision"}, default "auto"
        As in `fit_glm`.
    parameter_uncertainty : bool, default True
        Whether `predict_dist`, and so `score`, includes the estimation error of the parameters.
    tol : float, default 1e-8
        The tolerance of the stopping test.
    max_iter : int, default 100
        The maximum number of iterations.
    warm_start : bool, default False
        Start from the previous fit, if it had the same features.
    n_threads : int, optional
        The maximum number of threads.

    Attributes
    ----------
    coef_, std_errors_ : ndarray of shape (features,), or (outputs, features) when `y` is 2-D
        The slopes and their standard errors.
    intercept_, intercept_std_error_, power_, deviance_, null_deviance_, loglik_ : float
        The intercept and its standard error, Tweedie's power, the deviances of the fit and of the null model, and the
        log-likelihood.
    dispersion_ : float
        The maximum-likelihood value, or with smooths or random effects the REML estimate.
    alpha_ : float
        The penalty of the fit.
    cv_results_ : dict of str to ndarray
        With ``alpha="cv"``: each `alpha` that was tried, in decreasing order, with the held-out `mean_score`, its
        `std_error` over the folds, and the mean `nonzero_count` of the coefficients.
    edf_ : float
        The effective degrees of freedom, with the intercept and any absorbed effects.
    variance_components_ : dict of str to ndarray
        For each group's name, the covariance matrix of its random intercept and slopes.
    random_effects_, fixed_effects_ : dict of str to Table
        For each group's name, a table of the effects by level.
    feature_names_ : list of str
        The names of the features after encoding.
    inference_ : Inference
        The standard errors, intervals and tests of the coefficients.
    result_ : GLMFit
        The result of the underlying fit, which holds further details.

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models, 2nd edition. Chapman and Hall.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 2))
    >>> y = rng.poisson(np.exp(2 + X @ [0.5, -0.3]))
    >>> pr.GLMRegressor("poisson").fit(X, y).coef_.round(1)
    array([ 0.5, -0.3])
    """

    _layout = "design"
    power_ = create_result_property("power")
    deviance_ = create_result_property("deviance")
    null_deviance_ = create_result_property("null_deviance")

    def __init__(
        self,
        family: str | Family = "normal",
        *,
        link: LinkName | None = None,
        dispersion: FloatOrAuto = "auto",
        power: FloatOrAuto = "auto",
        alpha: float | Literal["cv"] = 0.0,
        l1_ratio: float = 0.0,
        cv: CrossValidation = None,
        fit_intercept: bool = True,
        formula: str | None = None,
        offset: str | None = None,
        exposure: str | None = None,
        trials: str | None = None,
        unseen: UnseenPolicy = "error",
        base_level: BaseLevel = "first",
        cov_type: CovarianceType = "model",
        lags: int | None = None,
        weight_type: WeightType = "auto",
        parameter_uncertainty: bool = True,
        tol: float = 1e-8,
        max_iter: int = 100,
        warm_start: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.family = family
        self.link = link
        self.dispersion = dispersion
        self.power = power
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.formula = formula
        self.offset = offset
        self.exposure = exposure
        self.trials = trials
        self.unseen = unseen
        self.base_level = base_level
        self.cov_type = cov_type
        self.lags = lags
        self.weight_type = weight_type
        self.parameter_uncertainty = parameter_uncertainty
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_threads = n_threads

    @property
    def dispersion_(self) -> float | FloatArray:
        """The dispersion. That of the penalized fit alone would be too small beside `variance_components_`."""
        self._require_fitted()
        fit = self.result_
        additive = fit.additive if isinstance(fit, GLMFit) else None
        if additive is None or not fit.dispersion_estimated or fit.family.has_shape_dispersion:
            return fit.dispersion
        return fit.dispersion if all(term.kind == "fixed" for term in additive.terms) else additive.dispersion

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        prototype = self._find_family_prototype()
        tags.target_tags.positive_only = prototype is None or not prototype.is_gaussian
        # Several outputs work under every family, but scikit-learn takes this tag to allow negative ones.
        tags.target_tags.multi_output = not tags.target_tags.positive_only
        return tags

    def _find_family_prototype(self) -> Family | None:
        """Return None for an invalid `family`, which `fit_glm` reports."""
        is_valid = isinstance(self.family, Family) or (isinstance(self.family, str) and self.family in FAMILIES)
        return get_family_prototype(self.family) if is_valid else None

    def _convert_outputs(self, y: Any) -> Any:
        is_column = isinstance(y, np.ndarray) and y.shape[1:] == (1,)
        if is_column and not self.__sklearn_tags__().target_tags.multi_output:
            return column_or_1d(y, warn=True)
        return super()._convert_outputs(y)

    def fit(
        self,
        X: DataLike | None,
        y: DataLike | None = None,
        sample_weight: DataLike | None = None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        clusters: LabelsLike | None = None,
        groups: LabelsLike | None = None,
        **unsupported: object,
    ) -> Self:
        """Fit the model. A string in an argument after `X` names a column of `X`.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs), or column names, optional
            May be omitted if the formula has a left side. With `trials` it is the proportion of successes.
        sample_weight : array_like of shape (rows,) or str, optional
            The weight of each row.
        offset, exposure, trials : array_like of shape (rows,), float or str, optional
            The values for these rows, or the names of their columns, as in `fit`.
        clusters : array_like of shape (rows,) or (rows, dimensions), str or list of str, optional
            Labels for standard errors that are clustered in one to four dimensions.
        groups : array_like of shape (rows,) or str, optional
            For ``alpha="cv"``: labels of rows that must be in the same fold.
        **unsupported
            These raise an error. `DistributionalRegressor` fits censored and truncated outcomes.

        Returns
        -------
        self
        """
        reject_unsupported_inputs(unsupported, self.family)
        if (prototype := self._find_family_prototype()) is not None and prototype.is_categorical:
            raise ValueError("The multinomial family predicts classes. Use GLMClassifier.")
        previous_fit = self._get_previous_fit()
        observations = ObservationData(
            y=y,
            sample_weight=sample_weight,
            offset=offset,
            exposure=exposure,
            trials=trials,
            clusters=clusters,
            groups=groups,
        )

        def fit_encoded_data(data: Dataset) -> None:
            data, alpha = self._resolve_alpha(data, self.family, dispersion=self.dispersion, power=self.power)
            start = self._select_start(previous_fit)
            self._fit_result(fit_glm, data, alpha=alpha, start=start, **self._get_options(*_FIT_OPTIONS))

        return self._encode_and_fit(X, observations, fit_encoded_data)

    def quantile_residuals(
        self,
        X: DataLike | None,
        y: DataLike | None = None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        sample_weight: DataLike | None = None,
        rng: Seed = None,
    ) -> FloatArray:
        """Compute randomized quantile residuals, which are standard normal if the model is correct.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs), or column names, optional
            May be omitted if the fit read it from `X`.
        offset, exposure, trials : array_like of shape (rows,), float or str, optional
            The values for these rows, or the names of their columns, as in `fit`.
        sample_weight : array_like of shape (rows,) or str, optional
            Each row's precision, after a fit with precision weights. Rows of weight 0 are dropped.
        rng : int or Generator, optional
            Randomizes the residuals of discrete outputs.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
        """
        inputs = ObservationData(y=y, sample_weight=sample_weight, offset=offset, exposure=exposure, trials=trials)
        return self._compute_quantile_residuals(X, inputs, rng)
