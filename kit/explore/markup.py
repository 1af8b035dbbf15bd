"""HTML for the widgets. A plain string is always escaped; only `Markup` is taken as it is."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import ipywidgets
from markupsafe import Markup

from kit.preprocess.cpu import Image, encode_image

Tone = Literal["error", "warning", "good", "note"]


def panel(*classes: str) -> Any:
    """A widget for markup. Unlike a label, it passes nothing to MathJax."""
    return styled(ipywidgets.HTML(), *classes)


def box(children: Iterable[Any], *classes: str) -> Any:
    return styled(ipywidgets.Box([*children]), *classes)


def styled(widget: Any, *classes: str) -> Any:
    for name in classes:
        widget.add_class(f"kit-{name}")
    return widget


def blank(*panels: Any) -> None:
    for each in panels:
        each.value = ""


@contextmanager
def blank_on_error(*panels: Any) -> Iterator[None]:
    """So that a picture from before never stands under an error."""
    try:
        yield
    except Exception:
        blank(*panels)
        raise


def join(parts: Iterable[object]) -> Markup:
    return Markup().join(parts)  # type: ignore[arg-type]


def div(name: str, *parts: object) -> Markup:
    """`name` is a class of the style sheet, or several, without their prefix."""
    return Markup('<div class="{}">{}</div>').format(_classes(name), join(parts))


def span(name: str, *parts: object) -> Markup:
    return Markup('<span class="{}">{}</span>').format(_classes(name), join(parts))


def _classes(names: str) -> str:
    return " ".join(f"kit-{name}" for name in names.split())


def banner(tone: Tone, text: str) -> Markup:
    return div(f"banner {tone}", text) if text else Markup()


def table(name: str, rows: Iterable[Sequence[object]], titles: Sequence[str] = ()) -> Markup:
    def line(cells: Sequence[object], cell: Markup) -> Markup:
        return Markup("<tr>{}</tr>").format(join(map(cell.format, cells)))

    head = [line(titles, Markup("<th>{}</th>"))] if titles else []
    body = [line(cells, Markup("<td>{}</td>")) for cells in rows]
    return Markup('<table class="{}">{}</table>').format(_classes(name), join(head + body))


def data_url(image: Image, image_format: str) -> str:
    encoded = base64.b64encode(encode_image(image, image_format)).decode()
    return f"data:image/{image_format.replace('jpg', 'jpeg')};base64,{encoded}"
