"""fit_glm against scikit-learn, glum and rustystats."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import probreg as pr
from benchmarks.harness import DATA, Case, Comparison, Peer
from benchmarks.isolated import IsolatedPeer
from benchmarks.isolated.glms import (
    NB_DISPERSION,
    POWER,
    get_parameters,
    prepare_glum,
    prepare_rustystats,
    prepare_rustystats_dispersion,
    prepare_rustystats_loop,
)

glum_peer, rustystats_peer = partial(IsolatedPeer, prepare_glum), partial(IsolatedPeer, prepare_rustystats)
# On the wider cases rustystats is more than ten times behind the fastest peer.
RUSTYSTATS_COLUMNS = 100


def sample_response(family: str, predictor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    mean = np.exp(predictor)
    draws = {
        "binomial": lambda: rng.random(mean.shape) < mean / (1 + mean),
        "poisson": lambda: rng.poisson(mean),
        "gamma": lambda: rng.gamma(2, mean / 2),
        "tweedie": lambda: rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean)),
        "negative_binomial": lambda: rng.poisson(rng.gamma(1 / NB_DISPERSION, mean * NB_DISPERSION)),
    }
    return draws[family]().astype(float)


def simulate_features(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Return columns that share a common factor, as real ones do."""
    X = rng.standard_normal((rows, columns))
    X += 0.5 * rng.standard_normal((rows, 1))
    return X


def simulate_sparse_features(rows: int, columns: int, density: float, rng: np.random.Generator) -> sparse.coo_array:
    count = round(rows * columns * density)
    entries = rng.integers(rows, size=count, dtype=np.int32), rng.integers(columns, size=count, dtype=np.int32)
    return sparse.coo_array((rng.standard_normal(count), entries), shape=(rows, columns))


def simulate_response(family: str, X: Any, rng: np.random.Generator) -> np.ndarray:
    signal = X @ rng.standard_normal(X.shape[1])
    return sample_response(family, 0.5 * (signal - signal.mean()) / signal.std(), rng)


def is_equally_accurate(result: Any, peer_result: np.ndarray) -> bool:
    return bool(np.abs(np.r_[result.intercept, result.coef] - peer_result).max() < 1e-5)


def count_dense_work(X: np.ndarray, fit: Any) -> tuple[float, float]:
    """Return one Hessian's operations and one reading of X for each iteration."""
    passes, parameters = fit.n_iter + 1, np.size(fit.coef) + np.size(fit.intercept)
    return len(X) * parameters * (parameters + 4.0 * passes), X.nbytes * passes


def create_sklearn_peers(
    family: str, X: Any, y: np.ndarray, weights: Any = None, alpha: float = 0.0
) -> dict[str, Peer]:
    from sklearn import linear_model

    models = {
        "binomial": partial(linear_model.LogisticRegression, alpha=alpha * len(y)),
        "poisson": partial(linear_model.PoissonRegressor, alpha=alpha),
        "gamma": partial(linear_model.GammaRegressor, alpha=alpha),
        "tweedie": partial(linear_model.TweedieRegressor, alpha=alpha, power=POWER, link="log"),
    }

    def fit(solver: str) -> np.ndarray:
        return get_parameters(models[family](solver=solver, tol=1e-8, max_iter=1000).fit(X, y, weights))

    solvers = ("lbfgs", "newton-cholesky")[: 1 if X.shape[1] > 5000 else 2] if family in models else ()
    return {f"scikit-learn {solver}": partial(fit, solver) for solver in solvers}


def create_dense_peers(family: str, X: np.ndarray, y: np.ndarray, weights: Any = None) -> dict[str, Peer]:
    peers = create_sklearn_peers(family, X, y, weights) | {"glum": glum_peer(family, X, y, weights)}
    if X.shape[1] <= RUSTYSTATS_COLUMNS:
        peers["rustystats"] = rustystats_peer(family, X, y, weights)
    return peers


