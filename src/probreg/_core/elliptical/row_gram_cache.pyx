"""Update the Gram matrix of a t fit's whitened rows from one window to the next."""

from libc.math cimport INFINITY, isfinite
from libc.string cimport memcpy, memmove, memset

from probreg._core.elliptical.moment_pass cimport (
    FIRST_MOMENT, SUM_OUTLIER_COUNT, WEIGHTING_STUDENT, MomentRequest, RowGeometry, create_request,
    get_row_weight_kernels, run_pass,
)
from probreg._core.linalg.blas cimport syrk
from probreg._core.runtime.blocks cimport (
    ROW_MULTIPLE, add_cross_products, allocate_from_arena, compute_block_stride, free_aligned, multiply_block,
    pad_row_count, restrict_rows,
)
from probreg._core.runtime.dispatch cimport get_active_variant
from probreg._core.runtime.reduction cimport allocate_large
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK


cdef extern from "row_gram.h" nogil:
    ctypedef struct RowGramKernels:
        void subtract_outer(Py_ssize_t, float*, Py_ssize_t, float, Py_ssize_t, const float*,
                            const float*) noexcept nogil
        void multiply_squared_matrix(Py_ssize_t, const float*, Py_ssize_t, const float*, float*) noexcept nogil
    const RowGramKernels* row_gram_kernels_for(int variant)


cdef enum:
    # The rows that may leave and enter at once. The products drift with the weights, and are recomputed as often.
    MAX_UPDATED_ROWS = 64
    PADDING_ROWS = MAX_UPDATED_ROWS + 2 * ROW_MULTIPLE
    # Past these, reading the products takes longer than the passes that they save.
    MAX_PRODUCT_ROWS = 4000
    MAX_ROWS_PER_OUTPUT = 10

# A high-leverage row exceeds this t weight, where the mean is 1, and this fraction of the fit in its own direction.
cdef double HIGH_T_WEIGHT = 8, HIGH_INFLUENCE = 0.7


