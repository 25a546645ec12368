"""Choose the center and the scale of each column without a pass over the data."""

from libc.math cimport fabs, frexp, isfinite, ldexp

from probreg._core.design.columns cimport IndexedColumns, get_integer, get_real
from probreg._core.runtime.blocks cimport Matrix, allocate_aligned, free_aligned, pack_rows
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK


cdef enum:
    RUN_COUNT = 16
    RUN_ROWS = 32
    SAMPLE_ROWS = 512
    STRIDE = 528
    PANEL_COLUMNS = 16
    MAX_TRIMS = 8

# With less of the weight on one side of the mean, that side is trimmed.
cdef double MIN_SIDE_FRACTION = 0.161


cdef struct RowSample:
    Py_ssize_t first, end, runs, count
    const double* weight
    Py_ssize_t run_first[RUN_COUNT]
    Py_ssize_t run_lengths[RUN_COUNT]
    short indices[SAMPLE_ROWS]  # of the rows with nonzero weight, in a packed column
    double weights[SAMPLE_ROWS]


cdef void _choose_rows(RowSample* sample) noexcept nogil:
    cdef Py_ssize_t row = sample.first, rows = sample.end - sample.first, run, i
    sample.runs = sample.count = 0
    for run in range(RUN_COUNT):
        row = max(row, sample.first + max(rows - RUN_ROWS, 0) * run // (RUN_COUNT - 1))
        while sample.weight != NULL and row < sample.end and sample.weight[row] == 0:
            row += 1
        if row >= sample.end:
            return
        sample.run_first[run], sample.run_lengths[run] = row, min(<Py_ssize_t>RUN_ROWS, sample.end - row)
        for i in range(sample.run_lengths[run]):
            sample.indices[sample.count] = run * RUN_ROWS + i
            sample.weights[sample.count] = sample.weight[row + i] if sample.weight else 1
            sample.count += sample.weights[sample.count] != 0
        sample.runs, row = run + 1, row + RUN_ROWS


cdef double _estimate_center(const RowSample* sample, double* values) noexcept nogil:
    """Return the mean, trimmed if a few outliers would dominate it. Overwrites the values."""
    cdef Py_ssize_t count = sample.count, retained_count, i, _
    cdef double retained_weights[SAMPLE_ROWS]
    cdef const double* weights = sample.weights
    cdef double mean = 0, total, above, origin, value
    for _ in range(MAX_TRIMS):
        origin, mean, total, above = values[0], 0, 0, 0
        for i in range(count):
            mean += weights[i] * (values[i] - origin)
            total += weights[i]
        mean = origin + mean / total
        for i in range(count):
            above += weights[i] * (values[i] > mean)
        if not 0 < min(above, total - above) < MIN_SIDE_FRACTION * total:
            break
        retained_count = 0
        for i in range(count):
            value = values[retained_count] = values[i]
            retained_weights[retained_count] = weights[i]
            retained_count += (value > mean) == (2 * above > total)
        count, weights = retained_count, &retained_weights[0]
    return mean


cdef double _find_first_difference(const RowSample* sample, const Matrix* column, double shift,
                                   double* work) noexcept nogil:
    """Return the first nonzero distance from `shift`, for a column that is constant in the sample."""
    cdef Py_ssize_t first = sample.first, rows, i
    while first < sample.end:
        rows = min(<Py_ssize_t>SAMPLE_ROWS, sample.end - first)
        pack_rows(column, first, rows, NULL, NULL, work, STRIDE)
        for i in range(rows):
            if work[i] != shift and (sample.weight == NULL or sample.weight[first + i] != 0):
                return fabs(work[i] - shift)
        first += rows
    return 0


cdef inline Matrix _select_columns(const Matrix* matrix, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    cdef Matrix part = matrix[0]
    part.data, part.columns = matrix.data + first * matrix.column_stride, count
    return part


cdef void _measure_panel(const RowSample* sample, const Matrix* panel, bint is_centered, double* work, double* shift,
                         double* max_abs) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double* values = work + PANEL_COLUMNS * STRIDE
    cdef double low, high
    cdef Matrix column
    for i in range(sample.runs):
        pack_rows(panel, sample.run_first[i], sample.run_lengths[i], NULL, NULL, work + i * RUN_ROWS, STRIDE)
    for j in range(panel.columns):
        low = high = work[j * STRIDE + sample.indices[0]]
        for i in range(sample.count):
            values[i] = work[j * STRIDE + sample.indices[i]]
            low, high = min(low, values[i]), max(high, values[i])
        shift[j] = _estimate_center(sample, values) if is_centered else 0
        max_abs[j] = max(high - shift[j], shift[j] - low)
        if max_abs[j] == 0:
            column = _select_columns(panel, j, 1)
            max_abs[j] = _find_first_difference(sample, &column, shift[j], values)


cdef void _measure_sparse(const RowSample* sample, const IndexedColumns* indexed, double* max_abs) noexcept nogil:
    """Find each column's largest magnitude among enough rows to cover nearly all columns, or else among all rows."""
    cdef Py_ssize_t row, entry, column, unseen_count = indexed.width, entry_count = 0
    for column in range(indexed.width):
        max_abs[column] = 0
    for row in range(sample.first, sample.end):
        if sample.weight != NULL and sample.weight[row] == 0:
            continue
        for entry in range(get_integer(&indexed.indptr, row), get_integer(&indexed.indptr, row + 1)):
            column = get_integer(&indexed.indices, entry)
            unseen_count -= max_abs[column] == 0 and get_real(&indexed.values, entry) != 0
            max_abs[column] = max(max_abs[column], fabs(get_real(&indexed.values, entry)))
            entry_count += 1
        if unseen_count == 0 and entry_count > 16 * indexed.width:
            return


cdef int estimate_column_scaling(const Columns* columns, Py_ssize_t first, Py_ssize_t rows, const double* weight,
                                 double* shift, double* scale, double* max_abs) noexcept nogil:
    cdef RowSample sample
    cdef Py_ssize_t slot = columns.intercept, b, j, parameter
    cdef Matrix panel
    cdef int exponent
    for j in range(columns.width):
        shift[j], scale[j], max_abs[j] = 0, 1, 1
    sample.first, sample.end, sample.weight = first, first + rows, weight
    _choose_rows(&sample)
    if sample.count == 0:
        return STATUS_OK
    cdef double* work = <double*>allocate_aligned((PANEL_COLUMNS + 1) * STRIDE * sizeof(double))
    if work == NULL:
        return STATUS_NO_MEMORY
    for b in range(columns.n_matrices):
        j = 0
        while j < columns.matrices[b].columns:
            panel = _select_columns(
                columns.matrices + b, j, min(<Py_ssize_t>PANEL_COLUMNS, columns.matrices[b].columns - j)
            )
            parameter, slot, j = columns.position[slot], slot + panel.columns, j + PANEL_COLUMNS
            _measure_panel(&sample, &panel, columns.intercept, work, shift + parameter, max_abs + parameter)
    for b in range(columns.spline_count):
        if columns.splines[b].multiplier.columns:
            parameter = columns.position[columns.dense_width + columns.splines[b].first]
            _measure_panel(&sample, &columns.splines[b].multiplier, False, work, shift + parameter, max_abs + parameter)
            for j in range(columns.splines[b].width):
                max_abs[parameter + j] = max_abs[parameter]
    free_aligned(work)
    for b in range(columns.n_indexed - columns.spline_count):
        if not columns.indexed[b].codes.columns:
            parameter = columns.position[columns.dense_width + columns.indexed[b].first]
            _measure_sparse(&sample, columns.indexed + b, max_abs + parameter)
    for slot in range(columns.intercept, columns.width):
        parameter = columns.position[slot]
        if not (isfinite(max_abs[parameter]) and max_abs[parameter] > 1e-300):
            max_abs[parameter] = 1
        elif slot < columns.dense_width:
            # A power of two scales without rounding.
            max_abs[parameter] = frexp(max_abs[parameter], &exponent)
            scale[parameter] = ldexp(1, -exponent)
    return STATUS_OK
