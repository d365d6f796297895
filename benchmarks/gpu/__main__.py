"""Runs the parts of `make gpu`, each in under nine minutes, and carries on after a failure.

Each step's output goes to the terminal and, as it comes, to a file in the folder of results.
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PART_SECONDS = 520
GRACE_SECONDS = 15  # For a step that is out of time to write its report.
GRAFT = [sys.executable, "-m", "torch_graft"]

# One op of each kind of kernel, and of each use of the library.
SAMPLE_OPS = [
    "add",
    "addmm",
    "bmm",
    "cumsum",
    "erfinv",
    "index_add",
    "max.reduction_with_dim",
    "nn.functional.conv2d",
    "nn.functional.embedding",
    "nn.functional.layer_norm",
    "nn.functional.scaled_dot_product_attention",
    "nonzero",
    "softmax",
    "sort",
    "var",
]
SAMPLE = ["contract", "runtime", "models", *(f"ops/{op}" for op in SAMPLE_OPS)]
TINY_SAMPLE = ["contract/startup", "ops/add/float32/forward", "ops/bmm/bfloat16/forward"]

# The parts that divide the whole check among them.
DTYPES = {
    "floats": "float32 bfloat16",
    "other-floats": "float16 float64 complex32 complex64 complex128",
    "integers": "bool uint8 int8 int16 int32 int64",
}


class Step(NamedTuple):
    name: str
    command: list[str]
    most_seconds: float = PART_SECONDS
    environment: dict[str, str] | None = None


def check(name: str, device: str, tests: list[str], options: argparse.Namespace) -> list[str]:
    jobs = len(os.sched_getaffinity(0))
    report = options.results / f"{name}.json"
    return [*GRAFT, "check", device, f"--jobs={jobs}", f"--json={report}", *tests]


def is_usable(device: str, environment: dict[str, str]) -> bool:
    settings = os.environ | environment
    probe = f"import torch, torch_graft; torch_graft.use('{device}'); torch.ones(1).to('{device}')"
    result = subprocess.run([sys.executable, "-c", probe], env=settings, capture_output=True)
    if result.returncode:
        print(f"{device} is left out:", *result.stderr.decode(errors="replace").splitlines()[-1:])
    return not result.returncode


def sample(device: str, options: argparse.Namespace) -> Step:
    name = f"sample-{device}"
    tests = ["--quick", *(f"--only={test}" for test in (TINY_SAMPLE if options.tiny else SAMPLE))]
    return Step(name, check(name, device, tests, options), 170)


def first_look(options: argparse.Namespace) -> Iterator[Step]:
    yield sample("nv", options)
    if not options.tiny:  # They need CuPy and torch.cuda.
        yield Step("tests", [sys.executable, "-m", "pytest", "tests/gpu", "--device=nv"], 120)


def other_drivers(options: argparse.Namespace) -> Iterator[Step]:
    """XLA would take most of the memory in each worker."""
    for device, settings in (("ocl", "type=gpu"), ("pjrt", "preallocate=false")):
        environment = {"GRAFT_OPTIONS": settings, "PJRT_DEVICE": "cuda"}
        if is_usable(device, environment):
            yield sample(device, options)._replace(environment=environment)


def benchmark(group: str) -> Callable[[argparse.Namespace], Iterator[Step]]:
    def steps(options: argparse.Namespace) -> Iterator[Step]:
        yield Step(group, [sys.executable, "-m", "gpu.compare", group, *["--tiny"] * options.tiny])

    return steps


def sweep(name: str, tests: list[str], tiny: str) -> Callable[[argparse.Namespace], Iterator[Step]]:
    """`tiny` narrows the tests for a rehearsal."""

    def steps(options: argparse.Namespace) -> Iterator[Step]:
        chosen = [*tests, *["--quick", tiny] * options.tiny]
        yield Step(name, check(name, "nv", chosen, options))

    return steps


OP_SUITES = ["--only=ops", "--only=modules", "--only=optimizers"]
OTHER_SUITES = ["--only=dtypes", "--only=compile", "--only=collectives"]
PARTS = {
    "sample": first_look,
    "drivers": other_drivers,
    "ops": benchmark("ops"),
    "models": benchmark("models"),
    **{
        name: sweep(
            name, [*OP_SUITES, *(f"--dtype={dtype}" for dtype in dtypes.split())], "--op=neg"
        )
        for name, dtypes in DTYPES.items()
    },
    "rest": sweep("rest", OTHER_SUITES, "--dtype=int8"),
}


def run(step: Step, seconds: float, results: Path) -> str:
    """The verdict. `timeout` ends the step's workers with it."""
    limit = ["timeout", f"--kill-after={GRACE_SECONDS}", f"{max(seconds, 1):.0f}"]
    settings = os.environ | (step.environment or {}) | {"PYTHONUNBUFFERED": "1"}
    print(f"$ {shlex.join(step.command)}", flush=True)
    with subprocess.Popen(["tee", results / f"{step.name}.txt"], stdin=subprocess.PIPE) as tee:
        status = subprocess.call(
            [*limit, *step.command], cwd=ROOT, env=settings, stdout=tee.stdin, stderr=tee.stdin
        )
    return {0: "passed", 124: "ran out of time"}.get(status, f"failed with status {status}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"of: {', '.join(PARTS)}")
    parser.add_argument("--results", type=Path, required=True, help="the folder of results")
    parser.add_argument("--tiny", action="store_true", help="rehearse: tiny sizes, beside the CPU")
    parser.add_argument("--seconds", type=float, default=PART_SECONDS, help="each part's limit")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    options.results = options.results.absolute()
    options.results.mkdir(parents=True, exist_ok=True)

    verdicts = []
    for part in options.parts or PARTS:
        end = time.monotonic() + options.seconds
        for step in PARTS[part](options):
            start = time.monotonic()
            verdict = run(step, min(step.most_seconds, end - start), options.results)
            verdicts.append((verdict, f"{step.name}: {verdict}, {time.monotonic() - start:.0f} s"))
            with (options.results / "summary.txt").open("a") as summary:
                print(verdicts[-1][1], file=summary)
    print(*(line for _, line in verdicts), sep="\n")
    return any(verdict != "passed" for verdict, _ in verdicts)


if __name__ == "__main__":
    sys.exit(main())
