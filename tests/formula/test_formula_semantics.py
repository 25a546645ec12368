"""What the operators, names and functions of a formula mean, against values computed with NumPy."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import probreg as pr
from probreg._formula.encoding import fit_encoder

ROW_COUNT = 60
rng = np.random.default_rng(0)
x, z, y = rng.normal(size=ROW_COUNT), rng.uniform(1, 9, ROW_COUNT), rng.normal(size=ROW_COUNT)
a, b = rng.random((2, ROW_COUNT)) < 0.5
k, rank = rng.integers(1, 4, ROW_COUNT), rng.integers(0, 3, ROW_COUNT)
g = rng.choice(["ab-1", "ac-2", "bd-1"], ROW_COUNT)
SIZES = ["small", "medium", "large"]
days = pd.date_range("2020-01-20", periods=ROW_COUNT, freq="31h")
FRAME = pd.DataFrame(
    {"x": x, "z": z, "y": y, "a": a, "b": b, "k": k, "g": g, "day": days, "start": days[0]}
    | {"size": pd.Categorical.from_codes(rank, SIZES, ordered=True), "unordered": pd.Categorical(g)}
)
ROW_WISE_TERMS = {
    "I(a + b + a)": 2.0 * a + b,
    "I(a - b)": 1.0 * a - b,
    "I(-a)": -1.0 * a,
    "I(x * (a + b))": x * (1.0 * a + b),
    "np.add(a, b)": 1.0 * a + b,
    "I(a.add(b))": 1.0 * a + b,
    "exp(a)": np.exp(1.0 * a),
    "I(a * b)": a & b,
    "I(a | ~b)": a | ~b,
    "I((k - 1).clip(0, 1) & a)": (k > 1) & a,
    "I((a & b) == False)": ~(a & b),
    "I(1 + x^2 * 3)": 1 + 3 * x**2,
    "I(-z^-1)": -1 / z,
    "exp10(x)": 10**x,
    "I(2 < z <= 5)": (z > 2) & (z <= 5),
    "I(z.between(2, 5))": (z >= 2) & (z <= 5),
    "I(k.between(1, 3, inclusive='neither'))": k == 2,
    "I(k.ge(2))": k >= 2,
    "I(a.astype(int))": a,
    "I(z.astype('int'))": np.floor(z),
    "I(k.astype(str) == '2')": k == 2,
    "I(k == '2')": k == 2,
    "I(k.isin([1, 3]))": k != 2,
    "np.isin(g, ['ab-1'])": g == "ab-1",
    "I(g.map({'ab-1': 1, 'ac-2': 5, 'bd-1': 1}))": np.where(g == "ac-2", 5, 1),
    "I(k.replace({1: 7}))": np.where(k == 1, 7, k),
    "I(z.apply(np.log))": np.log(z),
    "I(x.abs().round(1))": np.abs(x).round(1),
    "I(x.clip(upper=z - 2))": np.minimum(x, z - 2),
    "I(x.where(a, z))": np.where(a, x, z),
    "I(log(x).fillna(0))": np.log(np.where(x > 0, x, 1)),
    "I(x.values * np.pi)": x * np.pi,
    "np.clip(x, a_min=0, a_max=np.inf)": np.maximum(x, 0),
    "np.digitize(z, np.arange(2, 8, 2))": np.digitize(z, [2, 4, 6]),
    "np.interp(z, [1, 9], [0, 1])": (z - 1) / 8,
    "np.select([a, b], [x, z], 3)": np.select([a, b], [x, z], 3),
    "I(poly(x, 2, raw=True)[:, 1])": x**2,
    "I(g.str.startswith(('ab', 'bd')))": g != "ac-2",
    "I(g.str[0] == 'a')": g != "bd-1",
    "I(g.str.split('-').str[1].astype(int))": np.where(g == "ac-2", 2, 1),
    "I(g + '!' == 'ab-1!')": g == "ab-1",
    "I(x * (g == unordered))": x,
    "I(day.dt.month)": days.month,
    "I((day - start).dt.days)": np.arange(ROW_COUNT) * 31 // 24,
    "I(day >= '2020-02-01')": days >= "2020-02-01",
    "I(size > 'small')": rank > 0,
    "I('large' > size)": rank < 2,
    "I(size.between('medium', 'large'))": rank > 0,
    "np.greater(size, 'small')": rank > 0,
    "np.sum([a, b, x], axis=0)": 1.0 * a + b + x,
    "I(size.cat.codes)": rank,
    "scale(z, center=z.median(), scale=False)": z - np.median(z),
}


def encode_formula(formula, frame=FRAME):
    encoder, features = fit_encoder(frame, "dense", formula=formula)
    return encoder, np.asarray(features)


@pytest.mark.parametrize("term", ROW_WISE_TERMS)
def test_term_row_wise_has_expected_value_in_any_batch(term):
    encoder, features = encode_formula(term)
    assert_allclose(features[:, 0], np.asarray(ROW_WISE_TERMS[term], float), rtol=1e-14)
    undeclared = pl.from_pandas(FRAME.astype({"size": str, "unordered": str}))
    for rows in (slice(7, 8), slice(20, 23), slice(0, 0)):
        assert_allclose(encoder.transform(FRAME[rows]), features[rows], rtol=1e-14)
        assert_allclose(encoder.transform(undeclared[rows]), features[rows], rtol=1e-14)


@pytest.mark.parametrize(
    "term",
    [
        *(f"I(z - z.{name}())" for name in ("min", "mean", "cumsum", "cummax", "shift", "diff", "rank", "ffill")),
        *(f"I(z - np.{name}(z))" for name in ("max", "cumsum", "sort", "flip", "gradient", "add.accumulate")),
        "I(z.ewm(span=3).mean())",
        "I(z.rolling(2, min_periods=1).mean())",
        "I(z.groupby(g).transform('mean'))",
        "I(z - z[0])",
        "I(z - z.iloc[0])",
        "I(z - z.values[0])",
        "I(z[::-1])",
        "I(z + np.arange(60))",
        "I(z + np.random.rand(60))",
        "I(z * (z @ z))",
        "I(z * np.vecdot(z, z))",
        "I(z / len(z))",
        "I(k.isin(z))",
        "I(k.map(z))",
        "I(z.apply('cumsum'))",
        "I(z.apply(lambda z: z))",
        "I(log(x).fillna(0, limit=1))",
        "I(g.str.cat() == g)",
        "I(g.astype('category').cat.codes)",
        "np.interp(z, z, x)",
        "np.digitize(z, z)",
        "scale(z, center=x)",
        "center(z - z.min())",
        "I(poly(z, 2)[0])",
        "lag(z)",
    ],
)
@pytest.mark.parametrize("template", ["y ~ {}", "{} ~ y"])
def test_fit_term_that_depends_on_other_rows_raises(template, term):
    with pytest.raises(ValueError, match="The formula's term"):
        pr.NormalRegressor(formula=template.format(term)).fit(FRAME)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ x + z^3", r"I\(z\*\*3\)"),
        ("y ~ x / log(z)**0.5", r"I\(log\(z\)\*\*0.5\)"),
        ("y^2 ~ x", r"I\(y\*\*2\)"),
        ("y ~ x * x", r"I\(x\*\*2\)"),
        ("y ~ z:x:x", r"I\(x\*\*2\)"),
        ("y - z ~ x", r"I\(a - z\)"),
        ("y - 1 ~ x", r"I\(a - 1\)"),
        ("y ~ x - z", r"I\(a - z\)"),
        ("y ~ . - dya", "lacks column 'dya'"),
        ("y ~ (x + z)**100", "limit"),
        ("y ~ x z", "between `x` and `z`"),
        ("y ~ I(a ^ b)", "a != b"),
        ("y ~ I(x > 0 & a)", "in parentheses"),
        ("y ~ I(a & x > 0)", "in parentheses"),
        ("y ~ I(a and b)", "Use &"),
        ("y ~ I(k & a)", "take booleans"),
        ("y ~ log(z, 2)", r"log\(x\) / log\(base\)"),
        ("y ~ maximum(x, z, y)", "takes 2"),
        ("y ~ I(g > 'ab')", "ordered categorical"),
        ("y ~ I(unordered > 'ab-1')", "ordered categorical"),
        ("y ~ I(size > 'huge')", "'huge' is not among"),
        ("y ~ I(k == 'two')", "with the text 'two'"),
        ("y ~ I(g * 2)", "operand is text"),
        ("y ~ np.maximum(size, 'medium')", "operand is text"),
        ("y ~ I(size.clip('small', 'medium'))", "operand is text"),
        ("y ~ x + (1 | g)", "random effect"),
        ("y ~ factor(k)", r"C\(x\)"),
        ("y ~ as.factor(k)", r"C\(x\)"),
        ("y ~ ifelse(a, x, z)", "where"),
        ("y ~ bs(z, knots=[5, 20])", "must lie between"),
        ("y ~ poly(x, 10 * 1000)", "past the limit"),
        ("log(x) ~ z", r"log\(x\).* contains NaN in row 1"),
    ],
)
def test_fit_misleading_formula_raises_with_hint(formula, message):
    with pytest.raises(ValueError, match=message):
        pr.NormalRegressor(formula=formula).fit(FRAME)


@pytest.mark.parametrize("formula", ["(x + z)**2", "(x + z)^2", ".^2", "x * z", "(x + z) * (x + z)", "x + z / x"])
def test_formula_power_of_sum_crosses_terms(formula):
    assert_allclose(encode_formula(formula, FRAME[["x", "z"]])[1], np.column_stack([x, z, x * z]))


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, lambda frame: pl.from_pandas(frame).cast(pl.Enum(SIZES))])
def test_comparison_ordered_categorical_uses_training_order(convert):
    encoder, features = encode_formula("I(size >= 'medium')", convert(FRAME[["size"]]))
    assert_allclose(features[:, 0], rank >= 1)
    reversed_order = pd.DataFrame({"size": pd.Categorical(SIZES, SIZES[::-1], ordered=True)})
    assert_allclose(np.ravel(encoder.transform(reversed_order)), [0, 1, 1])


def test_date_accessor_other_time_zone_uses_training_zone():
    frame = pd.DataFrame({"time": days.tz_localize("Asia/Tokyo")})
    encoder, features = encode_formula("I(time.dt.hour)", frame)
    assert_allclose(features[:, 0], days.hour)
    assert_allclose(encoder.transform(pl.from_pandas(frame.assign(time=frame["time"].dt.tz_convert("UTC")))), features)


def test_date_difference_across_time_zones_is_elapsed_time():
    start = days.tz_localize("UTC")
    frame = pd.DataFrame({"start": start, "end": (start + pd.to_timedelta(k, "h")).tz_convert("Europe/Paris")})
    assert_allclose(encode_formula("I((end - start).dt.total_seconds())", frame)[1][:, 0], 3600 * k)


def test_date_accessor_reads_python_dates():
    assert_allclose(encode_formula("I(day.dt.day)", pd.DataFrame({"day": days.date}))[1][:, 0], days.day)


@pytest.mark.parametrize("term", ["log(power)", "I(power)", "I(I(power))", "{power}", "I(power):C(power)"])
def test_term_numbers_as_text_raises_with_value(term):
    with pytest.raises(ValueError, match=r"'power' holds numbers as text, such as '\?'"):
        encode_formula(term, pd.DataFrame({"power": ["?", *z.astype(str)]}))


def test_identity_of_categorical_numbers_gives_levels():
    encoder, _ = encode_formula("I(price)", pd.DataFrame({"price": pd.Categorical(["$1", "$2"])}))
    assert encoder.names == ("I(price)[$2]",)


@pytest.mark.parametrize(
    "name", ["Treatment", "Sum", "np", "contr", "C", "I", "log", "int", "Petal.Width", "age.cat", "np.rate", "yield"]
)
def test_column_named_like_builtin_is_read_as_column(name, tmp_path):
    frame = pd.DataFrame({name: k, "y": y})
    for formula, expected in {
        name: k[:, None],
        f"np.log({name})": np.log(k)[:, None],
        f"C({name}, Treatment)": k[:, None] == [2, 3],
        f"C({name}, contr.sum)": (k[:, None] == [1, 2]) - 1.0 * (k[:, None] == 3),
    }.items():
        assert_allclose(encode_formula(formula, frame)[1], expected)
    model = pr.NormalRegressor(formula=f"log({name}) ~ .").fit(frame)
    assert model.feature_names_ == ["y"]
    pr.save(model, tmp_path / "model")
    assert pr.load(tmp_path / "model").score(frame) == model.score(frame)


@pytest.mark.parametrize("formula", [".", "`0` + `1` + `2`", "1 + `0` + Q('1') + I(`2`)"])
def test_column_named_one_is_not_intercept(formula):
    columns = np.column_stack([x, z, y])
    encoder, features = encode_formula(formula, pd.DataFrame(columns))
    assert encoder.intercept
    assert_allclose(features, columns)


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
@pytest.mark.parametrize("include_intercept", [False, True])
def test_bs_past_bounds_follows_tangent(degree, include_intercept):
    options = f"knots=[6, 3], degree={degree}, include_intercept={include_intercept}, lower_bound=1, upper_bound=9"
    encoder, _ = encode_formula(f"0 + bs(z, {options})")
    spline = BSpline(np.pad([1.0, 3, 6, 9], degree, "edge"), np.eye(degree + 3), degree)
    points = np.array([-20, 0.5, 1, 4, 9, 9.5, 40])
    clipped = points.clip(1, 9)
    expected = spline(clipped) + (points - clipped)[:, None] * spline(clipped, nu=1)
    assert_allclose(encoder.transform(pd.DataFrame({"z": points})), expected[:, 1 - include_intercept :], atol=1e-12)


def test_bs_knots_tied_with_bound_extrapolates_linearly():
    frame = pd.DataFrame({"z": np.r_[np.zeros(50), z]})
    encoder, basis = encode_formula("0 + bs(z, df=7, include_intercept=True)", frame)
    coefficients = np.linalg.lstsq(basis, 2 * frame["z"] + 1)[0]
    assert_allclose(np.asarray(encoder.transform(pd.DataFrame({"z": [-5, 30]}))) @ coefficients, [-9, 61])


@pytest.mark.parametrize(
    ("term", "column_count"),
    [
        ("bs(z, knots=[3, 6], {})", 5),
        ("bs(z, knots=[3, 6], include_intercept=True, {})", 5),
        ("bs(z, knots=[3, 6], include_intercept=True, extrapolation='zero', {})", 6),
        ("cr(z, knots=[3, 6], {})", 3),
        ("cc(z, knots=[3, 6], {})", 2),
    ],
)
def test_spline_column_count_does_not_depend_on_rows(term, column_count):
    formula = term.format("lower_bound=1, upper_bound=9")
    for frame in FRAME, FRAME[z > 7], FRAME[:1]:
        assert encode_formula(formula, frame)[1].shape[1] == column_count


def test_coding_too_many_levels_raises_before_allocation():
    frame = pd.DataFrame({"id": np.arange(300_000)})
    for coding in "contr.sum", "contr.poly", "contr.treatment(5)":
        with pytest.raises(ValueError, match="identifier"):
            encode_formula(f"C(id, {coding})", frame)


def test_find_feature_indices_basis_and_interaction_are_included():
    encoder, _ = encode_formula("x + bs(z, df=4) + a + a:log(z)")
    assert encoder.find_feature_indices("z") == [1, 2, 3, 4, 6, 7]
    assert encoder.find_feature_indices("bs(z, df=4)") == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + y", "output y on both sides"),
        ("log(z) ~ x:log(z)", r"output log\(z\) on both sides"),
        ("y ~ 2 * x", r"I\(x \* 2\)"),
        ("y / 1000 ~ x", r"I\(x / 2\)"),
        ("y ~ scale(day)", "scale needs numbers, not times"),
        ("y ~ cr(day, df=3)", "cr needs numbers, not times"),
    ],
)
def test_fit_misused_term_names_cause(formula, message):
    with pytest.raises(ValueError, match=message):
        pr.NormalRegressor(formula=formula).fit(FRAME)


def test_fit_removal_of_absent_interaction_has_no_effect():
    assert pr.NormalRegressor(formula="y ~ x + z - x:z").fit(FRAME).feature_names_ == ["x", "z"]
