"""PyTorch's databases of ops, modules and optimizers, by name. They take seconds to import."""

import sys
from typing import Any

from torch_graft import _torch

# Elementwise, though the database does not say so of all.
ACTIVATIONS = {
    f"nn.functional.{name}"
    for name in ("gelu", "hardswish", "leaky_relu", "logsigmoid", "mish", "silu", "softplus")
}


def name_of(entry: Any) -> str:
    """Such as "add", "div.floor_rounding", "nn.Linear" and "optim.Adam"."""
    if hasattr(entry, "optim_cls"):
        return f"optim.{entry.name}"
    return f"{entry.name}.{getattr(entry, 'variant_test_name', '')}".rstrip(".")


# The import forbids setting flags such as torch.backends.cudnn.benchmark, unless that is undone.
with _torch.allow_setting_flags():
    OPS: dict[str, Any] = {name_of(entry): entry for entry in _torch.op_db}
    MODULES: dict[str, Any] = {name_of(entry): entry for entry in _torch.module_db}
    OPTIMIZERS: dict[str, Any] = {name_of(entry): entry for entry in _torch.optim_db}


def names() -> set[str]:
    return {*OPS, *MODULES, *OPTIMIZERS}


def is_elementwise(op: Any) -> bool:
    is_ufunc = isinstance(op, _torch.UnaryUfuncInfo | _torch.BinaryUfuncInfo)
    return is_ufunc or op.name in ACTIVATIONS


def unpin_seeds() -> None:
    """The database reseeds around each random op, which would hide that it is random."""
    for module in list(sys.modules.values()):
        is_database = getattr(module, "__name__", "").startswith(f"{_torch.TEST_PACKAGE}.")
        if is_database and _torch.SEED_WRAPPER in vars(module):
            vars(module)[_torch.SEED_WRAPPER] = lambda op, *args, **kwargs: op(*args, **kwargs)
