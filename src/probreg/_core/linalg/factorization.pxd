# Triangular factors of Gram matrices G = A'A that skip, in order, each column of A that earlier ones explain.

from probreg._core.runtime.thread_team cimport Team


# With D = diag(scale), lower lower' = D G D over the kept columns. The caller owns the memory.
# An aliased column of `lower` is the identity's. Its row still holds its projection on the kept columns before it.
cdef struct TriangularFactor:
    Py_ssize_t size
    double* lower  # size x size, row-major; zero above the diagonal on return
    double* scale  # one over each column's norm, or 1 for a column of zeros
    unsigned char* aliased  # set the flags beforehand: a column that is flagged on entry is excluded


# `lower` holds the lower triangle of G on entry. Columns are resolved down to about 2e-7 of their norm, so use
# `factor_householder` if that matters and a column comes out aliased or the condition number is large.
# Returns STATUS_BAD_INPUT if G is not finite. A pivot that is negative (G indefinite) flags its column.
cdef int factor_gram(Team* team, TriangularFactor* factor) noexcept nogil

# The same for a G in other memory, which is unchanged.
cdef int factor_gram_from(Team* team, TriangularFactor* factor, const double* gram) noexcept nogil

# The same, but a column is also aliased if its squared residual is at most its threshold. `thresholds` may be NULL.
cdef int factor_gram_with_thresholds(Team* team, TriangularFactor* factor, const double* gram,
                                     const double* thresholds) noexcept nogil

# `lower` holds tpqrt's factor on entry. Columns are resolved down to about 1e-13 of their norm.
# `offset` may be NULL. It is the norm that centring took from each column, |centre| sqrt(sum of weights), and tells
# the test how coarsely the column was rounded.
cdef int factor_householder(TriangularFactor* factor, const double* offset) noexcept nogil

cdef Py_ssize_t count_aliased(const TriangularFactor* factor) noexcept nogil

# Estimates the condition number of the first `leading` scaled columns of A, aliased ones left out. G has its square.
cdef double estimate_condition_number(const TriangularFactor* factor, Py_ssize_t leading) noexcept nogil

# Overwrites each of `count` contiguous vectors b with the x that solves G x = b and is 0 at aliased columns.
cdef void solve_factored(const TriangularFactor* factor, double* vectors, Py_ssize_t count) noexcept nogil

# The two halves of `solve_factored`. The first leaves a vector whose squared norm is b' G^-1 b.
cdef void solve_forward(const TriangularFactor* factor, double* vectors, Py_ssize_t count) noexcept nogil
cdef void solve_backward(const TriangularFactor* factor, double* vectors, Py_ssize_t count) noexcept nogil

# Writes the inverse of a size x size lower triangle to `inverse`, which is other memory, with zeros above.
cdef void invert_lower(Team* team, Py_ssize_t size, const double* lower, double* inverse) noexcept nogil