def compare_dense(family: str, rows: int, columns: int, layout: str = "C") -> Comparison:
    rng = np.random.default_rng(rows + columns)
    X = simulate_features(rows, columns, rng)
    X = np.asfortranarray(X) if layout == "Fortran" else X.astype(np.float32) if layout == "float32" else X
    y, weights = simulate_response(family, X, rng), rng.uniform(0.5, 2, rows) if layout == "weights" else None
    options = {"tweedie": {"power": POWER}, "negative_binomial": {"dispersion": NB_DISPERSION}}.get(family, {})
    # In float32 the peers cannot reach the tolerance, so they get a float64 copy, untimed.
    converted_X, X = pd.DataFrame(X) if layout == "frame" else X, X.astype(float, copy=False)
    peers = create_dense_peers(family, X, y, weights)
    probreg_call = partial(pr.fit_glm, converted_X, y, family=family, sample_weight=weights, **options)
    return Comparison(
        probreg_call, peers, is_equally_accurate, partial(count_dense_work, converted_X if layout == "float32" else X)
    )


def compare_exposure() -> Comparison:
    """The peers fit the rates, weighted by the exposure."""
    rng = np.random.default_rng(0)
    X, exposure = simulate_features(500_000, 20, rng), rng.uniform(0.1, 1, 500_000)
    y = sample_response("poisson", X @ rng.normal(0, 0.1, 20) + np.log(exposure), rng)
    probreg_call = partial(pr.fit_glm, X, y, family="poisson", exposure=exposure)
    return Comparison(probreg_call, create_dense_peers("poisson", X, y / exposure, exposure), is_equally_accurate)


def compare_trials() -> Comparison:
    """scikit-learn takes only labels, so it gets each row twice, weighted by its successes and by its failures."""
    rng = np.random.default_rng(0)
    X, trials = simulate_features(500_000, 20, rng), rng.integers(1, 20, 500_000)
    successes = rng.binomial(trials, 1 / (1 + np.exp(-X @ rng.normal(0, 0.1, 20))))
    y, labels, counts = successes / trials, np.repeat([1.0, 0.0], len(X)), np.r_[successes, trials - successes]
    peers = create_sklearn_peers("binomial", np.vstack([X, X]), labels, counts.astype(float))
    peers["glum"] = glum_peer("binomial", X, y, trials.astype(float))
    return Comparison(partial(pr.fit_glm, X, y, family="binomial", trials=trials), peers, is_equally_accurate)


def compare_estimated_dispersion() -> Comparison:
    rng = np.random.default_rng(0)
    X = simulate_features(200_000, 20, rng)
    y = simulate_response("negative_binomial", X, rng)
    peers = {"rustystats": IsolatedPeer(prepare_rustystats_dispersion, X, y)}
    return Comparison(
        partial(pr.fit_glm, X, y, family="negative_binomial"), peers, is_equally_accurate, partial(count_dense_work, X)
    )


def compare_multinomial(rows: int, columns: int, classes: int) -> Comparison:
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(classes)
    X = simulate_features(rows, columns, rng)
    y = (X @ rng.normal(0, columns**-0.5, (columns, classes)) + rng.gumbel(size=(rows, classes))).argmax(axis=1)

    def fit(solver: str) -> np.ndarray:
        coef = LogisticRegression(alpha=0, solver=solver, tol=1e-8, max_iter=1000).fit(X, y).coef_
        return coef[:-1] - coef[-1]

    peers = {f"scikit-learn {solver}": partial(fit, solver) for solver in ("lbfgs", "newton-cholesky")}
    probreg_call = partial(pr.fit_glm, X, y, family="multinomial")
    return Comparison(probreg_call, peers, lambda a, b: np.abs(a.coef - b).max() < 1e-5, partial(count_dense_work, X))


def compare_sparse(family: str, rows: int, columns: int, density: float, alpha: float = 0.0) -> Comparison:
    rng = np.random.default_rng(columns)
    X = simulate_sparse_features(rows, columns, density, rng).tocsr()
    y = simulate_response(family, X, rng)
    peers = create_sklearn_peers(family, X, y, alpha=alpha)
    if columns <= 1000:
        peers["glum"] = glum_peer(family, sparse.csc_matrix(X), y, alpha=alpha)
    probreg_call = partial(pr.fit_glm, X, y, family=family, alpha=alpha)
    return Comparison(probreg_call, peers, lambda a, b: np.abs(np.r_[a.intercept, a.coef] - b).max() < 1e-4)


