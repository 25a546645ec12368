"""The functions of a total loss, read from the lattices of a `LossModel`.

Each takes one outcome or probability for each element of `rows`, which index the model's totals.
"""

from collections.abc import Iterator

import numpy as np

from probreg._typing import FloatArray, IndexArray
from probreg.distributions.base import FunctionName
from probreg.distributions.losses.lattice import LossModel, Table

# The number of lattice points that are transformed in one call.
_BATCH_POINT_COUNT = 1 << 15


def _iterate_tables(
    model: LossModel, rows: IndexArray, levels: IndexArray
) -> Iterator[tuple[Table, IndexArray, IndexArray, IndexArray]]:
    """Yield tables with the model's rows that they describe, the elements that they serve, and their table rows."""
    order = np.lexsort((levels, rows, model.point_counts[rows]))
    rows, levels = rows[order], levels[order]
    is_first = (np.diff(rows, prepend=-1) != 0) | (np.diff(levels, prepend=0) != 0)
    firsts, codes = np.flatnonzero(is_first), is_first.cumsum() - 1
    counts, ends, begin = model.point_counts[rows[firsts]], np.append(firsts, len(rows)), 0
    while begin < len(firsts):
        batch_size = 1 if model.is_sum else max(_BATCH_POINT_COUNT // counts[begin], 1)
        end = min(begin + batch_size, int(np.searchsorted(counts, counts[begin], "right")))
        lattices, elements = firsts[begin:end], slice(ends[begin], ends[end])
        table = model.get_table(rows[lattices], levels[lattices])
        yield table, rows[lattices], order[elements], codes[elements] - begin
        begin = end


def _read_table(table: Table, function: FunctionName, codes: IndexArray, x: FloatArray) -> FloatArray:
    """Return a function, or with "excess" the mean by which the total of the capped claims exceeds x."""
    step = table.step[codes, 0]
    position = np.clip(x / step - table.start[codes, 0], 0, table.survival.shape[1] - 2)
    position = np.where(abs(position - np.rint(position)) < 1e-14 * x / step, np.rint(position), position)
    k = position.astype(np.intp)
    fraction = position - k
    atom = np.where(fraction == 0, table.atoms[codes, k], 0)
    if function == "log_score":
        density = table.density[codes, k] * (1 - fraction) + table.density[codes, k + 1] * fraction
        return np.log(np.where(atom > 0, atom, density))
    if function in ("excess", "deficit"):
        integral = table.mean_survival.cumsum(axis=1)[codes, k] - (1 - fraction) * table.mean_survival[codes, k]
        return step * (position - integral) if function == "deficit" else table.capped_mean[codes, 0] - step * integral
    left = table.survival[codes, k]
    survival = left + fraction * np.minimum(table.survival[codes, k + 1] + table.atoms[codes, k + 1] - left, 0)
    return np.minimum(survival + atom, 1) if function == "logfrom" else survival


def evaluate_lattices(model: LossModel, function: FunctionName, rows: IndexArray, x: FloatArray) -> FloatArray:
    """Return "log_score", "sf", "excess", "deficit" or, for "logfrom", P(S >= x), at finite and positive outcomes."""
    result = np.empty(len(x))
    for table, table_rows, elements, codes in _iterate_tables(model, rows, model.find_levels(rows, x)):
        result[elements] = _read_table(table, function, codes, x[elements])
        if function == "excess":
            below = np.maximum((table.start * table.step)[codes, 0] - x[elements], 0)
            claim_excess = model.compute_claim_excess(table_rows, table.cap)[codes, 0]
            result[elements] = np.maximum(result[elements], 0) + below + claim_excess
    return result


def _invert_table(table: Table, codes: IndexArray, q: FloatArray) -> FloatArray:
    """Return the smallest outcomes with P(S > x) <= q, or infinity if they are beyond the table."""
    last = table.survival.shape[1] - 1
    low, high = np.zeros(len(q), dtype=np.intp), np.full(len(q), last)
    # At an atom, q may be the rounded complement of a cdf.
    q = q * (1 + 1e-15) + np.where((table.atoms.max(axis=1)[codes] > 0) & (q > 1e-9), 1e-16, 0)
    for _ in range(last.bit_length()):
        middle = (low + high + 1) // 2
        is_reached = table.survival[codes, middle] <= q
        low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
    left, right = table.survival[codes, low], table.survival[codes, high] + table.atoms[codes, high]
    fraction = np.where(right < q, np.clip((left - q) / (left - right), 0, 1), 1)
    x = (table.start[codes, 0] + low + fraction) * table.step[codes, 0]
    return np.where(table.survival[codes, last - 1] > q, np.inf, x)


def search_quantiles(model: LossModel, rows: IndexArray, q: FloatArray, estimate: FloatArray) -> FloatArray:
    """Return the smallest outcomes with P(S > x) <= q, for 0 < q < P(S > 0), by a search over the levels."""
    result, pending = np.empty(len(q)), np.arange(len(q))
    levels, highest = model.find_levels(rows, estimate), model.find_levels(rows, np.full(len(q), np.inf))
    # The highest level that has proved too low, and the length of the next step up.
    too_low, increments = np.full(len(q), -(2**20)), np.ones(len(q), dtype=np.intp)
    while len(pending):
        for table, _, elements, codes in _iterate_tables(model, rows[pending], levels[pending]):
            result[pending[elements]] = _invert_table(table, codes, q[pending[elements]])
        x, level = result[pending], levels[pending]
        found = model.find_levels(rows[pending], x)
        is_above = (found > level) & (level < highest[pending])
        too_low[pending[is_above]] = level[is_above]
        highest[pending[~is_above]] = level[~is_above]
        target = np.where(np.isinf(x), level + increments[pending], found)
        levels[pending] = np.clip(target, too_low[pending] + 1, highest[pending])
        increments[pending[is_above]] *= 2
        pending = pending[levels[pending] != level]
    return result


def integrate_squared_survival(model: LossModel, rows: IndexArray, median: FloatArray) -> FloatArray:
    """Return the integrals of P(S > x)^2, which must be finite, given the medians of the positive totals."""
    total, position, pending = np.zeros(len(rows)), np.zeros(len(rows)), np.arange(len(rows))
    levels, highest = model.find_levels(rows, median) + 1, model.find_levels(rows, np.full(len(rows), np.inf))
    while len(pending):
        is_finished = levels[pending] >= highest[pending]
        for table, table_rows, elements, codes in _iterate_tables(model, rows[pending], levels[pending]):
            indices, count = pending[elements], model.point_counts[table_rows[0]]
            start, step, survival = table.start[codes], table.step[codes], table.mean_survival[codes, :count]
            fractions = np.clip(start + np.arange(1, count + 1) - position[indices, None] / step, 0, 1)
            total[indices] += step[:, 0] * (fractions * survival**2).sum(axis=1)
            total[indices] += np.maximum((start * step)[:, 0] - position[indices], 0)
            position[indices] = ((start + count) * step)[:, 0]
            # The remainder is that of a power law through the last octave.
            middle, last = table.survival[codes, count // 2], table.survival[codes, count]
            exponent = np.maximum(2 * np.log2(middle / last) - 1, 1e-3)
            remainder = np.where(last > 0, count * step[:, 0] * last**2 / exponent, 0)
            is_far = last <= -1e-7 * np.expm1(model.log_zero_mass[rows[indices]])
            is_finished[elements] |= is_far | ~(remainder > 1e-7 * (total[indices] - (start * step)[:, 0]))
            total[indices] += np.where(is_finished[elements], remainder, 0)
        levels[pending] += 3
        pending = pending[~is_finished]
    return total
