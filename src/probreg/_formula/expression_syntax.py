"""Parse one expression of a formula, such as ``bs(age, df=5)``, and decide which of its names are columns.

A name's position decides what it is. It is a built-in only where it is called, or is the coding of `C` or the type of
`astype`, so a column may be named ``Sum`` or ``log``. In a parsed tree, a column is a `Name` whose id is in backticks.
"""

import ast
import functools
import keyword
import re
from dataclasses import dataclass

import numpy as np

STATEFUL_TRANSFORMS = ("bs", "cc", "center", "cr", "cs", "cut", "poly", "scale", "standardize")
CODINGS = ("Diff", "Helmert", "Poly", "Sum", "Treatment")
ELEMENTWISE_FUNCTIONS = (
    *("abs", "arctan", "ceil", "clip", "cos", "exp", "expm1", "floor", "log", "log10", "log1p", "log2", "maximum"),
    *("minimum", "sign", "sin", "sqrt", "tanh", "where"),
)
# The operations in the namespace `format_1`, to which the expressions of a format-1 file are migrated.
FORMAT_1_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_"),
    *("neg", "pos", "invert", "not_", "eq", "ne", "lt", "le", "gt", "ge"),
)
FORMAT_1_FUNCTIONS = (*ELEMENTWISE_FUNCTIONS, "exp2", "power")

_SAFE_CODINGS = (*CODINGS, *(f"contr.{name.lower()}" for name in CODINGS))
_SAFE_FUNCTIONS = (*ELEMENTWISE_FUNCTIONS, *_SAFE_CODINGS, *STATEFUL_TRANSFORMS, "C", "I", "exp10", "exp2")
_SAFE_CALLS = frozenset(
    [
        *_SAFE_FUNCTIONS,
        *(f"np.{name}" for name in ELEMENTWISE_FUNCTIONS),
        *(f"format_1.{name}" for name in (*FORMAT_1_OPERATORS, *FORMAT_1_FUNCTIONS)),
    ]
)
_SAFE_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr)
_SAFE_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_TOKEN = re.compile(r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`(?P<quoted>[^`]*)`|\^|\w+""")
_EXPRESSION_KEYWORDS = ("True", "False", "None", "and", "or", "not", "if", "else", "in", "is", "for")


@dataclass(frozen=True)
class ParsedExpression:
    """An expression's syntax tree, which is shared between callers and must not be modified."""

    tree: ast.expr
    columns: tuple[str, ...]
    # The key under which each call of a stateful transform stores its state: its index in the text.
    state_keys: dict[ast.Call, str]


@functools.lru_cache(maxsize=1024)
def parse_expression(expression: str) -> ParsedExpression:
    tree = _ColumnResolver().visit(_parse_python(expression))
    nodes = list(ast.walk(tree))
    columns = dict.fromkeys(name for node in nodes if (name := get_column_name(node)) is not None)
    calls = [node for node in nodes if isinstance(node, ast.Call) and get_dotted_name(node.func) in STATEFUL_TRANSFORMS]
    calls.sort(key=lambda call: (call.lineno, call.col_offset))
    return ParsedExpression(tree, tuple(columns), {call: f"transform {index}" for index, call in enumerate(calls)})


def format_expression(expression: str) -> str:
    """Return the expression with standard spacing, and with `**` for `^`."""
    return ast.unparse(_parse_python(expression))


def get_column_name(node: ast.AST) -> str | None:
    return node.id[1:-1] if isinstance(node, ast.Name) and node.id.startswith("`") else None


def get_dotted_name(node: ast.AST) -> str | None:
    """Return the text of a name such as ``log`` or ``np.log``, and None for a column or any other node."""
    if isinstance(node, ast.Attribute):
        prefix = get_dotted_name(node.value)
        return prefix and f"{prefix}.{node.attr}"
    return node.id if isinstance(node, ast.Name) and get_column_name(node) is None else None


def reads_columns(node: ast.AST) -> bool:
    return any(get_column_name(part) is not None for part in ast.walk(node))


def describe_node(node: ast.AST) -> str:
    return ast.unparse(node).replace("`", "")


def _parse_python(expression: str, quote_keywords: bool = False) -> ast.expr:
    identifiers: dict[str, str] = {}

    def replace_token(match: re.Match[str]) -> str:
        if match[0] == "^":
            return "**"  # replaced in the text, because Python's ^ binds more weakly than +
        is_keyword = quote_keywords and keyword.iskeyword(match[0]) and match[0] not in _EXPRESSION_KEYWORDS
        if match["quoted"] is None and not is_keyword:
            return match[0]
        return identifiers.setdefault(match[0].strip("`"), f"_quoted_column_{len(identifiers)}")

    source = _TOKEN.sub(replace_token, expression).strip()
    try:
        tree = ast.parse(source, mode="eval").body
    except SyntaxError as error:
        if not quote_keywords:
            return _parse_python(expression, quote_keywords=True)  # a column may be named `class` or `yield`
        raise ValueError(
            f"The formula's term {expression!r} is not a valid expression: {error.msg}. Write it in Python's syntax, "
            "with backticks around a column name that is not an identifier."
        ) from error
    quoted_names = {identifier: f"`{name}`" for name, identifier in identifiers.items()}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = quoted_names.get(node.id, node.id)
    return tree


