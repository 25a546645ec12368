"""Estimates with their covariance, and the intervals and tests that follow from them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from probreg._linalg.scatter import Scatter
from probreg._typing import FloatArray, IndexArray
from probreg._validation import as_number, as_numbers, check_matrix_order, list_items, require_finite
from probreg.inference.tables import CoefTable

# A term or variable, alone or after its output.
type TermKey = str | tuple[str, str]
type Hypothesis = TermKey | Sequence[TermKey] | Mapping[Any, float] | ArrayLike

# An eigenvalue of the restrictions' correlation matrix below this is rounding error.
_SINGULARITY_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Test:
    """The result of a hypothesis test.

    Attributes
    ----------
    statistic : float
        Chi-squared where `df_denominator` is infinite, and else F.
    df : float
        The degrees of freedom of the test statistic.
    p_value : float
        The probability of a statistic at least this large under the null hypothesis.
    df_denominator : float
        The denominator degrees of freedom of an F test.
    """

    __test__ = False  # pytest would collect a class of this name

    statistic: float
    df: float
    p_value: float
    df_denominator: float = math.inf

    def __repr__(self) -> str:
        distribution = (
            f"chi2({self.df:g})" if self.df_denominator == math.inf else f"F({self.df:g}, {self.df_denominator:g})"
        )
        return f"Test({distribution} = {self.statistic:.6g}, p_value={self.p_value:.4g})"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Inference:
    """A fit's coefficients and their covariance. Parameters are ordered by output, each with its intercept first.

    Attributes
    ----------
    terms : tuple of str
        The name of each parameter.
    estimates, std_errors : ndarray of shape (parameters,)
        A separated parameter's error is infinite. One that has no valid error has NaN, and `notes` gives the reason.
    outputs : tuple of str, or None
        The output or class of each parameter, where there are several.
    df : float or ndarray of shape (parameters,)
        The degrees of freedom of the t distribution that intervals and tests use. Infinity gives the normal.
    method : str
        How the errors were estimated, in words.
    testable : bool
        False under a penalty or a prior, where intervals are posterior ones and there are no p-values.
    notes : tuple of str
        Caveats about the estimates and their errors.
    roots : ndarray of shape (blocks, block_size, block_size), or None
        Each `root @ root.T` is a diagonal block of the covariance. Other blocks are not estimated.
    scatter : Scatter, optional
        If given, the covariance is the Kronecker product of this and the one block.
    terms_by_column : dict of str to tuple of str
        For an estimator that read a frame: the terms computed from each column that is no term itself.
    unit_leverage_root : ndarray of shape (block_size, directions), optional
        The root of the part of the unscaled model-based covariance that rows or clusters with leverage 1 contribute.
        Robust errors omit it.
    group_df : ndarray of shape (parameters,), optional
        In a model with random effects, Satterthwaite's degrees of freedom, which replace `df` for the coefficients.
    cluster_counts : tuple of int
        For clustered errors, the number of clusters in each dimension. Otherwise it is empty.
    """

    terms: tuple[str, ...]
    estimates: FloatArray
    std_errors: FloatArray
    outputs: tuple[str, ...] | None = None
    df: float | FloatArray = math.inf
    method: str = "model-based"
    testable: bool = True
    notes: tuple[str, ...] = ()
    roots: FloatArray | None = None
    scatter: Scatter | None = None
    terms_by_column: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unit_leverage_root: FloatArray | None = None
    group_df: FloatArray | None = None
    cluster_counts: tuple[int, ...] = ()

    @property
    def coefficient_df(self) -> FloatArray:
        """The degrees of freedom of each parameter's test and interval."""
        return np.broadcast_to(self.df if self.group_df is None else self.group_df, len(self.terms))

    def __repr__(self) -> str:
        return f"Inference({len(self.terms)} parameters, {self.method})"

    def conf_int(self, coverage: float = 0.95) -> FloatArray:
        """Return each parameter's Wald interval.

        Parameters
        ----------
        coverage : float, default 0.95
            The probability that each interval covers, between 0 and 1.

        Returns
        -------
        ndarray of shape (parameters, 2)
            The lower and the upper bounds.
        """
        tail = (1 - as_number("coverage", coverage, 0, 1, closed="neither")) / 2
        margin = -special.stdtrit(self.df if self.group_df is None else self.group_df, tail) * self.std_errors
        return np.column_stack([self.estimates - margin, self.estimates + margin])

    def coef_table(self, coverage: float = 0.95) -> CoefTable:
        """Return each parameter's estimate, standard error, test against 0 and interval.

        Parameters
        ----------
        coverage : float, default 0.95
            The probability that each interval covers, between 0 and 1.

        Returns
        -------
        CoefTable
        """
        table = CoefTable({} if self.outputs is None else {"output": list(self.outputs)})
        table.update(term=list(self.terms), estimate=self.estimates.copy(), std_error=self.std_errors.copy())
        if self.testable:
            is_testable = (self.std_errors > 0) & (self.std_errors < np.inf)
            statistic = self.estimates / np.where(is_testable, self.std_errors, np.nan)
            table.update(statistic=statistic, p_value=2 * special.stdtr(self.coefficient_df, -np.abs(statistic)))
        lower, upper = self.conf_int(coverage).T.copy()
        table.update(lower=lower, upper=upper)
        return table

    def covariance(self) -> FloatArray:
        """Return the estimates' covariance, parameters x parameters. An entry that is not estimated is NaN."""
        parameter_count = len(self.terms)
        check_matrix_order(parameter_count, "parameters", "Use std_errors or wald_test.")
        matrix = np.full((parameter_count, parameter_count), np.nan)
        if self.roots is not None and self.scatter is not None:
            matrix = np.kron(self.scatter.to_dense(), self.roots[0] @ self.roots[0].T)
        elif self.roots is not None:
            for block, root in enumerate(self.roots):
                span = slice(block * len(root), (block + 1) * len(root))
                matrix[span, span] = root @ root.T
        unknown = ~np.isfinite(self.std_errors)
        matrix[unknown] = matrix[:, unknown] = np.nan
        np.fill_diagonal(matrix, np.square(self.std_errors))
        return matrix

    def select_covariance(self, indices: IndexArray) -> FloatArray:
        """Return the covariance of some parameters of one output, with zeros for those that are aliased.

        Parameters
        ----------
        indices : ndarray of int, of shape (selected,)

        Returns
        -------
        ndarray of shape (selected, selected)
            All NaN if the fit has no standard errors.
        """
        if self.roots is None:
            return np.full((len(indices), len(indices)), np.nan)
        matrix = self._compute_restriction_covariance(indices, None, self.roots)
        separated = np.flatnonzero(np.isinf(self.std_errors[indices]))
        matrix[separated, separated] = np.inf
        return matrix

    def wald_test(self, hypothesis: Hypothesis, value: ArrayLike = 0.0) -> Test:
        """Test that linear combinations of the parameters equal `value`.

        Parameters
        ----------
        hypothesis : key, list of keys, dict of key to weight, or array of shape (restrictions, parameters)
            A key is a term's name, such as ``"age"`` or ``"area[B]"``, a variable's name for all its columns, such as
            ``"area"``, or ``(output, name)``. A column that is no term itself, such as ``"age"`` in
            ``bs(age, df=5) * area``, selects every term that is computed from it. Each parameter that the keys select
            is one restriction. A dict is a single weighted sum: ``{"area[B]": 1, "area[C]": -1}``.
        value : float or array of shape (restrictions,)
            The value of each restriction under the null hypothesis.

        Returns
        -------
        Test
            An F test where the errors have finite degrees of freedom, and else a chi-squared test.
        """
        if not self.testable or self.roots is None:
            raise ValueError(f"This fit has no valid Wald test. {' '.join(self.notes)}")
        indices, weights = self._parse_hypothesis(hypothesis)
        restriction_count = len(indices if weights is None else weights)
        check_matrix_order(
            restriction_count, "restrictions", "Test fewer at once, such as one output's, with (output, name)."
        )
        if (unknown := indices[~np.isfinite(self.std_errors[indices])]).size:
            names = list_items(repr(self.terms[index]) for index in unknown)
            raise ValueError(f"{names} cannot be tested without a finite standard error. {' '.join(self.notes)}")
        target = as_numbers(value, "value")
        if target.shape not in ((), (restriction_count,)) or not np.isfinite(target).all():
            raise ValueError(
                f"value must be one finite number, or one for each of {restriction_count} restrictions, not {value!r}."
            )
        df, output_count = float(self.coefficient_df[indices].min()), 1
        if self.scatter is not None and df < math.inf:
            output_count = _count_outputs(indices, weights, self.roots.shape[1])
        denominator_df = _compute_denominator_df(restriction_count, output_count, df)
        difference = (self.estimates[indices] if weights is None else weights @ self.estimates[indices]) - target
        statistic = math.nan if weights is not None else self._compute_kronecker_form(difference, indices, self.roots)
        if math.isnan(statistic):
            covariance = self._compute_restriction_covariance(indices, weights, self.roots)
            statistic = _compute_quadratic_form(difference, covariance)
        if df == math.inf:
            return Test(
                statistic=statistic, df=restriction_count, p_value=float(special.chdtrc(restriction_count, statistic))
            )
        statistic *= denominator_df / (
            df * restriction_count * _compute_hypothesis_rank(restriction_count, output_count)
        )
        p_value = float(special.fdtrc(restriction_count, denominator_df, statistic))
        return Test(statistic=statistic, df=restriction_count, p_value=p_value, df_denominator=denominator_df)

    def _compute_kronecker_form(self, difference: FloatArray, indices: IndexArray, roots: FloatArray) -> float:
        """Return the statistic of the same terms in several outputs without their joint covariance, or else NaN."""
        (outputs, output_indices), (terms, term_indices) = (
            np.unique(values, return_inverse=True) for values in np.divmod(indices, roots.shape[1])
        )
        if self.scatter is None or len(outputs) == 1 or len(outputs) * len(terms) != len(indices):
            return math.nan
        scatter = _select_outputs(self.scatter, outputs)
        if scatter.dependent.size:
            return math.nan
        by_term = np.empty((len(terms), len(outputs)))
        by_term[term_indices, output_indices] = difference
        root = roots[0, terms]
        return scatter.sum_squared_distances(_whiten_restrictions(by_term, root @ root.T))

    def _find_parameter_indices(self, key: TermKey, indices_by_output: Mapping[str, list[int]]) -> list[int]:
        output, name = key if isinstance(key, tuple) and len(key) == 2 else (None, key)
        candidates = range(len(self.terms)) if output is None else indices_by_output.get(output, ())
        derived_terms = set(self.terms_by_column.get(name, ()))
        indices = (
            [index for index in candidates if self.terms[index] == name]
            or [index for index in candidates if _strip_levels(self.terms[index]) == name]
            or [index for index in candidates if self.terms[index] in derived_terms]
        )
        if not indices:
            raise ValueError(f"No parameter is named {key!r}. The terms are {list_items(dict.fromkeys(self.terms))}.")
        return indices

    def _parse_hypothesis(self, hypothesis: Hypothesis) -> tuple[IndexArray, FloatArray | None]:
        """Return the parameters that are involved, and the restrictions' weights on them. None is the identity."""
        parameter_count, indices_by_output = len(self.terms), defaultdict(list)
        for index, output in enumerate(self.outputs or ()):
            indices_by_output[output].append(index)
        if isinstance(hypothesis, Mapping):
            matrix = np.zeros((1, parameter_count))
            for key, weight in hypothesis.items():
                matrix[0, self._find_parameter_indices(key, indices_by_output)] += weight
        elif keys := _parse_keys(hypothesis):
            selected = (index for key in keys for index in self._find_parameter_indices(key, indices_by_output))
            return np.array(list(dict.fromkeys(selected))), None
        else:
            matrix = np.atleast_2d(as_numbers(hypothesis, "hypothesis"))
        require_finite(matrix, "hypothesis")
        if matrix.shape[1:] != (parameter_count,) or not matrix.size or not matrix.any(axis=1).all():
            raise ValueError(
                f"hypothesis needs rows of {parameter_count} weights, intercept first, and no row of zeros. "
                f"Its shape is {matrix.shape}."
            )
        indices = np.flatnonzero(matrix.any(axis=0))
        return indices, matrix[:, indices].astype(float)

    def _compute_restriction_covariance(
        self, indices: IndexArray, weights: FloatArray | None, roots: FloatArray
    ) -> FloatArray:
        blocks, positions = np.divmod(indices, roots.shape[1])
        if self.scatter is None:
            if (blocks != blocks[0]).any():
                raise ValueError(
                    "The covariance between these outputs' coefficients was not estimated. Test one output, with the "
                    "key (output, name), or fit fewer outputs jointly."
                )
            root = roots[blocks[0], positions] if weights is None else weights @ roots[blocks[0], positions]
            return root @ root.T
        outputs, output_indices = np.unique(blocks, return_inverse=True)
        check_matrix_order(len(outputs), "outputs", "Test fewer at once.")
        scatter = _select_outputs(self.scatter, outputs).to_dense()
        if weights is None:
            root = roots[0, positions]
            return scatter[np.ix_(output_indices, output_indices)] * (root @ root.T)
        by_output = np.zeros((len(weights), len(outputs), roots.shape[1]))
        by_output[:, output_indices, positions] = weights
        root = by_output @ roots[0]
        return (scatter @ root).reshape(len(root), -1) @ root.reshape(len(root), -1).T


