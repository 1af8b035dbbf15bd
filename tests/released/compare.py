"""Holding what today's code gives to what the release gave."""

import json
from pathlib import Path

import pytest


def recorded(name):
    return json.loads(Path(__file__).with_name(name).read_text())


def differences(released, today, tolerance=1e-5, where=""):
    """A mapping may gain keys. A list under "at least" may grow, and one under "at most" shrink."""
    if isinstance(released, dict) and isinstance(today, dict):
        found = []
        for key, value in released.items():
            if key not in today:
                found.append(f"{where}/{key} is gone")
            elif key == "at least":
                found += [f"{where}: {name} is gone" for name in value if name not in today[key]]
            elif key == "at most":
                found += [f"{where}: {name} is new" for name in today[key] if name not in value]
            else:
                found += differences(value, today[key], tolerance, f"{where}/{key}")
        return found
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        found = []
        for at, (old, new) in enumerate(zip(released, today, strict=True)):
            found += differences(old, new, tolerance, f"{where}[{at}]")
        return found
    expected = released
    if isinstance(released, float):
        expected = pytest.approx(released, abs=tolerance, nan_ok=True)
    return [] if today == expected else [f"{where} was {released!r}, and is {today!r}"]
