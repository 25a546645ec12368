"""Find the probabilistic model inside scikit-learn's meta-estimators, without importing scikit-learn."""

from typing import Any

from probreg._typing import DataLike
from probreg.distributions.base import Distribution


def find_final_model(model: Any, X: object) -> tuple[Any, Any]:
    """Return the model that has `predict_dist`, and X after the transformers that precede it."""
    while not hasattr(type(model), "predict_dist"):
        if hasattr(model, "steps"):
            for _, step in model.steps[:-1]:
                if step is not None and not isinstance(step, str):
                    X = step.transform(X)
            model = model.steps[-1][1]
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif hasattr(model, "support_") and hasattr(model, "estimator_"):
            model, X = model.estimator_, model.transform(X)
        elif type(model).__name__ == "FrozenEstimator":
            model = model.estimator
        elif hasattr(model, "refit"):
            raise ValueError(f"This {type(model).__name__} has no best_estimator_. Fit it first, with refit=True.")
        else:
            raise ValueError(
                f"A {type(model).__name__} predicts no distribution. Pass a probreg model, or a pipeline or a search "
                "that ends in one."
            )
    return model, X


def predict_dist(model: object, X: DataLike | None, **options: object) -> Distribution:
    """Return the predictive distribution of a model, which may be inside pipelines and searches.

    Parameters
    ----------
    model : object
        A probreg estimator or result, or any nesting of Pipeline, a search such as GridSearchCV, RFE and
        FrozenEstimator that ends in one.
    X : array_like or data frame of shape (rows, features)
        The rows to predict for, as the outermost model takes them.
    **options
        Passed to the final model's `predict_dist`, such as `exposure`.

    Returns
    -------
    Distribution
    """
    final_model, X = find_final_model(model, X)
    return final_model.predict_dist(X, **options)
