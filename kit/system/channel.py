"""Objects between two processes."""

import pickle
import socket
from contextlib import suppress
from typing import Any


class Channel:
    """One end of a pair of sockets.

    A decoded image is 30 MB. It is pickled straight to the socket and read straight into its
    array, where a pipe of `multiprocessing` would copy it four times while holding the interpreter.
    """

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # A program may have set a default timeout for all sockets.
        self._socket = end
        self._reader, self._writer = end.makefile("rb"), end.makefile("wb")

    def send(self, message: Any) -> None:
        """Raises EOFError if the other end has gone."""
        try:
            pickle.dump(message, self._writer, protocol=5)
            self._writer.flush()
        except OSError as error:
            raise EOFError from error

    def receive(self) -> Any:
        """Raises EOFError if the other end has gone, even in the middle of a message."""
        try:
            return pickle.load(self._reader)
        except (OSError, pickle.UnpicklingError) as error:
            raise EOFError from error

    def hang_up(self) -> None:
        """Any thread may call it, to end a wait in `send` or `receive`."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for part in (self._reader, self._writer, self._socket):
            with suppress(OSError):
                part.close()
