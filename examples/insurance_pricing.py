"""Price motor insurance: how often a policy claims, how much a claim costs, and the distribution of its yearly loss.

    python examples/insurance_pricing.py freMTPL2freq.csv freMTPL2sev.csv

The files are the French motor data of the R package CASdatasets, as comma-separated UTF-8 with a header row. The
example needs pandas and the `formula` extra.
"""

import argparse
import sys
import time
import warnings

import numpy as np
import pandas as pd

import probreg as pr
from probreg.distributions import Tweedie

POLICY_NUMBERS = ["IDpol", "Exposure", "VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"]
POLICY_LEVELS = ["VehBrand", "VehGas", "Region"]
FREQUENCY = (
    "Claims ~ bs(DrivAge, df=6, extrapolation='clip') + log(BonusMalus) + log(Density) + minimum(VehAge, 20)"
    " + minimum(VehPower, 12) + VehBrand + VehGas + Region"
)
SEVERITY = "ClaimAmount ~ log(DrivAge) + log(BonusMalus) + minimum(VehAge, 20) + VehGas"
# A few claims run to millions. Insurers price the part above such a limit separately.
LARGE_CLAIM = 50_000


def read_table(path: str, numbers: list[str], levels: list[str]) -> pd.DataFrame:
    """Return the named columns, or raise an error that names the first cell that cannot be used."""
    try:
        # pandas would drop the cells that have no name, and so read 1,995.20 as 1.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            table = pd.read_csv(path, dtype=dict.fromkeys(levels, str), index_col=False, low_memory=False)
    except pd.errors.ParserWarning as error:
        raise ValueError(f"{path} has rows with more cells than its header. Write numbers without commas.") from error
    except ValueError as error:
        raise ValueError(f"{path} is not comma-separated UTF-8 with a header row: {error}") from error
    table = table.rename(columns=str.strip).dropna(how="all")
    if missing := [name for name in numbers + levels if name not in table]:
        raise ValueError(f"{path} lacks {', '.join(missing)}. Its first line must name the columns, between commas.")
    columns = {name: pd.to_numeric(table[name], errors="coerce").replace([np.inf, -np.inf], np.nan) for name in numbers}
    columns |= {name: table[name].astype("string").str.strip().replace("", None) for name in levels}
    for name, column in columns.items():
        if column.isna().any():
            row = column.isna().idxmax()
            expected = "a plain number, such as 1234.5" if name in numbers else "a level"
            actual = "missing" if pd.isna(table[name][row]) else repr(str(table[name][row]))
            raise ValueError(f"{path}, data row {row + 1}: {name} is {actual}, and must be {expected}.")
    for name in levels:
        spellings = pd.Series(columns[name].unique())
        duplicates = spellings[spellings.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)]
        if len(duplicates):
            raise ValueError(
                f"{path} spells a level of {name} in several ways: {duplicates.tolist()}. Use one of them."
            )
    return pd.DataFrame(columns)


def read_portfolio(policy_path: str, claim_path: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the policies with their claim counts and losses, and the claims with their policies' columns."""
    policies = read_table(policy_path, POLICY_NUMBERS, POLICY_LEVELS).sort_values("IDpol")
    if (repeated := policies["IDpol"].duplicated()).any():
        raise ValueError(f"{policy_path} has policy {policies['IDpol'][repeated].iloc[0]} more than once.")
    policies["Exposure"] = policies["Exposure"].clip(upper=1)
    policies["held_out"] = np.random.default_rng(0).random(len(policies)) < 0.2
    claims = read_table(claim_path, ["IDpol", "ClaimAmount"], []).merge(policies, on="IDpol")
    if claims.empty:
        raise ValueError(f"No claim in {claim_path} belongs to a policy in {policy_path}.")
    claims["ClaimAmount"] = claims["ClaimAmount"].clip(upper=LARGE_CLAIM)
    # The policy file's own count includes claims that have no amount.
    totals = claims.groupby("IDpol")["ClaimAmount"].agg(Claims="size", Loss="sum")
    return policies.join(totals, on="IDpol").fillna({"Claims": 0, "Loss": 0}), claims


def predict_loss_distribution(frequency: pr.GLMRegressor, severity: pr.GLMRegressor, policies: pd.DataFrame) -> Tweedie:
    """Return each policy's total loss. A Poisson number of gamma claims adds up to a Tweedie distribution, exactly."""
    count = frequency.predict(policies)
    amount = severity.predict_dist(policies)
    mean, power = count * amount.mean(), (1 + 2 * amount.dispersion) / (1 + amount.dispersion)
    return Tweedie(mean, mean ** (2 - power) / (count * (2 - power)), power)


def report(policies: pd.DataFrame, claims: pd.DataFrame) -> None:
    training, held_out = policies[~policies["held_out"]], policies[policies["held_out"]]
    frequency = pr.GLMRegressor(family="poisson", formula=FREQUENCY, exposure="Exposure", unseen="base")
    severity = pr.GLMRegressor(family="gamma", formula=SEVERITY, unseen="base")
    start = time.perf_counter()
    frequency.fit(training)
    severity.fit(claims[~claims["held_out"]], clusters="IDpol")
    print(f"Fitted {len(training):,} policies and their claims in {time.perf_counter() - start:.2f} s", file=sys.stderr)
    print(f"FREQUENCY\n{frequency.summary()}\n\nSEVERITY\n{severity.summary()}\n")

    constant_rate = pr.GLMRegressor(family="poisson", formula="Claims ~ 1", exposure="Exposure").fit(training)
    losses = predict_loss_distribution(frequency, severity, held_out)
    print(f"HELD OUT: {len(held_out):,} policies")
    score, baseline_score = frequency.score(held_out), constant_rate.score(held_out)
    print(f"Log score of the counts: {score:.5f}, against {baseline_score:.5f} for one rate")
    print(f"Claims: {frequency.predict(held_out).sum():,.0f} expected, {held_out['Claims'].sum():,.0f} observed")
    print(f"Loss: {losses.mean().sum():,.0f} expected, {held_out['Loss'].sum():,.0f} observed\n")

    yearly = predict_loss_distribution(frequency, severity, held_out.assign(Exposure=1.0))
    ranks = np.argsort(yearly.mean())[[len(held_out) // 20, len(held_out) // 2, -1 - len(held_out) // 20]]
    selected = yearly[ranks]
    statistics = {
        "driver's age": held_out["DrivAge"].to_numpy(int)[ranks],
        "pure premium": selected.mean(),
        "% with a claim": 100 * selected.sf(0),
        "99% value at risk": selected.value_at_risk(0.99, tail="upper"),
        "99% shortfall": selected.expected_shortfall(0.99, tail="upper"),
    }
    print("A YEAR'S LOSS")
    print(pd.DataFrame(statistics, index=["safe policy", "median policy", "risky policy"]).round(1).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("policies", help="freMTPL2freq: one row for each policy")
    parser.add_argument("claims", help="freMTPL2sev: one row for each claim")
    arguments = parser.parse_args()
    try:
        report(*read_portfolio(arguments.policies, arguments.claims))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
