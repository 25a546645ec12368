"""The distributional family that a fit's options describe."""

import dataclasses
import functools
import math
from typing import Literal

import numpy as np

from probreg._core.families.family import POWER_FLAG
from probreg._core.families.family_arrays import FamilyRows
from probreg._runtime.tasks import map_row_spans
from probreg._typing import FloatOrAuto, LabelsLike, LinkName
from probreg._validation import as_numbers, as_outputs, is_auto, require_choice
from probreg.families.base import Family
from probreg.families.distributional.base import Distributional
from probreg.families.distributional.location_scale import LocationScale
from probreg.families.distributional.mean_dispersion import MeanDispersion
from probreg.families.registry import DISTRIBUTIONAL_FAMILIES, FAMILIES, get_family, import_family_class

FAMILY_NAMES = ("student_t", *FAMILIES, *DISTRIBUTIONAL_FAMILIES)


def get_family_prototype(family: str | Family) -> Family:
    """Return an object with the declared properties of a `family` option."""
    if isinstance(family, Family):
        return family
    require_choice("family", family, FAMILY_NAMES)
    return _create_prototype(family)


@functools.cache
def _create_prototype(family: str) -> Family:
    if family in DISTRIBUTIONAL_FAMILIES:
        return import_family_class(family)()
    return LocationScale(df=None) if family == "student_t" else get_family(family)


def get_distributional(
    family: str | Family,
    y: LabelsLike,
    weights: np.ndarray | None = None,
    *,
    link: LinkName | None = None,
    df: float | Literal["auto", "varying"] = "auto",
    power: FloatOrAuto = "auto",
    size: np.ndarray | None = None,
    n_threads: int | None = 1,
) -> Distributional:
    """Return the form of a family in which every parameter has a predictor, and check y against it.

    Parameters
    ----------
    family : str or Family
        A GLM family, "student_t", or a family that has no GLM form, such as "weibull".
    y : array_like
        The responses. Several columns are jointly normal or t.
    weights, size : ndarray, optional
        The rows' weights, and their exposures or trials.
    link : str, optional
        The link of a GLM family's mean.
    df : float, "auto" or "varying"
        Student t's degrees of freedom. "auto" takes the best constant for y without features, and "varying" gives
        them a predictor.
    power : float or "auto"
        Tweedie's power. "auto" takes the best constant for y without features.
    n_threads : int or None
        The maximum number of threads that check y. None means all cores.

    Returns
    -------
    Distributional
    """
    is_t = isinstance(family, str) and family == "student_t"
    if not is_t and not is_auto(df):
        raise ValueError(f"df is {df!r}, but df belongs to family='student_t'. Omit it, or choose that family.")
    if isinstance(family, str) and family in DISTRIBUTIONAL_FAMILIES:
        family = import_family_class(family)() if link is None else import_family_class(family)(link=link)
    if (is_t or _is_registered(family)) and not is_auto(power):
        raise ValueError(f"power is {power!r}, but power belongs to family='tweedie'. Omit it, or choose that family.")
    if isinstance(family, Distributional):
        result, values = family.encode(y, weights)
    elif is_t:
        values = as_outputs(y)
        if isinstance(df, str):
            require_choice("df, if not a number,", df, ("auto", "varying"))
        link = "identity" if link is None else link
        result = LocationScale(link, values.size // len(values), None if isinstance(df, str) else df)
    else:
        if not isinstance(family, Family):
            require_choice("family", family, FAMILY_NAMES)
        base, values = get_family(family, link, power=power).encode(y, weights)
        result = _create_distributional(base, values, size is not None)
    if size is not None and not (result.accepts_exposure or result.accepts_trials):
        raise ValueError(f"This {result.name} model takes no exposure or trials. Omit them.")
    _check_domain(result, as_numbers(values, "y"), weights, size, n_threads)
    if isinstance(result, LocationScale) and result is not family and result.df is None and is_auto(df):
        return dataclasses.replace(result, df=math.exp(result.fit_constant(values, weights)[-1]))
    if isinstance(result, MeanDispersion) and result.base.estimate & POWER_FLAG:
        rows = FamilyRows(None, result.base.kernel(), values, weights, size)
        best = rows.fit_shape(np.broadcast_to(rows.start(), (len(values), 1)), result.base.estimate)[1]
        return MeanDispersion(base=get_family(result.base, power=best))
    return result


def _is_registered(family: str | Family) -> bool:
    return isinstance(family, Distributional) and family.name in DISTRIBUTIONAL_FAMILIES


def _check_domain(
    family: Distributional, y: np.ndarray, weights: np.ndarray | None, size: np.ndarray | None, n_threads: int | None
) -> None:
    def check_span(rows: slice) -> None:
        span_weights, span_size = (None if values is None else values[rows] for values in (weights, size))
        family.require_domain(y[rows], span_weights, span_size, rows.start)

    map_row_spans(check_span, len(y), n_threads)


def _create_distributional(base: Family, y: np.ndarray, has_size: bool) -> Distributional:
    if base.is_user_defined:
        raise ValueError("A family written in Python has no dispersion to model. Fit it with fit_glm or GLMRegressor.")
    if base.get_shape().get("dispersion") is not None:
        raise ValueError("This model estimates the dispersion from X, and the family fixes it. Omit dispersion.")
    outputs = as_outputs(y).size // len(y)
    if base.is_gaussian and base.link == "identity" and not has_size:
        return LocationScale(outputs=outputs)
    if outputs > 1:
        raise ValueError(
            f"y has {outputs} columns, and this {base.name} model takes one. Fit each on its own, or pass "
            "family='normal' or 'student_t' for a joint distribution."
        )
    return MeanDispersion(base=base)
