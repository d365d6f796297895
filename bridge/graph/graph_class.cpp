// How Python builds and runs a Graph: torch.classes.graft_graphs.Graph.
#include <ATen/ScalarOps.h>

#include "bridge/dispatch/interception.h"
#include "bridge/graph/graph.h"

namespace graft {
namespace {

using Items = c10::ArrayRef<c10::IValue>;

Items items_of(const c10::IValue &tuple) { return tuple.toTupleRef().elements(); }

c10::DimVector numbers_of(const c10::IValue &tuple) {
  c10::DimVector numbers;
  for (const c10::IValue &item : items_of(tuple)) numbers.push_back(item.toInt());
  return numbers;
}

// (buffer, sizes, strides, offset)
View view_from_tuple(const c10::IValue &tuple) {
  const Items parts = items_of(tuple);
  TORCH_CHECK(parts.size() == 4, "a view has four parts");
  return {static_cast<int32_t>(parts[0].toInt()), numbers_of(parts[1]), numbers_of(parts[2]),
          parts[3].toInt()};
}

// Converts a Python value to the schema's type. Lists arrive as tuples.
c10::IValue as_type(const c10::IValue &given, const c10::TypePtr &type, std::vector<View> &views) {
  switch (type->kind()) {
    case c10::TypeKind::OptionalType:
      return given.isNone() ? given : as_type(given, type->containedType(0), views);
    case c10::TypeKind::TensorType:
      if (given.isNone()) return at::Tensor();
      if (given.isTensor()) return given;  // A constant.
      if (given.isScalar()) return at::native::wrapped_scalar_tensor(given.toScalar());
      views.push_back(view_from_tuple(given));
      return view_mark();
    case c10::TypeKind::ListType: {
      c10::impl::GenericList list(type->containedType(0));
      for (const c10::IValue &item : given.isTuple() ? items_of(given) : Items(given))
        list.push_back(as_type(item, type->containedType(0), views));
      return list;
    }
    case c10::TypeKind::FloatType: return given.toScalar().toDouble();
    case c10::TypeKind::IntType: return given.toScalar().toLong();
    case c10::TypeKind::BoolType: return given.toScalar().toBool();
    default: return given;
  }
}

// (device, dtype, sizes, strides)
Buffer parse_buffer(Items parts) {
  Buffer buffer{parts.at(0).toDevice(), c10::scalarTypeToTypeMeta(parts.at(1).toScalarType()),
                numbers_of(parts.at(2)), numbers_of(parts.at(3))};
  TORCH_CHECK(buffer.sizes.size() == buffer.strides.size(),
              "a buffer needs a stride for each size");
  if (buffer.device.type() == kDeviceType) {
    buffer.device.set_index(resolve_index(buffer.device.index()));
    check_dtype(device_at(buffer.device.index()), buffer.dtype.toScalarType());
  }
  return buffer;
}

// (op's name, arguments, results), where a result that is of no use is None.
Node parse_traced_node(Items parts) {
  Node node(op_named(parts.at(0).toStringRef()));
  const c10::FunctionSchema &schema = node.op.schema();
  for (size_t i = 0; i < schema.arguments().size(); i++)
    node.args.push_back(
        as_type(items_of(parts.at(1)).at(i), schema.arguments()[i].type(), node.reads));
  for (size_t i = 0; i < schema.returns().size(); i++) {
    const c10::IValue &result = items_of(parts.at(2)).at(i);
    node.results.push_back(
        result.isNone() ? result : as_type(result, schema.returns()[i].type(), node.makes));
  }
  return node;
}

// (a Node from capture.cpp, a view or a constant for each mark of its arguments, the views it
// makes)
Node parse_captured_node(Items parts) {
  Node node = *parts.at(0).toCustomClass<Node>();
  size_t count = 0;
  for (c10::IValue &arg : node.args)
    arg = map_tensors(arg, [&](const at::Tensor &tensor) -> at::Tensor {
      if (!is_mark(tensor)) return tensor;
      return as_type(items_of(parts.at(1)).at(count++), c10::TensorType::get(), node.reads)
          .toTensor();
    });
  for (const c10::IValue &view : items_of(parts.at(2))) node.makes.push_back(view_from_tuple(view));
  return node;
}

// A backward graph frees what was saved as it goes, so Python lets go between `load` and `run`.
thread_local std::vector<at::Tensor> loaded_inputs;

// Makes one piece of work of several graphs and the calls between them, which write to `tensors`.
struct WriteClass final : torch::CustomClassHolder {
  explicit WriteClass(std::vector<at::Tensor> given) : tensors(std::move(given)) {
    const graft_uses uses = list_uses();
    if (!uses.first) return;
    check(graft_uses_begin_work(&uses, GRAFT_WRITES_PARTLY, uses.first->view.stream, arena.get(),
                                &work));
    has_begun = true;
  }

  ~WriteClass() override { end(); }

  void end() {
    graft_uses uses{};
    attempt([&] { uses = list_uses(); });
    if (std::exchange(has_begun, false)) graft_uses_end_work(&work, &uses, nullptr, arena.get());
  }

  graft_uses list_uses() {
    graft_uses uses{};
    for (const at::Tensor &tensor : tensors)
      check(graft_uses_add_view(&uses, peek_view(tensor), 0, GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE,
                                arena.get()));
    return uses;
  }

  const std::vector<at::Tensor> tensors;
  Arena arena;
  graft_work work{};
  bool has_begun = false;
};

using Self = c10::intrusive_ptr<Graph>;

}  // namespace

Graph::Graph(const c10::IValue &buffers, const c10::IValue &nodes, const c10::IValue &inputs,
             const c10::IValue &outputs) {
  for (const c10::IValue &buffer : items_of(buffers))
    buffers_.push_back(parse_buffer(items_of(buffer)));
  for (const c10::IValue &node : items_of(nodes)) {
    const Items parts = items_of(node);
    nodes_.push_back(parts.at(0).isString() ? parse_traced_node(parts)
                                            : parse_captured_node(parts));
  }
  for (const int64_t buffer : numbers_of(inputs)) inputs_.push_back(static_cast<int32_t>(buffer));
  for (const c10::IValue &output : items_of(outputs)) outputs_.push_back(view_from_tuple(output));
  compile();
}

void install_graphs() {
  const torch::class_<Node> opaque("graft_graphs", "Node");
  torch::class_<WriteClass>("graft_graphs", "Write")
      .def(torch::init<std::vector<at::Tensor>>())
      .def("end", &WriteClass::end);
  torch::class_<Graph>("graft_graphs", "Graph")
      .def(torch::init<c10::IValue, c10::IValue, c10::IValue, c10::IValue>())
      .def("call", &Graph::run)
      .def("load",
           [](const Self &, std::vector<at::Tensor> inputs) { loaded_inputs = std::move(inputs); })
      .def("run", [](const Self &self) { return self->run(std::exchange(loaded_inputs, {})); })
      .def_static("is_claimed",
                  [](const std::string &name) {
                    return graft_op_is_claimed(record_of(op_named(name))) ||
                           foreign_kernel_on_top(op_named(name));
                  })
      .def_static("is_open", [](const std::string &name) {
        const c10::OperatorHandle op = op_named(name);
        return !kernel_refusal(op) && graft_op_is_open(operator_of(op)->record) &&
               !foreign_kernel_on_top(op);
      });
}

}  // namespace graft
