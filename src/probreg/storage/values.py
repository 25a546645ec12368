"""Serialize models as JSON values and arrays, and deserialize them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from probreg.families.class_totals import LabelSampleHolder
from probreg.storage.migrations import migrate_fields
from probreg.storage.options import convert_option, create_splitter, get_splitter_arguments
from probreg.storage.types import STORED_TYPES, import_stored_class

_TYPE_NAMES = {f"probreg.{qualified_name}": name for name, qualified_name in STORED_TYPES.items()}
_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")}


class UnsupportedFileError(Exception):
    """The file is intact, but is not one that this version loads."""


@runtime_checkable
class _HasStorageCheck(Protocol):
    def _check_storable(self) -> None:
        """Raise ValueError if the object holds code, or text that is unsafe to parse."""


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


@functools.cache
def _list_options(estimator_type: Any) -> tuple[str, ...]:
    """`get_params` inspects the constructor at every call."""
    return tuple(estimator_type().get_params(deep=False))


class ModelEncoder:
    """Converts a model to JSON values, in which each array is an index into `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._array_indices: dict[int, int] = {}

    def encode(self, value: Any, location: str) -> Any:
        value_type = type(value)
        if value is None or value_type in (bool, int, str):
            return value
        if value_type is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if value_type in (list, tuple):
            return {
                value_type.__name__: [self.encode(item, f"{location}[{index}]") for index, item in enumerate(value)]
            }
        if value_type is dict:
            return {
                "dict": [[self.encode(k, location), self.encode(v, f"{location}[{k!r}]")] for k, v in value.items()]
            }
        if isinstance(value, np.generic):
            return {"scalar": self._append_array(np.asarray(value))}
        if value_type in (np.ndarray, np.memmap) and value.dtype.hasobject:
            return {"objects": [list(value.shape), self.encode(value.ravel().tolist(), location)]}
        if value_type in (np.ndarray, np.memmap):
            return {"array": self._append_array(value)}
        if value_type is np.random.Generator:
            return {"generator": self.encode(value.bit_generator.state, location)}
        if value_type is np.random.RandomState:
            return {"random_state": self.encode(value.get_state(legacy=False), location)}
        if (arguments := get_splitter_arguments(value)) is not None:
            return {"splitter": [value_type.__name__, self.encode(arguments, location)]}
        return self._encode_object(value, location)

    def _append_array(self, array: np.ndarray) -> int:
        if id(array) not in self._array_indices:
            self._array_indices[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return self._array_indices[id(array)]

    def _encode_object(self, value: Any, location: str) -> Any:
        qualified_name = f"{type(value).__module__}.{type(value).__qualname__}"
        if qualified_name not in _TYPE_NAMES:
            raise ValueError(
                f"{location} is a {qualified_name}, which cannot be saved, because loading runs no code from a file. "
                "probreg.save stores probreg's own models. For a family defined in Python, a subclass or a Pipeline, "
                "use pickle, and load it only where you trust the file."
            )
        if isinstance(value, _HasStorageCheck):
            value._check_storable()
        if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            if isinstance(value, LabelSampleHolder):
                fields |= value._resolve_label_sample()
        else:
            fitted = {name: item for name, item in vars(value).items() if _is_fitted_attribute(name)}
            fields = {name: convert_option(getattr(value, name)) for name in _list_options(value.__class__)} | fitted
        encoded = {name: self.encode(item, f"{location}.{name}") for name, item in fields.items()}
        return {"object": [_TYPE_NAMES[qualified_name], encoded]}


class ModelDecoder:
    """Converts JSON values to a model."""

    def __init__(self, read_array: Callable[[int], np.ndarray], version: int) -> None:
        self._read_array, self._version = functools.cache(read_array), version

    def decode(self, node: Any) -> Any:
        if node is None or isinstance(node, (bool, int, float, str)):
            return node
        ((tag, content),) = node.items()
        match tag:
            case "float":
                return float(content)
            case "list" | "tuple":
                return (list if tag == "list" else tuple)(map(self.decode, content))
            case "dict":
                return {self.decode(key): self.decode(value) for key, value in content}
            case "array" | "scalar":
                return self._read_array(content) if tag == "array" else self._read_array(content)[()]
            case "objects":
                return np.fromiter(self.decode(content[1]), object).reshape(content[0])
            case "generator" | "random_state":
                state = self.decode(content)
                bit_generator = _BIT_GENERATORS[state["bit_generator"]]()
                bit_generator.state = state
                return (
                    np.random.Generator(bit_generator) if tag == "generator" else np.random.RandomState(bit_generator)
                )
            case "splitter":
                return create_splitter(content[0], self.decode(content[1]))
            case "object":
                fields = {name: self.decode(value) for name, value in content[1].items()}
                return _rebuild_object(content[0], fields, self._version)
        raise UnsupportedFileError(
            f"It holds a value of the kind {tag!r}, which is newer than this probreg. Upgrade probreg."
        )


def _rebuild_object(name: str, fields: dict[str, Any], version: int) -> Any:
    if name not in STORED_TYPES:
        raise UnsupportedFileError(
            f"It holds a {name!r}, which this probreg does not know. If it is newer, upgrade probreg."
        )
    value_type, fields = import_stored_class(name), migrate_fields(name, fields, version)
    value = (
        _rebuild_dataclass(value_type, fields)
        if dataclasses.is_dataclass(value_type)
        else _rebuild_estimator(value_type, fields)
    )
    if isinstance(value, _HasStorageCheck):
        try:
            value._check_storable()
        except ValueError as error:
            raise UnsupportedFileError(str(error)) from error
    return value


def _check_known_fields(value_type: type, actual_names: Iterable[str], known_names: Iterable[str]) -> None:
    if unknown := sorted(set(actual_names) - set(known_names)):
        raise UnsupportedFileError(
            f"Its {value_type.__name__} has {unknown[0]!r}, which is newer than this probreg. Upgrade probreg."
        )


def _rebuild_dataclass(value_type: Any, fields: dict[str, Any]) -> Any:
    """The constructor is not called, since it may normalize its arguments, and so change their last digits."""
    _check_known_fields(value_type, fields, (field.name for field in dataclasses.fields(value_type)))
    value = object.__new__(value_type)
    for field in dataclasses.fields(value_type):
        if field.name not in fields and field.default is not dataclasses.MISSING:
            fields[field.name] = field.default
        elif field.name not in fields and field.default_factory is not dataclasses.MISSING:
            fields[field.name] = field.default_factory()
        object.__setattr__(value, field.name, fields[field.name])
    if hasattr(value, "__setstate__") and hasattr(value, "__dict__"):
        value.__setstate__(fields)
    return value


def _rebuild_estimator(value_type: Any, fields: dict[str, Any]) -> Any:
    options = {name: value for name, value in fields.items() if not _is_fitted_attribute(name)}
    _check_known_fields(value_type, options, _list_options(value_type))
    estimator = value_type()
    vars(estimator).update(fields)
    return estimator
