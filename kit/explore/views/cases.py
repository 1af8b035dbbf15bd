"""The filters, the list of images that pass them, and the hanging of the patient in view."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets as widgets

from kit.explore import markup
from kit.explore.catalogue import ABSENT, LABELS, PRESENT, Filter, Row
from kit.explore.state import State
from kit.explore.views.hanging import Hanging

_PAGE = 100  # rows; the browser slows with many more


class CasesView:
    def __init__(self, state: State) -> None:
        self._state, self._filter, rows = state, Filter(), state.sources.rows
        actions, unscored = state.actions, all(row.score is None for row in rows)
        statuses = sorted({row.status for row in rows}) if state.sources.results else []
        controls = {
            "search": widgets.Text(description="Search", placeholder="patient or image id"),
            "side": _choice("Laterality", _present(row.side for row in rows)),
            "view": _choice("View", _present(row.case.view for row in rows)),
            "site": _choice("Site", _present(row.site for row in rows)),
            "label": _choice("Label", _present(LABELS[row.label] for row in rows)),
            "status": _choice("Status", [*statuses, PRESENT, ABSENT]),
            "scores": widgets.FloatRangeSlider(
                description="Score", value=(0, 1), max=1, step=0.01, disabled=unscored
            ),
            "by_score": widgets.Dropdown(
                description="Order", options={"table": False, "score": True}, disabled=unscored
            ),
        }
        for name, control in controls.items():
            actions.watch(control, partial(self._change, name))
        self._list = markup.styled(
            widgets.Select(description="Patient, image, view, + if positive, score"), "list"
        )
        actions.watch(self._list, lambda row: state.select(row or state.row))
        self._count, self._hanging = markup.panel("caption"), Hanging(state)
        pages = {widgets.Button(description=f"{by:+}"): by for by in (-_PAGE, _PAGE)}
        for button, by in pages.items():
            actions.on_click(button, partial(state.step, by))
        footer = markup.box([self._count, *(pages if len(rows) > _PAGE else ())], "buttons")
        side = markup.box([self._list, footer], "column")
        body = markup.box([side, self._hanging.widget], "cases")
        self.widget = markup.box(
            [markup.box(controls.values(), "fields", "filters"), body], "column"
        )

    def clear(self) -> None:
        markup.blank(self._hanging.widget)

    def draw(self) -> None:
        listed, at = self._state.listed, self._state.position
        first = (at or 0) // _PAGE * _PAGE
        page = listed[first : first + _PAGE]
        widths = [max((len(row.case.key[n]) for row in page), default=0) for n in (0, 1)]
        options = tuple((_line(row, widths), row) for row in page)
        with self._list.hold_sync():
            if options != self._list.options:
                self._list.options = options
            self._list.index = None if at is None else at - first
        shown = f"{first + 1:,} to {first + len(page):,} of {len(listed):,}"
        self._count.value = shown if listed else "No image passes the filters."
        self._hanging.draw()

    def _change(self, name: str, value: Any) -> None:
        state, self._filter = self._state, replace(self._filter, **{name: value})
        state.listed = self._filter.apply(state.sources.rows)
        if state.listed and (name == "by_score" or state.position is None):
            state.select(state.listed[0])


def _present(values: Iterable[str]) -> list[str]:
    return sorted({*values}, key=lambda text: (text.isdigit() and len(text), text))


def _choice(name: str, values: list[str]) -> Any:
    options = [("any", None), *((value or "(empty)", value) for value in values)]
    return widgets.Dropdown(description=name, options=options, index=0, disabled=len(values) < 2)


def _line(row: Row, widths: list[int]) -> str:
    ids = [text.ljust(width) for text, width in zip(row.case.key, widths, strict=True)]
    outcome = row.status if row.result else ""
    if row.score is not None:
        outcome = f"{row.score:.3f}"
    text = " ".join([*ids, row.projection.ljust(5), "+" if row.label else " ", outcome])
    return text.rstrip().replace(" ", "\N{NO-BREAK SPACE}")
