"""Invalid input raises a ValueError with its location and a hint. Degenerate input gives a fit or such an error."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest

import probreg as pr
from tests.properties.models import (
    CALLS,
    FUNCTIONS,
    MODELS,
    OUTPUTS,
    REPRESENTATIVE_MODELS,
    ROWS,
    X,
    compute_log_scores,
)

ONES = np.ones(ROWS)
ACCEPT_MISSING_FEATURES = ("tree", "boosted", "joint-t-missing")
# These keep the fits that succeed, and warn of the others.
SEPARATE = ("t-separate", "fit_glm-columns")


def inject_invalid_value(array, value):
    """Return a copy with the value in row 7, and in column 1 of a matrix."""
    if value is np.ma.masked:
        copy = np.ma.array(array, copy=True)
    else:
        copy = array.astype(float if isinstance(value, float) else object)
    copy[(7, 1)[: array.ndim]] = value
    return copy


def as_frame(array):
    return pd.DataFrame(array, columns=["a", "b", "c"])


BAD_FEATURES = {
    "infinity": (inject_invalid_value(X, -np.inf), r"infinity in row 7, column 1\. Fill it in"),
    "infinity in a frame": (as_frame(inject_invalid_value(X, np.inf)), r"infinity in row 7, column 'b'\. Fill it in"),
    "NaN": (inject_invalid_value(X, np.nan), r"NaN in row 7, column 1\. Fill it in"),
    "NaN under a mask": (inject_invalid_value(X, np.ma.masked), r"NaN in row 7, column 1\. Fill it in"),
    "text": (inject_invalid_value(X, "a"), r"'a' in row 7, column 1, which is not a number\. Convert"),
    "huge integer": (inject_invalid_value(X, 10**400), r"too large for float64 in row 7, column 1\. Rescale"),
    "complex": (X + 1j, "Complex data.*Convert"),
    "ragged": ([[1, 2, 3], [4]] * (ROWS // 2), "differ in length"),
    "three axes": (X[:, :, None], "rows x features"),
}
BAD_WEIGHTS = {
    "is -1.0 in row 7": inject_invalid_value(ONES, -1.0),
    "is nan in row 7": inject_invalid_value(ONES, np.nan),
    "is inf in row 7": inject_invalid_value(ONES, np.inf),
    "in row 7, and sums of such weights overflow": inject_invalid_value(ONES, 1e308),
    "weights are zero": 0 * ONES,
    f"has {ROWS - 1} rows": ONES[1:],
    "one value for each row": X**2,
}


@pytest.mark.parametrize("name", CALLS)
def test_fit_and_predict_invalid_features_are_named(name):
    fit, y = CALLS[name]
    model = fit(X, y)
    for case, (features, message) in BAD_FEATURES.items():
        if case.startswith("NaN") and name.startswith(ACCEPT_MISSING_FEATURES):
            assert np.isfinite(compute_log_scores(fit(features, y), features, y)).all()
            continue
        with pytest.raises(ValueError, match=message):
            fit(features, y)
        for predict in (model.predict, model.predict_dist):
            with pytest.raises(ValueError, match=message.replace("'b'", "('b'|1)")):
                predict(features)
    with pytest.raises(ValueError, match=r"2 features.* 3 features"):
        model.predict(X[:, :2])
    assert len(model.predict(X[:0])) == 0


@pytest.mark.parametrize("name", CALLS)
def test_fit_invalid_outputs_are_named(name):
    fit, y = CALLS[name]
    for value in (np.inf, "a") if np.isnan(y).any() else (np.inf, "a", np.nan, np.ma.masked):
        is_warning = name in SEPARATE and not isinstance(value, str)
        message = "row 7|such as inf|with 'a'|mix" if "multinomial" in name else "row 7"
        with pytest.warns(pr.FitWarning, match=message) if is_warning else pytest.raises(ValueError, match=message):
            fit(X, inject_invalid_value(y, value))


@pytest.mark.parametrize("name", CALLS)
def test_fit_invalid_weights_and_shapes_are_named(name):
    fit, y = CALLS[name]
    for message, weights in BAD_WEIGHTS.items():
        with pytest.raises(ValueError, match=message):
            fit(X, y, weights)
    for features, outputs, message in [
        (X[1:], y, "same rows"),
        (X[:0], y[:0], "empty|0 class|rows"),
        (X, y.reshape(ROWS, -1, 1), "shape"),
        (X, None, "y .*None"),
        (as_frame(X), pd.DataFrame(y)[::-1].squeeze(), "indexes of X and y disagree"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(features, outputs)


@pytest.mark.parametrize("name", CALLS)
def test_fit_degenerate_data_predicts_finite_values_or_raises_with_hint(name):
    fit, y = CALLS[name]
    cases = [(X[:rows], y[:rows], None) for rows in (1, 2, 4, 7)]
    cases += [(X, np.ones_like(y), None), (X, y, 1.0 * (np.arange(ROWS) == 7)), (X, y, 1e-310 * ONES)]
    for features, outputs, weights in cases:
        with warnings.catch_warnings(action="ignore", category=pr.FitWarning):
            try:
                predictions = fit(features, outputs, weights).predict(features)
            except ValueError as error:
                assert ". " in str(error), "a second sentence gives a hint"
            else:
                assert name in SEPARATE or np.isfinite(predictions).all()


@pytest.mark.parametrize("name", [name for name in CALLS if not name.startswith(("boosted", "neural"))])
def test_predict_with_constant_column_is_unchanged(name):
    fit, y = CALLS[name]
    wider = np.column_stack([X, 5 * ONES])
    with warnings.catch_warnings(action="ignore", category=pr.RankWarning):
        np.testing.assert_allclose(fit(wider, y).predict(wider), fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_log_score_under_extrapolation_is_not_nan(name):
    model = MODELS[name]
    assert not np.isnan(compute_log_scores(model.fit(X, model.y), 3000 * X, model.y)).any()


def assert_rejects_invalid_values(call, options):
    for option in options:
        for value in ("False", np.array([-0.5, 0.5])):
            with pytest.raises(ValueError, match=f"(?i){option}"):
                call(**{option: value})


# Options that belong to other families, or to formulas and frames, are not read here.
UNUSED_OPTIONS = {"df", "power", "family", "link", "random_state", "options"}


@pytest.mark.parametrize("name", REPRESENTATIVE_MODELS)
def test_estimator_invalid_option_is_named(name):
    model = MODELS[name]
    options = model.create_estimator().get_params().keys() - UNUSED_OPTIONS
    assert_rejects_invalid_values(lambda **option: model.fit(X, model.y, **option), sorted(options))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_fit_function_invalid_option_is_named(name):
    function, outputs, fixed = FUNCTIONS[name]
    options = inspect.signature(function).parameters.keys() - {"X", "y", "family", "link", "options"}
    assert_rejects_invalid_values(lambda **option: function(X, OUTPUTS[outputs], **fixed | option), sorted(options))


@pytest.mark.parametrize(
    "name", ["normal", "t-separate", "glm-poisson", "multinomial", "joint-normal", "distributional"]
)
def test_fit_rejects_too_many_features(name):
    with pytest.raises(ValueError, match="the limit is 20,000"):
        MODELS[name].fit(np.resize(X, (20, 20_001)), MODELS[name].y[:20])


@pytest.mark.parametrize("name", [name for name in MODELS if "several" in name])
def test_fit_rejects_too_many_outputs(name):
    with pytest.raises(ValueError, match="the limit"):
        MODELS[name].fit(X[:20], np.resize(X, (20, 20_001)))


def test_fit_glm_path_rejects_too_many_alphas():
    with pytest.raises(ValueError, match="the limit is 8 GB"):
        pr.fit_glm_path(X, OUTPUTS["counts"], family="poisson", n_alphas=10**12)


def test_fit_masked_label_raises_as_missing():
    labels = inject_invalid_value(np.arange(ROWS) % 3, np.ma.masked)
    for call in (
        lambda: pr.fit_normal(X, OUTPUTS["real"], groups=labels),
        lambda: pr.NormalRegressor(cov_type="cluster").fit(X, OUTPUTS["real"], clusters=labels).std_errors_,
        lambda: pr.TreeRegressor(family="multinomial").fit(X, labels),
        lambda: pr.NeuralRegressor(family="multinomial").fit(X, labels),
    ):
        with pytest.raises(ValueError, match="row 7"):
            call()


@pytest.mark.parametrize("name", ["boosted-gamma", "neural-poisson", "tree-poisson"])
def test_fit_rejects_extreme_output(name):
    with pytest.raises(ValueError, match="too large to fit"):
        MODELS[name].fit(X, inject_invalid_value(MODELS[name].y, 1.7e308))


def test_fit_bayes_missing_output_hint_omits_marginalization():
    with pytest.raises(ValueError, match=r"row 7\. Fill it in, or drop the row\.$"):
        pr.fit_bayes(X, inject_invalid_value(OUTPUTS["real"], np.nan))
