"""The attributes, tables and predictions by term of the estimators that fit smooths and grouped effects."""

import copy
import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from probreg._data.observations import ObservationData
from probreg._formula.additive.groups import GroupTerm
from probreg._formula.additive.options import TermRevision
from probreg._formula.additive.smooths import SmoothTerm
from probreg._formula.encoding import Encoder
from probreg._runtime.threads import blas_guard
from probreg._typing import BaseLevel, DataLike, FloatArray
from probreg._validation import as_row_values, require_choice
from probreg._validation.frames import FrameReader
from probreg.estimators.additive.basis_sizes import GROWTH_FACTOR, BasisCandidate, can_enlarge_basis, find_small_bases
from probreg.estimators.additive.encoded_rows import SINGLE_KEY
from probreg.estimators.additive.predictor_terms import PredictorTerms, TermPrediction, TermRow
from probreg.estimators.additive.repeated_terms import reject_repeated_terms
from probreg.estimators.base import Estimator
from probreg.estimators.inputs import Dataset
from probreg.inference import CoefTable, Inference, infer
from probreg.inference.adapters import adapt_fit
from probreg.inference.linear import QUASI_METHOD
from probreg.inference.models import build_model
from probreg.inference.tables import Table
from probreg.linear.mixed.result import TermFit

# A value for each term or group. A model with several predictors has one such dict for each of them.
type ByTerm[Value] = dict[str, Value] | dict[str, dict[str, Value]]

# Beyond this `TermFit.information_ratio`, rounding hides the prior of a random effect that has columns.
_MAX_INFORMATION_RATIO = 1e10
# The edf of a random effect that other columns span is below this fraction of what one level would have alone.
_MIN_EDF_FRACTION = 1e-6


