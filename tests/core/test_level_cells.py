import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probreg._core.effects.demeaning import Demeaning
from probreg._core.effects.effect_columns import EffectColumns
from probreg._core.effects.level_graph import count_added_rank, count_level_rows, intersect_codes
from probreg._runtime.threads import create_thread_team


def create_columns(level_counts, row_count):
    """Every tenth row is absent, and the last level of the first factor has no rows."""
    rng, starts = np.random.default_rng(0), np.cumsum([0, *level_counts])
    ends = starts[1:] - (np.arange(len(level_counts)) == 0)
    indices = rng.integers(starts[:-1, None], ends[:, None], (len(ends), row_count), np.int32)
    indices[:, ::10] = -1
    return EffectColumns(indices, None, np.zeros(len(ends), np.int32), starts[-1], 1)


@pytest.mark.parametrize("level_counts", [(9, 7, 5), (300, 20, 3), (4000, 600)])
def test_demeaning_any_thread_count_solves_normal_equations(level_counts):
    columns, rng, solutions = create_columns(level_counts, 50_000), np.random.default_rng(1), []
    weights, values = rng.random(50_000), rng.normal(size=(50_000, 5))
    for n_threads in (1, 3):
        with create_thread_team(n_threads) as team:
            sums, demeaning = np.zeros((sum(level_counts), 5)), Demeaning(team, columns, level_counts)
            columns.add_sums(team, weights[None], [0], sums, matrices=[values], shift=np.zeros(5))
            sorted_weights, diagonal, reciprocals = demeaning.sort_weights(team, weights)
            solutions.append(demeaning.solve(team, sorted_weights, reciprocals, sums, None, np.full(5, 1e-16), 0.0)[0])
    assert_array_equal(*solutions)
    is_present = columns.indices[0] >= 0
    indices, scores = columns.indices[:, is_present], np.zeros_like(sums)
    residuals = weights[is_present, None] * (values[is_present] - solutions[0][indices].sum(axis=0))
    np.add.at(scores, indices, residuals)
    assert_allclose(scores, 0, atol=1e-5)
    assert_allclose(diagonal, np.bincount(indices.ravel(), np.tile(weights[is_present], len(indices)), len(sums)))


@pytest.mark.parametrize("row_count", [25, 60, 400])
def test_count_added_rank_any_connectivity_equals_matrix_rank(row_count):
    first, second = create_columns((30, 20), row_count).indices
    left, right = (codes[:, None] == np.arange(50) for codes in (first, second))
    expected = np.linalg.matrix_rank(1.0 * (left | right)) - np.linalg.matrix_rank(1.0 * left)
    assert count_added_rank(first, second, right.any(axis=0).sum() - 1) == expected


def test_count_level_rows_with_selection_equals_limited_counts():
    indices, is_selected = create_columns((30_000, 20), 50_000).indices, np.arange(50_000) % 3 > 0
    selected = indices[:, is_selected]
    with create_thread_team(3) as team:
        actual = count_level_rows(team, indices, 30_020, is_selected, 2)
    assert_array_equal(actual, np.bincount(selected[selected >= 0], minlength=30_020).clip(max=2))


@pytest.mark.parametrize("width", [1, 3, 35])
@pytest.mark.parametrize("n_threads", [1, 16])
def test_add_sums_with_projection_adds_rows_in_order(width, n_threads):
    columns, other, rng = create_columns((5000,), 20_000), create_columns((30, 7), 20_005), np.random.default_rng(1)
    weights, values, effects = rng.random(20_000), rng.normal(size=(20_000, width)), rng.normal(size=(37, width))
    sums, expected = np.zeros((2, 5001, width))
    with create_thread_team(n_threads) as team:
        options = {"matrices": [values], "shift": np.ones(width), "projection": (other, effects, 5)}
        columns.add_sums(team, weights[None], [0], sums[:-1], **options)
    products = np.vstack([effects, np.zeros(width)])[other.indices[:, 5:]].sum(axis=0)
    np.add.at(expected, columns.indices[0], weights[:, None] * (values - 1 - products))
    assert_allclose(sums[:-1], expected[:-1], atol=1e-12)


@pytest.mark.parametrize("level_counts", [(1, 3000), (5000, 30), (70_000, 70_000)])
def test_intersect_codes_on_threads_numbers_pairs_by_first_row(level_counts):
    first, second = np.random.default_rng(0).integers(np.array(level_counts)[:, None], size=(2, 70_000), dtype=np.int32)
    with create_thread_team(3) as team:
        assert_array_equal(intersect_codes(team, first, second), pd.factorize(first * np.int64(70_000) + second)[0])
