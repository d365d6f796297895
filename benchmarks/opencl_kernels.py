"""Products, convolution, attention, scans and sorts on `ocl`, against PyTorch's CPU, in float32."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from side_by_side import Call, Case, spread
from timing import Choice, Figure
from torch import Tensor
from torch.nn import functional

Op = Callable[..., Sequence[Any]]
Shape = tuple[int, ...]


def case(
    name: str,
    shapes: Sequence[Shape],
    op: Op,
    tinygrad_op: Op | None,
    layout: torch.memory_format = torch.contiguous_format,
) -> Case:
    def inputs() -> list[Tensor]:
        generator = torch.Generator().manual_seed(0)
        tensors = [torch.randn(shape, generator=generator) for shape in shapes]
        return [tensor.contiguous(memory_format=layout) for tensor in tensors]

    def make(device: str) -> Call:
        return functools.partial(op, *(tensor.to(device) for tensor in inputs()))

    def make_tinygrad() -> Call:
        import on_tinygrad

        assert tinygrad_op
        return on_tinygrad.jitted(tinygrad_op, inputs())

    return Case(name, make, make_tinygrad if tinygrad_op else None)


def matmul(m: int, k: int, n: int, order: str = "NN", batch: int = 0) -> Case:
    """As in BLAS, T in `order` marks an operand that is stored transposed."""
    left_is_transposed, right_is_transposed = (letter == "T" for letter in order)
    shapes = (k, m) if left_is_transposed else (m, k), (n, k) if right_is_transposed else (k, n)

    def op(left: Any, right: Any) -> list[Any]:
        left = left.transpose(-1, -2) if left_is_transposed else left
        return [left @ (right.transpose(-1, -2) if right_is_transposed else right)]

    name = f"{m}x{k}x{n} {order}" + f", batch {batch}" * bool(batch)
    return case(name, [(batch, *shape) if batch else shape for shape in shapes], op, op)


PRODUCTS = [
    matmul(1024, 1024, 1024),
    matmul(1001, 997, 1003),
    matmul(512, 768, 3072, "NT"),  # A linear layer.
    matmul(256, 8192, 256, "TN"),  # Its weight's gradient.
    matmul(2048, 64, 2048),
    matmul(37, 768, 50257, "NT"),  # The logits of a prompt,
    matmul(1, 768, 50257, "NT"),  # and of one token.
    matmul(1, 768, 3072),
    matmul(8, 4096, 4096, "NT"),
    matmul(4096, 512, 10, "NT"),  # A classifier.
    matmul(64, 256, 256, "NT"),
    matmul(128, 64, 128, "NT", batch=96),
]


class Convolution(NamedTuple):
    """3 by 3, with a padding of 1."""

    input: Shape
    channels: int
    stride: int = 1
    groups: int = 1
    is_channels_last: bool = False

    def _case(self, op: Op, tinygrad_op: Op, *more_shapes: Shape) -> Case:
        name = f"{'x'.join(map(str, self.input))} to {self.channels}"
        name += f", stride {self.stride}" * (self.stride > 1) + ", depthwise" * (self.groups > 1)
        name += ", NHWC" * self.is_channels_last
        weight = self.channels, self.input[1] // self.groups, 3, 3
        layout = torch.channels_last if self.is_channels_last else torch.contiguous_format
        return case(name, [self.input, weight, *more_shapes], op, tinygrad_op, layout)

    def _in_tinygrad(self, x: Any, weight: Any) -> Any:
        return x.conv2d(weight, stride=self.stride, padding=1, groups=self.groups)

    def forward(self) -> Case:
        return self._case(
            lambda x, weight: [functional.conv2d(x, weight, None, self.stride, 1, 1, self.groups)],
            lambda x, weight: [self._in_tinygrad(x, weight)],
        )

    def backward(self) -> Case:
        """The gradients of the input and of the weight."""

        def op(x: Tensor, weight: Tensor, gradient: Tensor) -> Any:
            settings = [self.stride] * 2, [1, 1], [1, 1], False, [0, 0], self.groups
            wanted = [True, True, False]
            backward = torch.ops.aten.convolution_backward
            return backward(gradient, x, weight, None, *settings, wanted)[:2]

        def tinygrad_op(x: Any, weight: Any, gradient: Any) -> Any:
            return self._in_tinygrad(x, weight).gradient(x, weight, gradient=gradient)

        sides = [(side - 1) // self.stride + 1 for side in self.input[2:]]
        return self._case(op, tinygrad_op, (self.input[0], self.channels, *sides))


CONVOLUTIONS = [
    Convolution((8, 64, 56, 56), 64),  # ResNet's.
    Convolution((8, 256, 14, 14), 256),
    Convolution((8, 512, 7, 7), 512),
    Convolution((1, 128, 28, 28), 128),
    Convolution((8, 64, 56, 56), 128, stride=2),
    Convolution((8, 128, 28, 28), 128, is_channels_last=True),
    Convolution((4, 3, 224, 224), 32, stride=2),  # MobileNet's.
    Convolution((8, 144, 56, 56), 144, groups=144),
    Convolution((3, 37, 45, 29), 53),
]

# Batch, heads, length and the width of a head.
ATTENTIONS = [
    (1, 8, 1024, 64),
    (4, 12, 256, 64),
    (1, 8, 512, 128),
    (2, 3, 777, 40),
    (32, 4, 64, 32),
    (1, 12, 37, 64),
]


def attend(*inputs: Tensor) -> list[Tensor]:
    query, key, value = inputs
    return [functional.scaled_dot_product_attention(query, key, value, is_causal=True)]


def attend_in_tinygrad(query: Any, key: Any, value: Any) -> list[Any]:
    return [query.scaled_dot_product_attention(key, value, is_causal=True)]


def attend_with_gradients(gradient: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return torch.autograd.grad(attend(*leaves), leaves, [gradient])


VOCABULARIES = [(1, 50257), (8, 32000), (1, 151936)]


def over(shapes: Sequence[Shape], inputs: int, op: Op, tinygrad_op: Op | None = None) -> list[Case]:
    return [case("x".join(map(str, shape)), [shape] * inputs, op, tinygrad_op) for shape in shapes]


def cumsum(x: Any) -> list[Any]:
    return [x.cumsum(1)]


# Each row's cases, and its target. No target is set for attention's gradients.
ROWS = {
    "matmul": (PRODUCTS, 1.15),
    "conv forward": ([each.forward() for each in CONVOLUTIONS], 1.3),
    "conv backward": ([each.backward() for each in CONVOLUTIONS], 1.3),
    "causal attention": (over(ATTENTIONS, 3, attend, attend_in_tinygrad), 1.2),
    "attention with gradients": (over(ATTENTIONS[::2], 4, attend_with_gradients), None),
    "cumsum": (over(VOCABULARIES, 1, cumsum, cumsum), 2.0),
    "sort": (over(VOCABULARIES, 1, lambda x: x.sort(descending=True, stable=True)), 2.0),
    "topk(50)": (over(VOCABULARIES, 1, lambda x: x.topk(50)), 2.0),
}


def figures(choice: Choice) -> Iterator[Figure]:
    for row, (cases, target) in ROWS.items():
        yield from spread(row, cases, target, choice)
