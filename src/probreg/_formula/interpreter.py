"""Evaluate an expression's syntax tree. Only listed operations exist, so every result is a function of one row."""

import ast
import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from probreg._formula import row_operations as operations
from probreg._formula.expression_syntax import (
    ParsedExpression,
    describe_node,
    get_column_name,
    get_dotted_name,
    reads_columns,
)
from probreg._formula.row_operations import Basis, as_column, is_column, require_constants
from probreg._formula.transforms import apply_transform, bind_arguments, create_state

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}
_COMPARISONS: dict[type[ast.AST], str] = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_COMPARISON_UFUNCS = {
    "np.equal": "eq",
    "np.not_equal": "ne",
    "np.less": "lt",
    "np.less_equal": "le",
    "np.greater": "gt",
    "np.greater_equal": "ge",
}
OPERATOR_NAMES: dict[type[ast.AST], str] = {**_OPERATORS, **_COMPARISONS}
_NUMPY_CONSTANTS = ("e", "pi", "inf", "nan", "bool", "bool_", "float32", "float64", "int8", "int16", "int32", "int64")
_TYPES = {"bool": bool, "float": float, "int": int, "object": object, "str": str}
# These may compute an option of a stateful transform, such as its knots, because the state then holds their result.
_AGGREGATES = ("max", "mean", "median", "min", "percentile", "quantile", "std")
_SUGGESTIONS = {
    "cbind": "Join several outputs with +. For successes out of trials, pass the proportion and trials=.",
    "factor": "Write C(x).",
    "ifelse": "Write where(condition, a, b).",
    "lag": "Make the lag a column first, with the frame's shift().",
    "max": "Write maximum(a, b) for the larger of two values in a row.",
    "min": "Write minimum(a, b) for the smaller of two values in a row.",
    "ns": "Write cr(x, df=...) for a natural spline.",
    "offset": "Name a column with offset= or exposure= instead.",
    "pmax": "Write maximum(a, b).",
    "pmin": "Write minimum(a, b).",
    "relevel": "Write C(x, contr.treatment('level')).",
    "c": "Write a list, such as [5, 10].",
    "qcut": "Write cut(x, quantiles=5).",
    "t2": "Write te(x, z).",
    **dict.fromkeys(("lo", "pb", "ps", "pspline"), "Write s(x) for a penalized smooth."),
    "random": "Write re(group).",
    **dict.fromkeys(("s", "te", "ti", "re", "fe"), "It must be a term of its own, on the right side of the formula."),
}


def _reject_operation(name: str) -> NoReturn:
    suggestion = _SUGGESTIONS.get(name, operations.ROW_DEPENDENCE_HINT)
    raise ValueError(f"{name!r} is not defined as a function of one row. {suggestion}")


