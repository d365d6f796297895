"""`pjrt`, on OpenXLA's CPU plugin, against JAX on the CPU.

Both compile the whole step, and update in place. The small models are written once, for either.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import generation
import jax
import jax.numpy as jnp
import numpy as np
import resnet_twins
import torch
from timing import Figure, ratio, seconds

RATE = 0.01
HEADS = 4


class Library(NamedTuple):
    relu: Callable[[Any], Any]
    gelu: Callable[[Any], Any]
    softmax: Callable[[Any], Any]
    normalize: Callable[[Any], Any]


TORCH = Library(
    torch.relu,
    lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    lambda x: x.softmax(-1),
    lambda x: torch.layer_norm(x, x.shape[-1:]),
)
JAX = Library(jax.nn.relu, jax.nn.gelu, jax.nn.softmax, jax.nn.standardize)


def mlp(library: Library, weights: list[Any], x: Any) -> Any:
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = library.relu(x @ weight + bias)
    return x @ weights[-2] + weights[-1]


def block(library: Library, weights: list[Any], x: Any) -> Any:
    *mixers, merge, widen, narrow = weights
    unit = library.normalize(x)
    query, key, value = (
        (unit @ mixer).reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2) for mixer in mixers
    )
    heard = library.softmax(query @ key.swapaxes(2, 3) / math.sqrt(key.shape[3])) @ value
    x = x + heard.swapaxes(1, 2).reshape(x.shape) @ merge
    return x + library.gelu(library.normalize(x) @ widen) @ narrow


# The shapes of the weights, and of the input.
MODELS: dict[Any, tuple[list[tuple[int, ...]], tuple[int, ...]]] = {
    mlp: ([(784, 512), (512,), (512, 512), (512,), (512, 10), (10,)], (128, 784)),
    block: ([*[(256, 256)] * 4, (256, 1024), (1024, 256)], (8, 128, 256)),
}


def torch_step(model: Any, starts: list[Any], batch: Any) -> Callable[[], float]:
    weights, x = [torch.tensor(w).to("pjrt") for w in starts], torch.tensor(batch).to("pjrt")
    gradients = torch.func.grad_and_value(lambda w: (model(TORCH, w, x) ** 2).mean())

    @torch.compile(fullgraph=True)
    def step() -> Any:
        slopes, loss = gradients(weights)
        for weight, slope in zip(weights, slopes, strict=True):
            weight.sub_(RATE * slope)
        return loss

    return lambda: float(step())


def jax_step(model: Any, starts: list[Any], batch: Any) -> Callable[[], float]:
    weights, x = [*map(jnp.array, starts)], jnp.array(batch)
    gradients = jax.value_and_grad(lambda w, x: (model(JAX, w, x) ** 2).mean())

    def update(old: list[Any], x: Any) -> Any:
        loss, slopes = gradients(old, x)
        return loss, [weight - RATE * slope for weight, slope in zip(old, slopes, strict=True)]

    compiled = jax.jit(update, donate_argnums=0)

    def step() -> float:
        loss, weights[:] = compiled(weights, x)
        return float(loss)

    return step


def timed(work: Callable[[], object], repeats: int) -> Callable[[], float]:
    return lambda: seconds(lambda: [work() for _ in range(repeats)]) / repeats


def adding(x: Any, finish: Callable[[Any], object]) -> Callable[[], float]:
    def work() -> None:
        for _ in range(2000):
            y = x + x
        finish(y)

    return lambda: seconds(work) / 2000


def figures() -> Iterator[Figure]:
    chance = np.random.default_rng(0)
    with torch.get_device_module().fallback_policy("error"):
        yield generation.compiles("pjrt")
        for model, (shapes, sizes) in MODELS.items():
            starts = [chance.standard_normal(s, np.float32) / s[0] ** 0.5 for s in shapes]
            batch = chance.standard_normal(sizes, np.float32)
            ours, theirs = (make(model, starts, batch) for make in (torch_step, jax_step))
            for _ in range(3):
                torch.testing.assert_close(ours(), theirs(), rtol=1e-4, atol=0)
            name = f"{model.__name__}: compiled training step"
            yield ratio(name, 1.15, timed(ours, 10), timed(theirs, 10), 15)
        ours, theirs = resnet_twins.steps("pjrt")
        for _ in range(3):
            torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=0)
        yield ratio("ResNet-18: compiled training step", 1.15, timed(ours, 1), timed(theirs, 1), 11)
        ours = adding(torch.ones(16, device="pjrt"), lambda _: torch.accelerator.synchronize())
        yield ratio(
            "x + x on 16 elements", 1.0, ours, adding(jnp.ones(16), jax.block_until_ready), 21
        )
