"""A window to try in place of the file's."""

from typing import Any

import ipywidgets as widgets

from kit.decode.voi import Window
from kit.explore import markup
from kit.explore.reading import Decoded
from kit.explore.state import State
from kit.preprocess.intensity import chosen_window

_FUNCTIONS = ("LINEAR", "LINEAR_EXACT", "SIGMOID")


class TrialWindow:
    def __init__(self, state: State) -> None:
        self._state = state
        self._on = widgets.Checkbox(description="Try another window", indent=False)
        self._center, self._width = (
            widgets.FloatSlider(description=name) for name in ("Window center", "Window width")
        )
        self._function = widgets.Dropdown(description="Function", options=_FUNCTIONS)
        self._controls = self._center, self._width, self._function
        self.widget = markup.box([self._on, *self._controls], "column", "form")
        for control in (self._on, *self._controls):
            state.actions.watch(control, self._changed)
        self._enable()

    def fit(self, decoded: Decoded) -> None:
        """Off trial, the controls show the window in use, which a trial then starts from."""
        header, ends = decoded.header, decoded.histogram.values[[0, -1]].astype(float)
        low, high = sorted(ends * header.slope + header.intercept)
        span = high - low or 1
        whole = Window(center=(low + high) / 2, width=span)
        window = self._state.trial or chosen_window(header, self._state.recipe) or whole
        step = 1 if span >= 100 else span / 1000
        self._set(self._center, window.center, low, low + span, step)
        self._set(self._width, window.width, step, 2 * span, step)
        if not self._state.trial:
            self._function.value = window.function if window.function in _FUNCTIONS else "LINEAR"

    def _set(self, slider: Any, value: float, low: float, high: float, step: float) -> None:
        with slider.hold_sync(), slider.hold_trait_notifications():
            slider.min, slider.max, slider.step = min(low, value), max(high, value), step
            slider.readout_format = ".0f" if step == 1 else ".3g"
            if not self._state.trial:  # On trial, the user's hand may be on it.
                slider.value = value

    def _changed(self, _: object) -> None:
        center, width, function = (control.value for control in self._controls)
        window = Window(center=center, width=width, function=function)
        self._state.trial = window if self._on.value else None
        self._enable()

    def _enable(self) -> None:
        for control in self._controls:
            control.disabled = not self._on.value
