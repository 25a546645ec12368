# The total penalty of a fit: a quadratic part b' S b / 2, plus sum(lasso |b|). The solver reads S only through the
# functions below, so a quadratic penalty that is not diagonal changes this module alone.


cdef struct Penalty:
    Py_ssize_t size
    double* ridge  # the diagonal of S
    double* lasso
    bint has_lasso


# Writes the same penalty for the coefficients b / `scale` to the vectors of `scaled`. `penalty` may be NULL.
cdef void rescale_penalty(const Penalty* penalty, const double* scale, Penalty* scaled) noexcept nogil

cdef bint has_quadratic_part(const Penalty* penalty) noexcept nogil
cdef double compute_quadratic_value(const Penalty* penalty, const double* coef) noexcept nogil
cdef double compute_lasso_value(const Penalty* penalty, const double* coef) noexcept nogil

# Adds S b.
cdef void add_penalty_gradient(const Penalty* penalty, const double* coef, double* gradient) noexcept nogil

# Adds `weight` S to the lower triangle of `matrix`, whose rows are the parameters `indices`, or all if that is NULL.
cdef void add_penalty_hessian(const Penalty* penalty, double weight, const Py_ssize_t* indices, Py_ssize_t order,
                              double* matrix) noexcept nogil

# Updates a triangular `root` of a matrix to one of that matrix plus `weight` S. Returns a status.
cdef int add_penalty_root(const Penalty* penalty, double weight, double* root) noexcept nogil

# Returns rank(H) - trace(inverse(H) S) in the parameters `indices`, where inverse(H) = D M' M D.
# M is `inverse_root`, and D is `scale`, which is overwritten.
cdef double compute_hat_trace(const Penalty* penalty, const Py_ssize_t* indices, Py_ssize_t order,
                              const double* inverse_root, const unsigned char* aliased, double* scale) noexcept nogil


cdef inline double get_penalty_diagonal(const Penalty* penalty, Py_ssize_t j) noexcept nogil:
    return penalty.ridge[j]


cdef inline void add_ridge(Penalty* penalty, Py_ssize_t j, double strength) noexcept nogil:
    penalty.ridge[j] += strength


cdef class CompiledPenalty:
    cdef Penalty penalty
    cdef readonly object hessian_diagonal, lasso_strengths
