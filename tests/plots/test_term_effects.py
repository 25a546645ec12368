"""The values that the term plots draw."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr
from tests.estimators.additive.samples import simulate_frame

FRAME = simulate_frame().replace({"kind": {"c": r"$\unknown$"}})
FORMULA = "count ~ kind + s(x) + s(z, by=kind, k=4) + ti(x, w, k=3) + re(group)"


@pytest.fixture(scope="module")
def model():
    return pr.GLMRegressor("poisson", formula=FORMULA).fit(FRAME)


def draw_term(model, name, **options):
    return pr.plots.term(model, name, ax=Figure().add_subplot(), **options)


def test_term_draws_the_curve_and_band_of_predict_terms(model):
    ax = draw_term(model, "s(x)", coverage=0.8)
    grid, curve = ax.lines[0].get_data()
    estimate, std_error = model.predict_terms(FRAME[: len(grid)].assign(x=grid))["s(x)"]
    assert_allclose(grid[[0, -1]], [FRAME["x"].min(), FRAME["x"].max()])
    assert_allclose(curve, estimate)
    band = ax.collections[0].get_paths()[0].vertices[1 : len(grid) + 1, 1]
    assert_allclose(band, estimate - stats.norm.ppf(0.9) * std_error)


def test_term_draws_one_curve_for_each_level(model):
    grid, curve = draw_term(model, "s(z,by=kind)").lines[2].get_data()
    rows = FRAME[: len(grid)].assign(z=grid, kind="b")
    assert_allclose(curve, model.predict_terms(rows)["s(z, by=kind)"].estimate)


def test_term_draws_levels(model):
    assert_allclose(draw_term(model, "kind").lines[0].get_ydata(), [0, *model.coef_[:2]])
    effects = model.random_effects_["group"]["estimate"]
    assert_allclose(draw_term(model, "re(group)").lines[0].get_ydata(), np.sort(effects))


def test_terms_renders_every_term(model):
    figure = pr.plots.terms(model)
    figure.savefig(io.BytesIO(), dpi=30)
    plt.close(figure)
    assert len(figure.axes) == 6  # five terms and a color bar


def test_term_rejects_an_unknown_name(model):
    with pytest.raises(ValueError, match=r"named 's\(w\)'.*'s\(x\)'"):
        draw_term(model, "s(w)")
