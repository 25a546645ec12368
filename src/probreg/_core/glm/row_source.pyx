"""Rows in memory as a source of passes."""

from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

import numpy as np

from probreg._core.design.column_scaling cimport estimate_column_scaling
from probreg._core.design.columns cimport Layout
from probreg._core.design.zero_copy cimport supports_zero_copy
from probreg._core.families.family cimport Kernel
from probreg._core.glm.row_pass cimport run_row_pass
from probreg._core.runtime.blocks cimport ELEMENT_FLOAT32, ELEMENT_FLOAT64, view_matrix
from probreg._core.runtime.status cimport STATUS_OK


cdef enum:
    # Below these, float32 saves less than converting to it costs.
    MIN_FLOAT32_COLUMNS = 24
    MIN_FLOAT32_ROWS = 2000
    MIN_NARROW_FLOAT32_ROWS = 16384  # for fewer columns, which must be read without packing
    # Below this many elements, recomputing the predictors is as fast as caching them.
    MIN_CACHED_ELEMENTS = 20_000


cdef void _estimate_costs(LossSource* source, const RowData* data) noexcept nogil:
    cdef double dense = 0, entries = 0, predictors = source.predictors, pairs = 1, copies = 1
    cdef Py_ssize_t d
    for d in range(data.n_designs):
        dense += data.designs[d].dense_width
        entries += data.designs[d].entries_per_row
    if data.n_designs == 1:
        pairs, copies = predictors * (predictors + 1) / 2, predictors
    source.is_dense = entries == 0
    source.prefers_float32 = dense >= 8 and (
        source.rows >= MIN_FLOAT32_ROWS
        if dense * copies >= MIN_FLOAT32_COLUMNS
        else source.rows >= MIN_NARROW_FLOAT32_ROWS and predictors == 1 and supports_zero_copy(data.designs)
    )
    source.gradient_cost = 12 * predictors + dense * (1.4 + 0.2 * copies) + entries * (2 + 3 * copies)
    source.hessian_cost = pairs * (
        dense * dense / (40 if source.prefers_float32 else 20) + entries * (2 + dense / 8) + entries * entries
    )


cdef bint _is_float32(const RowData* data) noexcept nogil:
    cdef Py_ssize_t d, b, float32_count = 0, float64_count = 0
    for d in range(data.n_designs):
        for b in range(data.designs[d].n_matrices):
            float32_count += data.designs[d].matrices[b].element_type == ELEMENT_FLOAT32
            float64_count += data.designs[d].matrices[b].element_type == ELEMENT_FLOAT64
    return float32_count > 0 and float64_count == 0


cdef int connect_rows(LossSource* source, RowData* data) noexcept nogil:
    cdef Py_ssize_t k, start, width
    cdef int status = STATUS_OK
    source.run, source.context, data.source, data.cached_stride = run_row_pass, data, source, 0
    source.intercept, source.has_offset = data.designs.intercept, data.offset.columns > 0
    source.has_float32_columns = _is_float32(data)
    _estimate_costs(source, data)
    for k in range(source.predictors):
        start, width = source.starts[k], source.starts[k + 1] - source.starts[k]
        if k >= data.n_designs:
            memcpy(source.shift + start, source.shift, width * sizeof(double))
            memcpy(source.scale + start, source.scale, width * sizeof(double))
            memcpy(source.max_abs + start, source.max_abs, width * sizeof(double))
        elif status == STATUS_OK:
            status = estimate_column_scaling(
                data.designs + k,
                data.first,
                source.rows,
                data.weight,
                source.shift + start,
                source.scale + start,
                source.max_abs + start,
            )
    return status


cdef const double* _get_vector_address(const double[::1] values, Py_ssize_t rows, str name) except? NULL:
    if values.shape[0] != rows:
        raise ValueError(f"{name} has {values.shape[0]} rows, expected {rows}.")
    return &values[0]


cdef class RowSource(PassSource):
    """Rows for the family of `kernel`, whose predictors share one design or have one each.

    `weights` and `size` (exposure or trials) are contiguous float64. `offset` has one column, for the first predictor,
    or one for each. Only one thread may use a source at a time.
    """

    def __init__(self, Kernel kernel not None, designs, y, weights=None, offset=None, size=None, bint intercept=True):
        cdef RowData* data = &self.data
        cdef Py_ssize_t predictors = kernel.family.predictors, rows = len(y), d
        cdef list layouts = [Layout(design, intercept) for design in designs]
        cdef Layout layout
        cdef double[::1] cached_predictor
        if len(layouts) not in (1, predictors) or predictors < 1:
            raise ValueError(
                f"designs has {len(layouts)} entries, expected 1 or one for each of {predictors} predictors."
            )
        self.initialize_layout([layout.columns.width for layout in layouts] * (predictors // len(layouts)), intercept)
        self.owners = [layouts, y, weights, offset, size]
        data.designs = self.designs = <Columns*>calloc(len(layouts), sizeof(Columns))
        if self.designs == NULL:
            raise MemoryError
        for d, layout in enumerate(layouts):
            self.designs[d] = layout.columns
            if layout.rows != rows:
                raise ValueError(f"Design {d} has {layout.rows} rows, but y has {rows}.")
        data.n_designs, data.y, data.offset = len(layouts), view_matrix(y), view_matrix(offset)
        data.weight = NULL if weights is None else _get_vector_address(weights, rows, "weights")
        data.exposure_or_trials = NULL if size is None else _get_vector_address(size, rows, "size")
        if data.y.columns < kernel.family.outputs or (
            offset is not None and (data.offset.rows != rows or data.offset.columns > predictors)
        ):
            raise ValueError(
                f"y needs {kernel.family.outputs} columns (got {data.y.columns}), and offset needs {rows} rows and at "
                f"most {predictors} columns (got {data.offset.rows} x {data.offset.columns})."
            )
        if predictors == 1 and rows * self.source.size >= MIN_CACHED_ELEMENTS and data.y.columns == 1:
            self.owners.append(np.empty(rows + self.source.size))
            cached_predictor = self.owners[len(self.owners) - 1]
            data.cached_predictor, data.cached_coef = &cached_predictor[0], &cached_predictor[rows]
        self.source.rows = rows
        if connect_rows(&self.source, data) != STATUS_OK:
            raise MemoryError

    def __dealloc__(self):
        free(self.designs)