cdef int reserve_gram_cache(RowGramCache* cache, const Basis* basis, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t width = basis.width, outputs = basis.outputs, column_count = width + outputs
    if rows + PADDING_ROWS <= cache.stride:
        return STATUS_OK
    cdef Py_ssize_t stride = compute_block_stride(rows + PADDING_ROWS + MAX_UPDATED_ROWS * (cache.memory != NULL))
    cdef bint uses_products = rows <= min(MAX_ROWS_PER_OUTPUT * outputs,
                                          <Py_ssize_t>MAX_PRODUCT_ROWS) and 2 * width <= outputs
    cdef Py_ssize_t double_count = pad_row_count(4 * stride + column_count * (2 + width) + outputs * outputs
                                                 + width * width)
    cdef Py_ssize_t work = max(2 * MAX_UPDATED_ROWS, width + 3) * stride + max(MAX_UPDATED_ROWS, width) * column_count
    cdef size_t size = double_count * sizeof(double) + ((column_count + uses_products * stride) * stride
                                                        + work) * sizeof(float)
    free_aligned(cache.memory)
    cache.rows = cache.stride = cache.has_products = 0
    cache.memory = allocate_large(size)
    if cache.memory == NULL:
        return STATUS_NO_MEMORY
    cdef double* memory = <double*>memset(cache.memory, 0, size)
    cache.coordinates, cache.stride = <float*>(memory + double_count), stride
    cache.weights, cache.t_weights = allocate_from_arena(&memory, stride), allocate_from_arena(&memory, stride)
    cache.distances, cache.leverages = allocate_from_arena(&memory, stride), allocate_from_arena(&memory, stride)
    cache.basis.shift = allocate_from_arena(&memory, column_count)
    cache.basis.scale = allocate_from_arena(&memory, column_count)
    cache.basis.negative_coef = allocate_from_arena(&memory, outputs * width)
    cache.basis.features.inverse = allocate_from_arena(&memory, width * width)
    cache.basis.scatter.inverse = allocate_from_arena(&memory, outputs * outputs)
    cache.moments = allocate_from_arena(&memory, width * width)
    cache.products = cache.coordinates + column_count * stride if uses_products else NULL
    cache.work = cache.coordinates + (column_count + uses_products * stride) * stride
    return STATUS_OK


cdef void free_gram_cache(RowGramCache* cache) noexcept nogil:
    free_aligned(cache.memory)


cdef void cache_basis(RowGramCache* cache, const Basis* basis) noexcept nogil:
    cdef Basis* cached = &cache.basis
    cdef Py_ssize_t width = basis.width, outputs = basis.outputs
    cached.intercept, cached.weight_scale = basis.intercept, basis.weight_scale
    cached.width, cached.outputs = width, outputs
    cached.has_coef = cached.features.is_active = cached.scatter.is_active = True
    memcpy(cached.shift, basis.shift, (width + outputs) * sizeof(double))
    memcpy(cached.scale, basis.scale, (width + outputs) * sizeof(double))
    memcpy(cached.negative_coef, basis.negative_coef, outputs * width * sizeof(double))
    memcpy(cached.features.inverse, basis.features.inverse, width * width * sizeof(double))
    memcpy(cached.scatter.inverse, basis.scatter.inverse, outputs * outputs * sizeof(double))


cdef bint _append_rows(RowGramCache* cache, Team* team, EllipticalRows rows, Py_ssize_t retained_count) noexcept nogil:
    """Append the entering rows' coordinates and distances, with their normalized sample weights."""
    cdef Py_ssize_t count = rows.outputs.rows, i
    cdef double total = 0 if rows.weights else count
    cdef double sums[FIRST_MOMENT]
    for i in range(count if rows.weights else 0):
        total += rows.weights[i]
        # The cache has no coordinates for a row whose weight was 0.
        if i < retained_count and rows.weights[i] > 0 and cache.weights[cache.removed_count + i] == 0:
            return False
    for i in range(retained_count, count):
        cache.weights[cache.removed_count + i] = (rows.weights[i] if rows.weights else 1) / total
    restrict_rows(&rows.features, retained_count, count)
    restrict_rows(&rows.outputs, retained_count, count)
    rows.weights = rows.weights + retained_count if rows.weights else NULL
    cdef RowGeometry geometry = RowGeometry(cache.leverages + cache.rows, cache.coordinates + cache.rows, cache.stride)
    cdef MomentRequest request = create_request(&cache.basis, WEIGHTING_STUDENT, INFINITY, sums_moments=False)
    request.distances = cache.distances + cache.rows
    request.geometry = &geometry
    return run_pass(team, &rows, &request, sums) == STATUS_OK and not sums[SUM_OUTLIER_COUNT]


cdef void _weight_added_row(RowGramCache* cache, Py_ssize_t row, double df) noexcept nogil:
    """Set an entering row's t weight, allowing for the decrease of its distance once it is in the fit."""
    cdef double outputs = cache.basis.outputs, weight = (df + outputs) / (df + cache.distances[row]), factor
    cdef double influence = cache.weights[row] * weight * (cache.distances[row] + 2 * cache.leverages[row])
    cdef double distance = cache.distances[row] / (1 + influence), self_influence = influence / (1 + influence)
    get_row_weight_kernels().compute_weight_factors(1, &distance, &weight, &self_influence, df, outputs, &factor)
    cache.t_weights[row] = weight * factor
    cache.weights[row] *= cache.t_weights[row]


cdef inline Py_ssize_t _get_updated_row(const RowGramCache* cache, Py_ssize_t added_count,
                                        Py_ssize_t index) noexcept nogil:
    """The rows that enter go first, so that the moments stay nonsingular."""
    return cache.rows + index if index < added_count else index - added_count


cdef void _eliminate_row(const RowGramCache* cache, Py_ssize_t added_count, Py_ssize_t index, double weight_change,
                         float* row_products, float* factors) noexcept nogil:
    """Apply the Sherman-Morrison formula, for one updated row, to the products of the later ones with all rows."""
    cdef Py_ssize_t stride = cache.stride, later, i
    cdef const float* pivot_row = row_products + index * stride
    cdef float* other
    cdef float multiplier
    cdef float diagonal = pivot_row[_get_updated_row(cache, added_count, index)]
    factors[index] = <float>(weight_change / (1 + weight_change * diagonal))
    for later in range(index + 1, added_count + cache.removed_count):
        other = row_products + later * stride
        multiplier = factors[index] * pivot_row[_get_updated_row(cache, added_count, later)]
        for i in range(cache.rows + added_count):
            other[i] -= multiplier * pivot_row[i]


cdef void _extend_products(RowGramCache* cache, Py_ssize_t added_count, const float* row_products) noexcept nogil:
    """Extend the products to the rows of the next window, still in the old coordinates."""
    cdef Py_ssize_t stride = cache.stride, count = cache.rows - cache.removed_count + added_count, row
    cache.product_offset += cache.removed_count
    cache.update_count += cache.removed_count + added_count
    if not cache.has_products or cache.update_count > MAX_UPDATED_ROWS:
        cache.product_offset = cache.update_count = 0
        syrk(True, count, cache.basis.width + cache.basis.outputs, 1.0,
             <const float*>cache.coordinates + cache.removed_count, stride, 0.0, cache.products, stride)
        return
    for row in range(count - added_count, count):
        memcpy(_get_product_row(cache, row), row_products + (row - count + added_count) * stride + cache.removed_count,
               (row + 1) * sizeof(float))


cdef inline float* _get_product_row(const RowGramCache* cache, Py_ssize_t row) noexcept nogil:
    return cache.products + (cache.product_offset + row) * cache.stride + cache.product_offset


cdef void _update_rows(RowGramCache* cache, Py_ssize_t added_count, double df, float* factors) noexcept nogil:
    """Give the updated rows their new weights. Write their products to `work`, and their coefficients to `factors`."""
    cdef Py_ssize_t stride = cache.stride, width = cache.basis.width, column_count = width + cache.basis.outputs
    cdef Py_ssize_t updated_count = added_count + cache.removed_count, total = cache.rows + added_count, index, row, i
    cdef const float* coordinates = cache.coordinates
    cdef float* full_products = cache.work
    cdef float* features = full_products + MAX_UPDATED_ROWS * stride
    cdef float* updated_rows = features + MAX_UPDATED_ROWS * stride
    cdef float feature_factors[MAX_UPDATED_ROWS]
    cdef double weight_change, leverage_decrease
    for index in range(updated_count):
        row = _get_updated_row(cache, added_count, index)
        for i in range(column_count):
            updated_rows[index * column_count + i] = coordinates[i * stride + row]
    multiply_block(total, stride, coordinates, column_count, <const float*>updated_rows, column_count, full_products,
                   updated_count, 0)
    multiply_block(total, stride, coordinates, width, <const float*>updated_rows, column_count, features, updated_count,
                   0)
    if cache.products != NULL:
        _extend_products(cache, added_count, full_products)
    for index in range(updated_count):
        row = _get_updated_row(cache, added_count, index)
        if index < added_count:
            _weight_added_row(cache, row, df)
        weight_change = cache.weights[row] if index < added_count else -cache.weights[row]
        _eliminate_row(cache, added_count, index, weight_change, full_products, factors)
        _eliminate_row(cache, added_count, index, weight_change, features, feature_factors)
        for i in range(total):
            leverage_decrease = feature_factors[index] * <double>features[index * stride + i] ** 2
            cache.leverages[i] -= leverage_decrease
            cache.distances[i] -= factors[index] * <double>full_products[index * stride + i] ** 2 - leverage_decrease


cdef void _drop_front(const RowGramCache* cache, double* values, double factor) noexcept nogil:
    cdef Py_ssize_t i
    memmove(values, values + cache.removed_count, cache.rows * sizeof(double))
    memset(values + cache.rows, 0, ROW_MULTIPLE * sizeof(double))
    for i in range(cache.rows):
        values[i] *= factor


cdef bint advance_window(RowGramCache* cache, Team* team, const EllipticalRows* rows, double df) noexcept nogil:
    cdef Py_ssize_t count = rows.outputs.rows, retained_count = cache.rows - cache.removed_count
    cdef Py_ssize_t added_count = count - retained_count, i
    cdef float factors[MAX_UPDATED_ROWS]
    cdef double total = 0
    if retained_count <= 0 or added_count <= 0 or added_count + cache.removed_count > MAX_UPDATED_ROWS:
        return False
    if not _append_rows(cache, team, rows[0], retained_count):
        return False
    _update_rows(cache, added_count, df, factors)
    for i in range(cache.removed_count, cache.removed_count + count):
        total += cache.weights[i]
        if not (cache.distances[i] >= 0 and cache.t_weights[i] > 0 and isfinite(cache.distances[i] + total)):
            return False
    cache.rows, cache.first, cache.has_products = count, cache.removed_count, cache.products != NULL
    _drop_front(cache, cache.weights, 1 / total)
    _drop_front(cache, cache.t_weights, 1 / total)
    _drop_front(cache, cache.distances, total)
    _drop_front(cache, cache.leverages, total)
    if cache.has_products:
        row_gram_kernels_for(get_active_variant()).subtract_outer(
            count, _get_product_row(cache, 0), cache.stride, <float>total, added_count + cache.removed_count,
            cache.work + cache.removed_count, factors)
    return True


cdef bint has_high_leverage_row(const RowGramCache* cache) noexcept nogil:
    cdef Py_ssize_t i
    cdef double weight
    for i in range(cache.rows if cache else 0):
        weight = cache.weights[i]
        if cache.t_weights[i] > HIGH_T_WEIGHT and weight * (cache.distances[i] + cache.leverages[i]) > HIGH_INFLUENCE:
            return True
    return False


cdef void _subtract_features(const RowGramCache* cache, const float* weight_changes, float* decreases,
                             float* scratch) noexcept nogil:
    """Subtract the sums of H_ts^2 times `weight_changes` from `decreases`."""
    cdef Py_ssize_t stride = cache.stride, width = cache.basis.width, i, j
    cdef const float* features = cache.coordinates + cache.first
    cdef double* moments = cache.moments
    cdef float* float_moments = scratch + width * stride
    memset(moments, 0, width * width * sizeof(double))
    add_cross_products(cache.rows, stride, features, width, features, width, weight_changes, False, moments, width)
    for j in range(width * width):
        float_moments[j] = <float>moments[j]
    multiply_block(cache.rows, stride, features, width, <const float*>float_moments, width, scratch, width, 0)
    for j in range(width):
        for i in range(cache.rows):
            decreases[i] -= scratch[j * stride + i] * features[j * stride + i]


cdef bint extrapolate_distances(RowGramCache* cache, const double* weights, double* distances) noexcept nogil:
    cdef Py_ssize_t stride = cache.stride, i
    cdef float* weight_changes = cache.work
    cdef float* ratios = weight_changes + stride
    cdef float* decreases = ratios + stride
    cdef float* scaled = decreases + stride
    cdef double diagonal, before, total = 0
    for i in range(cache.rows):
        # The products' diagonal has drifted most, so each row is scaled to its exact length.
        diagonal = _get_product_row(cache, i)[i]
        ratios[i] = <float>((cache.distances[i] + cache.leverages[i]) / diagonal) if diagonal > 0 else 0
        weight_changes[i] = <float>(weights[i] - cache.weights[i])
        scaled[i] = weight_changes[i] * ratios[i]
    for i in range(cache.rows, pad_row_count(cache.rows)):
        weight_changes[i] = scaled[i] = 0
    row_gram_kernels_for(get_active_variant()).multiply_squared_matrix(cache.rows, _get_product_row(cache, 0), stride,
                                                                       scaled, decreases)
    for i in range(cache.rows):
        decreases[i] *= ratios[i]
    _subtract_features(cache, weight_changes, decreases, scaled)
    # The reciprocal of a distance is nearly linear in the weights.
    for i in range(cache.rows):
        before = cache.distances[i]
        distances[i] = before / max(1 + decreases[i] / before, 0.1) if before > 0 else 0
        total += decreases[i]
    return isfinite(total)
