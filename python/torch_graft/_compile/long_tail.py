"""The ops that are decomposed on a device with programs, and the bridge's way to ask for that."""

from typing import Any

import torch

from torch_graft import _runtime, _torch

# Their parts have to be exact, and no slower once fused. torch.compile takes them all apart. A
# single call is decomposed only if it would fall back, and its decomposition has to refuse all
# that the CPU's kernel refuses and the op's shape function does not.
OPS = (
    "_native_batch_norm_legit_functional",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    "binary_cross_entropy_with_logits",
    "constant_pad_nd",
    "isinf",
    "logsumexp",
    "rsub",
    "stack",
)

_library: Any = None


def serve_bridge() -> None:
    global _library
    key = _torch.DispatchKey.CPU
    # Not a torch.library.Library, which would be gone before the last exit handler ran.
    _library = _torch.dispatch_library("IMPL", "graft_decompositions", "", __file__, 0)
    _library.impl("find_graph", key, _runtime.untraced(_find_graph), False)
    with _torch.DisableTorchFunction():
        list_ops = _torch.caller_by_key(torch.ops.graft_decompositions.list_ops.default)
        list_ops(key, [f"aten::{op}" for op in OPS])


def _find_graph(name: str, args: tuple[Any, ...]) -> Any:
    from torch_graft._compile import eager

    return eager.find_graph(name, args)
