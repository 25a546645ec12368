"""Copy the rows of a tree's nodes into consecutive ranges."""

from libc.stdint cimport int32_t
from libc.string cimport memcpy

import numpy as np

from probreg._core.runtime.reduction cimport Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef enum:
    BLOCK_ROWS = 2048


cdef struct GatherContext:
    const int32_t* entries
    const Py_ssize_t* first
    const Py_ssize_t* bounds
    Py_ssize_t node_count, row_bytes
    const unsigned char* source
    unsigned char* target


cdef inline void _copy_rows(const unsigned char* source, const int32_t* entries, Py_ssize_t count,
                            Py_ssize_t row_bytes, unsigned char* target) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(target + i * row_bytes, source + entries[2 * i] * row_bytes, row_bytes)


cdef int _gather_block(void* context, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    cdef const GatherContext* gather = <GatherContext*>context
    cdef Py_ssize_t node, start, count
    cdef const int32_t* entries
    for node in range(gather.node_count):
        start = max(first, gather.bounds[node])
        count = min(first + rows, gather.bounds[node + 1]) - start
        if count <= 0:
            continue
        entries = gather.entries + 2 * (gather.first[node] + start - gather.bounds[node])
        # A constant size compiles to one load and one store.
        if gather.row_bytes == 8:
            _copy_rows(gather.source, entries, count, 8, gather.target + start * 8)
        else:
            _copy_rows(gather.source, entries, count, gather.row_bytes, gather.target + start * gather.row_bytes)
    return STATUS_OK


def gather_node_rows(ThreadTeam team not None, values, const int32_t[:, ::1] entries not None,
                     const Py_ssize_t[::1] first not None, const Py_ssize_t[::1] bounds not None):
    """Return rows of `values`. Those from `bounds[k]` to `bounds[k + 1]` are listed by `entries` from `first[k]` on.

    `entries` is rows x (row, rank).
    """
    result = np.empty((bounds[first.shape[0]], *values.shape[1:]), values.dtype)
    cdef const unsigned char[::1] source = values.ravel().view(np.uint8)
    cdef unsigned char[::1] target = result.ravel().view(np.uint8)
    cdef GatherContext gather = GatherContext(
        entries=&entries[0, 0], first=&first[0], bounds=&bounds[0], node_count=first.shape[0],
        row_bytes=source.shape[0] // len(values), source=&source[0], target=&target[0])
    cdef Py_ssize_t block_rows = max(<Py_ssize_t>BLOCK_ROWS, first.shape[0])
    cdef Reduction reduction = Reduction(_gather_block, &gather, len(result), block_rows, 0, 0)
    reduce_or_raise(team, &reduction, NULL)
    return result
