// Between PyTorch's tensors and storages, and the runtime's views and buffers.
#pragma once

#include <ATen/core/Tensor.h>

#include "bridge/bridge.h"

namespace graft {

constexpr const char *kLacksLayout =
    " has no quantized or strided nested tensors; keep them on the CPU, or use layout=torch.jagged";

inline bool is_ours(const at::Tensor &tensor) { return tensor.device().type() == kDeviceType; }

graft_dtype dtype_of(c10::ScalarType type);
c10::ScalarType scalar_type_of(graft_dtype dtype);
c10::ScalarType scalar_type_of(const graft_view &view);

// Raises unless the device holds tensors of that dtype.
void check_dtype(const graft_device *device, c10::ScalarType type);

// The geometry of any strided tensor, with no memory. It borrows the tensor's sizes and strides.
graft_view geometry_of(const at::Tensor &tensor);

// A CPU tensor, or one of the stream's device. Every op calls it, and in a unit of the bridge's
// size the compiler would leave PyTorch's accessors out of line.
[[gnu::flatten]] graft_view view_of(const at::Tensor &tensor, graft_stream *stream);

// A view on the tensor's current stream. Its buffer is null unless it has our devices' memory.
graft_view peek_view(const at::Tensor &tensor) noexcept;

// Raises if another process has the storage. `action` is what would miss its writes: "resized".
void check_not_shared(const c10::Storage &storage, const char *action);

// Call before taking the view of a tensor that will be written, since it may still share its memory
// with a lazy clone.
inline void make_writable(const at::Tensor &tensor) {
  if (tensor.is_cpu()) tensor.storage().mutable_data();
}

// A tensor that borrows a view's memory. One of the CPU needs a view that has an address.
at::Tensor tensor_for(const graft_view &view, c10::Device device = at::kCPU);

// A tensor of the storage's device.
at::Tensor tensor_on(c10::Storage storage, caffe2::TypeMeta dtype, c10::IntArrayRef sizes,
                     c10::IntArrayRef strides, int64_t storage_offset);

// The whole storage, in one dimension.
at::Tensor all_of(const c10::Storage &storage,
                  caffe2::TypeMeta dtype = caffe2::TypeMeta::Make<uint8_t>());

// With the dtype, sizes, strides and pending signs of `model`.
at::Tensor tensor_like(const at::Tensor &model, c10::Storage storage, int64_t offset_bytes);

inline int64_t offset_bytes_of(const at::Tensor &tensor) {
  return tensor.storage_offset() * static_cast<int64_t>(tensor.itemsize());
}

// Takes ownership of the buffer. With a null buffer, the storage is empty.
c10::Storage storage_of(graft_buffer *buffer, const graft_device *device);

// Gives a device tensor this geometry at its present offset, and grows its storage if need be.
void restride(const at::Tensor &tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides);

// Keeps as much of the contents as fits.
void resize_storage(const c10::Storage &storage, size_t size_bytes);

// Makes an out= tensor hold `result`, which nothing else refers to and has the sizes it should
// have.
void deliver(const at::Tensor &out, const at::Tensor &result);

void record_stream(const c10::DataPtr &data, c10::Stream stream);

// The live buffer that holds the data, or null if there is no data.
graft_buffer *buffer_of(const c10::DataPtr &data);

c10::Allocator *device_allocator();
c10::Allocator *pinned_allocator();
c10::DataPtr data_of(graft_buffer *buffer);

}  // namespace graft
