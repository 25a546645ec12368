from typing import Any

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def factorize_text(column: Any, team: ThreadTeam | None = None) -> tuple[np.ndarray, list[str], bool]: ...
