import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import probreg as pr
from probreg.inference import infer

RNG = np.random.default_rng(0)
X, SIZE, WEIGHTS = RNG.normal(size=(200, 2)), RNG.integers(1, 5, 200), RNG.uniform(1, 3, 200)
COUNTS = RNG.binomial(SIZE, 0.3)


@pytest.mark.parametrize(
    ("family", "y", "name"),
    [("poisson", COUNTS, "exposure"), ("poisson", COUNTS, "offset"), ("binomial", COUNTS / SIZE, "trials")],
)
def test_robust_errors_with_omitted_row_input_raise(family, y, name):
    fit = pr.fit_glm(X, y, family=family, **{name: SIZE})
    with pytest.raises(ValueError, match=f"{name}="):
        infer(fit, X, y, cov_type="HC1")


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize("weight_type", ["frequency", "relative"])
def test_robust_errors_of_proportions_without_trials_equal_one_trial(link, alpha, weight_type):
    data = {"X": X, "y": COUNTS / SIZE, "sample_weight": WEIGHTS, "weight_type": weight_type}
    fit = pr.fit_glm(**data, family="binomial", link=link, alpha=alpha)
    assert_allclose(
        infer(fit, **data, cov_type="HC0").std_errors, infer(fit, **data, cov_type="HC0", trials=1).std_errors
    )


def test_robust_errors_of_fractional_logit_equal_statsmodels():
    reference = sm.GLM(COUNTS / SIZE, sm.add_constant(X), sm.families.Binomial()).fit(cov_type="HC0", tol=1e-12)
    fit = pr.fit_glm(X, COUNTS / SIZE, family="binomial")
    assert_allclose(infer(fit, X, COUNTS / SIZE, cov_type="HC0").std_errors, reference.bse, rtol=2e-6)
