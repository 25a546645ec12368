"""Find the leaf of each row in a fitted tree."""

from libc.math cimport isnan

import numpy as np

from probreg._core.runtime.blocks cimport Matrix, compute_block_stride, pack_rows, view_matrix
from probreg._core.runtime.reduction cimport Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef struct TraversalContext:
    Matrix X
    Py_ssize_t stride, n_levels
    const Py_ssize_t* feature
    const Py_ssize_t* left
    const Py_ssize_t* level_start
    const double* threshold
    const unsigned char* missing_left
    const unsigned char* level_left
    Py_ssize_t* out


cdef int _traverse_block(void* context, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    # All rows advance one level at a time, so that the processor overlaps their memory accesses.
    cdef const TraversalContext* tree = <TraversalContext*>context
    cdef double* block = <double*>scratch
    cdef Py_ssize_t* nodes = tree.out + first
    cdef Py_ssize_t i, node
    cdef bint has_advanced = True, goes_left
    cdef double x
    pack_rows(&tree.X, first, rows, NULL, NULL, block, tree.stride)
    while has_advanced:
        has_advanced = False
        for i in range(rows):
            node = nodes[i]
            if tree.feature[node] < 0:
                continue
            x = block[tree.feature[node] * tree.stride + i]
            goes_left = x <= tree.threshold[node]
            if isnan(x) or tree.level_start[node] >= 0:
                goes_left = tree.missing_left[node]
                if 0 <= x < tree.threshold[node] and tree.level_start[node] + x < tree.n_levels:
                    goes_left = tree.level_left[tree.level_start[node] + <Py_ssize_t>x]
            nodes[i], has_advanced = tree.left[node] + 1 - goes_left, True
    return STATUS_OK


def find_leaves(ThreadTeam team not None, X, const Py_ssize_t[::1] feature, const Py_ssize_t[::1] left,
                const double[::1] threshold, const unsigned char[::1] missing_left, const Py_ssize_t[::1] level_start,
                const unsigned char[::1] level_left):
    """Return the node in which each row ends."""
    cdef Matrix matrix = view_matrix(X)
    cdef Py_ssize_t nodes = feature.shape[0], node, block_rows = 256 if matrix.columns < 256 else 16
    cdef bint is_valid = 0 < nodes == left.shape[0] == threshold.shape[0] == missing_left.shape[0]
    is_valid &= nodes == level_start.shape[0]
    for node in range(nodes if is_valid else 0):
        is_valid &= feature[node] < 0 or (feature[node] < matrix.columns and node < left[node] < nodes - 1)
    if not is_valid:
        raise ValueError(f"The node arrays do not describe a tree on {matrix.columns} features. Fit it again.")
    result = np.zeros(matrix.rows, np.intp)
    cdef Py_ssize_t[::1] out = result
    cdef TraversalContext tree = TraversalContext(
        X=matrix, stride=compute_block_stride(block_rows), n_levels=level_left.shape[0], feature=&feature[0],
        left=&left[0], level_start=&level_start[0], threshold=&threshold[0], missing_left=&missing_left[0],
        level_left=&level_left[0], out=&out[0])
    cdef Reduction reduction = Reduction(_traverse_block, &tree, matrix.rows, block_rows, 0,
                                         (matrix.columns + 1) * tree.stride * sizeof(double))
    reduce_or_raise(team, &reduction, NULL)
    return result
