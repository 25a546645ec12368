import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "insurance_pricing.py"))


@pytest.fixture
def files(tmp_path):
    rng = np.random.default_rng(0)
    ranges = {"VehPower": (4, 15), "VehAge": (0, 25), "DrivAge": (18, 90), "BonusMalus": (50, 150), "Density": (1, 999)}
    policies = pd.DataFrame({name: rng.integers(*bounds, 2000) for name, bounds in ranges.items()})
    policies = policies.assign(IDpol=np.arange(2000), Exposure=rng.uniform(0.1, 1, 2000), Region="R1", VehBrand="B1")
    policies["VehGas"] = rng.choice(["Diesel", "Regular"], 2000)
    policy_ids = np.repeat(policies["IDpol"], rng.poisson(0.4 * policies["Exposure"]))
    claims = pd.DataFrame({"IDpol": policy_ids, "ClaimAmount": rng.gamma(2, 500, len(policy_ids))})
    paths = tmp_path / "policies.csv", tmp_path / "claims.csv"
    policies.to_csv(paths[0], index=False, encoding="utf-8-sig", lineterminator="\r\n")
    claims.to_csv(paths[1], index=False)
    return paths


def test_loss_distribution_has_compound_sum_moments(files):
    policies, claims = EXAMPLE["read_portfolio"](*files)
    frequency = pr.GLMRegressor("poisson", formula="Claims ~ VehGas", exposure="Exposure").fit(policies)
    severity = pr.GLMRegressor("gamma", formula="ClaimAmount ~ DrivAge").fit(claims)
    loss = EXAMPLE["predict_loss_distribution"](frequency, severity, policies)
    count, size = frequency.predict(policies), severity.predict_dist(policies)
    assert_allclose(loss.cdf(0), np.exp(-count))
    assert_allclose(loss.var(), count * (size.var() + size.mean() ** 2))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("VehAge", "Age", "lacks VehAge"), (",0,", ",n/k,", "is 'n/k'"), ("Diesel", "DIESEL", "several ways")],
)
def test_read_portfolio_malformed_file_raises(files, old, new, message):
    files[0].write_text(files[0].read_text("utf-8").replace(old, new, 1), "utf-8")
    with pytest.raises(ValueError, match=message):
        EXAMPLE["read_portfolio"](*files)


def test_report_recovers_true_rate_and_loss(files, capsys):
    policies, claims = EXAMPLE["read_portfolio"](*files)
    EXAMPLE["report"](policies, claims)
    output, years = capsys.readouterr().out.replace(",", ""), policies.query("held_out")["Exposure"].sum()
    expected = [float(number) for number in re.findall(r"(?:Claims|Loss): (\d+) expected", output)]
    assert_allclose(expected, [0.4 * years, 400 * years], rtol=0.15)
    assert "risky policy" in output


@pytest.mark.parametrize("rows", ["1,1,995.20\n2,300.5\n", "1,995,20\n2,300,5\n"], ids=["thousands", "decimals"])
def test_read_portfolio_comma_in_amount_raises(files, rows):
    files[1].write_text("IDpol,ClaimAmount\n" + rows)
    with pytest.raises(ValueError, match="more cells than its header"):
        EXAMPLE["read_portfolio"](*files)
