"""Draw a prediction fan and a Mahalanobis plot of returns that linearmodels ships. Needs the "plot" extra.

python examples/plots.py                shows the figure
python examples/plots.py docs/images    saves it to that directory instead
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
from linearmodels.datasets import french
from matplotlib.ticker import PercentFormatter

import probreg as pr

TITLE = {"loc": "left", "fontsize": 11, "fontweight": "bold"}


def draw_industry_fan(ax: plt.Axes) -> None:
    """Under a joint t, an extreme month for the market widens the forecast for an industry."""
    months = french.load()
    market, industry = months[["MktRF"]], months["BusEq"] - months["RF"]
    model = pr.JointStudentT().fit(market, industry)
    pr.plots.fan(market, model.predict_dist(market), industry, ax=ax)
    ax.set_title("One industry, given the market: a joint Student t", **TITLE)
    ax.set(xlabel="Monthly excess return of the market", ylabel="Business equipment")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))


def predict_industries() -> tuple:
    """Fit the monthly returns of twelve industries on the even months, and predict the odd ones."""
    months = french.load()
    factors = months[["MktRF", "SMB", "HML", "Mom"]]
    returns = months.loc[:, "NoDur":"Other"].sub(months["RF"], axis=0)
    fits = {"Normal": pr.fit_normal, "Student t": pr.fit_student_t}
    return returns[1::2], {
        name: fit(factors[::2], returns[::2]).predict_dist(factors[1::2]) for name, fit in fits.items()
    }


def main() -> None:
    returns, predictions = predict_industries()
    for name, prediction in predictions.items():
        print(f"{name}: log score {pr.scoring.log_score(returns, prediction):.2f} on held-out months")

    overview, (fan_axes, distance_axes) = plt.subplots(1, 2, figsize=(10.5, 4), layout="constrained")
    draw_industry_fan(fan_axes)
    pr.plots.mahalanobis(returns, predictions, ax=distance_axes)
    distance_axes.set_title("Twelve industries at once, in held-out months", **TITLE)

    if len(sys.argv) == 1:
        plt.show()
    else:
        overview.savefig(Path(sys.argv[1]) / "overview.png", dpi=110, pil_kwargs={"optimize": True})


if __name__ == "__main__":
    main()
