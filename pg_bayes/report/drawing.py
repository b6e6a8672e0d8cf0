"""A network as a picture: its tree of families down the side, and its columns across.

Boxes joined by arrows become a tangle beyond a dozen columns, and a grid does not.
"""

from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from pg_bayes.model.network import Network
from pg_bayes.report.canvas import BLUE, FAINT, GREY, INK, PALE_BLUE, Picture, picture
from pg_bayes.report.wording import shorten

# In inches, as are the drawing's coordinates.
_GRID_WIDTH, _NARROWEST, _WIDEST = 8.4, 0.225, 1.05
_ROW, _GAP, _INDENT, _LABEL, _BAR, _COUNT, _LETTER = 0.23, 0.015, 0.13, 0.45, 0.8, 0.75, 0.068
_LONGEST_NAME = 32

# How a family holds a column: the label, the fill and the colour of the text.
_WHOLE = ("counted in full", BLUE, "white")
_COARSE = ("counted in coarser bins", PALE_BLUE, INK)
_GIVEN = ("given by the parent", FAINT, INK)


def drawing(network: Network) -> Picture:
    caption = (
        "A row is a family: the true counts of the combinations that occur, its cells."
        " A box is one of its columns, with the number of states or bins."
        " A line links a family to its parent."
    )
    return picture("The network", caption, partial(_draw, network))


def _draw(network: Network, figure: Figure) -> None:
    depths = _depths(network)
    heights = {family: -(row + 0.5) * _ROW for row, family in enumerate(depths)}
    # In order of first appearance, so that the boxes step down from left to right.
    order = dict.fromkeys(view.column for f in depths for view in network.families[f].own)
    width = min(_WIDEST, max(_NARROWEST, _GRID_WIDTH / max(len(order), 1)))
    lefts = {column: place * width for place, column in enumerate(order)}
    start, end = -_LABEL - _INDENT * max(depths.values(), default=0), width * len(order) + 0.15

    figure.set_size_inches(end + _BAR + _COUNT - start + 0.1, _ROW * max(len(depths), 1))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(start - 0.1, end + _BAR + _COUNT), ylim=(-_ROW * max(len(depths), 1), 0))
    axes.set_axis_off()
    _headings(axes, [network.names[column] for column in order], width)
    axes.text(end, 0.06, "cells", color=GREY)
    most = max((len(cells.counts) for cells in network.cells), default=1) or 1
    for number, depth in depths.items():
        x, y, parent = start + depth * _INDENT, heights[number], network.families[number].parent
        if parent is not None:
            axes.plot([x - _INDENT, x - _INDENT, x], [heights[parent], y, y], color=GREY, lw=0.8)
        axes.plot(x, y, "o", color=INK, markersize=4, zorder=3)
        axes.text(x + 0.07, y, str(number + 1), va="center", fontsize=7.5, color=GREY)
        axes.plot([0, end - 0.15], [y, y], color=FAINT, linewidth=0.6, zorder=0)
        _boxes(axes, network, number, lefts, y, width)
        cells = len(network.cells[number].counts)
        length = _BAR * cells / most
        axes.add_patch(Rectangle((end, y - 0.05), length, 0.1, color=GREY, linewidth=0.5))
        axes.text(end + length + 0.06, y, f"{cells:,}", va="center", fontsize=7.5)
    keys = [Patch(color=fill, label=label) for label, fill, _ in (_WHOLE, _COARSE, _GIVEN)]
    axes.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3)


def _depths(network: Network) -> dict[int, int]:
    """Each family's depth, in an order that puts its descendants right after it."""
    paths: list[tuple[int, ...]] = []
    for number, family in enumerate(network.families):
        paths.append((*(() if family.parent is None else paths[family.parent]), number))
    return {path[-1]: len(path) - 1 for path in sorted(paths)}


def _headings(axes: Axes, names: list[str], width: float) -> None:
    # SVG cannot hold a control character.
    labels = [
        shorten("".join(c if c.isprintable() else "?" for c in name), _LONGEST_NAME)
        for name in names
    ]
    level = all(len(label) * _LETTER < width for label in labels)
    angle, side = (0, "center") if level else (40 if width > 2 * _NARROWEST else 60, "left")
    for place, label in enumerate(labels):
        x = (place + 0.5) * width
        axes.text(x, 0.06, label, rotation=angle, rotation_mode="anchor", ha=side)


def _boxes(
    axes: Axes, network: Network, number: int, lefts: dict[int, float], y: float, width: float
) -> None:
    family = network.families[number]
    own = {view.column for view in family.own}
    for position, level in family.levels.items():
        column, x = network.columns[position], lefts[position]
        holding = _WHOLE if level == column.finest else _COARSE
        _, fill, ink = holding if position in own else _GIVEN
        corner = x + _GAP, y - _ROW / 2 + _GAP
        axes.add_patch(Rectangle(corner, width - 2 * _GAP, _ROW - 2 * _GAP, color=fill, lw=0))
        bins, roomy = column.bins(level), width > 2 * _NARROWEST
        text = f"{bins:,}" if roomy or bins < 1000 else f"{bins / 1000:.0f}k"
        size = 7.5 if roomy else 6.5
        axes.text(x + width / 2, y, text, ha="center", va="center_baseline", color=ink, size=size)
