"""A matplotlib figure as the bytes of a picture."""

import io

from matplotlib.figure import Figure


def as_png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return file.getvalue()
