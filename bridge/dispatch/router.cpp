// Checks each call's devices, and sends it to the first route that takes it.
#include "bridge/dispatch/router.h"
#include "bridge/device/sharing.h"
#include "bridge/dispatch/checking.h"
#include "bridge/dispatch/layouts.h"
#include "bridge/dispatch/plugin_call.h"
#include "bridge/dispatch/settings.h"
#include "bridge/dispatch/work.h"
#include "bridge/fallback/fallback.h"
#include "bridge/graph/capture.h"

namespace graft {
namespace {

[[noreturn]] void refuse_mix(const Operator &op, size_t arg, c10::Device ours, c10::Device other) {
  TORCH_CHECK(false,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              ours, " and ", other, "! (when checking argument ",
              op.handle.schema().arguments()[arg].name(), " of ", op.handle.operator_name(), ")");
}

// Calls the op again if it reads a number from a device other than that of its first argument.
bool fetch_number(const Operator &op, Arguments args) {
  if (op.args.empty() || !op.args.back().is_read_as_number || !args.back().isTensor()) return false;
  const at::Tensor &number = args.back().toTensor();
  if (!is_ours(number) || number.dim() || number.device() == args[0].toTensor().device())
    return false;
  torch::jit::Stack stack(args.begin(), args.end());
  stack.back() = number.cpu();
  op.handle.callBoxed(stack);
  return true;
}

Draw draw_for(const Operator &op, Arguments args, c10::Device device) {
  const bool is_given = op.generator_index && args[*op.generator_index].isGenerator() &&
                        args[*op.generator_index].toGenerator().defined();
  return take_draw(is_given ? args[*op.generator_index].toGenerator()
                            : default_generator(device.index()));
}

void run_in_parts(const Operator &op, Arguments args, Results &results) {
  torch::jit::Stack stack(args.begin(), args.end());
  if (op.parts) {
    const auto exact = without_autocast();
    op.parts->callBoxed(op.handle, {}, &stack);
  } else {
    op.handle.callBoxedForDispatchKey(*op.composite_key, stack);
  }
  std::move(stack.begin(), stack.end(), results.begin());
  correct_layouts(op, args, results);
}

bool takes_detour(const Call &call) {
  if (!call.op.detour || !graft_backend_tables(backend)->programs.version ||
      graft_routes_prefer_fallback(backend))
    return false;
  const auto exact = without_autocast();
  return call.op.detour(call);
}

// Another library's kernel may wait for other threads, so it must not keep them from writing.
Work::Writes writes_on_host(const Call &call) {
  if (call.op.is_pytorchs_own) return writes_of(call.op);
  const graft_device_info *info = graft_device_get_info(graft_stream_device(call.stream));
  return info->flags & GRAFT_DEVICE_HOST_VISIBLE ? Work::Writes::kExactly : Work::Writes::kLater;
}

void run_last_routes(const Call &call) {
  Work work(call, writes_on_host(call));
  try {
    if (!takes_detour(call)) run_on_host(call);
  } catch (const c10::NotImplementedError &) {
    const auto exact = without_autocast();
    if (!run_in_wider_dtype(call)) throw;
  }
  work.add_results(call.results);
}

// The commonest call has numbers, and tensors of one of our devices. Returns -1 for any other.
[[gnu::flatten]] c10::DeviceIndex sole_device(Arguments args) {
  c10::DeviceIndex index = -1;
  for (const c10::IValue &arg : args) {
    if (arg.isTensor()) {
      const c10::TensorImpl *tensor = arg.toTensor().unsafeGetTensorImpl();
      if (!tensor->is_privateuseone()) return -1;
      const c10::DeviceIndex own = tensor->device().index();
      if (index != -1 && index != own) return -1;
      index = own;
    } else if (!arg.isInt() && !arg.isDouble() && !arg.isBool() && !arg.isNone()) {
      return -1;
    }
  }
  return index;
}

// As x.to(device) does. Neither an entry nor a capture can take such a call whole.
bool changes_device(Arguments args) {
  const auto is_device = [](const c10::IValue &arg) { return arg.isDevice(); };
  const auto *wanted = std::find_if(args.begin(), args.end(), is_device);
  if (wanted == args.end()) return false;
  c10::Device device = wanted->toDevice();
  if (device.type() != kDeviceType) return true;
  device.set_index(resolve_index(device.index()));
  bool differs = false;
  for (const c10::IValue &arg : args)
    for_each_tensor(arg, [&](const at::Tensor &tensor) { differs |= tensor.device() != device; });
  return differs;
}

// The parts of such a call are checked, routed and recorded one by one.
bool is_only_parts(const Operator &op, Arguments args, bool is_taken) {
  return op.composite_key && (!is_taken || changes_device(args));
}

// Another library's composite kernel may do more than call ops, and takes tensors of any device.
bool is_recorded_whole(const Operator &op, Arguments args) {
  if (op.composite_key && !op.is_pytorchs_own)
    return is_recorded(torch_stream(stream_for(args)).device());
  return !is_only_parts(op, args, graft_op_state(op.record)) &&
         is_recorded(check_devices(op, args));
}

}  // namespace

graft_stream *stream_for(Arguments args) {
  c10::DeviceIndex index = -1;
  for (const c10::IValue &arg : args) {
    if (arg.isDevice() && arg.toDevice().type() == kDeviceType) index = arg.toDevice().index();
    for_each_tensor(arg, [&](const at::Tensor &tensor) {
      if (is_ours(tensor)) index = tensor.device().index();
    });
  }
  return current_stream(index);
}

c10::Device check_devices(const Operator &op, Arguments args) {
  std::optional<c10::Device> ours, other;
  size_t other_arg = 0;
  for (size_t i = 0; i < args.size(); i++) {
    const Operator::Argument &arg = op.args[i];
    const bool is_written = arg.access & GRAFT_ACCESS_WRITE;
    for_each_tensor(args[i], [&](const at::Tensor &tensor) {
      const c10::Device device = tensor.device();
      if (device.type() == kDeviceType && (!ours || device == *ours)) {
        ours = device;
      } else if (!other &&
                 (!device.is_cpu() || is_written || (tensor.dim() && !arg.takes_from_host))) {
        other = device;
        other_arg = i;
      }
    });
  }
  for (const c10::IValue &arg : args)
    if (arg.isDevice() && arg.toDevice().type() == kDeviceType && !ours) ours = arg.toDevice();
  // Else only a generator can have brought the call here.
  TORCH_CHECK(ours, "Expected a 'cpu' device type for generator but found '",
              graft_backend_name(backend), "'");
  if (other) refuse_mix(op, other_arg, *ours, *other);
  return *ours;
}

void route(const Operator &op, Arguments args, Results &results) {
  if (results.empty() && op.returned_args.size() == 1)
    results.emplace_back();
  else
    results.resize(op.returned_args.size());
  if (C10_UNLIKELY(is_any_stream_capturing.load(std::memory_order_relaxed)) &&
      is_recorded_whole(op, args))
    return record_call(op, args, results, [&] { route(op, args, results); });
  const auto list_tensors = [&](UseTensor use) {
    for (size_t i = 0; i < args.size(); i++)
      for_each_tensor(args[i],
                      [&](const at::Tensor &tensor) { use(tensor, op.args[i].may_change()); });
  };
  with_sharing(list_tensors, [&] {
    const uint32_t state = graft_op_state(op.record);
    // Under an override, only the foreign kernel can have called, and the rules have already run.
    if (C10_UNLIKELY(state & kStageBits) && !(state & kCoversForeignKernel))
      return route_through_rules(op, args, results);
    route_past_rules(op, args, results, state & GRAFT_OP_HAS_KERNELS);
  });
}

bool run_on_rule_entries(const Operator &op, Arguments args, Results &results) {
  if (is_only_parts(op, args, true)) return false;
  const c10::Device device = check_devices(op, args);
  Call call{op, args, results, current_stream(device.index()), {}};
  if (op.is_random) call.draw = draw_for(op, args, device);
  const bool is_checked = graft_races_are_checked(backend);
  if (is_checked) note_arguments(call);
  if (!run_on_plugin(call, true)) return false;
  if (is_checked) note_results(call);
  return true;
}

void route_past_rules(const Operator &op, Arguments args, Results &results, bool has_kernels) {
  if (is_only_parts(op, args, has_kernels)) return run_in_parts(op, args, results);

  if (fetch_number(op, args)) return;
  if (C10_UNLIKELY(op.is_nondeterministic) && op.is_nondeterministic(op.handle.schema(), args))
    alert_if_deterministic(op.handle);
  const c10::DeviceIndex sole = sole_device(args);
  const c10::Device device = sole == -1 ? check_devices(op, args) : c10::Device(kDeviceType, sole);
  Call call{op, args, results, current_stream(device.index()), {}};
  // No lowering takes whole lists, and offering it long ones would be slow.
  if (op.splits_lists && !graft_op_is_claimed(op.record) && takes_detour(call)) return;
  const bool has_parts = op.parts || op.composite_key;
  if (op.is_random && (has_kernels || (op.generator_index && !has_parts)))
    call.draw = draw_for(op, args, device);

  const bool is_checked = graft_races_are_checked(backend);
  if (is_checked && (has_kernels || !has_parts)) note_arguments(call);
  if (!has_kernels || !run_on_plugin(call)) {
    if (has_parts) return run_in_parts(op, args, results);
    run_last_routes(call);
  }
  if (is_checked) note_results(call);
}

}  // namespace graft
