"""A forked process for work that may crash or hang, as a plugin's may."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from torch_graft._errors import GraftError

Answer = TypeVar("Answer")

OUTPUT_TAIL_BYTES = 2000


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


class WorkerLostError(GraftError):
    """It crashed, exited or hung."""


class Worker:
    """A process that answers requests, one at a time.

    If it `is_quiet`, its output is shown only when it is lost.
    """

    def __init__(
        self, answer: Callable[[Any, TimeLimit], Any], limit_seconds: float, is_quiet: bool = True
    ) -> None:
        self._is_quiet = is_quiet
        self.limit = TimeLimit(limit_seconds)
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.connection, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=self._serve, args=(theirs, answer))
        self._process.start()
        theirs.close()

    def _serve(self, connection: Connection, answer: Callable[[Any, TimeLimit], Any]) -> None:
        import torch

        os.setpgid(0, 0)  # So that what it starts can be ended with it.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.connection.close()
        if self._is_quiet:
            for descriptor in (1, 2):
                os.dup2(self._output.fileno(), descriptor)
        # PyTorch renews its thread pool at the first use after a fork, and without a lock. Left to
        # autograd's threads, of which each device has one, that is a race.
        torch.set_num_threads(torch.get_num_threads())
        with contextlib.suppress(EOFError):
            while True:
                connection.send(answer(connection.recv(), self.limit))

    def ask(self, request: Any) -> None:
        self._output.seek(0)  # The worker shares this position.
        self._output.truncate()
        self.limit.renew()
        with contextlib.suppress(BrokenPipeError):  # `receive` tells why.
            self.connection.send(request)

    def receive(self) -> Any:
        try:
            while (left := self.limit.seconds_left) > 0 and not self.connection.poll(left):
                pass  # The worker may have renewed its limit meanwhile.
            if self.connection.poll():
                return self.connection.recv()
            fate = f"it hung: no answer in {self.limit.seconds:g} s (see --timeout)"
        except (EOFError, ConnectionError):
            self._process.join(5)
            code = self._process.exitcode or 0
            fate = f"it ended the process with status {code}"
            fate = f"it crashed with {signal.Signals(-code).name}" if code < 0 else fate
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - OUTPUT_TAIL_BYTES, 0))
        raise WorkerLostError(f"{fate}\n{self._output.read().decode(errors='replace')}".strip())

    def end(self) -> None:
        assert self._process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.connection.close()
        self._output.close()


def apart(
    task: Callable[[], Answer], what: str, limit_seconds: float, is_quiet: bool = True
) -> Answer:
    """For a task that opens the device, or that a plugin might not survive."""

    def answer(_request: None, _limit: TimeLimit) -> tuple[Any, str | None]:
        try:
            return task(), None
        except GraftError as error:
            return None, str(error)
        except Exception as error:
            return None, f"{what} failed: {error}"

    worker = Worker(answer, limit_seconds, is_quiet)
    try:
        worker.ask(None)
        value, message = worker.receive()
    except WorkerLostError as error:
        raise WorkerLostError(f"{what} failed: {error}") from None
    finally:
        worker.end()
    if message:
        raise GraftError(message)
    return value  # type: ignore[no-any-return]
