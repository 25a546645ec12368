"""Distributions of one output, and their calls to the compiled kernels."""

import dataclasses
import math
from typing import Any, ClassVar, Self, override

import numpy as np
from numpy.typing import ArrayLike

from probreg._core.distributions.evaluation import evaluate_function
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._runtime.threads import count_threads
from probreg._typing import FloatArray, Seed
from probreg._validation import Names
from probreg.distributions.base import Distribution, FunctionName, as_generator
from probreg.distributions.multivariate_inputs import align_outputs
from probreg.distributions.numerics.random_streams import draw_blocks
from probreg.distributions.parameters import Shape, broadcast_shapes, check_result_shape

# The approximate floating-point operations for one element.
_DENSITY_WORK, _TAIL_WORK = 150, 300
# A larger sample is drawn in blocks, each from its own stream.
_MAX_BLOCK_DRAW_COUNT = 50_000


class Univariate(Distribution):
    """A batch of distributions of one output. `Distribution` describes the methods."""

    def _broadcast_to_rows(self, values: ArrayLike) -> FloatArray:
        """Return a new array with one value for each row."""
        return np.full(self.shape, values, dtype=float)[()]


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class CompiledDistribution(Univariate):
    """A distribution whose functions are compiled kernels, which take its row fields in order.

    Outputs that were fitted separately give a batch of rows x columns, and `names` holds the names of the columns.
    """

    names: Names = dataclasses.field(default=None, kw_only=True)

    _kernel_name: ClassVar[str]

    def named(self, names: Names) -> Self:
        """Return the same distributions, with names for the last axis of the batch.

        Parameters
        ----------
        names : tuple of str, or None
            The names by which a data frame of outcomes is matched.

        Returns
        -------
        Distribution
        """
        return self._replace(names=names)

    @override
    def _read_outcome(self, y: object) -> FloatArray:
        return self._read_argument(align_outputs(y, self.names, "y") if self.names else y, "y")

    @override
    def _select_rows(self, shape: Shape, index: Any) -> Self:
        selection = super()._select_rows(shape, index)
        if not self.names:
            return selection
        columns = np.broadcast_to(np.arange(len(self.names)), shape)[index]
        first_row = columns[(0,) * (columns.ndim - 1)] if columns.size and columns.ndim else columns
        has_distinct_columns = first_row.ndim == 1 and len(set(first_row.tolist())) == len(first_row) > 1
        is_table = has_distinct_columns and (columns == first_row).all()
        return selection.named(tuple(self.names[column] for column in first_row) if is_table else None)

    @override
    def _draw_checked_samples(self, rng: Seed, size: Shape) -> np.ndarray:
        if (element_count := check_result_shape(size)) <= _MAX_BLOCK_DRAW_COUNT:
            return super()._draw_checked_samples(rng, size)
        axis = size.index(max(size))

        def draw_block(stream: np.random.Generator, block: slice) -> np.ndarray:
            selection = self._select_rows(size, (slice(None),) * axis + (block,)) if self.shape else self
            return selection._draw_samples(stream, (*size[:axis], block.stop - block.start, *size[axis + 1 :]))

        # An even number of equal blocks.
        block_length = math.ceil(size[axis] / (2 * math.ceil(element_count / (2 * _MAX_BLOCK_DRAW_COUNT))))
        with ThreadTeam(count_threads()) as thread_team:
            blocks = draw_blocks(thread_team, as_generator(rng), size[axis], block_length, draw_block)
        return np.concatenate(blocks, axis)

    @override
    def _evaluate_function(self, function: FunctionName, x: np.ndarray) -> FloatArray:
        return run_kernel(self._kernel_name, function, x, *[self.__dict__[name] for name in self._row_fields])


def run_kernel(kernel_name: str, function: FunctionName, *arguments: ArrayLike) -> FloatArray:
    """Return a compiled function of a distribution. `arguments` are x and the parameters, which broadcast."""
    arrays = [np.asarray(argument, dtype=float) for argument in arguments]
    shape = broadcast_shapes([array.shape for array in arrays])
    element_count, result = check_result_shape(shape), np.empty(shape)
    if element_count:
        columns = [_as_column(array, shape, element_count) for array in arrays]
        # These kernels call no BLAS, so its threads need no limit.
        work = element_count * (_DENSITY_WORK if function == "log_score" else _TAIL_WORK)
        with ThreadTeam(count_threads(None, work)) as thread_team:
            evaluate_function(thread_team, kernel_name, function, columns, result.ravel())
    return result[()]


def _as_column(array: FloatArray, shape: Shape, element_count: int) -> FloatArray:
    """Return one value, or one for each element of `shape`, in contiguous and aligned memory."""
    column = (array if array.size in (1, element_count) else np.broadcast_to(array, shape)).ravel()
    return column if column.flags.aligned else column.copy()
