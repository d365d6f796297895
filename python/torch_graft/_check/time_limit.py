"""How long a worker may go without progress."""

import ctypes
import multiprocessing
import time


class TimeLimit:
    """Its deadline is in shared memory, so that a worker renews what its parent watches."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._deadline = multiprocessing.RawValue(ctypes.c_double)

    @property
    def seconds_left(self) -> float:
        return float(self._deadline.value - time.monotonic())

    def renew(self) -> None:
        self._deadline.value = time.monotonic() + self.seconds
