"""Rank-revealing triangular factors that keep the columns in order."""

from libc.math cimport INFINITY, fabs, hypot, isfinite, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

import numpy as np

from probreg._core.linalg.blas cimport trsm
from probreg._core.linalg.triangles cimport (
    MIN_THREADED_ORDER, PANEL, PANEL_ELEMENTS, UPPER_ZERO, TriangleScaling, scale_lower,
)
from probreg._core.linalg.triangles cimport get_triangular_kernels as get_kernels
from probreg._core.runtime.blocks cimport allocate_aligned, free_aligned
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam, run_tasks, should_stop


cdef enum:
    # The rows of a task are a multiple of what the product kernel keeps in registers.
    KERNEL_ROWS = 6
    MAX_TILE_ROWS = 30
    MIN_TASKS = 16
    MIN_STRIP_ORDER = 512

# A column is aliased when its residual is below this fraction of the terms that cancel in it.
cdef double GRAM_TOLERANCE = 2e-7
cdef double HOUSEHOLDER_TOLERANCE = 1e-13
# An offset brings only the rounding of the data, which is less than a factorization's.
cdef double OFFSET_FRACTION = 0.005
# Finding those terms costs a triangular solve, which is skipped for a larger residual.
cdef double SAFE_RESIDUAL = 1e-3
cdef double SAFE_PIVOT = 0.03


cdef struct PanelContext:
    TriangularFactor* factor
    const double* thresholds
    Py_ssize_t first, end  # the panel's columns
    Py_ssize_t tile_rows
    double* panel  # the finished part of the panel's own rows, transposed
    double* next_panel
    Py_ssize_t lookahead_count  # the columns that are applied to the next diagonal block in advance
    double* inverse  # of the panel's diagonal block, transposed
    bint is_well_conditioned  # the diagonal block, so that multiplying by its inverse is accurate


cdef struct InversionContext:
    Team* team
    Py_ssize_t size, tile_rows
    const double* lower
    double* inverse


