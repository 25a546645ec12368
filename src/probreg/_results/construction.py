"""Create frozen results without their constructors, which would take up to a fifth of a small fit's time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


def create_result[Result](result_type: type[Result], fields: dict[str, object]) -> Result:
    """Return a result that takes ownership of `fields`. Omitted fields have their defaults."""
    result = object.__new__(result_type)
    object.__setattr__(result, "__dict__", fields)
    return result


def replace_fields[Result: DataclassInstance](result: Result, changes: Mapping[str, object]) -> Result:
    """Return a copy with `changes` and without cached properties, as `dataclasses.replace` does."""
    fields = {**vars(result), **changes}
    for name in fields.keys() - result.__dataclass_fields__.keys():
        del fields[name]
    return create_result(type(result), fields)
