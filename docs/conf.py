"""Sphinx configuration. Build the manual with `make docs`."""

import importlib
import inspect
import re
import tomllib
from functools import cached_property
from pathlib import Path

from sphinx.application import Sphinx

import probreg

project = "probreg"
release = probreg.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.mathjax"]
default_role = "code"

html_theme = "furo"
html_title = f"probreg {release}"
html_show_copyright = html_show_sourcelink = html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4

templates_path = ["_templates"]
autodoc_typehints = "none"
numpydoc_show_class_members = False
maximum_signature_line_length = 100

REFERENCE = Path(__file__).parent / "reference"
PUBLIC_MEMBERS = tomllib.loads((REFERENCE / "members.toml").read_text(encoding="utf-8"))


def list_public_classes() -> dict[str, type]:
    """Return the classes that reference/index.md lists, by their qualified names."""
    index = (REFERENCE / "index.md").read_text(encoding="utf-8")
    objects = {
        f"{module}.{name}": getattr(importlib.import_module(module), name)
        for module, names in re.findall(r"currentmodule:: (\S+)\n.*?:nosignatures:\n(.*?)```", index, re.DOTALL)
        for name in names.split()
    }
    return {name: value for name, value in objects.items() if inspect.isclass(value)}


def select_directive(member: object) -> str:
    """Return the autodoc directive that documents `member`."""
    if isinstance(member, property | cached_property):
        return "autoproperty"
    return "automethod" if callable(member) else "autoattribute"


def list_public_members(public_class: type) -> dict[str, str]:
    """Return the directive of each member that members.toml lists for the class or for one of its bases."""
    names = [name for base in reversed(public_class.__mro__) for name in PUBLIC_MEMBERS.get(base.__name__, [])]
    return {name: select_directive(getattr(public_class, name)) for name in names}


def hide_private_constructor(
    app: Sphinx, object_type: str, name: str, value: object, options: object, signature: str | None, returns: str | None
) -> tuple[str, None] | None:
    """Omit the signature of a class that documents no parameters, such as a result, whose fields may be private."""
    is_private = object_type == "class" and "Parameters\n---" not in (inspect.getdoc(value) or "")
    return ("", None) if is_private and signature else None


def setup(app: Sphinx) -> None:
    """Register the event handlers of this manual."""
    app.connect("autodoc-process-signature", hide_private_constructor)


# Each member has its own directive, because autodoc's :inherited-members: also adds the members that are not listed.
autosummary_context = {
    "public_members": {name: list_public_members(value) for name, value in list_public_classes().items()}
}
