"""Split a formula into terms with formulaic, and decide which of their columns a model needs."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from probreg._formula.additive.options import AdditiveTerm, create_terms
from probreg._formula.additive.syntax import TermCall, create_variable, parse_term_calls, translate_bars
from probreg._formula.expression_syntax import format_expression, require_safe, require_unambiguous
from probreg._formula.variables import Variable
from probreg._runtime.optional import import_extra

# For each variable in a product: its index, and whether its base level's column is left out.
type Term = tuple[tuple[int, bool], ...]
# Q("car age") is how statsmodels' formulas quote a name. Names in backticks are matched so that they stay unchanged.
_QUOTED_NAME = re.compile(r"""`[^`]*`|\bQ\((['"])([^`]*?)\1\)""")
_PLACEHOLDER = re.compile(r"_variable_(\d+)")
# formulaic lists every product of a power before it removes the duplicates.
_MAX_POWER_PRODUCTS = 1_000_000


@dataclass(frozen=True)
class ParsedFormula:
    responses: list[Variable]
    variables: list[Variable]
    products: list[tuple[int, ...]]  # indices of variables
    intercept: bool
    removed_columns: list[str]  # the columns after a minus sign
    additive_terms: list[AdditiveTerm]


class _MaskedFormula:
    """A formula with a placeholder for each column and expression.

    formulaic sees only the placeholders, so it cannot mistake a column for the intercept, a transform or a keyword.
    """

    def __init__(self, formula: str, columns: Sequence[str]) -> None:
        self.formula = formula
        self.expressions: list[str] = []  # as they were written
        self.variables: list[tuple[str, bool]] = []  # the name, and whether it is an expression
        self.calls: dict[tuple[str, bool], TermCall] = {}  # the variables that are smooths or grouped effects
        self._placeholders: dict[tuple[str, bool], str] = {}
        tokenize = import_extra("formulaic.parser.algos.tokenize", "formula").tokenize
        source = _QUOTED_NAME.sub(lambda match: f"`{match[2]}`" if match[1] else match[0], formula)
        source = translate_bars(source)
        parts, output_columns = [], set()
        for token in tokenize(source):
            if token.kind.value == "operator" and "~" in token.token:
                output_columns = {name for key in self.variables for name in self.list_columns(key)}
            parts.append(self._mask_token(token.token, token.kind.value))
        self.text = " ".join(parts)
        unused_columns = []
        if "." in parts:
            used_columns = output_columns.union(*map(self.list_columns, self.calls))
            unused_columns = [name for name in columns if name not in used_columns]
        self.context = {
            "__formulaic_variables_available__": [self._get_placeholder(name, False) for name in unused_columns],
            "__formulaic_variables_used_lhs__": [],
        }

    def _mask_token(self, text: str, kind: str) -> str:
        if kind == "python" and (calls := parse_term_calls(text)):
            self.calls |= {(call.text, True): call for call in calls}
            self.expressions += [expression for call in calls for expression in call.expressions]
            return f"({' + '.join(self._get_placeholder(call.text, True) for call in calls)})"
        if kind == "python":
            self.expressions.append(text)
            return self._get_placeholder(format_expression(text), True)
        if kind == "name":
            return self._get_placeholder(text, False)
        return f"%{text}%" if kind == "operator" and text.isalpha() else text

    def _get_placeholder(self, name: str, is_expression: bool) -> str:
        if (key := (name, is_expression)) not in self._placeholders:
            self._placeholders[key] = f"_variable_{len(self.variables)}"
            self.variables.append(key)
        return self._placeholders[key]

    def list_columns(self, key: tuple[str, bool]) -> list[str]:
        if key not in self.calls:
            return Variable(*key).columns
        # A random slope and a factor `by` need their main effects, so they do not count.
        expressions = self.calls[key].group or self.calls[key].arguments
        return [name for expression in expressions for name in create_variable(expression).columns]

    def unmask(self, part: object) -> str:
        return _PLACEHOLDER.sub(lambda match: self.variables[int(match[1])][0], str(part))

    def get_variable(self, factor: Any) -> tuple[str, bool]:
        if (match := _PLACEHOLDER.fullmatch(factor.expr)) is None:
            raise ValueError(
                f"The formula has the constant {factor.expr} in a term. Wrap arithmetic in I(), and put backticks "
                "around a column name that is a number."
            )
        return self.variables[int(match[1])]

    def expand_terms(self, node: Any) -> list[Any]:
        return list(node.to_terms(context=self.context))


def parse_formula(formula: str, columns: Sequence[str] = ()) -> ParsedFormula:
    """Return the parts of a formula. A dot stands for the `columns` that are no output, smoothed column or group."""
    _require_text(formula)
    responses, variables, products, intercept, removed_columns, calls = _split_formula(formula, tuple(columns))
    return ParsedFormula(
        [Variable(*key) for key in responses],
        [Variable(*key) for key in variables],
        list(products),
        intercept,
        list(removed_columns),
        create_terms(calls),
    )


def _require_text(formula: object) -> None:
    if not isinstance(formula, str):
        raise ValueError(f"formula must be text, such as 'y ~ x + C(area)', not {formula!r}.")


@functools.lru_cache(maxsize=32)
def _split_formula(formula: str, columns: tuple[str, ...]) -> tuple[Any, ...]:
    """Return the fields of a `ParsedFormula`, with a variable's key for the variable, whose state a fit modifies."""
    formulaic = import_extra("formulaic", "formula")
    masked = _mask_formula(formula, columns)
    if "|" in masked.text:
        raise ValueError(f"The formula {formula!r} has a '|' inside a term. Write a random effect as + re(group, x).")
    for expression in masked.expressions:
        require_unambiguous(expression)
    try:
        tree = formulaic.parser.DefaultFormulaParser().get_ast(masked.text)
        removed_columns = list(_check_operators(tree, masked))
        parsed = formulaic.Formula(masked.text, _context=masked.context)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise _create_syntax_error(formula, masked.unmask(error)) from error
    left, right = (parsed.lhs, parsed.rhs) if hasattr(parsed, "lhs") else ((), parsed)
    if any(len(term.factors) > 1 for term in left):
        raise ValueError(f"The left side of {formula!r} must be outputs joined by '+'. Wrap arithmetic in I().")
    terms = [tuple(map(masked.get_variable, term.factors)) for term in right if term != "1"]
    intercept = len(terms) < len(right)
    for term in (term for term in terms if len(term) > 1 and not masked.calls.keys().isdisjoint(term)):
        raise ValueError(
            f"The formula {formula!r} has the interaction {':'.join(name for name, _ in term)}. Write s(x, by=g) for a "
            "smooth in each level, ti(x, z) for a smooth interaction, re(g, x) for a random slope, and fe(a, b) for "
            "the combinations of two factors."
        )
    calls = [masked.calls[term[0]] for term in terms if term[0] in masked.calls]
    terms = [term for term in terms if term[0] not in masked.calls]
    indices = {key: index for index, key in enumerate(dict.fromkeys(key for term in terms for key in term))}
    products = [tuple(indices[key] for key in term) for term in terms]
    responses = [masked.get_variable(term.factors[0]) for term in left]
    for name, _ in (key for key in responses if key in masked.calls):
        raise ValueError(f"The formula {formula!r} has {name} on its left side. Move it to the right side.")
    arguments = (create_variable(text) for call in calls for text in (*call.group, *call.arguments))
    inputs = {*indices, *((variable.name, variable.is_expression) for variable in arguments)}
    for name, _ in (key for key in responses if key in inputs):
        raise ValueError(f"The formula {formula!r} has the output {name} on both sides. Remove it from the right side.")
    return responses, list(indices), products, intercept, removed_columns, calls


