"""The one thread that changes and draws an explorer, so the notebook's own never waits."""

import collections
import threading
from collections.abc import Callable
from functools import partial
from typing import Any


class Superseded(BaseException):
    """Ends a drawing that newer input has outdated. It must pass every `except Exception`."""


class ActionQueue:
    """Every action is carried out, in order. A drawing follows the last, and yields to the next."""

    def __init__(
        self, draw: Callable[[], None], failed: Callable[[Exception | None], None]
    ) -> None:
        """`failed` gets each error, and None when new input makes the last one history."""
        self._draw, self._failed = draw, failed
        self._waiting = collections.deque[Callable[[], object]]()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def do(self, action: Callable[[], object]) -> None:
        with self._lock:
            self._waiting.append(action)
            if not self._thread:
                self._thread = threading.Thread(target=self._work, daemon=True)
                self._thread.start()

    def watch(self, widget: Any, handler: Callable[[Any], object], trait: str = "value") -> None:
        """`handler` gets the user's changes, but none that the explorer makes itself."""

        def changed(change: Any) -> None:
            if threading.current_thread() is not self._thread:
                self.do(partial(handler, change.new))

        widget.observe(changed, trait)

    def on_click(self, button: Any, action: Callable[[], object]) -> None:
        button.on_click(lambda _: self.do(action))

    def checkpoint(self) -> None:
        if self._waiting:
            raise Superseded

    def wait(self) -> None:
        while thread := self._thread:
            thread.join()

    def _work(self) -> None:
        while True:
            self._failed(None)
            while self._waiting:
                self._attempt(self._waiting.popleft())
            self._attempt(self._draw)
            with self._lock:
                if not self._waiting:
                    self._thread = None
                    return

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Superseded:
            return
        except Exception as error:
            self._failed(error)
