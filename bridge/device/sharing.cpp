#include "bridge/device/sharing.h"

#include <c10/util/ScopeExit.h>

#include "bridge/registration.h"

namespace graft {
namespace {

struct Use {
  const graft_buffer *buffer;
  bool is_written;
};

// Those of the ops in progress on this thread. The ops that they are made of leave these to them.
thread_local std::vector<Use> enclosing;

bool is_enclosed(const graft_buffer *buffer, bool as_written) {
  return std::any_of(enclosing.begin(), enclosing.end(), [&](const Use &use) {
    return use.buffer == buffer && (use.is_written || !as_written);
  });
}

std::optional<graft_view> shared_view_of(const at::Tensor &tensor) {
  if (!tensor.defined() || !is_ours(tensor) || !tensor.has_storage() || !tensor.numel() ||
      tensor.key_set().has(c10::DispatchKey::Python) ||
      !graft_buffer_is_shared(find_buffer(tensor.storage().data_ptr())))
    return std::nullopt;
  return view_of(tensor, current_stream(tensor.device().index()));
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

void run_on_shared(c10::function_ref<void(UseTensor)> list_tensors, c10::function_ref<void()> run) {
  graft_sharing_scope scope{};
  const auto end = c10::make_scope_exit([&] { graft_sharing_end(&scope); });
  {
    const auto restore =
        c10::make_scope_exit([size = enclosing.size()] { enclosing.resize(size); });
    list_tensors([&](const at::Tensor &tensor, bool is_written) {
      const auto view = shared_view_of(tensor);
      if (!view) return;
      if (!is_enclosed(view->buffer, false)) check(graft_sharing_refresh(&scope, &*view));
      enclosing.push_back({view->buffer, is_written});
    });
    run();
  }
  publish_shared(list_tensors);
}

void publish_shared(c10::function_ref<void(UseTensor)> list_tensors) {
  list_tensors([](const at::Tensor &tensor, bool is_written) {
    const auto view = is_written ? shared_view_of(tensor) : std::nullopt;
    if (view && !is_enclosed(view->buffer, true)) check(graft_sharing_publish(&*view));
  });
}

void check_not_shared(const c10::Storage &storage, const char *action) {
  if (!graft_sharing_is_used()) return;
  run_on_shared([&](UseTensor use) { use(all_of(storage), false); }, [] {});
  TORCH_CHECK(!graft_buffer_is_shared(find_buffer(storage.data_ptr())),
              "a storage that is shared with another process cannot be ", action,
              "; clone it first");
}

void install_sharing() {
  permanent_fragment("graft")
      .def("invite_process", invite_process)
      .def("join_process", join_process);
}

}  // namespace graft
