"""Load blocks of a design's rows, and multiply by them."""

from libc.math cimport NAN, fabs, floor
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

import numpy as np

from probreg._core.runtime.blocks cimport add_cross_products, multiply_block, pack_rows, pad_row_count, view_matrix


cdef enum:
    L1_CACHE_ELEMENTS = 8192
    MIN_BLOCK_ROWS = 64
    RUN_COST = 2  # in single entries

cdef object ARRAY = np.ndarray


cdef Matrix _view_vector(vector) except *:
    # NumPy may give a vector of one element any stride.
    cdef Matrix matrix = view_matrix(vector)
    matrix.row_stride = vector.itemsize
    return matrix


class SplineBlock:
    """The base class by which `Layout` recognizes the `SplineColumns` of `_data/term_blocks.py`."""


cdef class Layout:
    """A `Design`, with or without an intercept, ready for compiled passes."""

    def __cinit__(self, design, bint intercept):
        cdef Columns* columns = &self.columns
        cdef tuple blocks = design.blocks
        cdef Py_ssize_t parameter = intercept, dense_slot = intercept, spline_slot = 0, indexed_slot = 0, width, slot, j
        self.design, self.rows, self.spline_arrays = design, design.shape[0], []
        columns.intercept, columns.width, columns.dense_width = intercept, design.shape[1] + intercept, intercept
        columns.matrices = <Matrix*>calloc(len(blocks), sizeof(Matrix))
        columns.indexed = <IndexedColumns*>calloc(len(blocks), sizeof(IndexedColumns))
        columns.position = <Py_ssize_t*>calloc(columns.width + 1, sizeof(Py_ssize_t))
        columns.splines = <SplineColumns*>calloc(len(blocks), sizeof(SplineColumns))
        if columns.matrices == NULL or columns.indexed == NULL or columns.position == NULL or columns.splines == NULL:
            raise MemoryError
        for block in blocks:
            if isinstance(block, ARRAY):
                columns.dense_width += block.shape[1]
            elif isinstance(block, SplineBlock):
                indexed_slot += block.shape[1]
        for block in blocks:
            width = block.shape[1]
            if width == 0:
                continue
            if isinstance(block, ARRAY):
                columns.matrices[columns.n_matrices] = view_matrix(block)
                columns.n_matrices += 1
                slot, dense_slot = dense_slot, dense_slot + width
            elif isinstance(block, SplineBlock):
                self.spline_arrays += _describe_splines(columns, block, spline_slot)
                slot, spline_slot = columns.dense_width + spline_slot, spline_slot + width
            else:
                _describe_indexed(columns, block, indexed_slot)
                slot, indexed_slot = columns.dense_width + indexed_slot, indexed_slot + width
            for j in range(width):
                columns.position[slot + j] = parameter + j
            parameter += width

    def __dealloc__(self):
        free(self.columns.matrices)
        free(self.columns.indexed)
        free(self.columns.position)
        free(self.columns.splines)

    @property
    def width(self):
        return self.columns.width

    cdef object get_parameter_indices(self):
        """Return each slot's parameter."""
        cdef Py_ssize_t[::1] indices = np.empty(self.columns.width, np.intp)
        memcpy(&indices[0], self.columns.position, self.columns.width * sizeof(Py_ssize_t))
        return indices.base


cdef list _describe_splines(Columns* columns, block, Py_ssize_t first):
    """Return the arrays that the description points to, apart from those of `block`."""
    cdef SplineColumns* splines = columns.splines + columns.spline_count
    cdef Py_ssize_t entry_count = 1, index
    cdef const double[::1] knots, polynomials
    cdef list arrays = []
    if not 1 <= len(block.margins) <= MAX_MARGINS:
        raise ValueError(f"A smooth has {len(block.margins)} variables, expected 1 to {MAX_MARGINS}.")
    splines.first, splines.width = first, block.shape[1]
    splines.margin_count, splines.level_count = len(block.margins), block.level_count
    splines.multiplier, splines.level_codes = view_matrix(block.multiplier), view_matrix(block.level_codes)
    for index, margin in enumerate(block.margins):
        knots, polynomials = np.ascontiguousarray(margin.knots, float), margin.polynomials.ravel()
        arrays += [knots, polynomials]
        splines.margins[index] = SplineMargin(
            view_matrix(margin.values), SplineBasis(len(knots), &knots[0], &polynomials[0]), margin.is_cyclic
        )
        entry_count *= RUN_LENGTH
    columns.spline_count += 1
    columns.n_indexed += 1
    columns.run_count += entry_count // RUN_LENGTH
    columns.max_entries += entry_count * MAX_BLOCK_ROWS
    columns.entries_per_row += entry_count // RUN_LENGTH * RUN_COST
    return arrays