def compare_elastic_net(family: str, rows: int, columns: int, alpha: float, density: float | None = None) -> Comparison:
    rng = np.random.default_rng(columns)
    if density is None:
        X = simulate_features(rows, columns, rng)
    else:
        X = sparse.random(rows, columns, density, "csc", rng=rng, data_rvs=rng.standard_normal)
    signal = X[:, :30] @ rng.standard_normal(30)
    y, options = sample_response(family, 0.5 * signal / signal.std(), rng), {"alpha": alpha, "l1_ratio": 0.5}
    peers = {"glum": glum_peer(family, X, y, **options)}
    if density is None and columns <= RUSTYSTATS_COLUMNS:
        # Its penalty is set against the sum of the losses, not their mean.
        peers["rustystats"] = rustystats_peer(family, X, y, alpha=alpha * rows, l1_ratio=0.5)
    return Comparison(partial(pr.fit_glm, X, y, family=family, **options), peers, is_equally_accurate)


def compare_claim_frequency() -> Comparison:
    table = pd.read_csv(DATA / "insurance" / "freMTPL2freq.csv.gz")
    numbers = table[["VehAge", "DrivAge", "BonusMalus"]].assign(LogDensity=np.log(table.Density)).astype(float)
    levels = table[["Area", "VehPower", "VehBrand", "VehGas", "Region"]].astype("category")
    y, exposure = table.ClaimNb.to_numpy(float), table.Exposure.to_numpy()

    def run_probreg() -> Any:
        factors = [pr.Factor(column.array.codes, column.array.categories) for _, column in levels.items()]
        return pr.fit_glm(pr.Design([numbers, *factors]), y, family="poisson", exposure=exposure)

    frame = pd.concat([numbers, levels], axis=1)
    return Comparison(
        run_probreg,
        {"glum": glum_peer("poisson", frame, y, offset=np.log(exposure), drop_first=True)},
        is_equally_accurate,
    )


def compare_many_levels() -> Comparison:
    rng = np.random.default_rng(0)
    X, codes = simulate_features(500_000, 5, rng), rng.integers(0, 2000, 500_000)
    y = sample_response("poisson", 0.1 * X.sum(axis=1) + rng.normal(0, 0.3, 2000)[codes], rng)
    frame = pd.DataFrame(X).add_prefix("x").assign(level=pd.Categorical(codes))
    probreg_call = partial(pr.fit_glm, pr.Design([X, pr.Factor(codes, 2000)]), y, family="poisson")
    return Comparison(probreg_call, {"glum": glum_peer("poisson", frame, y, drop_first=True)}, is_equally_accurate)


def compare_wide_ridge(family: str, alpha: float) -> Comparison:
    rng = np.random.default_rng(0)
    X = simulate_features(260, 13_000, rng)
    y = simulate_response(family, X, rng)
    peers = create_sklearn_peers(family, X, y, alpha=alpha)
    return Comparison(partial(pr.fit_glm, X, y, family=family, alpha=alpha), peers, is_equally_accurate)


def compare_small_fit(family: str, rows: int = 200, columns: int = 5) -> Comparison:
    rng = np.random.default_rng(0)
    X = simulate_features(rows, columns, rng)
    y = simulate_response(family, X, rng)
    return Comparison(partial(pr.fit_glm, X, y, family=family), create_dense_peers(family, X, y), is_equally_accurate)


