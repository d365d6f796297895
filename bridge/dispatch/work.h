// Encloses an op or a graph in the runtime's graft_work_begin and graft_work_end.
#pragma once

#include "bridge/dispatch/call.h"

namespace graft {

// Give it the operands, begin it, and give it the results. It ends when it is destroyed.
class Work {
 public:
  enum class Writes {
    kWhole,
    kPartly,   // See graft_work.rewrites.
    kExactly,  // See graft_work.writes_exactly.
    kLater,    // Through nested work. Until then, the operands count as read.
  };

  explicit Work(graft_stream *stream) : stream_(stream) {}

  // Begins it too. Most calls on a synchronous device need nothing. `described` may have the
  // arguments in C, which saves looking at their tensors again.
  Work(const Call &call, Writes writes, const graft_value *described = nullptr)
      : stream_(call.stream) {
    if (is_queued_ || call.op.writes_operands) begin(call, writes, described);
  }

  ~Work() {
    if (has_begun_) end();
  }
  Work(const Work &) = delete;
  Work &operator=(const Work &) = delete;

  // A written tensor is borrowed until the end, since the work may give it another buffer.
  void add_operand(const at::Tensor &tensor, graft_access access);

  void begin(Writes writes);

  void add_result(const at::Tensor &tensor);
  void add_results(const Results &results) {
    for (size_t i = 0; is_queued_ && i < results.size(); i++)
      for_each_tensor(results[i], [&](const at::Tensor &tensor) { add_result(tensor); });
  }

  // Whether the device has streams. If not, only writes to operands concern the runtime.
  static bool is_queued() { return is_queued_; }

 private:
  friend void install_work();
  static inline bool is_queued_ = false;

  void begin(const Call &call, Writes writes, const graft_value *described);
  void add_described(const at::Tensor &tensor, const graft_view &view, graft_access access);
  void end() noexcept;
  graft_operand_span span_of(const at::Tensor &tensor, graft_access access) const;

  graft_stream *const stream_;
  bool has_begun_ = false;
  c10::SmallVector<graft_operand_span, 4> operands_, written_;
  c10::SmallVector<const at::Tensor *, 2> written_tensors_;
  union {
    graft_work work_;  // Left unset until it begins.
  };
};

inline Work::Writes writes_of(const Operator &op) {
  return op.writes_partly ? Work::Writes::kPartly : Work::Writes::kWhole;
}

}  // namespace graft
