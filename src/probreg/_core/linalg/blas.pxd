# BLAS and LAPACK by value, on row-major matrices. `l*` is the distance between rows.
# A block of rows (simd/pack.h) is the row-major matrix with one row for each of its columns.

from cython cimport floating


# c = alpha op(a) op(b) + beta c, where c is m x n and the inner size is k
cdef void gemm(bint transpose_a, bint transpose_b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, double alpha,
               const floating* a, Py_ssize_t lda, const floating* b, Py_ssize_t ldb, double beta, floating* c,
               Py_ssize_t ldc) noexcept nogil

# The lower triangle of the n x n matrix c = alpha a a' + beta c; with `transpose`, of alpha a' a + beta c
cdef void syrk(bint transpose, Py_ssize_t n, Py_ssize_t k, double alpha, const floating* a, Py_ssize_t lda,
               double beta, floating* c, Py_ssize_t ldc) noexcept nogil

# b = alpha op(lower) b, or alpha b op(lower) with `right`, where b is m x n
cdef void trmm(bint right, bint transpose, Py_ssize_t m, Py_ssize_t n, double alpha, const floating* lower,
               Py_ssize_t ldl, floating* b, Py_ssize_t ldb) noexcept nogil

# As trmm, with the inverse of `lower`
cdef void trsm(bint right, bint transpose, Py_ssize_t m, Py_ssize_t n, double alpha, const floating* lower,
               Py_ssize_t ldl, floating* b, Py_ssize_t ldb) noexcept nogil

# These three work in place on the lower triangle, and return LAPACK's `info`.
cdef int potrf(Py_ssize_t n, floating* a, Py_ssize_t lda) noexcept nogil
cdef int potri(Py_ssize_t n, double* lower, Py_ssize_t ldl) noexcept nogil

# Householder update of `lower` so that lower lower' grows by block block'. The block is n x rows and is destroyed.
# With `triangular` the block is itself such a factor (rows = n). Returns a status.
cdef int tpqrt(Py_ssize_t n, double* lower, Py_ssize_t ldl, double* block, Py_ssize_t rows, Py_ssize_t stride,
               bint triangular) noexcept nogil

# On contiguous matrices, and each returns a status. The first destroys a (n x n) and overwrites b with b inverse(a).
cdef int gesv(Py_ssize_t n, double* a, Py_ssize_t rows, double* b) noexcept nogil
# Reads the lower triangle, and leaves an eigenvector in each row. The values ascend.
cdef int syevd(Py_ssize_t n, double* a, double* values) noexcept nogil
# Overwrites a tridiagonal matrix's `diagonal` with its ascending eigenvalues, and destroys `off_diagonal`. `vectors`
# receives an eigenvector in each row.
cdef int stedc(Py_ssize_t n, double* diagonal, double* off_diagonal, double* vectors) noexcept nogil

# The next two take contiguous column-major matrices, as LAPACK does. Each returns a status.

# Overwrites a (m x n, m >= n) with Q and the upper triangle of `upper` (n x n) with R, where Q R = a[:, pivots].
cdef int geqp3(Py_ssize_t m, Py_ssize_t n, double* a, double* upper, Py_ssize_t* pivots) noexcept nogil

# Jacobi's method for a = left diag(values) right', all n x n, whatever the scales of a's rows and columns. Destroys a.
cdef int gejsv(Py_ssize_t n, double* a, double* left, double* values, double* right) noexcept nogil

# Raises as NumPy does unless the status is STATUS_OK.
cdef int raise_on_failure(int status) except -1


cdef inline double compute_dot_product(Py_ssize_t count, const double* a, const double* b) noexcept nogil:
    cdef double[8] lanes = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef Py_ssize_t j, lane
    cdef double total = 0
    for j in range(count // 8):
        for lane in range(8):
            lanes[lane] += a[8 * j + lane] * b[8 * j + lane]
    for j in range(count // 8 * 8, count):
        total += a[j] * b[j]
    for lane in range(8):
        total += lanes[lane]
    return total
