#include "bridge/device/generators.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <c10/util/Synchronized.h>

#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "bridge/dispatch/nested_calls.h"
#include "bridge/graph/capture.h"

namespace graft {
namespace {

// The next seed and offset. Generators can share one through graph-safe state, so it has a lock.
using Position = c10::Synchronized<Draw>;

// Callers hold mutex_, as they do for PyTorch's own generators. The state has CUDA's format.
class Generator final : public c10::GeneratorImpl {
 public:
  Generator(c10::DeviceIndex index, std::shared_ptr<Position> position)
      : GeneratorImpl({kDeviceType, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        position_(std::move(position)) {}

  Generator(c10::DeviceIndex index, Draw next)
      : Generator(index, std::make_shared<Position>(next)) {}

  static c10::DeviceType device_type() { return kDeviceType; }

  Draw take() {
    return position_->withLock([](Draw &next) {
      return std::exchange(next, {next.seed, next.offset + GRAFT_RANDOM_OFFSET_STEP});
    });
  }

  void set_current_seed(uint64_t seed) override { move_to({seed, 0}); }
  uint64_t current_seed() const override { return next_draw().seed; }
  void set_offset(uint64_t offset) override { move_to({current_seed(), offset}); }
  uint64_t get_offset() const override { return next_draw().offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return current_seed();
  }

  void set_state(const c10::TensorImpl &state) override {
    at::detail::check_rng_state(state);
    Draw next;
    TORCH_CHECK(state.numel() == sizeof next, "RNG state is wrong size: a ",
                graft_backend_name(backend), " generator has ", sizeof next, " bytes, not ",
                state.numel());
    std::memcpy(&next, state.data(), sizeof next);
    move_to(next);
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const Draw next = next_draw();
    at::TensorBase state = at::detail::empty_cpu({sizeof next}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), &next, sizeof next);
    return state.getIntrusivePtr();
  }

  // As on CUDA, a graph-safe state is a generator, and a draw from either one advances both.
  c10::intrusive_ptr<GeneratorImpl> graphsafe_get_state() const override {
    return c10::make_intrusive<Generator>(device().index(), position_);
  }

  void graphsafe_set_state(const c10::intrusive_ptr<GeneratorImpl> &state) override {
    TORCH_CHECK(state->device().type() == kDeviceType, "expected the state of a ",
                graft_backend_name(backend), " generator, but got one of ", state->device());
    check_not_recorded();
    position_ = static_cast<const Generator &>(*state).position_;
  }

 private:
  Draw next_draw() const {
    return position_->withLock([](const Draw &next) { return next; });
  }

  // A replay would not repeat a change of state, and so would draw unexpected numbers.
  void check_not_recorded() const {
    TORCH_CHECK(!is_recorded(device()),
                "setting a generator's state cannot be captured; checkpointing does that, unless "
                "it is given preserve_rng_state=False");
  }

  void move_to(Draw next) {
    check_not_recorded();
    position_->withLock([&](Draw &kept) { kept = next; });
  }

  Generator *clone_impl() const override { return new Generator(device().index(), next_draw()); }

  std::shared_ptr<Position> position_;
};

std::vector<at::Generator> *const default_generators = new std::vector<at::Generator>;

// Hands Python the generators, which no function of older PyTorch does for this device.
void box_default_generators(const c10::OperatorHandle &, torch::jit::Stack *stack) {
  c10::impl::GenericList list(c10::GeneratorType::get());
  for (const at::Generator &generator : *default_generators) list.push_back(generator);
  stack->emplace_back(std::move(list));
}

// The random ops that can be traced, and that the tracer drops if their results are unused.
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
    if (!position || device_among(args)) return false;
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
  define_request("random_ops() -> str[]", TORCH_FN(list_random_ops));
}

}  // namespace graft
