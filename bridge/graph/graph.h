// A graph of PyTorch's ops: holds the tensors and makes the calls for the runtime's replay.
#pragma once

#include <deque>
#include <mutex>
#include <unordered_set>

#include "bridge/dispatch/call.h"
#include "bridge/dispatch/settings.h"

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
  int32_t add_buffer(c10::Device device, c10::ScalarType dtype, c10::IntArrayRef sizes,
                     c10::IntArrayRef strides);
  View whole(int32_t buffer) const;
  void add_node(Node node);

  // Compiles it. Nothing is added after this.
  void finish(std::vector<int32_t> inputs, std::vector<View> outputs);

  // Lets go of each input after its last use.
  std::vector<at::Tensor> run(std::vector<at::Tensor> inputs);

  size_t fused_count();
  void print(std::ostream &out) const;

 private:
  struct Buffer {
    c10::Device device;
    caffe2::TypeMeta dtype;
    c10::DimVector sizes, strides;
  };
  class Frame;

  graft_graph_view describe(const View &view) const;
  graft_graph_op describe(const Node &node, const std::vector<bool> &is_apart);
  std::vector<bool> inputs_with_no_alias() const;
  std::vector<bool> written_buffers() const;
  std::vector<at::Tensor> run_as_work(std::vector<at::Tensor> inputs, at::TensorList written);
  std::vector<at::Tensor> run_nodes(std::vector<at::Tensor> inputs);
  bool overwrites_shared_memory(const std::vector<at::Tensor> &inputs) const;
  bool is_being_recorded() const;
  bool is_nondeterministic(const Node &node) const;
  std::shared_ptr<graft_replay> current_replay(bool is_deterministic);
  std::string origin_of(int32_t buffer) const;

  std::deque<Buffer> buffers_;
  std::deque<Node> nodes_;
  std::vector<int32_t> inputs_;
  std::vector<View> outputs_;
  std::vector<bool> is_input_, is_written_;           // By buffer.
  std::optional<c10::DeviceIndex> device_index_;      // Of its first buffer on a device.
  std::vector<const Node *> nondeterministic_nodes_;  // That a program may stand in for.
  std::unordered_set<int32_t> overwritten_;           // The inputs that a program may write.
  Products products_{true};                           // One precision serves all nodes.

  Arena arena_;
  graft_graph description_{};
  std::mutex mutex_;
  std::shared_ptr<graft_replay> replays_[2];  // By whether it is deterministic.
};

// The op's record, unless only its usual route can run it.
graft_op *fusion_candidate(const c10::OperatorHandle &op);

}  // namespace graft
