"""The Python interface of pass sources: run one on a chunk, merge the sums, or serve a solver from a callback."""

from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

import numpy as np

from probreg._core.families.family cimport Kernel
from probreg._core.linalg.blas cimport tpqrt
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK, STATUS_STOPPED
from probreg._core.runtime.thread_team cimport ThreadTeam, stop_with_error

KINDS = ("gradient", "diagonal", "hessian", "root", "start", "summary")


cdef object _copy_to_array(const void* items, Py_ssize_t count, dtype):
    return np.frombuffer((<const char*>items)[:count * np.dtype(dtype).itemsize], dtype).copy()


cdef int describe_constant(const LossSource* source, LossSource* constant) noexcept nogil:
    cdef Py_ssize_t predictors = source.predictors, k
    constant[0] = source[0]
    constant.shift = <double*>calloc(3 * predictors + 1, sizeof(double))
    if constant.shift == NULL:
        return STATUS_NO_MEMORY
    cdef Py_ssize_t* starts = <Py_ssize_t*>(constant.shift + 2 * predictors)
    constant.size, constant.starts = predictors * source.intercept, starts
    constant.scale = constant.max_abs = constant.shift + predictors
    constant.gradient_cost, constant.hessian_cost, constant.prefers_float32 = 12 * predictors, 0, False
    for k in range(predictors):
        constant.scale[k], starts[k + 1] = 1, (k + 1) * source.intercept
    return STATUS_OK


cdef class PassSource:
    """The base of all sources."""

    cdef int initialize_layout(self, widths, bint intercept) except -1:
        cdef LossSource* source = &self.source
        cdef Py_ssize_t k
        if self.starts != NULL:
            raise TypeError("A source cannot be initialized twice.")
        source.predictors, source.size, source.intercept = len(widths), sum(widths), intercept
        source.starts = self.starts = <Py_ssize_t*>calloc(source.predictors + 1, sizeof(Py_ssize_t))
        source.shift = <double*>calloc(3 * source.size + 1, sizeof(double))
        if self.starts == NULL or source.shift == NULL:
            raise MemoryError
        source.scale, source.max_abs = source.shift + source.size, source.shift + 2 * source.size
        for k in range(source.predictors):
            self.starts[k + 1] = self.starts[k] + widths[k]
        return 0

    def __dealloc__(self):
        free(self.starts)
        free(self.source.shift)

    @property
    def size(self):
        """The number of parameters."""
        return self.source.size

    @property
    def rows(self):
        return self.source.rows

    @property
    def sample_rows(self):
        """The rows of every subsampled pass, or 0 if they depend on its stride."""
        return self.source.sample_rows

    @property
    def total_count(self):
        """The number of totals that precede the gradient in the sums. The first two are the loss and the weight."""
        return count_totals(self.source.predictors)

    @property
    def scaling(self):
        """The shift, scale and largest magnitude of each parameter's column, as three rows. Chunks must share them."""
        return _copy_to_array(self.source.shift, 3 * self.source.size, float).reshape(3, self.source.size)

    @scaling.setter
    def scaling(self, const double[:, ::1] scaling not None):
        if scaling.shape[0] != 3 or scaling.shape[1] != self.source.size:
            raise ValueError(f"scaling has shape ({scaling.shape[0]}, {scaling.shape[1]}), expected (3, {self.size}).")
        memcpy(self.source.shift, &scaling[0, 0], 3 * self.source.size * sizeof(double))

    @property
    def traits(self):
        """The keyword arguments of a `CallbackSource` that represents sources like this one."""
        cdef const LossSource* source = &self.source
        return {
            "widths": np.diff(_copy_to_array(source.starts, source.predictors + 1, np.intp)).tolist(),
            "intercept": source.intercept,
            "has_offset": source.has_offset,
            "gradient_cost": source.gradient_cost,
            "hessian_cost": source.hessian_cost,
            "dense": source.is_dense,
            "prefers_float32": source.prefers_float32,
        }

    def run(self, ThreadTeam team not None, Kernel kernel not None, str kind, const double[::1] coef not None, *,
            bint expected=False, Py_ssize_t subsample_stride=1, const Py_ssize_t[::1] working_set=None, int estimate=0,
            double smoothing=0, double smoothing_target=0, bint constant=False, bint use_float32=False, shape=None):
        """Return the sums of one pass. `shape` is (dispersion, power), and overrides the kernel's."""
        cdef Family family = kernel.family
        cdef PassRequest request = PassRequest(
            kind=KINDS.index(kind), family=&family, coef=&coef[0], expected=expected, use_float32=use_float32,
            subsample_stride=subsample_stride, working_set=NULL, order=0, estimate=estimate, smoothing=smoothing,
            smoothing_target=smoothing_target, is_constant=constant, is_intermediate=False, loss_constants=NULL
        )
        cdef Py_ssize_t size = count_parameters(&self.source, &request)
        request.order = size
        if coef.shape[0] != size or family.predictors != self.source.predictors or subsample_stride < 1:
            raise ValueError(
                f"Expected {size} coefficients, {self.source.predictors} predictors and a positive stride, "
                f"got {coef.shape[0]}, {family.predictors} and {subsample_stride}."
            )
        if working_set is not None:
            if kind != "hessian" or (np.diff(working_set, prepend=-1, append=size) <= 0).any():
                raise ValueError(
                    f"working_set must be ascending indices below {size}, for a Hessian pass (got {kind!r})."
                )
            request.working_set, request.order = &working_set[0], working_set.shape[0]
        if shape is not None:
            family.dispersion, family.power = shape
        if smoothing == 1:
            family = create_least_squares_family()
        result = np.zeros(count_sums(&self.source, &request))
        cdef double[::1] sums = result
        cdef int status
        with nogil:
            status = self.source.run(self.source.context, &team.team, &request, &sums[0])
        if status == STATUS_NO_MEMORY:
            raise MemoryError
        team.raise_if_stopped()
        kernel.raise_if_failed()
        return result