def _select_outputs(scatter: Scatter, outputs: IndexArray) -> Scatter:
    """Return the scatter of distinct, ascending `outputs`, without a copy if they are all."""
    return scatter if len(outputs) == scatter.size else scatter.marginal(outputs)


def _count_outputs(indices: IndexArray, weights: FloatArray | None, term_count: int) -> int:
    """Return the number of independent combinations of outputs that the restrictions involve."""
    outputs, output_indices = np.unique(indices // term_count, return_inverse=True)
    if weights is None:
        return len(outputs)
    terms, term_indices = np.unique(indices % term_count, return_inverse=True)
    by_output = np.zeros((len(outputs), len(terms), len(weights)))
    by_output[output_indices, term_indices] = weights.T
    return int(np.linalg.matrix_rank(by_output.reshape(len(outputs), -1)))


def _parse_keys(hypothesis: Any) -> list[TermKey]:
    def is_key(item: object) -> bool:
        return isinstance(item, str) or (isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], str))

    if is_key(hypothesis):
        return [hypothesis]
    return list(hypothesis) if isinstance(hypothesis, list) and all(map(is_key, hypothesis)) else []


def _strip_levels(term: str) -> str:
    """Return "area:age" for "area[B]:age". Brackets inside a call belong to the variable's name."""
    depth = 0
    for position, character in enumerate(term):
        if character == "[" and depth == 0:
            _, separator, rest = term[position:].partition("]:")
            return term[:position] + (f":{_strip_levels(rest)}" if separator else "")
        depth += (character == "(") - (character == ")")
    return term


