"""Priors for skfolio's optimizers. They need the `skfolio` extra."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import validate_data

from probreg._runtime.optional import import_extra
from probreg._typing import BoolArray, DataLike, DfOption, FloatArray, FloatOrAuto, Seed, Structure
from probreg._validation import as_count, as_features, as_number, require_same_index
from probreg._validation.time_order import find_time_order
from probreg.distributions.base import Distribution, as_generator
from probreg.distributions.multivariate import MultivariateStudentT
from probreg.linear.elliptical.normal import fit_normal
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.elliptical.student_t import fit_student_t
from probreg.risk import scenarios
from probreg.risk.backtesting import sort_rows
from probreg.timeseries.volatility.api import DynamicFit, fit_dynamic
from probreg.weights import combine, exponential_decay

if TYPE_CHECKING:
    from skfolio import prior
else:
    prior = import_extra("skfolio.prior", "skfolio")

__all__ = ["DynamicPrior", "StudentTPrior"]

# Below this, the covariance df / (df - 2) * scatter is very sensitive to the estimate of df.
_MIN_DF = 4.0


class StudentTPrior(prior.BasePrior):
    """Expected returns, a covariance and scenarios from a Student t model of the assets, with or without factors.

    With factors, the assets are regressed on them, and the factors get a t distribution of their own. Covariance and
    scenarios then hold both the factors' risk and the correlated residual risk. Missing returns are marginalized. An
    asset whose last return is NaN is reported as not investable.

    A t fit down-weights the crashes that carry much of the market's risk. So with shrinkage and no factors, the assets'
    mean return gets a distribution of its own, as a factor does, and the fit gives the assets' distribution given it.

    Parameters
    ----------
    df : float or "auto", default "auto"
        Above 2, so that there is a covariance. "auto" is at least 4, and infinity gives the normal model.
    shrinkage : float or "auto", default "auto"
        The intensity with which the scatter is shrunk toward a target, from 0 to 1. "auto" maximizes the log score of
        held-out rows.
    structure : {"full", "diagonal", "factor"}, default "full"
        The form of the scatter: unrestricted, diagonal, or a few factors plus a diagonal.
    n_factors : int, optional
        This and the previous two shape the residual scatter, as in `fit_student_t`.
    parameter_uncertainty : bool, default True
        Whether the covariance and the scenarios include the uncertainty of the estimates.
    half_life : float, optional
        Exponential decay, in rows.
    n_scenarios : int, default 5,000
        The draws that measures such as CVaR work on. Their mean is the expected return exactly.
    random_state : int or numpy.random.Generator, optional
        The seed or generator of the random draws.
    n_threads : int, optional
        The maximum number of threads.

    Attributes
    ----------
    return_distribution_ : skfolio.prior.ReturnDistribution
        The expected returns, covariance and scenarios that skfolio's optimizers read.
    result_ : EllipticalFit
        The model of the investable assets.
    factor_distribution_ : MultivariateStudentT or None
        The distribution of the factors, which has their weighted sample mean and covariance.
    """

    def __init__(
        self,
        df: DfOption = "auto",
        *,
        shrinkage: FloatOrAuto = "auto",
        structure: Structure = "full",
        n_factors: int | None = None,
        parameter_uncertainty: bool = True,
        half_life: float | None = None,
        n_scenarios: int = 5000,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.df = df
        self.shrinkage = shrinkage
        self.structure = structure
        self.n_factors = n_factors
        self.parameter_uncertainty = parameter_uncertainty
        self.half_life = half_life
        self.n_scenarios = n_scenarios
        self.random_state = random_state
        self.n_threads = n_threads

    # scikit-learn reads this name: an optimizer then passes `factors` on without a call to set_fit_request.
    __metadata_request__fit = {"factors": True}  # noqa: RUF012

    def fit(
        self,
        X: DataLike,
        y: DataLike | None = None,
        factors: DataLike | None = None,
        sample_weight: DataLike | None = None,
    ) -> Self:
        """Fit the model, and set `return_distribution_`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, assets)
            The assets' returns, oldest first unless a pandas index of dates gives the order.
        y, factors : array_like or data frame of shape (rows, factors), optional
            The factors' returns, under either name. `factors` takes precedence, so that `y` can be a benchmark.
        sample_weight : array_like of shape (rows,), optional
            Flexible probabilities, which multiply any decay.

        Returns
        -------
        self
        """
        factors = y if factors is None else factors
        require_same_index(X=X, factors=factors, sample_weight=sample_weight)
        if (order := find_time_order(X=X, factors=factors, sample_weight=sample_weight)) is not None:
            X, factors, sample_weight = (sort_rows(values, order) for values in (X, factors, sample_weight))
        validate_data(self, X, skip_check_array=True)
        returns = as_features(X)
        draw_count, rng = as_count("n_scenarios", self.n_scenarios, 2), as_generator(self.random_state)
        is_investable = _find_investable_assets(returns)
        weights = sample_weight
        if self.half_life is not None:
            weights = combine(exponential_decay(len(returns), self.half_life), *([] if weights is None else [weights]))
        shared_options: dict[str, Any] = {
            "sample_weight": weights,
            "weight_type": "relative",
            "n_threads": self.n_threads,
        }
        shared_options["parameter_uncertainty"] = self.parameter_uncertainty
        options: dict[str, Any] = {"structure": self.structure, "n_factors": self.n_factors, "missing": "marginalize"}
        options |= shared_options
        assets = X.loc[:, is_investable] if hasattr(X, "loc") else returns[:, is_investable]
        fit = self._fit_with_covariance(factors, assets, shrinkage=self.shrinkage, **options)
        self.result_ = fit
        self.factor_distribution_ = (
            None if factors is None else self._fit_factor_distribution(as_features(factors), shared_options)
        )
        moments = self._compute_moments_and_draws(draw_count, rng)
        if factors is None and fit.shrinkage > 0 and self.structure == "full" and is_investable.sum() > 1:
            market_returns = np.ma.masked_invalid(returns[:, is_investable]).mean(axis=1).filled(0)
            self.factor_distribution_ = self._fit_factor_distribution(market_returns[:, None], shared_options)
            moments = _replace_market_distribution(*moments, self.factor_distribution_, rng)
        self.return_distribution_ = _build_return_distribution(*moments, is_investable)
        return self

    def _fit_with_covariance(self, X: DataLike | None, y: DataLike, **options: Any) -> EllipticalFit:
        is_df_estimated = isinstance(self.df, str)
        df = self.df if is_df_estimated else as_number("df", self.df, 2, closed="right")
        fit = fit_student_t(X, y, df=df, **options)
        return fit_student_t(X, y, df=_MIN_DF, start=fit, **options) if is_df_estimated and fit.df < _MIN_DF else fit

    def _fit_factor_distribution(self, factors: FloatArray, options: dict[str, Any]) -> MultivariateStudentT:
        """Return a t distribution with the sample's moments. A t fit's would down-weight crashes, which carry risk."""
        df, sample = self._fit_with_covariance(None, factors, **options).df, fit_normal(None, factors, **options)
        return MultivariateStudentT(df, sample.intercept, _compute_covariance(sample.predict_dist(None)) * (1 - 2 / df))

    def _compute_moments_and_draws(
        self, draw_count: int, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        assets, factors = self.result_, self.factor_distribution_
        if factors is None:
            distribution = assets.predict_dist(None)
            return assets.intercept, _compute_covariance(distribution), distribution[0].sample(draw_count, rng)
        # The residual variance is quadratic in the factors, so points with their mean and covariance give its mean.
        sigma_points = np.linalg.cholesky(factors.cov()).T * np.sqrt(len(factors.loc))
        distribution = assets.predict_dist(factors.loc + np.vstack([sigma_points, -sigma_points]))
        residual_covariance = _compute_covariance(distribution)
        scales = np.sqrt(distribution.var().mean(axis=0) / residual_covariance.diagonal())
        covariance = assets.coef @ factors.cov() @ assets.coef.T + residual_covariance * np.outer(scales, scales)
        draws = scenarios(assets, factors, draw_count, rng=rng)
        return assets.predict(factors.loc[None])[0], (covariance + covariance.T) / 2, draws


class DynamicPrior(prior.BasePrior):
    """Expected returns, a covariance and scenarios for the next rows, from `fit_dynamic`.

    Factors are forecast too, so the covariance and the scenarios include their risk. An asset is reported as not
    investable if its last return is NaN, or if it has fewer than 20 returns.

    Parameters
    ----------
    horizon : int, default 1
        The number of rows for which the portfolio is held. The returns are compounded over them.
    correlation_half_life : float, default 500
        The number of rows over which a row's weight in the long-term correlation halves.
    refit_interval : int, default 63
        The number of rows between refits of the long-term correlation.
    parameter_uncertainty : bool, default True
        As in `fit_dynamic`.
    n_scenarios : int, default 5,000
        The draws that measures such as CVaR work on. Their mean is the expected return exactly.
    random_state : int or numpy.random.Generator, optional
        The seed or generator of the random draws.
    n_threads : int, optional
        The maximum number of threads.

    Attributes
    ----------
    return_distribution_ : skfolio.prior.ReturnDistribution
        The expected returns, covariance and scenarios that skfolio's optimizers read.
    result_ : DynamicFit
        The model of all assets.
    """

    def __init__(
        self,
        *,
        horizon: int = 1,
        correlation_half_life: float = 500,
        refit_interval: int = 63,
        parameter_uncertainty: bool = True,
        n_scenarios: int = 5000,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.horizon = horizon
        self.correlation_half_life = correlation_half_life
        self.refit_interval = refit_interval
        self.parameter_uncertainty = parameter_uncertainty
        self.n_scenarios = n_scenarios
        self.random_state = random_state
        self.n_threads = n_threads

    __metadata_request__fit = __metadata_request__partial_fit = {"factors": True}  # noqa: RUF012

    def fit(self, X: DataLike, y: DataLike | None = None, factors: DataLike | None = None) -> Self:
        """Fit the model, and set `return_distribution_`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, assets)
            The assets' returns, oldest first.
        y, factors : array_like or data frame of shape (rows, factors), optional
            The factors' returns, under either name. `factors` takes precedence, so that `y` can be a benchmark.

        Returns
        -------
        self
        """
        fit = fit_dynamic(
            y if factors is None else factors,
            X,
            correlation_half_life=self.correlation_half_life,
            refit_interval=self.refit_interval,
            parameter_uncertainty=self.parameter_uncertainty,
            n_threads=self.n_threads,
        )
        self._set_forecast(fit, as_features(X))
        validate_data(self, X, skip_check_array=True)
        return self

    def partial_fit(self, X: DataLike, y: DataLike | None = None, factors: DataLike | None = None) -> Self:
        """Update the model with later rows, or fit it if it is not fitted, and set `return_distribution_`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, assets)
            The returns that follow those of the previous call, with the same columns.
        y, factors : array_like or data frame of shape (rows, factors), optional
            As in `fit`.

        Returns
        -------
        self
        """
        if "result_" not in vars(self):
            return self.fit(X, y, factors)
        validate_data(self, X, skip_check_array=True, reset=False)
        self._set_forecast(self.result_.update(y if factors is None else factors, X), as_features(X))
        return self

    def _set_forecast(self, fit: DynamicFit, returns: FloatArray) -> None:
        draw_count, rng = as_count("n_scenarios", self.n_scenarios, 2), as_generator(self.random_state)
        if fit.is_univariate:
            raise ValueError("X is a vector. Pass the returns as a table of the shape (rows, assets).")
        is_investable = _find_investable_assets(np.where(fit.is_active, returns[-1:], np.nan))
        forecast = fit.predict_dist(None, horizon=self.horizon)[0].marginal(is_investable)
        self.return_distribution_ = _build_return_distribution(
            forecast.mean(), forecast.cov(), forecast.sample(draw_count, rng), is_investable
        )
        self.result_: DynamicFit = fit


def _find_investable_assets(returns: FloatArray) -> BoolArray:
    is_investable = ~np.isnan(returns[-1])
    if not is_investable.any():
        raise ValueError("Every asset's last return is NaN, so none is investable. Drop that row.")
    return is_investable


def _build_return_distribution(
    mean: FloatArray, covariance: FloatArray, draws: FloatArray, is_investable: BoolArray
) -> prior.ReturnDistribution:
    return prior.ReturnDistribution(
        mu=_expand_to_all_assets(mean, is_investable),
        covariance=_expand_to_all_assets(_expand_to_all_assets(covariance, is_investable).T, is_investable),
        returns=_expand_to_all_assets(draws - draws.mean(axis=0) + mean, is_investable),
    )


def _compute_covariance(distribution: Distribution) -> FloatArray:
    """Return the covariance of the first distribution in a batch."""
    covariance = distribution[0].cov()
    if not np.isfinite(covariance).all():
        raise ValueError("X has too few rows for a finite covariance. Add rows, or pass parameter_uncertainty=False.")
    return covariance


def _replace_market_distribution(
    mean: FloatArray,
    covariance: FloatArray,
    draws: FloatArray,
    market: MultivariateStudentT,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Give the assets' mean return the distribution `market`, and keep their regression on it."""
    betas = covariance.mean(axis=1) / covariance.mean()
    return (
        mean + betas * (market.loc - mean.mean()),
        covariance + (market.cov() - covariance.mean()) * np.outer(betas, betas),
        draws + betas * (market.sample(len(draws), rng) - draws.mean(axis=1, keepdims=True)),
    )


def _expand_to_all_assets(values: FloatArray, is_investable: BoolArray) -> FloatArray:
    """Return the values with NaN, along the last axis, for the assets that are not investable."""
    expanded = np.full((*values.shape[:-1], len(is_investable)), np.nan)
    expanded[..., is_investable] = values
    return expanded
