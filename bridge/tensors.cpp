#include "bridge/tensors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/TypeProperties.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <array>
#include <utility>

#include "bridge/frontend.h"

namespace graft {
namespace {

constexpr std::pair<c10::ScalarType, graft_dtype> kDtypes[] = {
    {at::kBool, GRAFT_DTYPE_BOOL},
    {at::kByte, GRAFT_DTYPE_UINT8},
    {at::kUInt16, GRAFT_DTYPE_UINT16},
    {at::kUInt32, GRAFT_DTYPE_UINT32},
    {at::kUInt64, GRAFT_DTYPE_UINT64},
    {at::kChar, GRAFT_DTYPE_INT8},
    {at::kShort, GRAFT_DTYPE_INT16},
    {at::kInt, GRAFT_DTYPE_INT32},
    {at::kLong, GRAFT_DTYPE_INT64},
    {at::kHalf, GRAFT_DTYPE_FLOAT16},
    {at::kBFloat16, GRAFT_DTYPE_BFLOAT16},
    {at::kFloat, GRAFT_DTYPE_FLOAT32},
    {at::kDouble, GRAFT_DTYPE_FLOAT64},
    {at::kComplexHalf, GRAFT_DTYPE_COMPLEX32},
    {at::kComplexFloat, GRAFT_DTYPE_COMPLEX64},
    {at::kComplexDouble, GRAFT_DTYPE_COMPLEX128},
    {at::kFloat8_e4m3fn, GRAFT_DTYPE_FLOAT8_E4M3FN},
    {at::kFloat8_e4m3fnuz, GRAFT_DTYPE_FLOAT8_E4M3FNUZ},
    {at::kFloat8_e5m2, GRAFT_DTYPE_FLOAT8_E5M2},
    {at::kFloat8_e5m2fnuz, GRAFT_DTYPE_FLOAT8_E5M2FNUZ},
    {at::kFloat8_e8m0fnu, GRAFT_DTYPE_FLOAT8_E8M0FNU},
};

constexpr auto kOurDtypes = [] {
  std::array<graft_dtype, c10::NumScalarTypes> table{};
  for (const auto &entry : kDtypes) table[static_cast<size_t>(entry.first)] = entry.second;
  return table;
}();

constexpr auto kTheirDtypes = [] {
  std::array<c10::ScalarType, std::size(kDtypes) + 1> table{};
  for (const auto &entry : kDtypes) table[entry.second] = entry.first;
  return table;
}();

[[noreturn, gnu::noinline]] void refuse_outside_storage(const at::Tensor &tensor) {
  TORCH_CHECK(false, "a tensor of sizes ", tensor.sizes(), " lies outside its storage of ",
              tensor.storage().nbytes(), " bytes");
}

}  // namespace

graft_dtype dtype_of(c10::ScalarType type) { return kOurDtypes[static_cast<size_t>(type)]; }

c10::ScalarType scalar_type_of(graft_dtype dtype) { return kTheirDtypes[dtype]; }

c10::ScalarType scalar_type_of(const graft_view &view) {
  return view.foreign_dtype ? static_cast<c10::ScalarType>(view.foreign_dtype)
                            : kTheirDtypes[view.tensor.dtype];
}

graft_dtype promoted_dtype(const graft_promoted *operands, size_t count) noexcept {
  graft_dtype result = GRAFT_DTYPE_UNKNOWN;
  attempt([&] {
    at::native::ResultTypeState state;
    for (const graft_promoted &operand : c10::ArrayRef<graft_promoted>(operands, count)) {
      c10::ScalarType &so_far = operand.is_number        ? state.wrappedResult
                                : operand.has_dimensions ? state.dimResult
                                                         : state.zeroResult;
      const c10::ScalarType type = kTheirDtypes[operand.dtype];
      so_far = so_far == c10::ScalarType::Undefined ? type : c10::promoteTypes(so_far, type);
    }
    result = dtype_of(at::native::result_type(state));
  });
  return result;
}

// Not a TypeError, which Python's operators would turn into "unsupported operand type".
void check_dtype(const graft_device *device, c10::ScalarType type) {
  TORCH_CHECK_NOT_IMPLEMENTED(graft_device_holds(device, dtype_of(type)), device_of(device),
                              " does not have the dtype ", c10::getDtypeNames(type).first);
}

graft_view geometry_of(const at::Tensor &tensor) {
  const c10::TensorImpl *impl = tensor.unsafeGetTensorImpl();
  const c10::ScalarType type = tensor.scalar_type();
  const c10::IntArrayRef sizes = impl->sizes();
  const graft_dtype dtype = dtype_of(type);
  return {{nullptr, 0, nullptr, impl->numel(), sizes.data(), impl->strides().data(),
           static_cast<int32_t>(sizes.size()), static_cast<uint32_t>(impl->dtype().itemsize()),
           dtype, 0},
          nullptr,
          nullptr,
          nullptr,
          dtype == GRAFT_DTYPE_UNKNOWN ? static_cast<int32_t>(type) : 0,
          impl->is_conj(),
          impl->is_neg(),
          false};
}

graft_view view_of(const at::Tensor &tensor, graft_stream *stream) {
  graft_view view = geometry_of(tensor);
  const bool is_on_host = tensor.is_cpu();
  view.stream = is_on_host ? nullptr : stream;
  if (!view.tensor.element_count) return view;

  // A storage can be shrunk under its tensors, as sharded training does.
  const c10::StorageImpl &storage = *tensor.storage().unsafeGetStorageImpl();
  const c10::DataPtr &data = storage.data_ptr();
  const uint64_t offset_bytes = tensor.storage_offset() * view.tensor.element_size_bytes;
  const uint64_t span_bytes =
      tensor.is_contiguous() ? graft_view_size_bytes(&view) : graft_view_span_bytes(&view);
  if (!data.get() || offset_bytes + span_bytes > storage.nbytes()) refuse_outside_storage(tensor);
  char *first = static_cast<char *>(data.get()) + offset_bytes;
  if (is_on_host)
    view.tensor.address = first;
  else
    check(graft_view_attach(&view, buffer_of(data), first));
  return view;
}

graft_view peek_view(const at::Tensor &tensor) noexcept {
  graft_view view{};
  attempt([&] {
    if (tensor.defined() && is_ours(tensor) && !tensor.key_set().has(c10::DispatchKey::Python) &&
        tensor.has_storage() && tensor.storage().data())
      view = view_of(tensor, current_stream(tensor.device().index()));
  });
  return view;
}

void check_not_shared(const c10::Storage &storage, const char *action) {
  if (!graft_sharing_is_used()) return;
  const at::Tensor bytes = all_of(storage);
  const graft_view view = peek_view(bytes);
  check(graft_view_check_not_shared(&view, action));
}

at::Tensor tensor_on(c10::Storage storage, caffe2::TypeMeta dtype, c10::IntArrayRef sizes,
                     c10::IntArrayRef strides, int64_t storage_offset) {
  const c10::DispatchKeySet keys(storage.device_type() == at::kCPU ? c10::DispatchKey::CPU
                                                                   : c10::DispatchKey::PrivateUse1);
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, dtype);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, storage_offset);
  return tensor;
}

