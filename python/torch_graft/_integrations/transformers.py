"""Transformers. Retired once it takes its devices from torch.accelerator, and not from lists."""

import os
from typing import Any

from torch_graft._integrations.changes import Changes


def turn_off_hub_kernels(_: Any, changes: Changes) -> None:
    """They are on by default, and make model.train() raise on a device that they do not list."""
    if "USE_HUB_KERNELS" not in os.environ:
        os.environ["USE_HUB_KERNELS"] = "0"
        changes.record(lambda: os.environ.pop("USE_HUB_KERNELS", None))
