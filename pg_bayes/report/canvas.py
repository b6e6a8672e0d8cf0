"""What the page's pictures share: their colours, their style, and the way into the page."""

import warnings
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure

INK, GREY, FAINT = "#1f2937", "#6b7280", "#e5e7eb"
BLUE, PALE_BLUE, ORANGE = "#2563eb", "#bfdbfe", "#ea8a1a"

_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a column may be called $x$
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "pg_bayes",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 8.5,
    "text.color": INK,
    "axes.labelcolor": GREY,
    "axes.edgecolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#f1f2f4",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.0,
}


class Picture(NamedTuple):
    title: str
    caption: str
    uri: str


def picture(title: str, caption: str, draw: Callable[[Figure], None]) -> Picture:
    """Draw an SVG image, whatever the user's own matplotlib settings are."""
    image = BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(5.4, 3.2))
        draw(figure)
        figure.savefig(image, format="svg", bbox_inches="tight", metadata={"Date": None})
    uri = "data:image/svg+xml;base64," + b64encode(image.getvalue()).decode()
    return Picture(title, caption, uri)
