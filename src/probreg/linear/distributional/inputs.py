"""Read the features and the observations of a distributional regression."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from probreg._data.design import Design, as_design
from probreg._data.observations import ObservationData
from probreg._data.responses import ResponseData, has_free_df, read_responses
from probreg._typing import FloatOrAuto, WeightType
from probreg.families import Family
from probreg.families.distributional import Distributional
from probreg.linear.distributional.result import ParameterFeatures, find_parameter_key, select_parameter_features


class ModelRows(NamedTuple):
    """All rows of a model, or one chunk of them."""

    designs: list[Design]  # one for each parameter
    data: ResponseData

    def estimate_work(self) -> float:
        return 1000.0 * len(self.data.y) + 100.0 * sum(design.cells for design in self.designs)


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The options of a fit that determine how its inputs are read."""

    family: str | Family
    link: str | None
    df: float | Literal["auto", "varying"]
    power: FloatOrAuto
    weight_type: WeightType

    @property
    def is_df_free(self) -> bool:
        return has_free_df(self.family, self.df)

    def read_rows(self, X: ParameterFeatures, observations: ObservationData, n_threads: int | None = 1) -> ModelRows:
        for features in X.values() if isinstance(X, Mapping) else [X]:
            observations.check_indexes(features)
        df = "varying" if (is_df_free := self.is_df_free) else self.df
        data = read_responses(
            observations, self.family, self.weight_type, n_threads, link=self.link, df=df, power=self.power
        )
        return ModelRows(build_designs(X, data, is_df_free), data)


def build_designs(X: ParameterFeatures, data: ResponseData, is_df_free: bool) -> list[Design]:
    """Return a design for each parameter. Parameters with the same features share one."""
    constant_names = ("df",) * (is_df_free and not has_df_features(X)) + _list_constant_parameters(X, data.family)
    features = select_parameter_features(X, data.family, constant_names)
    distinct = {id(values): values for values in features}
    designs = {key: as_design(values, len(data.y)) for key, values in distinct.items()}
    return [designs[id(values)] for values in features]


def has_df_features(X: ParameterFeatures) -> bool:
    return isinstance(X, Mapping) and "df" in X


def _list_constant_parameters(X: ParameterFeatures, family: Distributional) -> tuple[str, ...]:
    """Return the parameters that are constant by default, unless X names them."""
    names = [parameter.name for parameter in family.parameters if parameter.is_constant_by_default]
    if names and isinstance(X, Mapping):
        return tuple(name for name in names if find_parameter_key(name, X) is None)
    return tuple(names)
