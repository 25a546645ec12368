"""Statistics that compare and check fits, and their summaries."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from probreg._data.checksums import merge_checksums
from probreg._results.batch import BatchResult
from probreg._typing import DataLike, FloatArray, Seed
from probreg._validation import list_items
from probreg.distributions.base import Distribution
from probreg.inference.adapters import FitAdapter, SupportsPrediction, adapt_fit
from probreg.inference.coefficients import Inference, Test
from probreg.inference.linear import QUASI_METHOD, infer
from probreg.inference.models import (
    Model,
    SummaryStatistics,
    build_model,
    build_models,
    reject_grouped_fits,
)
from probreg.inference.nesting import compute_mixture_p_value, count_boundary_parameters, require_same_observations
from probreg.inference.posterior import get_posterior_statistics
from probreg.inference.tables import Summary
from probreg.linear.bayes.result import BayesFit


@dataclass(frozen=True, kw_only=True)
class FitStatistics:
    """A fit's log-likelihood, number of parameters and information criteria.

    Attributes
    ----------
    loglik : float
        Relative weights are rescaled to their effective size.
    n_obs : float
        The number of observations that the training rows represent.
    n_parameters : float
        Every estimated parameter, dispersion and scatter included. Under a penalty it is the effective number, and
        with shrinkage of the scatter it is NaN.
    df_residual : float
        `n_obs` less the coefficients of one output.
    """

    loglik: float
    n_obs: float
    n_parameters: float
    df_residual: float

    @property
    def aic(self) -> float:
        """Akaike's information criterion. Lower is better."""
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion. Lower is better."""
        return math.log(self.n_obs) * self.n_parameters - 2 * self.loglik


def fit_statistics(fit: SupportsPrediction) -> FitStatistics:
    """Return the log-likelihood, the number of parameters, AIC and BIC of a linear or distributional fit.

    Parameters
    ----------
    fit : result or fitted estimator
        The fitted model.

    Returns
    -------
    FitStatistics
        Summed over the columns of `y`, if those were fitted separately.
    """
    return _sum_statistics(build_models(adapt_fit(fit).get_model_source()))


def _sum_statistics(models: list[Model]) -> FitStatistics:
    for model in models:
        model.require_several_observations()
    return FitStatistics(
        loglik=sum(model.fit.loglik * model.likelihood_factor for model in models),
        n_obs=max(model.fit.n_obs for model in models),
        n_parameters=sum(model.n_parameters for model in models),
        df_residual=min(model.df_residual for model in models),
    )


def likelihood_ratio_test(smaller: SupportsPrediction, larger: SupportsPrediction) -> Test:
    """Test a model against a larger one that contains it, both fitted to the same rows.

    The smaller family may lie on a boundary of the larger: the normal in the t, the Poisson in the negative binomial,
    counts in their zero-inflated form, the Weibull or lognormal in the GB2, and others that the guide lists. With one
    boundary parameter the p-value comes from the equal mixture of chi-squared distributions with `df - 1` and `df`
    degrees of freedom. If `larger` is an estimator with ``cov_type="quasi"``, the result is the F test of the deviance.

    Parameters
    ----------
    smaller, larger : result or fitted estimator
        Two fits to the same rows. The model of `larger` must contain that of `smaller`.

    Returns
    -------
    Test
        Twice the difference of the log-likelihoods, with its p-value.

    References
    ----------
    .. [1] Self, S. G. and Liang, K.-Y. (1987). Asymptotic properties of maximum likelihood estimators and likelihood
       ratio tests under nonstandard conditions. Journal of the American Statistical Association 82, 605-610.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 1.0, 1.0, 3.0]
    >>> pr.inference.likelihood_ratio_test(pr.fit_normal(None, y), pr.fit_normal(X, y))
    Test(chi2(1) = 7.65928, p_value=0.005648)
    """
    adapters = adapt_fit(smaller), adapt_fit(larger)
    null_models, full_models = (build_models(adapter.get_model_source()) for adapter in adapters)
    null, full = _sum_statistics(null_models), _sum_statistics(full_models)
    if any(model.alpha or model.has_shrinkage for model in null_models + full_models):
        raise ValueError(
            "A likelihood-ratio test needs maximum-likelihood fits. Refit with no penalty or shrinkage. Compare "
            "smooths and random effects by AIC, or read their tests in term_table()."
        )
    if not math.isclose(null.n_obs, full.n_obs, rel_tol=1e-9):
        raise ValueError(f"The fits have {null.n_obs:g} and {full.n_obs:g} observations. Fit both to the same rows.")
    if (null_models[0].weight_type == "precision") != (full_models[0].weight_type == "precision"):
        raise ValueError('Only one fit has weight_type="precision". Fit both with the same weights and weight_type.')
    _require_same_outputs(adapters, (null_models, full_models))
    require_same_observations(
        *(merge_checksums([model.get_checksums() for model in group]) for group in (null_models, full_models))
    )
    df, statistic = full.n_parameters - null.n_parameters, 2 * (full.loglik - null.loglik)
    if df <= 0:
        raise ValueError(
            f"The first fit has {null.n_parameters:g} parameters and the second {full.n_parameters:g}. "
            "Pass the smaller model first."
        )
    boundary_count = count_boundary_parameters(null_models[0].describe_family(), full_models[0].describe_family())
    boundary_count = min(boundary_count * len(full_models), int(df))
    rounding_error = 1e-9 * (abs(full.loglik) + full.n_obs)
    # df="auto", a prior against divergence and a finite stand-in for a limit each leave the likelihood below its
    # supremum, so it can be below that of a nested model.
    if full_models[0].has_adjusted_shape:
        statistic = max(statistic, 0.0)
    if not statistic >= -rounding_error:
        raise ValueError("The larger model fits worse, so it does not contain the smaller. Compare them by AIC.")
    statistic = statistic if statistic > rounding_error else 0.0
    inference = adapters[1].stored_inference
    if inference is not None and inference.method == QUASI_METHOD and not full_models[0].has_dispersion:
        return _test_quasi_likelihood(statistic, df, full_models, inference, boundary_count)
    return Test(statistic=statistic, df=df, p_value=compute_mixture_p_value(statistic, df, boundary_count))


def _test_quasi_likelihood(
    statistic: float, df: float, models: list[Model], inference: Inference, boundary_count: int
) -> Test:
    """Return the F test of the fall in deviance, which is divided by the larger model's dispersion."""
    family = models[0].fit.family
    if boundary_count or inference.scatter is None or family.has_shape_dispersion or not family.is_discrete:
        raise ValueError('With cov_type="quasi" both fits must have one output, and be Poisson or binomial.')
    statistic /= df * float(inference.scatter.diagonal()[0]) / models[0].dispersion_factor
    denominator_df = float(inference.df)
    p_value = float(special.fdtrc(df, denominator_df, statistic))
    return Test(statistic=statistic, df=df, p_value=p_value, df_denominator=denominator_df)


