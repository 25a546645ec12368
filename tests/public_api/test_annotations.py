"""The public signatures have real types. `make lint` also type-checks user_program.py against them."""

import annotationlib
import inspect
import re

import pytest

from tests.public_api import user_program
from tests.public_api.test_docstrings import CALLABLES, PUBLIC_OBJECTS

ESTIMATORS = {name: value.__init__ for name, value in PUBLIC_OBJECTS.items() if hasattr(value, "get_params")}
FUNCTIONS = CALLABLES | ESTIMATORS
# The type of a loaded model depends on the file.
del FUNCTIONS["probreg.storage.load"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_public_signature_has_no_any(name):
    function = inspect.unwrap(FUNCTIONS[name])
    annotations = annotationlib.get_annotations(function, format=annotationlib.Format.STRING)
    parameters = inspect.signature(function).parameters
    # Forwarded options are typed where they are defined.
    required = {"return", *(key for key, value in parameters.items() if value.kind != value.VAR_KEYWORD)} - {"self"}
    assert [key for key in required if re.match(r"Any\b", annotations.get(key, "Any"))] == []


def test_user_program_runs():
    assert user_program.compare_models() > 0
