"""Report the installation's directory and runtime environment."""

import platform
from importlib.metadata import version
from pathlib import Path

from probreg._core.runtime.dispatch import get_instruction_set, list_instruction_sets
from probreg._core.runtime.thread_team import get_openmp_version
from probreg._runtime.threads import blas_guard, count_threads
from probreg._version import __version__


def get_include() -> str:
    """Return the directory to put on Cython's include path, in which it finds ``probreg/cython_api.pxd``."""
    return str(Path(__file__).parents[1])


def show_config() -> None:
    """Print the versions, instruction set, threads and BLAS libraries in use."""
    blas = [
        f"{info['internal_api']} {info['version']} ({info.get('architecture')}, {info['num_threads']} threads)"
        for info in blas_guard.controller.info()
    ]
    lines = {
        "probreg": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": version("numpy"),
        "SciPy": version("scipy"),
        "instruction set": f"{get_instruction_set()} (available: {', '.join(list_instruction_sets())})",
        "OpenMP": get_openmp_version() or "not in this build",
        "threads": count_threads(),
        "BLAS": "; ".join(blas) or "none that threadpoolctl can control",
    }
    for name, value in lines.items():
        print(f"{name + ':':17}{value}")
