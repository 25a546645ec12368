"""Every name and parameter that a released manual shows still exists."""

import functools
import inspect
from pathlib import Path

import probreg as pr
from probreg.linear.joint import fit_joint

ENTRIES = [line.split() for line in Path(__file__).with_name("released_names.txt").read_text().splitlines()[1:]]


def is_compatible(path, parameter_names):
    *parents, name = path.split(".")
    owner = functools.reduce(getattr, parents, pr)
    if not hasattr(owner, name):
        return name in getattr(owner, "__dataclass_fields__", ())
    if not parameter_names:
        return True
    parameters = inspect.signature(getattr(owner, name)).parameters
    positional = [key for key, value in parameters.items() if key != "self" and value.kind < value.VAR_POSITIONAL]
    expected = [key for key in parameter_names if not key.startswith("*")]
    return positional[: len(expected)] == expected and all(key.lstrip("*") in parameters for key in parameter_names)


def test_released_names_keep_their_parameters():
    assert [path for path, *parameter_names in ENTRIES if not is_compatible(path, parameter_names)] == []


def test_fit_joint_keeps_its_released_module():
    assert fit_joint is pr.fit_joint
