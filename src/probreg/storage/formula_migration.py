"""Rewrite the expressions in a format-1 file so that they compute what they did when it was saved.

In format 1, operators and functions had the meaning that pandas and NumPy give them (``a + b`` of booleans was a
logical or), ``exp10(x)`` was ``x ** 10``, `bs` continued its outer polynomials, and states had other keys.
"""

import ast
import copy
from typing import Any

from probreg._formula.expression_syntax import FORMAT_1_FUNCTIONS, get_dotted_name, is_safe, parse_expression
from probreg._formula.interpreter import OPERATOR_NAMES

_EXTRAPOLATION_INDEX = 7  # among the arguments of bs


def migrate_variable(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the current fields of a format-1 `Variable`. Its expression is parsed, and not evaluated."""
    if not fields["is_expression"] or not is_safe(fields["name"]):
        return fields  # loading rejects an unsafe expression, and names its cause
    parsed = parse_expression(fields["name"])
    tree, state_keys = copy.deepcopy((parsed.tree, parsed.state_keys))
    migration = _ExpressionMigration()
    expression = ast.unparse(migration.visit(tree))
    state = {
        state_keys[call]: fields["state"].get(str(index), {})
        for index, call in enumerate(migration.named_calls, start=1)
        if call in state_keys
    }
    return fields | {"migrated_expression": expression, "state": state}


def _create_call(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name("format_1"), name), list(args))


class _ExpressionMigration(ast.NodeTransformer):
    def __init__(self) -> None:
        # Format 1 numbered the calls of undotted names in post-order, and a call's number was the key of its state.
        self.named_calls: list[ast.Call] = []

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = str(get_dotted_name(node.func))
        if "." not in name:
            self.named_calls.append(node)
        if name == "exp10":
            return _create_call("power", *node.args, *(option.value for option in node.keywords), ast.Constant(10))
        if name.removeprefix("np.") in FORMAT_1_FUNCTIONS:
            node.func = _create_call(name.removeprefix("np.")).func
        has_extrapolation = any(option.arg == "extrapolation" for option in node.keywords)
        if name == "bs" and len(node.args) <= _EXTRAPOLATION_INDEX and not has_extrapolation:
            node.keywords.append(ast.keyword("extrapolation", ast.Constant("extend")))
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return _create_call(OPERATOR_NAMES.get(type(node.op), "not_"), self.visit(node.operand))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return _create_call(OPERATOR_NAMES[type(node.op)], self.visit(node.left), self.visit(node.right))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        # A chain of comparisons could hold only constants before its last operand.
        return node if node.ops[1:] else _create_call(OPERATOR_NAMES[type(node.ops[0])], node.left, *node.comparators)
