"""PyTorch's databases of ops, modules and optimizers, by name. They take seconds to import."""

import sys
from typing import Any

import torch

# The import forbids setting flags such as torch.backends.cudnn.benchmark, unless that is undone.
with getattr(torch.backends, "__allow_nonbracketed_mutation")():
    from torch.testing._internal import common_methods_invocations as _ops
    from torch.testing._internal.common_modules import module_db
    from torch.testing._internal.common_optimizers import optim_db
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo


def name_of(entry: Any) -> str:
    """Such as "add", "div.floor_rounding", "nn.Linear" and "optim.Adam"."""
    if hasattr(entry, "optim_cls"):
        return f"optim.{entry.name}"
    return f"{entry.name}.{getattr(entry, 'variant_test_name', '')}".rstrip(".")


OPS: dict[str, Any] = {name_of(entry): entry for entry in _ops.op_db}
MODULES: dict[str, Any] = {name_of(entry): entry for entry in module_db}
OPTIMIZERS: dict[str, Any] = {name_of(entry): entry for entry in optim_db}


def names() -> set[str]:
    return {*OPS, *MODULES, *OPTIMIZERS}


def is_elementwise(op: Any) -> bool:
    return isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo)


def unpin_seeds() -> None:
    """The database reseeds around each random op, which would hide that it is random."""
    for module in list(sys.modules.values()):
        is_database = getattr(module, "__name__", "").startswith("torch.testing._internal.")
        if is_database and "wrapper_set_seed" in vars(module):
            vars(module)["wrapper_set_seed"] = lambda op, *args, **kwargs: op(*args, **kwargs)
