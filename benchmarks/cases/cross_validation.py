"""The cross-validated lasso against glmnet, on the same folds."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from sklearn.model_selection import PredefinedSplit

import probreg as pr
from benchmarks.harness import DATA, Case, Comparison
from benchmarks.r_peer import RPeer

_TRAINING_ROW_COUNT = 130_000
_FACTORS = ["Area", "VehPower", "VehAge", "DrivAge", "BonusMalus", "VehBrand", "VehGas", "Region", "Cell", "Model"]
# Both sides start from the data frame, so building the sparse matrix is timed. Every level gets a column.
_R_SETUP = """
library(glmnet)
encode <- function(frame) do.call(cbind, lapply(names(policies)[startsWith(names(policies), "factor_")], function(name)
    Matrix::t(Matrix::fac2sparse(frame[[name]], drop.unused.levels = FALSE))))
training <- policies[policies$fold >= 0, ]
test <- policies[policies$fold < 0, ]
"""
_R_CALL = """cv.glmnet(encode(training), training$ClaimNb, family = "poisson", offset = log(training$Exposure),
    foldid = training$fold + 1)"""
_R_RESULT = (
    'as.numeric(predict(fit, encode(test), s = "lambda.min", newoffset = log(test$Exposure), type = "response"))'
)


def read_policies(fold_count: int) -> pd.DataFrame:
    """Return shuffled policies with about 750 levels in 10 factors. The test rows have the fold -1."""
    policies = pd.read_csv(DATA / "insurance" / "freMTPL2freq.csv.gz").sample(3 * _TRAINING_ROW_COUNT, random_state=0)
    policies["Cell"] = policies["Region"] + policies["VehBrand"]
    policies["Model"] = policies["VehBrand"] + policies["VehGas"] + policies["VehPower"].astype(str)
    factors = ("level " + policies[_FACTORS].astype(str)).astype("category").add_prefix("factor_")
    index = np.arange(len(policies))
    folds = np.where(index < _TRAINING_ROW_COUNT, index % fold_count, -1)
    return factors.assign(ClaimNb=policies["ClaimNb"], Exposure=policies["Exposure"], fold=folds)


def prepare_lasso(fold_count: int) -> Comparison:
    policies = read_policies(fold_count)
    training, test = policies[policies["fold"] >= 0], policies[policies["fold"] < 0]
    splitter = PredefinedSplit(training["fold"])
    model = pr.GLMRegressor("poisson", alpha="cv", l1_ratio=1, cv=splitter, exposure="Exposure", unseen="base")

    def has_equal_score(fitted: pr.GLMRegressor, peer_means: np.ndarray) -> bool:
        """The peer counts unless its held-out log score is lower by more than 0.002 for each policy."""
        ours, peer = (special.xlogy(test["ClaimNb"], means) - means for means in (fitted.predict(test), peer_means))
        if (difference := np.mean(ours - peer)) < 0:
            raise AssertionError(f"The held-out log score is {-difference:.2g} below glmnet's.")
        return bool(difference < 0.002)

    peer = RPeer(frames={"policies": policies}, setup=_R_SETUP, call=_R_CALL, result=_R_RESULT)
    return Comparison(
        partial(model.fit, training.drop(columns="fold"), "ClaimNb"), {"cv.glmnet": peer}, has_equal_score
    )


def prepare_wide_lasso(row_count: int, column_count: int) -> Comparison:
    """Ten of the columns have an effect, so the error of the coefficients is the excess error of a prediction."""
    rng, folds = np.random.default_rng(0), np.arange(row_count) % 10
    X, coef = rng.normal(size=(row_count, column_count)), np.pad(rng.normal(size=10), (0, column_count - 10))
    y = X @ coef + rng.normal(size=row_count)
    model = pr.GLMRegressor(alpha="cv", l1_ratio=1, cv=PredefinedSplit(folds))
    peer = RPeer(
        frames={"features": pd.DataFrame(X).add_prefix("x"), "data": pd.DataFrame({"y": y, "fold": folds + 1})},
        setup="library(glmnet); X <- as.matrix(features)",
        call="cv.glmnet(X, data$y, foldid = data$fold, standardize = FALSE)",
        result='as.numeric(coef(fit, s = "lambda.min"))[-1]',
    )

    def has_equal_error(fitted: pr.GLMRegressor, peer_coef: np.ndarray) -> bool:
        return bool(
            np.isclose(*(1 + np.square(values - coef).sum() for values in (fitted.coef_, peer_coef)), rtol=0.05)
        )

    return Comparison(partial(model.fit, X, y), {"cv.glmnet": peer}, has_equal_error)


CASES = [
    *(
        Case(f"poisson lasso 130,000 x 750 indicators, {count} folds", partial(prepare_lasso, count), floor=2)
        for count in (5, 10)
    ),
    Case("normal lasso 200 x 3,000, 10 folds", partial(prepare_wide_lasso, 200, 3000), floor=2),
]
