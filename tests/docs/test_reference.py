"""The reference lists exactly the exported objects, and every listed member has a description."""

import importlib
import inspect
import re
import tomllib
from pathlib import Path

import pytest

from tests.public_api.test_docstrings import PUBLIC_OBJECTS

REFERENCE = Path(__file__).resolve().parents[2] / "docs" / "reference"
BLOCKS = re.findall(
    r"currentmodule:: (\S+)\n.*?:nosignatures:\n(.*?)```", (REFERENCE / "index.md").read_text(), re.DOTALL
)
LISTED_OBJECTS = [getattr(importlib.import_module(module), name) for module, names in BLOCKS for name in names.split()]
PUBLIC_MEMBERS = tomllib.loads((REFERENCE / "members.toml").read_text())


def test_reference_lists_every_exported_object():
    assert [name for name, value in PUBLIC_OBJECTS.items() if value not in LISTED_OBJECTS] == []


@pytest.mark.parametrize("base_name", PUBLIC_MEMBERS)
def test_listed_members_have_docstrings(base_name):
    classes = filter(inspect.isclass, LISTED_OBJECTS)
    subclasses = [value for value in classes if base_name in (base.__name__ for base in value.__mro__)]
    assert subclasses
    members = [(value, name) for value in subclasses for name in PUBLIC_MEMBERS[base_name]]
    assert [(value.__name__, name) for value, name in members if not inspect.getdoc(getattr(value, name))] == []
