"""Sums over the rows of a design, in the coordinates where an information matrix is the identity."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator

import numpy as np
lazy from scipy import sparse
lazy from scipy.linalg import lapack

from probreg._core.effects.effect_columns import EffectColumns
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design, Factor
from probreg._linalg.information import Information
from probreg._runtime.progress import track_progress
from probreg._runtime.tasks import list_row_blocks, list_row_spans, map_row_spans, map_tasks
from probreg._runtime.threads import create_thread_team
from probreg._typing import FloatArray, IndexArray
from probreg.inference.robust_errors.absorbed_rows import AbsorbedRows
from probreg.inference.robust_errors.clusters import ClusterCodes
from probreg.linear.effects.rows import add_arrays

_CHUNK_ELEMENTS = 1 << 19
_MIN_SPAN_ROWS, _MAX_SPANS, _MAX_SPAN_SUMS = 16_384, 16, 1 << 22
# With this many clusters, of at most this many rows on average, the threads divide the clusters instead of the rows.
_MIN_DIVIDED_CLUSTERS, _MAX_DIVIDED_CLUSTER_ROWS = 8192, 24
_CLUSTER_WORK = 10  # for each element


def split_rows(row_count: int, row_size: int, min_rows: int = 0) -> Iterator[slice]:
    """Yield chunks of rows that fit in the cache when each row has `row_size` elements."""
    step = max(_CHUNK_ELEMENTS // max(row_size, 1), 64, min_rows)
    return (slice(start, start + step) for start in track_progress(range(0, row_count, step), "Standard errors"))


def uncenter_root(root: FloatArray, centers: Iterable[FloatArray]) -> None:
    """Move each predictor's intercept from its center to the origin, in a root with one row for each parameter."""
    start = 0
    for center in centers:
        root[start] -= center @ root[start + 1 : start + 1 + len(center)]
        start += 1 + len(center)


