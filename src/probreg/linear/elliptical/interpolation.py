"""Student t regression on data that may lie exactly on the fitted plane."""

from typing import Any

from probreg._runtime.threads import create_thread_team
from probreg._typing import DataLike
from probreg._validation import has_dask_input
from probreg.errors import SingularScatterError
from probreg.linear.elliptical.normal import fit_normal
from probreg.linear.elliptical.problem import make_problem
from probreg.linear.elliptical.solver import estimate_work, run_solver
from probreg.linear.elliptical.student_t import fit_student_t

_NORMAL_OPTIONS = ("sample_weight", "weight_type", "fit_intercept", "parameter_uncertainty", "n_threads")


def fit_or_interpolate(X: DataLike | None, y: DataLike, **options: Any) -> Any:
    """Return `fit_student_t`'s result, or else the normal fit, with its warning, if that leaves no residual at all.

    Every df then has the same coefficients, and scikit-learn expects a regressor to predict with them.
    """
    try:
        return fit_student_t(X, y, **options)
    except SingularScatterError:
        if has_dask_input(X, y, options["sample_weight"]):
            raise
        normal_options = {name: options[name] for name in _NORMAL_OPTIONS}
        problem = make_problem(X, y, **normal_options)
        with create_thread_team(options["n_threads"], estimate_work(problem)) as team:
            solution = run_solver(problem, team)
        if options["alpha"] or solution.scatter.any():
            raise
    return fit_normal(X, y, **normal_options)
