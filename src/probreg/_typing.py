"""The types of public arguments and results."""

from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]


class SupportsShape(Protocol):
    """A data frame, a series, a sparse matrix, a Dask collection or a `Design`."""

    @property
    def shape(self) -> tuple[object, ...]: ...


# One value, or one row of values, for each observation.
type DataLike = ArrayLike | SupportsShape
# Classes, groups and clusters may also be dates, tuples or other objects.
type LabelsLike = DataLike | Sequence[object]
type Seed = int | np.random.SeedSequence | np.random.Generator | np.random.RandomState | None

type WeightType = Literal["auto", "frequency", "relative", "precision"]
type Structure = Literal["full", "diagonal", "factor"]
type MissingPolicy = Literal["raise", "marginalize"]
type UnseenPolicy = Literal["error", "base"]
type BaseLevel = Literal["first", "exposure"]
type Tail = Literal["lower", "upper"]
type CovarianceType = Literal["model", "quasi", "robust", "HC0", "HC1", "HC2", "HC3", "cluster", "newey_west"]
type LinkName = Literal["identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt"]
type FloatOrAuto = float | Literal["auto"]
type DfOption = float | Literal["auto", "mle"]
