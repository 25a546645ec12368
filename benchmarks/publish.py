"""Write the manual's benchmark tables and the README's chart from the files in benchmarks/results."""

import itertools
import re
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.results import Row, format_table, read_rows

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGE = DOCS / "developer" / "benchmarks.md"
GENERATED_PART = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end of table -->)", re.DOTALL)
HEADLINE_LABELS = {
    "elliptical: Student t, stocks 3,850 x 392": "Student t, 3,850 days x 392 stocks",
    "elliptical: normal, stocks 3,850 x 392": "Normal, 3,850 days x 392 stocks",
    "glm: poisson 1,000,000 x 10": "Poisson, 1,000,000 x 10",
    "glm: binomial 1,000,000 x 50": "Logistic, 1,000,000 x 50",
    "glm: wide poisson 100,000 x 400": "Poisson, 100,000 x 400",
    "estimators: freMTPL2, pandas categories": "Claim frequency from a data frame",
    "additive: freMTPL2, Poisson, five smooths and two random effects": "Claim frequency with smooths",
    "effects: InstEval, three crossed random effects": "Three crossed random effects",
    "effects: Poisson 400,000 rows, 28,000 fixed effects, clustered": "Poisson with 28,000 fixed effects",
    "censoring: right-censored weibull 500,000 x 20": "Censored Weibull, 500,000 x 20",
    "dynamic: first fit, 1250 x 392": "Dynamic panel, 1,250 days x 392 stocks",
    "glm: tiny poisson 200 x 5": "Poisson, 200 x 5",
    "panels: 20 factors, 2500 x 10000": "20 factors, 2,500 x 10,000",
    "learners: boosting, power": "Boosting, 9,568 rows",
}


def read_headlines() -> list[Row]:
    rows = {row["Case"]: row for row in read_rows("speed")}
    return [rows[name] | {"Case": label} for name, label in HEADLINE_LABELS.items()]


def format_speed_tables() -> str:
    """Return a table for each module of benchmarks/cases."""

    def get_area(row: Row) -> str:
        return row["Case"].partition(":")[0]

    sections = []
    for area, rows in itertools.groupby(sorted(read_rows("speed"), key=get_area), get_area):
        table = format_table([row | {"Case": row["Case"].removeprefix(f"{area}: ")} for row in rows])
        sections.append(f"### `{area}`\n\n{table}")
    return "\n\n".join(sections)


def build_page() -> str:
    def replace_table(match: re.Match[str]) -> str:
        start, name, end = match.groups()
        if name == "speed":
            return f"{start}\n{format_speed_tables()}\n\n{end}"
        return f"{start}\n{format_table(read_headlines() if name == 'headlines' else read_rows(name))}\n\n{end}"

    return GENERATED_PART.sub(replace_table, PAGE.read_text(encoding="utf-8"))


def draw_chart(rows: list[Row]) -> Figure:
    ratios = [float(row["Ratio"]) for row in rows]
    figure = Figure(figsize=(9, 0.8 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row["Case"] for row in rows], ratios, color="#1f6fb2")
    axes.bar_label(bars, [f"{float(row['Ratio']):.1f}x {row['Fastest peer']}" for row in rows], padding=4)
    axes.set(xlim=(0, 1.5 * max(ratios)), xticks=[])
    axes.set_title("Times faster than the fastest peer, on two cores", loc="left", fontweight="bold")
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


if __name__ == "__main__":
    PAGE.write_text(build_page(), encoding="utf-8")
    draw_chart(read_headlines()).savefig(DOCS / "images" / "speed.png", dpi=110)
