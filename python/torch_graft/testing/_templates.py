"""Makes PyTorch's device-generic tests run on the selected device, as its description says."""

import functools
import gc
import inspect
import unittest
from collections.abc import Callable
from typing import Any

import torch

from torch_graft import _torch
from torch_graft._compat import patches
from torch_graft._conformance.description import DTYPES
from torch_graft.testing import _selection
from torch_graft.testing._cases import Case


@functools.cache
def install() -> None:
    """Each patch calls the original while no device is selected."""
    patches.mend_template_filter()
    patches.when_imported(_torch.TEMPLATES, _patch)


def _patch(templates: Any) -> None:
    def replace(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if not _selection.is_selected():
                return original(*args, **kwargs)
            return replacement(original, *args, **kwargs)

        setattr(owner, name, patched)

    replace(templates, "get_desired_device_type_test_bases", functools.partial(_bases, templates))
    replace(templates, "get_all_device_types", _all_device_types)
    replace(templates, _torch.HAS_MEMORY, _has_sufficient_memory)
    replace(templates.ops, _torch.PARAMETRIZE, _parametrize_ops)


def _bases(templates: Any, original: Any, *args: Any, **kwargs: Any) -> list[type]:
    """The selected device's, unless `only_for`, `except_for` or their variables exclude it."""
    ours, theirs = _make_base(templates), templates.device_type_test_bases
    templates.device_type_test_bases = [ours]
    try:
        return [ours] if ours in original(*args, **kwargs) else []
    finally:
        templates.device_type_test_bases = theirs


def _make_base(templates: Any) -> type:
    selection = _selection.current()
    description = selection.description
    devices = [str(device) for device in selection.devices]

    class DescribedTestBase(_upstream_base(templates, selection.name)):  # type: ignore[misc]
        device_type = selection.name
        primary_device = devices[0]

        @classmethod
        def get_primary_device(cls) -> str:
            return devices[0]

        @classmethod
        def get_all_devices(cls) -> list[str]:
            return list(devices)

        @classmethod
        def distributed_backend(cls) -> str:
            if not description.collective_backend:
                raise unittest.SkipTest(selection.no_backend("collective"))
            return description.collective_backend

        @classmethod
        def instantiate_test(cls, name: str, test: Any, *, generic_cls: Any = None) -> None:
            earlier = len(vars(cls))
            super().instantiate_test(name, test, generic_cls=generic_cls)
            for variant, method in list(vars(cls).items())[earlier:]:
                if variant.startswith(name):
                    signature = inspect.signature(method, follow_wrapped=False)
                    parameters = signature.parameters["param_kwargs"].default
                    case = Case.of(description, f"{cls.__name__}.{variant}", parameters)
                    setattr(cls, variant, _apply(case, method))

    def capabilities(cls: Any) -> dict[str, Callable[[], bool]]:
        groups = (templates.Capability.dtype, templates.Capability.attention)
        names = [v for group in groups for k, v in vars(group).items() if k[0] != "_"]
        inherited = getattr(super(DescribedTestBase, cls), _torch.CAPABILITIES)()
        answers = dict.fromkeys(names, lambda: False) | inherited
        answers["dtype.bf16"] = lambda: torch.bfloat16 in description.dtypes
        answers["dtype.fp8"] = lambda: torch.float8_e4m3fn in description.dtypes
        return dict(answers)

    setattr(DescribedTestBase, _torch.CAPABILITIES, classmethod(capabilities))
    return DescribedTestBase


def _upstream_base(templates: Any, name: str) -> Any:
    if name == _torch.slot_name():
        return templates.PrivateUse1TestBase
    known = [*templates.device_type_test_bases, templates.MPSTestBase, templates.XPUTestBase]
    return next((base for base in known if base.device_type == name), templates.DeviceTypeTestBase)


def _apply(case: Case, method: Any) -> Any:
    if case.description.tolerances:
        method = _with_tolerances(case, method)
    if reason := case.skip_reason():
        method = unittest.skip(reason)(method)
    elif case.expected_failure_reason():
        method = unittest.expectedFailure(method)
    method.graft_case = case
    return method


def _with_tolerances(case: Case, method: Any) -> Any:
    @functools.wraps(method)
    def tolerant(self: unittest.TestCase) -> Any:
        with case.tolerances():
            return method(self)

    return tolerant


def _parametrize_ops(original: Any, decorator: Any, *args: Any, **kwargs: Any) -> Any:
    """Narrow each OpInfo's dtypes, from which @ops chooses and which tests also consult."""
    description = _selection.current().description
    for op in decorator.op_list:
        supported = op.supported_dtypes(description.device)
        lacking = set(DTYPES.values()) - description.dtypes_for(op.full_name)
        if lacking.intersection(supported):
            op.dtypesIf = {**op.dtypesIf, description.device: set(supported) - lacking}
    return original(decorator, *args, **kwargs)


def _all_device_types(original: Any) -> list[str]:
    return list(dict.fromkeys(["cpu", _selection.current().name]))


def _has_sufficient_memory(original: Any, device: Any, size_bytes: int) -> bool:
    device = torch.device(device)
    if device.type != _torch.slot_name():
        return bool(original(device, size_bytes))
    gc.collect()
    torch.accelerator.empty_cache()
    return torch.accelerator.get_memory_info(device)[0] >= size_bytes
