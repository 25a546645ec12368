"""Count the seeded data sets on which each family's default start converges.

Run `python -m benchmarks.convergence [--count 1000] [family ...]`.
"""

import argparse
import warnings

import numpy as np

import probreg as pr
from probreg.families.distributional import get_family_prototype
from probreg.linear.distributional.api import fit_distributional
from tests.families.continuous_samples import CONTINUOUS_FAMILIES, simulate_random_problem

DISCRETE_FAMILIES = (
    "ordinal",
    *(f"{wrapper}_{base}" for wrapper in ("zero_inflated", "hurdle") for base in ("poisson", "negative_binomial")),
)
MIN_CONVERGED_FRACTION = 0.99


def simulate_discrete_problem(name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return X and y, with a random size and random parameters."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.choice([100, 300, 1000]), 3))
    if name == "ordinal":
        thresholds = np.cumsum(rng.lognormal(0, 0.4, rng.integers(2, 7)))
        return X, np.digitize(X @ rng.normal(0, 0.7, 3) + rng.logistic(size=len(X)), thresholds - thresholds.mean())
    family = get_family_prototype(name)
    dispersion = [np.full(len(X), rng.uniform(-2, 0.5))] * family.has_shape_dispersion
    mean, zero = rng.uniform(0, 2.5) + X @ rng.normal(0, 0.3, 3), rng.uniform(-2, 0.7) + X @ rng.normal(0, 0.4, 3)
    return X, family.distribution(np.column_stack([mean, *dispersion, zero])).sample(rng=rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=[*CONTINUOUS_FAMILIES, *DISCRETE_FAMILIES])
    parser.add_argument("--count", type=int, default=1000)
    arguments, has_miss = parser.parse_args(), False
    print("| Family | Converged | At a limit | With a prior |\n|---|--:|--:|--:|")
    for name in arguments.families:
        simulate = simulate_discrete_problem if name in DISCRETE_FAMILIES else simulate_random_problem
        with warnings.catch_warnings(action="ignore", category=pr.FitWarning):
            fits = [fit_distributional(*simulate(name, seed), family=name) for seed in range(arguments.count)]
        converged, at_limit, with_prior = np.sum(
            [(fit.converged, bool(fit.at_limit), fit.penalised) for fit in fits], 0
        )
        print(f"| {name} | {converged:,} | {at_limit:,} | {with_prior:,} |", flush=True)
        has_miss |= converged < MIN_CONVERGED_FRACTION * arguments.count
    raise SystemExit(int(has_miss))


if __name__ == "__main__":
    main()
