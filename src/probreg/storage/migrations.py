"""Rewrite the fields of an object from an earlier format version as the current version stores them."""

import dataclasses
import inspect
import math
from collections.abc import Callable

from probreg.storage.types import import_stored_class
lazy from probreg.storage.formula_migration import migrate_variable

type Fields = dict[str, object]


def migrate_fields(type_name: str, fields: Fields, version: int) -> Fields:
    """Return the current fields of an object that was saved in format `version`. Its members are migrated already."""
    for migrate in _MIGRATIONS[version - 1 :]:
        fields = migrate(type_name, fields)
    return fields


def _migrate_from_format_1(type_name: str, fields: Fields) -> Fields:
    """A result's new fields have defaults that mean the behavior of format 1. An estimator's new options do not."""
    if type_name == "Variable":
        return migrate_variable(fields)
    stored_type = import_stored_class(type_name)
    if dataclasses.is_dataclass(stored_type):
        if fields.get("groups") is not None and hasattr(stored_type, "groups_are_utc"):
            fields = fields | {"groups_are_utc": True}
        has_weight_type = any(field.name == "weight_type" for field in dataclasses.fields(stored_type))
        return fields | {"weight_type": "relative"} if has_weight_type and _has_relative_weights(fields) else fields
    if "parameter_uncertainty" in inspect.signature(stored_type).parameters:
        fields = fields | {"parameter_uncertainty": False}
    if type_name in ("StudentTRegressor", "JointStudentT") and fields["df"] == "auto":
        fields = fields | {"df": "mle"}
    return fields


def _has_relative_weights(fields: Fields) -> bool:
    """Format 1 did not store the weight type, but frequencies sum to the observation count."""
    count, total = fields.get("n_obs"), fields.get("weight_sum")
    return isinstance(count, float) and isinstance(total, float) and not math.isclose(count, total, rel_tol=1e-9)


# Entry i migrates from format i + 1 to the next.
_MIGRATIONS: list[Callable[[str, Fields], Fields]] = [_migrate_from_format_1]
