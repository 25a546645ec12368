"""The storage of a distribution: read-only parameters over a batch of rows, with indexing and pickling."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, ClassVar, Self, SupportsIndex

import numpy as np

from probreg._typing import SupportsShape
from probreg.distributions.parameters import Shape, broadcast_shapes

type AxisIndex = SupportsIndex | slice | Sequence[int] | SupportsShape | EllipsisType | None
type BatchIndex = AxisIndex | tuple[AxisIndex, ...]


def _format_field(value: object) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    if value.size > 6:
        return f"<{' x '.join(map(str, value.shape))} values>"
    return " ".join(np.array2string(value, separator=", ", formatter={"float": "{:.6g}".format}).split())


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class ParameterBatch:
    """Immutable fields that broadcast to a batch of rows. A value that all rows share is stored once."""

    # The fields that may differ between rows, each with the number of trailing axes that belong to one row.
    _row_fields: ClassVar[Mapping[str, int]]
    # The fields that hold another distribution over the same rows.
    _nested_fields: ClassVar[tuple[str, ...]] = ()
    # Cached properties that do not depend on the rows, and are copied to a selection of rows.
    _shared_caches: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def unchecked(cls, **fields: object) -> Self:
        """Build a distribution without validation or copying, from parameters that are known to be valid.

        Parameters
        ----------
        **fields
            Every field of the class. The caller must not write to the arrays afterwards.

        Returns
        -------
        Distribution
        """
        batch = object.__new__(cls)
        batch.__setstate__(fields)
        return batch

    def _replace(self, **fields: object) -> Self:
        return self.unchecked(**self.__getstate__() | fields)

    def _set_fields(self, **fields: Any) -> None:
        """Store the fields of a public constructor, and check that they broadcast."""
        self.__setstate__(fields)
        try:
            _ = self.shape
        except ValueError:
            shapes = " and ".join(str(fields[name].shape) for name in (*self._nested_fields, *self._row_fields))
            raise ValueError(
                f"The parameters of {type(self).__name__} have the shapes {shapes}, which do not broadcast. "
                "Give each one value, or one for each row."
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __setstate__(self, fields: Mapping[str, object]) -> None:
        attributes, row_fields = self.__dict__, self._row_fields
        for name, value in fields.items():
            if name in row_fields:
                value = np.asarray(value, float)
            if isinstance(value, np.ndarray) and value.flags.writeable:
                value = value.view()
                value.setflags(False)
            attributes[name] = value

    @functools.cached_property
    def shape(self) -> Shape:
        """The shape of the batch: `(rows,)` for a prediction, and `()` for a single distribution."""
        shapes = [self.__dict__[name].shape for name in self._nested_fields]
        for name, axis_count in self._row_fields.items():
            shape = self.__dict__[name].shape
            shapes.append(shape[:-axis_count] if axis_count else shape)
        return broadcast_shapes(shapes)

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError(f"This {type(self).__name__} is a single distribution, so it has no rows.")
        return shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: BatchIndex) -> Self:
        return self._select_rows(self.shape, index)

    def _select_rows(self, shape: Shape, index: Any) -> Self:
        """Return the rows at a NumPy index into the batch, after broadcasting it to `shape`."""
        index = index if isinstance(index, tuple) else (index,)
        fields = self.__getstate__()
        varying_fields = {name: count for name, count in self._row_fields.items() if fields[name].ndim > count}
        for name in self._nested_fields:
            fields[name] = fields[name]._select_rows(shape, index)
        # Some field must carry the shape of the selection.
        for name, axis_count in (varying_fields if varying_fields or self._nested_fields else self._row_fields).items():
            value = fields[name]
            broadcast = np.broadcast_to(value, shape + value.shape[value.ndim - axis_count :])
            fields[name] = broadcast[index + (slice(None),) * axis_count]
        selection = self.unchecked(**fields)
        selection.__dict__.update({name: self.__dict__[name] for name in self._shared_caches if name in self.__dict__})
        return selection

    def _flatten_rows(self, shape: Shape) -> Self:
        """Return the batch broadcast to `shape`, as a vector of rows."""
        return self._select_rows(shape, slice(None) if len(shape) == 1 else np.ones(shape, dtype=bool))

    def __repr__(self) -> str:
        fields = {"mean" if name == "mu" else name: value for name, value in self.__getstate__().items()}
        arguments = ", ".join(f"{name}={_format_field(value)}" for name, value in fields.items() if value is not None)
        return f"{type(self).__name__}({arguments})"
