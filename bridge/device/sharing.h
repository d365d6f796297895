// Keeps the tensors that other processes share up to date, around whatever uses their memory.
#pragma once

#include <c10/util/FunctionRef.h>

#include "bridge/tensors.h"

namespace graft {

// Takes any tensor, and whether the work may write to it.
using UseTensor = c10::function_ref<void(const at::Tensor &, bool)>;

void run_on_shared(c10::function_ref<void(UseTensor)> list_tensors, c10::function_ref<void()> run);
void publish_shared(c10::function_ref<void(UseTensor)> list_tensors);

template <typename List, typename Run>
void with_sharing(const List &list_tensors, const Run &run) {
  if (C10_UNLIKELY(graft_sharing_is_used())) return run_on_shared(list_tensors, run);
  run();
  // A queue's thread may have sent one of them meanwhile.
  if (C10_UNLIKELY(graft_sharing_is_used())) publish_shared(list_tensors);
}

// Raises if another process has the storage. `action` is what would miss its writes: "resized".
void check_not_shared(const c10::Storage &storage, const char *action);

}  // namespace graft
