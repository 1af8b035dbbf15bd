"""The kit command as a process of its own, to be killed or starved."""

import json
import signal
import subprocess
import sys
import time

import psutil


def start(*arguments, **options):
    command = [sys.executable, "-m", "kit", *map(str, arguments), "--device", "cpu"]
    # Tests in a shell's background ignore SIGINT, and the command would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)
    finally:
        signal.signal(signal.SIGINT, before)


def journalled(out):
    """The key of every whole line, repeats included."""
    texts = [path.read_text() for path in (out / ".kit-journal").glob("*.txt")]
    lines = [line for text in texts for line in text.splitlines() if line.endswith('"}')]
    return [tuple(json.loads(line[9:])["key"]) for line in lines]


def wait_until(condition):
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.005)


def all_ended(processes):
    def ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))
