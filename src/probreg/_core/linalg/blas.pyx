"""The only module that cimports SciPy's BLAS and LAPACK. Fortran sees each matrix transposed."""

from libc.math cimport sqrt
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy
from scipy.linalg cimport cython_blas, cython_lapack
from scipy.linalg.cython_blas cimport blas_int

from numpy.linalg import LinAlgError

from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_NOT_CONVERGED, STATUS_OK


cdef enum:
    # Below this many multiplications, loops are faster than the call, which also takes a contended lock.
    MAX_LOOP_WORK = 300
    QR_PANEL = 64  # workspace for LAPACK's blocks of columns


cdef inline char* _get_transpose_flag(bint transpose) noexcept nogil:
    return <char*>"T" if transpose else <char*>"N"


cdef void gemm(bint transpose_a, bint transpose_b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, double alpha,
               const floating* a, Py_ssize_t lda, const floating* b, Py_ssize_t ldb, double beta, floating* c,
               Py_ssize_t ldc) noexcept nogil:
    cdef blas_int m_ = m, n_ = n, k_ = k, lda_ = max(lda, 1), ldb_ = max(ldb, 1), ldc_ = ldc
    cdef floating alpha_ = alpha, beta_ = beta
    if m == 0 or n == 0:
        return
    if floating is double:
        routine = cython_blas.dgemm
    else:
        routine = cython_blas.sgemm
    routine(_get_transpose_flag(transpose_b), _get_transpose_flag(transpose_a), &n_, &m_, &k_, &alpha_, <floating*>b,
            &ldb_, <floating*>a, &lda_, &beta_, c, &ldc_)


cdef void syrk(bint transpose, Py_ssize_t n, Py_ssize_t k, double alpha, const floating* a, Py_ssize_t lda,
               double beta, floating* c, Py_ssize_t ldc) noexcept nogil:
    cdef blas_int n_ = n, k_ = k, lda_ = max(lda, 1), ldc_ = ldc
    cdef floating alpha_ = alpha, beta_ = beta
    cdef Py_ssize_t row_stride = 1 if transpose else lda, inner_stride = lda if transpose else 1, i, j, inner
    cdef floating total
    if n * n * k <= MAX_LOOP_WORK:
        for i in range(n):
            for j in range(i + 1):
                total = 0
                for inner in range(k):
                    total += a[i * row_stride + inner * inner_stride] * a[j * row_stride + inner * inner_stride]
                c[i * ldc + j] = alpha_ * total + (beta_ * c[i * ldc + j] if beta else 0)
        return
    if floating is double:
        routine = cython_blas.dsyrk
    else:
        routine = cython_blas.ssyrk
    routine("U", _get_transpose_flag(not transpose), &n_, &k_, &alpha_, <floating*>a, &lda_, &beta_, c, &ldc_)


cdef inline void _apply_triangular_to_vector(bint solve, bint upper, Py_ssize_t size, floating alpha,
                                             const floating* lower, Py_ssize_t ldl, floating* x,
                                             Py_ssize_t step) noexcept nogil:
    """Multiply one vector by a lower triangle or its transpose, or by the inverse of either."""
    cdef Py_ssize_t row_stride = 1 if upper else ldl, inner_stride = ldl if upper else 1, iteration, i, j
    cdef floating total
    for iteration in range(size):
        i = iteration if upper != solve else size - 1 - iteration
        total = 0
        for j in range(i + 1 if upper else 0, size if upper else i):
            total += lower[i * row_stride + j * inner_stride] * x[j * step]
        if solve:
            x[i * step] = (alpha * x[i * step] - total) / lower[i * ldl + i]
        else:
            x[i * step] = alpha * (total + lower[i * ldl + i] * x[i * step])


