"""Save each model that has no fixture in the current format version, with its predictions.

Run `python -m tests.storage.write_fixtures`. A fixture that exists is kept, since it stands for users' old files.
"""

import json
from pathlib import Path

import probreg as pr
from probreg.storage import FORMAT_VERSION
from tests.storage.model_registry import BACKTEST_GRID, DISTRIBUTIONS, MODELS, compute_predictions


def main():
    directory = Path(__file__).parent / f"version_{FORMAT_VERSION}"
    directory.mkdir(exist_ok=True)
    for name, (fit, _, _) in MODELS.items():
        path = directory / f"{name}.probreg"
        if not path.exists():
            model = fit()
            pr.save(model, path)
            path.with_suffix(".json").write_text(json.dumps(compute_predictions(name, model)) + "\n")
            print(f"wrote {path.name}")
    for name, distribution in DISTRIBUTIONS.items():
        if not (path := directory / f"distribution-{name}.probreg").exists():
            pr.save(distribution, path)
    if not (path := directory / "backtest-grid.probreg").exists():
        pr.save(BACKTEST_GRID, path)


if __name__ == "__main__":
    main()
