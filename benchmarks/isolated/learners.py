"""The calls of NGBoost and CatBoost. Each exports the means and standard deviations that it predicts for `new_X`."""

import numpy as np

from benchmarks.isolated import PreparedCall


def create_validation_mask(row_count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(row_count) < row_count // 5


def prepare_ngboost(X: np.ndarray, y: np.ndarray, new_X: np.ndarray) -> PreparedCall:
    """NGBoost's defaults: 500 rounds. Its published scores use up to 2,000, chosen in a first fit."""
    from ngboost import NGBRegressor

    def predict(model: NGBRegressor) -> tuple[np.ndarray, np.ndarray]:
        parameters = model.pred_dist(new_X).params
        return parameters["loc"], parameters["scale"]

    return PreparedCall(lambda: NGBRegressor(verbose=False, random_state=0).fit(X, y), predict)


def prepare_catboost(X: np.ndarray, y: np.ndarray, new_X: np.ndarray) -> PreparedCall:
    """CatBoost's RMSEWithUncertainty, stopped early."""
    from catboost import CatBoostRegressor

    def fit() -> CatBoostRegressor:
        is_validation = create_validation_mask(len(y))
        model = CatBoostRegressor(loss_function="RMSEWithUncertainty", verbose=False, allow_writing_files=False)
        return model.fit(
            X[~is_validation],
            y[~is_validation],
            eval_set=(X[is_validation], y[is_validation]),
            early_stopping_rounds=40,
        )

    def predict(model: CatBoostRegressor) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = model.predict(new_X).T
        return mean, np.sqrt(variance)

    return PreparedCall(fit, predict)
