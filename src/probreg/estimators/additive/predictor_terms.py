"""The terms of one fitted linear predictor: their contributions, their tests and their effects by level."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probreg._data.design import Design, as_design, is_sparse
from probreg._data.predictor_variance import compute_predictor_covariance
from probreg._data.term_blocks import GroupedTerm, RandomEffect, TermBlock
from probreg._formula.additive.groups import GroupTerm
from probreg._formula.additive.options import AdditiveTerm
from probreg._formula.encoding import Encoder
from probreg._typing import FloatArray
from probreg.inference import Inference
from probreg.inference.tables import Table
from probreg.linear.mixed.result import AdditiveFit, TermFit
from probreg.linear.mixed.summary import combine_squares, compute_p_value

_MIN_DESIGN_EFFECT_FRACTION = 0.75  # of the mean over a smooth's tested directions


class TermPrediction(NamedTuple):
    """A term's contribution to the linear predictor of each row.

    Attributes
    ----------
    estimate, std_error : ndarray of shape (rows,)
    """

    estimate: FloatArray
    std_error: FloatArray


class TermRow(NamedTuple):
    """One row of a term table."""

    term: str
    edf: float
    statistic: float = math.nan
    test_df: float = math.nan
    p_value: float = math.nan
    variance: float = math.nan


@dataclass(frozen=True, kw_only=True)
class PredictorTerms:
    """One linear predictor of a fitted estimator. Its slopes start at `first_slope` among the model's parameters."""

    label: str | None  # the parameter, class or output, if the model has several
    encoder: Encoder
    coef: FloatArray
    first_slope: int
    term_fits: tuple[TermFit, ...]

    def list_spans(self) -> list[tuple[str, slice]]:
        """Return each term's name and its range in `coef`."""
        spans = self.encoder.list_linear_spans()
        start = spans[-1][1].stop if spans else 0
        for term in self.encoder.additive_terms:
            spans.append((term.name, slice(start, start := start + len(term.list_column_names()))))
        return spans

    def get_term_fit(self, term: AdditiveTerm) -> TermFit:
        return next(fit for fit in self.term_fits if fit.name == term.name)

    def list_groups(self, *, is_random: bool) -> list[GroupTerm]:
        terms = self.encoder.additive_terms
        return [term for term in terms if isinstance(term, GroupTerm) and term.is_random == is_random]

    def predict_terms(self, features: Any, inference: Inference) -> dict[str, TermPrediction]:
        """Return the contribution of each term for encoded rows. The parts of one interaction are joined."""
        if not (spans := self.list_spans()):
            return {}
        parts: dict[str, list[tuple[Any, slice]]] = {}
        for (name, span), block in zip(spans, _split_blocks(as_design(features), spans), strict=True):
            parts.setdefault(name, []).append((block, span))
        return {name: self.predict_blocks(term_parts, inference) for name, term_parts in parts.items()}

    def predict_blocks(self, parts: list[tuple[Any, slice]], inference: Inference) -> TermPrediction:
        """Return the contribution of the design blocks of one term, each with its range in `coef`."""
        if isinstance(block := parts[0][0], GroupedTerm):
            return self._predict_groups(block, inference)
        design, indices = Design([block for block, _ in parts]), np.r_[*(span for _, span in parts)]
        design.require_finite()
        covariance = inference.select_covariance(self.first_slope + indices)
        # A separated coefficient's infinite variance would be NaN in the rows that multiply it by 0.
        is_infinite, centers = np.isinf(covariance), [np.zeros(len(indices))]
        variance = compute_predictor_covariance(np.where(is_infinite, 0, covariance), [design], centers, False)
        if is_infinite.any():
            variance[compute_predictor_covariance(1.0 * is_infinite, [design], centers, False) > 0] = np.inf
        return TermPrediction(design.product(self.coef[indices]), np.sqrt(variance[:, 0, 0]))

    def _predict_groups(self, block: GroupedTerm, inference: Inference) -> TermPrediction:
        """A new level has the effect 0, with the prior variance if it is random."""
        term = next(term for term in self.encoder.additive_terms if term.name == block.name)
        assert isinstance(term, GroupTerm)
        effects, covariances = self.compute_level_effects(term, inference)
        if not isinstance(block, RandomEffect) or covariances is None:
            return TermPrediction(np.append(effects, 0.0)[block.codes], np.full(len(block.codes), np.nan))
        effects = np.vstack([effects, np.zeros(block.effect_count)])
        covariances = np.concatenate([covariances, np.asarray(self.get_term_fit(term).covariance)[None]])
        covariates = block.build_covariates()
        variance = np.einsum("ri,rij,rj->r", covariates, covariances[block.codes], covariates)
        return TermPrediction(np.vecdot(covariates, effects[block.codes]), np.sqrt(np.maximum(variance, 0)))

    def compute_level_effects(self, term: GroupTerm, inference: Inference) -> tuple[FloatArray, FloatArray | None]:
        """Return the effects, as levels x effects, and for a random term the posterior covariance of each level's."""
        fit = self.get_term_fit(term)
        if fit.start == fit.stop:
            return np.asarray(fit.level_effects), fit.level_covariances
        indices = np.arange(fit.start, fit.stop).reshape(term.level_count, -1)
        covariance = inference.select_covariance(self.first_slope + indices.ravel())
        return self.coef[indices], covariance[indices[:, :, None] - fit.start, indices[:, None, :] - fit.start]

    def tabulate_levels(self, term: GroupTerm, inference: Inference) -> Table:
        """Return one row for each level, or with random slopes one for each effect of each level."""
        effects, covariances = self.compute_level_effects(term, inference)
        table = Table(level=[level for level in term.list_levels() for _ in range(effects.shape[1])])
        if term.slopes:
            table["term"] = ["intercept", *term.slope_names] * term.level_count
        table["estimate"] = effects.flatten()
        if covariances is not None:
            table["std_error"] = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2)).ravel()
        return table

    def list_term_rows(self, inference: Inference, variance_factor: float | None) -> Iterator[TermRow]:
        """`variance_factor` is None for model-based errors, their inflation for quasi-likelihood, and else NaN."""
        indices_by_name: dict[str, list[int]] = {}
        for name, span in self.encoder.list_linear_spans():
            indices_by_name.setdefault(name, []).extend(range(span.start, span.stop))
        for name, indices in indices_by_name.items():
            yield _test_linear_term(name, self.first_slope + np.array(indices), inference)
        groups = [self.get_term_fit(term) for term in self.encoder.additive_terms if isinstance(term, GroupTerm)]
        for fit in [fit for fit in self.term_fits if fit.kind == "smooth"] + groups:
            variance = math.nan if fit.covariance is None else float(fit.covariance[0, 0])
            row = TermRow(fit.name, fit.edf, fit.statistic, fit.test_df, fit.p_value, variance)
            if variance_factor is not None and fit.kind != "fixed":
                test = fit.statistic / variance_factor, fit.test_df, float(np.min(inference.df))
                statistic, test_df, residual_df = test if fit.kind == "random" else self._test_smooth(fit, inference)
                p_value = math.nan if math.isnan(statistic) else compute_p_value(statistic, test_df, residual_df)
                row = row._replace(statistic=statistic, test_df=test_df, p_value=p_value)
            yield row

    def _test_smooth(self, fit: TermFit, inference: Inference) -> tuple[float, float, float]:
        """Return the statistic under the covariance of `inference`, or NaN if that is too poor, and both its df."""
        df, indices = float(np.min(inference.df)), np.arange(fit.start, fit.stop)
        if fit.test_matrix is None or fit.test_weights is None or not 0 < len(fit.test_matrix) <= df:
            return math.nan, fit.test_df, df
        # Each direction after the first can absorb one cluster's residual. A direction is also concentrated on few
        # clusters, which halves the df of the covariance. Hotelling's test then takes the smoothest directions.
        rank = fit.test_weights.sum()
        residual_df = df + 1 - rank if inference.cluster_counts else math.inf
        covariance_df = residual_df / (2 - 1 / rank)
        count = int(min(max(covariance_df / 2, 1), len(fit.test_matrix)))
        matrix, weights = fit.test_matrix[:count], fit.test_weights[:count]
        covariance = matrix @ inference.select_covariance(self.first_slope + indices) @ matrix.T
        if math.isfinite(covariance_df) and np.isfinite(covariance).all():
            # The model's covariance of the directions is the identity, so the eigenvalues are design effects. A
            # direction that rests on a few outlying clusters absorbs their residuals, and its estimate is near 0.
            effects, vectors = np.linalg.eigh(covariance)
            covariance = vectors * np.maximum(effects, _MIN_DESIGN_EFFECT_FRACTION * effects.mean()) @ vectors.T
        try:
            # A triangular factor keeps the order of the directions, of which the last has a partial weight.
            lower = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            return math.nan, fit.test_df, df
        statistic, test_df = combine_squares(np.linalg.solve(lower, matrix @ self.coef[indices]), weights)
        if math.isinf(covariance_df):
            return statistic, test_df, df
        denominator_df = covariance_df - test_df + 1
        return statistic * (residual_df / df) * (denominator_df / covariance_df), test_df, denominator_df


