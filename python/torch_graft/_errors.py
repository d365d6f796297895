"""How Graft tells the user of trouble."""

import contextlib
import sys


class GraftError(RuntimeError):
    """A plugin cannot be found, loaded or made PyTorch's device. The text names cause and cure."""


def tell(message: str) -> None:
    """Write one line to stderr. Not a warning, which a filter could turn into a failed import."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # stderr may be None or closed.
        sys.stderr.write(f"graft: {message}\n")
        sys.stderr.flush()
