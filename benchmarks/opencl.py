"""Ops on `ocl`, against CLBlast or a hand-written kernel: whichever is faster in this run."""

import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from timing import Figure, ratio, seconds
from torch import Tensor
from torch.nn.functional import layer_norm

HERE = Path(__file__).parent
GROUP_COUNTS = (2, 8, 32)


class Case(NamedTuple):
    name: str
    sizes: tuple[int, int]
    op: Callable[[Tensor, Tensor], Tensor]
    has_kernel: bool = True
    has_routine: bool = True
    limit: float = 1.25
    repeats: int = 3


CASES = (
    Case("add", (1, 16), torch.add, has_routine=False, limit=1.5, repeats=2000),
    Case("add", (4096, 4096), torch.add, has_routine=False),
    Case("accumulate", (4096, 4096), lambda a, b: b.add_(a)),
    Case("transpose", (4096, 4096), lambda a, _: a.t().contiguous()),
    Case("transpose", (2560, 3584), lambda a, _: a.t().contiguous()),
    Case("row_sum", (4096, 4096), lambda a, _: a.sum(1)),
    Case("column_sum", (4096, 4096), lambda a, _: a.sum(0)),
    Case("softmax", (8192, 1024), lambda a, _: a.softmax(1), has_routine=False),
    Case(
        "layer_norm",
        (8192, 1024),
        lambda a, b: layer_norm(a, [1024], b[0], b[1]),
        has_routine=False,
    ),
    Case("matmul", (1024, 1024), torch.mm, has_kernel=False, limit=1.1, repeats=1),
)


def load_baselines() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/opencl.so"
        command = ["cc", "-O2", "-shared", "-fPIC", str(HERE / "opencl.c"), "-o", path]
        subprocess.run([*command, "-lOpenCL", "-lclblast"], check=True)
        library = ctypes.CDLL(path)
    library.start((HERE / "opencl.cl").read_bytes())
    return library


def fastest_baseline(
    library: ctypes.CDLL, case: Case, a: Tensor, b: Tensor
) -> tuple[str, Callable[[], None]]:
    """Of those that give the right result."""
    name, want = case.name.encode(), case.op(a, b.clone())
    ways = {
        f"by hand, {groups} groups": functools.partial(
            library.run_kernel, name, *case.sizes, ctypes.c_size_t(groups)
        )
        for groups in (GROUP_COUNTS if a.numel() > 16 else [1])
        if case.has_kernel
    }
    if case.has_routine:
        ways["CLBlast"] = functools.partial(library.run_routine, name, *case.sizes)
    times = {}
    for title, way in ways.items():
        for index, tensor in enumerate((a, b, b)):
            library.upload(index, *memory_of(tensor))
        way(1)
        library.download(*memory_of(got := torch.empty_like(want)))
        torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-3)
        times[title] = min(seconds(functools.partial(way, 1)) for _ in range(5))
    best = min(times, key=times.__getitem__)
    return best, functools.partial(ways[best], case.repeats)


def memory_of(tensor: Tensor) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    return ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)


def measure(library: ctypes.CDLL, case: Case) -> Figure:
    a = torch.randn(case.sizes)
    b = torch.ones(case.sizes) if case.name.endswith("sum") else torch.randn(case.sizes)
    title, theirs = fastest_baseline(library, case, a, b)
    op, moved = case.op, (a.to("ocl"), b.to("ocl"))
    torch.testing.assert_close(op(*moved).cpu(), op(a, b), rtol=1e-4, atol=1e-3)

    def ours() -> None:
        for _ in range(case.repeats):
            op(*moved)
        torch.accelerator.synchronize()

    figure = ratio(
        f"{case.name} {case.sizes}",
        case.limit,
        lambda: seconds(ours) / case.repeats,
        lambda: seconds(theirs) / case.repeats,
        rounds=15,
    )
    return figure._replace(detail=f"{figure.detail} ({title})")


def figures() -> Iterator[Figure]:
    torch.set_num_threads(1)  # PyTorch's idle threads would spin on the device's cores.
    library = load_baselines()
    yield from (measure(library, case) for case in CASES)
