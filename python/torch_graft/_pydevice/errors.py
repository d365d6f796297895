"""Carries a device's exception through the C runtime, whose statuses hold only text.

The exception waits here under a number that the text names, and the bridge has it raised again.
"""

import functools
import itertools
import re
import sys

import torch

from torch_graft import _runtime
from torch_graft._errors import GraftError, summary

# The runtime may drop a status, and the exception would then hold on to its frames for good.
MAX_KEPT = 64

_kept: dict[int, BaseException] = {}
_numbers = itertools.count()
_MARK = re.compile(r" \[Python exception (\d+)\]")


def keep(error: BaseException) -> str:
    """Return the text for its status."""
    number = next(_numbers)
    _kept[number] = error
    _kept.pop(number - MAX_KEPT, None)
    return f"{summary(error)} [Python exception {number}]"


def take(message: str) -> tuple[str, BaseException | None]:
    """A status's text as people should see it, and its exception if that is still kept."""
    numbers = _MARK.findall(message)
    return _MARK.sub("", message), _kept.pop(int(numbers[-1]), None) if numbers else None


def reraise(message: str) -> None:
    text, error = take(message)
    if error is None:
        return
    try:
        # PyTorch's operators turn a TypeError into NotImplemented, so `x == y` would be False.
        if isinstance(error, TypeError):
            raise GraftError(text) from error
        place = text.removesuffix(summary(error)).rstrip(": ")
        if sys.version_info >= (3, 11) and place and place not in getattr(error, "__notes__", ()):
            error.add_note(place)
        raise error
    finally:
        del error  # Its traceback holds this frame, and the cycle would hold device memory.


@functools.cache
def serve_bridge() -> torch.library.Library:
    """Define the op that bridge/errors.cpp calls. The cache keeps it defined."""
    library = torch.library.Library("graft", "FRAGMENT")
    library.define("_reraise(str message) -> ()")
    library.impl("_reraise", _runtime.untraced(reraise), "CPU")
    return library
