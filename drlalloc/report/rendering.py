"""Lays a figure out so that no tick labels collide, and draws it."""

import io
from dataclasses import dataclass
from itertools import pairwise

from matplotlib.axis import Axis, XAxis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, MaxNLocator
from PIL import Image

_DPI = 110
_GAP = 5  # pixels between neighbouring labels on a horizontal axis
_ATTEMPTS = 5


@dataclass(frozen=True)
class Drawn:
    png: bytes
    pdf: bytes


def render(figure: Figure) -> Drawn:
    figure.set_dpi(_DPI)
    canvas = FigureCanvasAgg(figure)
    for _ in range(_ATTEMPTS):
        canvas.draw()  # type: ignore[no-untyped-call]
        crowded = colliding_axes(figure)
        if not crowded:
            break
        for axis in crowded:
            _make_room(axis)
    image = Image.frombytes("RGBA", canvas.get_width_height(), bytes(canvas.buffer_rgba()))  # type: ignore[no-untyped-call]
    png, pdf = io.BytesIO(), io.BytesIO()
    # 256 colours are plenty for a plot, and make the page a third of the size.
    image.convert("RGB").quantize(256, Image.Quantize.MEDIANCUT).save(png, "png", optimize=True)
    figure.set_layout_engine("none")  # the layout is done, and is most of the cost of a drawing
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Drawn(png.getvalue(), pdf.getvalue())


def colliding_axes(figure: Figure) -> list[Axis]:
    """Of a figure that has been drawn."""
    return [
        axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if axes.axison and _collides(axis)
    ]


def _shown(axis: Axis) -> dict[float, Text]:
    low, high = sorted(axis.get_view_interval())
    ticks = zip(axis.get_majorticklocs(), axis.get_major_ticks(), strict=False)
    return {
        place: tick.label1
        for place, tick in sorted(ticks, key=lambda pair: pair[0])
        if low <= place <= high and tick.label1.get_visible() and tick.label1.get_text()
    }


def _collides(axis: Axis) -> bool:
    shown = _shown(axis)
    if not isinstance(axis, XAxis):
        boxes = [label.get_window_extent().padded(-1) for label in shown.values()]
    elif any(label.get_rotation() for label in shown.values()):
        # Slanted labels lie side by side, so each needs only its own height.
        across = [axis.axes.transData.transform((place, 1))[0] for place in shown]
        return any(abs(right - left) < 1.2 * _DPI / 72 * 9 for left, right in pairwise(across))
    else:
        boxes = [label.get_window_extent().padded(_GAP / 2) for label in shown.values()]
    return any(first.overlaps(second) for first, second in pairwise(boxes))


def _make_room(axis: Axis) -> None:
    shown, locator = _shown(axis), axis.get_major_locator()
    labels = list(shown.values())
    if isinstance(locator, MaxNLocator):
        locator.set_params(nbins=max(2, len(shown) * 2 // 3 - 1))
    elif isinstance(axis, XAxis) and isinstance(locator, FixedLocator) and not labels[0].get_rotation():
        for label in axis.get_ticklabels():
            label.set(rotation=40, horizontalalignment="right", rotation_mode="anchor")
    else:
        axis.set_ticks(list(shown)[::2], [label.get_text() for label in labels[::2]])
