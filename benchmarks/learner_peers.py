"""The UCI splits, and a normal regression with XGBoost."""

import functools
from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.harness import DATA
from benchmarks.isolated.learners import create_validation_mask
from probreg.distributions import Normal

SETS = ("yacht", "energy", "concrete", "wine", "kin8nm", "power", "naval", "protein")

Predictor = Callable[[np.ndarray], Normal]


@functools.cache
def read_uci(name: str) -> pd.DataFrame:
    return pd.read_csv(DATA / "uci" / f"{name}.csv.gz")


def load_uci_split(name: str, split: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return X and y for training, and then for testing."""
    data, test = read_uci(name).to_numpy(), read_uci(f"{name}_test_rows")[f"split{split}"]
    train = np.delete(data, test, axis=0)
    return train[:, :-1].copy(), train[:, -1].copy(), data[test, :-1], data[test, -1]


def fit_xgboost(X: np.ndarray, y: np.ndarray, learning_rate: float = 0.1) -> Predictor:
    """A tree each for the location and the log scale per round, from Fisher's information, stopped early.

    The objective is given in NumPy.
    """
    import xgboost

    center, unit, is_validation = y.mean(), y.std(), create_validation_mask(len(y))
    training_y, validation_y = (y[~is_validation] - center) / unit, (y[is_validation] - center) / unit

    def compute_derivatives(margin: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        precision, error = np.exp(-2 * margin[:, 1]), margin[:, 0] - training_y
        gradient = np.column_stack([error * precision, 1 - error * error * precision])
        return gradient, np.column_stack([precision, np.full(len(error), 2)])

    def compute_loss(margin: np.ndarray, _: object) -> tuple[str, float]:
        return "loss", np.mean(margin[:, 1] + (margin[:, 0] - validation_y) ** 2 * np.exp(-2 * margin[:, 1]) / 2)

    training = xgboost.QuantileDMatrix(X[~is_validation], np.column_stack([training_y, training_y]))
    validation = xgboost.QuantileDMatrix(X[is_validation], np.column_stack([validation_y, validation_y]), ref=training)
    options = {"eta": learning_rate, "base_score": 0, "disable_default_eval_metric": True}
    model = xgboost.train(
        options, training, 1000, evals=[(validation, "validation")], obj=compute_derivatives,
        custom_metric=compute_loss, early_stopping_rounds=40, verbose_eval=False,
    )  # fmt: skip

    def predict(new: np.ndarray) -> Normal:
        margin = model.inplace_predict(new, iteration_range=(0, model.best_iteration + 1)).astype(float)
        return Normal(center + unit * margin[:, 0], unit * np.exp(margin[:, 1]))

    return predict
