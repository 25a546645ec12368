"""The rating table, against predictions and coefficient tables."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special

import probreg as pr


def simulate_policies(row_count=1500):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "area": rng.choice(list("abc"), row_count, p=[0.2, 0.5, 0.3]),
            "fuel": rng.choice(["diesel", "petrol"], row_count),
            "age": rng.integers(18, 80, row_count),
            "power": rng.integers(1, 10, row_count),
            "broker": rng.integers(0, 30, row_count),
            "years": rng.uniform(0.1, 1, row_count),
        }
    )
    predictor = 0.4 * (frame["area"] == "c") + np.sin(frame["power"] / 2) + rng.normal(0, 0.3, 30)[frame["broker"]]
    return frame.assign(claims=rng.poisson(frame["years"] * np.exp(predictor - 0.01 * frame["age"])))


POLICIES = simulate_policies()


def create_model(terms, **options):
    return pr.GLMRegressor("poisson", formula=f"claims ~ {terms}", exposure="years", **options)


@pytest.mark.parametrize("options", [{}, {"base_level": "exposure"}, {"alpha": 0.01}, {"alpha": 0.01, "l1_ratio": 1}])
@pytest.mark.parametrize(
    "terms",
    [
        "area * fuel",
        "0 + area + fuel",
        "area:fuel",
        "C(area, Sum) + s(power, k=5)",
        "bs(power, df=4):fuel + re(broker)",
        "area + s(power, by=fuel, k=4) + fe(broker)",
        "te(power, age, k=3)",
    ],
)
def test_rating_table_multiplies_to_prediction(terms, options):
    model = create_model(terms, **options).fit(POLICIES)
    table = model.rating_table(POLICIES, values={"age": np.arange(18, 80)} if "age" in terms else None).to_pandas()
    rates = np.full(len(POLICIES), table["relativity"].iloc[0])
    for term, rows in table.iloc[1:].groupby("term"):
        names = [name for name in ("area", "power", "fuel", "age", "broker") if name in term]
        names = names[::-1] if "by=" in term else names
        levels = pd.Series([", ".join(row) for row in POLICIES[names].to_numpy().astype(str)])
        rows = rows.loc[term]
        rates *= rows["relativity"][levels].to_numpy()
        assert_allclose(rows["exposure"], POLICIES["years"].groupby(levels).sum().reindex(rows.index, fill_value=0))
    assert_allclose(rates, model.predict(POLICIES) / POLICIES["years"])


@pytest.mark.parametrize(("cov_type", "clusters"), [("model", None), ("HC1", None), ("model", "broker")])
def test_rating_table_intervals_match_coef_table(cov_type, clusters):
    model = create_model("area + age", base_level="exposure", cov_type=cov_type).fit(POLICIES, clusters=clusters)
    table, coefficients = model.rating_table(POLICIES, 0.9), model.coef_table(0.9)
    assert table["level"] == ["", "a", "b", "c", "per unit"]
    for name, source in (("relativity", "estimate"), ("lower", "lower"), ("upper", "upper")):
        assert_allclose(table[name], np.insert(np.exp(coefficients[source]), 2, 1))


def test_rating_table_intervals_of_additive_terms_match_predict_terms():
    model = create_model("s(age, k=5) + re(broker, power)").fit(POLICIES)
    table = model.rating_table(POLICIES, values={"age": [20, 50]}).to_pandas()
    terms = model.predict_terms(pd.DataFrame({"age": [20, 50], "broker": [3, 4], "power": 0}))
    for (name, (estimate, std_error)), levels in zip(terms.items(), (["20", "50"], ["3", "4"]), strict=True):
        assert_allclose(table.loc[name]["upper"][levels], np.exp(estimate + special.ndtri(0.975) * std_error))
    assert "3, per unit of power" in table.index.get_level_values("level")


def test_rating_table_bands_survive_saving(tmp_path):
    model = create_model("cut(age, [25, 40, 65])", base_level="exposure").fit(POLICIES)
    pr.save(model, tmp_path / "tariff")
    table = pr.load(tmp_path / "tariff").rating_table(pl.from_dict(POLICIES.to_dict("list")))
    sums = POLICIES.groupby(pd.cut(POLICIES["age"], [0, 25, 40, 65, 99]))[["claims", "years"]].sum().to_numpy()
    rates = sums[:, 0] / sums[:, 1]
    assert table["level"][1:] == ["(-inf, 25]", "(25, 40]", "(40, 65]", "(65, inf)"]
    assert_allclose(table["relativity"], [rates[2], *rates / rates[2]])
    assert_allclose(table["exposure"][1:], sums[:, 1])


def test_rating_table_level_without_claims_keeps_other_intervals():
    frame = POLICIES.assign(claims=POLICIES["claims"] * (POLICIES["area"] != "a"))
    with pytest.warns(pr.SeparationWarning):
        model = create_model("area", base_level="exposure").fit(frame)
    table = model.rating_table(frame)
    assert (table["lower"][1], table["upper"][1]) == (0, np.inf)
    assert_allclose(table["upper"][2:], [1, np.exp(model.coef_table()["upper"][2])])


def test_rating_table_of_classifier_holds_odds_ratios():
    frame = POLICIES.assign(has_claim=POLICIES["claims"] > 0)
    table = pr.GLMClassifier(formula="has_claim ~ fuel").fit(frame).rating_table(frame, sample_weight="years")
    odds = np.exp(special.logit(frame.groupby("fuel")["has_claim"].mean().to_numpy()))
    assert_allclose(table["relativity"], [odds[0], 1, odds[1] / odds[0]])
    assert_allclose(table["exposure"][1:], frame.groupby("fuel")["years"].sum())


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (POLICIES.to_numpy(), {}, "data frame"),
        (POLICIES.assign(area="z"), {}, "did not see"),
        (POLICIES.assign(years=-1.0), {}, "row 0"),
        (POLICIES, {"values": {"agee": [1]}}, "'agee'"),
        (POLICIES, {"values": {"age": []}}, "empty"),
        (POLICIES, {"coverage": 95}, "coverage"),
    ],
)
def test_rating_table_invalid_input_raises(X, options, message):
    with pytest.raises(ValueError, match=message):
        create_model("area + bs(age, df=3)").fit(POLICIES).rating_table(X, **options)


def test_rating_table_identity_link_raises():
    with pytest.raises(ValueError, match="link"):
        pr.GLMRegressor(formula="claims ~ area").fit(POLICIES).rating_table(POLICIES)


@pytest.mark.parametrize("terms", ["re(broker, load)", "re(broker) + re(age)"])
def test_rating_table_with_several_random_effects_approximates_prediction(terms):
    rng = np.random.default_rng(1)
    policies = POLICIES.assign(broker=np.arange(1500) // 5, load=POLICIES["power"] + 10)
    log_rates = rng.normal(0, 0.7, 300)[policies["broker"]] + rng.normal(0, 0.3, 80)[policies["age"]] - 1
    policies["claims"] = rng.poisson(policies["years"] * np.exp(log_rates))
    model = create_model(f"load + {terms}").fit(policies)
    table = model.rating_table(policies).to_pandas()["relativity"]
    rates = table.iloc[0] * table["load"].item() ** policies["load"].to_numpy()
    for term in terms.split(" + "):
        levels = policies["age" if "age" in term else "broker"].astype(str)
        rates *= table[term][levels].to_numpy()
        if "load" in term:
            rates *= table[term][levels + ", per unit of load"].to_numpy() ** policies["load"].to_numpy()
    # The modes give a total that is about 8% too low.
    assert rates @ policies["years"] == pytest.approx(model.predict(policies).sum(), rel=0.02)
