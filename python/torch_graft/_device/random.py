"""The devices' generators. None of this opens a device."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from torch_graft._device._state import DeviceLike, backend, index_of, plugin

# Until a plugin that probes late has counted its devices, there may be more than those.
_generators: tuple[torch.Generator, ...] = tuple(torch.ops.graft.default_generators())


class _OfEachDevice(Sequence[torch.Generator]):
    def __len__(self) -> int:
        return plugin.device_count()

    def __getitem__(self, index: Any) -> Any:
        return _generators[: len(self)][index]


default_generators = _generators if backend.is_probed() else _OfEachDevice()


def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    return default_generators[index_of(device)].get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    return [generator.get_state() for generator in default_generators]


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    default_generators[index_of(device)].set_state(new_state)


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    default_generators[index_of(None)].manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in _generators:
        generator.manual_seed(int(seed))


def seed() -> None:
    default_generators[index_of(None)].seed()


def seed_all() -> None:
    manual_seed_all(_generators[0].seed())


def initial_seed() -> int:
    return default_generators[index_of(None)].initial_seed()
