"""The scores of the rows in a tree's nodes, whitened by each node's sample covariance.

Under the model's own covariance, heavy tails would be mistaken for a change in scale.
"""

from libc.math cimport sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

import numpy as np

from probreg._core.families.constant_fits cimport read_constant_block
from probreg._core.families.family cimport Derivatives, FamilyBlock, evaluate_family
from probreg._core.families.family_arrays cimport FamilyArrayContext, FamilyRows, plan_blocks
from probreg._core.linalg.blas cimport compute_dot_product
from probreg._core.runtime.blocks cimport add_cross_products, pad_row_count
from probreg._core.runtime.group_tasks cimport run_group_tasks
from probreg._core.runtime.reduction cimport Reduction, reduce_rows
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport Team, get_team_size


# A score is a combination of the earlier ones if less than this fraction of its sum of squares remains.
cdef double MIN_RESIDUAL_FRACTION = 1e-12


cdef struct ScoreContext:
    FamilyArrayContext rows
    Py_ssize_t block_size, sum_count
    const double* weights
    const double* predictors
    const int32_t* entries
    const Py_ssize_t* first
    const Py_ssize_t* end
    const Py_ssize_t* offset
    double* scores  # predictors x rows, in the order of `rows`
    double* roots  # a square matrix of order `sum_count` for each worker
    double* weighted_scores
    double* totals
    bint out_of_memory


cdef struct NodePass:
    const ScoreContext* scoring
    Py_ssize_t node
    const double* root


cdef int _add_score_products(void* context, Py_ssize_t first, Py_ssize_t count, double* sums,
                             void* scratch) noexcept nogil:
    """Store a block's scores, and add the weighted products of 1 and those scores."""
    cdef const ScoreContext* scoring = (<NodePass*>context).scoring
    cdef Py_ssize_t node = (<NodePass*>context).node, start = scoring.offset[node] + first, k, i
    cdef Py_ssize_t stride = scoring.rows.stride, score_count = scoring.sum_count - 1
    cdef FamilyBlock rows = read_constant_block(&scoring.rows, start, count, scoring.predictors + node * score_count,
                                                <double*>scratch)
    cdef double* weights = <double*>scratch
    cdef double* ones = weights + scoring.rows.inputs * stride
    cdef Derivatives out = Derivatives(NULL, ones + stride, NULL, 0, NULL)
    evaluate_family(&scoring.rows.family, &rows, &out)
    memcpy(weights, scoring.weights + start, count * sizeof(double))
    for i in range(pad_row_count(count)):
        ones[i] = 1
    for k in range(score_count):
        memcpy(scoring.scores + k * scoring.rows.y.rows + start, out.score + k * stride, count * sizeof(double))
        memset(out.score + k * stride + count, 0, (pad_row_count(count) - count) * sizeof(double))
    memset(weights + count, 0, (pad_row_count(count) - count) * sizeof(double))
    add_cross_products(count, stride, <const double*>ones, scoring.sum_count, <const double*>ones, scoring.sum_count,
                       <const double*>weights, True, sums, scoring.sum_count)
    return STATUS_OK


cdef void _factorize_moments(double* root, Py_ssize_t order) noexcept nogil:
    """Replace sums of products by the Cholesky factor of their means, with its diagonal inverted or 0 if singular."""
    cdef double total = root[0], mean, residual = 0
    cdef Py_ssize_t k, j
    for k in range(order):
        for j in range(k + 1):
            mean = root[k * order + j] / total
            residual = mean - compute_dot_product(j, root + k * order, root + j * order)
            if j < k:
                root[k * order + j] = residual * root[j * order + j]
            else:
                root[k * order + k] = 1 / sqrt(residual) if residual > MIN_RESIDUAL_FRACTION * mean else 0


