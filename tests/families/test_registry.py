"""The registry links each family to a kernel, and no other module depends on a family's name."""

import dataclasses
import re
from pathlib import Path

import pytest

import probreg as pr
from probreg._core.families.family import KINDS
from probreg.families import FAMILIES, Family, MeanDispersion
from probreg.families.distributional import get_family_prototype
from probreg.families.registry import DISTRIBUTIONAL_FAMILIES
from probreg.storage.types import import_stored_class


@pytest.mark.parametrize("name", FAMILIES)
def test_registered_family_has_kernel_and_shape_fields(name):
    family = FAMILIES[name]()
    assert name in KINDS
    assert set(family.shape_parameters) <= {field.name for field in dataclasses.fields(family)}
    assert bool(family.estimate) == bool(family.shape_parameters)


@pytest.mark.parametrize("name", FAMILIES)
def test_mean_dispersion_forwards_declared_properties(name):
    base = FAMILIES[name]()
    for key in Family.__annotations__:
        assert getattr(MeanDispersion(base=base), key) == getattr(base, key)


@pytest.mark.parametrize("name", DISTRIBUTIONAL_FAMILIES)
def test_registered_distributional_family_has_name_and_storage_key(name):
    family = get_family_prototype(name)
    assert family.name == name
    assert import_stored_class(f"{type(family).__name__}Family") is type(family)
    with pytest.raises(ValueError, match="no GLM family"):
        pr.fit_glm(None, [1, 2, 3], family=name)


def test_source_has_no_branch_on_family_name():
    branch = re.compile(r"""family\.name (==|!=|in|not in) [("']""")
    paths = Path(pr.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if branch.search(path.read_text(encoding="utf-8"))] == []
