"""A disk that fills up, for a command that runs in this process."""

from contextlib import contextmanager
from unittest import mock

import pytest


@contextmanager
def disk_full_beyond(size):
    """Writing more than `size` bytes to one file fails, with "File too large"."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Python 3.11 would keep the truncated bytecode of a module that is imported meanwhile.
    with mock.patch("sys.dont_write_bytecode", True):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
