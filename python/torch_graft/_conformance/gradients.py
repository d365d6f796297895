"""Backward from the same arbitrary gradients on every side."""

from typing import Any

import torch

from torch_graft._conformance.compare import trees
from torch_graft._conformance.compare.placement import Placement


def gradients(outputs: Any, inputs: dict[str, Any], place: Placement) -> dict[str, Any]:
    """The gradients of the inputs that require one. Raises if no output depends on them."""
    sources = {
        f"the gradient of {name}": leaf
        for name, leaf in trees.leaves(inputs)
        if isinstance(leaf, torch.Tensor) and leaf.requires_grad
    }
    sinks = [output for output in trees.tensors(outputs) if output.requires_grad]
    if not sources or not sinks:
        raise ValueError("no result has a gradient")
    generator = torch.Generator().manual_seed(0)
    seeds = [place(_seed_for(sink, generator)) for sink in sinks]
    found = torch.autograd.grad(sinks, list(sources.values()), seeds, allow_unused=True)
    return dict(zip(sources, found, strict=True))


def _seed_for(sink: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    # Sixteenths are exact in every dtype, so the side in double precision gets the same numbers.
    parts = torch.randint(-32, 33, (*sink.shape, 2), generator=generator) / 16
    return (torch.view_as_complex(parts) if sink.is_complex() else parts[..., 0].clone()).to(
        sink.dtype
    )
