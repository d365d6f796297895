// How torch_graft._compile builds and runs a Graph: torch.classes.graft_graphs.Graph.
#include <ATen/ScalarOps.h>
#include <torch/custom_class.h>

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
View view_of(const c10::IValue &tuple) {
  const Items parts = items_of(tuple);
  TORCH_CHECK(parts.size() == 4, "a view has four parts");
  return {static_cast<int32_t>(parts[0].toInt()), numbers_of(parts[1]), numbers_of(parts[2]),
          parts[3].toInt()};
}

// Python's values come with no types but their own, and with tuples for lists.
c10::IValue as_type(const c10::IValue &given, const c10::TypePtr &type, std::vector<View> &views) {
  switch (type->kind()) {
    case c10::TypeKind::OptionalType:
      return given.isNone() ? given : as_type(given, type->containedType(0), views);
    case c10::TypeKind::TensorType:
      if (given.isNone()) return at::Tensor();
      if (given.isScalar()) return at::native::wrapped_scalar_tensor(given.toScalar());
      views.push_back(view_of(given));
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

// A backward graph frees what was saved as it goes, so Python lets go between `load` and `run`.
thread_local std::vector<at::Tensor> loaded_inputs;

struct GraphClass final : torch::CustomClassHolder {
  // buffers: (device, dtype, sizes, strides). nodes: (op, arguments, results), where a result that
  // is of no use is None.
  GraphClass(const c10::IValue &buffers, const c10::IValue &nodes, const c10::IValue &inputs,
             const c10::IValue &outputs) {
    for (const c10::IValue &buffer : items_of(buffers)) {
      const Items parts = items_of(buffer);
      graph.add_buffer(parts.at(0).toDevice(), parts.at(1).toScalarType(), numbers_of(parts.at(2)),
                       numbers_of(parts.at(3)));
    }
    for (const c10::IValue &node : items_of(nodes)) add_node(items_of(node));
    const c10::DimVector input_buffers = numbers_of(inputs);
    std::vector<View> views;
    for (const c10::IValue &output : items_of(outputs)) views.push_back(view_of(output));
    graph.finish({input_buffers.begin(), input_buffers.end()}, std::move(views));
  }

  void add_node(Items parts) {
    Node node{op_named(parts.at(0).toStringRef()), {}, {}, {}, {}};
    const c10::FunctionSchema &schema = node.op.schema();
    for (size_t i = 0; i < schema.arguments().size(); i++)
      node.args.push_back(
          as_type(items_of(parts.at(1)).at(i), schema.arguments()[i].type(), node.reads));
    for (size_t i = 0; i < schema.returns().size(); i++) {
      const c10::IValue &result = items_of(parts.at(2)).at(i);
      node.results.push_back(
          result.isNone() ? result : as_type(result, schema.returns()[i].type(), node.makes));
    }
    graph.add_node(std::move(node));
  }

  Graph graph;
};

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
    for (const at::Tensor &tensor : tensors) {
      const graft_view view = peek_view(tensor);
      if (!view.buffer) continue;
      if (!graft_uses_add(&uses, 0, GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE, arena.get()))
        raise(graft_status_no_memory());
      uses.last->view = view;
    }
    return uses;
  }

  const std::vector<at::Tensor> tensors;
  Arena arena;
  graft_work work{};
  bool has_begun = false;
};

using Self = c10::intrusive_ptr<GraphClass>;

}  // namespace

void install_graphs() {
  torch::class_<WriteClass>("graft_graphs", "Write")
      .def(torch::init<std::vector<at::Tensor>>())
      .def("end", &WriteClass::end);
  torch::class_<GraphClass>("graft_graphs", "Graph")
      .def(torch::init<c10::IValue, c10::IValue, c10::IValue, c10::IValue>())
      .def("call",
           [](const Self &self, std::vector<at::Tensor> inputs) {
             return self->graph.run(std::move(inputs));
           })
      .def("load",
           [](const Self &, std::vector<at::Tensor> inputs) { loaded_inputs = std::move(inputs); })
      .def("run",
           [](const Self &self) { return self->graph.run(std::exchange(loaded_inputs, {})); })
      .def_static("is_open", [](const std::string &name) {
        const c10::OperatorHandle op = op_named(name);
        return !kernel_refusal(op) && graft_op_is_open(operator_of(op)->record) &&
               !foreign_kernel_on_top(op);
      });
}

}  // namespace graft
