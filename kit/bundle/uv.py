"""Running uv, which resolves for another platform's markers and tags where pip cannot."""

import errno
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from uv import find_uv_bin

from kit.system.errors import RunError


@dataclass(frozen=True)
class Uv:
    index: str = ""
    extra_indexes: tuple[str, ...] = ()

    def run(self, *arguments: str | Path, env: Mapping[str, str] | None = None) -> None:
        """Raises RunError with uv's own explanation, or OSError for a full disk."""
        indexes = ["--default-index", self.index] if self.index else []
        for url in self.extra_indexes:
            indexes += ["--index", url]
        quiet = [] if arguments[0] == "build" else ["--quiet"]  # It would hide why a build fails.
        done = subprocess.run(
            [find_uv_bin(), *quiet, "--color", "never", *arguments, *indexes],
            env={**os.environ, **(env or {})},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            # No other version or index would help, so it must not pass for a package's fault.
            for code in (errno.ENOSPC, errno.EDQUOT):
                if os.strerror(code) in done.stderr:
                    raise OSError(code, f"{os.strerror(code)}, for uv's cache or temporary files")
            raise RunError(without_passwords(done.stderr.strip()))

    def compile(
        self,
        requirements: Iterable[str],
        *options: str | Path,
        preferred: Iterable[str] = (),
        name: str = "pins.txt",
    ) -> str:
        """The resolution, in the format that `name` implies. Preferred pins stay where they can."""
        with tempfile.TemporaryDirectory(prefix="kit-resolve-") as scratch:
            wanted, result = Path(scratch, "wanted.in"), Path(scratch, name)
            wanted.write_text("\n".join(requirements), "utf-8")
            if seed := "\n".join(preferred):
                result.write_text(seed, "utf-8")
            plain = ("--no-header", "--no-annotate", "--no-python-downloads")
            self.run("pip", "compile", wanted, "--output-file", result, *plain, *options)
            return result.read_text("utf-8")

    def login_for(self, url: str) -> tuple[str, str] | None:
        """The name and password that were given with this file's index."""
        file = urlsplit(url)
        server = file.scheme, file.hostname, file.port
        for index in map(urlsplit, (self.index, *self.extra_indexes)):
            if index.username and (index.scheme, index.hostname, index.port) == server:
                return unquote(index.username), unquote(index.password or "")
        return None


def without_passwords(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)