def _mask_formula(formula: str, columns: Sequence[str]) -> _MaskedFormula:
    try:
        return _MaskedFormula(formula, columns)
    except import_extra("formulaic", "formula").errors.FormulaicError as error:
        raise _create_syntax_error(formula, str(error)) from error


def _create_syntax_error(formula: str, message: str) -> ValueError:
    return ValueError(f"The formula {formula!r} cannot be read: {message.splitlines()[0]}")


def _check_operators(node: Any, masked: _MaskedFormula, is_output: bool = False) -> Iterator[str]:
    """Raise for an operator that looks like arithmetic and would have no effect. Yield the columns that are removed."""
    if not hasattr(node, "operator"):
        return
    symbol, operands = node.operator.symbol, node.args
    for index, operand in enumerate(operands):
        yield from _check_operators(operand, masked, is_output or (symbol == "~" and index < len(operands) - 1))
    if symbol in ("*", "/") and any(map(_is_number, operands)):
        raise ValueError(
            f"In the formula {masked.formula!r}, {symbol} combines terms, and cannot take a number. Wrap arithmetic "
            f"in I(), as in I(x {symbol} 2), and put backticks around a column name that is a number."
        )
    if symbol in ("**", "^"):
        _check_power(node, masked)
    elif symbol in ("*", ":"):
        _check_product(node, masked)
    elif symbol == "-":
        yield from _check_removal(node, masked, is_output)


