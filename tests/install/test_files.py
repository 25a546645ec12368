from importlib.metadata import files
from pathlib import Path

import pytest

import probreg as pr

INSTALLED = [path for path in files("probabilistic-regression") if not path.parts[0].endswith((".dist-info", ".libs"))]


def test_get_include_contains_declarations():
    assert (Path(pr.get_include()) / "probreg" / "cython_api.pxd").is_file()


@pytest.mark.skipif(any(path.suffix == ".pth" for path in INSTALLED), reason="the install is editable")
def test_wheel_has_no_unexpected_files():
    # The installer records the bytecode that it compiles, but gives it no hash.
    others = {path.as_posix() for path in INSTALLED if path.hash and path.suffix not in (".py", ".pyi", ".so")}
    assert others == {"probreg/cython_api.pxd", "probreg/py.typed"}
    assert {path.parts[0] for path in INSTALLED} == {"probreg"}