cdef inline void _apply_triangular(bint solve, bint right, bint transpose, blas_int m, blas_int n, floating alpha,
                                   const floating* lower, blas_int ldl, floating* b, blas_int ldb) noexcept nogil:
    solve, right, transpose = solve != 0, right != 0, transpose != 0
    cdef Py_ssize_t size = n if right else m, vectors = m if right else n, v
    if size * size * vectors <= MAX_LOOP_WORK:
        for v in range(vectors):
            _apply_triangular_to_vector(solve, transpose != right, size, alpha, lower, ldl,
                                        b + (v * ldb if right else v), 1 if right else ldb)
        return
    if floating is double:
        routine = cython_blas.dtrsm if solve else cython_blas.dtrmm
    else:
        routine = cython_blas.strsm if solve else cython_blas.strmm
    routine(<char*>"L" if right else <char*>"R", "U", _get_transpose_flag(transpose), "N", &n, &m, &alpha,
            <floating*>lower, &ldl, b, &ldb)


cdef void trmm(bint right, bint transpose, Py_ssize_t m, Py_ssize_t n, double alpha, const floating* lower,
               Py_ssize_t ldl, floating* b, Py_ssize_t ldb) noexcept nogil:
    _apply_triangular(False, right, transpose, m, n, <floating>alpha, lower, ldl, b, ldb)


cdef void trsm(bint right, bint transpose, Py_ssize_t m, Py_ssize_t n, double alpha, const floating* lower,
               Py_ssize_t ldl, floating* b, Py_ssize_t ldb) noexcept nogil:
    _apply_triangular(True, right, transpose, m, n, <floating>alpha, lower, ldl, b, ldb)


cdef inline int _factor_with_loops(Py_ssize_t n, floating* a, Py_ssize_t lda) noexcept nogil:
    cdef Py_ssize_t i, j, inner
    cdef floating total
    for i in range(n):
        for j in range(i + 1):
            total = a[i * lda + j]
            for inner in range(j):
                total -= a[i * lda + inner] * a[j * lda + inner]
            if j == i and not total > 0:
                return i + 1
            a[i * lda + j] = total / a[j * lda + j] if j < i else <floating>sqrt(total)
    return 0


cdef int potrf(Py_ssize_t n, floating* a, Py_ssize_t lda) noexcept nogil:
    cdef blas_int n_ = n, lda_ = max(lda, 1), info = 0
    if n * n * n <= 6 * MAX_LOOP_WORK:
        return _factor_with_loops(n, a, lda)
    if floating is double:
        cython_lapack.dpotrf("U", &n_, a, &lda_, &info)
    else:
        cython_lapack.spotrf("U", &n_, a, &lda_, &info)
    return info


cdef inline int _invert_with_loops(Py_ssize_t n, double* a, Py_ssize_t lda) noexcept nogil:
    """Invert the factor in place, and then multiply that inverse by its transpose."""
    cdef Py_ssize_t i, j, inner
    cdef double total
    for i in range(n):
        if a[i * lda + i] == 0:
            return i + 1
        a[i * lda + i] = 1 / a[i * lda + i]
        for j in range(i):
            total = 0
            for inner in range(j, i):
                total -= a[i * lda + inner] * a[inner * lda + j]
            a[i * lda + j] = total * a[i * lda + i]
    for i in range(n):
        for j in range(i + 1):
            total = 0
            for inner in range(i, n):
                total += a[inner * lda + i] * a[inner * lda + j]
            a[i * lda + j] = total
    return 0


cdef int potri(Py_ssize_t n, double* lower, Py_ssize_t ldl) noexcept nogil:
    cdef blas_int n_ = n, ldl_ = max(ldl, 1), info = 0
    if n * n * n <= 3 * MAX_LOOP_WORK:
        return _invert_with_loops(n, lower, ldl)
    cython_lapack.dpotri("U", &n_, lower, &ldl_, &info)
    return info


cdef int tpqrt(Py_ssize_t n, double* lower, Py_ssize_t ldl, double* block, Py_ssize_t rows, Py_ssize_t stride,
               bint triangular) noexcept nogil:
    cdef blas_int n_ = n, ldl_ = ldl, rows_ = rows, stride_ = stride, info = 0
    cdef blas_int trapezoid = n if triangular else 0, panel = min(n, 32)
    if n == 0 or rows == 0:
        return STATUS_OK
    cdef double* work = <double*>malloc(2 * panel * n * sizeof(double))
    if work == NULL:
        return STATUS_NO_MEMORY
    cython_lapack.dtpqrt(&rows_, &n_, &trapezoid, &panel, lower, &ldl_, block, &stride_, work, &panel,
                         work + panel * n, &info)
    free(work)
    return STATUS_OK