def _compute_quadratic_form(difference: FloatArray, covariance: FloatArray) -> float:
    return float(np.square(_whiten_restrictions(difference[:, None], covariance)).sum())


def _whiten_restrictions(differences: FloatArray, covariance: FloatArray) -> FloatArray:
    """Return the columns of `differences` in coordinates where their `covariance` is the identity."""
    scale = np.sqrt(np.diag(covariance))
    if scale.all():
        values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
        if values[0] > _SINGULARITY_TOLERANCE * values[-1]:
            return (vectors / np.sqrt(values)).T @ (differences / scale[:, None])
    raise ValueError(
        "The restrictions' covariance is singular: one of them follows from the others, or there are more of them "
        "than clusters or rows. Test fewer at once."
    )


def _compute_hypothesis_rank(restriction_count: int, output_count: int) -> float:
    return max(min(output_count, restriction_count / output_count), 1)


def _compute_denominator_df(restriction_count: int, output_count: int, df: float) -> float:
    """Return the df of the Hotelling-Lawley trace's F form, which is exact for one output or for one term."""
    denominator_df = _compute_hypothesis_rank(restriction_count, output_count) * (df - output_count - 1) + 2
    if denominator_df <= 0:
        raise ValueError(f"{df:g} residual degrees of freedom are too few to test {output_count} outputs. Test fewer.")
    return denominator_df
