"""Runs tests in forked processes, so that a crash or a hang costs one test.

The parent has imported everything and opened no device, so a new worker is ready at once.
"""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait

from torch_graft._conformance.cases import Case, Result, Status
from torch_graft._conformance.verdict import result_of
from torch_graft._tools.worker import TimeLimit, Worker, WorkerLostError

# A driver may keep a megabyte for each kernel that it has compiled, and a whole check has 20,000.
TESTS_PER_WORKER = 2000


def run_all(
    cases: Sequence[Case], run: Callable[[Case, TimeLimit], Result], jobs: int, limit_seconds: float
) -> Iterator[tuple[Case, Result]]:
    """In the order in which they finish."""
    groups = itertools.groupby(range(len(cases)), lambda n: cases[n].id.rpartition("/")[0])
    waiting = collections.deque(collections.deque(group) for _, group in groups)
    busy: dict[Worker, collections.deque[int]] = {}
    tests_run: collections.Counter[Worker] = collections.Counter()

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
                tests_run[worker] += 1
                is_spent |= tests_run[worker] == TESTS_PER_WORKER
                if is_spent:
                    del tests_run[worker]
                    worker.end()
                assign(None if is_spent else worker, busy.pop(worker))
                yield case, result
    finally:
        for worker in busy:
            worker.end()
