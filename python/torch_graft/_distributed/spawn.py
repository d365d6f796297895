"""One process for each chip."""

import functools
import math
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from torch_graft import plugins
from torch_graft._distributed import processes
from torch_graft._startup import activation, discovery

_Result = TypeVar("_Result")

LOOPBACK = "127.0.0.1"


class _Selection(NamedTuple):
    """What another process needs to choose the same device."""

    choice: str
    settings: plugins.DevicePlugin | None


def spawn(
    fn: Callable[..., _Result], args: Sequence[Any] = (), nprocs: int | None = None
) -> list[_Result]:
    """Call fn(index, *args) in a new process for each chip, or in `nprocs`, and return the results.

    Each has the selected device, configured, and torchrun's variables. The first exception of any
    is raised here, and the others are then ended.
    """
    import torch.distributed as dist

    from torch_graft._compat import sharing

    settings = plugins.default()
    count = settings.physical_chip_count() if nprocs is None else nprocs
    if count < 1:
        raise ValueError(f"there would be {count} processes, but there must be at least 1")
    store = dist.TCPStore(LOOPBACK, 0, is_master=True, wait_for_workers=False)
    meeting = {"MASTER_ADDR": LOOPBACK, "MASTER_PORT": str(store.port)}
    meeting["TORCHELASTIC_USE_AGENT_STORE"] = "True"  # So rank 0 joins this store.
    runs = [
        functools.partial(_run, _selection(), sharing.dumps((fn, tuple(args))))
        for _ in range(count)
    ]
    tasks = [
        processes.Task(run, meeting | processes.rank_variables(rank, count))
        for rank, run in enumerate(runs)
    ]
    return processes.run_all(tasks, math.inf)


def _selection() -> _Selection:
    plugin = activation.active
    assert plugin
    if settings := plugin.starter.settings() if plugin.starter else plugin.settings:
        return _Selection(plugin.name, settings)
    return _Selection(activation.selection_of(plugin), None)


def _select(selection: _Selection) -> Any:
    """Returns the device's module."""
    if selection.settings:
        discovery.registered[selection.choice] = selection.settings
    activation.activate_by_hand(selection.choice)
    assert activation.active
    activation.active.backend.start()
    import torch

    return torch.get_device_module()


def _run(selection: _Selection, call: bytes, _: Path) -> bytes:
    index, module = int(os.environ["LOCAL_RANK"]), _select(selection)
    module.set_device(index % module.device_count())
    function, args = pickle.loads(call)  # Only now, as it may hold tensors.
    return pickle.dumps(function(index, *args))
