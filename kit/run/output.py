"""An output folder that one run has to itself."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from kit.system.errors import InputError
from kit.system.files import STATE_FOLDER, make_output_folder


@contextmanager
def sole_use_of(folder: Path) -> Iterator[None]:
    """The lock is the operating system's, so it ends with the process, however that ends."""
    make_output_folder(folder)
    make_output_folder(folder / STATE_FOLDER)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / STATE_FOLDER / "lock", timeout=0))
        except Timeout as error:
            raise InputError(
                f"another run is writing to {folder}; wait for it, or choose another output folder"
            ) from error
        except (OSError, NotImplementedError) as error:
            raise InputError(f"cannot lock the output folder {folder}: {error}") from error
        remove_partial_files([folder])
        yield


def remove_partial_files(folders: Iterable[Path]) -> None:
    """Those that a killed run was writing."""
    for folder in folders:
        for path in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
            with suppress(OSError):
                path.unlink()
