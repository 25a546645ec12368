"""Linear regression with Student t errors."""

from typing import Literal, Unpack, overload

from probreg._core.runtime.value_sums import CHECKSUM_WORK, sum_values
from probreg._runtime.threads import create_thread_team
from probreg._typing import DataLike, DfOption, FloatOrAuto, LabelsLike, MissingPolicy, Structure, WeightType
from probreg._validation import as_flag, has_dask_input
from probreg.linear.elliptical.dispatch import ScatterOptions, fit_weighted_problem
from probreg.linear.elliptical.normal import EllipticalOptions
from probreg.linear.elliptical.problem import PLACEHOLDER_DATA, make_problem
from probreg.linear.elliptical.result import EllipticalFit
lazy from probreg.linear.elliptical.batch import fit_groups_or_columns
lazy from probreg.linear.elliptical.batch_result import EllipticalFits
lazy from probreg.linear.elliptical.chunked import fit_chunks


@overload
def fit_student_t(
    X: DataLike | None,
    y: DataLike,
    *,
    df: DfOption = ...,
    joint: Literal[True] = True,
    groups: None = None,
    **options: Unpack[EllipticalOptions],
) -> EllipticalFit: ...
@overload
def fit_student_t(
    X: DataLike | None,
    y: DataLike,
    *,
    df: DfOption = ...,
    joint: bool = True,
    groups: LabelsLike,
    **options: Unpack[EllipticalOptions],
) -> EllipticalFits: ...
@overload
def fit_student_t(
    X: DataLike | None,
    y: DataLike,
    *,
    df: DfOption = ...,
    joint: Literal[False],
    groups: None = None,
    **options: Unpack[EllipticalOptions],
) -> EllipticalFits: ...
@overload
def fit_student_t(
    X: DataLike | None,
    y: DataLike,
    *,
    df: DfOption = ...,
    joint: bool,
    groups: None = None,
    **options: Unpack[EllipticalOptions],
) -> EllipticalFit | EllipticalFits: ...
def fit_student_t(
    X: DataLike | None,
    y: DataLike,
    *,
    df: DfOption = "auto",
    joint: bool = True,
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
    """Fit `y ~ StudentT(df, intercept + X @ coef.T, scatter)` by maximum likelihood.

    The likelihood may have several stationary points. The result is the one that is reached from the normal fit, or
    from `start`. A large fit takes its first steps on a sample of the rows. If the estimated `df` is above 10, a
    Cauchy start is tried too, since a large cluster of outliers can bias `df` upward.

    Parameters
    ----------
    X : array_like or data frame of shape (rows, features), or None
        Dask arrays and frames, here and for `y` and the weights, are read chunk by chunk.
        None fits a location only.
    y : array_like or data frame of shape (rows,) or (rows, outputs)
        The observed outcomes.
    df : positive float, "auto" or "mle", default "auto"
        The degrees of freedom. `inf` is the normal model, and can also be the estimate. "auto" adjusts the estimate
        for the number of coefficients, and "mle" is the unadjusted maximum of the likelihood.
    joint : bool, default True
        If False, each column of `y` gets a fit of its own, with its own `df`.
    alpha : float, default 0
        Ridge penalty. Each output's slopes minimize its mean squared error under the fit's t weights plus
        `alpha * sum(slopes**2)`, while the scatter and `df` maximize the likelihood at those slopes.
    shrinkage : float from 0 to 1, or "auto", default 0
        How far the scatter moves toward a diagonal or factor target.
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
    tol : float, default 1e-8
        How far from stationary the fit may stop, relative to the scatter.
    max_iter : int, optional
        500 by default, without shrinkage, structure or missing values.
    start : EllipticalFit, optional
        An earlier fit to the same columns, such as that of the previous window.
    n_threads : int, optional
        All available cores by default. The result does not depend on it.

    Returns
    -------
    EllipticalFit
        With `groups` or `joint=False`, an `EllipticalFits`, in which each fit has its own status.

    Raises
    ------
    SingularScatterError
        If some outputs are determined exactly by the features and the other outputs, or there are too few rows.
    UnboundedLikelihoodError
        If the scatter tends to a singular matrix, because too many rows can be fitted exactly.

    Warns
    -----
    RankWarning
        If features are collinear. The later ones get the coefficient 0.
    ConvergenceWarning
        If `max_iter` is reached.

    References
    ----------
    Lange, K. L., Little, R. J. A. and Taylor, J. M. G. (1989). Robust statistical modeling using the t distribution.
    Journal of the American Statistical Association 84, 881-896.

    Liu, C., Rubin, D. B. and Wu, Y. N. (1998). Parameter expansion to accelerate EM: the PX-EM algorithm. Biometrika
    85, 755-770.

    Examples
    --------
    >>> import probreg as pr
    >>> fit = pr.fit_student_t(None, [0.9, 1.1, 1.0, 1.2, 0.8, 1.0, 50.0], df=2)
    >>> round(fit.intercept, 1)
    1.0
    """
    joint = as_flag("joint", joint)
    is_chunked = has_dask_input(X, y, sample_weight)
    features, outputs, weights = PLACEHOLDER_DATA if is_chunked else (X, y, sample_weight)
    problem = make_problem(
        features,
        outputs,
        weights,
        weight_type=weight_type,
        fit_intercept=fit_intercept,
        alpha=alpha,
        df=df,
        tol=tol,
        max_iter=max_iter,
        start=start,
        parameter_uncertainty=parameter_uncertainty,
        n_threads=n_threads,
    )
    options = ScatterOptions(shrinkage, structure, n_factors, missing)
    if is_chunked:
        return fit_chunks(X, y, sample_weight, weight_type, problem, options, groups, joint)
    if groups is not None or not (joint or problem.is_univariate):
        return fit_groups_or_columns(problem, options, groups, joint, y)
    fit = fit_weighted_problem(problem, options)
    if missing == "raise":
        with create_thread_team(problem.n_threads, CHECKSUM_WORK * problem.outputs.size) as team:
            # `replace` would take a tenth of a small fit's time.
            vars(fit)["outcome_sums"] = sum_values(team, problem.outputs, problem.weights)[0]
    return fit
