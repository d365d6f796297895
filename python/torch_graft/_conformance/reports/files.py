"""For other programs: JSON, and JUnit XML for a CI server."""

import dataclasses
import json
from xml.etree import ElementTree

from torch_graft._conformance.cases import Result, Status
from torch_graft._conformance.reports.run import Run
from torch_graft._errors import printable

JSON_FORMAT = 1


def as_json(run: Run) -> str:
    return json.dumps(
        {
            "format": JSON_FORMAT,
            "device": run.device,
            "hardware": run.hardware,
            "torch": run.torch_version,
            "seconds": run.seconds,
            "passed": run.has_passed,
            "not_run": run.not_run,
            "counts": {status.value: run.counts()[status] for status in Status},
            "support": run.support(),
            "coverage": {dtype: each._asdict() for dtype, each in run.coverage().items()},
            "tests": [{**dataclasses.asdict(r), "route": r.route} for r in run.results],
        }
    )


def as_junit(run: Run) -> str:
    root = ElementTree.Element("testsuites", name=run.device)
    for name in dict.fromkeys(result.suite for result in run.results):
        counts = run.counts(name)
        failures, total = counts[Status.FAILED], counts.total()
        skipped = total - failures - counts[Status.PASSED]
        figures = {"tests": str(total), "failures": str(failures), "skipped": str(skipped)}
        suite = ElementTree.SubElement(root, "testsuite", {"name": name, **figures})
        suite.extend(_test_case(run, result) for result in run.results if result.suite == name)
    if not run.has_passed and not run.counts()[Status.FAILED]:
        # A server that reads only this file must not show such a run as green.
        suite = ElementTree.SubElement(root, "testsuite", name="run", tests="1", failures="1")
        suite.append(_test_case(run, Result("run", None, None, Status.FAILED, run.verdict)))
    return ElementTree.tostring(root, "unicode", xml_declaration=True)


def _test_case(run: Run, result: Result) -> ElementTree.Element:
    names = {"classname": f"{run.device}.{result.suite}", "name": result.id}
    case = ElementTree.Element("testcase", names, time=f"{result.seconds:.3f}")
    properties = ElementTree.SubElement(case, "properties")
    ElementTree.SubElement(properties, "property", name="route", value=result.route)
    # XML cannot hold control characters, even escaped.
    lines = [printable(line) for line in (*result.message.splitlines(), result.command)]
    if result.status == Status.FAILED:
        ElementTree.SubElement(case, "failure", message=lines[0]).text = "\n".join(lines)
    elif result.status != Status.PASSED:
        ElementTree.SubElement(case, "skipped", message=f"{result.status.value}: {lines[0]}")
    return case
