"""Fit the encoding of a frame's columns as a model's features, and apply it to new rows."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg._data.design import Design, create_unchecked_design, is_sparse
from probreg._data.term_blocks import TermBlock
from probreg._formula.additive.groups import GroupTerm
from probreg._formula.additive.model_terms import fit_additive_terms
from probreg._formula.additive.options import AdditiveTerm, TermRevision
from probreg._formula.additive.smooths import RowValues
from probreg._formula.base_levels import select_base_levels, sum_level_weights
from probreg._formula.expressions import VariableValues, find_learning_transforms, is_reparametrization
from probreg._formula.formulas import Term, build_independent_terms, parse_formula
from probreg._formula.interaction_cells import CellRanges, Interaction, is_complete
from probreg._formula.short_frames import (
    MAX_SHORT_ELEMENTS,
    MAX_SHORT_ROWS,
    ShortFramePlan,
    TermColumns,
    is_numeric_column,
    write_term,
)
from probreg._formula.terms import (
    Layout,
    TermFactor,
    as_dense,
    assemble_blocks,
    build_term_block,
    check_term_sizes,
    list_term_names,
)
from probreg._formula.variables import Variable
from probreg._typing import FloatArray
from probreg._validation import as_numbers, require_choice
from probreg._validation.frames import FrameReader, as_frame_reader
from probreg._validation.named_matrix import NamedMatrix
from probreg._validation.row_errors import InvalidRowError


class NonNumericError(InvalidRowError, TypeError):
    """An array holds objects that are not numbers. scikit-learn expects a TypeError for these."""


@dataclass(frozen=True, eq=False)
class Encoder:
    """The fitted encoding of a model's inputs. It holds levels and knots, and no rows.

    Attributes
    ----------
    layout : {"design", "dense", "codes"}
        The encoded form of a frame: a `Design` whose levels are never expanded, a matrix with indicator
        columns, or a matrix with one column of codes for each categorical variable and NaN where a value is missing.
    n_columns : int
        The number of columns that X had.
    columns : tuple of str or None
        Their names. None if X was not a frame.
    variables, terms
        The columns and expressions that are read, and the products of them that are the features.
    intercept : bool
        Whether the model has an intercept. A formula can remove it.
    positions : tuple of int or None
        The columns that are used, where X was an array and not all of them are.
    cell_ranges : tuple of (tuple of int, array)
        For each interaction whose coefficients only training rows determine: the indices of its variables, and the
        training ranges in each combination of their levels. See `Interaction`.
    additive_terms : tuple of SmoothTerm or GroupTerm
        The smooths and then the grouped effects. Their features follow those of `terms`.
    """

    layout: Layout
    n_columns: int
    columns: tuple[str, ...] | None = None
    variables: tuple[Variable, ...] = ()
    terms: tuple[Term, ...] = ()
    intercept: bool = True
    positions: tuple[int, ...] | None = None
    cell_ranges: tuple[tuple[tuple[int, ...], CellRanges], ...] = ()
    additive_terms: tuple[AdditiveTerm, ...] = ()

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the features."""
        if self.columns is None:
            return tuple(f"x{i}" for i in (range(self.n_columns) if self.positions is None else self.positions))
        linear_names = (name for term in self.terms for name in self._list_term_names(term))
        return *linear_names, *(name for term in self.additive_terms for name in term.list_column_names())

    def replace_layout(self, layout: Layout) -> Encoder:
        """Return the encoder with the layout "design" or "dense" in place of the other. The two share their caches."""
        encoder = object.__new__(Encoder)
        vars(encoder).update(vars(self), layout=layout)
        return encoder

    @property
    def linear_terms(self) -> list[list[Variable]]:
        """The variables in each of `terms`."""
        return [[self.variables[index] for index, _ in term] for term in self.terms]

    def list_linear_spans(self) -> list[tuple[str, slice]]:
        """Return the name of each of `terms` that has features, and its range in `names`."""
        if self.columns is None:
            return [(name, slice(index, index + 1)) for index, name in enumerate(self.names)]
        spans, start = [], 0
        for term, variables in zip(self.terms, self.linear_terms, strict=True):
            if width := len(self._list_term_names(term)):
                spans.append((":".join(variable.name for variable in variables), slice(start, start + width)))
                start += width
        return spans

    @functools.cached_property
    def levels(self) -> dict[int, tuple[Any, ...]]:
        """For the layout "codes": the levels of each feature that holds codes, by the feature's index."""
        coded = (self.variables[term[0][0]] for term in self.terms if self._keeps_codes(term))
        return {self.names.index(variable.name): variable.levels or () for variable in coded}

    def find_feature_indices(self, name: str) -> list[int]:
        """Return the indices in `names` of the features computed from a column, or from an expression of the formula.

        Interactions that involve it are included. The list is empty if no feature depends on `name`.
        """
        is_source = [name == variable.name or name in variable.columns for variable in self.variables]
        depends = (
            any(is_source[index] for index, _ in term) for term in self.terms for _ in self._list_term_names(term)
        )
        return [feature_index for feature_index, is_dependent in enumerate(depends) if is_dependent]

    def __repr__(self) -> str:
        return f"Encoder({self.n_columns} columns, {len(self.names)} features)"

    def transform(
        self, X: Any, *, unseen: str = "error", weights: FloatArray | None = None, is_prediction: bool = False
    ) -> Any:
        """Return the features of new rows. A frame's columns are matched by name, and an array's by position.

        With `is_prediction`, a few rows may be returned as one dense block.
        """
        require_choice("unseen", unseen, ("error", "base"))
        frame = as_frame_reader(X)
        if frame is not None and self.n_columns == 0:
            return np.empty((frame.row_count, 0))
        if frame is None or self.columns is None:
            return self._transform_array(X if frame is None else frame.native)
        self._require_columns(frame)
        if self._has_only_numeric_columns and (matrix := _read_matrix(frame, self.names, self.layout)) is not None:
            # A result knows the names, so its prediction need not compare them again.
            return (
                matrix if is_prediction and self.layout != "design" else _name_matrix(matrix, self.names, self.layout)
            )
        if is_prediction and weights is None and (features := self._transform_short_frame(frame, unseen)) is not None:
            return features
        values = self._read_values([variable.evaluate(frame, weights) for variable in self.variables], weights, unseen)
        if unseen == "error":
            self._require_observed_cells(values, weights)
        additive_blocks = self._build_additive_blocks(frame, weights, unseen)
        return self._assemble_features(values, additive_blocks, frame.row_count, unseen)

    def _build_additive_blocks(self, frame: FrameReader, weights: FloatArray | None, unseen: str) -> list[TermBlock]:
        if not self.additive_terms:
            return []
        rows = RowValues(frame, weights)
        return [term.build_block(rows, unseen) for term in self.additive_terms]

    @functools.cached_property
    def _short_frame_plan(self) -> tuple[ShortFramePlan, list[int]]:
        """The plan, and the indices of the variables in its computed terms."""
        bounds = itertools.accumulate((len(self._list_term_names(term)) for term in self.terms), initial=0)
        spans = itertools.starmap(slice, itertools.pairwise(bounds))
        plan = ShortFramePlan(list(map(TermColumns, itertools.count(), self._term_factors, spans)))
        return plan, sorted({index for term in plan.computed_terms for index, _ in self.terms[term.term_index]})

    def _transform_short_frame(self, frame: FrameReader, unseen: str) -> Any:
        """Return the features with the linear terms as one matrix, or None unless the frame is short and plain."""
        if not 0 < frame.row_count <= MAX_SHORT_ROWS or frame.row_count * len(self.names) > MAX_SHORT_ELEMENTS:
            return None
        plan, variable_indices = self._short_frame_plan
        if (matrix := plan.read_numeric_columns(frame)) is None:
            return None
        if variable_indices:
            values: list[Any] = [None] * len(self.variables)
            for index in variable_indices:
                variable = self.variables[index]
                if (column := variable.encode_short_frame(frame)) is None:
                    base, allow_missing = self._variable_options[index]
                    unseen_code = base if unseen == "base" else None
                    column = variable.encode_values(variable.evaluate(frame, None), None, unseen_code, allow_missing)
                values[index] = column
            if unseen == "error":
                self._require_observed_cells(values, None)
            for term in plan.computed_terms:
                write_term(matrix, term, self._select_term_values(self.terms[term.term_index], values, unseen))
        blocks = [matrix, *self._build_additive_blocks(frame, None, unseen)]
        return assemble_blocks(self.layout, blocks, self.names, frame.row_count)

    def sum_level_weights(self, frame: FrameReader, weights: FloatArray | None, sizes: FloatArray) -> list[FloatArray]:
        """Return what `sum_level_weights` does for the variables, on other rows than those of the fit."""
        evaluated = [variable.evaluate(frame, weights) for variable in self.variables]
        return sum_level_weights(self.variables, evaluated, self._read_values(evaluated, weights, "error"), sizes)

    def add_new_levels(self, X: Any, weights: FloatArray | None) -> Encoder:
        """Return the encoder with the levels that X adds, after those it has, and the combinations that X adds."""
        frame = as_frame_reader(X)
        if frame is None or self.columns is None:
            return self
        self._require_columns(frame)
        variables = tuple(variable.add_new_levels(frame, weights) for variable in self.variables)
        encoder = dataclasses.replace(self, variables=variables)
        check_term_sizes([encoder._list_factors(term) for term in self.terms])
        if not self.cell_ranges:
            return encoder
        values = encoder._read_values([variable.evaluate(frame, weights) for variable in variables], weights, "error")
        return encoder._add_observed_cells(dict(self.cell_ranges), values, weights)

    def require_order_independent(self, responses: Sequence[Variable], is_penalized: bool) -> None:
        """Raise if a fit in chunks would depend on what a transform learned from the first chunk.

        Another center, scale or polynomial basis gives the same fit if the terms without it absorb the difference.
        """
        products = [{index for index, _ in term} for term in self.terms] + [set()] * self.intercept
        for index, variable in enumerate([*self.variables, *responses]):
            if not variable.is_expression or not find_learning_transforms(variable.expression):
                continue
            is_absorbed = all(product - {index} in products for product in products)
            is_feature = index < len(self.variables)
            if is_penalized or not (is_feature and is_absorbed and is_reparametrization(variable.expression)):
                raise ValueError(
                    f"partial_fit would take the knots or the center of {variable.name!r} from the first chunk, so "
                    "the fit would depend on the order of the rows. Give a spline its knots=, lower_bound= and "
                    "upper_bound=, and write a center as a number. Or call fit on representative rows first."
                )

    def _add_observed_cells(
        self,
        previous: Mapping[tuple[int, ...], CellRanges | None],
        values: list[np.ndarray],
        weights: FloatArray | None,
    ) -> Encoder:
        cell_ranges = tuple(
            (product, Interaction(product, self.variables).measure_ranges(values, weights, ranges))
            for product, ranges in previous.items()
        )
        return dataclasses.replace(self, cell_ranges=cell_ranges)

    @functools.cached_property
    def _incomplete_interactions(self) -> list[tuple[Interaction, CellRanges]]:
        """The interactions for which some rows cannot be predicted. Usually there are none."""
        return [
            (Interaction(product, self.variables), ranges)
            for product, ranges in self.cell_ranges
            if not is_complete(ranges)
        ]

    def _require_observed_cells(self, values: list[np.ndarray], weights: FloatArray | None) -> None:
        for interaction, ranges in self._incomplete_interactions:
            term_indices = ({index for index, _ in term} for term in self.terms)
            indices = set(interaction.categorical_indices)
            has_cell_intercepts = indices in term_indices if indices else self.intercept
            interaction.require_observed(ranges, values, weights, has_cell_intercepts)

    def _require_columns(self, frame: FrameReader) -> None:
        frame.require_columns(self._input_columns, "Pass every column that the fit used.")

    @functools.cached_property
    def _input_columns(self) -> tuple[str, ...]:
        return tuple(list_input_columns(self.variables, self.additive_terms))

    @functools.cached_property
    def _term_factors(self) -> list[list[TermFactor] | None]:
        """The factors of each of `terms`, or None if its codes are kept."""
        return [None if self._keeps_codes(term) else self._list_factors(term) for term in self.terms]

    @functools.cached_property
    def _variable_options(self) -> list[tuple[int, bool]]:
        """For each variable: the code of an unseen level, and whether a value may be missing."""
        reduced = {index for term in self.terms for index, is_reduced in term if is_reduced}
        multiplied = {index for term in self.terms if not self._keeps_codes(term) for index, _ in term}
        unreduced = multiplied - reduced
        # Where every level has a coefficient, an unseen level has none, and gets the code len(levels).
        return [
            (len(variable.levels or ()) if index in unreduced else variable.base, index not in multiplied)
            for index, variable in enumerate(self.variables)
        ]

    def _transform_array(self, X: Any) -> Any:
        if X is None and not self.names and not self.additive_terms:
            return None
        if (self.columns is not None and self.names != self.columns) or self.levels or self.additive_terms:
            raise ValueError("The model was fitted on a data frame whose columns it reads by name. Pass X as a frame.")
        array = as_matrix(X)
        if array.shape[1] != self.n_columns and self.n_columns:
            raise ValueError(
                f"X has {array.shape[1]} features, but probreg is expecting {self.n_columns} features as input."
            )
        return self._select_columns(array) if self.n_columns else np.empty((array.shape[0], 0))

    def _select_columns(self, array: Any) -> Any:
        if isinstance(array, Design) and (self.layout != "design" or self.positions is not None):
            array = as_dense(array) if self.positions is None else np.asarray(as_dense(array))
        if self.positions is None:
            return array
        return (array.tocsr() if is_sparse(array) else array)[:, list(self.positions)]

    def _list_factors(self, term: Term) -> list[TermFactor]:
        return [(self.variables[index], reduced) for index, reduced in term]

    def _keeps_codes(self, term: Term) -> bool:
        return self.layout == "codes" and len(term) == 1 and self.variables[term[0][0]].levels is not None

    def _list_term_names(self, term: Term) -> list[str]:
        return (
            [self.variables[term[0][0]].name] if self._keeps_codes(term) else list_term_names(self._list_factors(term))
        )

    @functools.cached_property
    def _has_only_numeric_columns(self) -> bool:
        return bool(self.terms) and not self.additive_terms and all(map(is_numeric_column, self._term_factors))

    def _read_values(
        self, evaluated: Sequence[VariableValues], weights: FloatArray | None, unseen: str
    ) -> list[np.ndarray]:
        return [
            variable.encode_values(values, weights, base if unseen == "base" else None, allow_missing)
            for variable, values, (base, allow_missing) in zip(
                self.variables, evaluated, self._variable_options, strict=True
            )
        ]

    def _select_term_values(self, term: Term, values: list[np.ndarray], unseen: str) -> list[np.ndarray]:
        """Where a term's cells replace the intercept, a row in an empty cell would be left without any coefficient."""
        if unseen == "base" and not self.intercept and not any(reduced for _, reduced in term):
            for interaction, ranges in self._incomplete_interactions:
                if set(interaction.categorical_indices) == set(interaction.product) == {index for index, _ in term}:
                    values = interaction.replace_empty_cells(ranges, values)
        return [values[index] for index, _ in term]

    def _assemble_features(
        self, values: list[np.ndarray], additive_blocks: Sequence[TermBlock], row_count: int, unseen: str
    ) -> Any:
        blocks = []
        for term, factors in zip(self.terms, self._term_factors, strict=True):
            term_values = self._select_term_values(term, values, unseen)
            blocks.append(
                np.where(term_values[0] < 0, np.nan, term_values[0])[:, None]
                if factors is None
                else build_term_block(factors, term_values)
            )
        return assemble_blocks(self.layout, [*blocks, *additive_blocks], self.names, row_count)


