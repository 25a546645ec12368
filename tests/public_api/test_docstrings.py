"""Every public callable documents its parameters and its result, and the examples in the docstrings run."""

import doctest
import inspect
import re

import numpy as np
import pytest

import probreg as pr

MODULES = [pr, pr.distributions, pr.families, pr.inference, pr.plots, pr.risk, pr.scoring, pr.weights]
PUBLIC_OBJECTS = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}


def is_method(value):
    return inspect.isfunction(value) or inspect.ismethod(value)


def list_callables():
    """Return the public functions, and the public methods that probreg defines, by their qualified names."""
    values = [value for value in PUBLIC_OBJECTS.values() if inspect.isfunction(value)]
    for public_class in filter(inspect.isclass, PUBLIC_OBJECTS.values()):
        values += [value for name, value in inspect.getmembers(public_class, is_method) if name[0] != "_"]
    own_values = (value for value in values if (getattr(value, "__module__", None) or "").startswith("probreg"))
    return {f"{value.__module__}.{value.__qualname__}": value for value in own_values}


CALLABLES = list_callables()


def read_section(docstring, title):
    match = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)", docstring, re.MULTILINE | re.DOTALL)
    return match[1] if match else ""


def find_undocumented_parameters(function, docstring):
    headings = " ".join(re.findall(r"^\S[^:\n]*", read_section(docstring, "Parameters"), re.MULTILINE))
    return set(inspect.signature(function).parameters) - {"self", *re.findall(r"\w+", headings)}


@pytest.mark.parametrize("name", CALLABLES)
def test_callable_documents_parameters_and_result(name):
    function = CALLABLES[name]
    docstring = inspect.getdoc(function) or ""
    assert docstring
    assert find_undocumented_parameters(function, docstring) == set()
    signature = inspect.signature(function)
    # One sentence describes the result of a method without parameters.
    if signature.parameters.keys() - {"self"} and signature.return_annotation is not None:
        assert read_section(docstring, "Returns") or read_section(docstring, "Yields")


@pytest.mark.parametrize("name", [name for name, value in PUBLIC_OBJECTS.items() if hasattr(value, "get_params")])
def test_estimator_documents_options(name):
    assert find_undocumented_parameters(PUBLIC_OBJECTS[name], inspect.getdoc(PUBLIC_OBJECTS[name])) == set()


EXAMPLES = {
    f"{value.__module__}.{value.__qualname__}": inspect.getdoc(value)
    for value in (*PUBLIC_OBJECTS.values(), *CALLABLES.values())
    if callable(value) and ">>>" in (value.__doc__ or "")
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_prints_documented_output(name):
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], {"np": np, "pr": pr}, name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example).failed == 0
