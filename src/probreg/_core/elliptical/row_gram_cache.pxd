# What a t fit keeps for the fit of the next window: its rows in whitened coordinates, and their Gram matrix.
#
# With K that matrix and H the features' part of it, a row's squared distance is K_tt - H_tt, and it decreases by
# K_ts^2 - H_ts^2 for each unit of weight that row s gains. That extrapolates the distances to other weights.

from probreg._core.elliptical.moment_pass cimport Basis, EllipticalRows
from probreg._core.runtime.thread_team cimport Team


# All zeros, except for `removed_row_count`, before the first fit.
cdef struct RowGramCache:
    Py_ssize_t removed_count  # the rows that leave the front of the window between fits
    Py_ssize_t rows  # the number of cached rows, or 0
    Py_ssize_t first  # the index of the first in `coordinates`
    Basis basis
    float* coordinates  # a block
    Py_ssize_t stride  # of that, and of `products`
    # The cached iterate. The weights sum to 1.
    double* weights
    double* t_weights
    double* distances
    double* leverages
    bint has_products  # for the window that is being fitted
    float* products  # NULL where they would cost more than they save
    Py_ssize_t product_offset  # the index of the window's first row in `products`
    Py_ssize_t update_count  # the rows that entered or left since `products` was recomputed
    float* work
    double* moments
    void* memory


# Allocates memory for a window. Returns a status.
cdef int reserve_gram_cache(RowGramCache* cache, const Basis* basis, Py_ssize_t rows) noexcept nogil
cdef void free_gram_cache(RowGramCache* cache) noexcept nogil

# Copies the basis of the pass that last filled `coordinates`.
cdef void cache_basis(RowGramCache* cache, const Basis* basis) noexcept nogil

# Moves to the next window, in which the rows that stay keep their weights. Returns False if it cannot.
cdef bint advance_window(RowGramCache* cache, Team* team, const EllipticalRows* rows, double df) noexcept nogil

# Returns True if some row's large t weight is due to its own influence on the fit. The likelihood then has other
# maxima, with other such rows, and the start selects among them. `cache` may be NULL.
cdef bint has_high_leverage_row(const RowGramCache* cache) noexcept nogil

# Writes the distances at other weights. Returns False if they are not finite.
cdef bint extrapolate_distances(RowGramCache* cache, const double* weights, double* distances) noexcept nogil
