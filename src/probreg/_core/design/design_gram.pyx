"""Weighted Gram matrices of blocks that have dense and indexed columns."""

from libc.math cimport fabs
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from probreg._core.design.columns cimport (
    MIXED_WIDTH_MULTIPLE, WIDE_GRAM, Entries, align_size, count_gram_columns, get_entry_kernels,
)
from probreg._core.linalg.gram cimport add_gram as add_wide_gram
from probreg._core.runtime.blocks cimport ELEMENT_FLOAT64, Matrix, add_cross_products, pack_rows, pad_row_count
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport run_tasks


cdef enum:
    ASSEMBLY_ROWS = 48
    # Every strip loads the whole block, so it needs this many columns for its products to dominate.
    STRIP_COLUMNS = 48
    MIN_STRIP_ENTRIES = 4  # or this many entries in each row


cdef struct BlockCopies:
    float* as_float32
    double* by_row


cdef struct AssemblyContext:
    const GramPlan* plan
    const double* sums
    double* matrix


cdef inline Py_ssize_t _pad_row_width(Py_ssize_t dense) noexcept nogil:
    return dense if dense <= 1 else (dense + MIXED_WIDTH_MULTIPLE - 1) // MIXED_WIDTH_MULTIPLE * MIXED_WIDTH_MULTIPLE


cdef inline Py_ssize_t _get_design_index(const GramPlan* plan, Py_ssize_t predictor) noexcept nogil:
    return predictor if plan.n_designs > 1 else 0


cdef inline bint _has_split_pairs(const GramPlan* plan) noexcept nogil:
    return plan.predictors == 1 and plan.designs.run_count == 0


cdef inline bint _has_diagonal_pairs(const GramPlan* plan) noexcept nogil:
    """Return True for a single factor. Its table of pairs is then the diagonal, followed by one zero."""
    return _has_split_pairs(plan) and plan.designs.n_indexed == 1 and plan.designs.indexed.codes.columns


cdef void _select_columns(GramPlan* plan, const int32_t* output) noexcept nogil:
    """Rank the selected columns of each design. `output` is each parameter's row in the matrix, or -1."""
    cdef Py_ssize_t first = 0, k, slot, row
    cdef const Columns* columns
    cdef Selection* selection
    for k in range(plan.predictors):
        columns, selection = plan.designs + _get_design_index(plan, k), plan.selections + _get_design_index(plan, k)
        for slot in range(columns.width):
            selection.rank[slot] |= output[first + columns.position[slot]] >= 0
        first += columns.width
    for k in range(plan.n_designs):
        columns, selection = plan.designs + k, plan.selections + k
        for slot in range(columns.width):
            if not selection.rank[slot]:
                selection.rank[slot] = -1
            elif slot < columns.dense_width:
                selection.rank[slot], selection.dense = selection.dense, selection.dense + 1
            else:
                selection.rank[slot], selection.indexed = selection.indexed, selection.indexed + 1
        selection.is_complete = selection.dense + selection.indexed == columns.width
    first = 0
    for k in range(plan.predictors):
        columns, selection = plan.designs + _get_design_index(plan, k), plan.selections + _get_design_index(plan, k)
        for slot in range(columns.width):
            row = output[first + columns.position[slot]]
            if row >= 0:
                plan.table_indices[row] = TableIndex(k, selection.rank[slot], slot >= columns.dense_width)
        first += columns.width


cdef inline Py_ssize_t _reserve_table(GramPlan* plan, Py_ssize_t element_count) noexcept nogil:
    cdef Py_ssize_t offset = plan.size
    plan.size += align_size(element_count * sizeof(double)) // sizeof(double)
    return offset


