"""The base of distributions that are written with NumPy, and evaluated in blocks of rows on several threads."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self, override

import numpy as np

from probreg._core.distributions.parameter_checks import lies_between
from probreg._core.distributions.special import exp
from probreg._core.runtime.python_tasks import run_python_tasks
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._runtime.threads import count_threads, limit_task_threads
from probreg._typing import BoolArray, FloatArray
from probreg.distributions.base import Distribution, FunctionName
from probreg.distributions.parameters import broadcast_shapes, check_result_shape
from probreg.distributions.univariate import CompiledDistribution

# The temporary arrays of a block of this many elements stay in the cache. With smaller blocks, the threads lose
# more to passing the GIL between NumPy calls than they gain.
_BLOCK_SIZE = 1 << 15


def evaluate_in_blocks[Rows: Distribution](
    distribution: Rows,
    function: Callable[[Rows, FloatArray], FloatArray],
    x: FloatArray | float = 0.0,
    max_row_count: int | None = None,
) -> FloatArray:
    """Return `function(distribution, x)`, which must act on each element separately and may overflow silently.

    With `max_row_count`, a block has at most that many rows, and all the values of x that belong to them.
    """
    x, row_shape = np.asarray(x), distribution.shape
    shape = broadcast_shapes([x.shape, row_shape])
    element_count, result = check_result_shape(shape), np.empty(shape)
    row_shape = (1,) * (len(shape) - len(row_shape)) + row_shape
    divided_shape, block_size = (row_shape, max_row_count) if max_row_count else (shape, _BLOCK_SIZE)
    if element_count == 0 or math.prod(divided_shape) <= block_size:
        with np.errstate(all="ignore"):
            result[...] = function(distribution, x) if element_count else 0
        return result[()]
    axis = divided_shape.index(max(divided_shape))
    block_length = max(shape[axis] * block_size // math.prod(divided_shape), 1)
    x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape) if x.ndim else x

    def evaluate_block(block: int) -> None:
        index = (slice(None),) * axis + (slice(block * block_length, (block + 1) * block_length),)
        rows = distribution._select_rows(row_shape, index) if row_shape[axis] > 1 else distribution
        with np.errstate(all="ignore"), limit_task_threads(1):
            result[index] = function(rows, x[index] if x.ndim and x.shape[axis] > 1 else x)

    with ThreadTeam(count_threads()) as thread_team:
        run_python_tasks(thread_team, evaluate_block, -(-shape[axis] // block_length))
    return result


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class VectorizedDistribution(CompiledDistribution):
    """A distribution whose functions derive from a few NumPy primitives.

    A primitive's argument broadcasts against the rows. Its result at a NaN is ignored, and so are a partial moment
    and the CRPS at an infinite argument. Floating-point warnings are off.
    """

    # Set where a row is expensive to prepare, so that its values of x are evaluated together.
    _max_block_row_count: ClassVar[int | None] = None

    @abstractmethod
    def _compute_log_density(self, x: FloatArray) -> FloatArray:
        """Return the log density, or the log mass at an atom."""

    @abstractmethod
    def _compute_log_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        """Return log P(Y > x) or log P(Y <= x)."""

    @abstractmethod
    def _compute_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        """Return `isf(q)` or `ppf(q)`."""

    @abstractmethod
    def _compute_partial_moment(self, x: FloatArray, is_upper: bool) -> FloatArray:
        """Return E max(Y - x, 0) or E max(x - Y, 0)."""

    @abstractmethod
    def _compute_crps(self, x: FloatArray) -> FloatArray:
        """Return the CRPS."""

    def _compute_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        """Return P(Y > x) or P(Y <= x). A distribution overrides it where that is faster than its log."""
        return exp(self._compute_log_tail(x, is_upper))

    def _compute_log_left_limit(self, x: FloatArray, is_upper: bool) -> FloatArray:
        """Return log P(Y >= x) or log P(Y < x). A distribution that has both atoms and a density overrides it."""
        return self._compute_log_tail(np.ceil(x) - 1 if self.discrete else x, is_upper)

    def _convert_mean_minimum_to_crps(self, mean_minimum: FloatArray, x: FloatArray) -> FloatArray:
        """Return the CRPS from E min(Y, Y') of two draws. This form also holds where the mean is infinite."""
        return np.maximum(mean_minimum - x + 2 * self._compute_partial_moment(x, False), 0)

    def _replace_where(
        self,
        mask: BoolArray,
        values: FloatArray,
        function: Callable[[Self, FloatArray], FloatArray],
        x: FloatArray,
    ) -> FloatArray:
        """Return `values`, with `function(rows, x)` at the elements of `mask`. It is evaluated only there."""
        if not np.count_nonzero(mask):
            return values
        shape = broadcast_shapes([np.shape(values), np.shape(x), self.shape])
        mask, result = np.broadcast_to(mask, shape), np.array(np.broadcast_to(values, shape), dtype=float)
        result[mask] = function(self._select_rows(shape, mask), np.broadcast_to(x, shape)[mask])
        return result

    @override
    def _evaluate_function(self, function: FunctionName, x: FloatArray) -> FloatArray:
        def evaluate_block(rows: Self, x: FloatArray) -> FloatArray:
            values = rows._call_primitive(function, x)
            if lies_between(x, -math.inf, math.inf, False, False):
                return values
            if function in ("crps", "excess", "deficit"):
                is_zero = (function != "crps") & ((x > 0) == (function == "excess"))
                values = np.where(np.isinf(x), np.where(is_zero, 0, np.inf), values)
            return np.where(np.isnan(x), np.nan, values)

        return evaluate_in_blocks(self, evaluate_block, x, self._max_block_row_count)

    def _call_primitive(self, function: FunctionName, x: FloatArray) -> FloatArray:
        match function:
            case "log_score":
                return self._compute_log_density(x)
            case "cdf" | "sf":
                return self._compute_tail(x, function == "sf")
            case "logcdf" | "logsf":
                return self._compute_log_tail(x, function == "logsf")
            case "logbelow" | "logfrom":
                return self._compute_log_left_limit(x, function == "logfrom")
            case "ppf" | "isf":
                return self._compute_quantile(x, function == "isf")
            case "excess" | "deficit":
                return np.maximum(self._compute_partial_moment(x, function == "excess"), 0)
            case "crps":
                return self._compute_crps(x)
