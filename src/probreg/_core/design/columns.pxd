# The compiled form of a design. Its columns are ordered in slots: the intercept, the dense columns, then the indexed
# (spline, and then sparse and categorical) ones.
# Parameters follow the caller's order instead, with the intercept first.

from libc.stdint cimport int32_t, int64_t, uint16_t

from probreg._core.linalg.gram cimport GRAM_COLUMN_MULTIPLE
from probreg._core.runtime.blocks cimport Matrix
from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "entries.h" nogil:
    enum:
        MIXED_WIDTH_MULTIPLE, RUN_LENGTH
    ctypedef struct Entries:
        Py_ssize_t rows
        const int32_t* start
        const int32_t* column
        const double* value
        Py_ssize_t run_count
    ctypedef struct SplineBasis:
        Py_ssize_t knot_count
        const double* knots
        const double* polynomials
    ctypedef struct EntryKernels:
        void append_splines(Py_ssize_t, const double*, int64_t*, const SplineBasis*, const int32_t*, Py_ssize_t,
                            Py_ssize_t, int32_t, int32_t*, double*) noexcept nogil
        void append_levels(Py_ssize_t, const double*, int32_t, int32_t, int32_t, int32_t*, int32_t*,
                           double*) noexcept nogil
        void gather(const Entries*, const double*, double*) noexcept nogil
        void scatter(const Entries*, const double*, int, double*) noexcept nogil
        void add_mixed(const Entries*, const double*, const double*, Py_ssize_t, double*) noexcept nogil
        void add_pairs(const Entries*, const Entries*, const double*, Py_ssize_t, double*) noexcept nogil
        void add_coded_rows(Py_ssize_t, const uint16_t*, const uint16_t*, const double*, const double*, Py_ssize_t,
                            double*) noexcept nogil
    const EntryKernels* entry_kernels_for(int variant)


cdef enum:
    MAX_BLOCK_ROWS = 256
    # From this many dense columns on, the Gram kernel of _core/linalg/gram.pxd is the faster one.
    WIDE_GRAM = 40
    MAX_MARGINS = 4


cdef struct IndexedColumns:
    Py_ssize_t first, width  # among the indexed columns
    Matrix codes  # a factor's; a sparse matrix has no column here
    Py_ssize_t levels, base  # without a base level, `base` is `levels`
    Matrix indptr, indices, values


cdef struct SplineMargin:
    Matrix values
    SplineBasis basis
    bint is_cyclic


cdef struct SplineColumns:
    Py_ssize_t first, width  # among the indexed columns
    Py_ssize_t margin_count, level_count
    SplineMargin margins[<int>MAX_MARGINS]
    Matrix multiplier, level_codes  # without a column if absent


cdef struct Columns:
    Py_ssize_t width, dense_width  # both count the intercept
    bint intercept
    Py_ssize_t n_matrices, n_indexed
    Matrix* matrices
    IndexedColumns* indexed
    Py_ssize_t* position  # each slot's parameter
    Py_ssize_t max_entries  # in any MAX_BLOCK_ROWS consecutive rows
    double entries_per_row
    Py_ssize_t spline_count, run_count  # the spline blocks, which `n_indexed` counts too, and their runs in each row
    SplineColumns* splines


cdef struct Block:
    Py_ssize_t rows, stride, dense_width
    double* dense
    Entries entries
    # Buffers for entries that cannot be read without copying.
    int32_t* start
    int32_t* column
    double* value
    double* scratch  # two columns


cdef class Layout:
    cdef Columns columns
    cdef readonly object design
    cdef list spline_arrays
    cdef readonly Py_ssize_t rows
    cdef object get_parameter_indices(self)


cdef size_t count_block_bytes(const Columns* columns, Py_ssize_t stride) noexcept nogil

# Assigns a block's buffers in `count_block_bytes` of aligned memory.
cdef void assign_block_buffers(const Columns* columns, Py_ssize_t stride, char* memory, Block* block) noexcept nogil

# `shift` and `scale` are by slot, may be NULL, and apply to dense columns only.
cdef void load_block(const Columns* columns, Py_ssize_t first, Py_ssize_t rows, const double* shift,
                     const double* scale, Block* block) noexcept nogil

# Overwrites `count` columns of `out` with the block times as many vectors of coefficients by slot.
cdef void multiply_design(const Columns* columns, const Block* block, const double* coef, Py_ssize_t count,
                          double* out) noexcept nogil

# Adds the transposed block times `count` columns of `values` to as many vectors by slot.
cdef void add_transposed(const Columns* columns, const Block* block, const double* values, Py_ssize_t count,
                         double* sums) noexcept nogil

cdef void add_squares(const Block* block, const double* weight, double* sums) noexcept nogil

# Zeroes the dense values of the rows of weight 0, which may be invalid. Given their products with some
# coefficients, it skips the rows whose product is finite.
cdef void clear_unweighted(Block* block, const double* weight, const double* products) noexcept nogil

# Returns the rows of a block that keep `columns` columns in the L1 cache.
cdef Py_ssize_t choose_block_rows(Py_ssize_t columns) noexcept nogil


cdef inline const EntryKernels* get_entry_kernels() noexcept nogil:
    return entry_kernels_for(get_active_variant())


cdef inline Py_ssize_t count_gram_columns(Py_ssize_t columns) noexcept nogil:
    return columns + GRAM_COLUMN_MULTIPLE if columns >= WIDE_GRAM else columns


cdef inline size_t align_size(size_t size) noexcept nogil:
    return (size + 63) // 64 * 64


cdef inline Py_ssize_t get_integer(const Matrix* vector, Py_ssize_t index) noexcept nogil:
    # SciPy's indices have 32 or 64 bits.
    if vector.row_stride == 4:
        return (<const int32_t*>vector.data)[index]
    return (<const int64_t*>vector.data)[index]


cdef inline double get_real(const Matrix* vector, Py_ssize_t index) noexcept nogil:
    if vector.row_stride == 4:
        return (<const float*>vector.data)[index]
    return (<const double*>vector.data)[index]
