# Row-major lower triangles of square matrices. Large ones are shared among the team.

from probreg._core.runtime.dispatch cimport get_active_variant
from probreg._core.runtime.thread_team cimport Team


cdef extern from "triangular.h" nogil:
    enum:
        PANEL
    ctypedef struct TriangularKernels:
        void multiply_panel(Py_ssize_t, Py_ssize_t, double, const double*, Py_ssize_t, const double*, Py_ssize_t,
                            const double*, Py_ssize_t, double*, Py_ssize_t) noexcept nogil
        void pack_panel(Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t, double*) noexcept nogil
        bint factor_square(double*, double) noexcept nogil
        void invert_square(Py_ssize_t, const double*, Py_ssize_t, double*) noexcept nogil
        void substitute_forward(Py_ssize_t, const double*, Py_ssize_t, double*) noexcept nogil
        void substitute_backward(Py_ssize_t, const double*, Py_ssize_t, double*) noexcept nogil
        void scale_row(Py_ssize_t, const double*, double, const double*, double*) noexcept nogil
        void mirror_rows(Py_ssize_t, Py_ssize_t, double*, Py_ssize_t) noexcept nogil
    const TriangularKernels* triangular_kernels_for(int variant)


cdef enum:
    PANEL_ELEMENTS = 32 * 32  # the elements of a square panel
    MIN_THREADED_ORDER = 256


cdef inline const TriangularKernels* get_triangular_kernels() noexcept nogil:
    return triangular_kernels_for(get_active_variant())


# What `scale_lower` puts above the diagonal.
cdef enum:
    UPPER_UNTOUCHED, UPPER_ZERO, UPPER_MIRROR


# to[i][j] = source[i][j] factor rows[i] columns[j] for j <= i. Either vector may be NULL.
cdef struct TriangleScaling:
    Py_ssize_t size
    const double* source
    Py_ssize_t source_stride
    double factor
    const double* rows
    const double* columns
    double* to  # size x size; it may be the source
    int upper


cdef void scale_lower(Team* team, TriangleScaling scaling) noexcept nogil

# As `scale_lower`, and then takes root root' from the lower triangle, where `root` is size x rank.
cdef void scale_and_subtract(Team* team, TriangleScaling scaling, const double* root, Py_ssize_t rank) noexcept nogil


cdef inline void mirror_lower(Team* team, Py_ssize_t size, double* square) noexcept nogil:
    scale_lower(team, TriangleScaling(size, square, size, 1, NULL, NULL, square, UPPER_MIRROR))
