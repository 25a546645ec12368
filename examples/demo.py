"""Regress 30 Fama-French portfolios' monthly excess returns on four factors, with normal and with Student t errors.

The data is Eugene Fama's and Kenneth French's, as the linearmodels package ships it.
"""

from linearmodels.datasets import french
from panel_report import compare_tails

FACTORS = ["MktRF", "SMB", "HML", "Mom"]


def main() -> None:
    table = french.load().set_index("dates")
    excess_returns = table.drop(columns=[*FACTORS, "RF"]).sub(table["RF"], axis=0)
    compare_tails(table[FACTORS], excess_returns, held_out=120)


if __name__ == "__main__":
    main()
