"""Simulated rows with a smooth effect, a factor, and groups that differ in intercept and slope."""

import numpy as np
import pandas as pd


def simulate_frame(row_count=400, group_count=12, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.uniform(size=row_count) for name in ("x", "z", "w")})
    frame["kind"] = rng.choice(list("abc"), row_count)
    frame["group"] = rng.permutation(row_count) % group_count
    intercepts, slopes = rng.normal(0, 0.5, (2, group_count))[:, frame["group"]]
    frame["eta"] = np.sin(6 * frame["x"]) + frame["z"] ** 2 + 0.4 * (frame["kind"] == "b") + intercepts
    frame["eta"] += slopes * frame["w"]
    frame["y"] = rng.normal(frame["eta"], 0.5)
    frame["count"] = rng.poisson(np.exp(frame["eta"]))
    return frame