cdef inline Py_ssize_t _choose_tile_rows(Py_ssize_t rows) noexcept nogil:
    return min(max(rows // (MIN_TASKS * KERNEL_ROWS), 1) * KERNEL_ROWS, <Py_ssize_t>MAX_TILE_ROWS)


cdef bint _is_rounding_error(const TriangularFactor* factor, Py_ssize_t column, double residual, double tolerance,
                             const double* offset, double* work) noexcept nogil:
    """Return True if rounding alone could leave this much of a scaled column unexplained."""
    cdef Py_ssize_t i
    cdef double terms = 0
    if not residual > tolerance:
        return True
    if residual > SAFE_RESIDUAL and (offset == NULL or offset[column] * factor.scale[column] < 1e9):
        return False
    memcpy(work, factor.lower + column * factor.size, column * sizeof(double))
    get_kernels().substitute_backward(column, factor.lower, factor.size, work)
    work[column] = 1
    for i in range(column + 1):
        if offset != NULL and work[i] != 0:
            work[i] *= 1 + OFFSET_FRACTION * offset[i] * factor.scale[i]
        terms += work[i] * work[i]
    return residual <= tolerance * sqrt(terms)


cdef inline bint _is_below_threshold(const TriangularFactor* factor, const double* thresholds, Py_ssize_t column,
                                     double residual) noexcept nogil:
    return thresholds != NULL and (residual / factor.scale[column]) ** 2 <= thresholds[column]


cdef void _factor_diagonal_block(TriangularFactor* factor, const double* thresholds, Py_ssize_t first, Py_ssize_t end,
                                 double* work) noexcept nogil:
    cdef Py_ssize_t size = factor.size, i, j, k
    cdef double* lower = factor.lower
    cdef double* row
    cdef double column[PANEL]
    cdef double pivot, reciprocal, value
    for j in range(first, end):
        pivot = sqrt(max(lower[j * size + j], 0))
        factor.aliased[j] = (factor.aliased[j] or _is_below_threshold(factor, thresholds, j, pivot)
                             or _is_rounding_error(factor, j, pivot, GRAM_TOLERANCE, NULL, work))
        lower[j * size + j] = 1 if factor.aliased[j] else pivot
        reciprocal = 0 if factor.aliased[j] else 1 / pivot
        for i in range(j + 1, end):
            lower[i * size + j] *= reciprocal
            column[i - first] = lower[i * size + j]
        for i in range(j + 1, end):
            row, value = lower + i * size + first, column[i - first]
            for k in range(j + 1 - first, i + 1 - first):
                row[k] -= value * column[k]


cdef bint _factor_well_conditioned_block(PanelContext* state, double* square) noexcept nogil:
    """Factor a whole diagonal block with the vector kernels, unless some column may be aliased."""
    cdef Py_ssize_t size = state.factor.size, i
    cdef double* block = state.factor.lower + state.first * (size + 1)
    for i in range(state.first, state.end):
        if state.factor.aliased[i]:
            return False
    get_kernels().pack_panel(PANEL, PANEL, block, size, state.inverse)
    if not get_kernels().factor_square(state.inverse, SAFE_PIVOT * SAFE_PIVOT):
        return False
    for i in range(PANEL):
        if _is_below_threshold(state.factor, state.thresholds, state.first + i, state.inverse[i * (PANEL + 1)]):
            return False
    get_kernels().pack_panel(PANEL, PANEL, state.inverse, PANEL, square)
    for i in range(PANEL):
        memcpy(block + i * size, square + i * PANEL, PANEL * sizeof(double))
    get_kernels().invert_square(PANEL, block, size, square)
    get_kernels().pack_panel(PANEL, PANEL, square, PANEL, state.inverse)
    return True


cdef void _update_diagonal_block(const TriangularFactor* factor, Py_ssize_t first, Py_ssize_t first_column,
                                 Py_ssize_t end_column, double* panel) noexcept nogil:
    """Pack some finished columns of the panel at row `first`, and subtract their products from its diagonal block."""
    cdef Py_ssize_t size = factor.size, width = min(<Py_ssize_t>PANEL, size - first), count = end_column - first_column
    cdef double* rows = factor.lower + first * size
    cdef double square[PANEL_ELEMENTS]
    cdef Py_ssize_t i, j
    panel += first_column * PANEL
    get_kernels().pack_panel(width, count, rows + first_column, size, panel)
    get_kernels().multiply_panel(width, count, 1, rows + first_column, size, panel, PANEL, NULL, 0, square, PANEL)
    for i in range(width):
        for j in range(i + 1):
            rows[i * size + first + j] -= square[i * PANEL + j]


cdef void _finish_panel_tile(const PanelContext* state, Py_ssize_t tile) noexcept nogil:
    """Bring some rows of the panel, below its diagonal block, to their final values."""
    cdef Py_ssize_t size = state.factor.size, first = state.first, i, j
    cdef Py_ssize_t first_row = state.end + tile * state.tile_rows, rows = min(state.tile_rows, size - first_row)
    cdef double* part = state.factor.lower + first_row * size + first
    cdef double updated[PANEL_ELEMENTS]
    if state.is_well_conditioned:
        get_kernels().multiply_panel(rows, first, -1, part - first, size, state.panel, PANEL, part, size, updated,
                                     PANEL)
        get_kernels().multiply_panel(rows, PANEL, 1, updated, PANEL, state.inverse, PANEL, NULL, 0, part, size)
        return
    get_kernels().multiply_panel(rows, first, -1, part - first, size, state.panel, PANEL, part, size, part, size)
    trsm(True, True, rows, PANEL, 1.0, <const double*>(state.factor.lower + first * (size + 1)), size, part, size)
    for j in range(PANEL):
        if state.factor.aliased[first + j]:
            for i in range(rows):
                part[i * size + j] = 0


cdef void _run_panel_task(void* context, Py_ssize_t task, int worker) noexcept nogil:
    """The first task looks ahead to the next diagonal block, which leaves little work between two panels."""
    cdef const PanelContext* state = <PanelContext*>context
    if task:
        _finish_panel_tile(state, task - 1)
    elif state.lookahead_count:
        _update_diagonal_block(state.factor, state.end, 0, state.lookahead_count, state.next_panel)


cdef int factor_gram(Team* team, TriangularFactor* factor) noexcept nogil:
    return factor_gram_from(team, factor, factor.lower)


cdef int factor_gram_from(Team* team, TriangularFactor* factor, const double* gram) noexcept nogil:
    return factor_gram_with_thresholds(team, factor, gram, NULL)


cdef int factor_gram_with_thresholds(Team* team, TriangularFactor* factor, const double* gram,
                                     const double* thresholds) noexcept nogil:
    cdef Py_ssize_t size = factor.size, i
    cdef double square[PANEL_ELEMENTS]
    for i in range(size):
        if not isfinite(gram[i * size + i]):
            return STATUS_BAD_INPUT
        factor.scale[i] = 1 / sqrt(gram[i * size + i]) if gram[i * size + i] > 0 else 1
    scale_lower(team, TriangleScaling(size, gram, size, 1, factor.scale, factor.scale, factor.lower, UPPER_ZERO))
    if size <= PANEL:
        _factor_diagonal_block(factor, thresholds, 0, size, square)
        return STATUS_OK
    cdef double* memory = <double*>allocate_aligned((PANEL_ELEMENTS + (2 * PANEL + 1) * size) * sizeof(double))
    if memory == NULL:
        return STATUS_NO_MEMORY
    cdef double* panels = memory + PANEL_ELEMENTS
    cdef PanelContext state = PanelContext(factor, thresholds, 0, 0, 0, panels, panels + PANEL * size, 0, memory, False)
    while state.end < size and not should_stop(team):
        state.first, state.end = state.end, min(state.end + PANEL, size)
        state.panel, state.next_panel = state.next_panel, state.panel
        _update_diagonal_block(factor, state.first, state.lookahead_count, state.first, state.panel)
        state.is_well_conditioned = state.end - state.first == PANEL and _factor_well_conditioned_block(&state, square)
        if not state.is_well_conditioned:
            _factor_diagonal_block(factor, thresholds, state.first, state.end, panels + 2 * PANEL * size)
        state.tile_rows = _choose_tile_rows(size - state.end)
        state.lookahead_count = state.first if size >= MIN_THREADED_ORDER and state.end < size else 0
        run_tasks(team if size >= MIN_THREADED_ORDER else NULL, _run_panel_task, &state,
                  1 + (size - state.end + state.tile_rows - 1) // state.tile_rows)
    free_aligned(memory)
    return STATUS_OK


cdef int _scale_rows(TriangularFactor* factor) noexcept nogil:
    cdef Py_ssize_t size = factor.size, i, j
    cdef double* row
    cdef double largest, total
    for i in range(size):
        row, largest, total = factor.lower + i * size, 0, 0
        for j in range(i + 1):
            if not isfinite(row[j]):
                return STATUS_BAD_INPUT
            largest = max(largest, fabs(row[j]))
        factor.scale[i] = 1
        if largest > 1e-307:
            for j in range(i + 1):
                total += (row[j] / largest) ** 2
            factor.scale[i] = 1 / largest / sqrt(total)
        for j in range(i + 1):
            row[j] *= factor.scale[i]
        memset(row + i + 1, 0, (size - i - 1) * sizeof(double))
    return STATUS_OK


cdef void _drop_direction(TriangularFactor* factor, Py_ssize_t column, double* scratch) noexcept nogil:
    """Rotate what later columns have along an aliased column's own direction into their diagonal elements."""
    cdef Py_ssize_t size = factor.size, i, j
    cdef double* lower = factor.lower
    cdef double length, cosine, sine, previous
    for i in range(column + 1, size):
        scratch[i], lower[i * size + column] = lower[i * size + column], 0
    lower[column * size + column] = 1
    for j in range(column + 1, size):
        if scratch[j] == 0:
            continue
        length = hypot(lower[j * size + j], scratch[j])
        cosine, sine = lower[j * size + j] / length, scratch[j] / length
        for i in range(j, size):
            previous = lower[i * size + j]
            lower[i * size + j] = cosine * previous + sine * scratch[i]
            scratch[i] = cosine * scratch[i] - sine * previous


cdef int factor_householder(TriangularFactor* factor, const double* offset) noexcept nogil:
    cdef Py_ssize_t size = factor.size, i, j
    cdef double pivot
    if _scale_rows(factor) != STATUS_OK:
        return STATUS_BAD_INPUT
    cdef double* work = <double*>malloc((size + 1) * sizeof(double))
    if work == NULL:
        return STATUS_NO_MEMORY
    for j in range(size):
        pivot = factor.lower[j * size + j]
        if factor.aliased[j] or _is_rounding_error(factor, j, fabs(pivot), HOUSEHOLDER_TOLERANCE, offset, work):
            factor.aliased[j] = True
            _drop_direction(factor, j, work)
        elif pivot < 0:
            for i in range(j, size):
                factor.lower[i * size + j] *= -1
    free(work)
    return STATUS_OK


cdef Py_ssize_t count_aliased(const TriangularFactor* factor) noexcept nogil:
    cdef Py_ssize_t j, count = 0
    for j in range(factor.size):
        count += factor.aliased[j] != 0
    return count


cdef double estimate_condition_number(const TriangularFactor* factor, Py_ssize_t leading) noexcept nogil:
    """Inverse iteration, from a start that no pattern in the columns is likely to be orthogonal to."""
    cdef Py_ssize_t i, _
    cdef double squares = 1
    cdef double* x = <double*>malloc((leading + 1) * sizeof(double))
    if x == NULL:
        return INFINITY
    for i in range(leading):
        x[i] = ((i + 1) * (i + 7) * 40503 % 1021) / 510.0 - 0.999
    _normalize_vector(factor, leading, x)
    for _ in range(2):
        get_kernels().substitute_forward(leading, factor.lower, factor.size, x)
        _normalize_vector(factor, leading, x)
        get_kernels().substitute_backward(leading, factor.lower, factor.size, x)
        squares = _normalize_vector(factor, leading, x)
        # A singular value small enough to matter would dominate after one iteration.
        if squares < 100:
            break
    free(x)
    # The columns have norm 1, so the largest singular value is taken as 1.
    return max(sqrt(squares), 1) if isfinite(squares) else INFINITY


cdef double _normalize_vector(const TriangularFactor* factor, Py_ssize_t size, double* x) noexcept nogil:
    """Zero the aliased elements, scale to norm 1, and return the previous squared norm."""
    cdef Py_ssize_t i
    cdef double squares = 0, reciprocal
    for i in range(size):
        x[i] = 0 if factor.aliased[i] else x[i]
        squares += x[i] * x[i]
    reciprocal = 1 / sqrt(squares) if squares > 0 else 0
    for i in range(size):
        x[i] *= reciprocal
    return squares


cdef void _scale_vectors(const TriangularFactor* factor, double* vectors, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t v, j
    for v in range(count):
        for j in range(factor.size):
            vectors[v * factor.size + j] *= factor.scale[j]


cdef void solve_forward(const TriangularFactor* factor, double* vectors, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t size = factor.size, v, j
    _scale_vectors(factor, vectors, count)
    if count == 1:
        get_kernels().substitute_forward(size, factor.lower, size, vectors)
    else:
        trsm(True, True, count, size, 1.0, <const double*>factor.lower, size, vectors, size)
    for j in range(size):
        if factor.aliased[j]:
            for v in range(count):
                vectors[v * size + j] = 0


cdef void solve_backward(const TriangularFactor* factor, double* vectors, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t size = factor.size
    if count == 1:
        get_kernels().substitute_backward(size, factor.lower, size, vectors)
    else:
        trsm(True, False, count, size, 1.0, <const double*>factor.lower, size, vectors, size)
    _scale_vectors(factor, vectors, count)


cdef void solve_factored(const TriangularFactor* factor, double* vectors, Py_ssize_t count) noexcept nogil:
    solve_forward(factor, vectors, count)
    solve_backward(factor, vectors, count)


cdef void _invert_diagonal_block(void* context, Py_ssize_t strip, int worker) noexcept nogil:
    cdef const InversionContext* state = <InversionContext*>context
    cdef Py_ssize_t size = state.size, first = strip * PANEL, width = min(<Py_ssize_t>PANEL, size - first), i
    cdef double square[PANEL_ELEMENTS]
    cdef double* row
    get_kernels().invert_square(width, state.lower + first * (size + 1), size, square)
    for i in range(width):
        row = state.inverse + (first + i) * size + first
        memcpy(row, square + i * PANEL, width * sizeof(double))
        memset(row + width, 0, (size - first - width) * sizeof(double))


cdef void _invert_strip(void* context, Py_ssize_t strip, int worker) noexcept nogil:
    """Fill a strip of the inverse's columns, below its diagonal block."""
    cdef InversionContext* state = <InversionContext*>context
    cdef Py_ssize_t size = state.size, first_column = strip * PANEL, first_row = first_column + PANEL, rows
    cdef double* column = state.inverse + first_column * (size + 1)
    cdef double square[PANEL_ELEMENTS]
    while first_row < size and not should_stop(state.team):
        rows = min(<Py_ssize_t>PANEL, size - first_row)
        get_kernels().multiply_panel(rows, first_row - first_column, 1, state.lower + first_row * size + first_column,
                                     size, column, size, NULL, 0, square, PANEL)
        get_kernels().multiply_panel(rows, rows, -1, state.inverse + first_row * (size + 1), size, square, PANEL, NULL,
                                     0, state.inverse + first_row * size + first_column, size)
        first_row += PANEL


cdef void _invert_tile(void* context, Py_ssize_t tile, int worker) noexcept nogil:
    """Fill some rows of the inverse, leftward from their diagonal blocks. The longest rows go first."""
    cdef InversionContext* state = <InversionContext*>context
    cdef Py_ssize_t size = state.size, end = size - tile * state.tile_rows, known = (end - 1) // PANEL * PANEL, first
    cdef double* rows
    cdef double product[PANEL_ELEMENTS]
    while known > 0 and not should_stop(state.team):
        first = max(end - state.tile_rows, known)
        rows = state.inverse + first * size + known
        get_kernels().multiply_panel(end - first, end - known, 1, rows, size, state.lower + known * (size + 1) - PANEL,
                                     size, NULL, 0, product, PANEL)
        known -= PANEL
        get_kernels().multiply_panel(end - first, PANEL, -1, product, PANEL, state.inverse + known * (size + 1), size,
                                     NULL, 0, rows - PANEL, size)


cdef void invert_lower(Team* team, Py_ssize_t size, const double* lower, double* inverse) noexcept nogil:
    cdef Py_ssize_t strips = (size + PANEL - 1) // PANEL
    if size < MIN_THREADED_ORDER:
        team = NULL
    cdef InversionContext state = InversionContext(team, size, _choose_tile_rows(size // 2), lower, inverse)
    run_tasks(team, _invert_diagonal_block, &state, strips)
    # Strips use the cache better in a large matrix, but a small one has too few of them.
    if size >= MIN_STRIP_ORDER:
        run_tasks(team, _invert_strip, &state, strips - 1)
    else:
        run_tasks(team, _invert_tile, &state, (max(size - PANEL, 0) + state.tile_rows - 1) // state.tile_rows)


def factorize(ThreadTeam team not None, matrix, bint householder=False, const double[::1] offset=None):
    """Return (lower, scale, aliased, condition number) for a Gram matrix, or for a lower triangular root of one."""
    lower = np.array(matrix, dtype=float, order="C")
    if lower.ndim != 2 or lower.shape[0] != lower.shape[1] or (offset is not None and len(offset) != len(lower)):
        raise ValueError(f"matrix has shape {lower.shape} and offset {np.shape(offset)}, expected (n, n) and (n,).")
    scale, aliased = np.empty(len(lower)), np.zeros(len(lower), np.uint8)
    cdef double[:, ::1] lower_view = lower
    cdef double[::1] scale_view = scale
    cdef unsigned char[::1] aliased_view = aliased
    cdef TriangularFactor factor = TriangularFactor(len(lower), &lower_view[0, 0], &scale_view[0], &aliased_view[0])
    cdef const double* offsets = NULL if offset is None else &offset[0]
    cdef int status
    with nogil:
        status = factor_householder(&factor, offsets) if householder else factor_gram(&team.team, &factor)
    team.raise_if_stopped()
    if status == STATUS_NO_MEMORY:
        raise MemoryError
    if status == STATUS_BAD_INPUT:
        raise ValueError("matrix contains a NaN or an infinity.")
    return lower, scale, aliased.view(bool), estimate_condition_number(&factor, factor.size)