cdef int _describe_indexed(Columns* columns, block, Py_ssize_t first) except -1:
    cdef IndexedColumns* indexed = columns.indexed + columns.n_indexed - columns.spline_count
    cdef Py_ssize_t rows = block.shape[0], max_entries = 0, row, end
    columns.n_indexed += 1
    indexed.first, indexed.width = first, block.shape[1]
    if not hasattr(block, "indptr"):  # a Factor, and not a SciPy matrix
        indexed.codes, indexed.levels = view_matrix(block.codes), block.n_levels
        indexed.base = indexed.levels if block.base is None else block.base
        columns.max_entries += MAX_BLOCK_ROWS
        columns.entries_per_row += 1
        return 0
    indexed.indptr, indexed.indices = _view_vector(block.indptr), _view_vector(block.indices)
    indexed.values = _view_vector(block.data)
    for row in range(rows):
        end = get_integer(&indexed.indptr, min(row + MAX_BLOCK_ROWS, rows))
        max_entries = max(max_entries, end - get_integer(&indexed.indptr, row))
    columns.max_entries += max_entries
    columns.entries_per_row += get_integer(&indexed.indptr, rows) / <double>max(rows, 1)
    return 0


cdef Py_ssize_t choose_block_rows(Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t rows = MAX_BLOCK_ROWS
    while rows > MIN_BLOCK_ROWS and rows * columns > L1_CACHE_ELEMENTS:
        rows //= 2
    return rows


cdef size_t count_block_bytes(const Columns* columns, Py_ssize_t stride) noexcept nogil:
    return (
        (count_gram_columns(columns.dense_width) + 3) * stride * sizeof(double)
        + align_size(columns.max_entries * sizeof(double))
        + align_size(columns.max_entries * sizeof(int32_t))
    )


cdef void assign_block_buffers(const Columns* columns, Py_ssize_t stride, char* memory, Block* block) noexcept nogil:
    block.stride, block.dense = stride, <double*>memory
    block.scratch = block.dense + count_gram_columns(columns.dense_width) * stride
    block.start = <int32_t*>(block.scratch + 2 * stride)
    block.value = block.scratch + 3 * stride
    block.column = <int32_t*>(<char*>block.value + align_size(columns.max_entries * sizeof(double)))


cdef void _append_sparse(const IndexedColumns* indexed, Py_ssize_t first, Block* block, int32_t* cursor) noexcept nogil:
    cdef Py_ssize_t i, entry, index
    for i in range(block.rows):
        index = cursor[i]
        for entry in range(get_integer(&indexed.indptr, first + i), get_integer(&indexed.indptr, first + i + 1)):
            block.column[index] = indexed.first + get_integer(&indexed.indices, entry)
            block.value[index] = get_real(&indexed.values, entry)
            index += 1
        cursor[i] = index


cdef void _write_by_entries(const SplineColumns* splines, Py_ssize_t first, Py_ssize_t offset,
                            Block* block) noexcept nogil:
    """Write one entry in each row, with the level as its column and the multiplier as its value."""
    cdef double* codes = block.scratch
    cdef double* multipliers = block.scratch + block.stride
    cdef Py_ssize_t i, entry
    if splines.level_codes.columns:
        pack_rows(&splines.level_codes, first, block.rows, NULL, NULL, codes, block.stride)
    if splines.multiplier.columns:
        pack_rows(&splines.multiplier, first, block.rows, NULL, NULL, multipliers, block.stride)
    for i in range(block.rows):
        entry = block.start[i] + offset
        block.column[entry], block.value[entry] = 0, multipliers[i] if splines.multiplier.columns else 1
        if splines.level_codes.columns and 0 <= codes[i] < splines.level_count:
            block.column[entry] = <int32_t>codes[i]
        elif splines.level_codes.columns:
            block.value[entry] = 0 if codes[i] == splines.level_count else NAN


cdef Py_ssize_t _append_splines(const SplineColumns* splines, Py_ssize_t first, Py_ssize_t offset,
                                Block* block) noexcept nogil:
    """Write the entries that follow the first `offset` of each row, and return their number."""
    cdef Py_ssize_t count = splines.multiplier.columns or splines.level_codes.columns, index, i
    cdef const SplineMargin* margin
    cdef double* x = block.scratch
    cdef double low, period
    if count:
        _write_by_entries(splines, first, offset, block)
    for index in range(splines.margin_count):
        margin = &splines.margins[index]
        pack_rows(&margin.values, first, block.rows, NULL, NULL, x, block.stride)
        low = margin.basis.knots[0]
        period = margin.basis.knots[margin.basis.knot_count - 1] - low
        for i in range(block.rows if margin.is_cyclic else 0):
            if not low <= x[i] <= low + period:
                x[i] -= period * floor((x[i] - low) / period)
        get_entry_kernels().append_splines(
            block.rows,
            x,
            <int64_t*>(x + block.stride),
            &margin.basis,
            block.start,
            offset,
            count,
            splines.first if index == splines.margin_count - 1 else 0,
            block.column,
            block.value,
        )
        count = RUN_LENGTH * max(count, 1)
    return count


cdef void _load_entries(const Columns* columns, Py_ssize_t first, Block* block) noexcept nogil:
    cdef Py_ssize_t rows = block.rows, origin = 0, offset = 0, b, i
    cdef Py_ssize_t indexed_count = columns.n_indexed - columns.spline_count
    cdef const IndexedColumns* indexed = columns.indexed
    cdef int32_t* start = block.start
    cdef int32_t* cursor = <int32_t*>(block.scratch + block.stride)
    cdef int32_t fixed_count = RUN_LENGTH * columns.run_count
    block.entries = Entries(rows, start, block.column, block.value, columns.run_count)
    for b in range(indexed_count):
        fixed_count += indexed[b].codes.columns
    for i in range(rows + 1):
        start[i] = <int32_t>i * fixed_count
    for b in range(indexed_count):
        if not indexed[b].codes.columns:
            origin = get_integer(&indexed[b].indptr, first)
            for i in range(rows + 1):
                start[i] += get_integer(&indexed[b].indptr, first + i) - origin
    if columns.n_indexed == 1 and indexed.indices.row_stride == 4 and indexed.values.row_stride == 8:
        block.entries.column = <const int32_t*>indexed.indices.data + origin
        block.entries.value = <const double*>indexed.values.data + origin
        return
    for b in range(columns.spline_count):
        offset += _append_splines(columns.splines + b, first, offset, block)
    for i in range(rows):
        cursor[i] = start[i] + <int32_t>offset
    for b in range(indexed_count):
        if indexed[b].codes.columns:
            pack_rows(&indexed[b].codes, first, rows, NULL, NULL, block.scratch, block.stride)
            get_entry_kernels().append_levels(
                rows,
                block.scratch,
                indexed[b].levels,
                indexed[b].base,
                indexed[b].first,
                cursor,
                block.column,
                block.value,
            )
        else:
            _append_sparse(indexed + b, first, block, cursor)


cdef void load_block(const Columns* columns, Py_ssize_t first, Py_ssize_t rows, const double* shift,
                     const double* scale, Block* block) noexcept nogil:
    cdef Py_ssize_t slot = columns.intercept, i
    cdef double* dense = block.dense
    block.rows, block.dense_width, block.entries.rows = rows, columns.dense_width, 0
    if columns.intercept:
        for i in range(rows):
            dense[i] = 1
        for i in range(rows, pad_row_count(rows)):
            dense[i] = 0
    for i in range(columns.n_matrices):
        pack_rows(
            columns.matrices + i,
            first,
            rows,
            shift + slot if shift else NULL,
            scale + slot if scale else NULL,
            dense + slot * block.stride,
            block.stride,
        )
        slot += columns.matrices[i].columns
    if columns.n_indexed:
        _load_entries(columns, first, block)


cdef void multiply_design(const Columns* columns, const Block* block, const double* coef, Py_ssize_t count,
                          double* out) noexcept nogil:
    cdef Py_ssize_t k
    if columns.dense_width:
        multiply_block(
            block.rows,
            block.stride,
            <const double*>block.dense,
            columns.dense_width,
            coef,
            columns.width,
            out,
            count,
            0,
        )
    else:
        memset(out, 0, count * block.stride * sizeof(double))
    if columns.n_indexed:
        for k in range(count):
            get_entry_kernels().gather(
                &block.entries, coef + k * columns.width + columns.dense_width, out + k * block.stride
            )


cdef void add_transposed(const Columns* columns, const Block* block, const double* values, Py_ssize_t count,
                         double* sums) noexcept nogil:
    cdef Py_ssize_t k
    add_cross_products(
        block.rows,
        block.stride,
        values,
        count,
        <const double*>block.dense,
        columns.dense_width,
        <const double*>NULL,
        False,
        sums,
        columns.width,
    )
    if columns.n_indexed:
        for k in range(count):
            get_entry_kernels().scatter(
                &block.entries, values + k * block.stride, False, sums + k * columns.width + columns.dense_width
            )


cdef void add_squares(const Block* block, const double* weight, double* sums) noexcept nogil:
    cdef Py_ssize_t j
    cdef const double* column
    for j in range(block.dense_width):
        column = block.dense + j * block.stride
        add_cross_products(block.rows, block.stride, column, 1, column, 1, weight, False, sums + j, 1)
    if block.entries.rows:
        get_entry_kernels().scatter(&block.entries, weight, True, sums + block.dense_width)


cdef void clear_unweighted(Block* block, const double* weight, const double* products) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(block.rows):
        if (products == NULL or not fabs(products[i]) < 1e300) and weight[i] == 0:
            for j in range(block.dense_width):
                block.dense[j * block.stride + i] = 0