def _require_same_outputs(adapters: tuple[FitAdapter, ...], models: tuple[list[Model], ...]) -> None:
    counts = [sum(model.output_count for model in group) for group in models]
    if counts[0] != counts[1]:
        raise ValueError(f"The fits have {counts[0]} and {counts[1]} outputs. Fit both to the same y.")
    first, second = (adapter.response_names or adapter.result.output_names for adapter in adapters)
    if first and second and set(first) != set(second):
        raise ValueError(f"One fit is of {list_items(first)} and one of {list_items(second)}. Fit both to the same y.")


def quantile_residuals(distribution: Distribution, y: DataLike, rng: Seed = None) -> FloatArray:
    """Return residuals that are standard normal when the distribution is correct, whatever its family.

    Parameters
    ----------
    distribution : Distribution
        What `predict_dist` returned for the rows of `y`. For training rows, fit with `parameter_uncertainty=False`.
        With several outputs, each marginal is used.
    y : array_like of shape (rows,) or (rows, outputs)
        The observed outcomes.
    rng : int or numpy.random.Generator, optional
        Where the distribution function jumps at `y`, as for a count, the residual is drawn within that jump.

    Returns
    -------
    ndarray with the shape of `y`

    References
    ----------
    .. [1] Dunn, P. K. and Smyth, G. K. (1996). Randomized quantile residuals. Journal of Computational and Graphical
       Statistics 5, 236-244.
    """
    return (distribution.marginals() if distribution.event_shape else distribution).quantile_residuals(y, rng)


def summarize(fit: SupportsPrediction, inference: Inference | None = None, coverage: float = 0.95) -> Summary:
    """Return a fit's statistics and coefficient table.

    Parameters
    ----------
    fit : result of `fit_normal`, `fit_student_t`, `fit_glm` or `fit_bayes`, or their fitted estimator
        Or a `DistributionalRegressor`.
    inference : Inference, optional
        The errors to show. By default an estimator's own, and a result's model-based ones.
    coverage : float, default 0.95
        The probability of the intervals.

    Returns
    -------
    Summary
        Text that a notebook shows as HTML.
    """
    adapter = adapt_fit(fit)
    inference = inference or adapter.stored_inference or infer(fit)
    if isinstance(adapter.result, BayesFit):
        title, statistics = "Bayesian linear regression", get_posterior_statistics(adapter.result)
    else:
        title, statistics = _summarize_likelihood(adapter)
        statistics["Standard errors"] = inference.method
    statistics["Intervals"] = f"{100 * coverage:g}%"
    coefficients, term_tables = adapter.build_summary_tables(inference, coverage)
    return Summary.of(title, statistics, coefficients, inference.notes, term_tables)


def _summarize_likelihood(adapter: FitAdapter) -> tuple[str, SummaryStatistics]:
    """Return the title and the statistics of a summary. Separate fits that failed are omitted."""
    fit = adapter.result
    if is_batch := isinstance(fit, BatchResult):
        reject_grouped_fits(fit)
        models = [build_model(fit[column]) for column in np.flatnonzero(~np.isnan(fit.logliks))]
    else:
        models = [build_model(adapter.get_model_source())]
    model, statistics = models[0], _sum_statistics(models)
    class_labels = adapter.class_labels or model.class_labels
    return model.title, {
        **(_describe_classes([str(label) for label in class_labels], model) if class_labels else {}),
        "Observations": f"{statistics.n_obs:,.10g}",
        "Weights": None if model.weight_type == "frequency" else model.weight_type,
        "Parameters": statistics.n_parameters,
        "Log-likelihood": statistics.loglik,
        "AIC": statistics.aic,
        "BIC": statistics.bic,
        **({"Outputs fitted separately": len(models)} if is_batch else model.get_summary_statistics()),
        "Penalty (alpha)": model.alpha or None,
    }


def _describe_classes(labels: list[str], model: Model) -> SummaryStatistics:
    """Return the classes whose odds the coefficients describe, and the class that they are compared with."""
    if not model.fit.family.is_categorical:
        return {"Modeled class": labels[1], "Reference class": labels[0]}
    modeled_count = model.fit.family.n_predictors
    return {
        "Modeled class" if modeled_count == 1 else "Modeled classes": list_items(labels[:modeled_count]),
        "Reference class": labels[-1] if modeled_count < len(labels) else "none: every class has coefficients",
    }
