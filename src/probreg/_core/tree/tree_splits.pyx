"""Find and make the splits of a tree's nodes, from the rows' scores."""

from libc.stdint cimport int32_t
from libc.stdlib cimport free, malloc, qsort
from libc.string cimport memcpy, memset

import numpy as np

from probreg._core.runtime.thread_team cimport ThreadTeam, run_tasks

cdef extern from * nogil:
    void __builtin_prefetch(const void*)


cdef enum:
    MISSING = 2147483647  # the rank of a NaN
    MAX_SCORE_COUNT = 1000  # the limit on multinomial classes
    MIN_TASK_COUNT = 16
    MIN_PART_ROWS = 4096

MISSING_RANK = MISSING


cdef struct Entry:
    int32_t row, rank


cdef struct Level:
    double key
    Py_ssize_t first, end
    double* sums


# The best split of one node on one feature. A numeric one sends the entries before `cut` left, and the missing if
# `alternative`. A categorical one sends the first `cut` levels left, in the order of their mean in score `alternative`.
cdef struct Split:
    double gain
    Py_ssize_t cut, alternative


cdef struct SplitContext:
    Entry* entries  # features x rows; each node owns the same range in every feature, sorted by rank
    Py_ssize_t rows, features, sum_count
    const unsigned char* categorical
    const double* weighted_scores  # rows x sum_count: the weight, then the weighted scores
    unsigned char* goes_left
    double min_weight
    const Py_ssize_t* first
    const Py_ssize_t* end
    const double* totals
    Py_ssize_t parts  # the tasks that share the cuts of one node and feature
    double* part_sums  # nodes x features x (parts - 1) x sum_count
    Split* splits  # nodes x features x parts
    Py_ssize_t* feature
    Py_ssize_t* left_rows
    Py_ssize_t* adjacent_rows  # nodes x 2: the rows on either side of a numeric cut
    Py_ssize_t* missing_side  # 0 for left, 1 for right, or -1 if no value is missing
    double* gain
    Py_ssize_t partition_parts  # the tasks that share the partition of one node and feature
    Entry* part_entries  # the tasks' results: `entries` itself if there is one part
    Py_ssize_t* part_left_rows
    bint out_of_memory


cdef inline void _add_sums(double* sums, const double* terms, Py_ssize_t sum_count) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(sum_count):
        sums[k] += terms[k]


cdef inline void _update_best_split(const double* left, Py_ssize_t sum_count, double total, double min_weight,
                                    Py_ssize_t cut, Py_ssize_t alternative, Split* best) noexcept nogil:
    # The score test's statistic, which is chi-squared under the null hypothesis.
    cdef double right = total - left[0], square = 0
    cdef Py_ssize_t k
    for k in range(1, sum_count):
        square += left[k] * left[k]
    if square * total > best.gain * left[0] * right and left[0] >= min_weight and right >= min_weight:
        best[0] = Split(square * total / (left[0] * right) * (1 + 1e-10), cut, alternative)


cdef inline Py_ssize_t _count_observed(const Entry* entries, Py_ssize_t count) noexcept nogil:
    while count and entries[count - 1].rank == MISSING:
        count -= 1
    return count


