// Turns a boxed call into C values for the plugin's kernels, and their results back.
#include <ATen/native/Resize.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <c10/core/DefaultDtype.h>

#include "bridge/dispatch/plugin_call.h"
#include "bridge/dispatch/router.h"
#include "bridge/dispatch/settings.h"
#include "bridge/dispatch/work.h"
#include "bridge/fallback/fallback.h"

namespace graft {
namespace {

// Values are written in place: copying one that was just built stalls the processor.
class Marshal {
 public:
  Marshal(graft_stream *stream, graft_arena *arena, const TensorFinder *find = nullptr)
      : stream_(stream), arena_(arena), find_(find) {}

  // False if some value has no faithful form in C.
  bool is_faithful() const { return is_faithful_; }

  C10_ALWAYS_INLINE void write(const c10::IValue &given, graft_kind enum_kind, graft_value &out) {
    out.kind = GRAFT_KIND_NONE;
    out.count = 0;
    if (given.isTensor()) {
      if (given.toTensor().defined()) write_tensor(given.toTensor(), out);
    } else if (given.isInt() && !enum_kind) {
      out.kind = GRAFT_KIND_INT;
      out.integer = given.toInt();
    } else {
      write_other(given, enum_kind, out);
    }
  }

 private:
  void write_other(const c10::IValue &given, graft_kind enum_kind, graft_value &out) {
    if (given.isInt()) {
      out.kind = enum_kind;
      out.integer = translate(given.toInt(), enum_kind);
    } else if (given.isScalar()) {
      write_number(given.toScalar(), out);
    } else if (given.isList()) {
      write_list(given.toListRef(), enum_kind, out);
    } else if (given.isString()) {
      out.kind = GRAFT_KIND_STRING;
      out.count = given.toStringRef().size();
      out.string = given.toStringRef().c_str();
    } else if (given.isDevice()) {
      const c10::Device device = given.toDevice();
      out.kind = GRAFT_KIND_DEVICE;
      out.integer = graft_device_index(graft_stream_device(stream_));
      is_faithful_ &=
          device.type() == kDeviceType && (!device.has_index() || device.index() == out.integer);
    } else if (!given.isNone() && !given.isGenerator()) {
      out.kind = GRAFT_KIND_OPAQUE;
    }
  }

  int64_t translate(int64_t number, graft_kind enum_kind) {
    static_assert(static_cast<int>(c10::MemoryFormat::Preserve) == GRAFT_FORMAT_PRESERVE &&
                  static_cast<int>(c10::MemoryFormat::ChannelsLast) == GRAFT_FORMAT_CHANNELS_LAST &&
                  static_cast<int>(c10::MemoryFormat::ChannelsLast3d) ==
                      GRAFT_FORMAT_CHANNELS_LAST_3D);
    if (enum_kind == GRAFT_KIND_DTYPE) {
      number = dtype_of(static_cast<c10::ScalarType>(number));
      is_faithful_ &= number != GRAFT_DTYPE_UNKNOWN;
    } else if (enum_kind == GRAFT_KIND_LAYOUT) {
      is_faithful_ &= static_cast<c10::Layout>(number) == at::kStrided;
    }
    return number;
  }

  void write_number(const c10::Scalar &scalar, graft_value &out) {
    out.count = 0;
    if (scalar.isFloatingPoint()) {
      out.kind = GRAFT_KIND_FLOAT;
      out.real = scalar.toDouble();
    } else if (scalar.isBoolean()) {
      out.kind = GRAFT_KIND_BOOL;
      out.boolean = scalar.toBool();
    } else if (scalar.isComplex()) {
      out.kind = GRAFT_KIND_COMPLEX;
      out.parts[0] = scalar.toComplexDouble().real();
      out.parts[1] = scalar.toComplexDouble().imag();
    } else if (scalar.type() == at::kLong || scalar.toUInt64() <= INT64_MAX) {
      out.kind = GRAFT_KIND_INT;
      out.integer = scalar.toLong();
    } else {
      is_faithful_ = false;
    }
  }

