"""Split calls such as ``s(x, k=20)`` and ``re(a/b, x)`` into their arguments, and translate R's ``(x | g)``.

The arguments are split as text, because ``a:b`` is not a Python expression.
"""

import itertools
import re
from dataclasses import dataclass

from probreg._formula.expression_syntax import format_expression, get_column_name, parse_expression
from probreg._formula.variables import Variable

SMOOTH_FUNCTIONS = ("s", "te", "ti")
GROUP_FUNCTIONS = ("re", "fe")

_CALL = re.compile(rf"({'|'.join(SMOOTH_FUNCTIONS + GROUP_FUNCTIONS)})\(_*\)")
_QUOTED_TEXT = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`""")
_KEYWORD_ARGUMENT = re.compile(r"([\w.]+)\s*=(?!=)(.*)", re.DOTALL)
_PARENTHESIZED_GROUP = re.compile(r"(?<![\w.)\]])\(_*\)")


@dataclass(frozen=True)
class TermCall:
    """One call, with its arguments as unevaluated expressions. A group's factors are not among the `arguments`."""

    function: str
    group: tuple[str, ...]
    arguments: tuple[str, ...]
    options: tuple[tuple[str, str], ...]

    @property
    def expressions(self) -> list[str]:
        return [*self.group, *self.arguments, *(value for _, value in self.options)]

    @property
    def text(self) -> str:
        """The call with standard spacing."""
        group = [create_variable(factor).name for factor in self.group]
        parts = group if self.function == "fe" else [":".join(group)] * bool(group)
        parts += [create_variable(argument).name for argument in self.arguments]
        parts += [f"{name}={create_variable(value).name}" for name, value in self.options]
        return f"{self.function}({', '.join(parts)})"


def create_variable(expression: str) -> Variable:
    column = get_column_name(parse_expression(expression).tree)
    return Variable(format_expression(expression), True) if column is None else Variable(column)


def _mask_nested_text(text: str) -> str:
    """Return the text with an underscore for each character that is quoted or inside brackets."""
    depth, characters = 0, []
    for character in _QUOTED_TEXT.sub(lambda match: "_" * len(match[0]), text):
        depth -= character in ")]}"
        characters.append("_" if depth > 0 else character)
        depth += character in "([{"
    return "".join(characters)


def _split_top_level(text: str, separator_pattern: str) -> list[str]:
    spans = [(0, 0), *(match.span() for match in re.finditer(separator_pattern, _mask_nested_text(text)))]
    bounds = itertools.pairwise([*spans, (len(text), len(text))])
    return [text[previous[1] : following[0]].strip() for previous, following in bounds]


def parse_term_calls(text: str) -> list[TermCall]:
    """Return the calls that an expression stands for: none for an ordinary one, and several for nested groups."""
    text = text.strip()
    if (match := _CALL.fullmatch(_mask_nested_text(text))) is None:
        return []
    function, arguments, options = match[1], [], {}
    for part in filter(None, _split_top_level(text[len(function) + 1 : -1], ",")):
        if (keyword := _KEYWORD_ARGUMENT.fullmatch(part)) is None:
            arguments.append(part)
            continue
        name = "basis" if keyword[1] == "bs" else keyword[1]
        if name in options:
            raise ValueError(f"The term {text} has the option {name} twice. Remove one.")
        options[name] = keyword[2].strip()
    if not arguments:
        raise ValueError(f"The term {text} names no column. Write, for example, {function}(x).")
    if function == "s" and options.get("basis") in ('"re"', "'re'"):
        if len(arguments) > 1 or len(options) > 1:
            raise ValueError(f"The term {text} is mgcv's random slope. Write re(group, x), which has an intercept too.")
        function, options = "re", {}
    if function in SMOOTH_FUNCTIONS:
        return [TermCall(function, (), tuple(arguments), tuple(options.items()))]
    if options:
        usage = "re(group) or re(group, x)" if function == "re" else "fe(a) or fe(a, b)"
        raise ValueError(
            f"The term {text} has the option {next(iter(options))}, and {function} takes none. Write {usage}."
        )
    group, slopes = (":".join(arguments), ()) if function == "fe" else (arguments[0], tuple(arguments[1:]))
    return [TermCall(function, factors, slopes, ()) for factors in _expand_nested_groups(function, group)]


def _expand_nested_groups(function: str, group: str) -> list[tuple[str, ...]]:
    """Return the factors of each group: ``a/b`` is ``a`` and ``a:b``."""
    if len(parts := _split_top_level(group, r"[+*|]")) > 1:
        raise ValueError(
            f"The term {function}({group}) has an operator between its groups. Write {function}(a) + {function}(b) for "
            f"crossed groups, {function}(a:b) for their combinations, and {function}(a/b) for b nested in a."
        )
    parts = _split_top_level(group, r"(?<!/)/(?!/)")
    return list(itertools.accumulate(tuple(_split_top_level(part, "[:^]")) for part in parts))


def translate_bars(formula: str) -> str:
    """Return the formula with ``re(g, x)`` for lme4's ``(x | g)``, or raise for any other use of a bar."""
    if "|" not in formula:
        return formula
    for match in reversed(list(_PARENTHESIZED_GROUP.finditer(_mask_nested_text(formula)))):
        start, stop = match.span()
        formula = formula[:start] + _translate_random_effect(formula[start:stop]) + formula[stop:]
    first, *others = _split_top_level(formula, r"\|")
    if others:
        factors = (", ".join(_split_top_level(factor, r"\^")) for factor in _split_top_level(others[0], r"\+"))
        raise ValueError(
            f"The formula {formula!r} has several parts. For fixed effects, write "
            f"'{' + '.join([first, *(f'fe({factor})' for factor in factors)])}'. For the terms of another parameter, "
            "give DistributionalRegressor a dict of formulas."
        )
    return formula


def _translate_random_effect(text: str) -> str:
    effects, *others = _split_top_level(text[1:-1], r"\|")
    if not others:
        return text
    slopes = [slope for slope in _split_top_level(effects, r"[+-]") if slope not in ("", "0", "1")]
    translation = f"re({', '.join([others[-1], *slopes])})"
    if len(others) > 1 or re.search(r"-|(^|\+)\s*0\s*($|\+)", _mask_nested_text(effects)):
        raise ValueError(
            f"The random effect {text} has uncorrelated slopes or no intercept, which are not supported. Write "
            f"{translation}, which estimates an intercept, the slopes and their correlations."
        )
    if re.search(r"[*:/^]", _mask_nested_text(effects)):
        raise ValueError(f"The random effect {text} has an interaction. List each slope, as in re(g, x, z, I(x * z)).")
    return translation
