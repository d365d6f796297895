"""Runs jobs side by side, for the tests of threads."""

import sys
from concurrent.futures import ThreadPoolExecutor


def side_by_side(*jobs):
    """Each job has a thread of its own, and they take short turns. Returns their results."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    pools = [ThreadPoolExecutor(1) for _ in jobs]
    try:
        futures = [pool.submit(job) for pool, job in zip(pools, jobs, strict=True)]
        return [future.result() for future in futures]
    finally:
        sys.setswitchinterval(interval)
        for pool in pools:
            pool.shutdown()