at::Tensor all_of(const c10::Storage &storage, caffe2::TypeMeta dtype) {
  return tensor_on(storage, dtype, {static_cast<int64_t>(storage.nbytes() / dtype.itemsize())}, {1},
                   0);
}

at::Tensor tensor_like(const at::Tensor &model, c10::Storage storage, int64_t offset_bytes) {
  at::Tensor tensor = tensor_on(std::move(storage), model.dtype(), model.sizes(), model.strides(),
                                offset_bytes / static_cast<int64_t>(model.itemsize()));
  if (model.is_conj()) tensor._set_conj(true);
  if (model.is_neg()) tensor._set_neg(true);
  return tensor;
}

at::Tensor tensor_for(const graft_view &view, c10::Device device) {
  void *first = device.is_cpu() ? view.tensor.address : graft_view_pointer(&view);
  const auto rank = static_cast<size_t>(view.tensor.rank);
  at::Tensor tensor = tensor_on(c10::Storage({}, graft_view_span_bytes(&view), {first, device}),
                                c10::scalarTypeToTypeMeta(scalar_type_of(view)),
                                {view.tensor.sizes, rank}, {view.tensor.strides, rank}, 0);
  tensor._set_conj(view.is_conjugated);
  tensor._set_neg(view.is_negated);
  return tensor;
}

c10::Storage storage_of(graft_buffer *buffer, const graft_device *device) {
  return {{},
          buffer ? graft_buffer_size_bytes(buffer) : 0,
          buffer ? data_of(buffer) : c10::DataPtr(nullptr, device_of(device)),
          device_allocator(),
          true};
}

void resize_storage(const c10::Storage &storage, size_t size_bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  check_not_shared(storage, "resized");
  const c10::DeviceGuard guard(storage.device());
  c10::DataPtr data = device_allocator()->allocate(size_bytes);
  if (size_bytes && storage.data()) {
    check(graft_copy_pointers(backend, data.get(), storage.data(),
                              std::min(size_bytes, storage.nbytes()), find_current_stream));
    // The caller cannot know that the old memory is still being read.
    check(graft_buffer_record_stream(buffer_of(storage.data_ptr()), current_stream(-1)));
  }
  storage.set_data_ptr(std::move(data));
  storage.set_nbytes(size_bytes);
}

void restride(const at::Tensor &tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  const size_t needed_bytes =
      at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(), tensor.storage_offset());
  if (needed_bytes > tensor.storage().nbytes()) resize_storage(tensor.storage(), needed_bytes);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
}

void deliver(const at::Tensor &out, const at::Tensor &result) {
  const c10::Storage &storage = out.storage();
  const bool can_move = !storage.nbytes() && storage.resizable() && !out.storage_offset() &&
                        !result.storage_offset() && out.is_conj() == result.is_conj() &&
                        out.is_neg() == result.is_neg();
  if (can_move) {
    storage.set_data_ptr(std::move(result.storage().mutable_data_ptr()));
    storage.set_nbytes(result.storage().nbytes());
  }
  restride(out, result.sizes(), result.strides());
  if (can_move) return;
  graft_stream *stream = current_stream(out.device().index());
  const graft_view dst = view_of(out, stream), src = view_of(result, stream);
  check(graft_copy_for_op(&dst, &src));
}

}  // namespace graft
