// A graph of PyTorch's ops: holds the tensors and makes the calls for the runtime's replay.
#pragma once

#include <torch/custom_class.h>

#include "bridge/dispatch/call.h"

namespace graft {

// Where a tensor lies in a buffer. The offset is from the buffer's first element.
struct View {
  int32_t buffer;
  c10::DimVector sizes, strides;
  int64_t offset;
};

struct Buffer {
  c10::Device device;
  caffe2::TypeMeta dtype;
  c10::DimVector sizes, strides;
};

// In a node's arguments and results, it stands for each tensor that is a view.
const at::Tensor &view_mark();

inline bool is_mark(const at::Tensor &tensor) { return tensor.is_same(view_mark()); }

struct Node final : torch::CustomClassHolder {
  explicit Node(const c10::OperatorHandle &handle);

  c10::OperatorHandle op;
  bool minds_strides;  // Its results depend on its arguments' strides.
  torch::jit::Stack args, results;
  std::vector<View> reads, makes;           // For the marks, in order.
  std::optional<c10::ScalarType> autocast;  // Which the ops within it were captured under.
};

class Graph final : public torch::CustomClassHolder {
 public:
  // Compiles what Python describes: see graph_class.cpp.
  Graph(const c10::IValue &buffers, const c10::IValue &nodes, const c10::IValue &inputs,
        const c10::IValue &outputs);
  ~Graph() override { graft_compiled_graph_release(compiled_); }

  // Lets go of each input after its last use.
  std::vector<at::Tensor> run(std::vector<at::Tensor> inputs);

  const graft_compiled_graph *compiled() const { return compiled_; }

 private:
  class Frame;

  graft_traced_call describe(const Node &node);
  void compile();

  std::vector<Buffer> buffers_;
  std::vector<Node> nodes_;
  std::vector<int32_t> inputs_;
  std::vector<View> outputs_;

  Arena arena_;  // Holds the description, which borrows all sizes and strides.
  graft_compiled_graph *compiled_ = nullptr;
};

}  // namespace graft
