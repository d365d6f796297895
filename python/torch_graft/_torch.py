"""Every private name of PyTorch that Graft's Python uses. No other file may spell one.

tests/process/test_private_names.py guards that, and finds each of these in the running PyTorch.
Importing this imports nothing of PyTorch. A path is "module" or "module:attribute.attribute".
"""

import functools
import importlib
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The few objects whose types matter. The others are Any.
    from torch import FunctionSchema, Tensor
    from torch._C import parse_schema as parse_schema
    from torch._ops import OpOverload as OpOverload
    from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

TEMPLATES = "torch.testing._internal.common_device_type"
INTERFACES = "torch._dynamo.device_interface"
DYNAMO_PACKAGE = "torch._dynamo"
WITHOUT_DYNAMO = "__dynamo_disable"
TRACE_RULES = f"{DYNAMO_PACKAGE}.trace_rules"
LIBRARY_PACKAGE = "torch._library"
JAGGED_OPS = "torch.nested._internal.ops"
JAGGED_TENSORS = "torch.nested._internal.nested_tensor"
TEST_PACKAGE = "torch.testing._internal"
TEST_FLAG_MODULES = [f"{TEST_PACKAGE}.common_{name}" for name in ("utils", "cuda", "nn")]

# Each is an attribute of this module, imported at its first use.
OBJECTS = {
    # The device
    "slot_name": "torch._C:_get_privateuse1_backend_name",
    "register_device_module": "torch:_register_device_module",
    "is_xpu_compiled": "torch.xpu:_is_compiled",
    # The dispatcher
    "BelowAutograd": "torch._C:_AutoDispatchBelowAutograd",
    "DispatchKey": "torch._C:DispatchKey",
    "OpOverload": "torch._ops:OpOverload",
    "OpOverloadPacket": "torch._ops:OpOverloadPacket",
    "all_op_names": "torch._C:_dispatch_get_all_op_names",
    "dispatch_key_for_device": "torch._C:_dispatch_key_for_device",
    "dispatch_library": "torch._C:_dispatch_library",
    "find_op_or_throw": "torch._C:_dispatch_find_schema_or_throw",
    "has_kernel": "torch._C:_dispatch_has_kernel",
    "has_kernel_for_key": "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "parse_schema": "torch._C:parse_schema",
    "resolve_packet": "torch._C:_jit_resolve_packet",
    "schemas_for": "torch._C:_jit_get_schemas_for_operator",
    # Modes and subclasses
    "DisableTorchDispatch": "torch._C:_DisableTorchDispatch",
    "DisableTorchFunction": "torch._C:DisableTorchFunction",
    "FakeTensorMode": "torch._subclasses:FakeTensorMode",
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "are_transforms_active": "torch._C:_are_functorch_transforms_active",
    "dispatch_modes": "torch.utils._python_dispatch:_get_current_dispatch_mode_stack",
    "function_modes": "torch.overrides:_get_current_function_mode_stack",
    "registry_entry": "torch._library.simple_registry:singleton.find",
    # Tensors
    "TensorBase": "torch._C:TensorBase",
    "has_storage": "torch._C:_has_storage",
    "jagged_view": f"{JAGGED_TENSORS}:nested_view_from_values_offsets_lengths",
    "neg_view": "torch:_neg_view",
    "parse_to": "torch._C:_nn._parse_to",
    "premul_sum": "torch._C._distributed_c10d:_make_nccl_premul_sum",
    "printing": "torch._tensor_str",
    "storage_id": "torch._C:_storage_id",
    "tree_leaves": "torch.utils._pytree:tree_leaves",
    "tree_map_only": "torch.utils._pytree:tree_map_only",
    "typestr_of": "torch._tensor:_dtype_to_typestr",
    "widen_for_printing": "torch._tensor_str:tensor_totype",
    # Futures
    "Future": "torch._C:Future",
    # The compiler. Most of these import Dynamo.
    "InductorWrapper": "torch:_TorchCompileInductorWrapper",
    "InternalDynamoError": "torch._dynamo.exc:InternalTorchDynamoError",
    "TorchRuntimeError": "torch._dynamo.exc:TorchRuntimeError",
    "aot_autograd": "torch._dynamo.backends.common:aot_autograd",
    "default_partition": "torch._functorch.partitioners:default_partition",
    "dynamo_counters": "torch._dynamo.utils:counters",
    "dynamo_wrappers": "torch._compile",
    "external_object": "torch._dynamo.graph_bytecode_inputs:get_external_object_by_index",
    "get_decompositions": "torch._decomp:get_decompositions",
    "min_cut_partition": "torch._functorch.partitioners:min_cut_rematerialization_partition",
    "patch_dynamo_config": "torch._dynamo:config.patch",
    "run_and_save_rng_state": "torch._prims.rng_prims:run_and_save_rng_state",
    "run_with_rng_state": "torch._prims.rng_prims:run_with_rng_state",
    "tracing_context": "torch._guards:TracingContext.try_get",
    # PyTorch's tests. The databases take seconds to import.
    "BinaryUfuncInfo": f"{TEST_PACKAGE}.opinfo.core:BinaryUfuncInfo",
    "UnaryUfuncInfo": f"{TEST_PACKAGE}.opinfo.core:UnaryUfuncInfo",
    "allow_setting_flags": "torch.backends:__allow_nonbracketed_mutation",
    "comparison": "torch.testing._comparison",
    "module_db": f"{TEST_PACKAGE}.common_modules:module_db",
    "op_db": f"{TEST_PACKAGE}.common_methods_invocations:op_db",
    "optim_db": f"{TEST_PACKAGE}.common_optimizers:optim_db",
}

