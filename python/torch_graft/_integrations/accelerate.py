"""Accelerate, which finds the device, but would let each process of a launch train alone.

Retired once it takes the backend from torch.distributed.get_default_backend_for_device, and has a
DistributedType for accelerators that it does not list.
"""

import os
from typing import Any

import torch

from torch_graft._distributed.groups import BACKEND
from torch_graft._errors import GraftError
from torch_graft._integrations.changes import Changes, require


def make_distributed(accelerate: Any, changes: Changes) -> None:
    # In a launch, the check must outlast a failure of the rest, which is when it is needed most.
    _refuse_lone_ranks(accelerate, Changes(changes.device) if _world_size() > 1 else changes)
    if accelerate.utils.get_distributed_backend(changes.device):
        return changes.undo()
    _add_backend(accelerate.utils, changes)
    _give_ranks_devices(accelerate, changes)
    _let_ranks_share_devices(accelerate, changes)
    _refuse_lone_launches(accelerate.utils, changes)


def _world_size() -> int:
    size = os.environ.get("WORLD_SIZE", "").strip()
    return int(size) if size.isdecimal() else 1


def _refuse_lone_ranks(accelerate: Any, changes: Changes) -> None:
    @changes.wrap(accelerate.PartialState, "__init__")
    def start(original: Any, state: Any, *args: Any, **keywords: Any) -> None:
        original(state, *args, **keywords)
        if _world_size() > 1 and not state.use_distributed:
            cure = (
                "`graft doctor` says whether Graft knows this version of Accelerate"
                if "LOCAL_RANK" in os.environ
                else "set LOCAL_RANK, as torchrun does, or unset WORLD_SIZE"
            )
            raise GraftError(
                f"WORLD_SIZE is {_world_size()}, but Accelerate is not distributed on "
                f"{changes.device}, so each process would train alone; {cure}"
            )


def _add_backend(utils: Any, changes: Changes) -> None:
    """Accelerate then looks up the type MULTI_<DEVICE>, which we map to MULTI_GPU."""
    changes.add(require(utils.constants, "TORCH_DISTRIBUTED_BACKENDS"), changes.device, BACKEND)
    several = utils.DistributedType.MULTI_GPU

    @changes.wrap(utils.DistributedType, "_missing_")
    def look_up(original: Any, cls: type, value: object) -> Any:
        return several if value == f"MULTI_{changes.device.upper()}" else original(cls, value)


def _give_ranks_devices(accelerate: Any, changes: Changes) -> None:
    several = accelerate.DistributedType.MULTI_GPU

    @changes.wrap(accelerate.PartialState, "set_device")
    def set_device(original: Any, state: Any) -> None:
        # ACCELERATE_TORCH_DEVICE may have chosen already, but a bare name leaves the index open.
        is_open = state.device in (None, torch.device(changes.device))
        if is_open and state.distributed_type == several:
            index = state.local_process_index % torch.accelerator.device_count()
            state.device = torch.device(changes.device, index)
            torch.accelerator.set_device_index(index)
        else:
            original(state)


def _let_ranks_share_devices(accelerate: Any, changes: Changes) -> None:
    """Accelerate uses the local rank as the device index, but a rank may see only one device."""

    def has_other_index(state: Any) -> bool:
        is_ours = state.use_distributed and state.device.type == changes.device
        return bool(is_ours and state.device.index != state.local_process_index)

    @changes.wrap(accelerate.PartialState, "wait_for_everyone")
    def wait(original: Any, state: Any) -> None:
        if has_other_index(state):
            torch.distributed.barrier(device_ids=[state.device.index])
        else:
            original(state)

    require(accelerate.Accelerator, "verify_device_map")
    patch_environment = require(accelerate.utils, "patch_environment")

    @changes.wrap(accelerate.Accelerator, "prepare_model", "model")
    def prepare(original: Any, accelerator: Any, model: Any, *args: Any, **keywords: Any) -> Any:
        if not has_other_index(accelerator) or accelerator.verify_device_map(model):
            return original(accelerator, model, *args, **keywords)
        with patch_environment(accelerate_bypass_device_map="true"):  # DDP then gets no index.
            return original(accelerator, model, *args, **keywords)


def _refuse_lone_launches(utils: Any, changes: Changes) -> None:
    @changes.wrap(utils, "prepare_simple_launcher_cmd_env", "args")
    def prepare_one_process(original: Any, args: Any) -> Any:
        if (args.num_processes or 1) > 1 and not (args.cpu or args.use_cpu):
            raise GraftError(
                f"{args.num_processes} processes were asked for, but Accelerate would start one on "
                f"{changes.device}; add --multi_gpu, with which they may share a device"
            )
        return original(args)
