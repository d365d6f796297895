"""Single ops: small, memory-bound, products, convolution and attention."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, bfloat16, float32
from torch.nn import functional

from gpu.case import Case, Work

# Between two right results: a few roundings in float32, and one in bfloat16 or TF32.
TOLERANCES = {float32: 1e-5, bfloat16: 1e-2}
TF32_TOLERANCE = 1e-3


@functools.cache
def _values(shape: tuple[int, ...], seed: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def _case(
    name: str,
    op: Callable[..., Tensor],
    *shapes: tuple[int, ...],
    dtype: torch.dtype = float32,
    flops: int = 0,
    is_memory_bound: bool = False,
) -> Case:
    def make(device: str) -> Work:
        inputs = [_values(shape, seed).to(device).to(dtype) for seed, shape in enumerate(shapes)]
        moved = sum(each.nbytes for each in (*inputs, op(*inputs))) if is_memory_bound else 0
        return Work(lambda: op(*inputs), moved, flops)

    return Case(f"{name}, {str(dtype).removeprefix('torch.')}", make, TOLERANCES[dtype])


def _with_gradients(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(*inputs: Tensor) -> Tensor:
        leaves = [each.detach().requires_grad_() for each in inputs]
        result = op(*leaves)
        return torch.autograd.grad(result, leaves, result.detach())[-1]

    return run


def _in_tf32(a: Tensor, b: Tensor) -> Tensor:
    torch.set_float32_matmul_precision("high")
    try:
        return a @ b
    finally:
        torch.set_float32_matmul_precision("highest")


def _small() -> Iterator[Case]:
    yield _case("x + y on 64 elements", torch.add, (64,), (64,))
    yield _case("x.add_(y) on 64 elements", lambda x, y: x.add_(y), (64,), (64,))
    yield _case("linear of 16 by 64 by 64", functional.linear, (16, 64), (64, 64), (64,))


def _memory_bound(rows: int, width: int) -> Iterator[Case]:
    case: Any = functools.partial(_case, is_memory_bound=True)
    matrix, row = (rows, width), (width,)
    yield case("copy", Tensor.clone, matrix)  # The peer's gives the card's bandwidth.
    for dtype in TOLERANCES:
        yield case("add", torch.add, matrix, matrix, dtype=dtype)
        yield case("GELU", functional.gelu, matrix, dtype=dtype)
        yield case("softmax", lambda x: x.softmax(-1), matrix, dtype=dtype)
        yield case(
            "layer norm", lambda x, *rest: functional.layer_norm(x, row, *rest), matrix, row, row,
            dtype=dtype,
        )  # fmt: skip
    yield case("add a row", torch.add, matrix, row)
    yield case("sum of rows", lambda x: x.sum(1), matrix)
    yield case("sum of columns", lambda x: x.sum(0), matrix)
    yield case("sum of all squares", torch.linalg.vector_norm, matrix)
    yield case("transposing copy", lambda x: x.t().contiguous(), matrix)
    yield case("cumsum of rows", lambda x: x.cumsum(1), matrix)
    yield case("matrix times vector", torch.mv, matrix, row)


def _products(n: int) -> Iterator[Case]:
    square, flops = (n, n), 2 * n**3
    for dtype in TOLERANCES:
        yield _case(f"matmul, {n} cubed", torch.mm, square, square, dtype=dtype, flops=flops)
    tf32 = _case("", _in_tf32, square, square, flops=flops)
    yield tf32._replace(name=f"matmul, {n} cubed, TF32", tolerance=TF32_TOLERANCE)
    tokens, width, hidden = 2 * n, n // 4, n
    shapes = (tokens, width), (hidden, width), (hidden,)
    flops = 2 * tokens * width * hidden
    yield _case("linear with a bias", functional.linear, *shapes, dtype=bfloat16, flops=flops)


def _convolutions(images: int, channels: int, side: int) -> Iterator[Case]:
    shapes = (images, channels, side, side), (channels, channels, 3, 3)
    flops = 2 * images * side**2 * channels**2 * 9
    forward = functools.partial(functional.conv2d, padding=1)
    both = _with_gradients(forward)
    for dtype in TOLERANCES:
        yield _case("3 by 3 convolution", forward, *shapes, dtype=dtype, flops=flops)
        yield _case("the same, with gradients", both, *shapes, dtype=dtype, flops=3 * flops)


def _attention(batch: int, heads: int, length: int, width: int) -> Iterator[Case]:
    shapes = [(batch, heads, length, width)] * 3
    flops = 2 * batch * heads * length**2 * width  # Half of the scores are masked.
    forward = functools.partial(functional.scaled_dot_product_attention, is_causal=True)
    both = _with_gradients(forward)
    for dtype in TOLERANCES:
        yield _case("causal attention", forward, *shapes, dtype=dtype, flops=flops)
        yield _case("the same, with gradients", both, *shapes, dtype=dtype, flops=3 * flops)


def cases(is_tiny: bool) -> Iterator[Case]:
    yield from _small()
    yield from _memory_bound(*(8, 32) if is_tiny else (65536, 1024))
    yield from _products(16 if is_tiny else 4096)
    yield from _convolutions(*(2, 4, 6) if is_tiny else (64, 128, 28))
    yield from _attention(*(1, 2, 8, 8) if is_tiny else (8, 12, 1024, 64))