cdef int _whiten_block(void* context, Py_ssize_t first, Py_ssize_t count, double* sums, void* scratch) noexcept nogil:
    cdef const NodePass* node_pass = <NodePass*>context
    cdef const ScoreContext* scoring = node_pass.scoring
    cdef Py_ssize_t order = scoring.sum_count, stride = scoring.rows.y.rows, k, j, i
    cdef const double* weights = scoring.weights + scoring.offset[node_pass.node] + first
    cdef const int32_t* entries = scoring.entries + 2 * (scoring.first[node_pass.node] + first)
    cdef double* scores = scoring.scores + scoring.offset[node_pass.node] + first
    cdef double* score
    cdef const double* previous_score
    cdef double factor, mean
    for k in range(1, order):
        score = scores + (k - 1) * stride
        for j in range(1, k):
            previous_score, factor = scores + (j - 1) * stride, node_pass.root[k * order + j]
            for i in range(count):
                score[i] -= factor * previous_score[i]
        mean, factor = node_pass.root[k * order], node_pass.root[k * order + k]
        for i in range(count):
            score[i] = (score[i] - mean) * factor
    for i in range(count):
        score = scoring.weighted_scores + entries[2 * i] * order
        score[0] = weights[i]
        for k in range(1, order):
            score[k] = weights[i] * scores[(k - 1) * stride + i]
    return STATUS_OK


cdef void _score_node(void* context, Py_ssize_t node, int worker, Team* team) noexcept nogil:
    cdef ScoreContext* scoring = <ScoreContext*>context
    cdef Py_ssize_t size = scoring.sum_count * scoring.sum_count
    cdef double* root = scoring.roots + worker * pad_row_count(size)
    cdef NodePass node_pass = NodePass(scoring, node, root)
    cdef Reduction reduction = Reduction(_add_score_products, &node_pass, scoring.end[node] - scoring.first[node],
                                         scoring.rows.block_rows, size, scoring.block_size * sizeof(double))
    cdef int status = reduce_rows(team, &reduction, root)
    if status == STATUS_OK:
        scoring.totals[node] = root[0]
        _factorize_moments(root, scoring.sum_count)
        reduction.task, reduction.sums_size = _whiten_block, 0
        status = reduce_rows(team, &reduction, NULL)
    if status == STATUS_NO_MEMORY:
        scoring.out_of_memory = True


def compute_node_scores(FamilyRows rows not None, bint has_precisions, const double[::1] weights,
                        const double[:, ::1] predictors, const int32_t[:, ::1] entries, const Py_ssize_t[::1] first,
                        const Py_ssize_t[::1] end, const Py_ssize_t[::1] offset):
    """Return each training row's weight and weighted, whitened scores, and each node's total weight.

    A node has the range from `first` to `end` of `entries`, which is rows x (row, rank). `rows` and `weights` hold its
    rows in that order, from its `offset` on. The results of rows outside these nodes are undefined. The weights of
    `rows` are used only if `has_precisions`, since a precision is part of its row's distribution.
    """
    cdef Py_ssize_t sum_count = rows.context.family.predictors + 1
    weighted_scores, totals = np.empty((entries.shape[0], sum_count)), np.empty(first.shape[0])
    cdef double[:, ::1] weighted_view = weighted_scores, scores = np.empty((sum_count - 1, weights.shape[0]))
    cdef double[::1] totals_view = totals
    cdef double[::1] roots = np.empty(get_team_size(rows.context.team) * pad_row_count(sum_count * sum_count))
    cdef ScoreContext scoring = ScoreContext(
        rows=rows.context, block_size=0, sum_count=sum_count, weights=&weights[0], predictors=&predictors[0, 0],
        entries=&entries[0, 0], first=&first[0], end=&end[0], offset=&offset[0], scores=&scores[0, 0], roots=&roots[0],
        weighted_scores=&weighted_view[0, 0], totals=&totals_view[0], out_of_memory=False)
    if not has_precisions:
        scoring.rows.weight.columns = 0
    scoring.block_size = plan_blocks(&scoring.rows)
    cdef int status
    with nogil:
        status = run_group_tasks(rows.context.team, _score_node, &scoring, &first[0], &end[0], first.shape[0])
    rows._check_status(STATUS_NO_MEMORY if scoring.out_of_memory else status)
    return weighted_scores, totals
