"""Boosting and the net beside their peers. A boosting peer counts only if we score at least as well on new rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPRegressor

import probreg as pr
from benchmarks.harness import Case, Comparison
from benchmarks.isolated import IsolatedPeer
from benchmarks.isolated.learners import prepare_ngboost
from benchmarks.learner_peers import fit_xgboost, load_uci_split
from probreg.distributions import Normal


def simulate_split(rows: int, features: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows + 20_000, features))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.exp(X[:, 3] / 2) * rng.normal(size=len(X)) / 2
    return X[:rows], y[:rows], X[rows:], y[rows:]


def compare_with_ngboost(load: Callable[[], Any], rows: int | None = None) -> Comparison:
    X, y, new_X, new_y = load()
    X, y = X[:rows], y[:rows]
    return Comparison(
        lambda: pr.BoostedRegressor(random_state=0).fit(X, y),
        {"ngboost": IsolatedPeer(prepare_ngboost, X, y, new_X)},
        lambda result, parameters: result.score(new_X, new_y) >= Normal(*parameters).log_score(new_y).mean(),
    )


def compare_with_xgboost(load: Callable[[], Any]) -> Comparison:
    X, y, new_X, new_y = load()
    return Comparison(
        lambda: pr.BoostedRegressor(random_state=0, n_folds=1).fit(X, y),
        {"xgboost": lambda: fit_xgboost(X, y)},
        lambda result, predict: result.score(new_X, new_y) >= predict(new_X).log_score(new_y).mean(),
    )


def compare_network_training(
    rows: int,
    features: int,
    layers: tuple[int, ...],
    epochs: int,
    batch: int = 200,
    convert: Callable[[np.ndarray], Any] = np.asarray,
    weighted: bool = False,
    members: int = 1,
) -> Comparison:
    X, y, _, _ = simulate_split(rows, features)
    weights = np.random.default_rng(1).uniform(0.5, 2, rows) if weighted else None
    shared = {"hidden_layer_sizes": layers, "batch_size": batch, "random_state": 0}
    model = pr.NeuralRegressor(n_members=members, max_epochs=epochs, early_stopping=False, **shared)
    peer = MLPRegressor(max_iter=epochs, n_iter_no_change=epochs, **shared)
    # Like a single member, the peer holds out a sixth of the rows, and predicts them once after the last epoch.
    training_count = rows - rows // 6
    training_data = (
        convert(X[:training_count]),
        y[:training_count],
        None if weights is None else weights[:training_count],
    )
    validation_X, X = convert(X[training_count:]), convert(X)
    return Comparison(
        lambda: model.fit(X, y, weights),
        {"MLPRegressor": lambda: [peer.fit(*training_data).predict(validation_X) for _ in range(members)]},
    )


def compare_network_prediction(rows: int) -> Comparison:
    X, y, _, _ = simulate_split(rows, 10)
    model = pr.NeuralRegressor(n_members=1, max_epochs=1).fit(X[:1000], y[:1000])
    peer = MLPRegressor(hidden_layer_sizes=(64, 64, 64), tol=1e9).fit(X[:1000], y[:1000])
    return Comparison(lambda: model.predict(X), {"MLPRegressor": lambda: peer.predict(X)})


def create_uci_loader(name: str) -> Callable[[], Any]:
    return partial(load_uci_split, name, 0)


def create_single_fold_comparison(load: Callable[[], Any]) -> Callable[[], Comparison]:
    return partial(compare_with_xgboost, load)


DEFAULT_NET = partial(compare_network_training, 10_000, 10, (64, 64, 64), 10)

CASES = [
    Case("boosting, power", partial(compare_with_ngboost, create_uci_loader("power")), 5),
    Case("boosting, 5,000 rows of kin8nm", partial(compare_with_ngboost, create_uci_loader("kin8nm"), 5000), 5),
    Case("boosting, naval", partial(compare_with_ngboost, create_uci_loader("naval")), 5),
    *(
        Case(f"single fold, {name}", create_single_fold_comparison(create_uci_loader(name)), 1 / 1.5)
        for name in ("kin8nm", "power", "naval", "protein")
    ),
    Case("single fold, 200,000 x 20", create_single_fold_comparison(partial(simulate_split, 200_000, 20)), 1 / 1.5),
    Case("net 64-64-64, 500 x 10", partial(compare_network_training, 500, 10, (64, 64, 64), 100), 3),
    Case("net 64-64-64, 10,000 x 10", DEFAULT_NET, 3),
    Case("net 64-64-64, 10,000 x 10, batches of 64", partial(DEFAULT_NET, batch=64), 3),
    Case("net 64-64-64, 10,000 x 10, float32", partial(DEFAULT_NET, convert=np.float32), 3),
    Case("net 64-64-64, 10,000 x 10, Fortran order", partial(DEFAULT_NET, convert=np.asfortranarray), 3),
    Case("net 64-64-64, 10,000 x 10, data frame", partial(DEFAULT_NET, convert=pd.DataFrame), 3),
    Case("net 64-64-64, 10,000 x 10, weights", partial(DEFAULT_NET, weighted=True), 3),
    Case("net 100, 200,000 x 50", partial(compare_network_training, 200_000, 50, (100,), 5), 3),
    Case("net 256-256, 10,000 x 100", partial(compare_network_training, 10_000, 100, (256, 256), 5), 3),
    Case("net 1024-1024, 5,000 x 100", partial(compare_network_training, 5000, 100, (1024, 1024), 2), 3),
    Case("two nets 256-256, 10,000 x 100", partial(compare_network_training, 10_000, 100, (256, 256), 5, members=2), 3),
    Case(
        "two nets 1024-1024, 5,000 x 100", partial(compare_network_training, 5000, 100, (1024, 1024), 2, members=2), 3
    ),
    Case("net prediction, 200,000 x 10", partial(compare_network_prediction, 200_000)),
]
