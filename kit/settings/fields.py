"""Checking what people type, in JSON, flags or notebook parameters, against a dataclass."""

import dataclasses
import difflib
import functools
import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from kit.system.errors import InputError

T = TypeVar("T")

_types_of = functools.cache(get_type_hints)
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
_TIME = r"(\d+(?:[.,]\d+)?)\s*(hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)\s*"
_UNITS = {"h": 3600, "m": 60, "s": 1}


def option(default: Any, text: str, *, low: float = -math.inf, high: float = math.inf) -> Any:
    """A dataclass field with its help text and, for a number, its range."""
    return dataclasses.field(default=default, metadata={"help": text, "range": (low, high)})


def duration(default: float, text: str, *, low: float = 0) -> Any:
    """A field of seconds, which may also be typed as 8.5h, 90 min or 8h30m."""
    metadata = {"help": text, "range": (low, 10**7), "duration": True}
    return dataclasses.field(default=default, metadata=metadata)


def _seconds(name: str, text: str) -> float | str:
    """A plain number is left as it is."""
    text = text.strip().lower()
    if not re.search(r"[a-df-z:]", text):
        return text
    if not re.fullmatch(f"(?:{_TIME})+", text):
        raise InputError(f"{name} must be seconds, or a time such as 8.5h or 90m, got {text!r}")
    parts = re.findall(_TIME, text)
    return sum(float(number.replace(",", ".")) * _UNITS[unit[0]] for number, unit in parts)


def nearest(word: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    return by_lower[difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0)[0]]


def reject_unknown(names: Iterable[str], known: Iterable[str], noun: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise InputError(f"unknown {noun} {name!r}; did you mean {nearest(name, known)!r}?")


def without_none(kind: Any) -> Any:
    """`X` for `X | None`; any other type as it is."""
    optional = get_origin(kind) in (Union, UnionType) and NoneType in get_args(kind)
    return get_args(kind)[0] if optional else kind


def convert(name: str, value: Any, kind: Any) -> Any:
    """`value` as `kind`. Text may spell a number or a truth value, as flags and papermill do."""
    if without_none(kind) is not kind:
        return None if value is None else convert(name, value, without_none(kind))
    if get_origin(kind) is tuple:
        return _several(name, value, get_args(kind)[0])
    if get_origin(kind) is Literal:
        choices = get_args(kind)
        if isinstance(value, str) and value.strip().lower() in choices:
            return value.strip().lower()
        meant = nearest(str(value).replace("cuda", "gpu"), choices)  # PyTorch's word for it
        raise InputError(
            f"{name} must be one of {', '.join(choices)}, got {value!r}; did you mean {meant!r}?"
        )
    if kind is bool:
        if str(value).strip().lower() in _TRUTH:
            return _TRUTH[str(value).strip().lower()]
        raise InputError(f"{name} must be true or false, got {value!r}")
    if kind is str:
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        raise InputError(f"{name} must be text, got {value!r}")
    if kind in (int, float):
        return _number(name, value, kind)
    return value


def _several(name: str, value: Any, kind: type) -> tuple[Any, ...]:
    """A list, one value, or numbers as text with commas or spaces between them."""
    if isinstance(value, str) and kind is not str:
        value = re.split(r"[\s,]+", value.strip(" \t,[]()"))
    if not isinstance(value, Iterable) or isinstance(value, str | Mapping):
        value = [value]
    return tuple(convert(name, each, kind) for each in value)


def _number(name: str, value: Any, kind: type) -> Any:
    number = math.nan
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        try:
            number = float(value)
        except (ValueError, OverflowError):
            number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        wanted = "a whole number" if kind is int else "a number"
        raise InputError(f"{name} must be {wanted}, got {value!r}")
    return kind(number)


def convert_field(owner: Any, field: dataclasses.Field[Any], value: Any, name: str) -> Any:
    """Convert and range-check one field of the dataclass `owner`, calling it `name` in errors."""
    if field.metadata.get("duration") and isinstance(value, str):
        value = _seconds(name, value)
    value = convert(name, value, _types_of(owner)[field.name])
    low, high = field.metadata.get("range", (-math.inf, math.inf))
    if isinstance(value, int | float) and not low <= value <= high:
        raise InputError(f"{name} must be from {low} to {high}, got {value!r}")
    return value


def normalise(instance: Any) -> None:
    """Convert every field of a frozen dataclass in place. For `__post_init__`."""
    for field in dataclasses.fields(instance):
        value = convert_field(type(instance), field, getattr(instance, field.name), field.name)
        object.__setattr__(instance, field.name, value)


def from_json(owner: type[T], values: Any, where: str) -> T:
    """Build a dataclass from a JSON object. Errors start with `where`."""
    fields = dataclasses.fields(owner)  # type: ignore[arg-type]
    try:
        if not isinstance(values, Mapping):
            raise InputError(f"must be an object, got {values!r}")
        reject_unknown(values, (field.name for field in fields), "key")
        for field in fields:
            required = field.default is field.default_factory is dataclasses.MISSING
            if required and field.name not in values:
                raise InputError(f"{field.name} is missing")
        return owner(**values)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