def merge_sums(str kind, Py_ssize_t size, first, second):
    """Return the sums of two chunks together, for a source of `size` parameters."""
    total = first + second
    if kind != "root" or size == 0:
        return total
    total[len(total) - size * size:] = first[len(total) - size * size:]
    cdef double[:, ::1] root = total[len(total) - size * size:].reshape(size, size)
    cdef double[:, ::1] other = second[len(total) - size * size:].reshape(size, size).copy()
    if tpqrt(size, &root[0, 0], size, &other[0, 0], size, size, True) != STATUS_OK:
        raise MemoryError
    return total


cdef class CallbackSource(PassSource):
    """A source whose passes are run by a Python function, which takes the arguments of `run` from `kind` on.

    It needs a team, through which an exception in the function stops the fit.
    """

    cdef object function

    def __init__(self, function, Py_ssize_t rows, scaling, *, widths, bint intercept, bint has_offset,
                 double gradient_cost, double hessian_cost, bint dense, bint prefers_float32, Py_ssize_t sample_rows=0):
        self.initialize_layout(widths, intercept)
        self.function, self.scaling = function, scaling
        self.source.run, self.source.context, self.source.rows = _run_callback, <void*>self, rows
        self.source.gradient_cost, self.source.hessian_cost = gradient_cost, hessian_cost
        self.source.prefers_float32 = prefers_float32
        self.source.has_offset, self.source.is_dense, self.source.sample_rows = has_offset, dense, sample_rows


cdef int _run_callback(void* context, Team* team, const PassRequest* request, double* sums) noexcept with gil:
    cdef CallbackSource owner = <CallbackSource>context
    cdef const double[::1] result
    try:
        result = owner.function(
            KINDS[request.kind],
            _copy_to_array(request.coef, count_parameters(&owner.source, request), float),
            expected=request.expected,
            subsample_stride=request.subsample_stride,
            working_set=None
            if request.working_set == NULL
            else _copy_to_array(request.working_set, request.order, np.intp),
            estimate=request.estimate,
            smoothing=request.smoothing,
            smoothing_target=request.smoothing_target,
            constant=request.is_constant,
            use_float32=request.use_float32,
            shape=(request.family.dispersion, request.family.power),
        )
        if result.shape[0] != count_sums(&owner.source, request):
            raise ValueError(f"A pass returned {len(result)} sums, expected {count_sums(&owner.source, request)}.")
    except BaseException as error:
        stop_with_error(team, error)
        return STATUS_STOPPED
    memcpy(sums, &result[0], result.shape[0] * sizeof(double))
    return STATUS_OK
