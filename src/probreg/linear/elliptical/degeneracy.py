"""Find the rows on which a Student t fit degenerated."""

import numpy as np

from probreg._core.elliptical.solver_calls import Solution
from probreg._validation import describe_columns, find_weighted_rows, list_items
from probreg.linear.elliptical.problem import EllipticalProblem

# The search for ties reads at most this many elements.
_MAX_ELEMENTS = 1 << 22


def has_degenerate_scale(problem: EllipticalProblem, solution: Solution) -> bool:
    """Return True if each residual of some output is either negligible or extreme, relative to its fitted scale.

    If ties have exactly the maximum weight, the steps vanish along with the scatter, and the fit seems to converge.
    """
    rows = find_weighted_rows(problem.weights, len(problem.outputs))
    rows = rows[:: len(rows) * (len(solution.level) + len(solution.centre)) // _MAX_ELEMENTS + 1]
    residuals = problem.outputs[rows] - solution.level - (problem.features[rows] - solution.centre) @ solution.coef.T
    squared = np.square(residuals / np.sqrt(solution.scatter.diagonal()))
    is_extreme = squared > 1e3 * (solution.df + len(solution.level))
    return bool((is_extreme.any(axis=0) & ~((squared > 1e-4) & ~is_extreme).any(axis=0)).any())


def describe_degeneracy_cause(problem: EllipticalProblem, df: float, rank: int) -> str:
    """Return a sentence on why too much of the weight lies on rows that can be fitted exactly."""
    rows = find_weighted_rows(problem.weights, len(problem.outputs))
    weights = np.ones(len(rows)) if problem.weights is None else problem.weights[rows]
    count = problem.outputs.shape[1]
    limit, step = df / (df + count), len(rows) * count // _MAX_ELEMENTS + 1
    rule = f"at most df / (df + outputs) = {100 * limit:.2g}% of the weight may lie on rows that can be fitted exactly"
    outputs, sampled_weights = problem.outputs[rows[::step]], weights[::step] / weights[::step].sum()

    tied_rows = _find_max_weight_tie(outputs, sampled_weights)
    if len(tied_rows) > 1 and (tied_fraction := sampled_weights[tied_rows].sum()) > limit / 2:
        listed = list_items(rows[::step][tied_rows])
        return f"{rule}, and rows {listed} ({tied_fraction:.1%}) have the same outputs. Give them weight 0."
    max_fraction = np.sort(weights)[len(weights) - min(rank, len(weights)) :].sum() / weights.sum()
    if max_fraction > limit:
        hint = "Add rows." if problem.weights is None else "Add rows, or use more even weights."
        return (
            f"{rule}, and {rank} coefficients can fit any {rank} of the {len(rows)} rows ({max_fraction:.1%}). {hint}"
        )
    constant_outputs = np.flatnonzero(sampled_weights @ (outputs == np.median(outputs, axis=0)) > 1 - 1 / (df + count))
    if len(constant_outputs):
        return f"output {describe_columns(constant_outputs, problem.output_names)} has one value in nearly every row."
    return f"{rule}, and likewise for any combination of the outputs. Look for tied rows and concentrated weights."


def _find_max_weight_tie(outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the indices of the equal rows with the largest total weight."""
    values = np.ascontiguousarray(outputs + 0.0)
    _, labels = np.unique(values.view(f"V{values.shape[1] * values.itemsize}").ravel(), return_inverse=True)
    return np.flatnonzero(labels == np.bincount(labels, weights).argmax())
