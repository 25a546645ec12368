"""The scaling of the features of boosting and nets."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import mstats

from probreg._core.runtime.thread_team import ThreadTeam
from probreg.nonlinear.training.scaling import fit_scaling


def test_fit_scaling_in_tasks_equals_winsorized_moments():
    features, rows = np.random.default_rng(0).standard_t(3, (3000, 40)), np.arange(3000)
    features[:, 0], features[:, 1], features[:, 2], features[:, 3] = 7, np.nan, 4 * (rows == 2999), rows % 3 == 0
    serial, threaded = (fit_scaling(ThreadTeam(count), features, rows) for count in (1, 4))
    winsorized = mstats.winsorize(features[:, 4:], (0.01, 0.01), axis=0)
    assert_allclose(threaded.centre, [7, 0, 0, 1 / 3, *winsorized.mean(axis=0)])
    assert_allclose(threaded.factor, [0, 0, 0.5, 2, *1 / winsorized.std(axis=0)])
    assert_array_equal(threaded.transform(features, rows, ThreadTeam(4)), serial.transform(features))
