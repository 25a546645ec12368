"""Out-of-sample calibration of models with smooths and grouped effects, for known and for new levels."""

import numpy as np
import pandas as pd
import pytest

import probreg as pr

TEST_ROW_COUNT = 300
TOTAL_ROW_COUNT = 2400
SMOOTH_FORMULA = "y ~ s(x) + s(z)"
SAMPLERS = {
    "normal": lambda rng, predictor, frame: rng.normal(predictor, 0.5),
    "poisson": lambda rng, predictor, frame: rng.poisson(np.exp(predictor)),
    "gamma": lambda rng, predictor, frame: rng.gamma(5, np.exp(predictor) / 5),
    "location_scale": lambda rng, predictor, frame: rng.normal(predictor, 0.5 * np.exp(0.5 * np.sin(5 * frame["z"]))),
}
# The term, and the numbers of training rows and of groups.
DESIGNS = {
    "smooths": ("", 80, 1),
    "intercepts": (" + re(group)", 120, 30),
    "slopes": (" + re(group, z)", 240, 30),
    "many_intercepts": (" + re(group)", 800, 270),
    "fixed_effects": (" + fe(group)", 160, 32),
}
CASES = [
    *(("normal", design) for design in DESIGNS),
    *(("poisson", design) for design in ("smooths", "slopes", "many_intercepts", "fixed_effects")),
    *(("gamma", design) for design in ("smooths", "intercepts", "fixed_effects")),
    *(("location_scale", design) for design in ("smooths", "intercepts")),
]


def simulate_rows(rng, family, design):
    """Return the training rows, new rows of the same groups, and one row of each of several new groups."""
    term, row_count, group_count = DESIGNS[design]
    known_count = row_count + TEST_ROW_COUNT
    groups = np.r_[np.arange(known_count) % group_count, group_count + np.arange(TEST_ROW_COUNT)]
    frame = pd.DataFrame({"group": groups} | {name: rng.uniform(size=len(groups)) for name in ("x", "z")})
    intercepts, slopes = rng.normal(0, 0.5, (2, groups.max() + 1))[:, groups]
    predictor = 2 + 0.7 * np.sin(6 * frame["x"]) + frame["z"] ** 2
    predictor += bool(term) * intercepts + (design == "slopes") * slopes * frame["z"]
    frame["y"] = SAMPLERS[family](rng, predictor, frame)
    return frame[:row_count], frame[row_count:known_count], frame[known_count:]


@pytest.mark.parametrize(("family", "design"), CASES)
def test_default_prediction_is_calibrated(family, design):
    term, row_count, _ = DESIGNS[design]
    if family == "location_scale":
        model = pr.DistributionalRegressor(formula={"loc": SMOOTH_FORMULA + term, "scale": "~ s(z)"})
    else:
        model = pr.GLMRegressor(family, formula=SMOOTH_FORMULA + term)
    rng, pit_values = np.random.default_rng(row_count), []
    for _ in range(TOTAL_ROW_COUNT // row_count):
        train, known_levels, new_levels = simulate_rows(rng, family, design)
        model.fit(train)
        test_sets = [known_levels, new_levels] if "re(" in term else [known_levels]
        pit_values.append([model.predict_dist(rows).pit(rows["y"], rng=rng) for rows in test_sets])
    for values in np.swapaxes(pit_values, 0, 1):
        assert 0.865 <= np.mean(np.abs(values - 0.5) < 0.45) <= 0.935
        assert np.mean(values > 0.99) <= 0.03
