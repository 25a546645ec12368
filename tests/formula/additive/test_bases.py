"""The spline bases and their penalties against SciPy's splines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from probreg._data.term_blocks import SplineMargin
from probreg._formula.additive.bases import build_basis, select_knots

KNOTS = np.array([2.0, 2.1, 3.0, 4.5, 5.0, 9.0, 12.0])


@pytest.mark.parametrize(("name", "boundary"), [("cr", "natural"), ("cc", "periodic")])
def test_cubic_basis_interpolates_and_penalizes_curvature(name, boundary):
    basis, points = build_basis(name, KNOTS, is_tensor_margin=False), np.linspace(2, 12, 20_001)
    at_knots = SplineMargin(KNOTS, KNOTS, name == "cc").evaluate() @ basis.splines
    expected = CubicSpline(KNOTS, at_knots, bc_type=boundary)
    assert_allclose(SplineMargin(points, KNOTS, name == "cc").evaluate() @ basis.splines, expected(points), atol=1e-10)
    curvature = expected(points, 2)
    penalty = np.trapezoid(curvature[:, :, None] * curvature[:, None, :], axis=0)
    assert_allclose(penalty / penalty.max(), np.diag(basis.penalty), atol=1e-5)


@pytest.mark.parametrize("name", ["cr", "ps"])
@pytest.mark.parametrize("is_tensor_margin", [False, True])
def test_unpenalized_functions_are_the_constant_and_the_line(name, is_tensor_margin):
    values = np.exp(np.linspace(-9, 9, 500))
    knots = select_knots(name, 12, values, None)
    basis = build_basis(name, knots, is_tensor_margin=is_tensor_margin)
    constant, line = (SplineMargin(values, knots).evaluate() @ basis.splines[:, :2]).T
    assert_allclose(constant, constant[0], rtol=1e-8)
    assert_allclose(line, np.polyval(np.polyfit(values, line, 1), values), atol=1e-8)
    assert (basis.penalty[:2] == 0).all()
    assert (basis.penalty[2:] > 0).all()


def test_select_knots_uses_each_value_of_a_short_column():
    assert_allclose(select_knots("cr", 10, np.array([1.0, 2, 4, 8]), None), [1, 2, 4, 8])


def test_select_knots_ends_at_the_bounds():
    assert_allclose(select_knots("cr", 3, np.arange(10.0), (2.5, 5.5)), [2.5, 4, 5.5])
