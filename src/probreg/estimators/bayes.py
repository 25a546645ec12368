"""The Bayesian estimator."""

from typing import Literal, Self

from numpy.typing import ArrayLike

from probreg._data.design import Design
from probreg._data.observations import ObservationData
from probreg._formula.terms import Layout, as_dense
from probreg._typing import (
    DataLike,
    FloatArray,
    Seed,
    UnseenPolicy,
    WeightType,
)
from probreg._validation import has_dask_input
from probreg.estimators.base import create_result_property
from probreg.estimators.linear import LinearEstimator
from probreg.estimators.regressor import Regressor
from probreg.linear.bayes.api import fit_bayes
from probreg.linear.bayes.levels import has_large_factor


class BayesianRegressor(LinearEstimator, Regressor):
    """Linear regression with a normal prior on the slopes, whose predictions include the slopes' uncertainty.

    Parameters
    ----------
    prior_variance, noise_variance : float, array_like of shape (outputs,) or "auto", default "auto"
        "auto" maximizes the evidence. See `fit_bayes`.
    weight_type, fit_intercept, parameter_uncertainty, n_threads
        As in `fit_bayes`.
    formula : str, optional
        A formula that selects and transforms the columns of a data frame, such as "y ~ a + log(b)".
    unseen : {"error", "base"}, default "error"
        What to do with a level that the fit did not see.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        The posterior mean, which is also the MAP estimate.
    coef_covariance_, std_errors_ : ndarray
        The slopes' posterior covariance and standard deviations.
    prior_variance_, noise_variance_, log_evidence_ : float, or ndarray of shape (outputs,)
        The prior variance of the slopes, the variance of the noise, and the log marginal likelihood.
    df_ : float
        The degrees of freedom of the posterior and of predictions.
    result_ : BayesFit
        The result of the underlying fit, which holds further details.

    References
    ----------
    MacKay, D. J. C. (1992). Bayesian interpolation. Neural Computation 4, 415-447.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 2))
    >>> y = X @ [2, -1] + rng.normal(scale=0.5, size=1000)
    >>> pr.BayesianRegressor().fit(X, y).coef_.round(1)
    array([ 2., -1.])
    """

    _predicts_mean_from_design = True
    coef_covariance_ = create_result_property("coef_covariance")
    prior_variance_ = create_result_property("prior_variance")
    noise_variance_ = create_result_property("noise_variance")
    log_evidence_ = create_result_property("log_evidence")
    df_ = create_result_property("df")

    def __init__(
        self,
        *,
        prior_variance: ArrayLike | Literal["auto"] = "auto",
        noise_variance: ArrayLike | Literal["auto"] = "auto",
        weight_type: WeightType = "auto",
        fit_intercept: bool = True,
        parameter_uncertainty: bool = True,
        formula: str | None = None,
        unseen: UnseenPolicy = "error",
        n_threads: int | None = None,
    ) -> None:
        self.prior_variance = prior_variance
        self.noise_variance = noise_variance
        self.weight_type = weight_type
        self.fit_intercept = fit_intercept
        self.parameter_uncertainty = parameter_uncertainty
        self.formula = formula
        self.unseen = unseen
        self.n_threads = n_threads

    def _keeps_all_levels(self) -> bool:
        return True

    def fit(self, X: DataLike | None, y: DataLike | None = None, sample_weight: DataLike | None = None) -> Self:
        """Compute the posterior.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.
        y : array_like of shape (rows,) or (rows, outputs), or column names, optional
            May be omitted if the formula has a left side.
        sample_weight : array_like of shape (rows,) or str, optional
            The weight of each row.

        Returns
        -------
        self
        """
        layout: Layout = "dense" if has_dask_input(X, y, sample_weight) else "design"
        data = self._encode_training_data(X, ObservationData(y=y, sample_weight=sample_weight), layout)
        if not (isinstance(data.X, Design) and has_large_factor(data.X, data.y)):
            self.encoder_, data = self.encoder_.replace_layout("dense"), data.replace_features(as_dense(data.X))
        self.result_ = fit_bayes(
            data.X,
            data.y,
            prior_variance=self.prior_variance,
            noise_variance=self.noise_variance,
            sample_weight=data.sample_weight,
            weight_type=self.weight_type,
            fit_intercept=self.encoder_.intercept,
            parameter_uncertainty=self.parameter_uncertainty,
            n_threads=self.n_threads,
        )
        return self

    def sample_posterior(self, n: int, rng: Seed = None) -> tuple[FloatArray, FloatArray]:
        """Draw the intercept and the slopes jointly from the posterior.

        Parameters
        ----------
        n : int
            The number of draws.
        rng : int or Generator, optional
            The seed or generator of the random draws.

        Returns
        -------
        intercept, coef : ndarray
            With the shapes of `intercept_` and `coef_`, after a first axis of length `n`.
        """
        self._require_fitted()
        return self.result_.sample_posterior(n, rng)