def compare_batch(grouped: bool) -> Comparison:
    rng = np.random.default_rng(0)
    count, rows = 2000, 250
    X = simulate_features(count * rows if grouped else rows, 5, rng)
    parts = X.reshape(count, rows, 5) if grouped else np.broadcast_to(X, (count, rows, 5))
    y = sample_response("poisson", np.einsum("ijk,ik->ij", parts, rng.normal(0, 0.2, (count, 5))), rng)
    if grouped:
        probreg_call = partial(pr.fit_glm, X, y.ravel(), family="poisson", groups=np.repeat(np.arange(count), rows))
    else:
        probreg_call = partial(pr.fit_glm, X, y.T.copy(), family="poisson")
    peers = {"loop over rustystats": IsolatedPeer(prepare_rustystats_loop, "poisson", parts, y)}
    return Comparison(probreg_call, peers, lambda a, b: np.abs(a.coef - b[:, 1:]).max() < 1e-5)


CASES = [
    Case("poisson 1,000,000 x 10", partial(compare_dense, "poisson", 1_000_000, 10), 8),
    Case("binomial 1,000,000 x 10 Fortran", partial(compare_dense, "binomial", 1_000_000, 10, "Fortran"), 8),
    Case("gamma 500,000 x 10", partial(compare_dense, "gamma", 500_000, 10), 8),
    Case("binomial 1,000,000 x 50", partial(compare_dense, "binomial", 1_000_000, 50), 8),
    Case("poisson 500,000 x 60 Fortran", partial(compare_dense, "poisson", 500_000, 60, "Fortran"), 8),
    Case("gamma 500,000 x 30 frame", partial(compare_dense, "gamma", 500_000, 30, "frame"), 8),
    Case("poisson 500,000 x 20 float32", partial(compare_dense, "poisson", 500_000, 20, "float32"), 8),
    Case("binomial 500,000 x 20 weights", partial(compare_dense, "binomial", 500_000, 20, "weights"), 8),
    Case("poisson 500,000 x 20 exposure", compare_exposure, 8),
    Case("binomial 500,000 x 20 trials", compare_trials, 8),
    Case("poisson 20,000 x 20", partial(compare_dense, "poisson", 20_000, 20), 8),
    Case("wide poisson 100,000 x 400", partial(compare_dense, "poisson", 100_000, 400), 8),
    Case("freMTPL2 claim frequency", compare_claim_frequency, 4),
    Case("factor of 2,000 levels", compare_many_levels, 2),
    Case("tweedie 500,000 x 20", partial(compare_dense, "tweedie", 500_000, 20), 8),
    Case("negative binomial 200,000 x 20", partial(compare_dense, "negative_binomial", 200_000, 20), 8),
    Case("negative binomial, dispersion estimated", compare_estimated_dispersion, 2),
    Case("multinomial 200,000 x 20, 5 classes", partial(compare_multinomial, 200_000, 20, 5), 8),
    Case("multinomial 50,000 x 50, 10 classes", partial(compare_multinomial, 50_000, 50, 10), 8),
    Case("sparse 200,000 x 1,000", partial(compare_sparse, "poisson", 200_000, 1000, 0.01), 2),
    Case("sparse ridge 100,000 x 50,000", partial(compare_sparse, "binomial", 100_000, 50_000, 0.0005, 1e-4), 2),
    Case("ridge binomial 260 x 13,000", partial(compare_wide_ridge, "binomial", 1.0), 3),
    Case("ridge poisson 260 x 13,000", partial(compare_wide_ridge, "poisson", 1.0), 3),
    Case("elastic net 100,000 x 100", partial(compare_elastic_net, "poisson", 100_000, 100, 0.01), 2),
    Case("elastic net 500 x 2,000", partial(compare_elastic_net, "binomial", 500, 2000, 0.05), 2),
    Case("elastic net sparse 50,000 x 3,000", partial(compare_elastic_net, "poisson", 50_000, 3000, 0.001, 0.01), 2),
    Case("tiny poisson 200 x 5", partial(compare_small_fit, "poisson"), 2),
    Case("tiny poisson 170 x 6", partial(compare_small_fit, "poisson", 170, 6), 3),
    Case("tiny binomial 200 x 5", partial(compare_small_fit, "binomial"), 2),
    Case("many fits, 2,000 responses", partial(compare_batch, False), 8),
    Case("many fits, 2,000 groups", partial(compare_batch, True), 8),
]
