// Registers for ops, checks each call's devices, and sends it to the first route that takes it.
#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "call.h"
#include "registration.h"

namespace graft {
namespace {

using c10::DispatchKey;

// PyTorch calls these composite, but on other devices they lead nowhere or read memory directly.
const std::unordered_set<std::string> kHostOnlyComposites = {
    "aten::_convolution",
    "aten::_grid_sampler_2d_cpu_fallback",
    "aten::_grid_sampler_2d_cpu_fallback_backward",
    "aten::_nnpack_spatial_convolution",
    "aten::convolution",
    "aten::convolution_backward",
    "aten::mkldnn_convolution",
    "aten::mode.values",
};

bool computes_on_host(const c10::OperatorHandle &op) {
  return op.hasKernelForDispatchKey(DispatchKey::CPU) ||
         kHostOnlyComposites.count(c10::toString(op.operator_name()));
}

bool is_split_above_autograd(const c10::OperatorHandle &op) {
  return op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(DispatchKey::CPU);
}

constexpr const char *kSplitAboveAutograd =
    "PyTorch splits the op above autograd, so a kernel for it would break backward; write kernels "
    "for its parts";

graft_kind enum_kind_of(const c10::TypePtr &type) {
  switch (type->kind()) {
    case c10::TypeKind::ScalarTypeType: return GRAFT_KIND_DTYPE;
    case c10::TypeKind::LayoutType: return GRAFT_KIND_LAYOUT;
    case c10::TypeKind::MemoryFormatType: return GRAFT_KIND_MEMORY_FORMAT;
    case c10::TypeKind::OptionalType:
    case c10::TypeKind::ListType: return enum_kind_of(type->containedType(0));
    default: return GRAFT_KIND_NONE;
  }
}

// ---------------------------------------------------------------------------- Each call

[[noreturn]] void refuse_mix(const Operator &op, size_t arg, c10::Device ours, c10::Device other) {
  TORCH_CHECK(false,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              ours, " and ", other, "! (when checking argument ",
              op.handle.schema().arguments()[arg].name(), " of ", op.handle.operator_name(), ")");
}

// Follows CUDA: all tensors are on one device, but a number or an index may come from the CPU.
c10::Device check_devices(const Operator &op, Values args) {
  std::optional<c10::Device> ours, other;
  size_t other_arg = 0;
  for (size_t i = 0; i < args.size(); i++) {
    const Operator::Argument &arg = op.args[i];
    const bool is_written = arg.access & GRAFT_ACCESS_WRITE;
    for_each_tensor(args[i], [&](const at::Tensor &tensor) {
      const c10::Device device = tensor.device();
      if (device.type() == kDeviceType && (!ours || device == *ours)) {
        ours = device;
        if (is_written || arg.may_write) prepare_to_write(tensor);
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

Draw draw_for(const Operator &op, Values args, c10::Device device) {
  const bool is_given = op.generator_index && args[*op.generator_index].isGenerator() &&
                        args[*op.generator_index].toGenerator().defined();
  return take_draw(is_given ? args[*op.generator_index].toGenerator()
                            : default_generator(device.index()));
}

void route(const Operator &op, torch::jit::Stack &stack) {
  const Values args = Values::on_top(stack, op.args.size());
  const bool has_kernels = graft_op_has_kernels(op.record);
  if (op.composite_key && !has_kernels)
    return op.handle.callBoxedForDispatchKey(*op.composite_key, stack);

  const c10::Device device = check_devices(op, args);
  Call call{op, stack, args, current_stream(device.index()), {}};
  const bool runs_in_parts = op.parts || op.composite_key;
  if (op.is_random && (has_kernels || (op.generator_index && !runs_in_parts)))
    call.draw = draw_for(op, args, device);

  if (has_kernels && run_on_plugin(call)) return;
  if (op.parts) return op.parts->callBoxed(op.handle, {}, &stack);
  if (op.composite_key) return op.handle.callBoxedForDispatchKey(*op.composite_key, stack);
  run_on_host(call);
}

// ---------------------------------------------------------------------------- Finding the op

// The ops of other libraries come and go, so they are looked up at each call.
class Operators final : public c10::OpRegistrationListener {
 public:
  std::shared_ptr<const Operator> get(const c10::OperatorHandle &op) {
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = known_.find(op); found != known_.end()) return found->second;
    }
    auto made = std::make_shared<const Operator>(op);
    const std::lock_guard lock(mutex_);
    return known_.emplace(op, std::move(made)).first->second;
  }

  void onOperatorRegistered(const c10::OperatorHandle &) override {}

  void onOperatorDeregistered(const c10::OperatorHandle &op) override {
    const std::lock_guard lock(mutex_);
    known_.erase(op);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<c10::OperatorHandle, std::shared_ptr<const Operator>> known_;
};

Operators *operators;

void route_any(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  if (!finish_shape_rule(op, *stack)) route(*operators->get(op), *stack);
}

// PyTorch's own ops stay, so each keeps its Operator at hand.
class AtenKernel final : public c10::OperatorKernel {
 public:
  void operator()(const c10::OperatorHandle &handle, c10::DispatchKeySet,
                  torch::jit::Stack *stack) {
    if (finish_shape_rule(handle, *stack)) return;
    const Operator *op = op_.load(std::memory_order_acquire);
    if (!op) op_ = op = operators->get(handle).get();
    route(*op, *stack);
  }

 private:
  std::atomic<const Operator *> op_{nullptr};
};

// ---------------------------------------------------------------------------- Registering

// Returns the names, without overloads, under which the usable rows may be called.
std::unordered_set<std::string> vet_rows() {
  std::unordered_set<std::string> names, registered;
  for (size_t i = 0; i < graft_kernel_table_size(backend); i++) {
    const graft_row *row = graft_kernel_table_row(backend, i);
    const c10::OperatorName name = torch::jit::parseName(row->schema.full_name);
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    const bool is_aten = name.getNamespace() == "aten";
    if (op && is_split_above_autograd(*op))
      graft_kernel_table_refuse(backend, i, kSplitAboveAutograd);
    else if (op && is_aten && op->hasKernelForDispatchKey(DispatchKey::PrivateUse1))
      graft_kernel_table_refuse(backend, i, "Graft implements the op itself");
    if (row->refusal) continue;
    names.insert({name.name, name.name + "_"});
    // Its library may not be loaded yet, and may bring a composite kernel that hides a fallback.
    if (!is_aten && registered.insert(row->schema.full_name).second)
      permanent_library(std::string(*name.getNamespace()), DispatchKey::PrivateUse1)
          .impl(row->schema.full_name, torch::CppFunction::makeFromBoxedFunction<route_any>());
  }
  names.erase("aten::copy_");  // The copy planner calls these rows.
  return names;
}

bool is_view(const c10::FunctionSchema &schema) {
  return std::any_of(schema.returns().begin(), schema.returns().end(), [](const auto &result) {
    return result.alias_info() && !result.alias_info()->isWrite();
  });
}

}  // namespace

Operator::Operator(const c10::OperatorHandle &op) : handle(op) {
  static std::atomic<int64_t> made_count{0};
  serial = made_count++;
  const c10::FunctionSchema &schema = op.schema();
  const uint32_t traits = (op.hasTag(at::Tag::pointwise) ? GRAFT_OP_ELEMENTWISE : 0) |
                          (op.hasTag(at::Tag::dynamic_output_shape) ? GRAFT_OP_DATA_DEPENDENT : 0);
  check(graft_op_get(backend, c10::toString(schema).c_str(), traits, &record));
  TORCH_CHECK(!is_split_above_autograd(op), graft_backend_name(backend), "'s kernel for ",
              op.operator_name(), " is refused: ", kSplitAboveAutograd);

  for (size_t i = 0; i < schema.arguments().size(); i++) {
    const c10::TypePtr &type = schema.arguments()[i].real_type();
    args.push_back({enum_kind_of(type), graft_op_access(record, i), graft_op_may_write(record, i),
                    graft_op_takes_from_host(record, i)});
    if (type->isSubtypeOf(*c10::OptionalType::create(c10::GeneratorType::get())))
      generator_index = i;
  }
  is_random = generator_index || op.hasTag(at::Tag::nondeterministic_seeded);

  parts = find_parts(op.operator_name());
  for (const DispatchKey key : {DispatchKey::CompositeExplicitAutograd,
                                DispatchKey::CompositeExplicitAutogradNonFunctional})
    if (!parts && !computes_on_host(op) && op.hasKernelForDispatchKey(key)) composite_key = key;
}

void install_router() {
  auto listener = std::make_unique<Operators>();
  operators = listener.get();
  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  new c10::RegistrationHandleRAII(dispatcher.addRegistrationListener(std::move(listener)));
  permanent_library("_", DispatchKey::PrivateUse1)
      .fallback(torch::CppFunction::makeFromBoxedFunction<route_any>());

  // A composite kernel would hide an op from that fallback, so each op is registered by name too.
  const std::unordered_set<std::string> row_names = vet_rows();
  torch::Library &ops = permanent_library("aten", DispatchKey::PrivateUse1);
  for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
    const auto op = name.getNamespace() == "aten" ? dispatcher.findSchema(name) : std::nullopt;
    if (!op || op->hasKernelForDispatchKey(DispatchKey::PrivateUse1) ||
        is_split_above_autograd(*op))
      continue;
    if (computes_on_host(*op) || find_parts(name) ||
        (row_names.count(name.name) && !is_view(op->schema())))
      ops.impl(c10::toString(name).c_str(),
               torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AtenKernel>()));
  }
}

}  // namespace graft
