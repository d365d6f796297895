// Turns a boxed call into C values for the plugin's kernels, and their results back.
#include <ATen/native/Resize.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <c10/core/DefaultDtype.h>

#include "call.h"

namespace graft {
namespace {

class Marshal {
 public:
  Marshal(graft_stream *stream, graft_arena *arena) : stream_(stream), arena_(arena) {}

  // False if some value has no faithful form in C.
  bool is_faithful() const { return is_faithful_; }

  graft_value value(const c10::IValue &given, graft_kind enum_kind) {
    if (given.isTensor()) return tensor(given.toTensor());
    if (given.isInt() && enum_kind) return enumerator(given.toInt(), enum_kind);
    if (given.isInt()) return integer(GRAFT_KIND_INT, given.toInt());
    if (given.isScalar()) return number(given.toScalar());
    if (given.isNone() || given.isGenerator()) return of_kind(GRAFT_KIND_NONE);
    if (given.isList()) return list(given.toListRef(), enum_kind);
    if (given.isString()) return string(given.toStringRef());
    if (!given.isDevice()) return of_kind(GRAFT_KIND_OPAQUE);
    is_faithful_ &= given.toDevice().type() == kDeviceType;
    return integer(GRAFT_KIND_DEVICE, graft_device_index(graft_stream_device(stream_)));
  }

 private:
  static graft_value of_kind(graft_kind kind) {
    graft_value value{};
    value.kind = kind;
    return value;
  }

  static graft_value integer(graft_kind kind, int64_t integer) {
    graft_value value = of_kind(kind);
    value.integer = integer;
    return value;
  }

  graft_value enumerator(int64_t number, graft_kind kind) {
    if (kind == GRAFT_KIND_DTYPE) {
      number = dtype_of(static_cast<c10::ScalarType>(number));
      is_faithful_ &= number != GRAFT_DTYPE_UNKNOWN;
    } else if (kind == GRAFT_KIND_LAYOUT) {
      is_faithful_ &= static_cast<c10::Layout>(number) == at::kStrided;
    }
    static_assert(static_cast<int>(c10::MemoryFormat::Preserve) == GRAFT_FORMAT_PRESERVE &&
                  static_cast<int>(c10::MemoryFormat::ChannelsLast) == GRAFT_FORMAT_CHANNELS_LAST &&
                  static_cast<int>(c10::MemoryFormat::ChannelsLast3d) ==
                      GRAFT_FORMAT_CHANNELS_LAST_3D);
    return integer(kind, number);
  }

  graft_value number(const c10::Scalar &scalar) {
    graft_value value = of_kind(GRAFT_KIND_NONE);
    if (scalar.isFloatingPoint()) {
      value.kind = GRAFT_KIND_FLOAT;
      value.real = scalar.toDouble();
    } else if (scalar.isBoolean()) {
      value.kind = GRAFT_KIND_BOOL;
      value.boolean = scalar.toBool();
    } else if (scalar.isComplex()) {
      value.kind = GRAFT_KIND_COMPLEX;
      value.parts[0] = scalar.toComplexDouble().real();
      value.parts[1] = scalar.toComplexDouble().imag();
    } else if (scalar.type() == at::kLong || scalar.toUInt64() <= INT64_MAX) {
      value = integer(GRAFT_KIND_INT, scalar.toLong());
    } else {
      is_faithful_ = false;
    }
    return value;
  }

  graft_value tensor(const at::Tensor &given) {
    if (!given.defined()) return of_kind(GRAFT_KIND_NONE);
    auto *view = arena_new<graft_view>(arena_, 1);
    *view = view_of(given, stream_);
    if (given.is_cpu() && !given.dim()) {
      auto *held = arena_new<graft_value>(arena_, 1);
      const bool is_plain = !view->is_conjugated && !view->is_negated;
      *held = number(is_plain ? at::native::_local_scalar_dense_cpu(given) : given.item());
      view->number = held;
      view->is_weak = given.unsafeGetTensorImpl()->is_wrapped_number();
    }
    graft_value value = of_kind(GRAFT_KIND_TENSOR);
    value.tensor = &view->tensor;
    return value;
  }

  graft_value list(c10::ArrayRef<c10::IValue> given, graft_kind enum_kind) {
    auto *items = arena_new<graft_value>(arena_, given.size());
    for (size_t i = 0; i < given.size(); i++) items[i] = value(given[i], enum_kind);
    graft_value result = of_kind(GRAFT_KIND_LIST);
    result.count = given.size();
    result.items = items;
    return result;
  }

  static graft_value string(const std::string &text) {
    graft_value value = of_kind(GRAFT_KIND_STRING);
    value.count = text.size();
    value.string = text.c_str();
    return value;
  }

  graft_stream *stream_;
  graft_arena *arena_;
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

}  // namespace

bool run_on_plugin(const Call &call) {
  Arena arena;
  Marshal marshal(call.stream, arena.get());
  auto *args = arena_new<graft_value>(arena.get(), call.args.size());
  for (size_t i = 0; i < call.args.size(); i++)
    args[i] = marshal.value(call.args[i], call.op.args[i].enum_kind);
  if (!marshal.is_faithful()) return false;

  const auto &returns = call.op.handle.schema().returns();
  auto *made = arena_new<graft_value>(arena.get(), returns.size());
  const int64_t shape_context = call.op.serial * c10::NumScalarTypes +
                                static_cast<int64_t>(c10::get_default_dtype_as_scalartype());
  graft_invocation invocation{
      call.op.record, call.stream,      arena.get(),   args,
      call.draw.seed, call.draw.offset, shape_context, const_cast<Call *>(&call)};
  graft_status status = graft_kernel_run(&invocation, made);
  if (graft_status_code(status) == GRAFT_CODE_DECLINED) return false;
  check(status);

  // Every new buffer gets its owner before anything else can throw.
  for (size_t i = 0; i < returns.size(); i++)
    if (made[i].kind != GRAFT_KIND_NONE || !call.op.returned_args[i])
      call.results[i] = own_result(made[i], *returns[i].type(), graft_stream_device(call.stream));
  for (size_t i = 0; i < returns.size(); i++) {
    if (!call.op.returned_args[i] || made[i].kind != GRAFT_KIND_TENSOR) continue;
    const at::Tensor &out = call.args[*call.op.returned_args[i]].toTensor();
    at::native::resize_output_check(out, call.results[i].toTensor().sizes());  // Warns.
    deliver(out, call.results[i].toTensor());
  }
  return true;
}

}  // namespace graft
