"""One pass over blocks of rows that yields mergeable sums."""

from libc.string cimport memset

from probreg._core.runtime.blocks cimport allocate_aligned, free_aligned
from probreg._core.runtime.integers cimport divide_rounding_up
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK, STATUS_STOPPED
from probreg._core.runtime.thread_team cimport get_team_size, run_tasks, should_stop

cdef extern from * nogil:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    static void advise_huge_pages(void *memory, size_t size) {
        size_t skip = -(size_t)memory % 4096;
        madvise((char *)memory + skip, size - skip, MADV_HUGEPAGE);
    }
    #else
    #define advise_huge_pages(memory, size) ((void)0)
    #endif
    """
    void advise_huge_pages(void* memory, size_t size)


cdef enum:
    LARGE_BYTES = 1 << 22
    MAX_PARTS = 64
    # A part has this many rows for each row of a square matrix of sums, so that merging costs little beside the pass.
    ROWS_PER_SUMS_ROW = 4
    # A task merges at most this many sums, and adds at least this many numbers if it can.
    MAX_MERGE_CHUNK = 512
    MIN_MERGE_WORK = 4096
    MIN_PARTS = 16
    CACHE_LINE_DOUBLES = 8


cdef struct ReductionContext:
    const Reduction* reduction
    Team* team
    Py_ssize_t blocks, parts, part_size, chunk_size
    double* total  # the first part's sums
    double* other_sums
    char* scratch
    size_t scratch_stride
    void** contexts
    int strips
    int status[MAX_PARTS]


cdef inline Py_ssize_t _count_blocks(const Reduction* reduction) noexcept nogil:
    return divide_rounding_up(reduction.rows, reduction.block_rows)


cdef Py_ssize_t count_parts(const Reduction* reduction) noexcept nogil:
    """Return a count that depends on the shape alone. It is a power of two if there are sums to merge."""
    cdef Py_ssize_t blocks = _count_blocks(reduction)
    cdef Py_ssize_t parts = 2 if blocks > 1 else 1
    cdef double matrix_order
    if reduction.sums_size == 0:
        return min(max(blocks, 1), <Py_ssize_t>MAX_PARTS)
    while 2 * parts <= min(MIN_PARTS if MIN_PARTS <= blocks < 2 * MIN_PARTS else blocks // 2, <Py_ssize_t>MAX_PARTS):
        matrix_order = reduction.rows / (2.0 * parts * ROWS_PER_SUMS_ROW)
        if matrix_order * matrix_order < reduction.sums_size:
            break
        parts *= 2
    return parts


cdef inline double* _get_part_sums(const ReductionContext* state, Py_ssize_t part) noexcept nogil:
    return state.total if part == 0 else state.other_sums + (part - 1) * state.part_size


cdef void _clear_chunk(void* context, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef ReductionContext* state = <ReductionContext*>context
    cdef Py_ssize_t first = chunk * state.chunk_size, part
    cdef Py_ssize_t count = min(state.chunk_size, state.reduction.sums_size - first)
    for part in range(state.parts):
        memset(_get_part_sums(state, part) + first, 0, count * sizeof(double))


cdef void _sum_strip(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef ReductionContext* state = <ReductionContext*>context
    cdef const Reduction* reduction = state.reduction
    cdef Py_ssize_t part = index // state.strips, strip = index % state.strips, block, first
    cdef int status = STATUS_OK
    if state.strips == 1 and reduction.sums_size:
        memset(_get_part_sums(state, part), 0, reduction.sums_size * sizeof(double))
    for block in range(state.blocks * part // state.parts, state.blocks * (part + 1) // state.parts):
        first = block * reduction.block_rows
        status = reduction.task(state.contexts[strip], first, min(reduction.block_rows, reduction.rows - first),
                                _get_part_sums(state, part), state.scratch + worker * state.scratch_stride)
        if status != STATUS_OK or (block % 4 == 3 and should_stop(state.team)):
            break
    if strip == 0:
        state.status[part] = status


cdef void _merge_chunk(void* context, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef ReductionContext* state = <ReductionContext*>context
    cdef Py_ssize_t part, i
    cdef Py_ssize_t end = min((chunk + 1) * state.chunk_size, state.reduction.sums_size)
    cdef double* total = state.total
    cdef const double* other
    for part in range(state.parts - 1):
        other = state.other_sums + part * state.part_size
        for i in range(chunk * state.chunk_size, end):
            total[i] += other[i]


cdef void* allocate_large(size_t size) noexcept nogil:
    cdef void* memory = allocate_aligned(size)
    if memory != NULL and size >= LARGE_BYTES:
        advise_huge_pages(memory, size)
    return memory


cdef void _plan_reduction(ReductionContext* state, const Reduction* reduction) noexcept nogil:
    state.blocks, state.parts = _count_blocks(reduction), count_parts(reduction)
    state.part_size = (reduction.sums_size // CACHE_LINE_DOUBLES + 2) * CACHE_LINE_DOUBLES
    state.chunk_size = min(max(reduction.sums_size // MIN_PARTS // CACHE_LINE_DOUBLES * CACHE_LINE_DOUBLES,
                               MIN_MERGE_WORK // state.parts), <Py_ssize_t>MAX_MERGE_CHUNK)
    state.scratch_stride = (reduction.scratch_bytes // 64 + 1) * 64


cdef size_t count_reduction_bytes(const Team* team, const Reduction* reduction) noexcept nogil:
    cdef ReductionContext state
    _plan_reduction(&state, reduction)
    return (state.parts - 1) * state.part_size * sizeof(double) + get_team_size(team) * state.scratch_stride


cdef int reduce_rows(Team* team, const Reduction* reduction, double* sums) noexcept nogil:
    cdef void* context = reduction.context
    return reduce_rows_in(team, reduction, sums, NULL, &context, 1)


cdef int reduce_or_raise(ThreadTeam team, const Reduction* reduction, double* sums) except -1:
    cdef int status
    with nogil:
        status = reduce_rows(&team.team, reduction, sums)
    if status == STATUS_NO_MEMORY:
        raise MemoryError
    team.raise_if_stopped()
    return 0


cdef int reduce_rows_in(Team* team, const Reduction* reduction, double* sums, void* memory, void** contexts,
                        int strips) noexcept nogil:
    cdef void* allocation = NULL
    if memory == NULL:
        memory = allocation = allocate_large(count_reduction_bytes(team, reduction))
    cdef int status = STATUS_NO_MEMORY if memory == NULL else _reduce(team, reduction, sums, memory, contexts, strips)
    free_aligned(allocation)
    return status


cdef int _reduce(Team* team, const Reduction* reduction, double* sums, void* memory, void** contexts,
                 int strips) noexcept nogil:
    cdef ReductionContext state
    _plan_reduction(&state, reduction)
    cdef Py_ssize_t chunk_count = divide_rounding_up(reduction.sums_size, state.chunk_size), part
    state.reduction, state.team, state.total, state.other_sums = reduction, team, sums, <double*>memory
    state.scratch = <char*>(state.other_sums + (state.parts - 1) * state.part_size)
    state.contexts, state.strips = contexts, strips
    if strips > 1:
        run_tasks(team, _clear_chunk, &state, chunk_count)
    run_tasks(team, _sum_strip, &state, state.parts * strips)
    if state.parts > 1 and reduction.sums_size:
        run_tasks(team, _merge_chunk, &state, chunk_count)
    if team != NULL and team.stopped:
        return STATUS_STOPPED
    for part in range(state.parts):
        if state.status[part] != STATUS_OK:
            return state.status[part]
    return STATUS_OK
