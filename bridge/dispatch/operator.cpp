// Works out how each op is to be treated.
#include "bridge/dispatch/operator.h"

#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <atomic>
#include <mutex>
#include <unordered_map>

namespace graft {
namespace {

using c10::DispatchKey;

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

std::optional<size_t> argument_returned_as(const c10::FunctionSchema &schema,
                                           const c10::Argument &result) {
  for (size_t i = 0;
       result.alias_info() && result.alias_info()->isWrite() && i < schema.arguments().size();
       i++) {
    const c10::AliasInfo *alias = schema.arguments()[i].alias_info();
    if (alias && *alias == *result.alias_info()) return i;
  }
  return std::nullopt;
}

bool is_elementwise(const c10::OperatorHandle &op) {
  return op.hasTag(at::Tag::pointwise) ||
         graft_op_is_untagged_elementwise(c10::toString(op.operator_name()).c_str());
}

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

}  // namespace

void install_operators() {
  auto listener = std::make_unique<Operators>();
  operators = listener.get();
  new c10::RegistrationHandleRAII(
      c10::Dispatcher::singleton().addRegistrationListener(std::move(listener)));
}

std::shared_ptr<const Operator> operator_of(const c10::OperatorHandle &op) {
  return operators->get(op);
}

bool is_view(const c10::FunctionSchema &schema) {
  return std::any_of(schema.returns().begin(), schema.returns().end(), [](const auto &result) {
    return result.alias_info() && !result.alias_info()->isWrite();
  });
}

std::optional<c10::OperatorHandle> find_op(const std::string &name) {
  return c10::Dispatcher::singleton().findSchema(torch::jit::parseName(name));
}

c10::OperatorHandle op_named(const std::string &name) {
  const c10::OperatorName parsed = torch::jit::parseName(name);
  return c10::Dispatcher::singleton().findSchemaOrThrow(parsed.name.c_str(),
                                                        parsed.overload_name.c_str());
}

// Their composite kernel is the CPU's own C++ shape function, and then a call of their out= form.
bool is_structured(const c10::OperatorHandle &op) {
  return is_aten(op.operator_name()) && op.hasKernelForDispatchKey(DispatchKey::CPU) &&
         op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
}

bool computes_on_host(const c10::OperatorHandle &op) {
  const std::string name = c10::toString(op.operator_name());
  return op.hasKernelForDispatchKey(DispatchKey::CPU) || graft_op_is_host_only(name.c_str()) ||
         (graft_op_has_hidden_cpu_kernel(name.c_str()) && composite_key_of(op));
}

std::optional<DispatchKey> composite_key_of(const c10::OperatorHandle &op) {
  for (const DispatchKey key : {DispatchKey::CompositeExplicitAutogradNonFunctional,
                                DispatchKey::CompositeExplicitAutograd})
    if (op.hasKernelForDispatchKey(key)) return key;
  if (graft_op_may_stay_whole(c10::toString(op.operator_name()).c_str()))
    return DispatchKey::CompositeImplicitAutograd;
  return std::nullopt;
}

const char *kernel_refusal(const c10::OperatorHandle &op) {
  if (!op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) || computes_on_host(op) ||
      composite_key_of(op) == DispatchKey::CompositeImplicitAutograd)
    return nullptr;
  return "PyTorch splits the op above autograd, so a kernel for it would break backward; write "
         "kernels for its parts";
}

graft_op *record_of(const c10::OperatorHandle &op) {
  const uint32_t traits = (is_elementwise(op) ? GRAFT_OP_ELEMENTWISE : 0) |
                          (op.hasTag(at::Tag::dynamic_output_shape) ? GRAFT_OP_DATA_DEPENDENT : 0) |
                          (op.hasTag(at::Tag::nondeterministic_seeded) ? GRAFT_OP_SEEDED : 0) |
                          (is_structured(op) ? GRAFT_OP_STRUCTURED : 0);
  graft_op *record = nullptr;
  check(graft_op_get(backend, c10::toString(op.schema()).c_str(), traits, &record));
  return record;
}

Operator::Operator(const c10::OperatorHandle &op)
    : handle(op), record(record_of(op)), is_pytorchs_own(is_aten(op.operator_name())) {
  static std::atomic<int64_t> made_count{0};
  serial = made_count++;
  TORCH_CHECK(!kernel_refusal(op), graft_backend_name(backend), "'s kernel for ",
              op.operator_name(), " is refused: ", kernel_refusal(op));

  const c10::FunctionSchema &schema = op.schema();
  needs_contiguous_out = is_pytorchs_own && !is_elementwise(op) && !schema.arguments().empty() &&
                         schema.arguments().back().is_out();
  for (const c10::Argument &result : schema.returns())
    returned_args.push_back(argument_returned_as(schema, result));
  for (size_t i = 0; i < schema.arguments().size(); i++) {
    const c10::TypePtr &type = schema.arguments()[i].real_type();
    enum_kinds.push_back(enum_kind_of(type));
    if (type->isSubtypeOf(*c10::OptionalType::create(c10::GeneratorType::get())))
      generator_index = i;
  }

  // Another library's op runs its composite kernel whether or not it has been intercepted.
  if (!(is_pytorchs_own && computes_on_host(op))) composite_key = composite_key_of(op);
  if (graft_op_has_portable_cpu_kernel(graft_op_name(record))) composite_key = DispatchKey::CPU;
  graft_op_set_state(record, GRAFT_OP_HAS_COMPOSITE, composite_key ? GRAFT_OP_HAS_COMPOSITE : 0);
}

}  // namespace graft
