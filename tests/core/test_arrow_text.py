import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.testing import assert_array_equal

from probreg._core.design.arrow_text import factorize_text
from probreg._runtime.threads import create_thread_team


def test_factorize_text_on_threads_numbers_rare_levels_by_first_row():
    numbers = np.random.default_rng(0).geometric(0.02, 60_000)
    words = np.array([None if number == 3 else f"level {number}" for number in numbers], object)
    with create_thread_team(3) as team:
        codes, levels, has_null = factorize_text(pa.chunked_array([words[:45_000], words[45_000:]])[7:], team)
    expected_codes, expected_levels = pd.factorize(words[7:])
    assert_array_equal(codes, expected_codes)
    assert (levels, has_null) == (expected_levels.tolist(), True)
