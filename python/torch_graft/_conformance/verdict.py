"""Runs one test, and judges it by the device's description."""

import time
import traceback

from torch_graft._conformance.cases import (
    ROUTES,
    Case,
    MissingLayoutError,
    NotApplicableError,
    Result,
    Status,
)
from torch_graft._conformance.compare.agreement import MismatchError
from torch_graft._conformance.context import Context, seed_everything
from torch_graft._conformance.description import Description, dtype_name
from torch_graft._tools.worker import TimeLimit


def result_of(case: Case, status: Status, message: str = "") -> Result:
    return Result(case.id, case.op, dtype_name(case.dtype) if case.dtype else None, status, message)


def run(case: Case, limit: TimeLimit, description: Description, is_quick: bool) -> Result:
    """Runs one test. It is called in a worker process."""
    scope = case.id, case.op, case.dtype
    # The sample that is known to fail might not be among the quick ones.
    is_quick = is_quick and not description.expected_failure_reason(*scope)
    context = Context(description, description.tolerance(*scope), is_quick, limit)
    seed_everything()
    context.module.manual_seed_all(0)
    context.module.reset_route_counts()
    start = time.perf_counter()
    try:
        case.run(context)
        result = result_of(case, Status.PASSED)
    except NotApplicableError as error:
        result = result_of(case, Status.NOT_APPLICABLE, str(error))
    except MissingLayoutError as error:
        result = result_of(case, Status.EXPECTED_FAILURE, str(error))
    except MismatchError as error:
        result = result_of(case, Status.FAILED, str(error))
    except Exception:
        result = result_of(case, Status.FAILED, traceback.format_exc(-3).strip())
    result.seconds = time.perf_counter() - start
    counts = context.module.route_counts()
    ops = {r: {*counts.get(r, ()), *context.routes_elsewhere.get(r, ())} for r in ROUTES}
    result.ops_by_route = {route: sorted(names) for route, names in ops.items() if names}
    return result


def apply_expectation(case: Case, result: Result, description: Description) -> None:
    """Applies expected failures. It runs in the parent, as a crash or a hang may be expected."""
    reason = description.expected_failure_reason(case.id, case.op, case.dtype)
    if reason and result.status == Status.FAILED:
        result.status, result.message = Status.EXPECTED_FAILURE, f"{reason}\n{result.message}"
    elif reason and result.status == Status.PASSED:
        result.status = Status.FAILED
        result.message = (
            f"it passed, but {description.path} expects it to fail ({reason}); "
            "remove or narrow that entry"
        )