def count_population_coefficients(additive: AdditiveFit | None, predictor: int, column_count: int) -> int:
    """Return the number of a predictor's columns before those of its random effects, which come last."""
    terms = () if additive is None else additive.terms
    return column_count - sum(
        term.stop - term.start for term in terms if term.kind == "random" and term.predictor == predictor
    )


def _split_blocks(design: Design, spans: list[tuple[str, slice]]) -> list[Any]:
    """Return the block of each term. A numeric frame or an array is one block, with a column for each term."""
    if len(design.blocks) == len(spans) and all(
        isinstance(block, TermBlock) or block.shape[1] == span.stop - span.start
        for block, (_, span) in zip(design.blocks, spans, strict=True)
    ):
        return list(design.blocks)
    first = design.blocks[0]
    matrix = (
        first if len(design.blocks) == 1 and (is_sparse(first) or isinstance(first, np.ndarray)) else design.to_dense()
    )
    # Adjacent linear terms can share a block, and an eliminated effect has no columns in `matrix`.
    groups = {block.name: block for block in design.blocks if isinstance(block, GroupedTerm)}
    return [groups[name] if name in groups else matrix[:, span] for name, span in spans]


def _test_linear_term(name: str, indices: np.ndarray, inference: Inference) -> TermRow:
    """Return the Wald test of the term's coefficients that have a standard error, on the chi-squared scale."""
    if not inference.testable:
        return TermRow(name, math.nan)
    errors = inference.std_errors[indices]
    edf, indices = float(np.count_nonzero(~np.isnan(errors))), indices[np.isfinite(errors)]
    try:
        test = inference.wald_test(np.equal.outer(indices, np.arange(len(inference.terms))))
    except ValueError:  # no coefficient has an error, or they outnumber the clusters
        return TermRow(name, edf)
    statistic = test.statistic * (1 if test.df_denominator == math.inf else test.df)
    return TermRow(name, edf, statistic, float(test.df), test.p_value)
