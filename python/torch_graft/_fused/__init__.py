"""What PyTorch's fused attention, RMSNorm, recurrent and int4 ops need besides kernels or formulas.

runtime/router/fused_ops.h says when PyTorch calls these ops. _decompositions.py registers them.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch_graft._fused import attention, int4, recurrent, rms_norm

OVERRIDEABLE_BACKWARD = "_scaled_dot_product_fused_attention_overrideable_backward"

DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_fused_attention_overrideable": attention.forward,
    OVERRIDEABLE_BACKWARD: attention.backward,
    "_scaled_dot_product_cudnn_attention": attention.cudnn,
    "_scaled_dot_product_cudnn_attention_backward": attention.cudnn_backward,
    "_scaled_dot_product_efficient_attention": attention.efficient,
    "_scaled_dot_product_efficient_attention_backward": attention.efficient_backward,
    "_fused_rms_norm_backward": rms_norm.backward,
    "_convert_weight_to_int4pack": int4.pack,
    "_weight_int4pack_mm": int4.multiply,
}

# The bridge calls these above autograd.
AUTOGRAD_KERNELS: dict[str, Callable[..., Any]] = {
    OVERRIDEABLE_BACKWARD: attention.differentiable_backward,
    **{
        f"{name}.input": functools.partial(recurrent.run, name)
        for name in ("gru", "lstm", "rnn_relu", "rnn_tanh")
    },
}

# For a PyTorch that lacks them.
SHAPE_FUNCTIONS: dict[str, Callable[..., Any]] = {OVERRIDEABLE_BACKWARD: attention.backward_shapes}


def may_stay_whole(name: str) -> bool:
    """Whether PyTorch stops decomposing the op once the device has a kernel for it."""
    name = name.removeprefix("aten::")
    return name == "_fused_rms_norm" or name in AUTOGRAD_KERNELS
