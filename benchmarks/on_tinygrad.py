"""The same work in tinygrad, on the same OpenCL device: under its JIT, with no kernel search."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from side_by_side import Call
from torch import nn

os.environ["DEV"] = "CL"
from tinygrad import Device, Tensor, TinyJit

wait = Device["CL"].synchronize
_name = Device["CL"].device_name
if _name not in torch.get_device_module().get_device_name():
    raise SystemExit(f"tinygrad chose {_name}, which is not the device of `ocl`")


def from_torch(tensor: torch.Tensor) -> Any:
    values = tensor.detach().contiguous()
    return Tensor((values if values.is_floating_point() else values.int()).numpy()).realize()


def to_torch(tensors: Sequence[Any]) -> list[torch.Tensor]:
    return [torch.tensor(tensor.numpy()) for tensor in tensors]


def jitted(op: Callable[..., Sequence[Any]], inputs: Sequence[torch.Tensor]) -> Call:
    def run(*arguments: Any) -> list[Any]:
        results = [result.contiguous() for result in op(*arguments)]
        Tensor.realize(*results)
        return results

    replayed, moved = TinyJit(run), [from_torch(tensor) for tensor in inputs]
    return lambda: replayed(*moved)


class Model:
    """A copy of one of these benchmarks' PyTorch models. Batch norm keeps no running statistics."""

    def __init__(self, original: nn.Module) -> None:
        self.original = original
        tensors = [*original.parameters(), *original.buffers()]
        self.copies: Any = {tensor: from_torch(tensor) for tensor in tensors if tensor.dim()}

    def __call__(self, x: Any) -> Any:
        return self.run(self.original, x)

    def run(self, layer: Any, x: Any) -> Any:
        weight, bias = (self.copies.get(getattr(layer, name, None)) for name in ("weight", "bias"))
        match type(layer).__name__:
            case "Conv2d":
                return x.conv2d(weight, bias, stride=layer.stride, padding=layer.padding)
            case "BatchNorm2d":
                mean, variance = self.copies[layer.running_mean], self.copies[layer.running_var]
                if layer.training:
                    mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3), correction=0)
                return x.batchnorm(weight, bias, mean, (variance + layer.eps).rsqrt())
            case "MaxPool2d":
                return x.max_pool2d(layer.kernel_size, layer.stride, padding=layer.padding)
            case "AdaptiveAvgPool2d":
                return x.mean((2, 3), keepdim=True)
            case "Flatten":
                return x.flatten(1)
            case "ReLU":
                return x.relu()
            case "GELU":
                return x * 0.5 * (1 + (x * 0.5**0.5).erf())
            case "Linear":
                return x.linear(weight.T, bias)
            case "LayerNorm":
                return x.layernorm(eps=layer.eps) * weight + bias
            case "Embedding":
                return weight[x]
            case "ResNetBasicLayer":
                return (self.run(layer.layer, x) + self.run(layer.shortcut, x)).relu()
            case "Block":
                mixed = self.run(layer.mix, self.run(layer.norm, x))
                heads = mixed.reshape(*x.shape[:2], 3, 4, -1).permute(2, 0, 3, 1, 4)
                attended = heads[0].scaled_dot_product_attention(heads[1], heads[2], is_causal=True)
                x = x + self.run(layer.merge, attended.transpose(1, 2).flatten(2))
                return x + self.run(layer.feed, x)
        for child in layer.children():
            x = self.run(child, x)
        return x


def inference(original: nn.Module, inputs: torch.Tensor) -> Call:
    model = Model(original)
    return jitted(lambda x: [model(x)], [inputs])


def training(original: nn.Module, inputs: torch.Tensor, labels: torch.Tensor, rate: float) -> Call:
    """A step of SGD, which gives the loss and the first weight's gradient."""
    model = Model(original)
    weights = [model.copies[parameter] for parameter in original.parameters()]

    def step(x: Any, y: Any) -> list[Any]:
        loss = model(x).flatten(0, -2).sparse_categorical_crossentropy(y.flatten())
        loss, *gradients = [each.contiguous() for each in (loss, *loss.gradient(*weights))]
        Tensor.realize(loss, *gradients)
        Tensor.realize(*(w.assign(w - rate * g) for w, g in zip(weights, gradients, strict=True)))
        return [loss, gradients[0]]

    return jitted(step, [inputs, labels])
