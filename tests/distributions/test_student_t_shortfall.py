import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from probreg.distributions import StudentT


@pytest.mark.parametrize("df", [4.0, [[4.0]], [4.0, 4.0, 4.0]])
@pytest.mark.parametrize("level", [0.99, [0.9, 0.95, 0.99], [[0.9], [0.99]]])
@pytest.mark.parametrize(("tail", "sign"), [("lower", -1), ("upper", 1)])
def test_expected_shortfall_of_rows_matches_closed_form(df, level, tail, sign):
    loc, scale, quantile = np.array([-1.0, 0.0, 3.0]), np.array([0.5, 1.0, 2.0]), stats.t.ppf(level, df)
    standard = stats.t.pdf(quantile, df) * (df + quantile**2) / 3 / np.subtract(1, level)
    actual = StudentT(df, loc, scale).expected_shortfall(level, tail=tail)
    assert_allclose(actual, sign * loc + scale * standard, rtol=1e-9, strict=True)
