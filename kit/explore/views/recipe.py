"""A control for each key of the recipe, beside what they do to the image in view."""

import dataclasses
import json
import shlex
from functools import partial
from pathlib import Path
from typing import Any, get_args

import ipywidgets as widgets

from kit.explore import markup
from kit.explore.state import State
from kit.explore.views import figures, remarks
from kit.explore.views.strip import FigureStrip
from kit.explore.views.trial import TrialWindow
from kit.preprocess.folder import save_recipe
from kit.preprocess.recipe import Recipe
from kit.system.errors import InputError


class RecipeView:
    def __init__(self, state: State) -> None:
        self._state, actions = state, state.actions
        self._controls = {field.name: _control(field) for field in dataclasses.fields(Recipe)}
        self._strip, self._trial = FigureStrip(2), TrialWindow(state)
        self._notes, self._histogram, self._saved = (markup.panel() for _ in range(3))
        self._file = widgets.Text("my_recipe.json", description="File")
        save, reset = (widgets.Button(description=name) for name in ("Save recipe", "Reset"))
        form = [*self._controls.values(), self._file, markup.box([save, reset], "buttons")]
        columns = [
            markup.box(form, "column", "form"),
            markup.box([self._strip.widget, self._notes, self._saved], "column"),
            markup.box([self._histogram, self._trial.widget], "column"),
        ]
        self.widget = markup.box(columns, "recipe")
        self._use(state.recipe)
        for name, control in self._controls.items():
            actions.watch(control, partial(self._change, name))
        actions.on_click(save, self._save)
        actions.on_click(reset, partial(self._use, state.recipe))

    def clear(self) -> None:
        markup.blank(*self._strip.panels, self._notes, self._histogram)

    def draw(self) -> None:
        state = self._state
        with markup.blank_on_error(*self._strip.panels, self._notes, self._histogram):
            decoded = state.decoded()
            self._trial.fit(decoded)
            stages = state.stages(state.recipe, state.trial)
            self._strip.show([figures.placed(stages), figures.model_input(stages)])
            self._histogram.value = figures.histogram(decoded.histogram, stages.windowed)
            self._notes.value = remarks.about_stages(state, stages)

    def _use(self, recipe: Recipe) -> None:
        self._state.recipe, self._saved.value = recipe, ""
        for name, control in self._controls.items():
            control.value = getattr(recipe, name)

    def _change(self, name: str, value: Any) -> None:
        self._state.recipe = dataclasses.replace(self._state.recipe, **{name: value})
        self._saved.value = ""

    def _save(self) -> None:
        self._saved.value = ""
        if not (name := self._file.value.strip()):
            raise InputError("Name a file to save the recipe in.")
        path = Path(name).expanduser().absolute()
        save_recipe(path, self._state.recipe)
        self._saved.value = markup.div(
            "banner good",
            "Saved, without the trial window." if self._state.trial else "Saved.",
            " To prepare images with it:",
            markup.div("code", shlex.join(["kit", "prepare", "DATA", "--recipe", str(path)])),
            "To train with it, put this above the config's first section:",
            markup.div("code", f"recipe = {json.dumps(str(path), ensure_ascii=False)}"),
        )


def _control(field: dataclasses.Field[Any]) -> Any:
    common = {"description": field.name, "tooltip": field.metadata["help"]}
    if field.type is bool:
        return widgets.Checkbox(**common)
    if field.type is int:
        low, high = field.metadata["range"]
        return widgets.BoundedIntText(min=low, max=high, **common)
    return widgets.Dropdown(options=get_args(field.type), **common)
