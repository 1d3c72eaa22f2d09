"""The one publication style, and users' text made safe to draw in it."""

import functools
import re
from contextlib import AbstractContextManager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path

SMALL, NORMAL = 7, 8  # points
LINE = 0.125  # inches that a line of text takes
INK, GREY, PALE = "#222222", "#666666", "#e6e6e6"
# Okabe and Ito's palette, without the yellow, which cannot be read on white.
COLOURS: tuple[str, ...] = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
)
COLOURS += ("#882255", "#999933", "#332288", "#44AA99")  # from Paul Tol's muted palette
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")

# These change how a file is encoded, not how it looks, so they suit anyone's figure.
FILE_SETTINGS: dict[Any, Any] = {
    "pdf.fonttype": 42,
    "pdf.use14corefonts": False,
    "svg.hashsalt": "interp",
    "savefig.bbox": "standard",
}
_SETTINGS = FILE_SETTINGS | {
    "font.family": "DejaVu Sans",
    "font.size": SMALL,
    "text.parse_math": False,
    "text.color": INK,
    "text.hinting": "no_hinting",  # so that text is as wide on screen as in a PDF
    "axes.labelsize": NORMAL,
    "axes.titlesize": NORMAL,
    "axes.titlepad": 4,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "lines.markeredgewidth": 0,
    "legend.fontsize": SMALL,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.4,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.35,
}
_FONT_FILE = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


def styled() -> AbstractContextManager[None]:
    """Our settings over matplotlib's defaults. The user's come back on exit."""
    return matplotlib.style.context(["default", _SETTINGS])


class StyledFigure(Figure):
    """A figure that pyplot does not know of: it never leaks, and a notebook shows it once."""

    least_width: float = 0
    """The inches that its text was wrapped for. Any narrower, and text would be cut off."""

    def draw(self, renderer: Any) -> None:
        with matplotlib.rc_context({"text.hinting": "no_hinting"}):
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42}):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = BytesIO()
        with styled():
            self.savefig(image, format="png", dpi=2 * self.dpi)
        return image.getvalue(), {"width": round(self.bbox.width)}


def series_style(index: int) -> dict[str, Any]:
    """Eleven colours and eight markers, so that 88 series differ, and neighbours do in grey."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


@functools.cache
def _glyphs() -> frozenset[int]:
    return frozenset(FT2Font(str(_FONT_FILE)).get_charmap())


def visible(value: Any) -> str:
    """Text with control characters, and those that the font lacks, written as escapes."""
    return "".join(
        char if char.isprintable() and ord(char) in _glyphs() else ascii(char)[1:-1]
        for char in str(value)
    )


@functools.lru_cache(maxsize=4096)
def text_width(text: str, size: int = SMALL) -> float:
    """Inches taken by the longest line."""
    font = FontProperties(fname=_FONT_FILE, size=size)
    measure = text_to_path.get_text_width_height_descent
    return max(measure(line, font, ismath=False)[0] for line in text.split("\n")) / 72


def wrap(value: Any, width: float, size: int = SMALL) -> str:
    """Visible text in lines of at most `width` inches. Nothing is cut off."""
    lines = [""]
    for word in re.split(r"(?<=[ /_-])", visible(value)):
        for piece in [word] if text_width(word.rstrip(), size) <= width else list(word):
            if lines[-1] and text_width((lines[-1] + piece).rstrip(), size) > width:
                lines[-1] = lines[-1].rstrip()
                lines.append("")
            lines[-1] += piece
    return "\n".join(lines)


def count_lines(text: str) -> int:
    return text.count("\n") + 1
