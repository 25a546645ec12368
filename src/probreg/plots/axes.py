"""The style that the plots share: colors, axes, legends and reference lines."""

from typing import Any

lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes

from probreg._runtime.optional import import_extra

SERIES_COLORS = ("#1f6fb2", "#e0702a", "#2a9d6f", "#a5479b", "#c9a227", "#54b3d6")
POINT_COLOR, GUIDE_COLOR, BAND_COLOR = "#2b2f36", "#8a919c", "#e7e9ed"
_MAX_HORIZONTAL_CHARACTERS = 30
_LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def prepare_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """Return `ax`, or the axes of a new figure, with labels and the shared style."""
    if ax is None:
        ax = import_extra("matplotlib.pyplot", "plot").subplots(figsize=(5.6, 4.2), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GUIDE_COLOR)
    ax.tick_params(which="both", color=GUIDE_COLOR)
    ax.set_xlabel(xlabel, **_LITERAL_TEXT)
    ax.set_ylabel(ylabel, **_LITERAL_TEXT)
    return ax


def add_legend(ax: Axes, entries: list[tuple[Artist | tuple[Artist, ...], str]], location: Any = "upper left") -> None:
    """Add a legend of the entries whose label is not empty."""
    if entries := [(handle, label) for handle, label in entries if label]:
        # The labels are set afterwards, because the constructor may measure them, which parses them.
        handles = [handle for handle, _ in entries]
        legend = ax.legend(handles, ["?"] * len(entries), frameon=False, loc=location, markerscale=2)
        for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
            text.set(text=label, **_LITERAL_TEXT)


def label_levels(ax: Axes, names: list[str]) -> None:
    """Label the positions 0, 1, ... of the horizontal axis."""
    is_crowded = sum(map(len, names)) > _MAX_HORIZONTAL_CHARACTERS
    ax.set_xticks(range(len(names)), names, rotation=90 * is_crowded, **_LITERAL_TEXT)


def draw_diagonal(ax: Axes) -> None:
    """Draw the line y = x without changing the axis limits."""
    xlim, ylim = ax.get_xlim(), ax.get_ylim()
    ax.plot(xlim, xlim, color=GUIDE_COLOR, linewidth=1, linestyle="--", zorder=1)
    ax.set(xlim=xlim, ylim=ylim)
