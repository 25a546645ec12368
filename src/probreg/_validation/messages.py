"""Phrases that error messages and warnings share."""

from collections.abc import Iterable, Sequence

Names = Sequence[str] | None

_MAX_LISTED_COUNT = 8


def list_items(items: Iterable[object]) -> str:
    """Return the first items as text, with the number of omitted ones."""
    words = [str(item) for item in items]
    more = f" and {len(words) - _MAX_LISTED_COUNT} more" if len(words) > _MAX_LISTED_COUNT else ""
    return ", ".join(words[:_MAX_LISTED_COUNT]) + more


def describe_columns(indices: Iterable[int], names: Names = None) -> str:
    """Return text such as "column 2" or "columns 'age', 'power'"."""
    labels = [int(index) if names is None else repr(names[index]) for index in indices]
    return f"column{'s' * (len(labels) != 1)} {list_items(labels)}"


def describe_collinear(columns: str, intercept: bool) -> str:
    return (
        f"X is collinear: earlier columns{' and the intercept' * intercept} determine {columns}. "
        "Such columns get the coefficient 0, and the fitted values are unaffected. Drop them, or pass alpha=."
    )


def describe_nonconvergence(n_iter: int, hint: str) -> str:
    return f"The fit did not converge in {n_iter} iterations. Raise max_iter, or {hint}."
