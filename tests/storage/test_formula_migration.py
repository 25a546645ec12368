"""Formulas saved in format 1, against the predictions of the version that saved them.

Running this file with that version wrote the fixtures. They cannot be written with a later one.
"""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1_formulas"
FORMULAS = [
    "y ~ bs(x, df=5) + bs(z, 4, None, 2, False, None, None, 'clip')",
    "y ~ I(a + b) + I(x * (a + b)) + I(-a * z)",
    "y ~ exp(a):x + exp10(z / 4) + I(a ** b) + np.log1p(`car age`)",
    "y ~ I(center(log(z)) * scale(abs(x)) + np.sqrt(z) * standardize(x ** 2)) + bs(sqrt(I(z + 5)), knots=[2.6])",
    "y ~ scale(poly(x, 2)) + center(bs(z, df=4)) + cr(clip(`car age`, 2, 8), df=3)",
    "y ~ x + x**2 - z + I(where((x > 0) & ~a, z, -1.5)) + I(g == 'u') + C(g, Sum):z",
    "scale(y) ~ 0 + g:a",
]


def create_frame(row_count, scale):
    steps = np.arange(row_count)
    return pd.DataFrame(
        {
            "x": scale * np.sin(1.7 * steps),
            "z": 1 + scale * np.cos(0.9 * steps) ** 2 * 2,
            "car age": 1.0 + steps % 9,
            "a": steps % 2 == 0,
            "b": steps % 5 < 2,
            "g": np.array(["u", "v", "w"])[steps % 3],
            "y": np.sin(steps**2),
        }
    )


NEW_ROWS = create_frame(30, scale=3.0)


def write_fixtures():
    training = create_frame(120, scale=1.0).query("g != 'w' or not a")
    models = [pr.NormalRegressor(formula=formula).fit(training) for formula in FORMULAS]
    pr.save(models, FIXTURE_DIRECTORY / "models.probreg")
    predictions = [model.predict(NEW_ROWS) for model in models]
    np.savez(FIXTURE_DIRECTORY / "expected.npz", predictions=predictions, response_score=models[-1].score(NEW_ROWS))


@pytest.fixture(scope="module")
def models():
    return pr.load(FIXTURE_DIRECTORY / "models.probreg")


@pytest.fixture(scope="module")
def expected():
    with np.load(FIXTURE_DIRECTORY / "expected.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("index", range(len(FORMULAS)), ids=FORMULAS)
def test_load_format_1_formula_predicts_as_when_saved(models, expected, index, tmp_path):
    predictions = models[index].predict(NEW_ROWS)
    assert_allclose(predictions, expected["predictions"][index], rtol=1e-12, atol=1e-13)
    pr.save(models[index], tmp_path / "model")
    assert_array_equal(pr.load(tmp_path / "model").predict(NEW_ROWS), predictions)


def test_load_format_1_response_keeps_its_scale(models, expected):
    assert_allclose(models[-1].score(NEW_ROWS), expected["response_score"], rtol=1e-12)


def test_load_format_1_term_with_code_raises(tmp_path):
    with (
        zipfile.ZipFile(FIXTURE_DIRECTORY / "models.probreg") as source,
        zipfile.ZipFile(tmp_path / "model", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b'"name": "I(a + b)"', b'"name": "a.to_csv(b) @ a"'))
    with pytest.raises(ValueError, match="would run code"):
        pr.load(tmp_path / "model")


if __name__ == "__main__":
    write_fixtures()