cdef inline void _add_entries(const SplitContext* search, const Entry* entries, Py_ssize_t first, Py_ssize_t end,
                              double* sums, Py_ssize_t sum_count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(first, end):
        _add_sums(sums, search.weighted_scores + entries[i].row * sum_count, sum_count)


cdef void _sum_part(void* context, Py_ssize_t index, int worker) noexcept nogil:
    """Sum one part of a numeric feature's observed entries. The scans of the later parts start from these sums."""
    cdef const SplitContext* search = <SplitContext*>context
    cdef Py_ssize_t scan = index // (search.parts - 1), part = index % (search.parts - 1)
    cdef Py_ssize_t node = scan // search.features, feature = scan % search.features
    cdef const Entry* entries = search.entries + feature * search.rows + search.first[node]
    cdef Py_ssize_t count = _count_observed(entries, search.end[node] - search.first[node])
    cdef double sums[MAX_SCORE_COUNT + 1]
    memset(sums, 0, search.sum_count * sizeof(double))
    if not search.categorical[feature]:
        _add_entries(search, entries, count * part // search.parts, count * (part + 1) // search.parts, sums,
                     search.sum_count)
    memcpy(search.part_sums + index * search.sum_count, sums, search.sum_count * sizeof(double))


cdef inline Split _scan_numeric_feature(const SplitContext* search, Py_ssize_t index, const Entry* entries,
                                        Py_ssize_t count, double total, double* left,
                                        Py_ssize_t sum_count) noexcept nogil:
    cdef Split best = Split(0, 0, 0)
    cdef Py_ssize_t observed_count = _count_observed(entries, count), part = index % search.parts, i, alternative
    cdef const double* part_sums = search.part_sums + index // search.parts * (search.parts - 1) * sum_count
    cdef const double* weighted_scores = search.weighted_scores
    cdef double min_weight = search.min_weight
    cdef Py_ssize_t end = min(observed_count * (part + 1) // search.parts, count - 1)
    for alternative in range(1 + (observed_count < count)):
        memset(left, 0, sum_count * sizeof(double))
        _add_entries(search, entries, observed_count, count if alternative else observed_count, left, sum_count)
        for i in range(part):
            _add_sums(left, part_sums + i * sum_count, sum_count)
        for i in range(observed_count * part // search.parts, min(observed_count - alternative, end)):
            __builtin_prefetch(weighted_scores + entries[min(i + 24, count - 1)].row * sum_count)
            _add_sums(left, weighted_scores + entries[i].row * sum_count, sum_count)
            if entries[i].rank != entries[i + 1].rank:
                _update_best_split(left, sum_count, total, min_weight, i + 1, alternative, &best)
    return best


cdef int _compare_levels(const void* a, const void* b) noexcept nogil:
    cdef const Level* x = <Level*>a
    cdef const Level* y = <Level*>b
    return (x.key > y.key) - (x.key < y.key) or (x.first > y.first) - (x.first < y.first)


cdef Level* _sum_levels(SplitContext* search, const Entry* entries, Py_ssize_t count,
                        Py_ssize_t* level_count) noexcept nogil:
    cdef Py_ssize_t i, size = 1, level_index = -1
    for i in range(1, count):
        size += entries[i].rank != entries[i - 1].rank
    cdef Level* levels = <Level*>malloc(size * (sizeof(Level) + search.sum_count * sizeof(double)))
    if levels == NULL:
        search.out_of_memory = True
        return NULL
    memset(levels + size, 0, size * search.sum_count * sizeof(double))
    for i in range(count):
        if i == 0 or entries[i].rank != entries[i - 1].rank:
            level_index += 1
            levels[level_index] = Level(0, i, i, <double*>(levels + size) + level_index * search.sum_count)
        levels[level_index].end += 1
        _add_sums(levels[level_index].sums, search.weighted_scores + entries[i].row * search.sum_count,
                  search.sum_count)
    level_count[0] = size
    return levels


cdef void _sort_levels(Level* levels, Py_ssize_t size, Py_ssize_t score) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        levels[i].key = levels[i].sums[score] / levels[i].sums[0]
    qsort(levels, size, sizeof(Level), _compare_levels)


cdef Split _scan_categorical_feature(SplitContext* search, const Entry* entries, Py_ssize_t count, double total,
                                     double* left) noexcept nogil:
    cdef Split best = Split(0, 0, 0)
    cdef Py_ssize_t size = 0, score, i
    cdef Level* levels = _sum_levels(search, entries, count, &size)
    for score in range(1, search.sum_count):
        _sort_levels(levels, size, score)
        memset(left, 0, search.sum_count * sizeof(double))
        for i in range(size - 1):
            _add_sums(left, levels[i].sums, search.sum_count)
            _update_best_split(left, search.sum_count, total, search.min_weight, i + 1, score, &best)
    free(levels)
    # Subtract the gain that sorting the levels yields under the null hypothesis.
    best.gain -= max(size - 2, 0)
    return best


cdef void _scan_feature(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef SplitContext* search = <SplitContext*>context
    cdef Py_ssize_t node = index // search.parts // search.features, feature = index // search.parts % search.features
    cdef Py_ssize_t count = search.end[node] - search.first[node]
    cdef const Entry* entries = search.entries + feature * search.rows + search.first[node]
    cdef double small_sums[3]
    cdef double sums[MAX_SCORE_COUNT + 1]
    cdef double total = search.totals[node]
    if search.categorical[feature]:
        search.splits[index] = Split(0, 0, 0)
        if index % search.parts == 0:
            search.splits[index] = _scan_categorical_feature(search, entries, count, total, sums)
    elif search.sum_count == 3:
        search.splits[index] = _scan_numeric_feature(search, index, entries, count, total, small_sums, 3)
    else:
        search.splits[index] = _scan_numeric_feature(search, index, entries, count, total, sums, search.sum_count)


cdef inline void _mark_left_rows(const SplitContext* search, Py_ssize_t node, const Entry* entries, Py_ssize_t first,
                                 Py_ssize_t end) noexcept nogil:
    cdef unsigned char* goes_left = search.goes_left
    cdef Py_ssize_t i
    search.left_rows[node] += end - first
    for i in range(first, end):
        goes_left[entries[i].row] = True


cdef void _select_split(void* context, Py_ssize_t node, int worker) noexcept nogil:
    cdef SplitContext* search = <SplitContext*>context
    cdef Py_ssize_t count = search.end[node] - search.first[node], feature = -1, size = 0, i, j
    cdef Split best = Split(0, 0, 0)
    cdef Level* levels
    cdef const Split* splits = search.splits + node * search.features * search.parts
    for j in range(search.features * search.parts):
        # Rounding does not decide between features that make the same split.
        if splits[j].gain > best.gain * (1 + 1e-9):
            best, feature = splits[j], j // search.parts
    search.feature[node], search.gain[node], search.left_rows[node] = feature, best.gain, 0
    search.missing_side[node] = -1
    if feature < 0:
        return
    cdef const Entry* entries = search.entries + feature * search.rows + search.first[node]
    if search.categorical[feature]:
        levels = _sum_levels(search, entries, count, &size)
        _sort_levels(levels, size, best.alternative)
        for j in range(min(best.cut, size)):
            _mark_left_rows(search, node, entries, levels[j].first, levels[j].end)
        free(levels)
    else:
        _mark_left_rows(search, node, entries, 0, best.cut)
        if best.alternative:
            _mark_left_rows(search, node, entries, _count_observed(entries, count), count)
        for i in range(2):
            search.adjacent_rows[2 * node + i] = entries[best.cut - 1 + i].row
    if entries[count - 1].rank == MISSING:
        search.missing_side[node] = not search.goes_left[entries[count - 1].row]


cdef inline (Py_ssize_t, Py_ssize_t) _locate_part(const SplitContext* search, Py_ssize_t index) noexcept nogil:
    """Return the offset and the count of the entries that a task partitions. The count is 0 if none need to move."""
    cdef Py_ssize_t parts = search.partition_parts, part = index % parts
    cdef Py_ssize_t node = index // parts // search.features, feature = index // parts % search.features
    cdef Py_ssize_t count = search.end[node] - search.first[node], start = count * part // parts
    # A numeric feature is already partitioned by its own cut, unless its missing values go left.
    cdef bint is_partitioned = (feature == search.feature[node] and not search.categorical[feature]
                                and search.missing_side[node] != 0)
    if search.feature[node] < 0 or is_partitioned:
        return 0, 0
    return feature * search.rows + search.first[node] + start, count * (part + 1) // parts - start


cdef void _partition_entries(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef SplitContext* search = <SplitContext*>context
    cdef Py_ssize_t offset, count, i, left = 0, right = 0
    offset, count = _locate_part(search, index)
    cdef const Entry* entries = search.entries + offset
    cdef Entry* target = search.part_entries + offset
    cdef const unsigned char* goes_left = search.goes_left
    cdef Entry entry
    cdef Entry* right_entries = <Entry*>malloc((count + 1) * sizeof(Entry))
    if right_entries == NULL:
        search.out_of_memory = True
        return
    for i in range(count):
        entry = entries[i]
        target[left] = right_entries[right] = entry
        left += goes_left[entry.row]
        right = i + 1 - left
    memcpy(target + left, right_entries, right * sizeof(Entry))
    search.part_left_rows[index] = left
    free(right_entries)


cdef void _merge_part(void* context, Py_ssize_t index, int worker) noexcept nogil:
    """Copy a partitioned part back: its left entries move down, and its right ones move up."""
    cdef const SplitContext* search = <SplitContext*>context
    cdef Py_ssize_t parts = search.partition_parts, first_index = index // parts * parts
    cdef Py_ssize_t offset, count, other, left = search.part_left_rows[index], earlier_right = 0, later_left = 0
    offset, count = _locate_part(search, index)
    for other in range(first_index, index):
        earlier_right += _locate_part(search, other)[1] - search.part_left_rows[other]
    for other in range(index + 1, first_index + parts):
        later_left += search.part_left_rows[other]
    memcpy(search.entries + offset - earlier_right, search.part_entries + offset, left * sizeof(Entry))
    memcpy(search.entries + offset + left + later_left, search.part_entries + offset + left,
           (count - left) * sizeof(Entry))


cdef class NodeSplits:
    """The best split of each node, and the children of the nodes that have one, in order."""

    cdef readonly object feature  # or -1 for no split
    cdef readonly object gain
    cdef readonly object adjacent_rows  # nodes x 2: the rows on either side of a numeric cut
    cdef readonly object missing_side  # 0 for left, 1 for right, or -1 if no value is missing
    cdef readonly object child_parent, child_first, child_end


cdef _list_children(const SplitContext* search, Py_ssize_t node_count):
    """Return three arrays: each child's parent, and the first and the end of its range."""
    cdef Py_ssize_t child = 0, node
    children = np.empty((3, 2 * node_count), np.intp)
    cdef Py_ssize_t[:, ::1] view = children
    for node in range(node_count):
        if search.feature[node] >= 0:
            view[0, child] = view[0, child + 1] = node
            view[1, child], view[2, child + 1] = search.first[node], search.end[node]
            view[2, child] = view[1, child + 1] = search.first[node] + search.left_rows[node]
            child += 2
    return children[0, :child], children[1, :child], children[2, :child]


def split_nodes(ThreadTeam team not None, int32_t[:, :, ::1] entries, const unsigned char[::1] categorical,
                const Py_ssize_t[::1] first, const Py_ssize_t[::1] end, const double[:, ::1] weighted_scores,
                const double[::1] totals, double min_weight):
    """Split each node where its scores change most, and return the `NodeSplits`.

    `entries` is features x rows x (row, rank), and each node's range of it is partitioned in place. `weighted_scores`
    and `totals` are the results of `compute_node_scores`.
    """
    cdef Py_ssize_t nodes = first.shape[0], features = entries.shape[0], rows = entries.shape[1]
    cdef Py_ssize_t sum_count = weighted_scores.shape[1], scan_count = nodes * features
    if sum_count - 1 > MAX_SCORE_COUNT:
        raise ValueError(f"The family has {sum_count - 1} parameters, and the limit for a tree is {MAX_SCORE_COUNT}.")
    cdef Py_ssize_t parts = 1, node_rows = 0, node
    if scan_count < MIN_TASK_COUNT:
        for node in range(nodes):
            node_rows += end[node] - first[node]
        parts += min((MIN_TASK_COUNT + scan_count - 1) // scan_count, node_rows // nodes // MIN_PART_ROWS)
    cdef NodeSplits result = NodeSplits()
    result.feature, result.missing_side = np.empty(nodes, np.intp), np.empty(nodes, np.intp)
    result.gain, result.adjacent_rows = np.empty(nodes), np.zeros((nodes, 2), np.intp)
    cdef Py_ssize_t[::1] feature = result.feature, missing_side = result.missing_side
    cdef Py_ssize_t[::1] left_rows = np.empty(nodes, np.intp)
    cdef Py_ssize_t[:, ::1] adjacent_rows = result.adjacent_rows
    cdef double[::1] part_sums = np.empty(scan_count * (parts - 1) * sum_count + 1), gain = result.gain
    cdef unsigned char[::1] goes_left = np.zeros(rows, np.uint8)
    cdef unsigned char[::1] splits = np.empty(scan_count * parts * sizeof(Split), np.uint8)
    # Parts cost a copy, which only idle threads repay. The result is the same.
    cdef Py_ssize_t partition_parts = parts if team.team.size > scan_count else 1
    cdef int32_t[:, :, ::1] part_entries = entries
    if partition_parts > 1:
        part_entries = np.empty_like(entries)
    cdef Py_ssize_t[::1] part_left_rows = np.empty(scan_count * partition_parts, np.intp)
    cdef SplitContext search = SplitContext(
        entries=<Entry*>&entries[0, 0, 0], rows=rows, features=features, sum_count=sum_count,
        categorical=&categorical[0], weighted_scores=&weighted_scores[0, 0], goes_left=&goes_left[0],
        min_weight=min_weight * (1 - 1e-12), first=&first[0], end=&end[0], totals=&totals[0], parts=parts,
        part_sums=&part_sums[0], splits=<Split*>&splits[0],
        feature=&feature[0], left_rows=&left_rows[0], adjacent_rows=&adjacent_rows[0, 0],
        missing_side=&missing_side[0], gain=&gain[0],
        partition_parts=partition_parts, part_entries=<Entry*>&part_entries[0, 0, 0],
        part_left_rows=&part_left_rows[0], out_of_memory=False)
    with nogil:
        run_tasks(&team.team, _sum_part, &search, scan_count * (parts - 1))
        run_tasks(&team.team, _scan_feature, &search, scan_count * parts)
        run_tasks(&team.team, _select_split, &search, nodes)
        if not search.out_of_memory:
            run_tasks(&team.team, _partition_entries, &search, scan_count * partition_parts)
        if partition_parts > 1 and not search.out_of_memory:
            run_tasks(&team.team, _merge_part, &search, scan_count * partition_parts)
    if search.out_of_memory:
        raise MemoryError
    team.raise_if_stopped()
    result.child_parent, result.child_first, result.child_end = _list_children(&search, nodes)
    return result