class AdditiveEstimator(Estimator):
    """An estimator whose formulas may have the terms ``s``, ``te``, ``ti``, ``re`` and ``fe``."""

    base_level: BaseLevel = "first"
    # By the key of the encoder. An instance has its own only during `fit`.
    _term_revisions: Mapping[str, TermRevision] = MappingProxyType({})

    @property
    def inference_(self) -> Inference:
        raise NotImplementedError

    def _list_predictors(self) -> list[PredictorTerms]:
        raise NotImplementedError

    def _select_features(self, features: Any, predictor: PredictorTerms) -> Any:
        """Return one predictor's part of what `_encode_features` returns."""
        return features

    def _get_encoding_options(self, data: Dataset) -> dict[str, Any]:
        require_choice("base_level", self.base_level, ("first", "exposure"))
        uses_exposure = self.base_level == "exposure" and isinstance(data.X, FrameReader)
        return {
            "allows_additive_terms": True,
            "row_sizes": compute_row_sizes(data) if uses_exposure else None,
            "term_revision": self._term_revisions.get(SINGLE_KEY),
        }

    def _get_encoders(self) -> dict[str, Encoder]:
        return {SINGLE_KEY: self.encoder_}

    def _find_encoder_key(self, parameter: str) -> str:
        return SINGLE_KEY

    def _get_result_observations(self, data: Dataset) -> ObservationData:
        raise NotImplementedError

    def _encode_and_fit(self, X: Any, observations: ObservationData, fit: Callable[[Dataset], None]) -> Self:
        """Encode the inputs and call `fit`. Do so again while the result shows that a term needs another form."""
        data = self._encode_training_data(X, observations)
        if not any(encoder.additive_terms for encoder in self._get_encoders().values()):
            fit(data)
            return self
        reject_repeated_terms(self._get_encoders(), data)
        fit(data)
        revisions = self._term_revisions = {key: TermRevision() for key in self._get_encoders()}
        try:
            while self._revise_terms(revisions, data):
                fit(data := self._encode_training_data(X, observations))
        finally:
            del self._term_revisions
        return self

    def _revise_terms(self, revisions: dict[str, TermRevision], data: Dataset) -> bool:
        """Record in `revisions` what the next fit must change, and return True if there is anything."""
        candidates, has_changed = [], False
        for index, predictor in enumerate(self._list_predictors()):
            key, fits = self._find_encoder_key(str(predictor.label)), predictor.term_fits
            if any(map(_requires_elimination, fits)):
                revisions[key].requires_elimination = has_changed = True
            smooths = (term for term in predictor.encoder.additive_terms if isinstance(term, SmoothTerm))
            candidates += [BasisCandidate(key, index, term) for term in smooths if can_enlarge_basis(term, fits)]
        if has_changed or not candidates:
            return has_changed
        model, convert = build_model(adapt_fit(self).get_model_source()), copy.copy(self)._get_result_observations
        # Idle BLAS threads would spin, and slow the next fit.
        with self._limit_threads(), blas_guard:
            candidates = find_small_bases(candidates, model, convert, data)
        for key, _, term in candidates:
            revisions[key].basis_sizes[term.name] = GROWTH_FACTOR * term.margins[0].size
        return bool(candidates)

    @property
    def variance_components_(self) -> dict[str, FloatArray]:
        """The covariance of each random effect's intercept and slopes, by the name of its group.

        If an earlier predictor has the same group, the name follows the predictor's, as in ``"scale: school"``.
        """
        return {
            name: np.array(predictor.get_term_fit(term).covariance)
            for name, predictor, term in self._list_groups(is_random=True)
        }

    @property
    def random_effects_(self) -> dict[str, Table]:
        """Each level's estimate and posterior standard error, with the keys of `variance_components_`."""
        return self._tabulate_levels(is_random=True)

    @property
    def fixed_effects_(self) -> dict[str, Table]:
        """Each level's absorbed effect, by the name of its factor."""
        return self._tabulate_levels(is_random=False)

    def _list_groups(self, *, is_random: bool) -> list[tuple[str, PredictorTerms, GroupTerm]]:
        self._require_fitted()
        groups: list[tuple[str, PredictorTerms, GroupTerm]] = []
        for predictor in self._list_predictors():
            for term in predictor.list_groups(is_random=is_random):
                is_repeated = any(name == term.group_name for name, _, _ in groups)
                groups.append((f"{predictor.label}: " * is_repeated + term.group_name, predictor, term))
        return groups

    def _tabulate_levels(self, *, is_random: bool) -> dict[str, Table]:
        if not (groups := self._list_groups(is_random=is_random)):
            return {}
        inference = self.inference_
        return {name: predictor.tabulate_levels(term, inference) for name, predictor, term in groups}

    def term_table(self) -> Table:
        """Tabulate each term with its effective degrees of freedom, a test that it is zero, and its variance.

        Returns
        -------
        Table
            A dict of the columns `term`, `edf`, `statistic`, `test_df` and `p_value`. `statistic` is on the
            chi-squared scale. With grouped effects, `variance` is that of their intercepts. With several predictors,
            `output` names the parameter or class. A smooth with a factor `by` has one row for each level.
            The tests follow `cov_type` and `clusters`. Sandwich errors give no test of a random effect.

        References
        ----------
        Wood, S. N. (2013). On p-values for smooth components of an extended generalized additive model. Biometrika
        100(1), 221-228.
        """
        return self._tabulate_terms(self.inference_)

    def _tabulate_terms(self, inference: Inference) -> Table:
        predictors = self._list_predictors()
        factor = None if inference.method == Inference.method else math.nan
        if inference.method == QUASI_METHOD:
            with np.errstate(invalid="ignore", divide="ignore"):
                ratios = inference.std_errors / infer(self).std_errors
            factor = float(next(iter(ratios[np.isfinite(ratios)]), math.nan)) ** 2
        rows = [(item.label, row) for item in predictors for row in item.list_term_rows(inference, factor)]
        table = Table({} if predictors[0].label is None else {"output": [label for label, _ in rows]})
        table["term"] = [row.term for _, row in rows]
        table |= {
            name: np.array([row[index] for _, row in rows]) for index, name in enumerate(TermRow._fields) if index
        }
        if np.isnan(table["variance"]).all():
            del table["variance"]
        return table

    def predict_terms(self, X: DataLike) -> ByTerm[TermPrediction]:
        """Predict each term's contribution to the linear predictor, with its standard error.

        The contributions, the intercept and any offset add up to the linear predictor. A smooth is centered on the
        training rows, and a factor is 0 at its base level. A new level of a random effect has the estimate 0, and the
        group's standard deviation as its error. A fixed effect has no standard error. A known level has its posterior
        mode, whereas under a nonlinear link `predict` averages the mean over the level's uncertain effect.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            The features.

        Returns
        -------
        dict of str to TermPrediction
            The pair `(estimate, std_error)` of arrays of shape (rows,), by the term's name. A model with several
            predictors returns one such dict for each parameter, class or output.
        """
        inference = self.inference_
        # The terms depend on no offset, exposure or trials, so X need not have their columns.
        features = self._encode_new_data(X, ObservationData(**dict.fromkeys(self.named_inputs_, 1.0))).X
        with self._limit_threads():
            by_label = {
                predictor.label: predictor.predict_terms(self._select_features(features, predictor), inference)
                for predictor in self._list_predictors()
            }
        return by_label[None] if None in by_label else {str(label): terms for label, terms in by_label.items()}

    def _tabulate_linear_coefficients(self, inference: Inference, coverage: float) -> CoefTable:
        """Omit the coefficients of smooths and random effects, which mean little one by one."""
        table, is_linear = inference.coef_table(coverage), np.ones(len(inference.terms), bool)
        for predictor in self._list_predictors():
            for fit in predictor.term_fits:
                is_linear[predictor.first_slope + fit.start : predictor.first_slope + fit.stop] = False
        return table if is_linear.all() else table.select_rows(np.flatnonzero(is_linear))

    def _list_term_tables(self, inference: Inference) -> list[Table]:
        """Return the tables that a summary shows after the coefficients."""
        if not any(predictor.term_fits for predictor in self._list_predictors()):
            return []
        tables = [self._tabulate_terms(inference)]
        if groups := self._list_groups(is_random=True):
            del tables[0]["variance"]
            tables.append(_tabulate_variances(groups))
        return tables


