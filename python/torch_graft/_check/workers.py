"""Runs tests in forked processes, so that a crash or a hang costs one test.

The parent has imported everything and opened no device, so a new worker is ready at once.
"""

import collections
import contextlib
import itertools
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import torch

from torch_graft._check.cases import Case, Result, Status
from torch_graft._check.time_limit import TimeLimit
from torch_graft._check.verdict import result_of
from torch_graft._errors import GraftError

Answer = TypeVar("Answer")

OUTPUT_TAIL_BYTES = 2000


class WorkerLostError(Exception):
    pass


class Worker:
    """A process that answers requests, one at a time."""

    def __init__(self, answer: Callable[[Any, TimeLimit], Any], limit_seconds: float) -> None:
        self.limit = TimeLimit(limit_seconds)
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.connection, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=self._serve, args=(theirs, answer))
        self._process.start()
        theirs.close()

    def _serve(self, connection: Connection, answer: Callable[[Any, TimeLimit], Any]) -> None:
        os.setpgid(0, 0)  # So that what it starts can be ended with it.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self.connection.close()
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


def apart(task: Callable[[], Answer], what: str, limit_seconds: float) -> Answer:
    """For a task that opens the device, or that a plugin might not survive."""

    def answer(_request: None, _limit: TimeLimit) -> tuple[Any, str | None]:
        try:
            return task(), None
        except GraftError as error:
            return None, str(error)
        except Exception as error:
            return None, f"{what} failed: {error}"

    worker = Worker(answer, limit_seconds)
    try:
        worker.ask(None)
        value, complaint = worker.receive()
    except WorkerLostError as error:
        raise GraftError(f"{what} failed: {error}") from None
    finally:
        worker.end()
    if complaint:
        raise GraftError(complaint)
    return value  # type: ignore[no-any-return]


def run_all(
    cases: Sequence[Case], run: Callable[[Case, TimeLimit], Result], jobs: int, limit_seconds: float
) -> Iterator[tuple[Case, Result]]:
    """In the order in which they finish."""
    groups = itertools.groupby(range(len(cases)), lambda n: cases[n].id.rpartition("/")[0])
    waiting = collections.deque(collections.deque(group) for _, group in groups)
    busy: dict[Worker, collections.deque[int]] = {}

    def assign(worker: Worker | None, group: collections.deque[int]) -> None:
        group = group or (waiting.popleft() if waiting else group)
        if worker and (not group or cases[group[0]].needs_new_process):
            worker.end()
            worker = None
        if group:
            worker = worker or Worker(lambda n, limit: run(cases[n], limit), limit_seconds)
            busy[worker] = group
            worker.ask(group[0])

    try:
        for _ in range(jobs):
            assign(None, collections.deque())
        while busy:
            ready = wait([w.connection for w in busy], min(w.limit.seconds_left for w in busy))
            for worker in [w for w in busy if w.connection in ready or w.limit.seconds_left <= 0]:
                case = cases[busy[worker].popleft()]
                try:
                    result = worker.receive()
                except WorkerLostError as error:
                    result = result_of(case, Status.FAILED, str(error))
                # A failure may have damaged the process, and must not spread to later tests.
                is_spent = result.status == Status.FAILED or case.needs_new_process
                if is_spent:
                    worker.end()
                assign(None if is_spent else worker, busy.pop(worker))
                yield case, result
    finally:
        for worker in busy:
            worker.end()
