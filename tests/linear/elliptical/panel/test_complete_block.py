"""The selection of shrinkage on the complete block of a nearly complete panel."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import probreg as pr
from probreg.linear.elliptical.panel import api
from probreg.linear.elliptical.panel.complete_block import list_complete_blocks


def test_list_complete_blocks_drops_late_outputs_and_rows_with_gaps():
    observed = np.ones((200, 80), bool)
    observed[:90, 3] = observed[:30, 7] = observed[100, 20] = observed[150, 30] = False
    (block,) = list_complete_blocks(observed, None, np.arange(80))
    assert_array_equal(block.columns, np.delete(np.arange(80), [3, 7]))
    assert_array_equal(np.flatnonzero(block.weights == 0), [100, 150])


def test_list_complete_blocks_few_scattered_gaps_are_imputed():
    observed = np.random.default_rng(0).random((200, 80)) > 0.03
    observed[:150, :10] = False
    (block,) = list_complete_blocks(observed, None, np.arange(80))
    assert_array_equal(block.columns, np.arange(10, 80))
    assert block.missing_fraction == pytest.approx(1 - observed[block.weights > 0, 10:].mean())


def test_list_complete_blocks_many_scattered_gaps_returns_no_block():
    assert list_complete_blocks(np.random.default_rng(0).random((200, 80)) > 0.2, None, np.arange(80)) == []


def test_fit_nearly_dependent_outputs_with_gaps_selects_small_shrinkage():
    rng = np.random.default_rng(0)
    y = np.tile(rng.normal(size=(300, 15)), 2) + 0.01 * rng.normal(size=(300, 30))
    y[rng.random(y.shape) < 0.04] = np.nan
    assert pr.fit_normal(None, y, shrinkage="auto", missing="marginalize", tol=1e-3).shrinkage < 1e-3


@pytest.mark.parametrize("gap_fraction", [0, 0.02])
@pytest.mark.parametrize("df", [math.inf, 5])
def test_fit_late_outputs_scores_as_full_cross_validation(df, gap_fraction, monkeypatch):
    rng = np.random.default_rng(0)
    loadings = np.c_[rng.uniform(0.5, 1.5, 70), 0.15 * rng.normal(size=(70, 30))]
    y = rng.normal(size=(2200, 31)) @ loadings.T + rng.normal(size=(2200, 70))
    if df < math.inf:
        y /= np.sqrt(rng.chisquare(df, (2200, 1)) / df)
    y[:100, :24] = y[150, 30] = y[:200][rng.random((200, 70)) < gap_fraction] = np.nan

    def compute_score():
        fit = pr.fit_student_t(None, y[:200], df=df, shrinkage="auto", missing="marginalize")
        return fit.predict_dist(None).log_score(y[200:]).mean()

    actual = compute_score()
    monkeypatch.setattr(api, "list_complete_blocks", lambda *_: [])
    assert actual != (expected := compute_score())
    assert actual > expected - 0.05