def _requires_elimination(fit: TermFit) -> bool:
    """Return True for a random effect with columns whose variance is huge or, as elimination reports, unidentified."""
    ratio = fit.information_ratio
    return ratio > _MAX_INFORMATION_RATIO or (ratio > 0 and fit.edf < _MIN_EDF_FRACTION * min(ratio, 1))


def _tabulate_variances(groups: list[tuple[str, PredictorTerms, GroupTerm]]) -> Table:
    """Return one row for each random intercept or slope, with its correlations with the effects above it."""
    rows = []
    for name, predictor, term in groups:
        covariance = np.asarray(predictor.get_term_fit(term).covariance)
        deviations = np.sqrt(np.diag(covariance))
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations = covariance / np.outer(deviations, deviations)
        for index, effect in enumerate(["intercept", *term.slope_names]):
            text = " ".join(f"{value:.3f}" for value in correlations[index, :index])
            rows.append((name, effect, term.level_count, covariance[index, index], deviations[index], text))
    names, effects, level_counts, variances, std_devs, texts = map(list, zip(*rows, strict=True))
    table = Table(group=names, term=effects, levels=np.array(level_counts))
    table.update(variance=np.array(variances), std_dev=np.array(std_devs))
    return Table(table, correlation=texts) if any(texts) else table


def compute_row_sizes(data: Dataset) -> FloatArray:
    """Return each row's exposure or trials, or else 1, times its weight. X is a frame that is not yet encoded."""
    sizes = data.exposure if data.trials is None else data.trials
    name = "exposure" if data.trials is None else "trials"
    sizes = as_row_values(1.0 if sizes is None else sizes, name, data.X.row_count)
    if data.sample_weight is None:
        return sizes
    return np.multiply(sizes, data.sample_weight, out=np.zeros(len(sizes)), where=data.sample_weight > 0)
