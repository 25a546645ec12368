"""Coefficient tables and summaries, as text and as HTML."""

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
lazy import pandas

from probreg._typing import IndexArray

# A longer table shows its first and last rows.
_MAX_ROWS = 200
_NOTE_WIDTH = 100


def _format_value(value: object, digits: int = 5) -> str:
    if not isinstance(value, float):
        return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(value))
    if math.isnan(value):
        return "nan"
    return f"{value:.{digits}g}"


class Table(dict[str, Any]):
    """A dict of columns that every data frame library's constructor takes. Labels are lists, and numbers are arrays."""

    def to_pandas(self) -> pandas.DataFrame:
        """Return a pandas frame indexed by the columns `family`, `output`, `term` and `level`, where present."""
        return pandas.DataFrame(self).set_index(
            [name for name in self if name in ("family", "output", "term", "level")]
        )

    def select_rows(self, indices: Sequence[int] | IndexArray) -> Self:
        """Return a table of some rows.

        Parameters
        ----------
        indices : array_like of int, of shape (rows,)

        Returns
        -------
        Table
        """
        return type(self)(
            (name, column[indices] if isinstance(column, np.ndarray) else [column[index] for index in indices])
            for name, column in self.items()
        )

    def _format_cells(self) -> list[list[str]]:
        """Return the header and the rows, as text."""
        row_count, half = len(next(iter(self.values()))), _MAX_ROWS // 2
        row_indices = (
            range(row_count) if row_count <= _MAX_ROWS else [*range(half), None, *range(row_count - half, row_count)]
        )
        digits = {"statistic": 4, "p_value": 3, "edf": 4, "test_df": 4}
        rows = (
            ["..." if row is None else _format_value(column[row], digits.get(name, 5)) for name, column in self.items()]
            for row in row_indices
        )
        return [list(self), *rows]

    def _get_text_flags(self) -> list[bool]:
        return [not isinstance(column, np.ndarray) for column in self.values()]

    def __repr__(self) -> str:
        return _format_text_table(self._format_cells(), self._get_text_flags())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        header, *rows = self._format_cells()
        return _format_html_table(rows, self._get_text_flags(), header)


class CoefTable(Table):
    """One row for each parameter, as a dict of columns that every data frame library's constructor takes.

    The columns are `output` (if there are several), `term`, `estimate`, `std_error`, `statistic` and `p_value`
    (unless there is a penalty or a prior), `lower` and `upper`.
    """


def _format_text_table(rows: Sequence[Sequence[str]], is_text: Sequence[bool]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    justifiers = [str.ljust if text else str.rjust for text in is_text]
    lines = (
        "  ".join(justify(cell, width) for justify, cell, width in zip(justifiers, row, widths, strict=True))
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def _format_html_table(rows: Sequence[Sequence[str]], is_text: Sequence[bool], header: Sequence[str] = ()) -> str:
    def format_row(cells: Sequence[str], tag: str) -> str:
        aligned = zip(cells, ("left" if text else "right" for text in is_text), strict=True)
        tags = (f"<{tag} style=text-align:{alignment}>{html.escape(cell)}</{tag}>" for cell, alignment in aligned)
        return f"<tr>{''.join(tags)}</tr>"

    head = f"<thead>{format_row(header, 'th')}</thead>" if header else ""
    return f"<table>{head}<tbody>{''.join(format_row(row, 'td') for row in rows)}</tbody></table>"


class Summary(str):
    """The text of a fit's summary. It prints as it is, and shows as HTML in a notebook."""

    _html: str

    @classmethod
    def of(
        cls,
        title: str,
        facts: Mapping[str, object],
        table: CoefTable,
        notes: Sequence[str] = (),
        term_tables: Sequence[Table] = (),
    ) -> Summary:
        """Build a summary from its parts.

        Parameters
        ----------
        title : str
        facts : mapping of str to number or str
            The statistics above the table, by label. Those that are None are omitted.
        table : CoefTable
        notes : sequence of str, optional
        term_tables : sequence of Table, optional
            Shown after `table`.

        Returns
        -------
        Summary
        """
        pairs = [[name, _format_value(value, 8)] for name, value in facts.items() if value is not None]
        wrapped = [textwrap.fill(_format_value(note), _NOTE_WIDTH) for note in notes]
        texts = [_format_text_table(pairs, [True, True]), *map(repr, [table, *term_tables])]
        parts = [_format_value(title), *texts, "\n".join(wrapped)]
        summary = cls("\n\n".join(part for part in parts if part))
        paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        tables = _format_html_table(pairs, [True, True]) + "".join(item._repr_html_() for item in [table, *term_tables])
        # The classes stop MathJax from reading dollar signs in names as mathematics.
        summary._html = (
            f'<div class="tex2jax_ignore mathjax_ignore"><h4>{html.escape(title)}</h4>{tables}{paragraphs}</div>'
        )
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html
