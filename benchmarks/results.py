"""The tables of benchmark results, which are stored as CSV files and printed as Markdown."""

import argparse
import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

RESULTS_DIRECTORY = Path(__file__).parent / "results"

Row = dict[str, str]


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--save", action="store_true", help="update the rows in benchmarks/results")
    return parser


def read_rows(table_name: str) -> list[Row]:
    with (RESULTS_DIRECTORY / f"{table_name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def format_line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def format_table(rows: Sequence[Row]) -> str:
    """Return a Markdown table, in which columns of numbers are aligned to the right."""
    columns = list(rows[0])
    is_numeric = [all(re.fullmatch(r"(-?[\d.,e-]+ ?[a-zA-Z%]{0,2})?", row[name]) for row in rows) for name in columns]
    separator = "".join("|--:" if numeric else "|---" for numeric in is_numeric) + "|"
    return "\n".join([format_line(columns), separator, *(format_line(list(row.values())) for row in rows)])


@dataclass(frozen=True, kw_only=True)
class ResultTable:
    name: str
    key_column_count: int  # the leading columns that identify a row
    is_saved: bool

    def add_row(self, row: Row) -> None:
        """Print a row. If the table is saved, replace the stored row that has the same key."""
        print(", ".join(f"{column}: {value}" for column, value in row.items()), flush=True)
        if not self.is_saved:
            return
        path = RESULTS_DIRECTORY / f"{self.name}.csv"
        all_rows = [*(read_rows(self.name) if path.exists() else []), row]
        latest_rows = {tuple(entry.values())[: self.key_column_count]: entry for entry in all_rows}
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(row), lineterminator="\n")
            writer.writeheader()
            writer.writerows(latest_rows.values())
