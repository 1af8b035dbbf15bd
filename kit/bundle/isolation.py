"""Running a command with no network and one folder read-only, in Linux namespaces."""

import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def isolating(folder: Path) -> list[str]:
    """The words to put before a command. None where this machine forbids namespaces."""
    unshare = shutil.which("unshare")
    if not unshare:
        return []
    for as_root in (["--map-root-user"], []):
        words = [unshare, *as_root, "--net", "--mount", sys.executable, "-I", __file__]
        words.append(str(folder))
        if not subprocess.run([*words, "true"], capture_output=True).returncode:
            return words
    return []


def _enter(folder: str, *command: str) -> None:
    import fcntl

    with socket.socket() as handle:  # Jupyter talks to its kernel over loopback, which starts down.
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    subprocess.run(["mount", "--bind", "-o", "ro", folder, folder], capture_output=True)
    os.execvp(command[0], command)


if __name__ == "__main__":
    _enter(*sys.argv[1:])
