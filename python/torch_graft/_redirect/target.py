"""The device that stands in for CUDA, and the translation of CUDA's names into its own."""

import re
import sys
from typing import Any

import torch

from torch_graft import _torch
from torch_graft._errors import GraftError

_CUDA = re.compile(r"cuda(:\d+)?")

# These modules only count the devices, as for `torchrun --nproc-per-node gpu`.
_LAUNCHERS = ("torch.distributed.run",)

# Dynamo and TorchScript know PyTorch's functions by their identity.
_TABLES_OF_BUILTINS = (_torch.TRACE_RULES, "torch.jit")
_COMPILER_AND_CALLERS = (_torch.DYNAMO_PACKAGE, "torch.nn.modules.module")


class Target:
    def __init__(self, name: str, collective_backend: str | None) -> None:
        self.name = name
        self.collective_backend = collective_backend
        self.module: Any = getattr(torch, name, None)
        if self.module is None:
            raise GraftError(f"{name} cannot stand in for CUDA, as there is no module torch.{name}")
        home = self.module.__name__.partition(".")[0]
        self._insiders = {"torch", "torch_graft", "torchgen", "functorch", "triton", home}

    def is_outsider_asking(self) -> bool:
        """Whether the caller's caller is code that should believe in CUDA."""
        return self.is_outsider(sys._getframe(2).f_globals.get("__name__"))

    def is_outsider_looking_up(self, name: str) -> bool:
        """The same for a member of a module, which Dynamo looks up on the program's behalf.

        Its guards do that again from C, under whichever frame calls the compiled code, and must
        find the same object. So PyTorch gets the truth only where its own code asks for the name.
        """
        frame = sys._getframe(2)
        module, names = frame.f_globals.get("__name__"), frame.f_code.co_names
        if self.is_outsider(module):
            return True
        if name in names or str(module).startswith(_TABLES_OF_BUILTINS):
            return False
        return "getattr" not in names or str(module).startswith(_COMPILER_AND_CALLERS)

    def is_outsider(self, module: object) -> bool:
        return module in _LAUNCHERS or str(module).partition(".")[0] not in self._insiders

    def device(self, given: Any) -> Any:
        """Ours in place of a string or torch.device that means CUDA. Anything else is returned."""
        if isinstance(given, torch.device) and str(given).startswith("cuda"):
            return torch.device(self.device(str(given)))
        if isinstance(given, str) and _CUDA.fullmatch(given):
            return "cpu" if self.name == "cpu" else self.name + given.removeprefix("cuda")
        return given

    def placement(self, given: Any) -> Any:
        """As `device`, where a bare index means CUDA too."""
        return self.device(f"cuda:{given}" if type(given) is int and given >= 0 else given)

    def backend(self, given: Any) -> Any:
        """For "nccl" and for lists such as "cpu:gloo,cuda:nccl"."""
        if not isinstance(given, str) or not re.search("nccl|cuda:", given.lower()):
            return given
        given = given.lower()
        if "nccl" in given:
            if not self.collective_backend:
                raise GraftError(
                    f"'nccl' cannot be redirected: the description of {self.name} names no "
                    "collective backend"
                )
            given = given.replace("nccl", self.collective_backend)
        # The CPU, as the target, would be listed twice.
        pairs = given.replace("cuda:", f"{self.name}:").split(",")
        return ",".join({pair.partition(":")[0]: pair for pair in pairs}.values())
