"""The spellings of smooths and grouped effects, and the errors for those that are invalid."""

import re

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg._formula.encoding import fit_encoder
from probreg._formula.formulas import parse_formula

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {name: RNG.normal(size=60) for name in ("y", "x", "z", "car age")}
    | {"g": RNG.choice(list("abc"), 60), "h": RNG.integers(4, size=60), "flag": RNG.integers(2, size=60), "one": 1}
)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("s( x ,k = 5)", ["s(x)"]),
        ("s(x, 5, 'ps')", ["s(x)"]),
        ("s(x, bs='ps', by=None)", ["s(x)"]),
        ("s(`car age`) + s(log(1 + x^2), by=g)", ["s(car age)", "s(log(1 + x ** 2), by=g)"]),
        ('s(Q("car age"))', ["s(car age)"]),
        ("s(x) + s(x)", ["s(x)"]),
        ("s(x) + s(z) - s(z)", ["s(x)"]),
        ("s(x) + s(x, basis='cc', bounds=(0, 2 * np.pi))", ["s(x)", "s(x, basis='cc', bounds=(0, 2 * np.pi))"]),
        ("te(x, z, k=(3, 4)) + ti(x, h)", ["te(x, z)", "ti(x, h)"]),
        ("x + (1 | g)", ["re(g)"]),
        ("(1 + x|g) + I((x > 0) | (z > 0))", ["re(g, x)"]),
        ("(x + log(z^2) | g) + (1|h)", ["re(g, x, log(z ** 2))", "re(h)"]),
        ("(1 | g/h)", ["re(g)", "re(g:h)"]),
        ("re(g/h/flag, x)", ["re(g, x)", "re(g:h, x)", "re(g:h:flag, x)"]),
        ("re(g:h) + re(h // 2)", ["re(g:h)", "re(h // 2)"]),
        ('s(g, bs="re")', ["re(g)"]),
        ("fe(g, h) + fe(g^flag) + fe(g)", ["fe(g, h)", "fe(g, flag)", "fe(g)"]),
    ],
)
def test_parse_formula_names_terms(formula, expected):
    assert [term.name for term in parse_formula(f"y ~ {formula}").additive_terms] == expected


def test_dot_omits_smoothed_columns_and_groups():
    parsed = parse_formula("y ~ . + s(x, by=g) + re(h, z)", ["y", "x", "z", "g", "h"])
    assert [variable.name for variable in parsed.variables] == ["z", "g"]


def test_columns_may_have_the_names_of_terms():
    parsed = parse_formula("y ~ s + re + s(te)")
    assert ([variable.name for variable in parsed.variables], parsed.additive_terms[0].name) == (["s", "re"], "s(te)")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | g + g^h", "y ~ x + fe(g) + fe(g, h)"),
        ("y ~ (x || g)", "Write re(g, x)"),
        ("y ~ (0 + x | g)", "Write re(g, x)"),
        ("y ~ (x - 1 | g)", "Write re(g, x)"),
        ("y ~ (x * z | g)", "List each slope"),
        ("y ~ s(x, g, bs='re')", "Write re(group, x)"),
        ("y ~ s(x, bs='tp')", 'basis must be "cr"'),
        ("y ~ s(x, z)", "Write te(x, z)"),
        ("y ~ te(x, z, k=c(4, 4))", "Write a list"),
        ("y ~ te(x, z, k=(4, 4, 4))", "k has 3 entries"),
        ("y ~ te(x, z, h, `car age`)", "the limit is 3"),
        ("y ~ te(x, x)", "has x twice"),
        ("y ~ te(x, z, k=100, basis='ps')", "te(x, z) needs 10,000 spline columns"),
        ("y ~ pb(x)", "Write s(x)"),
        ("y ~ s(x, df=4)", "unknown option df"),
        ("y ~ s(x, 5, k=6)", "option k twice"),
        ("y ~ s(x, k=2)", "k must be an integer from 3"),
        ("y ~ s(x, k=4.5)", "k must be an integer"),
        ("y ~ s(x, basis=ps)", "basis must be a number, quoted text"),
        ("y ~ s(x, bounds=(1, 0))", "bounds must be (lower, upper)"),
        ("y ~ s(x, monotone=True)", 'monotone must be "increasing"'),
        ("y ~ s(x, basis='cc', monotone='increasing')", "cannot be monotone"),
        ("y ~ x + s(x, monotone='increasing')", "s(x) contains the linear term x"),
        ("y ~ s()", "names no column"),
        ("y ~ s(3)", "3 is a constant"),
        ("y ~ s(missing)", "lacks column 'missing'"),
        ("y ~ s(y)", "on both sides"),
        ("s(y) ~ x", "on its left side"),
        ("y ~ s(g)", "Write re(g)"),
        ("y ~ s(poly(x, 2))", "has several columns"),
        ("y ~ s(log(x))", "'log(x)' in the term s(log(x)) contains NaN in row"),
        ("y ~ s(flag)", "s(flag) needs at least 3 distinct values of flag, which has 2"),
        ("y ~ te(x, one)", "te(x, one) needs at least 3"),
        ("y ~ s(x) * g", "Write s(x, by=g)"),
        ("y ~ log(s(x))", "a term of its own"),
        ("y ~ s(x) + s(x, k=5)", "s(x, k=5) repeats s(x)"),
        ("y ~ te(x, z) + ti(z, x)", "ti(z, x) repeats te(x, z)"),
        ("y ~ re(g) + re(g, x)", "re(g, x) repeats re(g)"),
        ("y ~ fe(g, h) + re(h:g)", "re(h:g) repeats fe(g, h)"),
        ("y ~ C(h) + re(h)", "re(h) repeats the factor C(h)"),
        ("y ~ re(one)", "re(one) has one level"),
        ("y ~ fe(g + h)", "Write fe(a) + fe(b)"),
        ("y ~ re(g, k=3)", "re takes none"),
    ],
)
def test_invalid_term_raises_with_its_name_or_our_spelling(formula, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        fit_encoder(FRAME, "design", formula=formula, allows_additive_terms=True)


@pytest.mark.parametrize(
    "name", ["NormalRegressor", "StudentTRegressor", "BayesianRegressor", "TreeRegressor", "NeuralRegressor"]
)
@pytest.mark.parametrize("term", ["s(x)", "re(g)", "fe(g)"])
def test_other_estimators_name_those_that_fit_the_term(name, term):
    with pytest.raises(ValueError, match=re.escape(term) + ".*GLMRegressor"):
        getattr(pr, name)(formula=f"y ~ z + {term}").fit(FRAME)