def _is_number(node: Any) -> bool:
    """The literal 1 is the intercept, which may be crossed."""
    return not hasattr(node, "operator") and node.kind.value == "value" and node.token != "1"


def _has_dot(node: Any) -> bool:
    return hasattr(node, "operator") and (node.operator.symbol == "." or any(map(_has_dot, node.args)))


def _check_power(node: Any, masked: _MaskedFormula) -> None:
    base, exponent = node.args
    terms, power = masked.expand_terms(base), masked.unmask(getattr(exponent, "token", "2"))
    if len(terms) == 1 and not _has_dot(base):
        name = masked.unmask(terms[0])
        raise ValueError(
            f"In the formula {masked.formula!r}, {node.operator.symbol} crosses terms, and {name} crossed with itself "
            f"is {name}. For a power, write I({name}**{power})."
        )
    if power.isdecimal() and max(len(terms), 2) ** min(int(power), 64) > _MAX_POWER_PRODUCTS:
        raise ValueError(
            f"The formula {masked.formula!r} crosses {len(terms):,} terms to the power {power}, and the limit is "
            f"{_MAX_POWER_PRODUCTS:,} products. Lower the power, or list the interactions."
        )


def _check_product(node: Any, masked: _MaskedFormula) -> None:
    left, right = map(masked.expand_terms, node.args)
    if len(left) == len(right) == 1 and not _has_dot(node):
        for factor in set(left[0].factors) & set(right[0].factors):
            name = masked.unmask(factor.expr)
            raise ValueError(
                f"The formula {masked.formula!r} crosses {name} with itself, which gives {name}. For a square, write "
                f"I({name}**2)."
            )


def _check_removal(node: Any, masked: _MaskedFormula, is_output: bool) -> Iterator[str]:
    *minuend, subtrahend = node.args
    removed = [term for term in masked.expand_terms(subtrahend) if is_output or term != "1"]
    if any(map(_has_dot, minuend)):
        keys = [masked.get_variable(factor) for term in removed for factor in term.factors]
        yield from (name for key in keys for name in masked.list_columns(key))
    elif not is_output and all(len(term.factors) > 1 for term in removed):
        return  # an interaction cannot be meant as a difference
    elif removed and not any(term in removed for operand in minuend for term in masked.expand_terms(operand)):
        name = masked.unmask(removed[0])
        raise ValueError(
            f"In the formula {masked.formula!r}, a minus sign removes a term, but {name} is not among the terms before "
            f"it. For a difference, write I(a - {name})."
        )


def require_safe_formula(formula: str) -> None:
    """Raise unless fitting with this formula runs nothing but arithmetic and the listed transforms."""
    _require_text(formula)
    for expression in _mask_formula(formula, ()).expressions:
        require_safe(expression)


def build_independent_terms(
    products: Sequence[tuple[int, ...]], spans_intercept: Sequence[bool], intercept: bool
) -> list[Term]:
    """Return terms that span the products without redundant columns. A categorical variable spans the intercept."""
    if any(len(product) > 1 for product in products):
        return list(_build_terms_with_formulaic(tuple(products), tuple(spans_intercept), intercept))
    full_rank_index = None if intercept else next((index for (index,) in products if spans_intercept[index]), None)
    return [((index, spans_intercept[index] and index != full_rank_index),) for (index,) in products]


@functools.lru_cache(maxsize=32)
def _build_terms_with_formulaic(
    products: tuple[tuple[int, ...], ...], spans_intercept: tuple[bool, ...], intercept: bool
) -> list[Term]:
    """The result depends only on which variables are categorical, so two synthetic rows suffice."""
    formulaic, pandas = import_extra("formulaic", "formula"), import_extra("pandas", "formula")
    rows = {
        f"v{i}": pandas.Categorical(["a", "b"]) if is_categorical else [0.0, 1.0]
        for i, is_categorical in enumerate(spans_intercept)
    }
    formula = " + ".join([str(int(intercept)), *(":".join(f"v{index}" for index in product) for product in products)])
    structure = formulaic.Formula(formula).get_model_matrix(pandas.DataFrame(rows), output="numpy").model_spec.structure
    return [
        tuple((int(scoped.factor.expr[1:]), scoped.reduced) for scoped in part.factors)
        for term in structure
        for part in term.scoped_terms
        if part.factors
    ]
