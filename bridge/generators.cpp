#include "generators.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <cstring>
#include <mutex>
#include <vector>

#include "capture.h"
#include "nested_calls.h"

namespace graft {
namespace {

// Callers hold mutex_, as they do for PyTorch's own generators. The state has CUDA's format.
class Generator final : public c10::GeneratorImpl {
 public:
  Generator(c10::DeviceIndex index, Draw next)
      : GeneratorImpl({kDeviceType, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        next_(next) {}

  static c10::DeviceType device_type() { return kDeviceType; }

  Draw take() {
    const Draw draw = next_;
    next_.offset += GRAFT_RANDOM_OFFSET_STEP;
    return draw;
  }

  void set_current_seed(uint64_t seed) override { move_to({seed, 0}); }
  uint64_t current_seed() const override { return next_.seed; }
  void set_offset(uint64_t offset) override { move_to({next_.seed, offset}); }
  uint64_t get_offset() const override { return next_.offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return next_.seed;
  }

  void set_state(const c10::TensorImpl &state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof next_, "RNG state is wrong size: a ",
                graft_backend_name(backend), " generator has ", sizeof next_, " bytes, not ",
                state.numel());
    Draw next;
    std::memcpy(&next, state.data(), sizeof next);
    move_to(next);
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    at::TensorBase state = at::detail::empty_cpu({sizeof next_}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), &next_, sizeof next_);
    return state.getIntrusivePtr();
  }

 private:
  // A replay would not repeat it, and would draw other numbers than the program counts on.
  void move_to(Draw next) {
    TORCH_CHECK(!is_recorded(device()),
                "setting a generator's state cannot be captured; checkpointing does that, unless "
                "it is given preserve_rng_state=False");
    next_ = next;
  }

  Generator *clone_impl() const override { return new Generator(device().index(), next_); }

  Draw next_;
};

std::vector<at::Generator> *const default_generators = new std::vector<at::Generator>;

// Hands Python the generators, which no function of older PyTorch does for this device.
void box_default_generators(const c10::OperatorHandle &, torch::jit::Stack *stack) {
  c10::impl::GenericList list(c10::GeneratorType::get());
  for (const at::Generator &generator : *default_generators) list.push_back(generator);
  stack->emplace_back(std::move(list));
}

// Those that a trace can hold, and that the tracer drops if nothing uses their results.
std::vector<std::string> list_random_ops() {
  c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
  std::vector<std::string> names;
  for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (op && op->hasTag(at::Tag::nondeterministic_seeded) && !op->schema().is_mutable() &&
        !op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd))
      names.push_back(c10::toString(name));
  }
  return names;
}

}  // namespace

const at::Generator &default_generator(c10::DeviceIndex index) {
  index = resolve_index(index);
  check(graft_device_check_index(backend, index));
  return (*default_generators)[index];
}

at::Generator new_generator(c10::DeviceIndex index) {
  index = resolve_index(index);
  check(graft_device_check_index(backend, index));
  return at::make_generator<Generator>(index, Draw{c10::default_rng_seed_val, 0});
}

Draw take_draw(const at::Generator &generator) {
  auto *impl = at::check_generator<Generator>(generator);
  const std::lock_guard lock(impl->mutex_);
  return impl->take();
}

// Seeding it in the usual way would keep only 32 bits, and a long run would repeat its masks.
at::Generator host_generator(Draw draw) {
  at::Generator generator = at::detail::createCPUGenerator(draw.seed);
  auto *impl = generator.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = impl->engine();
  at::mt19937_data_pod data = engine.data();
  graft_random_expand(draw.seed, draw.offset, data.state_.data(), data.state_.size());
  engine.set_data(data);
  impl->set_engine(engine);
  return generator;
}

void call_with_device_draws(c10::DeviceIndex index, c10::function_ref<void()> kernel) {
  const auto lend_generator = [index](const c10::OperatorHandle &op, torch::jit::Stack &stack) {
    if (!op.hasTag(at::Tag::nondeterministic_seeded) || !is_aten(op.operator_name())) return false;
    const auto position = op.schema().argumentIndexWithName("generator");
    const Arguments args = arguments_of(op, stack);
    if (!position || involves_device(args)) return false;
    c10::IValue &generator = torch::jit::peek(stack, *position, args.size());
    if (generator.isNone() || !generator.toGenerator().defined())
      generator = host_generator(take_draw(default_generator(index)));
    return false;
  };
  const NestedCalls nested(lend_generator);
  kernel();
}

void install_generators() {
  // Seeding must not start a plugin that probes late, so each device that it might have gets one.
  const int32_t count =
      graft_backend_is_probed(backend) ? graft_backend_device_count(backend) : GRAFT_MAX_DEVICES;
  for (int32_t i = 0; i < count; i++) {
    default_generators->push_back(
        at::make_generator<Generator>(static_cast<c10::DeviceIndex>(i), Draw{}));
    default_generators->back().seed();
  }
  permanent_fragment("graft").def(
      "default_generators() -> Generator[]",
      torch::CppFunction::makeFromBoxedFunction<box_default_generators>());
  permanent_fragment("graft_rules")
      .def("random_ops() -> str[]",
           torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(list_random_ops)));
}

}  // namespace graft
