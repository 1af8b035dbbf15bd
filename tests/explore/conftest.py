import base64
import re

import cv2
import numpy as np
import pytest

import kit
from kit.explore.benchmark import widgets_in


class User:
    """Works an explorer's controls by their labels, and reads what it shows."""

    def __init__(self, *arguments, **settings):
        self.explorer = kit.open_explorer(*arguments, **settings)
        self.explorer.wait()

    def control(self, label):
        (found,) = [w for w in self._widgets() if getattr(w, "description", "") == label]
        return found

    def set(self, label, value):
        control = self.control(label)
        setattr(control, "label" if hasattr(control, "options") else "value", value)
        self.explorer.wait()
        return self

    def click(self, label):
        self.control(label).click()
        self.explorer.wait()
        return self

    def open(self, view):
        self.explorer.show(view)
        self.explorer.wait()
        return self

    def styled(self, name):
        return [w for w in self._widgets() if f"kit-{name}" in w._dom_classes]

    @property
    def html(self):
        return "".join(str(w.value) for w in self._widgets() if type(w).__name__ == "HTML")

    @property
    def text(self):
        return " ".join(re.sub(r"<style>.*?</style>|<[^>]*>", " ", self.html, flags=re.S).split())

    @property
    def listed(self):
        return [row.case.image_id for _, row in self.styled("list")[0].options]

    @property
    def tiles(self):
        return [tile.children[1].description for tile in self.styled("tile")]

    def picture(self, name):
        """The first bitmap of the picture with that name."""
        found = re.search(f'(?:aria-label|alt)="{name}".*?base64,([^"]+)', self.html)
        return cv2.imdecode(np.frombuffer(base64.b64decode(found[1]), np.uint8), 0)

    def _widgets(self):
        """Those in sight."""
        everything = list(widgets_in(self.explorer))
        hidden = [w for w in everything if w.layout.display == "none"]
        for tabs in (w for w in everything if hasattr(w, "selected_index")):
            hidden += [w for n, w in enumerate(tabs.children) if n != tabs.selected_index]
        unseen = {id(inner) for w in hidden for inner in widgets_in(w)}
        return [w for w in everything if id(w) not in unseen]


@pytest.fixture
def user():
    return User
