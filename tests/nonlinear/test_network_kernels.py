"""The compiled net against a NumPy one, whose gradient comes from finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probreg._core.neural import network
from probreg._core.neural.network_training import Trainer
from probreg._core.runtime.thread_team import ThreadTeam
from probreg.families.distributional import LocationScale


def draw_weights(sizes, members, rng):
    weights = network.allocate_aligned_zeros(members, network.count_weights(sizes))
    for matrix, bias in network.get_layer_views(sizes, weights):
        matrix[:] = rng.normal(size=matrix.shape) / np.sqrt(max(matrix.shape[2], 1))
        bias[:] = rng.normal(size=bias.shape) / 4
    return weights


def propagate_forward(sizes, vector, values):
    *hidden, (last, last_bias) = network.get_layer_views(sizes, vector[None].astype(float))
    for matrix, bias in hidden:
        z = values @ matrix[0].T + bias
        values = z * (1 + z / np.sqrt(3 + z * z)) / 2
    return values @ last[0].T + last_bias


@pytest.mark.parametrize("sizes", [[3, 2], [0, 4, 1], [5, 17, 33, 3], [40, 64, 16, 2]])
def test_head_outputs_match_numpy(instruction_set, sizes):
    rng = np.random.default_rng(0)
    weights, inputs = draw_weights(sizes, 2, rng), rng.normal(size=(700, sizes[0])).astype(np.float32)
    rows = rng.permutation(700)
    actual = network.compute_head_outputs(
        ThreadTeam(1), sizes, weights, inputs, np.tile(rows, 2), np.arange(2).repeat(700)
    )
    assert_allclose(
        actual.T, np.vstack([propagate_forward(sizes, vector, inputs[rows]) for vector in weights]), atol=1e-5
    )


@pytest.mark.parametrize(("sizes", "rows"), [([3, 5, 2], 7), ([2, 18, 17, 2], 150)])
def test_trainer_steps_match_adam_on_finite_differences(instruction_set, sizes, rows):
    rng = np.random.default_rng(1)
    weights, inputs = draw_weights(sizes, 1, rng), rng.normal(size=(rows, sizes[0])).astype(np.float32)
    y, weight = rng.normal(size=(rows, 1)), rng.uniform(0.5, 2, rows)
    heads = np.array([[0.3, 2, -np.inf, np.inf], [0.5, 0.5, -np.inf, np.inf]])
    trainer = Trainer(
        LocationScale().kernel(),
        sizes,
        weights,
        inputs=inputs,
        y=y,
        weight=weight,
        head_parameters=heads,
        member_rows=[range(rows)],
        seeds=[0],
        batch_size=rows,
        weight_decay=0.1,
        averaging_fraction=0,
    )
    trainer.train(ThreadTeam(1), np.full(3, 0.01))

    def compute_loss(vector):
        loc, log_scale = (heads[:, 0] + heads[:, 1] * propagate_forward(sizes, vector, inputs)).T
        return np.mean(weight * (log_scale + ((y[:, 0] - loc) / np.exp(log_scale)) ** 2 / 2))

    vector, mean, square = weights[0].astype(float), 0, 0
    used = np.flatnonzero(vector)
    for step in (1, 2, 3):
        gradient = np.array([compute_loss(vector + 1e-7 * (np.arange(len(vector)) == i)) for i in used]) - compute_loss(
            vector
        )
        mean, square = 0.9 * mean + 0.1 * gradient / 1e-7, 0.99 * square + 0.01 * (gradient / 1e-7) ** 2
        vector[used] = vector[used] * 0.999 - 0.01 * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step))
    assert_allclose(trainer.average[0], vector, atol=2e-4)


def train_members(sizes, members, threads, batch, rows=300):
    rng = np.random.default_rng(2)
    weights, inputs = draw_weights(sizes, members, rng), rng.normal(size=(rows, sizes[0])).astype(np.float32)
    y, heads = rng.normal(size=(rows, 1)), np.array([[0, 1, -np.inf, np.inf]] * 2)
    trainer = Trainer(
        LocationScale().kernel(),
        sizes,
        weights,
        inputs=inputs,
        y=y,
        head_parameters=heads,
        member_rows=[range(rows)] * members,
        seeds=range(members),
        batch_size=batch,
        weight_decay=0,
        averaging_fraction=0,
    )
    for steps in (1, 2):
        trainer.train(ThreadTeam(threads), np.full(steps, 1e-3))
    return weights, inputs, y[:, 0], trainer.average


@pytest.mark.parametrize(
    ("sizes", "members", "threads"),
    [
        ([70, 256, 150, 2], 1, 2),
        ([70, 256, 150, 2], 1, 16),
        ([70, 256, 150, 2], 2, 3),
        ([3, 8, 2], 3, 2),
        ([3, 8, 2], 6, 4),
        ([3, 8, 2], 2, 3),
    ],
)
def test_trainer_any_thread_count_is_bitwise_identical(instruction_set, sizes, members, threads):
    assert_array_equal(train_members(sizes, members, threads, 270)[-1], train_members(sizes, members, 1, 270)[-1])


def test_trainer_sliced_wide_member_matches_numpy_adam(instruction_set):
    sizes = [70, 256, 150, 2]
    weights, inputs, y, actual = train_members(sizes, 1, 2, 300)
    vector, mean, square = weights.astype(float), 0, 0
    for step in (1, 2, 3):
        layers, values, slopes, gradient = network.get_layer_views(sizes, vector), [inputs], [1], np.zeros_like(vector)
        for matrix, bias in layers:
            z = values[-1] @ matrix[0].T + bias
            values.append(z * (1 + z / np.sqrt(3 + z * z)) / 2)
            slopes.append((1 + z / np.sqrt(3 + z * z) + 3 * z / (3 + z * z) ** 1.5) / 2)
        error = (y - z[:, 0]) / np.exp(z[:, 1])
        delta = np.column_stack([-error / np.exp(z[:, 1]), 1 - error**2]) / len(y)
        for layer, (matrix, bias) in reversed(list(enumerate(network.get_layer_views(sizes, gradient)))):
            matrix[:], bias[:] = delta.T @ values[layer], delta.sum(axis=0)
            delta = delta @ layers[layer][0][0] * slopes[layer]
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * (gradient**2 + 1e-18)
        vector = vector - 1e-3 * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step))
    assert_allclose(actual, vector, atol=1e-4)