def fit_encoder(
    X: Any,
    layout: Layout,
    *,
    weights: FloatArray | None = None,
    formula: str | None = None,
    columns: Sequence[str | int] | None = None,
    exclude: Collection[str] = (),
    intercept: bool = True,
    keep_all_levels: bool = False,
    allows_additive_terms: bool = False,
    row_sizes: FloatArray | None = None,
    term_revision: TermRevision | None = None,
    min_design_levels: int = 0,
) -> tuple[Encoder, Any]:
    """Return an encoder for X, and X's features.

    Parameters
    ----------
    X : frame, Table, array, sparse matrix, Design or None
        Only a frame is encoded. Other inputs are returned without a scan or a copy.
    layout : {"design", "dense", "codes"}
        See `Encoder`.
    weights : array, optional
        Validated weights. Rows of weight 0 affect neither the levels nor the knots.
    formula : str, optional
        Its right side gives the features.
    columns : sequence of str or int, optional
        The names or positions of the columns to use. By default all but those in `exclude`.
    intercept : bool
        Without one, the first categorical variable keeps all its levels.
    keep_all_levels : bool
        Give base levels a column too, for a penalty or a prior.
    allows_additive_terms : bool
        Whether the model can fit smooths, random effects and fixed effects.
    row_sizes : array, optional
        If given, a factor's base level is the one with the largest sum of these, unless the formula has a coding.
    term_revision : TermRevision, optional
        What an earlier fit to the same rows showed about the additive terms.
    min_design_levels : int
        Without a formula, the layout "design" becomes "dense" if the factors have fewer levels than this in total.
    """
    frame = as_frame_reader(X)
    if frame is None:
        return _fit_on_array(X, layout, formula, columns, intercept)
    available = [name for name in frame.names if name not in exclude] if exclude else frame.names
    products: list[tuple[int, ...]]
    additive_terms: list[AdditiveTerm] = []
    if formula is None:
        selected = tuple(available if columns is None else resolve_column_names(columns, frame))
        frame.require_columns(selected, "Check the spelling.")
        if selected and (matrix := _read_matrix(frame, selected, layout)) is not None:
            encoder = _create_numeric_encoder(layout, frame.names, selected, intercept)
            return encoder, _name_matrix(matrix, selected, layout)
        variables, products = [Variable(name) for name in selected], [(index,) for index in range(len(selected))]
    else:
        parsed = parse_formula(formula, available)
        variables, products, intercept = parsed.variables, parsed.products, intercept and parsed.intercept
        frame.require_columns(parsed.removed_columns, "Check the spelling.")
        if (additive_terms := parsed.additive_terms) and not allows_additive_terms:
            raise ValueError(
                f"This model cannot fit the term {additive_terms[0].name}. A smooth, a random effect or a fixed effect "
                "needs GLMRegressor, GLMClassifier or DistributionalRegressor. Here, write bs(x, df=...) for a spline "
                "and C(group) for a factor."
            )
        frame.require_columns(list_input_columns(variables, additive_terms), "Check the spelling.")

    evaluated = [variable.evaluate(frame, weights) for variable in variables]
    variables = [variable.fit(values, frame, weights) for variable, values in zip(variables, evaluated, strict=True)]
    if layout == "design" and formula is None and sum(len(item.levels or ()) for item in variables) < min_design_levels:
        layout = "dense"
    if keep_all_levels or layout == "codes":
        terms = [tuple((index, _is_always_reduced(variables[index])) for index in product) for product in products]
    else:
        has_constant = intercept or any(isinstance(term, GroupTerm) and not term.is_random for term in additive_terms)
        terms = build_independent_terms(products, [variable.spans_intercept for variable in variables], has_constant)
    encoder = Encoder(layout, len(frame.names), frame.names, tuple(variables), tuple(terms), intercept)
    check_term_sizes([factors for factors in encoder._term_factors if factors is not None])
    values = encoder._read_values(evaluated, weights, "error")
    if layout != "codes" and (interactions := _select_interactions(products, intercept, keep_all_levels)):
        encoder = encoder._add_observed_cells(dict.fromkeys(interactions), values, weights)
    if row_sizes is not None and not keep_all_levels:
        level_totals = sum_level_weights(variables, evaluated, values, row_sizes)
        encoder = dataclasses.replace(encoder, variables=select_base_levels(variables, level_totals))
    additive_blocks: list[TermBlock] = []
    if additive_terms:
        rows = RowValues(frame, weights)
        additive_terms = additive_terms if term_revision is None else list(map(term_revision.apply, additive_terms))
        fitted_terms, additive_blocks = fit_additive_terms(additive_terms, rows, encoder.linear_terms, intercept)
        encoder = dataclasses.replace(encoder, additive_terms=fitted_terms)
    return encoder, encoder._assemble_features(values, additive_blocks, frame.row_count, "error")


