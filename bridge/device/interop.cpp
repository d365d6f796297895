// What Python needs to hand tensors and streams to other libraries and processes. See
// _compat/interop.py and _compat/sharing.py.
#include "bridge/graph/capture.h"
#include "bridge/registration.h"

namespace graft {
namespace {

int64_t lend_stream_by_id(int64_t index, int64_t id) {
  const c10::Stream stream = torch_stream(static_cast<c10::DeviceIndex>(index), id);
  return reinterpret_cast<intptr_t>(lend_stream(stream));
}

void lend_tensor(const at::Tensor &tensor, int64_t consumer) {
  refuse_in_capture(tensor.device(), "handing a tensor to another library");
  check_not_shared(tensor.storage(), "handed to another library");
  graft_stream *stream = current_stream(tensor.device().index());
  graft_buffer *buffer = view_of(tensor, stream).buffer;
  check(graft_buffer_lend(buffer, stream, reinterpret_cast<void *>(consumer)));
}

// The file, the size of the storage's whole buffer, and the storage's offset in that.
std::tuple<int64_t, int64_t, int64_t> invite_process(const c10::Storage &storage) {
  graft_buffer *buffer = buffer_of(storage.data_ptr());
  TORCH_CHECK(buffer, "a storage with no memory cannot be sent to another process");
  int file = -1;
  check(graft_sharing_invite(buffer, current_stream(storage.device().index()), &file));
  const auto *first = static_cast<const char *>(graft_buffer_address(buffer));
  return {file, graft_buffer_size_bytes(buffer), static_cast<const char *>(storage.data()) - first};
}

void join_process(const c10::Storage &storage, int64_t file) {
  check(graft_sharing_join(buffer_of(storage.data_ptr()), current_stream(storage.device().index()),
                           static_cast<int>(file)));
}

}  // namespace

void *lend_stream(c10::Stream stream) {
  void *handle = graft_stream_lend(stream_of(stream));
  TORCH_CHECK(!handle || !is_recorded(stream.device()),
              "a capture records only PyTorch's ops, so it would miss work on a stream's native "
              "handle; queue that work from a custom op");
  return handle;
}

void install_interop() {
  define_request("lend_stream(int index, int id) -> int", TORCH_FN(lend_stream_by_id));
  define_request("lend_tensor(Tensor tensor, int consumer) -> ()", TORCH_FN(lend_tensor));
  permanent_fragment("graft")
      .def("invite_process", invite_process)
      .def("join_process", join_process);
}

}  // namespace graft
