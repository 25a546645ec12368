import numpy as np


def simulate(rows, features, outputs, df=4.0, seed=0):
    """Return X and y with correlated t errors."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    errors = rng.normal(size=(rows, outputs)) + 0.7 * rng.normal(size=(rows, 1))
    if df < np.inf:
        errors /= np.sqrt(rng.chisquare(df, size=(rows, 1)) / df)
    return X, 1 + X @ rng.normal(size=(features, outputs)) + errors


def compute_stationarity_error(fit, X, y, weights=None, alpha=0.0):
    """Return how far a t fit is from the likelihood equations, in whitened coordinates."""
    y = y.reshape(len(y), -1)
    normalized_weights = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    root = np.linalg.cholesky(fit.scatter)
    whitened = np.linalg.solve(root, (y - fit.predict(X).reshape(y.shape)).T).T
    normalized_weights = normalized_weights * (fit.df + y.shape[1]) / (fit.df + np.square(whitened).sum(1))
    weighted = whitened * normalized_weights[:, None]
    ridge_gradient = alpha * np.linalg.solve(root, np.atleast_2d(fit.coef))
    errors = (
        weighted.T @ whitened - np.eye(y.shape[1]),
        weighted.sum(0),
        (weighted.T @ (X - X.mean(0)) - ridge_gradient) / X.std(0),
    )
    return max(np.abs(error).max(initial=0) for error in errors)