# The rest is listed for the guard: each path, and the oldest PyTorch in which it must be found.
MEMBERS: dict[str, str] = {}


def _member(path: str, since: str = "2.10") -> str:
    """Lists it, and returns its own name."""
    MEMBERS[path] = since
    return path.replace(":", ".").rpartition(".")[2]


def _members(prefix: str, names: str, since: str = "2.10") -> None:
    MEMBERS.update({prefix + name: since for name in names.split()})


# Names to look up or to patch.
SCHEMA = _member("torch:ops.aten.add.Tensor._schema")
PACKET_NAME = _member("torch:ops.aten.add._qualified_op_name")
CHILDREN = _member("torch.nn:Module._modules")
MARKED_CONSTANT = _member(
    "torch._dynamo.utils:is_compile_supported._dynamo_marked_constant", since="2.16"
)
DLPACK_METHODS = _member("torch.utils.dlpack:ReadOnlyTensorWrapper._DLPACK_ALLOWED", since="2.16")
CUDA_SLEEP = _member("torch.cuda:_sleep")
RESTORE_LOCATION = _member("torch.serialization:_get_restore_location")
RUN_BACKWARD = _member("torch.autograd:_engine_run_backward")
MAKE_GROUP = _member("torch.distributed.distributed_c10d:_new_process_group_helper")
CAPABILITIES = _member(f"{TEMPLATES}:DeviceTypeTestBase._capabilities", since="2.16")
GET_DTYPES = _member(f"{TEMPLATES}:DeviceTypeTestBase._get_dtypes")
HAS_MEMORY = _member(f"{TEMPLATES}:_has_sufficient_memory")
PARAMETRIZE = _member(f"{TEMPLATES}:ops._parametrize_test")
RESOLVE_OPTIONS = _member("torch.nn:LinearCrossEntropyOptions._adjust", since="2.16")
SEED_WRAPPER = _member(f"{TEST_PACKAGE}.common_methods_invocations:wrapper_set_seed")
MUTATED_BASES = "_all_bases"  # A keyword of the node that stands for a custom op that mutates.

# Attributes. Those that are methods come bound: `caller_by_key(op)(key, *args)`.
schema_of: "Callable[[Any], FunctionSchema]" = attrgetter(SCHEMA)
packet_name = attrgetter(PACKET_NAME)
overload_name = attrgetter(_member("torch:ops.aten.add.Tensor._overloadname"))
caller_by_key = attrgetter(_member("torch:ops.aten.add.Tensor._op_dk"))
dispatch_cache_of = attrgetter(_member("torch:ops.aten.add.Tensor._dispatch_cache"))
overload_of_custom_op = attrgetter(_member("torch.library:CustomOpDef._opoverload"))
handles_of_library = attrgetter(_member("torch.library:Library._registration_handles"))
base_of: "Callable[[Tensor], Tensor | None]" = attrgetter(_member("torch:Tensor._base"))
longest_getter = attrgetter(_member(f"{JAGGED_TENSORS}:NestedTensor._get_max_seqlen"))
tensor_mapper = attrgetter(_member("torch.nn:Module._apply"))
backend_getter = attrgetter(_member("torch.distributed:ProcessGroup._get_backend"))
backend_setter = attrgetter(_member("torch.distributed:ProcessGroup._register_backend"))
default_backend_setter = attrgetter(_member("torch.distributed:ProcessGroup._set_default_backend"))
devices_of_group = attrgetter(_member("torch.distributed:ProcessGroup._device_types"))

# csrc/dynamo.c looks this up by itself, since it may not import PyTorch.
_member("torch._C._dynamo.eval_frame:set_eval_frame")

# What Graft uses of the private modules and objects above, under names that look public.
_members(f"{INTERFACES}:", "DeviceInterface.Worker device_interfaces")
_members(f"{TEMPLATES}:", "MPSTestBase PrivateUse1TestBase XPUTestBase device_type_test_bases")
_members(f"{TEMPLATES}:", "filter_desired_device_types get_desired_device_type_test_bases")
_members(f"{TEMPLATES}:", "DeviceTypeTestBase.instantiate_test get_all_device_types onlyOn skipIf")
_members(f"{TEMPLATES}:Capability.", "attention dtype", since="2.16")
_member(f"{JAGGED_OPS}:jagged_scaled_dot_product_attention")
_member("torch._subclasses:FakeTensorMode.dispatch")
_member("torch:_TorchCompileInductorWrapper.compiler_name")
_member("torch._prims.rng_prims:run_with_rng_state.py_kernels")
_member("torch._functorch._aot_autograd.schemas:ViewAndMutationMeta.bw_donated_idxs")
_member("torch.testing._comparison:get_tolerances")


def find(path: str) -> Any:
    module, _, attributes = path.partition(":")
    names = attributes.split(".") if attributes else []
    return functools.reduce(getattr, names, importlib.import_module(module))


def __getattr__(name: str) -> Any:
    if name not in OBJECTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = find(OBJECTS[name])  # Later uses do not come here.
    return found