  C10_ALWAYS_INLINE void write_tensor(const at::Tensor &given, graft_value &out) {
    out.kind = GRAFT_KIND_TENSOR;
    if (C10_UNLIKELY(find_)) return write_found(given, out);
    auto *view = new (arena_new<graft_view>(arena_, 1)) graft_view(view_of(given, stream_));
    if (!view->stream && !view->tensor.rank) add_number(given, *view);
    out.tensor = &view->tensor;
  }

  void write_found(const at::Tensor &given, graft_value &out) {
    out.tensor = (*find_)(given);
    if (!out.tensor) write_number(at::native::_local_scalar_dense_cpu(given), out);
  }

  void add_number(const at::Tensor &given, graft_view &view) {
    auto *number = arena_new<graft_value>(arena_, 1);
    const bool is_plain = !view.is_conjugated && !view.is_negated;
    write_number(is_plain ? at::native::_local_scalar_dense_cpu(given) : given.item(), *number);
    view.number = number;
    view.is_weak = given.unsafeGetTensorImpl()->is_wrapped_number();
  }

  void write_list(c10::ArrayRef<c10::IValue> given, graft_kind enum_kind, graft_value &out) {
    auto *items = arena_new<graft_value>(arena_, given.size());
    for (size_t i = 0; i < given.size(); i++) write(given[i], enum_kind, items[i]);
    out.kind = GRAFT_KIND_LIST;
    out.count = given.size();
    out.items = items;
  }

