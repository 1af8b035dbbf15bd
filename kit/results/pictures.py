"""A matplotlib figure as the bytes of a picture."""

import io

from matplotlib.figure import Figure


def as_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return file.getvalue()
