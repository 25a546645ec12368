"""Scaling and rank updates of lower triangles."""

from libc.string cimport memset

from probreg._core.linalg.blas cimport gemm, syrk
from probreg._core.runtime.thread_team cimport Task, run_tasks


cdef struct RankUpdateContext:
    TriangleScaling scaling
    const double* root
    Py_ssize_t rank


cdef inline Py_ssize_t _choose_band_rows(Py_ssize_t size) noexcept nogil:
    """Return a height that gives a threaded matrix at least 16 bands."""
    return PANEL // 2 if MIN_THREADED_ORDER <= size < 16 * PANEL else PANEL


cdef inline void _run_bands(Team* team, Task task, void* context, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t band_rows = _choose_band_rows(size)
    run_tasks(team if size >= MIN_THREADED_ORDER else NULL, task, context, (size + band_rows - 1) // band_rows)


cdef inline Py_ssize_t _get_band_start(Py_ssize_t size, Py_ssize_t band) noexcept nogil:
    """The longest rows go first, which balances the threads."""
    return ((size - 1) // _choose_band_rows(size) - band) * _choose_band_rows(size)


cdef void _scale_band(void* context, Py_ssize_t band, int worker) noexcept nogil:
    cdef const TriangleScaling* state = <TriangleScaling*>context
    cdef const TriangularKernels* kernels = get_triangular_kernels()
    cdef Py_ssize_t size = state.size, first_row = _get_band_start(size, band), i
    cdef Py_ssize_t end = min(first_row + _choose_band_rows(size), size)
    for i in range(first_row, end):
        kernels.scale_row(i + 1, state.source + i * state.source_stride,
                          state.factor if state.rows == NULL else state.factor * state.rows[i], state.columns,
                          state.to + i * size)
        if state.upper == UPPER_ZERO:
            memset(state.to + i * size + i + 1, 0, (size - i - 1) * sizeof(double))
    if state.upper == UPPER_MIRROR:
        kernels.mirror_rows(first_row, end, state.to, size)


cdef void scale_lower(Team* team, TriangleScaling scaling) noexcept nogil:
    _run_bands(team, _scale_band, &scaling, scaling.size)


cdef void _subtract_band(void* context, Py_ssize_t band, int worker) noexcept nogil:
    cdef RankUpdateContext* state = <RankUpdateContext*>context
    cdef Py_ssize_t size = state.scaling.size, rank = state.rank, first_row = _get_band_start(size, band)
    cdef Py_ssize_t rows = min(_choose_band_rows(size), size - first_row)
    cdef const double* band_root = state.root + first_row * rank
    _scale_band(&state.scaling, band, worker)
    gemm(False, True, rows, first_row, rank, -1.0, band_root, rank, state.root, rank, 1.0,
         state.scaling.to + first_row * size, size)
    syrk(False, rows, rank, -1.0, band_root, rank, 1.0, state.scaling.to + first_row * (size + 1), size)


cdef void scale_and_subtract(Team* team, TriangleScaling scaling, const double* root, Py_ssize_t rank) noexcept nogil:
    cdef RankUpdateContext state = RankUpdateContext(scaling, root, rank)
    _run_bands(team, _subtract_band, &state, scaling.size)
