"""Transformers. Retired once it takes its devices from torch.accelerator, and not from lists."""

import contextlib
import inspect
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch

from torch_graft._distributed.groups import BACKEND
from torch_graft._integrations.changes import Changes, require


def turn_off_hub_kernels(_: Any, changes: Changes) -> None:
    """Hub kernels are on by default, and make model.train() raise on an unlisted device."""
    changes.add(os.environ, "USE_HUB_KERNELS", "0")


def report_bfloat16(utils: Any, changes: Changes) -> None:
    @changes.wrap(utils, "is_torch_bf16_gpu_available")
    def has_bfloat16(_: Any) -> bool:
        return bool(torch.get_device_module(changes.device).is_bf16_supported())


def add_backend(utils: Any, changes: Changes) -> None:
    """For `from_pretrained` with tensor parallelism, which starts the process group itself."""
    changes.add(require(utils, "DISTRIBUTED_BACKEND_MAP"), changes.device, BACKEND)


def train_on_device(training_args: Any, changes: Changes) -> None:
    """In a single process the Trainer overrides Accelerate's choice of device. Undo that."""
    require(training_args.TrainingArguments, "n_gpu")

    @changes.wrap(training_args.TrainingArguments, "_setup_devices")
    def set_up(original: Any, arguments: Any) -> Any:
        device = original(arguments)
        state = arguments.distributed_state
        if arguments.use_cpu or state is None or state.device.type != changes.device:
            return device
        arguments._n_gpu = 1  # More would mean nn.DataParallel, and a larger batch.
        if state.device.index is not None:
            torch.accelerator.set_device_index(state.device.index)
        return torch.device(changes.device, torch.accelerator.current_device_index())


def checkpoint_generators(trainer: Any, changes: Changes) -> None:
    module = torch.get_device_module(changes.device)

    def file_in(folder: str, run: Any) -> Path:
        return Path(folder, f"{changes.device}_rng_state_{run.args.process_index}.pth")

    @changes.wrap(trainer.Trainer, "_save_rng_state", "output_dir")
    def save(original: Any, run: Any, output_dir: str) -> None:
        original(run, output_dir)
        if run.args.device.type == changes.device:
            torch.save(module.get_rng_state_all(), file_in(output_dir, run))

    @changes.wrap(trainer.Trainer, "_load_rng_state", "checkpoint")
    def load(original: Any, run: Any, checkpoint: str | None) -> None:
        original(run, checkpoint)
        if checkpoint is not None and file_in(checkpoint, run).is_file():
            states = torch.load(file_in(checkpoint, run), weights_only=True)
            module.set_rng_state_all(states[: module.device_count()])


def place_pipelines(base: Any, changes: Changes) -> None:
    """A pipeline takes an index to mean the CPU unless it finds a device that it lists."""
    signature = inspect.signature(require(base.Pipeline, "__init__", "model", "device"))

    def is_index(device: object) -> bool:
        return isinstance(device, int) and device >= 0

    @changes.wrap(base.Pipeline, "__init__")
    def start(original: Any, pipeline: Any, *args: Any, **keywords: Any) -> None:
        call = signature.bind(pipeline, *args, **keywords)
        device = call.arguments.get("device")
        device_map = getattr(call.arguments["model"], "hf_device_map", None)
        if device_map is None and (device is None or is_index(device)):
            call.arguments["device"] = torch.device(changes.device, device or 0)
        original(*call.args, **call.kwargs)
        if device_map and is_index(first := next(iter(device_map.values()))):
            pipeline.device = torch.device(changes.device, first)

    @changes.wrap(base.Pipeline, "device_placement")
    @contextlib.contextmanager
    def make_current(original: Any, pipeline: Any) -> Iterator[None]:
        device = pipeline.device if pipeline.device.type == changes.device else None
        with original(pipeline), torch.get_device_module(changes.device).device(device):
            yield


def offload_caches(cache_utils: Any, changes: Changes) -> None:
    """`update` orders its copies by CUDA's streams. Here they go in the current stream."""
    cache_type = cache_utils.Cache
    update = require(cache_type, "update", "key_states", "value_states", "layer_idx")
    if "cuda" not in inspect.unwrap(update).__code__.co_names:
        return
    for name in ("prefetch", "offload"):
        require(cache_type, name, "layer_idx", "only_non_sliding")
    device = changes.device  # Dynamo traces the wrapper, and cannot take `changes` in its closure.

    @changes.wrap(cache_type, "update")
    def update_layer(
        original: Any,
        cache: Any,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *args: Any,
        **keywords: Any,
    ) -> Any:
        if not getattr(cache, "offloading", False) or key_states.device.type != device:
            return original(cache, key_states, value_states, layer_idx, *args, **keywords)
        cache.prefetch_stream = torch.accelerator.current_stream(key_states.device)
        if layer_idx < len(cache.layers):  # A lone layer has no other to fetch it.
            cache.prefetch(layer_idx, cache.only_non_sliding)
        cache.offloading = False
        try:
            states = original(cache, key_states, value_states, layer_idx, *args, **keywords)
        finally:
            cache.offloading = True
        cache.prefetch(layer_idx + 1, cache.only_non_sliding)
        cache.offload(layer_idx, cache.only_non_sliding)
        return states


def batch_continuously(batching: Any, changes: Changes) -> None:
    """For `generate_batch`, which would race, and size its cache by the host's memory."""
    module = torch.get_device_module(changes.device)
    utils = require(batching, "utils")

    @changes.wrap(utils, "create_device_stream", "device")
    def choose_stream(original: Any, device: torch.device) -> Any:
        """Inputs are written on the default stream, which its own stream does not wait for."""
        return module.default_stream(device) if device.type == changes.device else original(device)

    sizing = ContextVar[torch.device | None]("sizing", default=None)

    @changes.wrap(batching.ContinuousBatchingManager, "_get_batch_processor")
    def make_processor(original: Any, manager: Any) -> Any:
        token = sizing.set(manager.model.device)
        try:
            return original(manager)
        finally:
            sizing.reset(token)

    @changes.wrap(utils, "get_device_and_memory_breakdown")
    def measure_memory(original: Any) -> Any:
        device = sizing.get()
        if device is None or device.type != changes.device:
            return original()
        module.empty_cache()
        free, total = module.mem_get_info(device)
        return device, total, module.memory_reserved(device), total - free


def compile_decoding(generation: Any, changes: Changes) -> None:
    """With a static cache, `generate` compiles the model, but only on the devices of its list."""

    @changes.wrap(generation.GenerationMixin, "_valid_auto_compile_criteria", "model_kwargs")
    def may_compile(
        original: Any, model: Any, model_kwargs: dict[str, Any], *args: Any, **keywords: Any
    ) -> Any:
        # An offloaded cache enters a stream, and such a graph would run op by op anyway.
        offloads = any(getattr(value, "offloading", False) for value in model_kwargs.values())
        if model.device.type == changes.device and not offloads:
            model = _OnListedDevice(model)
        return original(model, model_kwargs, *args, **keywords)


class _OnListedDevice:
    """Wraps a model so that it passes the check of its device, and is otherwise unchanged."""

    device = torch.device("xpu")

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)
