"""PyTorch's databases of ops, modules and optimizers, by name. They take seconds to import."""

from typing import Any

from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db


def name_of(entry: Any) -> str:
    """Such as "add", "div.floor_rounding", "nn.Linear" and "optim.Adam"."""
    if hasattr(entry, "optim_cls"):
        return f"optim.{entry.name}"
    return f"{entry.name}.{getattr(entry, 'variant_test_name', '')}".rstrip(".")


OPS: dict[str, Any] = {name_of(entry): entry for entry in op_db}
MODULES: dict[str, Any] = {name_of(entry): entry for entry in module_db}
OPTIMIZERS: dict[str, Any] = {name_of(entry): entry for entry in optim_db}


def names() -> set[str]:
    return {*OPS, *MODULES, *OPTIMIZERS}
