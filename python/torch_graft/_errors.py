"""How Graft tells the user of trouble."""

import contextlib
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec


class GraftError(RuntimeError):
    """A plugin cannot be found, loaded or made PyTorch's device. The text names cause and cure."""


class DeviceLostError(Exception):
    """A Python device raises it to say that the device of that call is gone for good."""


class StillImportingError(GraftError):
    """An entry point names an object that its package, halfway through its import, lacks so far."""

    def __init__(self, spec: ModuleSpec) -> None:
        super().__init__(
            f"'{spec.name}' is still being imported, and cannot tell its plugin's path yet; "
            "select the device after that import, or by its path"
        )
        self.spec = spec


def printable(text: str) -> str:
    """Plugins and paths bring any characters, which must not break a line or steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.strip())


def summary(error: BaseException) -> str:
    with contextlib.suppress(Exception):
        if text := str(error):
            return f"{type(error).__name__}: {text}".replace("\0", " ")
    return type(error).__name__


def tell(message: str) -> None:
    """Write one line to stderr. Not a warning, which a filter could turn into a failed import."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # stderr may be None or closed.
        sys.stderr.write(f"graft: {printable(message)}\n")
        sys.stderr.flush()


def nearest(name: str, valid: Iterable[str]) -> str:
    """The valid name that a mistyped one most resembles."""
    import difflib  # Not during `import torch`.

    by_folded = {other.lower(): other for other in valid}
    return by_folded[difflib.get_close_matches(name.lower(), by_folded, 1, cutoff=0)[0]]
