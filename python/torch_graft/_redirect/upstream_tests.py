"""The flags and decorators by which PyTorch's own tests ask for CUDA."""

import functools
import unittest
from typing import Any

import torch

from torch_graft import _torch
from torch_graft._compat import patches
from torch_graft._redirect.patcher import Patcher
from torch_graft._redirect.target import Target


def install(patcher: Patcher, target: Target) -> None:
    def disguise_flags(module: Any) -> None:
        flags = {
            "TEST_CUDA": True,
            "TEST_MULTIGPU": target.module.device_count() > 1,
            "CUDA_DEVICE": torch.device(target.device("cuda:0")),
            "requires_cuda": unittest.skipIf(False, ""),
        }
        patcher.disguise(module, flags)

    for name in _torch.TEST_FLAG_MODULES:
        patcher.when_imported(name, disguise_flags)
    patches.mend_template_filter()
    patcher.when_imported(_torch.TEMPLATES, functools.partial(_patch_templates, patcher, target))


def _patch_templates(patcher: Patcher, target: Target, templates: Any) -> None:
    def rename(device_types: Any) -> Any:
        if device_types is None or isinstance(device_types, str):
            return target.device(device_types)
        return type(device_types)(map(target.device, device_types))

    for decorator in (templates.onlyOn, templates.skipIf):

        def initialize(self: Any, *args: Any, _real: Any = decorator.__init__, **kw: Any) -> None:
            _real(self, *args, **kw)
            self.device_type = rename(self.device_type)

        patcher.replace(decorator, "__init__", initialize)

    real_filter = templates.filter_desired_device_types

    def filter_bases(bases: Any, except_for: Any = None, only_for: Any = None) -> Any:
        return real_filter(bases, rename(except_for), rename(only_for))

    patcher.replace(templates, "filter_desired_device_types", filter_bases)

    base = templates.DeviceTypeTestBase
    real_dtypes = getattr(base, _torch.GET_DTYPES).__func__

    def get_dtypes(cls: Any, test: Any) -> Any:
        lists = getattr(test, "dtypes", {})
        if cls.device_type == target.name and target.name not in lists and "cuda" in lists:
            return lists["cuda"]
        return real_dtypes(cls, test)

    patcher.replace(base, _torch.GET_DTYPES, classmethod(get_dtypes))
    # skipCUDAIfNoMagma guards linear algebra, which needs no MAGMA here.
    base.no_magma = False
    patcher.callback(delattr, base, "no_magma")
