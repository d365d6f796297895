// What Python needs to hand tensors and streams to other libraries. See _compat/interop.py.
#include "bridge/device/sharing.h"
#include "bridge/graph/capture.h"
#include "bridge/registration.h"

namespace graft {
namespace {

constexpr int64_t kNoOrdering = -1;  // As in DLPack.

int64_t lend_stream_by_id(int64_t index, int64_t id) {
  const c10::Stream stream = torch_stream(static_cast<c10::DeviceIndex>(index), id);
  return reinterpret_cast<intptr_t>(lend_stream(stream));
}

void lend_tensor(const at::Tensor &tensor, int64_t consumer) {
  if (is_recorded(tensor.device())) refuse_in_capture("handing a tensor to another library");
  check_not_shared(tensor.storage(), "handed to another library");
  graft_stream *stream = current_stream(tensor.device().index());
  graft_buffer *buffer = view_of(tensor, stream).buffer;
  if (consumer != kNoOrdering)
    check(graft_buffer_lend(buffer, stream, reinterpret_cast<void *>(consumer)));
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
  permanent_fragment("graft_rules")
      .def("lend_stream(int index, int id) -> int",
           torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(lend_stream_by_id)))
      .def("lend_tensor(Tensor tensor, int consumer) -> ()",
           torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(lend_tensor)));
}

}  // namespace graft
