// Lends PyTorch's threads to plugins.
#include <ATen/TensorIterator.h>
#include <ATen/ops/from_blob.h>

#include "bridge/frontend.h"

namespace graft {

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