def _read_matrix(frame: FrameReader, names: tuple[str, ...], layout: Layout) -> np.ndarray | None:
    """A design can hold long columns without a copy. The other layouts copy them in any case."""
    return frame.read_matrix(names, allow_long_copy=layout != "design")


def _name_matrix(matrix: np.ndarray, names: tuple[str, ...], layout: Layout) -> Design | NamedMatrix:
    return create_unchecked_design(matrix, names) if layout == "design" else NamedMatrix(matrix, names)


@functools.lru_cache(maxsize=8)
def _create_numeric_encoder(
    layout: Layout, columns: tuple[str, ...], selected: tuple[str, ...], intercept: bool
) -> Encoder:
    """Return the encoder of numeric columns. It learns nothing from the rows, so repeated fits share it."""
    terms = tuple(((index, False),) for index in range(len(selected)))
    return Encoder(layout, len(columns), columns, tuple(map(Variable, selected)), terms, intercept)


def list_input_columns(variables: Sequence[Variable], additive_terms: Sequence[AdditiveTerm]) -> list[str]:
    all_variables = [*variables, *(variable for term in additive_terms for variable in term.variables)]
    return [name for variable in all_variables for name in variable.columns]


def _select_interactions(products: list[tuple[int, ...]], intercept: bool, is_penalized: bool) -> list[tuple[int, ...]]:
    """Return the products in which a combination of levels needs training rows to be predicted.

    A penalty shrinks an empty cell to the intercept and the lower-order terms, which is an estimate if there are any.
    """
    return [
        product
        for product in products
        if len(product) > 1
        and not (is_penalized and (intercept or any(set(other) < set(product) for other in products)))
    ]