class _ColumnResolver(ast.NodeTransformer):
    """Puts the names of columns in backticks, including dotted ones such as ``Petal.Width``."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if get_dotted_name(node) is None else ast.Name(f"`{node.id}`")

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        name = get_dotted_name(node)
        if name is not None and name.startswith("np.") and hasattr(np, name.split(".")[1]):
            return node
        if name is None or re.search(r"\.(str|dt)\.|\.(cat\.codes|values)$", name):
            return self._visit_member(node)
        return ast.Name(f"`{name}`")

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        node.value = self._visit_member(node.value) if isinstance(node.value, ast.Attribute) else self.visit(node.value)
        node.slice = self.visit(node.slice)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = get_dotted_name(node.func)
        is_astype = isinstance(node.func, ast.Attribute) and node.func.attr == "astype"
        if not isinstance(node.func, ast.Attribute):
            node.func = node.func if name else self.visit(node.func)
        elif name is None or not name.startswith(("np.", "contr.", "format_1.")):
            node.func = self._visit_member(node.func)
        builtin_index = 1 if name == "C" else 0 if is_astype else None
        node.args = [self._visit_argument(value, index == builtin_index) for index, value in enumerate(node.args)]
        for option in node.keywords:
            option.value = self._visit_argument(option.value, option.arg in ("contrasts", "dtype"))
        return node

    def _visit_argument(self, node: ast.expr, takes_builtin: bool) -> ast.expr:
        return node if takes_builtin and get_dotted_name(node) else self.visit(node)

    def _visit_member(self, node: ast.Attribute) -> ast.Attribute:
        """Resolve the receiver of a method or property, which may be reached through an accessor."""
        receiver = node.value
        if isinstance(receiver, ast.Attribute) and (
            receiver.attr in ("str", "dt") or (receiver.attr, node.attr) == ("cat", "codes")
        ):
            receiver.value = self.visit(receiver.value)
        else:
            node.value = self.visit(receiver)
        return node


def require_unambiguous(expression: str) -> None:
    """Raise for syntax that Python reads differently from R, or that binds names which are not columns."""
    tree = _parse_python(expression)
    for node in ast.walk(tree):
        if isinstance(node, (ast.Lambda, ast.comprehension, ast.NamedExpr)):
            raise ValueError(
                f"The formula's term {expression!r} has a lambda, a comprehension or an assignment. Write it with "
                "arithmetic and where(), or compute it as a column."
            )
        if isinstance(node, ast.Attribute) and get_column_name(node.value) == "as":
            raise ValueError(
                f"The formula's term {expression!r} uses R's as.{node.attr}. Write C(x) for levels, and "
                "x.astype(float) for numbers."
            )
        if isinstance(node, ast.Compare) and any(
            _is_unparenthesized_logic(operand, node) for operand in (node.left, *node.comparators)
        ):
            raise ValueError(
                f"In the formula's term {expression!r}, & and | bind more tightly than the comparisons. Put each "
                "comparison in parentheses, as in I((age > 18) & (age < 65))."
            )


def _is_unparenthesized_logic(operand: ast.expr, comparison: ast.Compare) -> bool:
    if not (isinstance(operand, ast.BinOp) and isinstance(operand.op, (ast.BitAnd, ast.BitOr))):
        return False
    # A node's offsets exclude its own parentheses, so an outer operand that has some ends inside the comparison.
    if operand is comparison.left:
        return operand.col_offset == comparison.col_offset
    return operand is not comparison.comparators[-1] or operand.end_col_offset == comparison.end_col_offset


def is_safe(expression: str) -> bool:
    return _find_unsafe(parse_expression(expression).tree) is None


def require_safe(expression: str) -> None:
    """Raise unless the expression holds only column names, constants, arithmetic and the listed functions."""
    if (node := _find_unsafe(parse_expression(expression).tree)) is not None:
        part = describe_node(node.func if isinstance(node, ast.Call) else node)
        raise ValueError(
            f"The formula's term {expression!r} uses {part!r}, and loading it would run code. A "
            "saved formula may hold only column names, constants, arithmetic, comparisons and these functions: "
            f"{', '.join(sorted(_SAFE_FUNCTIONS))}. Compute the term as a column of the frame instead."
        )


def _find_unsafe(node: ast.expr, is_operand: bool = False) -> ast.expr | None:
    """Return the first part that is not allowed. Text and lists are no operands, since `*` would repeat them."""
    has_operands = isinstance(node, ast.BinOp)
    match node:
        case ast.Constant(value=value) if not is_operand or isinstance(value, (int, float)):
            return None
        case _ if get_column_name(node) is not None or get_dotted_name(node) in (
            "np.pi",
            "np.e",
            "np.inf",
            *_SAFE_CODINGS,
        ):
            return None
        case ast.List(elts=parts) | ast.Tuple(elts=parts) if not is_operand:
            pass
        case ast.UnaryOp():
            parts = [node.operand]
        case ast.BinOp() if isinstance(node.op, _SAFE_OPERATORS):
            parts = [node.left, node.right]
        case ast.Compare() if all(isinstance(comparison, _SAFE_COMPARISONS) for comparison in node.ops):
            parts = [node.left, *node.comparators]
        case ast.Call() if get_dotted_name(node.func) in _SAFE_CALLS and all(
            option.arg and not option.arg.startswith("_") for option in node.keywords
        ):
            parts = [*node.args, *(option.value for option in node.keywords)]
            has_operands = get_dotted_name(node.func) == "format_1.mul"
        case _:
            return node
    return next((unsafe for part in parts if (unsafe := _find_unsafe(part, has_operands)) is not None), None)
