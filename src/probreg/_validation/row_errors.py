"""The error of a check that names a row. A check sees one Dask chunk, so its caller must renumber that row."""

from typing import Self, SupportsInt

from probreg._validation.messages import Names, describe_columns


class InvalidRowError(ValueError):
    """Its message is `prefix`, the row's index and `suffix`."""

    def __init__(self, prefix: str, row_index: SupportsInt, suffix: str) -> None:
        self.prefix, self.row_index, self.suffix = prefix, int(row_index), suffix
        super().__init__(f"{prefix}{self.row_index}{suffix}")

    def __reduce__(self) -> tuple[type[Self], tuple[str, int, str]]:
        return type(self), (self.prefix, self.row_index, self.suffix)

    def shift_row(self, offset: int, note: str = "") -> Self:
        """Return the error for a row that is `offset` rows later, with `note` after its index."""
        return type(self)(self.prefix, self.row_index + offset, note + self.suffix)


def create_element_error(subject: str, index: tuple[int, ...], detail: str, names: Names = None) -> ValueError:
    """Return an error such as "X contains NaN in row 3, column 1. Fill it in." A scalar has the empty `index`."""
    if not index:
        return ValueError(subject + detail)
    column = f", {describe_columns(index[1:2], names)}" if len(index) > 1 else ""
    return InvalidRowError(f"{subject} in row ", index[0], column + detail)


def create_non_number_error(
    label: str, value: object, index: tuple[int, ...], names: Names, cause: Exception
) -> ValueError:
    """Return the error for a value whose conversion to float raised `cause`."""
    if isinstance(cause, OverflowError):
        subject, detail = f"{label} holds an integer too large for float64", ". Rescale or drop it."
    else:
        subject = f"{label} must hold numbers, but it holds {str(value)[:40]!r}"
        detail = (
            ", which is not a number. Convert or drop it. The estimators encode the text columns of a data frame when "
            "they fit."
        )
    return create_element_error(subject, index, detail, names)