cdef int geqp3(Py_ssize_t m, Py_ssize_t n, double* a, double* upper, Py_ssize_t* pivots) noexcept nogil:
    cdef blas_int m_ = m, n_ = n, work_size = (n + 1) * (2 + QR_PANEL), info = 0
    cdef Py_ssize_t j
    cdef double* reflectors = <double*>calloc(2 * n + work_size, sizeof(double))
    if reflectors == NULL:
        return STATUS_NO_MEMORY
    cdef double* work = reflectors + n
    cdef blas_int* order = <blas_int*>(work + work_size)
    cython_lapack.dgeqp3(&m_, &n_, a, &m_, order, reflectors, work, &work_size, &info)
    for j in range(n):
        pivots[j] = order[j] - 1
        memcpy(upper + j * n, a + j * m, (j + 1) * sizeof(double))
    cython_lapack.dorgqr(&m_, &n_, &n_, a, &m_, reflectors, work, &work_size, &info)
    free(reflectors)
    return STATUS_OK


cdef int gejsv(Py_ssize_t n, double* a, double* left, double* values, double* right) noexcept nogil:
    cdef blas_int n_ = n, work_size = 2 * n * (n + 3), info = 0
    cdef Py_ssize_t j
    cdef double* work = <double*>calloc(work_size + 4 * n + 3, sizeof(double))
    if work == NULL:
        return STATUS_NO_MEMORY
    cython_lapack.dgejsv("F", "U", "V", "R", "N", "P", &n_, &n_, a, &n_, values, left, &n_, right, &n_, work,
                         &work_size, <blas_int*>(work + work_size), &info)
    for j in range(n):
        values[j] *= work[0] / work[1]
    free(work)
    return STATUS_NOT_CONVERGED if info else STATUS_OK


cdef int gesv(Py_ssize_t n, double* a, Py_ssize_t rows, double* b) noexcept nogil:
    cdef blas_int n_ = n, rows_ = rows, info = 0
    if n == 0:
        return STATUS_OK
    cdef blas_int* pivots = <blas_int*>malloc(n * sizeof(blas_int))
    if pivots == NULL:
        return STATUS_NO_MEMORY
    cython_lapack.dgesv(&n_, &rows_, a, &n_, pivots, b, &n_, &info)
    free(pivots)
    return STATUS_BAD_INPUT if info else STATUS_OK


cdef int syevd(Py_ssize_t n, double* a, double* values) noexcept nogil:
    cdef blas_int n_ = n, work_size = 1 + n * (2 * n + 6 + QR_PANEL), indices = 3 + 5 * n, info = 0
    if n == 0:
        return STATUS_OK
    cdef double* work = <double*>malloc((<size_t>work_size + indices) * sizeof(double))
    if work == NULL:
        return STATUS_NO_MEMORY
    cython_lapack.dsyevd("V", "U", &n_, a, &n_, values, work, &work_size, <blas_int*>(work + work_size), &indices,
                         &info)
    free(work)
    return STATUS_NOT_CONVERGED if info else STATUS_OK


cdef int stedc(Py_ssize_t n, double* diagonal, double* off_diagonal, double* vectors) noexcept nogil:
    cdef blas_int n_ = n, work_size = 1 + n * (n + 4), indices = 3 + 5 * n, info = 0
    cdef double* work = <double*>malloc((<size_t>work_size + indices) * sizeof(double))
    if work == NULL:
        return STATUS_NO_MEMORY
    cython_lapack.dstedc("I", &n_, diagonal, off_diagonal, vectors, &n_, work, &work_size,
                         <blas_int*>(work + work_size), &indices, &info)
    free(work)
    return STATUS_NOT_CONVERGED if info else STATUS_OK


cdef int raise_on_failure(int status) except -1:
    if status == STATUS_NO_MEMORY:
        raise MemoryError
    if status != STATUS_OK:
        raise LinAlgError("The matrix is singular, or not finite.")
    return 0
