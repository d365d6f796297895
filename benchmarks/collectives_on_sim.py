"""The same where memory is opaque, and so is staged through the host."""

from collections.abc import Iterator

import collectives
from timing import Figure


def figures() -> Iterator[Figure]:
    return collectives.figures("sim", None)
