// The functions through which the runtime calls PyTorch.
#pragma once

#include "bridge/bridge.h"

namespace graft {

graft_status convert_on_host(const graft_view *dst, const graft_view *src) noexcept;
graft_status find_schema(const char *name, graft_arena *arena, const char **out_schema) noexcept;
graft_status infer_results(graft_invocation *invocation, const char *name,
                           graft_value *results) noexcept;
void parallel_for(uint64_t count, void (*body)(void *context, uint64_t first, uint64_t end),
                  void *context) noexcept;
uint64_t find_caller(uint64_t thread) noexcept;
graft_dtype promoted_dtype(const graft_promoted *operands, size_t count) noexcept;
graft_status find_current_stream(void *, graft_device *device, graft_stream **out_stream) noexcept;

// PyTorch's switches.
const graft_settings *current_settings(graft_products products = {});
graft_status alert_if_deterministic(const graft_op *op) noexcept;

}  // namespace graft
