"""Removes from a test what may legitimately differ between devices, such as the order of ties."""

from typing import Any

import torch

from torch_graft._conformance.compare import spectra, trees
from torch_graft._conformance.compare.agreement import MismatchError, on_host

UNINITIALISED = {
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided")
}
RESIZING = {"resize_", "resize_as_"}
# PyTorch reads the arguments after the first on the CPU, whatever the device.
HOST_ARGUMENTS = {"tensor_split"}
# The CPU's kernel reads the wrong memory unless its last dimension is contiguous.
NEEDS_CONTIGUOUS = {"torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"}

# Beside their result, these give statistics whose dtype and size differ between the CPU and CUDA.
NORMALISATIONS = {
    *("native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update"),
    *("native_layer_norm", "native_group_norm"),
}

# Where one part of a complex product overflows, the other depends on which terms are fused, and the
# CPU's vector and scalar loops disagree. So for these, as in C, there is one complex infinity.
# With no degrees of freedom, `cov` divides by 0 an imaginary part that is only a rounding error.
PRODUCTS = {"mul", "__rmul__", "square", "ldexp", "cov"}
# A large exponent magnifies the rounding of a logarithm to many turns, and C specifies no special
# values for these. So the signs of infinite parts are open.
POWERS = {"pow", "__rpow__", "float_power"}

# These may take any of several equal values. With the names of their arguments after the first.
ORDERINGS = {
    **dict.fromkeys(["sort", "argsort", "msort", "mode", "median", "nanmedian"], ("dim",)),
    "topk": ("k", "dim", "largest", "sorted"),
    "kthvalue": ("k", "dim"),
}


def smooth(module: torch.nn.Module) -> None:
    """Replaces ReLU with GELU, since in 16 bits rounding can put a value on either side of 0."""
    for layer in module.modules():
        if getattr(layer, "activation", None) is torch.nn.functional.relu:
            vars(layer)["activation"] = torch.nn.functional.gelu


def settle(name: str, result: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Reduces a result to the part that all devices must agree on. It is computed on the CPU."""
    if name in NORMALISATIONS:  # Backward shows whether the statistics are right.
        return result[0]
    if name in PRODUCTS | POWERS and isinstance(result, torch.Tensor) and result.is_complex():
        return _settle_infinities(name, on_host(result), args).to(result.dtype).to(result.device)
    if spectra.covers(name):
        return spectra.settle(name, result, args[0])
    has_indices = name == "argsort" or not isinstance(result, torch.Tensor)
    if not (has_indices and _may_reorder(name, kwargs)):
        return result
    # Of equal values, any may be taken first, but none twice.
    given = dict(zip(ORDERINGS[name], args[1:], strict=False)) | kwargs
    dim, parts = given.get("dim", -1), trees.tensors(result)
    source, *values, indices = (
        torch.atleast_1d(each.cpu().unsqueeze(dim) if each.dim() < args[0].dim() else each.cpu())
        for each in (args[0], *parts)
    )
    if ((indices < 0) | (indices >= source.size(dim))).any():
        raise MismatchError("it gave an index that is out of range")
    values.append(source.gather(dim, indices))
    if not given.get("sorted", True):
        order = values[0].argsort(dim=dim)
        values = [each.gather(dim, order) for each in values]
    repeats = indices.sort(dim).values.diff(dim=dim).eq(0).any()
    forms = [torch.zeros(part.shape, dtype=part.dtype).to(part.device) for part in parts]
    return [each.to(parts[0].device) for each in values], bool(repeats), forms


def settle_gradients(
    name: str, gradients: dict[str, Any], args: Any, kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Any one of several tied values may get the gradient, so this gives each the sum of theirs."""
    if not _may_reorder(name, kwargs):
        return gradients
    ((label, gradient),) = gradients.items()
    groups = args[0].detach().cpu().double().flatten().unique(return_inverse=True)[1]
    sums = torch.zeros(len(groups), dtype=torch.float64)
    sums.index_add_(0, groups, gradient.cpu().double().flatten())
    return {label: sums[groups].view(gradient.shape).to(gradient.dtype).to(gradient.device)}


def writes_an_element_twice(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """If so, any of the writes may win. The arguments are the dispatcher's, on the CPU."""
    name = name.strip("_").removeprefix("unsafe_").removesuffix("_impl")
    if name not in ("index_put", "put", "index_copy", "scatter") or "reduce" in kwargs:
        return False
    places = torch.arange(args[0].numel()).view(args[0].shape)
    if name == "index_copy":
        written = places.index_select(args[1], args[2])
    elif name == "scatter" and isinstance(args[3], torch.Tensor):
        written = places.gather(args[1], args[2].long())
    elif name == "scatter" or any(args[3:4]):  # It writes one number, or accumulates.
        return False
    else:
        written = places.take(args[1]) if name == "put" else torch.ops.aten.index(places, args[1])
    return bool(written.unique().numel() < written.numel())


def _settle_infinities(name: str, values: torch.Tensor, args: Any) -> torch.Tensor:
    exponent = args[1] if name in ("pow", "float_power") else None
    if name in PRODUCTS or (not isinstance(exponent, torch.Tensor) and exponent == 2):
        return values.masked_fill(values.isinf(), torch.inf)
    real, imag = (part.masked_fill(part.isinf(), torch.inf) for part in (values.real, values.imag))
    return torch.complex(real, imag)


def _may_reorder(name: str, kwargs: dict[str, Any]) -> bool:
    return name in ORDERINGS and not kwargs.get("stable")
