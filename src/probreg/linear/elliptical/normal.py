"""Linear regression with normal errors."""

from typing import TypedDict, Unpack, overload

from probreg._typing import DataLike, FloatOrAuto, LabelsLike, MissingPolicy, Structure, WeightType
from probreg._validation import has_dask_input
from probreg.linear.elliptical.dispatch import ScatterOptions, fit_weighted_problem
from probreg.linear.elliptical.problem import PLACEHOLDER_DATA, make_problem
from probreg.linear.elliptical.result import EllipticalFit
lazy from probreg.linear.elliptical.batch import fit_groups_or_columns
lazy from probreg.linear.elliptical.batch_result import EllipticalFits
lazy from probreg.linear.elliptical.chunked import fit_chunks


class EllipticalOptions(TypedDict, total=False):
    """The options of `fit_normal` and `fit_student_t` that do not affect the type of the result."""

    alpha: float
    shrinkage: FloatOrAuto
    structure: Structure
    n_factors: int | None
    missing: MissingPolicy
    sample_weight: DataLike | None
    weight_type: WeightType
    fit_intercept: bool
    parameter_uncertainty: bool
    tol: float
    max_iter: int | None
    start: EllipticalFit | EllipticalFits | None
    n_threads: int | None


@overload
def fit_normal(
    X: DataLike | None, y: DataLike, *, groups: None = None, **options: Unpack[EllipticalOptions]
) -> EllipticalFit: ...
@overload
def fit_normal(
    X: DataLike | None, y: DataLike, *, groups: LabelsLike, **options: Unpack[EllipticalOptions]
) -> EllipticalFits: ...
def fit_normal(
    X: DataLike | None,
    y: DataLike,
    *,
    alpha: float = 0.0,
    shrinkage: FloatOrAuto = 0,
    structure: Structure = "full",
    n_factors: int | None = None,
    missing: MissingPolicy = "raise",
    groups: LabelsLike | None = None,
    sample_weight: DataLike | None = None,
    weight_type: WeightType = "auto",
    fit_intercept: bool = True,
    parameter_uncertainty: bool = True,
    tol: float = 1e-8,
    max_iter: int | None = None,
    start: EllipticalFit | EllipticalFits | None = None,
    n_threads: int | None = None,
) -> EllipticalFit | EllipticalFits:
    """Fit `y ~ Normal(intercept + X @ coef.T, covariance)` by maximum likelihood.

    Parameters
    ----------
    X : array_like or data frame of shape (rows, features), or None
        Dask arrays and frames, here and for `y` and the weights, are read chunk by chunk.
        None fits a location only.
    y : array_like or data frame of shape (rows,) or (rows, outputs)
        The observed outcomes.
    alpha : float, default 0
        Ridge penalty. Each output's slopes minimize its weighted mean squared error plus `alpha * sum(slopes**2)`.
        The covariance is that of the resulting residuals.
    shrinkage : float from 0 to 1, or "auto", default 0
        How far the covariance moves toward a diagonal or factor target.
    structure : {"full", "diagonal", "factor"}, default "full"
        The form of the scatter: unrestricted, diagonal, or a few factors plus a diagonal.
    n_factors : int, optional
        The rank of the factor structure or target.
    missing : {"raise", "marginalize"}, default "raise"
        What NaN in `y` means: an error, or an output that was not observed.
    groups : array_like of shape (rows,), optional
        Labels. The rows of each label get a fit of their own.
    sample_weight : array_like of shape (rows,), optional
        Multiplies each row's log-likelihood. A zero excludes the row, which may hold invalid values.
    weight_type : {"auto", "frequency", "relative", "precision"}, default "auto"
        Frequency weights count observations. Relative weights are rescaled to their effective size for standard
        errors and shrinkage. A precision weight divides its row's scatter instead of multiplying its log-likelihood.
        "auto" reads integers as frequencies and other weights as relative.
    fit_intercept : bool, default True
        Whether the model has an intercept.
    parameter_uncertainty : bool, default True
        Whether `predict_dist` includes the estimation error of the parameters. False gives the distribution at the
        point estimates.
    tol, max_iter, start
        As in `fit_student_t`. Only fits with factors or missing values iterate.
    n_threads : int, optional
        All available cores by default. The result does not depend on it.

    Returns
    -------
    EllipticalFit
        With `groups`, an `EllipticalFits`, in which each fit has its own status.

    Warns
    -----
    RankWarning
        If features are collinear. The later ones get the coefficient 0.
    SingularScatterWarning
        If the residual covariance is singular. The coefficients are still valid.

    References
    ----------
    Anderson, T. W. (2003). An Introduction to Multivariate Statistical Analysis, 3rd edition, chapter 8. Wiley.

    Examples
    --------
    >>> import probreg as pr
    >>> fit = pr.fit_normal([0, 1, 2, 3], [1, 3, 4, 8])
    >>> fit.coef.round(2), round(fit.intercept, 2)
    (array([2.2]), 0.7)
    """
    is_chunked = has_dask_input(X, y, sample_weight)
    features, outputs, weights = PLACEHOLDER_DATA if is_chunked else (X, y, sample_weight)
    problem = make_problem(
        features,
        outputs,
        weights,
        weight_type=weight_type,
        fit_intercept=fit_intercept,
        alpha=alpha,
        tol=tol,
        max_iter=max_iter,
        start=start,
        parameter_uncertainty=parameter_uncertainty,
        n_threads=n_threads,
    )
    options = ScatterOptions(shrinkage, structure, n_factors, missing)
    if is_chunked:
        return fit_chunks(X, y, sample_weight, weight_type, problem, options, groups, joint=True)
    if groups is None:
        return fit_weighted_problem(problem, options)
    return fit_groups_or_columns(problem, options, groups, joint=True, y=y)
