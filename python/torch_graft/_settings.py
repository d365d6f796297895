"""Reads environment variables as people type them. An empty one counts as unset."""

import os
from collections.abc import Collection, Mapping

from torch_graft._errors import GraftError

# devices/common/settings.c has the same words, for the options of devices.
ON = ("1", "true", "t", "on", "yes", "y", "enable", "enabled")
OFF = ("0", "false", "f", "off", "no", "n", "disable", "disabled")


def unquote(typed: str) -> str:
    """Strips quotes, which Docker's env files, among others, keep and a shell would remove."""
    typed = typed.strip()
    is_quoted = len(typed) > 1 and typed[0] == typed[-1] and typed[0] in "\"'"
    return typed[1:-1].strip() if is_quoted else typed


def text(variable: str) -> str:
    return unquote(os.environ.get(variable, ""))


def choice(variable: str, spellings: Mapping[str, Collection[str]]) -> str:
    """The key that the value is, or is listed under. The first key is the default."""
    value = text(variable)
    for key, others in spellings.items():
        if not value or value.lower() in (key, *others):
            return key
    *first, last = spellings
    raise GraftError(f"in {variable}: {value!r} is not known; use {', '.join(first)} or {last}")


def switch(variable: str, default: bool = False) -> bool:
    return choice(variable, {"0": OFF, "1": ON}) == "1" if text(variable) else default


def number(variable: str, default: int, most: int) -> int:
    value = text(variable)
    try:
        if 0 <= (found := int(value or default)) <= most:
            return found
    except ValueError:
        pass
    raise GraftError(f"in {variable}: {value!r} is not a whole number from 0 to {most}")
