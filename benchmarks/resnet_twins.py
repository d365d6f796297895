"""A training step of torchvision's ResNet-18, and the same in JAX.

PyTorch has its default layout. JAX has the one in which XLA convolves, with the channels last, and
Flax's one-pass variance. Both update the weights by SGD, and the running statistics.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
import torchvision

BATCH = (8, 3, 128, 128)
RATE = 0.001

Tensors = dict[str, Any]


def torch_step(model: torch.nn.Module, images: Any, labels: Any) -> Callable[[], float]:
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    statistics = dict(model.named_buffers())

    def loss_of(weights: Tensors, statistics: Tensors) -> Any:
        scores = torch.func.functional_call(model, (weights, statistics), images)
        return torch.nn.functional.cross_entropy(scores, labels)

    @torch.compile(fullgraph=True)
    def step() -> Any:
        slopes, loss = torch.func.grad_and_value(loss_of)(weights, statistics)
        for name, weight in weights.items():
            weight.sub_(RATE * slopes[name])
        return loss

    return lambda: float(step())


def jax_loss(weights: Tensors, old: Tensors, x: Any, labels: Any) -> tuple[Any, Tensors]:
    statistics = {}

    def layer(x: Any, conv: str, norm: str, stride: int) -> Any:
        weight = weights[f"{conv}.weight"]
        padding = [(len(weight) // 2,) * 2] * 2
        x = jax.lax.conv_general_dilated(
            x, weight, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        mean, count = x.mean((0, 1, 2)), x.size // x.shape[3]
        variance = jnp.maximum((x * x).mean((0, 1, 2)) - mean * mean, 0)
        for name, value in (("mean", mean), ("var", variance * count / (count - 1))):
            key = f"{norm}.running_{name}"
            statistics[key] = 0.9 * old[key] + 0.1 * value
        scale = jax.lax.rsqrt(variance + 1e-5) * weights[f"{norm}.weight"]
        return (x - mean) * scale + weights[f"{norm}.bias"]

    x = jax.nn.relu(layer(x, "conv1", "bn1", 2))
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        y = jax.nn.relu(layer(x, f"{block}.conv1", f"{block}.bn1", 1 + halves))
        y = layer(y, f"{block}.conv2", f"{block}.bn2", 1)
        if halves:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = jax.nn.relu(x + y)
    scores = x.mean((1, 2)) @ weights["fc.weight"] + weights["fc.bias"]
    return -jnp.take_along_axis(jax.nn.log_softmax(scores), labels[:, None], 1).mean(), statistics


def jax_step(model: torch.nn.Module, images: Any, labels: Any) -> Callable[[], float]:
    def converted(tensor: Any) -> Any:
        order = {4: (2, 3, 1, 0), 2: (1, 0), 1: (0,)}[tensor.dim()]
        return jnp.array(tensor.detach().permute(order).numpy())

    weights = {name: converted(weight) for name, weight in model.named_parameters()}
    statistics = {name: converted(each) for name, each in model.named_buffers() if each.dim()}
    batch = jnp.array(images.permute(0, 2, 3, 1).numpy()), jnp.array(labels.int().numpy())

    def update(old: Tensors, old_statistics: Tensors, x: Any, labels: Any) -> Any:
        gradients = jax.value_and_grad(jax_loss, has_aux=True)
        (loss, new_statistics), slopes = gradients(old, old_statistics, x, labels)
        return loss, {name: old[name] - RATE * slopes[name] for name in old}, new_statistics

    compiled = jax.jit(update, donate_argnums=(0, 1))

    def step() -> float:
        nonlocal weights, statistics
        loss, weights, statistics = jax.block_until_ready(compiled(weights, statistics, *batch))
        return float(loss)

    return step


def steps(device: str) -> tuple[Callable[[], float], Callable[[], float]]:
    """PyTorch's and JAX's, from the same start. Each returns its loss."""
    torch.manual_seed(0)
    model = torchvision.models.resnet18()
    images, labels = torch.randn(BATCH), torch.randint(1000, BATCH[:1])
    theirs = jax_step(model, images, labels)
    return torch_step(model.to(device), images.to(device), labels.to(device)), theirs
