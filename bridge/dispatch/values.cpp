#include "bridge/dispatch/values.h"

#include <ATen/native/Resize.h>
#include <ATen/ops/_local_scalar_dense_native.h>

namespace graft {
namespace {

// Values are written in place: copying one that was just built stalls the processor.
class Marshal {
 public:
  Marshal(graft_arena *arena, graft_described &described, const TensorFinder *find)
      : arena_(arena), described_(described), find_(find) {}

  C10_ALWAYS_INLINE void write_all(const Operator *op, Arguments values) {
    auto *written = arena_new<graft_value>(arena_, values.size());
    for (index_ = 0; index_ < values.size(); index_++)
      write(values[index_], op ? op->enum_kinds[index_] : GRAFT_KIND_NONE, written[index_]);
    if (!described_.stream && !find_ && named_device_ != -1) stream_on(named_device_);
    described_.values = written;
  }

 private:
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
      out.integer = device.type() == kDeviceType ? resolve_index(device.index()) : -1;
      if (named_device_ == -1) named_device_ = static_cast<c10::DeviceIndex>(out.integer);
    } else if (!given.isNone() && !given.isGenerator()) {
      for_each_tensor(given, [&](const at::Tensor &tensor) { write_tensor(tensor, out); });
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
      described_.is_unfaithful |= number == GRAFT_DTYPE_UNKNOWN;
    } else if (enum_kind == GRAFT_KIND_LAYOUT) {
      described_.is_unfaithful |= static_cast<c10::Layout>(number) != at::kStrided;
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
      described_.is_unfaithful = true;
    }
  }

  C10_ALWAYS_INLINE void write_tensor(const at::Tensor &given, graft_value &out) {
    out.kind = GRAFT_KIND_TENSOR;
    if (C10_UNLIKELY(find_)) return write_found(given, out);
    graft_tensor_use *use = graft_uses_add(&described_.tensors, index_, GRAFT_ACCESS_READ, arena_);
    if (!use) raise(graft_status_no_memory());
    out.tensor = &use->view.tensor;
    if (given.unsafeGetTensorImpl()->is_privateuseone())
      new (&use->view) graft_view(view_of(given, stream_on(given.device().index())));
    else
      describe_elsewhere(given, *use);
  }

  C10_ALWAYS_INLINE graft_stream *stream_on(c10::DeviceIndex device) {
    if (device == first_device_) return described_.stream;
    if (described_.stream) return current_stream(device);
    first_device_ = device;
    return described_.stream = current_stream(device);
  }

  void write_found(const at::Tensor &given, graft_value &out) {
    out.tensor = (*find_)(given, index_);
    if (!out.tensor) write_number(at::native::_local_scalar_dense_cpu(given), out);
  }

  void describe_elsewhere(const at::Tensor &given, graft_tensor_use &use) {
    graft_view &view = use.view = given.is_cpu() ? view_of(given, nullptr) : graft_view{};
    if (!given.is_cpu()) {
      const std::string name = given.device().str();
      use.foreign_device = graft_arena_string(arena_, name.data(), name.size());
      if (!use.foreign_device) raise(graft_status_no_memory());
    } else if (!view.tensor.rank && view.tensor.dtype != GRAFT_DTYPE_UNKNOWN) {
      auto *number = arena_new<graft_value>(arena_, 1);
      const bool is_plain = !view.is_conjugated && !view.is_negated;
      write_number(is_plain ? at::native::_local_scalar_dense_cpu(given) : given.item(), *number);
      view.number = number;
      view.is_weak = given.unsafeGetTensorImpl()->is_wrapped_number();
    }
  }

  void write_list(c10::ArrayRef<c10::IValue> given, graft_kind enum_kind, graft_value &out) {
    auto *items = arena_new<graft_value>(arena_, given.size());
    for (size_t i = 0; i < given.size(); i++) write(given[i], enum_kind, items[i]);
    out.kind = GRAFT_KIND_LIST;
    out.count = given.size();
    out.items = items;
  }

  graft_arena *arena_;
  graft_described &described_;
  const TensorFinder *find_;
  size_t index_ = 0;
  c10::DeviceIndex first_device_ = -1, named_device_ = -1;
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

// PyTorch rejects that for some ops. The CPU's kernel knows which.
bool resizes_an_input(const Call &call, const at::Tensor &out, const at::Tensor &result) {
  if (out.sizes() == result.sizes()) return false;
  int uses = 0;
  for (const c10::IValue &arg : call.args)
    for_each_tensor(arg, [&](const at::Tensor &tensor) { uses += tensor.is_same(out); });
  return uses > 1;
}

// Moves new results into the out= tensors that had other sizes.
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

void describe_values(const Operator *op, Arguments values, graft_arena *arena, graft_described &out,
                     const TensorFinder *find) {
  Marshal(arena, out, find).write_all(op, values);
}

bool take_results(const Call &call, const graft_value *made) {
  // Every new buffer gets its owner before anything else can throw.
  bool resizes = false;
  for (size_t i = 0; i < call.results.size(); i++) {
    const bool is_argument = call.op.returned_args[i].has_value();
    if (is_argument && made[i].kind == GRAFT_KIND_NONE) continue;
    resizes |= is_argument;
    call.results[i] = own_result(made[i], *call.op.handle.schema().returns()[i].type(),
                                 graft_stream_device(call.stream));
  }
  // PyTorch leaves it to the kernel of an in-place foreach op to tell autograd of the writes.
  if (call.results.empty() && graft_op_is_foreach_in_place(call.op.record))
    for_each_tensor(call.args[0],
                    [](const at::Tensor &x) { x.unsafeGetTensorImpl()->bump_version(); });
  return !resizes || deliver_resized(call, made);
}

}  // namespace graft
