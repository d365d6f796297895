// Lends PyTorch's threads to plugins, and tells the runtime whose work autograd's threads do.
#include <ATen/TensorIterator.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/autograd/graph_task.h>

#include <string_view>
#include <type_traits>

#include "bridge/frontend.h"

namespace graft {
namespace {

// Autograd hands a thread's debug info on to the threads that run its backward pass.
struct Caller final : c10::DebugInfoBase {
  explicit Caller(uint64_t number) : thread(number) {}
  const uint64_t thread;
};

// Older PyTorch has an enumeration here.
template <typename Kind = c10::DebugInfoKind>
Kind kind_of_caller() {
  static constexpr std::string_view kName = "graft";
  if constexpr (std::is_enum_v<Kind>)
    return static_cast<Kind>(kName[0]);
  else
    return Kind(&kName);
}

// A running profiler has to find its own info on top when it stops.
void label_this_thread(uint64_t thread) {
  using Info = c10::ThreadLocalDebugInfo;
  const c10::DebugInfoKind profiler = c10::DebugInfoKind::PROFILER_STATE;
  std::shared_ptr<c10::DebugInfoBase> lifted;
  const auto caller = std::make_shared<Caller>(thread);
  if (Info::get(profiler)) attempt([&] { lifted = Info::_pop(profiler); });
  Info::_push(kind_of_caller(), caller);
  if (lifted) Info::_push(profiler, std::move(lifted));
}

}  // namespace

uint64_t find_caller(uint64_t thread) noexcept {
  if (const c10::DebugInfoBase *info = c10::ThreadLocalDebugInfo::get(kind_of_caller()))
    return static_cast<const Caller *>(info)->thread;
  // The pass's caller has never used the device, so the pass counts as a thread that has ended.
  if (const int pass = torch::autograd::get_current_graph_task_id(); pass >= 0)
    return UINT64_MAX - static_cast<uint64_t>(pass);
  attempt([&] { label_this_thread(thread); });
  return thread;
}

// at::parallel_for is inline, and would need the very OpenMP that PyTorch was built with. An
// iterator's loop is compiled into PyTorch, so this walks a tensor of bytes that are never read.
void parallel_for(uint64_t count, void (*body)(void *context, uint64_t first, uint64_t end),
                  void *context) noexcept {
  static char origin;
  const auto run_part = [&](char **at, const int64_t *, int64_t length, int64_t) {
    const uint64_t first =
        reinterpret_cast<uintptr_t>(at[0]) - reinterpret_cast<uintptr_t>(&origin);
    body(context, first, first + static_cast<uint64_t>(length));
  };
  const bool has_run = attempt([&] {
    const at::Tensor bytes = at::from_blob(&origin, {static_cast<int64_t>(count)}, at::kByte);
    at::TensorIteratorConfig().add_const_input(bytes).build().for_each(run_part, 1);
  });
  if (!has_run) body(context, 0, count);  // Only the preparation can have failed.
}

}  // namespace graft
