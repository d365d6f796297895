"""Fourier transforms and linear algebra on `ocl`, against PyTorch's CPU, in float32."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from opencl_kernels import case
from side_by_side import Call, Case, single
from timing import Choice, Figure


def transform(function: Callable[..., torch.Tensor], *sizes: int, is_real: bool = False) -> Case:
    def op(x: torch.Tensor) -> list[torch.Tensor]:
        return [torch.view_as_real(function(x if is_real else torch.view_as_complex(x)))]

    name = f"{function.__name__.removeprefix('fft_')} {'x'.join(map(str, sizes))}"
    return case(name, [sizes if is_real else (*sizes, 2)], op, None)


def spectrum(function: Callable[..., Any], size: int) -> Case:
    """It computes the vectors too, but their signs are not the CPU's. eigh reads one triangle."""
    name = f"{function.__name__.removeprefix('linalg_')} {size}"
    return case(name, [(size, size)], lambda a: [x for x in function(a) if x.dim() == 1], None)


def cholesky(size: int) -> Case:
    def make(device: str) -> Call:
        x = torch.randn(size, size, generator=torch.Generator().manual_seed(0))
        positive = (x @ x.T / size + torch.eye(size)).to(device)
        return lambda: [torch.linalg.cholesky(positive)]

    return Case(f"cholesky {size}", make, None)


def pivoting(name: str, op: Callable[[torch.Tensor], torch.Tensor], *sizes: int) -> Case:
    """Nearly every step exchanges rows, but the pivots are clear, so all devices choose alike."""

    def make(device: str) -> Call:
        generator, size = torch.Generator().manual_seed(0), sizes[-1]
        x = torch.randn(sizes, generator=generator) / size**0.5 + 4 * torch.eye(size)
        shuffled = x[..., torch.randperm(size, generator=generator), :].to(device)
        return lambda: [op(shuffled)]

    return Case(name, make, None)


# Each case, and its target.
ROWS: list[tuple[Case, float]] = [
    (transform(torch.fft.fft, 2**20), 3),
    (transform(torch.fft.rfft, 2**20, is_real=True), 3),
    (transform(torch.fft.fft, 512, 400), 3),
    (transform(torch.fft.rfft, 512, 400, is_real=True), 3),
    (transform(torch.fft.fft2, 512, 400), 3),
    (cholesky(1024), 3),
    (pivoting("lu 1024", lambda a: torch.linalg.lu_factor(a)[0], 1024, 1024), 3),
    (pivoting("1000 solves 16x16", lambda a: torch.linalg.solve(a, a[..., 0]), 1000, 16, 16), 3),
    (spectrum(torch.linalg.eigh, 256), 10),
    (spectrum(torch.linalg.svd, 256), 10),
]


def figures(choice: Choice) -> Iterator[Figure]:
    for each, target in ROWS:
        yield from single(each, target, choice)