def _is_always_reduced(variable: Variable) -> bool:
    """A boolean is one feature under any penalty, and a coding that a formula specifies is retained."""
    is_boolean = variable.levels is not None and all(isinstance(level, bool) for level in variable.levels)
    return is_boolean or variable.contrasts is not None or variable.base != 0


def resolve_column_names(columns: Sequence[str | int], frame: FrameReader) -> list[str]:
    return [
        column if isinstance(column, str) else frame.names[_resolve_column_indices([column], len(frame.names))[0]]
        for column in columns
    ]


def _resolve_column_indices(columns: Sequence[Any], count: int) -> tuple[int, ...]:
    for column in columns:
        if not isinstance(column, (int, np.integer)) or not -count <= column < count:
            raise ValueError(f"X has no column {column!r}. Give positions below {count}, or the names of a frame.")
    return tuple(int(column) % count for column in columns)


def _fit_on_array(
    X: Any, layout: Layout, formula: str | None, columns: Sequence[Any] | None, intercept: bool
) -> tuple[Encoder, Any]:
    if formula is not None:
        raise ValueError("A formula reads columns by name. Pass X as a pandas, polars or pyarrow frame.")
    if X is None:
        return Encoder(layout, 0, intercept=intercept), None
    array = as_matrix(X)
    if array.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required. "
            "For a fit without features, pass X=None."
        )
    positions = None if columns is None else _resolve_column_indices(columns, array.shape[1])
    encoder = Encoder(layout, array.shape[1], intercept=intercept, positions=positions)
    return encoder, encoder._select_columns(array)


def as_matrix(X: Any) -> Any:
    """Return X, without a scan or a copy if it is a matrix already, or raise if it is not rows x features."""
    if X is None:
        raise ValueError("X is None, but the model has features. Pass the rows to predict for.")
    if not (isinstance(X, (Design, NamedMatrix)) or is_sparse(X)):
        try:
            X = as_numbers(X, "X")
        except InvalidRowError as error:
            if isinstance(error.__cause__, TypeError):
                raise NonNumericError(error.prefix, error.row_index, f"{error.suffix} ({error.__cause__})") from None
            raise
    if len(X.shape) != 2:
        raise ValueError(
            f"X must be rows x features, but its shape is {X.shape}. Reshape your data with X.reshape(-1, 1) if it is "
            "one feature, or X.reshape(1, -1) if it is one row."
        )
    return X
