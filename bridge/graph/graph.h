// A graph of PyTorch's ops: holds the tensors and makes the calls for the runtime's replay.
#pragma once

#include <deque>

#include "bridge/dispatch/call.h"

namespace graft {

// Where a tensor lies in a buffer, from that one's first element.
struct View {
  int32_t buffer;
  c10::DimVector sizes, strides;
  int64_t offset;
};

// In a node's arguments and results, it stands for each tensor that is a view.
const at::Tensor &view_mark();

struct Node {
  c10::OperatorHandle op;
  torch::jit::Stack args, results;
  std::vector<View> reads, makes;             // For the marks, in order.
  bool minds_strides = false;                 // What it gives depends on those of its arguments.
  std::optional<c10::ScalarType> autocast{};  // Which the ops within it were captured under.
};

class Graph {
 public:
  ~Graph() { graft_compiled_graph_release(compiled_); }

  int32_t add_buffer(c10::Device device, c10::ScalarType dtype, c10::IntArrayRef sizes,
                     c10::IntArrayRef strides);
  View whole(int32_t buffer) const;
  void add_node(Node node);

  // Compiles it. Nothing is added after this.
  void finish(std::vector<int32_t> inputs, std::vector<View> outputs);

  // Lets go of each input after its last use.
  std::vector<at::Tensor> run(std::vector<at::Tensor> inputs) const;

  const graft_compiled_graph *compiled() const { return compiled_; }

 private:
  struct Buffer {
    c10::Device device;
    caffe2::TypeMeta dtype;
    c10::DimVector sizes, strides;
  };
  class Frame;

  graft_traced_call describe(const Node &node);

  std::deque<Buffer> buffers_;
  std::deque<Node> nodes_;
  std::vector<int32_t> inputs_;
  std::vector<View> outputs_;

  Arena arena_;  // Holds the description, which borrows all sizes and strides.
  graft_compiled_graph *compiled_ = nullptr;
};

}  // namespace graft