class WhitenedDesign:
    """A design with its intercept. Dense rows are whitened before they are summed, which keeps ill-conditioned features
    accurate. Categorical and sparse columns are summed first, and never expanded."""

    def __init__(self, information: Information, design: Design, absorbed: AbsorbedRows | None = None) -> None:
        self.information, self.design = information, design
        # With one predictor, the rows are what the effects leave of them.
        self.absorbed = absorbed if information.n_predictors == 1 else None
        self.whitener = information.whitening_matrix.T
        self.is_dense = self.absorbed is not None or design._is_dense
        self._has_array_blocks = all(isinstance(block, np.ndarray) or not block.shape[1] for block in design.blocks)

    def center_rows(self, rows: slice | IndexArray) -> FloatArray:
        """Return the selected rows as a dense matrix, centered and with the intercept's column."""
        features, first = self.design[rows].to_dense(), int(self.information.fit_intercept)
        centered = np.ones((len(features), first + features.shape[1]))
        np.subtract(features, self.information.centre, out=centered[:, first:])
        if self.absorbed is not None:
            centered -= self.absorbed.project_rows(rows)[0]
        return centered

    def whiten_rows(self, rows: slice | IndexArray) -> FloatArray:
        return self.center_rows(rows) @ self.whitener

    def compute_gram(self, weights: FloatArray) -> FloatArray:
        """Return the weighted sum of the whitened rows' outer products. The weights may be negative."""
        if self.is_dense:
            spans = split_rows(len(weights), len(self.whitener))
            chunks = ((self.whiten_rows(span), weights[span, None]) for span in spans)
            return functools.reduce(np.add, (rows.T @ (rows * row_weights) for rows, row_weights in chunks))
        return self._whiten_gram(
            compute_centered_gram(self.design, weights, self.information.centre, self.information.fit_intercept)
        )

    def sum_clusters(self, values: FloatArray, codes: ClusterCodes) -> FloatArray:
        """Return each cluster's `sum(value * whitened row)`. Rows with the code -1 are omitted."""
        return self._sum_centered_clusters(values, codes) @ self.whitener

    def compute_dense_cluster_gram(self, values: FloatArray, codes: ClusterCodes) -> FloatArray:
        """Return the sum of the outer products of the rows of `sum_clusters`."""
        sums = self._sum_centered_clusters(values, codes)

        def compute_span_gram(clusters: slice) -> FloatArray:
            whitened = sums[clusters] @ self.whitener
            return whitened.T @ whitened

        return add_arrays(map_row_spans(compute_span_gram, len(sums), None))

    def _sum_centered_clusters(self, values: FloatArray, codes: ClusterCodes) -> FloatArray:
        shape = int(codes.max()) + 1, len(self.whitener)
        if not all(shape):
            return np.zeros(shape)
        sum_rows = functools.partial(self._sum_span_clusters, values, codes, shape)
        with create_thread_team(None, _CLUSTER_WORK * len(codes) * shape[1]) as team:
            if self._has_array_blocks and shape[0] >= max(
                _MIN_DIVIDED_CLUSTERS, len(codes) / _MAX_DIVIDED_CLUSTER_ROWS
            ):
                return sum_rows(team, slice(0, len(codes)))
            # Each span has private sums, and at least as many rows as those have.
            span_count = min(
                len(codes) // max(shape[0], _MIN_SPAN_ROWS), _MAX_SPANS, _MAX_SPAN_SUMS // math.prod(shape)
            )
            parts = map_tasks(team, lambda rows: sum_rows(ThreadTeam(1), rows), list_row_spans(len(codes), span_count))
            return functools.reduce(operator.iadd, parts)

    def _sum_span_clusters(
        self, values: FloatArray, codes: ClusterCodes, shape: tuple[int, int], team: ThreadTeam, rows: slice
    ) -> FloatArray:
        sums, first, absorbed = np.zeros(shape), int(self.information.fit_intercept), self.absorbed
        blocks, shift = [block for block in self.design.blocks if block.shape[1]], np.zeros(shape[1])
        shift[first:] = self.information.centre
        if absorbed is not None and not first:
            shift += absorbed.fit.centers
        for span in list_row_blocks(rows.stop, max(_CHUNK_ELEMENTS // shape[1], 64), start=rows.start):
            indicators = EffectColumns(codes[None, span], None, np.zeros(1, np.int32), len(sums), 1)
            matrices = [block[span] for block in blocks] if self._has_array_blocks else [self.design[span].to_dense()]
            matrices.insert(0, np.broadcast_to(1.0, (span.stop - span.start, first)))
            projection = None if absorbed is None else (absorbed.columns, absorbed.estimated_sensitivities, span.start)
            indicators.add_sums(
                team, values[None, span], [0], sums, matrices=matrices, shift=shift, projection=projection
            )
        return sums

    def compute_cluster_gram(self, values: FloatArray, codes: ClusterCodes) -> FloatArray:
        """Return the sum over clusters of the outer product of `sum(value * whitened row)`. `codes` count from 0."""
        information = self.information
        indicators = sparse.csr_array((values, (codes, np.arange(len(codes)))))
        blocks, shift = [indicators.sum(axis=1)], np.concatenate([[0.0], information.centre])
        for first, block in self.design._enumerate_blocks():
            if isinstance(block, np.ndarray):
                center = shift[1 + first : 1 + first + block.shape[1]]
                blocks.append(indicators @ (block - center))
                center[:] = 0
            else:
                blocks.append(indicators @ (_convert_to_sparse(block) if isinstance(block, Factor) else block))
        gram = Design(blocks).gram()
        # Centering the other blocks would fill them in, so their shift is applied to the sums.
        gram -= np.outer(shift, gram[0])
        gram -= np.outer(gram[:, 0], shift)
        parameters = slice(0 if information.fit_intercept else 1, None)
        return self._whiten_gram(gram[parameters, parameters])

    def _whiten_gram(self, gram: FloatArray) -> FloatArray:
        """With many levels this product dominates. Symmetry and the triangular factor save three quarters of it."""
        information = self.information
        scaled = gram * information.scale * information.scale[:, None]
        whitened = lapack.dsygst(scaled.T, information.lower.T, overwrite_a=1)[0].T if len(gram) else scaled
        whitened[information.aliased], whitened[:, information.aliased] = 0, 0
        return np.where(np.tri(len(gram), dtype=bool), whitened, whitened.T)


def compute_centered_gram(design: Design, weights: FloatArray, center: FloatArray, has_intercept: bool) -> FloatArray:
    """Return the weighted Gram matrix of one predictor's parameters, with `center` subtracted from the columns."""
    # The kernel takes weights that are not negative.
    has_negative = weights.min() < 0
    gram = design._compute_moments(np.maximum(weights, 0) if has_negative else weights, center, None)
    if has_negative:
        gram -= design._compute_moments(np.maximum(-weights, 0), center, None)
    return gram if has_intercept else gram[1:, 1:]


def _convert_to_sparse(factor: Factor) -> sparse.csr_array:
    row_count = len(factor.codes)
    indicators = sparse.csr_array(
        (np.ones(row_count), factor.codes, np.arange(row_count + 1)), shape=(row_count, factor.n_levels)
    )
    return indicators[:, np.flatnonzero(np.arange(factor.n_levels) != factor.base)]
