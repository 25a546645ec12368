"""The Python interface of the df search, for squared distances of any dimensions."""

from libc.math cimport INFINITY, M_PI, exp, log

from collections import namedtuple

import numpy as np

from probreg._core.elliptical cimport df_grid
from probreg._core.elliptical cimport df_penalty
from probreg._core.elliptical.df_search cimport (
    MAX_DF, DimensionGroups, Distances, StudentTShape, compute_mean_log_density, estimate_initial_df, search_shape,
)
from probreg._core.runtime.blocks cimport pad_row_count

# A larger distance could overflow when the search divides it by a trial scale.
cdef double MAX_SEARCH_DISTANCE = 1e230

GRID_MAX_ITER = df_grid.GRID_MAX_ITER

ShapeParameters = namedtuple("ShapeParameters", ["df", "scale"], defaults=[1.0], module=__name__)


cdef class DfPenalty:
    """What df="auto" adds to the mean log-likelihood. Without counts, it is the prior alone."""

    cdef df_penalty.DfPenalty penalty

    def __init__(self, double observation_count, double output_count, double coefficient_count=0,
                 double scatter_parameter_count=0):
        self.penalty = df_penalty.create_df_penalty(observation_count, output_count, coefficient_count,
                                                    scatter_parameter_count)

    def evaluate(self, double df):
        return df_penalty.compute_penalty(&self.penalty, df)

    def exclude_normal(self):
        """Keep later estimates finite."""
        self.penalty.allows_normal = False


cdef inline df_penalty.DfPenalty _unwrap_penalty(DfPenalty penalty):
    return df_penalty.create_zero_penalty() if penalty is None else penalty.penalty


cdef class DfGrid:
    """The fixed values of df that a small sample is fitted at. `df` is the next, and `best_df` the best; 0 is none."""

    cdef df_grid.DfGrid grid

    def __init__(self, double output_count, DfPenalty penalty):
        self.grid = df_grid.create_df_grid(output_count, _unwrap_penalty(penalty).pole)

    @property
    def df(self):
        return self.grid.df

    @property
    def best_df(self):
        return self.grid.best_df

    def advance(self, double objective):
        df_grid.advance_df_grid(&self.grid, objective)


def needs_df_grid(double df, bint has_failed, bint is_penalized, double row_count, double output_count,
                  double coefficient_count, double scatter_parameter_count):
    """Return True if the sample is small, and its first estimate, `df`, must be compared with the fits on the grid."""
    return (row_count < df_penalty.compute_large_sample_size(output_count, coefficient_count, scatter_parameter_count)
            and df_grid.needs_df_grid(df, has_failed, is_penalized, output_count))


cdef class DistanceSample:
    """Row weights and the dimensions of the rows' distances, which need not be integers."""

    cdef readonly object probabilities, dimensions
    cdef double[:, ::1] padded  # the weights, the weights times the dimensions, and the latest distances
    cdef const double[::1] group_dimensions, group_fractions
    cdef Py_ssize_t row_count
    cdef DimensionGroups groups
    cdef Distances distances

    def __init__(self, probabilities, dimensions):
        cdef const double[:] weights = probabilities
        cdef const double[::1] row_dimensions = np.ascontiguousarray(dimensions, float)
        cdef Py_ssize_t i
        cdef bint is_constant = True
        if weights.shape[0] != row_dimensions.shape[0]:
            raise ValueError(f"Got {weights.shape[0]} probabilities and {row_dimensions.shape[0]} dimensions.")
        self.row_count, self.dimensions = weights.shape[0], row_dimensions.base
        self.padded = padded = np.zeros((3, pad_row_count(self.row_count)))
        self.probabilities = padded[0, :self.row_count]
        self.distances = Distances(padded.shape[1], &self.padded[2, 0], &self.padded[0, 0], self.dimensions[0], NULL)
        cdef double total = np.add.reduce(probabilities)
        for i in range(self.row_count):
            self.padded[0, i] = weights[i] / total
            is_constant &= row_dimensions[i] == row_dimensions[0]
        if is_constant:
            return
        self.group_dimensions, indices = np.unique(self.dimensions, return_inverse=True)
        self.group_fractions = np.bincount(indices, self.probabilities)
        self.groups = DimensionGroups(len(self.group_dimensions), &self.group_dimensions[0], &self.group_fractions[0],
                                      &self.padded[1, 0])
        self.distances.dimension = np.multiply(self.probabilities, self.dimensions,
                                               out=padded[1, :self.row_count]).sum()
        self.distances.groups = &self.groups

    cdef const double* _get_row_values(self, const double[::1] values) except? NULL:
        if values.shape[0] != self.row_count:
            raise ValueError(f"Expected one value for each of {self.row_count} rows, not {values.shape[0]}.")
        return &values[0]

    cdef double _compute_mean(self, const double* values) noexcept nogil:
        cdef double total = 0, block_total
        cdef Py_ssize_t block, i
        # Summing in blocks keeps the rounding error of long sums small.
        for block in range((self.row_count + 255) // 256):
            block_total = 0
            for i in range(256 * block, min(256 * block + 256, self.row_count)):
                block_total += self.distances.weights[i] * values[i]
            total += block_total
        return total

    cdef int _load_distances(self, const double[::1] squared_distances, double limit) except -1:
        cdef const double* values = self._get_row_values(squared_distances)
        cdef double* copy = &self.padded[2, 0]
        cdef Py_ssize_t i
        for i in range(self.row_count):
            copy[i] = limit if values[i] > limit else values[i]
        return 0

    def compute_mean_log_density(self, const double[::1] squared_distances not None, log_dets, shape):
        """`log_dets` is one number, or one for each row."""
        cdef double log_det = (log_dets if isinstance(log_dets, float)
                               else self._compute_mean(self._get_row_values(log_dets)))
        cdef double df = shape.df, scale = shape.scale
        if df == INFINITY:
            return -(self.distances.dimension * log(2 * M_PI * scale) + log_det
                     + self._compute_mean(self._get_row_values(squared_distances)) / scale) / 2
        self._load_distances(squared_distances, INFINITY)
        return compute_mean_log_density(&self.distances, StudentTShape(df, log(scale))) - log_det / 2

    def compute_weights(self, squared_distances, shape):
        if shape.df == INFINITY:
            return np.ones(len(squared_distances))
        return (shape.df + self.dimensions) / (shape.df + squared_distances / shape.scale)

    def fit_shape(self, const double[::1] squared_distances not None, start, bint estimate_df, DfPenalty penalty=None):
        """Return the most likely scale, with the start's df or with the one that maximizes the penalized likelihood."""
        cdef df_penalty.DfPenalty active_penalty = _unwrap_penalty(penalty)
        cdef StudentTShape shape = StudentTShape(start.df, log(start.scale))
        cdef double initial_df
        self._load_distances(squared_distances, MAX_SEARCH_DISTANCE)
        with nogil:
            # Under the prior no Newton step reaches inf, so the kurtosis decides on it.
            if estimate_df and (shape.df == INFINITY or active_penalty.weight):
                initial_df = estimate_initial_df(&self.distances, &active_penalty)
                if shape.df == INFINITY or initial_df == INFINITY:
                    shape.df = initial_df
            if shape.df < INFINITY:
                search_shape(&shape, estimate_df, &self.distances, &active_penalty)
        if shape.df == INFINITY or (estimate_df and shape.df >= 0.99 * MAX_DF):
            return ShapeParameters(INFINITY, self._compute_mean(self.distances.values) / self.distances.dimension)
        return ShapeParameters(shape.df, exp(shape.log_scale))
