"""Run the examples of a page, and compare or rewrite their printed output.

A `python` block is an example, and a `text` block that directly follows it is its output. The examples of one page
share their variables. An image that directly follows an example, or its output, is the figure that it draws.
`python -m tests.docs.examples PAGE...` rewrites the outputs and the figures.
"""

import contextlib
import io
import math
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

EXAMPLE = re.compile(
    r"^(?P<approximate><!-- approximate output -->\n)?```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?"
    r"(?P<image>\n!\[[^\]]*\]\((?P<image_path>[^)]+)\)\n)?",
    re.MULTILINE | re.DOTALL,
)
NUMBER = re.compile(r"(-?\d[\d,]*\.?\d*(?:e[-+]?\d+)?)")


def run_examples(page, save_figures=False):
    """Return each example's match with its printed output."""
    plt.switch_backend("agg")
    variables, results = {"__name__": "page"}, []
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        np.printoptions(),
        pd.option_context("display.width", 120, "display.max_columns", None),
    ):
        for number, match in enumerate(EXAMPLE.finditer(page.read_text(encoding="utf-8")), 1):
            with contextlib.redirect_stdout(io.StringIO()) as stream:
                exec(compile(match["code"], f"{page.name}, example {number}", "exec"), variables)
            if save_figures and match["image"] and plt.get_fignums():
                plt.savefig(page.parent / match["image_path"], dpi=100, bbox_inches="tight")
            plt.close("all")
            results.append((match, "".join(f"{line.rstrip()}\n" for line in stream.getvalue().splitlines())))
    return results


def is_same_number(actual, expected, is_approximate):
    """Allow one unit in the last printed digit or in the fifth, since rounding depends on the instruction set."""
    mantissa, _, exponent = expected.partition("e")
    unit = 10.0 ** (int(exponent or 0) - len(mantissa.partition(".")[2])) if "." in mantissa else 0
    actual_value, expected_value = (float(text.replace(",", "")) for text in (actual, expected))
    if is_approximate:
        return math.isclose(actual_value, expected_value, rel_tol=0.05, abs_tol=5 * unit)
    return math.isclose(actual_value, expected_value, rel_tol=1e-5, abs_tol=1.01 * unit)


def is_same_output(actual, expected, is_approximate=False):
    actual_parts, expected_parts = NUMBER.split(actual), NUMBER.split(expected)
    actual_words, expected_words = ([part.split() for part in parts[::2]] for parts in (actual_parts, expected_parts))
    number_pairs = zip(actual_parts[1::2], expected_parts[1::2], strict=True)
    return actual_words == expected_words and all(is_same_number(*pair, is_approximate) for pair in number_pairs)


def update_page(page):
    text = page.read_text(encoding="utf-8")
    for match, output in reversed(run_examples(page, save_figures=True)):
        output_block = f"\n```text\n{output}```\n" if output else ""
        example = f"{match['approximate'] or ''}```python\n{match['code']}```\n{output_block}{match['image'] or ''}"
        text = text[: match.start()] + example + text[match.end() :]
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        update_page(Path(argument).resolve())
