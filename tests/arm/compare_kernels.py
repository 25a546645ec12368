"""Compare the kernels' outputs on two processors.

`python -m tests.arm.compare_kernels save FILE` stores the outputs. With `compare`, they must equal the stored ones.
"""

import argparse
import sys

import numpy as np

import probreg as pr
from probreg._core.distributions import special
from probreg._core.linalg.arrays import apply_affine_map, compute_gram
from probreg._data.design import Design
from probreg._runtime.threads import create_thread_team
from tests.core.test_kernels import LAYOUTS
from tests.storage.model_registry import DISTRIBUTIONS, MODELS, compute_predictions


def generate_function_outputs():
    rng = np.random.default_rng(0)
    edges = [0, -1, 1, np.inf, -np.inf, np.nan, 709.78, 709.79, -745, -746, 5e-324]
    x = np.r_[np.ldexp(rng.uniform(-1, 1, 2000), rng.integers(-1070, 1020, 2000)), rng.uniform(-40, 40, 2000), edges]
    for name in "exp", "log", "expm1", "log1p", "log1pmx", "normal_log_cdf":
        yield name, getattr(special, name)(x)
    positive = np.ldexp(rng.uniform(1, 2, 2000), rng.integers(-30, 30, 2000))
    for name in "log_gamma", "digamma", "trigamma", "stirling_error":
        yield name, getattr(special, name)(positive)
    yield "half_deviance", special.half_deviance(positive, positive[::-1])
    # This term of a log density tends to 0, and only its absolute error matters.
    yield "log_gamma_ratio", 1 + np.abs(special.log_gamma_ratio(positive, positive[::-1]))


def generate_product_outputs():
    rng = np.random.default_rng(1)
    for layout, convert in LAYOUTS.items():
        for row_count, column_count in (17, 2), (700, 7), (300, 45):
            matrix = convert(rng.uniform(size=(row_count, column_count)) ** 2)
            weights, coef = rng.uniform(size=row_count), rng.uniform(size=(5, column_count))
            name = f"{layout} {row_count} x {column_count}"
            with create_thread_team() as team:
                yield f"gram, {name}", compute_gram(team, matrix, weights)
                yield f"affine map, {name}", apply_affine_map(team, matrix, coef)
            yield f"design product, {name}", Design([matrix]).product(coef[0])


def generate_distribution_outputs():
    for name, distribution in DISTRIBUTIONS.items():
        if not name.startswith("Multivariate"):
            quantiles = distribution.ppf(0.9)
            yield f"{name} quantile", quantiles
            yield f"{name} cdf", distribution.cdf(quantiles)
            yield f"{name} crps", distribution.crps(quantiles)


def generate_fit_outputs():
    """Yield predictions of every kind of model, then fits that are large enough for samples and float32 passes."""
    for name, (fit, _, _) in MODELS.items():
        for quantity, values in compute_predictions(name, fit()).items():
            yield f"{name} {quantity}", values
    rng = np.random.default_rng(2)
    for row_count, feature_count in (60_000, 5), (30_000, 20), (10_000, 140):
        X = rng.normal(size=(row_count, feature_count))
        counts = rng.poisson(np.exp(0.3 * X[:, 0]))
        for layout in "c", "fortran", "float32":
            fit = pr.fit_glm(LAYOUTS[layout](X), counts, family="poisson")
            yield f"Poisson, {layout} {row_count} x {feature_count}", fit.predict(X[:50])
    for row_count, output_count in (20_000, 1), (4000, 20), (250, 130):
        X, y = rng.normal(size=(row_count, 3)), 5 + rng.standard_t(4, (row_count, output_count))
        fit = pr.fit_student_t(X, y)
        yield f"Student t, {row_count} x {output_count}", fit.predict_dist(X[:50]).log_score(y[:50])


# Each group has a tolerance for |actual - expected| / max(|expected|, floor), and that floor.
GROUPS = {
    "functions": (generate_function_outputs, 1e-12, 1e-300),
    "products": (generate_product_outputs, 1e-13, 1e-300),
    "distributions": (generate_distribution_outputs, 1e-10, 1e-3),
    "fits": (generate_fit_outputs, 1e-6, 1.0),
}


def compute_difference(actual, expected, floor):
    """Return the largest relative difference, which is infinite if the non-finite elements differ."""
    is_finite = np.isfinite(expected)
    if not np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True):
        return np.inf
    differences = np.abs(actual[is_finite] - expected[is_finite]) / np.maximum(np.abs(expected[is_finite]), floor)
    return np.nan_to_num(differences, nan=np.inf, posinf=np.inf).max(initial=0)


def compare_outputs(expected_outputs):
    """Print each group's largest difference and each output above the tolerance. Return the number of the latter."""
    failure_count = 0
    for group, (generate_outputs, tolerance, floor) in GROUPS.items():
        differences = {
            name: compute_difference(np.atleast_1d(values), expected_outputs[name], floor)
            for name, values in generate_outputs()
        }
        print(f"{group}: {len(differences)} outputs, largest difference {max(differences.values()):.1e}", flush=True)
        for name, difference in differences.items():
            if difference > tolerance:
                print(f"  {name}: difference {difference:.1e} exceeds {tolerance:.0e}")
                failure_count += 1
    return failure_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["save", "compare"])
    parser.add_argument("file")
    arguments = parser.parse_args()
    if arguments.action == "compare":
        sys.exit(compare_outputs(np.load(arguments.file)) > 0)
    outputs = {name: np.atleast_1d(values) for generate, _, _ in GROUPS.values() for name, values in generate()}
    np.savez(arguments.file, **outputs)


if __name__ == "__main__":
    main()
