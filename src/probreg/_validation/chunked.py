"""Recognize Dask inputs without importing Dask, and reject them where a call needs its rows in memory."""

import sys
from typing import Any, NoReturn

import numpy as np


class ChunkedInput:
    """The base of probreg's own objects that wrap Dask collections."""


def is_dask(values: Any) -> bool:
    """Return True if reading `values` would start a Dask computation. An xarray object may be backed by Dask."""
    if type(values) is np.ndarray or values is None:
        return False
    if hasattr(type(values), "__dask_graph__"):
        return type(values).__module__.startswith("dask") or values.__dask_graph__() is not None
    return isinstance(values, ChunkedInput)


def has_dask_input(*inputs: object) -> bool:
    return "dask" in sys.modules and any(map(is_dask, inputs))


def reject_dask_input(values: object, label: str) -> None:
    """Raise for a Dask collection, or a list of them, which might not fit in memory."""
    if has_dask_input(values[0] if isinstance(values, (list, tuple)) and values else values):
        raise ValueError(
            f"{label} is a Dask collection, and this call needs it in memory. Compute it first if it fits. "
            "fit_normal, fit_student_t, fit_glm, fit_bayes, their estimators and DistributionalRegressor "
            "work chunk by chunk."
        )


def reject_dask_option(option: str, hint: str) -> NoReturn:
    raise ValueError(f"{option} cannot work on Dask inputs. {hint}, or compute the inputs if they fit in memory.")