cdef void _reserve_tables(GramPlan* plan) noexcept nogil:
    cdef Py_ssize_t a, b
    cdef const Selection* left
    cdef const Selection* right
    cdef TableOffsets* tables = plan.tables
    for a in range(plan.predictors):
        for b in range(a + 1):
            left, right = plan.selections + _get_design_index(plan, a), plan.selections + _get_design_index(plan, b)
            tables.dense = _reserve_table(plan, left.dense * right.dense)
            tables.mixed = tables.mixed_transposed = _reserve_table(plan, left.indexed * _pad_row_width(right.dense))
            if _has_diagonal_pairs(plan):
                tables.pairs = _reserve_table(plan, left.indexed + 1)
            elif left == right:
                tables.pairs = _reserve_table(plan, left.indexed * (left.indexed + 1) // 2)
            else:
                tables.mixed_transposed = _reserve_table(plan, right.indexed * _pad_row_width(left.dense))
                tables.pairs = _reserve_table(plan, left.indexed * right.indexed)
            tables += 1


cdef int plan_gram(GramPlan* plan, const Columns* designs, Py_ssize_t n_designs, Py_ssize_t predictors,
                   const Py_ssize_t* working_set, Py_ssize_t order, bint use_float32) noexcept nogil:
    cdef Py_ssize_t pairs = predictors * (predictors + 1) // 2, parameters = 0, j
    plan.designs, plan.n_designs, plan.predictors = designs, n_designs, predictors
    plan.order, plan.size, plan.use_float32 = order, 0, use_float32
    plan.strip = Strip(0, 1)
    for j in range(predictors):
        parameters += designs[_get_design_index(plan, j)].width
    plan.selections = <Selection*>calloc(
        1,
        n_designs * sizeof(Selection)
        + pairs * sizeof(TableOffsets)
        + order * sizeof(TableIndex)
        + 2 * parameters * sizeof(int32_t),
    )
    if plan.selections == NULL:
        return STATUS_NO_MEMORY
    plan.tables = <TableOffsets*>(plan.selections + n_designs)
    plan.table_indices = <TableIndex*>(plan.tables + pairs)
    cdef int32_t* output = <int32_t*>(plan.table_indices + order)
    cdef int32_t* ranks = output + parameters
    for j in range(n_designs):
        plan.selections[j].rank, ranks = ranks, ranks + designs[j].width
    memset(output, -1, parameters * sizeof(int32_t))
    for j in range(order):
        output[working_set[j] if working_set else j] = j
    _select_columns(plan, output)
    _reserve_tables(plan)
    return STATUS_OK


cdef void free_plan(GramPlan* plan) noexcept nogil:
    free(plan.selections)
    plan.selections = NULL


cdef inline bint _has_entries(const GramPlan* plan) noexcept nogil:
    cdef Py_ssize_t d
    for d in range(plan.n_designs):
        if plan.selections[d].indexed:
            return True
    return False


cdef size_t count_gram_scratch_bytes(const GramPlan* plan, Py_ssize_t stride) noexcept nogil:
    cdef size_t size = align_size(plan.n_designs * sizeof(BlockCopies)) + stride * sizeof(float)
    cdef Py_ssize_t d
    for d in range(plan.n_designs):
        size += plan.use_float32 * count_gram_columns(plan.selections[d].dense) * stride * sizeof(float)
        size += _has_entries(plan) * _pad_row_width(plan.selections[d].dense) * stride * sizeof(double)
    return size


cdef int count_gram_strips(const GramPlan* plan) noexcept nogil:
    cdef Py_ssize_t columns = 0, k
    for k in range(plan.predictors):
        columns += plan.selections[_get_design_index(plan, k)].dense
    if plan.predictors > 1:
        return max(min(plan.predictors * (plan.predictors + 1) // 2, columns // STRIP_COLUMNS), 1)
    if _has_split_pairs(plan) and plan.designs.entries_per_row >= MIN_STRIP_ENTRIES:
        columns = max(columns, plan.selections.indexed)
    return max(columns // STRIP_COLUMNS, 1)


cdef void _compact_block(const Selection* selection, Block* block) noexcept nogil:
    cdef Py_ssize_t stride = block.stride, count = 0, entry = 0, end, i, j
    cdef const int32_t* rank = selection.rank + block.dense_width
    cdef Entries entries = block.entries
    cdef int32_t column
    for j in range(block.dense_width):
        if 0 <= selection.rank[j] < j:
            memcpy(block.dense + selection.rank[j] * stride, block.dense + j * stride, stride * sizeof(double))
    block.dense_width = selection.dense
    for i in range(entries.rows):
        end = entries.start[i + 1]
        while entry < end:
            column = rank[entries.column[entry]]
            block.column[count], block.value[count] = column, entries.value[entry]
            count += column >= 0
            entry += 1
        block.start[i + 1] = count
    block.entries = Entries(entries.rows, block.start, block.column, block.value, 0)


cdef void _copy_by_row(const Block* block, double* by_row) noexcept nogil:
    cdef Py_ssize_t width = _pad_row_width(block.dense_width), i, j
    cdef const double* column
    if width > block.dense_width:
        memset(by_row, 0, block.rows * width * sizeof(double))
    for j in range(block.dense_width):
        column = block.dense + j * block.stride
        for i in range(block.rows):
            by_row[i * width + j] = column[i]


cdef void _make_copies(const GramPlan* plan, Block* blocks, BlockCopies* copies, char* memory) noexcept nogil:
    cdef Py_ssize_t stride = blocks.stride, d
    cdef Block* block
    cdef Matrix as_float64
    for d in range(plan.n_designs):
        block = blocks + d
        if not plan.selections[d].is_complete:
            _compact_block(plan.selections + d, block)
        if plan.use_float32:
            copies[d].as_float32 = <float*>memory
            memory = memory + count_gram_columns(block.dense_width) * stride * sizeof(float)
            as_float64 = Matrix(
                <char*>block.dense,
                block.rows,
                block.dense_width,
                sizeof(double),
                stride * sizeof(double),
                ELEMENT_FLOAT64,
            )
            pack_rows(&as_float64, 0, block.rows, NULL, NULL, copies[d].as_float32, stride)
        if _has_entries(plan):
            copies[d].by_row = <double*>memory
            memory += _pad_row_width(block.dense_width) * stride * sizeof(double)
            _copy_by_row(block, copies[d].by_row)


cdef inline void _convert_weights(Py_ssize_t rows, const double* weight, float* as_float32) noexcept nogil:
    cdef Py_ssize_t i
    # Subnormal products are slow.
    for i in range(pad_row_count(rows)):
        as_float32[i] = <float>(0 if fabs(weight[i]) < 1e-28 else weight[i])


cdef void _add_dense(const GramPlan* plan, Block* blocks, const BlockCopies* copies, Py_ssize_t left, Py_ssize_t right,
                     const double* weights, float* float32_weight, double* sums) noexcept nogil:
    cdef Py_ssize_t rows = blocks.rows, stride = blocks.stride
    cdef Py_ssize_t height = blocks[left].dense_width, width = blocks[right].dense_width
    # The wide kernel overwrites the block, so it applies only to a single predictor.
    if plan.predictors == 1 and width >= WIDE_GRAM and is_nonnegative(rows, weights):
        if plan.use_float32:
            add_wide_gram(rows, stride, copies.as_float32, width, weights, sums, width, plan.strip)
        else:
            add_wide_gram(rows, stride, blocks.dense, width, weights, sums, width, plan.strip)
    elif plan.predictors == 1 and plan.strip.index:
        return
    elif plan.use_float32:
        _convert_weights(rows, weights, float32_weight)
        add_cross_products(
            rows,
            stride,
            <const float*>copies[left].as_float32,
            height,
            <const float*>copies[right].as_float32,
            width,
            <const float*>float32_weight,
            left == right,
            sums,
            width,
        )
    else:
        add_cross_products(
            rows,
            stride,
            <const double*>blocks[left].dense,
            height,
            <const double*>blocks[right].dense,
            width,
            weights,
            left == right,
            sums,
            width,
        )


cdef inline void _add_mixed(const Block* indexed, const Block* dense, const BlockCopies* copies, const double* weight,
                            double* sums) noexcept nogil:
    if indexed.entries.rows and dense.dense_width and indexed.entries.start[indexed.rows]:
        get_entry_kernels().add_mixed(&indexed.entries, weight, copies.by_row, _pad_row_width(dense.dense_width), sums)


cdef void _add_strip_pairs(const Entries* entries, const double* weights, Strip strip, double* sums) noexcept nogil:
    """Add the products of each row's entries to the strip's rows of their packed lower triangle.

    Two rows of the triangle share each loop, which halves the loads of entries and the short loops' overhead.
    """
    cdef const int32_t* columns = entries.column
    cdef const double* values = entries.value
    cdef Py_ssize_t i, a, b, first, pending, column
    cdef double* row
    cdef double* pending_row = NULL
    cdef double multiplier, pending_multiplier = 0, value, total
    for i in range(entries.rows):
        first, pending = entries.start[i], -1
        for a in range((entries.start[i + 1] if weights[i] != 0 else first) - 1, first - 1, -1):
            if strip.count > 1 and columns[a] % strip.count != strip.index:
                continue
            column = columns[a]
            row, multiplier = sums + column * (column + 1) // 2, weights[i] * values[a]
            if pending < 0:
                pending, pending_row, pending_multiplier = a, row, multiplier
                continue
            for b in range(first, a + 1):
                column, value = columns[b], values[b]
                total = row[column] + multiplier * value
                pending_row[column] += pending_multiplier * value
                row[column] = total
            for b in range(a + 1, pending + 1):
                pending_row[columns[b]] += pending_multiplier * values[b]
            pending = -1
        for b in range(first, pending + 1):
            pending_row[columns[b]] += pending_multiplier * values[b]


cdef void _add_entries(const GramPlan* plan, Block* blocks, const BlockCopies* copies, Py_ssize_t left,
                       Py_ssize_t right, const double* weights, const TableOffsets* tables,
                       double* sums) noexcept nogil:
    _add_mixed(blocks + left, blocks + right, copies + right, weights, sums + tables.mixed)
    if left != right:
        _add_mixed(blocks + right, blocks + left, copies + left, weights, sums + tables.mixed_transposed)
    if blocks[left].entries.rows and blocks[right].entries.rows and not _has_split_pairs(plan):
        get_entry_kernels().add_pairs(
            &blocks[left].entries,
            NULL if left == right else &blocks[right].entries,
            weights,
            plan.selections[right].indexed,
            sums + tables.pairs,
        )


cdef void add_gram(const GramPlan* plan, Block* blocks, const double* weights, char* scratch,
                   double* sums) noexcept nogil:
    cdef Py_ssize_t stride = blocks.stride, a, b, left, right
    cdef BlockCopies* copies = <BlockCopies*>scratch
    cdef float* float32_weight = <float*>(scratch + align_size(plan.n_designs * sizeof(BlockCopies)))
    cdef const TableOffsets* tables = plan.tables
    cdef bint is_in_strip
    _make_copies(plan, blocks, copies, <char*>(float32_weight + stride))
    for a in range(plan.predictors):
        for b in range(a + 1):
            left, right = _get_design_index(plan, a), _get_design_index(plan, b)
            is_in_strip = (tables - plan.tables) % plan.strip.count == plan.strip.index
            if is_in_strip or plan.predictors == 1:
                _add_dense(plan, blocks, copies, left, right, weights, float32_weight, sums + tables.dense)
            if is_in_strip:
                _add_entries(plan, blocks, copies, left, right, weights, tables, sums)
            if _has_diagonal_pairs(plan):
                if is_in_strip:
                    get_entry_kernels().scatter(&blocks.entries, weights, True, sums + tables.pairs)
            elif _has_split_pairs(plan):
                _add_strip_pairs(&blocks.entries, weights, plan.strip, sums + tables.pairs)
            tables, weights = tables + 1, weights + stride


cdef inline Py_ssize_t _locate_sum(const GramPlan* plan, TableIndex a, TableIndex b) noexcept nogil:
    cdef const TableOffsets* tables = plan.tables + <Py_ssize_t>a.predictor * (a.predictor + 1) // 2 + b.predictor
    cdef const Selection* left = plan.selections + _get_design_index(plan, a.predictor)
    cdef const Selection* right = plan.selections + _get_design_index(plan, b.predictor)
    cdef Py_ssize_t i = a.rank, j = b.rank
    if a.indexed != b.indexed:
        if a.indexed:
            return tables.mixed + i * _pad_row_width(right.dense) + j
        return tables.mixed_transposed + j * _pad_row_width(left.dense) + i
    if left == right and j > i:
        i, j = j, i
    if not a.indexed:
        return tables.dense + i * right.dense + j
    if _has_diagonal_pairs(plan):
        return tables.pairs + (i if i == j else left.indexed)
    return tables.pairs + (i * (i + 1) // 2 if left == right else i * right.indexed) + j


cdef void _assemble_rows(void* context, Py_ssize_t part, int worker) noexcept nogil:
    cdef const AssemblyContext* assembly = <AssemblyContext*>context
    cdef GramPlan plan = assembly.plan[0]
    cdef Py_ssize_t i, j
    cdef double* row
    for i in range(part * ASSEMBLY_ROWS, min((part + 1) * ASSEMBLY_ROWS, plan.order)):
        row = assembly.matrix + i * plan.order
        for j in range(i + 1):
            row[j] = assembly.sums[_locate_sum(&plan, plan.table_indices[i], plan.table_indices[j])]


cdef void assemble_gram(Team* team, const GramPlan* plan, const double* sums, double* matrix) noexcept nogil:
    cdef AssemblyContext assembly = AssemblyContext(plan, sums, matrix)
    run_tasks(team, _assemble_rows, &assembly, (plan.order + ASSEMBLY_ROWS - 1) // ASSEMBLY_ROWS)
