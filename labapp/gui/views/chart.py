"""A Matplotlib figure in the theme's colours."""

from collections.abc import Callable

import matplotlib
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure

from labapp.gui import theme

_STYLE = {
    "figure.facecolor": theme.BACKGROUND,
    "axes.facecolor": theme.FIELD,
    "font.size": 9,
    **dict.fromkeys(("text.color", "axes.labelcolor"), theme.TEXT),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), theme.DIM),
}


class Chart(FigureCanvasQTAgg):
    """A canvas whose figure is replaced as a whole."""

    def __init__(self) -> None:
        super().__init__(Figure(layout="constrained", facecolor=theme.BACKGROUND))
        self.setMinimumSize(300, 200)

    def redraw_figure(self, draw: Callable[[Figure], None]) -> None:
        """Clear the figure, and call `draw` on it."""
        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            self.figure.clear()
            draw(self.figure)
            self.draw()
