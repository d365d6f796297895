// What the files that write ops in simpler ones share.
#pragma once

#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>

#include <unordered_map>

#include "bridge/dispatch/call.h"

namespace graft {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;

inline bool is_given(const MaybeTensor &tensor) { return tensor && tensor->defined(); }

// As CUDA's kernels do, the parts compute in float32 and round only their results.
inline Tensor wide(const Tensor &tensor) {
  return tensor.to(at::toOpMathType(tensor.scalar_type()));
}

// Whether the CPU's fused attention takes such a call. A plugin's is offered no other, so that
// the CPU's can finish what it declines.
bool fits_fused_attention(const Tensor &query, const Tensor &key, const Tensor &value,
                          const MaybeTensor &mask, double dropout_p, bool enable_gqa);

// Which way such a call goes.
enum class Attention { kPlugins, kCpus, kUnfused };
Attention best_attention();

// Whether programs take attention on these with products in 16 bits. They are of rank 4.
bool fits_narrow_attention(const Tensor &query, const Tensor &key, const Tensor &value);

}  // namespace graft
