"""Sentence Transformers, whose models would stay on the CPU.

Retired once `get_device_name` and `start_multi_process_pool` ask torch.accelerator.
"""

import os
from typing import Any

import torch

from torch_graft._integrations.changes import Changes, require


def offer_device(library: Any, changes: Changes) -> None:
    if require(library.util, "get_device_name")().partition(":")[0] == changes.device:
        return

    @changes.wrap(library.util, "get_device_name")
    def get_device_name(_: Any) -> str:
        if rank := os.environ.get("LOCAL_RANK", "").strip():
            return f"{changes.device}:{max(int(rank), 0) % torch.accelerator.device_count()}"
        return f"{changes.device}:{torch.accelerator.current_device_index()}"

    def start_pool(original: Any, model: Any, target_devices: Any = None) -> Any:
        if target_devices is None:
            indices = range(torch.accelerator.device_count())
            target_devices = [f"{changes.device}:{index}" for index in indices]
        return original(model, target_devices)

    for model in (library.SentenceTransformer, library.CrossEncoder, library.SparseEncoder):
        changes.wrap(model, "start_multi_process_pool", "target_devices")(start_pool)
