"""Load the libraries that belong to extras."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Return the module, or raise an ImportError that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This feature needs {module.partition('.')[0]}, which comes with probreg's {extra!r} extra. "
            f'In a clone of the repository, run: pip install ".[{extra}]"'
        ) from error