  graft_stream *stream_;
  graft_arena *arena_;
  const TensorFinder *find_;
  bool is_faithful_ = true;
};

at::Tensor own_tensor(const graft_value &value, const graft_device *device) {
  const graft_view &view = *graft_view_of(&value);
  const auto rank = static_cast<size_t>(view.tensor.rank);
  return tensor_on(storage_of(view.buffer, device), c10::scalarTypeToTypeMeta(scalar_type_of(view)),
                   {view.tensor.sizes, rank}, {view.tensor.strides, rank}, 0);
}

c10::IValue own_result(const graft_value &value, const c10::Type &type,
                       const graft_device *device) {
  if (value.kind == GRAFT_KIND_TENSOR) return own_tensor(value, device);
  switch (type.kind()) {
    case c10::TypeKind::TensorType: return at::Tensor();
    case c10::TypeKind::ListType: {
      c10::impl::GenericList list(type.containedType(0));
      for (size_t i = 0; value.kind == GRAFT_KIND_LIST && i < value.count; i++)
        list.push_back(own_result(value.items[i], *type.containedType(0), device));
      return list;
    }
    default: break;
  }
  switch (value.kind) {
    case GRAFT_KIND_BOOL: return value.boolean;
    case GRAFT_KIND_INT: return value.integer;
    case GRAFT_KIND_FLOAT: return value.real;
    case GRAFT_KIND_COMPLEX: return c10::complex<double>(value.parts[0], value.parts[1]);
    default: return {};
  }
}

Products products_of(const Call &call) {
  if (call.op.is_elementwise) return {};
  const bool of_float16 =
      std::any_of(call.args.begin(), call.args.end(), [](const c10::IValue &arg) {
        return arg.isTensor() && arg.toTensor().scalar_type() == at::kHalf;
      });
  return {true, call.op.convolves, of_float16};
}

// Its `args` are null if some argument has no faithful form in C.
C10_ALWAYS_INLINE graft_invocation invocation_of(const Call &call, bool is_for_rules_only,
                                                 graft_arena *arena) {
  Marshal marshal(call.stream, arena);
  auto *args = arena_new<graft_value>(arena, call.args.size());
  for (size_t i = 0; i < call.args.size(); i++)
    marshal.write(call.args[i], call.op.args[i].enum_kind, args[i]);
  const at::ScalarType default_dtype = c10::get_default_dtype_as_scalartype();
  const int64_t shape_context =
      call.op.serial * c10::NumScalarTypes + static_cast<int64_t>(default_dtype);
  return {call.op.record,
          call.stream,
          arena,
          marshal.is_faithful() ? args : nullptr,
          call.draw.seed,
          call.draw.offset,
          shape_context,
          const_cast<Call *>(&call),
          dtype_of(default_dtype),
          is_for_rules_only,
          GRAFT_ROUTE_KERNEL,
          current_settings(products_of(call))};
}

// PyTorch rejects that for some ops. The CPU's kernel knows which.
bool resizes_an_input(const Call &call, const at::Tensor &out, const at::Tensor &result) {
  if (out.sizes() == result.sizes()) return false;
  int uses = 0;
  for (const c10::IValue &arg : call.args)
    for_each_tensor(arg, [&](const at::Tensor &tensor) { uses += tensor.is_same(out); });
  return uses > 1;
}

// Moves new results into the out= tensors that had other sizes. False leaves the call to the host.
bool deliver_resized(const Call &call, const graft_value *made) {
  for (size_t i = 0; i < call.results.size(); i++) {
    if (!call.op.returned_args[i] || made[i].kind != GRAFT_KIND_TENSOR) continue;
    const at::Tensor &out = call.args[*call.op.returned_args[i]].toTensor();
    if (!i && resizes_an_input(call, out, call.results[i].toTensor())) return false;
    at::native::resize_output_check(out, call.results[i].toTensor().sizes());  // Warns.
    deliver(out, call.results[i].toTensor());
  }
  return true;
}

}  // namespace

const graft_value *describe_values(const Operator *op, Arguments values, graft_stream *stream,
                                   graft_arena *arena, TensorFinder find) {
  Marshal marshal(stream, arena, &find);
  auto *described = arena_new<graft_value>(arena, values.size());
  for (size_t i = 0; i < values.size(); i++)
    marshal.write(values[i], op ? op->args[i].enum_kind : GRAFT_KIND_NONE, described[i]);
  return marshal.is_faithful() ? described : nullptr;
}

std::vector<int64_t> dry_run_entries(const Operator &op, Arguments args, bool is_for_rules_only) {
  Results unused;
  const Call call{op, args, unused, current_stream(check_devices(op, args).index()), {}};
  Arena arena;
  graft_invocation invocation = invocation_of(call, is_for_rules_only, arena.get());
  std::vector<int64_t> indices;
  const auto note = [](void *found, size_t index) noexcept {
    static_cast<std::vector<int64_t> *>(found)->push_back(static_cast<int64_t>(index));
  };
  if (invocation.args) check(graft_kernel_dry_run(&invocation, note, &indices));
  return indices;
}

bool run_on_plugin(const Call &call, bool is_for_rules_only) {
  const graft_meter_reading start = graft_meter_start();
  Arena arena;
  graft_invocation invocation = invocation_of(call, is_for_rules_only, arena.get());
  if (!invocation.args) return false;

  Work work(call, writes_of(call.op), invocation.args);
  const size_t result_count = call.op.returned_args.size();
  auto *made = arena_new<graft_value>(arena.get(), result_count);
  graft_status status = graft_kernel_run(&invocation, made);
  if (status == GRAFT_DECLINED) {
    if (invocation.route == GRAFT_ROUTE_BORROWED) run_on_host(call, invocation.route);
    work.add_results(call.results);
    return invocation.route == GRAFT_ROUTE_BORROWED;
  }
  check(status);

  // Every new buffer gets its owner before anything else can throw.
  bool resizes = false;
  for (size_t i = 0; i < result_count; i++) {
    const bool is_argument = call.op.returned_args[i].has_value();
    if (is_argument && made[i].kind == GRAFT_KIND_NONE) continue;
    resizes |= is_argument;
    call.results[i] = own_result(made[i], *call.op.handle.schema().returns()[i].type(),
                                 graft_stream_device(call.stream));
  }
  work.add_results(call.results);
  if (resizes && !deliver_resized(call, made)) return false;
  if (start.is_taken)
    check(graft_op_stop_meter(call.op.record, &start, invocation.route, call.stream));
  return true;
}

}  // namespace graft