class Interpreter:
    """Evaluates the nodes of one expression.

    Parameters
    ----------
    parsed : ParsedExpression
    columns : mapping of str to Series
    state : dict
        What the expression learned in the fit. A missing entry is learned from `columns`.
    builtins : mapping
        Functions and codings besides the row operations, by their dotted names.
    get_declared_order : callable
        Returns the levels of a column that is an ordered categorical, and otherwise None.
    """

    def __init__(
        self,
        parsed: ParsedExpression,
        columns: Mapping[str, Any],
        state: dict[str, Any],
        builtins: Mapping[str, Any],
        get_declared_order: Callable[[str], list[Any] | None],
    ) -> None:
        self._state_keys, self._columns, self._state = parsed.state_keys, columns, state
        self._builtins, self._get_declared_order = builtins, get_declared_order
        self._allows_aggregates = False

    def evaluate(self, node: ast.expr) -> Any:
        if (column_name := get_column_name(node)) is not None:
            return self._columns[column_name]
        if (name := get_dotted_name(node)) is not None:
            return self._get_builtin(name)
        match node:
            case ast.Constant(value=value):
                return value
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return list(map(self.evaluate, items))
            case ast.Dict(keys=keys, values=values) if all(keys):
                return dict(zip(map(self.evaluate, filter(None, keys)), map(self.evaluate, values), strict=True))
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(part and self.evaluate(part) for part in (lower, upper, step)))
            case ast.UnaryOp(op=operator, operand=operand) if type(operator) in _OPERATORS:
                return operations.apply_operator(_OPERATORS[type(operator)], self.evaluate(operand))
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return operations.apply_operator(_OPERATORS[type(operator)], self.evaluate(left), self.evaluate(right))
            case ast.Compare(ops=operators) if all(type(operator) in _COMPARISONS for operator in operators):
                names = [_COMPARISONS[type(operator)] for operator in operators]
                return self._evaluate_comparisons(names, [node.left, *node.comparators])
            case ast.Call() if all(option.arg and not option.arg.startswith("_") for option in node.keywords):
                return self._evaluate_call(node)
            case ast.Attribute():
                return self._get_property(node)
            case ast.Subscript():
                return self._get_item(node)
            case ast.BoolOp() | ast.UnaryOp() | ast.IfExp() | ast.Compare():
                raise ValueError("and, or, not, if, in and is do not work on columns. Use &, |, ~, where() or isin().")
        _reject_operation(describe_node(node))

    def _get_builtin(self, name: str) -> Any:
        member = vars(np).get(name[3:]) if name.startswith("np.") else None
        if member is not None and (name[3:] in _NUMPY_CONSTANTS or isinstance(member, np.ufunc)):
            return member
        return _TYPES.get(name) or self._builtins.get(name) or _reject_operation(name)

    def _evaluate_call(self, node: ast.Call) -> Any:
        if node in self._state_keys:
            return self._call_transform(node)
        name = get_dotted_name(node.func)
        if name in _COMPARISON_UFUNCS and len(node.args) == 2 and not node.keywords:
            return self._evaluate_comparisons([_COMPARISON_UFUNCS[name]], node.args)
        if name is not None:
            function = self._builtins.get(name) or operations.find_function(name)
            if self._allows_aggregates and name in (f"np.{item}" for item in _AGGREGATES):
                function = getattr(np, name[3:])
            return self._call_with_arguments(function or _reject_operation(name), node)
        if not isinstance(node.func, ast.Attribute):
            _reject_operation(describe_node(node.func))
        receiver, method = node.func.value, node.func.attr
        if method == "between" or method in _COMPARISONS.values():
            return self._call_comparison(receiver, method, node)
        if isinstance(receiver, ast.Attribute) and method in operations.ACCESSOR_METHODS.get(receiver.attr, ()):
            function = getattr(self._get_accessor(receiver), method)
            return as_column(self._call_with_arguments(function, node, constants_only=True))
        if self._allows_aggregates and method in _AGGREGATES:
            aggregate = getattr(self._evaluate_column(receiver), method)
            return np.asarray(self._call_with_arguments(aggregate, node, constants_only=True))[()]
        function = operations.find_method(method) or _reject_operation(describe_node(node.func))
        return self._call_with_arguments(functools.partial(function, self._evaluate_column(receiver)), node)

    def _call_with_arguments(self, function: Callable[..., Any], node: ast.Call, constants_only: bool = False) -> Any:
        args = list(map(self.evaluate, node.args))
        options = {str(option.arg): self.evaluate(option.value) for option in node.keywords}
        if constants_only:
            require_constants(describe_node(node.func), args, options)
            # pandas takes a tuple, and no list, for the alternatives of startswith.
            args = [tuple(value) if isinstance(value, list) else value for value in args]
        return function(*args, **options)

    def _call_transform(self, node: ast.Call) -> Any:
        name, key = str(get_dotted_name(node.func)), self._state_keys[node]
        data, option_nodes = bind_arguments(name, node.args, {str(item.arg): item.value for item in node.keywords})
        options = {option: self._evaluate_option(value, f"{key} {option}") for option, value in option_nodes.items()}
        if key not in self._state:
            self._state[key] = create_state(node)
        return apply_transform(name, self.evaluate(data), options, self._state[key])

    def _evaluate_option(self, node: ast.expr, key: str) -> Any:
        if not reads_columns(node):
            return self.evaluate(node)
        if key not in self._state:
            previous, self._allows_aggregates = self._allows_aggregates, True
            self._state[key] = self.evaluate(node)
            self._allows_aggregates = previous
        return self._state[key]

    def _call_comparison(self, receiver: ast.expr, method: str, node: ast.Call) -> Any:
        parameters = ("left", "right", "inclusive") if method == "between" else ("other",)
        arguments = dict(zip(parameters, node.args, strict=False)) | {item.arg: item.value for item in node.keywords}
        if len(node.args) > len(parameters) or not set(parameters[:2]) <= arguments.keys() <= set(parameters):
            raise ValueError(f"{method} takes the arguments {', '.join(parameters)}.")
        if method != "between":
            return self._evaluate_comparisons([method], [receiver, arguments["other"]])
        inclusive = self.evaluate(arguments.get("inclusive", ast.Constant("both")))
        names = {"both": ["le", "le"], "left": ["le", "lt"], "right": ["lt", "le"], "neither": ["lt", "lt"]}
        if inclusive not in names:
            raise ValueError(f"inclusive must be one of {', '.join(map(repr, names))}, not {inclusive!r}.")
        return self._evaluate_comparisons(names[inclusive], [arguments["left"], receiver, arguments["right"]])

    def _evaluate_comparisons(self, names: list[str], nodes: list[ast.expr]) -> Any:
        """Evaluate a chain of comparisons, such as ``18 <= age < 65``."""
        values, results = list(map(self.evaluate, nodes)), []
        for index, name in enumerate(names):
            pair = values[index : index + 2]
            if name not in ("eq", "ne") and (
                levels := self._get_order(nodes[index]) or self._get_order(nodes[index + 1])
            ):
                pair = [operations.compute_ranks(value, levels) for value in pair]
            results.append(operations.apply_comparison(name, *pair))
        return functools.reduce(functools.partial(operations.apply_operator, "and_"), results)

    def _get_order(self, node: ast.expr) -> list[Any] | None:
        """Return the order that a column's levels had in the fit, which new rows need not declare again."""
        if (name := get_column_name(node)) is None:
            return None
        if (key := f"order of {name}") not in self._state:
            self._state[key] = self._get_declared_order(name)
        return self._state[key]

    def _evaluate_column(self, node: ast.expr) -> Any:
        if not is_column(value := self.evaluate(node)):
            raise ValueError(f"{describe_node(node)} must be one column.")
        return value

    def _get_accessor(self, node: ast.Attribute) -> Any:
        column = self._evaluate_column(node.value)
        # Without rows, the type of a column is not known.
        return getattr(column.astype(str) if node.attr == "str" and column.empty else column, node.attr)

    def _get_property(self, node: ast.Attribute) -> Any:
        match node:
            case ast.Attribute(attr="values"):
                return self._evaluate_column(node.value)
            case ast.Attribute(value=ast.Attribute(attr="dt") as accessor) if node.attr in operations.DATE_PROPERTIES:
                values = getattr(self._get_accessor(accessor), node.attr)
                return values if values.dtype == bool else values.astype(float)
            case ast.Attribute(value=ast.Attribute(value=column, attr="cat"), attr="codes"):
                if (levels := self._get_order(column)) is None:
                    raise ValueError("cat.codes needs a column that is an ordered categorical. For levels, use C().")
                return operations.compute_ranks(self.evaluate(column), levels)
        _reject_operation(describe_node(node))

    def _get_item(self, node: ast.Subscript) -> Any:
        require_constants("an index", index := self.evaluate(node.slice))
        if isinstance(node.value, ast.Attribute) and node.value.attr == "str":
            return self._get_accessor(node.value)[index]
        match self.evaluate(node.value), index:
            case Basis(is_matrix=True) as basis, [slice(start=None, stop=None, step=None), int(column_index)]:
                return as_column(list(basis.values())[column_index])
            case Basis(is_matrix=False) as basis, int(label):
                return as_column(basis[label])
        _reject_operation(describe_node(node))
