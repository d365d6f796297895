// What the runtime's router asks of PyTorch.
#include "bridge/dispatch/router.h"

#include <ATen/ops/empty_strided.h>
#include <c10/core/DefaultDtype.h>

#include "bridge/dispatch/interception.h"
#include "bridge/dispatch/values.h"
#include "bridge/fallback/fallback.h"
#include "bridge/frontend.h"
#include "bridge/graph/capture.h"

namespace graft {
namespace {

// Makes a function of the router's table from one that takes a Call, and returns false to decline.
template <auto function, typename... Rest>
graft_status for_router(void *call, Rest... rest) noexcept {
  return guarded(
      [&] { return function(*static_cast<Call *>(call), rest...) ? nullptr : GRAFT_DECLINED; });
}

// The results that are arguments are dropped, since a resized one may have lost its memory.
bool describe(Call &call, bool of_results, bool may_decline, graft_arena *arena,
              graft_described *out) {
  if (may_decline) return attempt([&] { describe(call, of_results, false, arena, out); });
  if (of_results) {
    for (size_t i = 0; i < call.results.size(); i++)
      if (call.op.returned_args[i]) call.results[i] = {};
    describe_values(nullptr, call.results, arena, *out);
  } else {
    describe_values(&call.op, call.args, arena, *out);
    call.stream = out->stream;
  }
  return true;
}

void configure(void *call, graft_products products, graft_invocation *invocation) noexcept {
  const at::ScalarType default_dtype = c10::get_default_dtype_as_scalartype();
  invocation->default_dtype = dtype_of(default_dtype);
  invocation->shape_context = static_cast<Call *>(call)->op.serial * c10::NumScalarTypes +
                              static_cast<int64_t>(default_dtype);
  invocation->settings = current_settings(products);
}

bool draw(Call &call, graft_invocation *invocation) {
  const auto given = given_generator(call.op, call.args);
  call.draw =
      take_draw(given ? *given : default_generator(torch_stream(call.stream).device_index()));
  invocation->seed = call.draw.seed;
  invocation->offset = call.draw.offset;
  return true;
}

bool run_kernel(const Call &call, c10::DispatchKey key) {
  torch::jit::Stack stack(call.args.begin(), call.args.end());
  call.op.handle.callBoxedForDispatchKey(key, stack);
  std::move(stack.begin(), stack.end(), call.results.begin());
  return true;
}

bool run_with_fetched_number(const Call &call) {
  torch::jit::Stack stack(call.args.begin(), call.args.end());
  stack.back() = stack.back().toTensor().cpu();
  call.op.handle.callBoxed(stack);
  return true;
}

bool run_item_by_item(const Call &call) {
  torch::jit::Stack items(call.args.begin(), call.args.end());
  for (size_t place = 0; place < call.args[0].toListRef().size(); place++) {
    for (size_t i = 0; i < items.size(); i++)
      if (call.args[i].isTensorList() && !call.args[i].toListRef().empty())
        items[i] = c10::List<at::Tensor>({call.args[i].toListRef()[place].toTensor()});
    route(call.op, items, call.results, GRAFT_STEP_ENTRIES);
  }
  return true;
}

bool run_step(const Call &call, graft_step step) {
  switch (step) {
    case GRAFT_STEP_OVERRIDDEN_KERNEL:
      return run_overridden_kernel(call.op, call.args, call.results);
    case GRAFT_STEP_FETCH_NUMBER: return run_with_fetched_number(call);
    case GRAFT_STEP_ITEM_BY_ITEM: return run_item_by_item(call);
    case GRAFT_STEP_DECOMPOSITION: {
      const auto exact = without_autocast();
      return call.op.handle.hasKernelForDispatchKey(kDecompositionKey) &&
             run_kernel(call, kDecompositionKey);
    }
    default: return run_kernel(call, *call.op.composite_key);
  }
}

bool has_cpu_kernel(void *call) noexcept {
  return static_cast<Call *>(call)->op.handle.hasComputedKernelForDispatchKey(
      c10::DispatchKey::CPU);
}

bool run_on_cpu(Call &call, graft_route route) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      has_cpu_kernel(&call), "Could not run '", call.op.handle.operator_name(), "' on ",
      graft_backend_name(backend),
      ": no kernel of the plugin takes this call, and the op has no CPU kernel to fall back on");
  try {
    run_on_host(call, route);
  } catch (const c10::NotImplementedError &) {
    if (route != GRAFT_ROUTE_FALLBACK || !run_in_wider_dtype(call)) throw;
  }
  return true;
}

bool restride_result(const Call &call, size_t index, const int64_t *strides, bool needs_copy) {
  const PlainOps plain;
  const at::Tensor given = call.results[index].toTensor();
  const c10::IntArrayRef wanted(strides, given.sizes().size());
  const at::Tensor made =
      needs_copy ? at::empty_strided(given.sizes(), wanted, given.options()).copy_(given)
                 : tensor_like(given, given.storage(), offset_bytes_of(given));
  made.unsafeGetTensorImpl()->set_sizes_and_strides(given.sizes(), wanted);
  call.results[index] = made;
  return true;
}

bool record(const Call &call, graft_step first) {
  record_call(call.op, call.args, call.results,
              [&] { route(call.op, call.args, call.results, first); });
  return true;
}

}  // namespace

const graft_router_frontend kRouterFrontend = {
    for_router<describe>,
    configure,
    for_router<draw>,
    for_router<take_results>,
    for_router<run_rules>,
    for_router<run_step>,
    for_router<run_on_cpu>,
    has_cpu_kernel,
    for_router<restride_result>,
    for_router<record>,
    alert_if_deterministic,
};

void route(const Operator &op, Arguments args, Results &results, graft_step first) {
  if (results.empty() && op.returned_args.size() == 1)
    results.emplace_back();
  else
    results.resize(op.returned_args.size());
  Call call{op, args, results};
  check(graft_router_run(&kRouterFrontend, op.record, first, &call));
}

}  // namespace graft
