// The ops that make tensors and change their metadata. None of them reaches a plugin.
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_copy_from.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>

#include "bridge/registration.h"
#include "bridge/tensors.h"

namespace graft {
namespace {

constexpr c10::DispatchKeySet kOurKeys(c10::DispatchKey::PrivateUse1);

bool must_fill_fresh_memory() {
  return at::globalContext().deterministicAlgorithms() &&
         at::globalContext().deterministicFillUninitializedMemory();
}

// Checks the options of a factory, and makes its device current while `make` runs.
template <typename Make>
at::Tensor make_tensor(std::optional<at::ScalarType> dtype, std::optional<at::Device> device,
                       std::optional<bool> pin_memory, const Make &make) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::DeviceIndex index = device.value_or(kDeviceType).index();
  c10::OptionalDeviceGuard guard;
  if (index != -1 && index != resolve_index(-1)) guard.reset_device(*device);
  check_dtype(device_at(index), c10::dtype_or_default(dtype));
  at::Tensor tensor = make(c10::dtype_or_default(dtype));
  if (must_fill_fresh_memory()) at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout>, std::optional<at::Device> device,
                 std::optional<bool> pin_memory, std::optional<at::MemoryFormat> format) {
  return make_tensor(dtype, device, pin_memory, [&](at::ScalarType type) {
    return at::detail::empty_generic(sizes, device_allocator(), kOurKeys, type, format);
  });
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                         std::optional<at::Device> device, std::optional<bool> pin_memory) {
  return make_tensor(dtype, device, pin_memory, [&](at::ScalarType type) {
    return at::detail::empty_strided_generic(sizes, strides, device_allocator(), kOurKeys, type);
  });
}

// Forward-mode autograd's tensor of zeros, which has no memory.
at::Tensor zero_tensor(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                       std::optional<at::Layout>, std::optional<at::Device> device,
                       std::optional<bool>) {
  const c10::DeviceGuard guard(device.value_or(kDeviceType));
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      storage_of(nullptr, device_at(-1)), kOurKeys.add(c10::DispatchKey::ZeroTensor),
      c10::scalarTypeToTypeMeta(c10::dtype_or_default(dtype)));
  tensor.storage().set_nbytes(at::detail::computeStorageNbytesContiguous(sizes, tensor.itemsize()));
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}

const at::Tensor &resize(const at::Tensor &self, c10::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> format) {
  if (self.sizes() == sizes && !format) return self;
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format", *format);
  const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
  const at::TensorBase shape = at::detail::empty_meta(sizes, self.scalar_type(), format);
  restride(self, sizes, shape.strides());
  if (must_fill_fresh_memory()) at::native::fill_resize_deterministic_(self, old_bytes);
  return self;
}

// Once the storage is large enough, the CPU's kernel touches no memory, so we can call it.
at::Tensor &set_storage(at::Tensor &self, c10::Storage storage, int64_t offset,
                        c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  const bool keeps_geometry =
      self.sizes() == sizes && (!strides.data() || self.strides() == strides);
  if (storage.device() == self.device() && offset >= 0 && !keeps_geometry) {
    const size_t needed_bytes =
        strides.data() ? at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), offset)
                       : at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(), offset);
    if (c10::multiply_integers(sizes) && needed_bytes > storage.nbytes())
      resize_storage(storage, needed_bytes);
  }
  return at::native::set_storage_cpu_(self, std::move(storage), offset, sizes, strides);
}

at::Tensor &set_empty(at::Tensor &self) {
  return set_storage(self, storage_of(nullptr, device_at(self.device().index())), 0, {0}, {});
}

at::Tensor &set_tensor(at::Tensor &self, const at::Tensor &source) {
  if (self.is_same(source)) return self;
  return set_storage(self, source.storage(), source.storage_offset(), source.sizes(),
                     source.strides());
}

// Not lazy: PyTorch would make the copy later, on whichever device is current then.
at::Tensor clone_storage(const at::Tensor &self) {
  const c10::DeviceGuard guard(self.device());
  const c10::Storage &source = self.storage();
  c10::Storage copy({}, source.sym_nbytes(), device_allocator(), true);
  at::_copy_from(all_of(source), all_of(copy));
  return tensor_like(self, std::move(copy), offset_bytes_of(self));
}

// nn.TransformerEncoder asks this to learn whether it may turn a padded batch into a nested tensor.
bool can_nest(const at::Tensor &, const at::Tensor &) { return false; }

// PyTorch's list of devices with plain tensors lacks ours, so Module.to would untie shared weights.
bool can_swap_data(const at::Tensor &self, const at::Tensor &from) {
  const auto is_plain = [](const at::Tensor &tensor) {
    return tensor.key_set().has(c10::DispatchKey::Dense) && !tensor.is_meta() && !tensor.is_xla() &&
           !tensor.is_lazy() && !tensor.key_set().has(c10::DispatchKey::Python);
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

void refuse_layout(const c10::OperatorHandle &op, torch::jit::Stack *) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, op.operator_name(), ": ", graft_backend_name(backend),
                              kLacksLayout);
}

}  // namespace

void install_storage_ops() {
  using c10::DispatchKey;
  torch::Library &ops = permanent_library("aten", DispatchKey::PrivateUse1);
  ops.impl("empty.memory_format", TORCH_FN(empty));
  ops.impl("empty_strided", TORCH_FN(empty_strided));
  ops.impl("_efficientzerotensor", TORCH_FN(zero_tensor));
  ops.impl("resize_", TORCH_FN(resize));
  ops.impl("set_", TORCH_FN(set_empty));
  ops.impl("set_.source_Storage", TORCH_FN(at::native::set_));
  ops.impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  ops.impl("set_.source_Tensor", TORCH_FN(set_tensor));
  ops.impl("_lazy_clone", TORCH_FN(clone_storage));
  ops.impl("_nested_tensor_from_mask_left_aligned", TORCH_FN(can_nest));
  ops.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  ops.impl("record_stream", [](at::Tensor &self, c10::Stream stream) {
    record_stream(self.storage().data_ptr(), stream);
  });
  ops.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  ops.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  ops.impl("unfold", TORCH_FN(at::native::unfold));
  ops.impl("view", TORCH_FN(at::native::view));
  ops.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
  ops.impl("view_as_real", TORCH_FN(at::native::view_as_real));

  // On autograd's key too, so that tensor subclasses still never see the op.
  for (const DispatchKey key : {DispatchKey::PrivateUse1, DispatchKey::AutogradPrivateUse1})
    permanent_library("aten", key)
        .impl("_has_compatible_shallow_copy_type", TORCH_FN(can_swap_data));

  for (const DispatchKey key :
       {DispatchKey::QuantizedPrivateUse1, DispatchKey::NestedTensorPrivateUse1})
    permanent_library("_", key).fallback(
        torch::CppFunction::makeFromBoxedFunction<refuse_layout>());
}

}  // namespace graft
