"""The generative estimators."""

from typing import Self

from sklearn.utils import Tags

from probreg._data.observations import ObservationData
from probreg._typing import DataLike, DfOption, FloatOrAuto, MissingPolicy, Structure, UnseenPolicy, WeightType
from probreg.estimators.base import create_result_property
from probreg.estimators.linear import MeanIntervalMixin
from probreg.estimators.regressor import Regressor
from probreg.linear.joint.api import fit_joint


class _JointRegressor(MeanIntervalMixin, Regressor):
    distribution_ = create_result_property("distribution")
    coef_ = create_result_property("coef")
    intercept_ = create_result_property("intercept")
    scatter_ = create_result_property("scatter")
    covariance_ = create_result_property("covariance")
    df_ = create_result_property("df")
    shrinkage_ = create_result_property("shrinkage")
    loglik_ = create_result_property("loglik")
    n_iter_ = create_result_property("n_iter")
    converged_ = create_result_property("converged")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    def fit(self, X: DataLike | None, y: DataLike | None = None, sample_weight: DataLike | None = None) -> Self:
        """Fit the joint distribution of the outputs and the inputs.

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
        data = self._encode_training_data(X, ObservationData(y=y, sample_weight=sample_weight))
        options = self.get_params() | {"fit_intercept": self.encoder_.intercept}
        del options["formula"], options["unseen"]
        self.result_ = fit_joint(data.X, data.y, sample_weight=data.sample_weight, **options)
        return self


class JointNormal(_JointRegressor):
    """A normal distribution of outputs and inputs together, which predicts by conditioning.

    On complete data its predictions are `NormalRegressor`'s. It can also learn from, and predict for, rows with
    missing inputs, and its joint distribution can be conditioned on any columns.

    Parameters
    ----------
    shrinkage, structure, n_factors, weight_type, fit_intercept, parameter_uncertainty, n_threads
        As in `fit_normal`, for the joint covariance.
    missing : {"raise", "marginalize"}, default "raise"
        "marginalize" allows NaN in `X` and in `y`, in the fit and in predictions.
    formula : str, optional
        A formula that selects and transforms the columns of a data frame, such as "y ~ a + log(b)".
    unseen : {"error", "base"}, default "error"
        What to do with a level that the fit did not see.

    Attributes
    ----------
    distribution_ : MultivariateNormal
        The joint distribution: the outputs first, then the inputs.
    coef_, intercept_ : ndarray
        The conditional mean.
    scatter_, covariance_ : ndarray
        The joint distribution's.
    result_ : JointFit
        The result of the underlying fit, which holds further details.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 2))
    >>> y = X @ [2, -1] + rng.normal(scale=0.5, size=1000)
    >>> model = pr.JointNormal(missing="marginalize").fit(X, y)
    >>> model.predict([[1, np.nan]]).round()
    array([2.])
    """

    def __init__(
        self,
        *,
        shrinkage: FloatOrAuto = 0,
        structure: Structure = "full",
        n_factors: int | None = None,
        missing: MissingPolicy = "raise",
        weight_type: WeightType = "auto",
        fit_intercept: bool = True,
        parameter_uncertainty: bool = True,
        formula: str | None = None,
        unseen: UnseenPolicy = "error",
        n_threads: int | None = None,
    ) -> None:
        self.shrinkage = shrinkage
        self.structure = structure
        self.n_factors = n_factors
        self.missing = missing
        self.weight_type = weight_type
        self.fit_intercept = fit_intercept
        self.parameter_uncertainty = parameter_uncertainty
        self.formula = formula
        self.unseen = unseen
        self.n_threads = n_threads


class JointStudentT(_JointRegressor):
    """A Student t distribution of outputs and inputs together, which predicts by conditioning.

    Its predictions widen with extreme inputs even when the parameters are known, unlike `StudentTRegressor`'s.

    Parameters
    ----------
    df : float, "auto" or "mle", default "auto"
        The joint distribution's degrees of freedom. A prediction has one more for each known input.
    shrinkage, structure, n_factors, weight_type, fit_intercept, parameter_uncertainty, tol, max_iter, n_threads
        As in `fit_student_t`, for the joint scatter.
    missing : {"raise", "marginalize"}, default "raise"
        "marginalize" allows NaN in `X` and in `y`, in the fit and in predictions.
    formula : str, optional
        A formula that selects and transforms the columns of a data frame, such as "y ~ a + log(b)".
    unseen : {"error", "base"}, default "error"
        What to do with a level that the fit did not see.

    Attributes
    ----------
    distribution_ : MultivariateStudentT
        The joint distribution: the outputs first, then the inputs. It is a MultivariateNormal if `df_` is infinite.
    coef_, intercept_ : ndarray
        The conditional mean.
    df_ : float
        The degrees of freedom of the t distribution.
    scatter_, covariance_ : ndarray
        The joint distribution's.
    result_ : JointFit
        The result of the underlying fit, which holds further details.
    """

    def __init__(
        self,
        df: DfOption = "auto",
        *,
        shrinkage: FloatOrAuto = 0,
        structure: Structure = "full",
        n_factors: int | None = None,
        missing: MissingPolicy = "raise",
        weight_type: WeightType = "auto",
        fit_intercept: bool = True,
        parameter_uncertainty: bool = True,
        tol: float = 1e-8,
        max_iter: int | None = None,
        formula: str | None = None,
        unseen: UnseenPolicy = "error",
        n_threads: int | None = None,
    ) -> None:
        self.df = df
        self.shrinkage = shrinkage
        self.structure = structure
        self.n_factors = n_factors
        self.missing = missing
        self.weight_type = weight_type
        self.fit_intercept = fit_intercept
        self.parameter_uncertainty = parameter_uncertainty
        self.tol = tol
        self.max_iter = max_iter
        self.formula = formula
        self.unseen = unseen
        self.n_threads = n_threads
