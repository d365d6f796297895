// Ops that PyTorch sends to an accelerator whole, and that have no CPU kernel fit to fall back on.
// Where the plugin has no kernel for one, it runs on the device as the simpler ops below.
#include "bridge/fallback/parts.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>

#include <tuple>
#include "bridge/fallback/fallback.h"

namespace graft {
namespace {

// The CPU's kernel would draw from the CPU's generator.
std::tuple<Tensor, Tensor> dropout(const Tensor &input, double p, std::optional<bool> train) {
  if (!train.value_or(true) || !input.numel())
    return {input.clone(), at::ones_like(input, at::kBool)};
  const Tensor mask = at::empty_like(input, at::kBool).bernoulli_(1 - p);
  return {input.mul(mask).mul_(p == 1 ? 0.0 : 1 / (1 - p)), mask};
}

// ---------------------------------------------------------------------------- Wide products

Tensor product_as(const Tensor &left, const Tensor &right, at::ScalarType dtype) {
  TORCH_CHECK(left.scalar_type() == right.scalar_type() &&
                  (dtype == left.scalar_type() ||
                   (dtype == at::kFloat && c10::isReducedFloatingType(left.scalar_type()))),
              "out_dtype must be the dtype of both inputs, or float32 for inputs of 16 bits");
  return left.dim() == 3 ? left.to(dtype).bmm(right.to(dtype)) : left.to(dtype).mm(right.to(dtype));
}

Tensor add_product_as(const Tensor &self, const Tensor &left, const Tensor &right,
                      at::ScalarType dtype, const c10::Scalar &beta, const c10::Scalar &alpha) {
  const Tensor product = product_as(left, right, dtype).mul_(alpha);
  return beta.equal(0) ? product : product.add_(self, beta);
}

// ---------------------------------------------------------------------------- Recurrent cells

template <typename... Tensors>
std::tuple<Tensors...> rounded_like(const Tensor &like, const Tensors &...results) {
  return {(results.defined() ? results.to(like.scalar_type()) : results)...};
}

void check_gates(const Tensor &input_gates, const Tensor &hidden_gates, const Tensor &state,
                 int64_t gate_count) {
  TORCH_CHECK(
      state.dim() == 2 && input_gates.sizes() == hidden_gates.sizes() &&
          input_gates.sizes() == c10::IntArrayRef({state.size(0), gate_count * state.size(1)}),
      "gates of sizes ", input_gates.sizes(), " and ", hidden_gates.sizes(),
      " do not fit a state of sizes ", state.sizes());
}

// The workspace holds the four activated gates.
std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor &input_gates, const Tensor &hidden_gates,
                                             const Tensor &cell, const MaybeTensor &input_bias,
                                             const MaybeTensor &hidden_bias) {
  check_gates(input_gates, hidden_gates, cell, 4);
  const auto sums =
      (plus(wide(input_gates), input_bias) + plus(wide(hidden_gates), hidden_bias)).chunk(4, 1);
  const Tensor admit = sums[0].sigmoid(), keep = sums[1].sigmoid();
  const Tensor candidate = sums[2].tanh(), emit = sums[3].sigmoid();
  const Tensor next_cell = keep * cell + admit * candidate;
  return rounded_like(cell, emit * next_cell.tanh(), next_cell,
                      at::cat({admit, keep, candidate, emit}, 1));
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(const MaybeTensor &grad_hidden,
                                                      const MaybeTensor &grad_next_cell,
                                                      const Tensor &cell, const Tensor &next_cell,
                                                      const Tensor &workspace, bool has_bias) {
  if (!is_given(grad_hidden) && !is_given(grad_next_cell)) return {};
  const auto gates = wide(workspace).chunk(4, 1);
  const Tensor &admit = gates[0], &keep = gates[1], &candidate = gates[2], &emit = gates[3];
  const Tensor grad_out = is_given(grad_hidden) ? *grad_hidden : at::zeros_like(next_cell);
  const Tensor squashed = wide(next_cell).tanh();
  const Tensor grad_cell = plus(at::tanh_backward(grad_out * emit, squashed), grad_next_cell);
  const Tensor grad_gates = at::cat({at::sigmoid_backward(grad_cell * candidate, admit),
                                     at::sigmoid_backward(grad_cell * cell, keep),
                                     at::tanh_backward(grad_cell * admit, candidate),
                                     at::sigmoid_backward(grad_out * squashed, emit)},
                                    1);
  return rounded_like(cell, grad_gates, grad_cell * keep, has_bias ? grad_gates.sum(0) : Tensor());
}

// The workspace holds the three activated gates, the old state, and its share of the candidate.
std::tuple<Tensor, Tensor> gru_cell(const Tensor &input_gates, const Tensor &hidden_gates,
                                    const Tensor &state, const MaybeTensor &input_bias,
                                    const MaybeTensor &hidden_bias) {
  check_gates(input_gates, hidden_gates, state, 3);
  const auto from_input = plus(wide(input_gates), input_bias).chunk(3, 1);
  const auto from_state = plus(wide(hidden_gates), hidden_bias).chunk(3, 1);
  const Tensor reset = (from_input[0] + from_state[0]).sigmoid();
  const Tensor keep = (from_input[1] + from_state[1]).sigmoid();
  const Tensor candidate = (from_input[2] + reset * from_state[2]).tanh();
  return rounded_like(state, candidate + keep * (state - candidate),
                      at::cat({reset, keep, candidate, state, from_state[2]}, 1));
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor &grad_out,
                                                                     const Tensor &workspace,
                                                                     bool has_bias) {
  const auto saved = wide(workspace).chunk(5, 1);
  const Tensor &reset = saved[0], &keep = saved[1], &candidate = saved[2], &state = saved[3];
  const Tensor grad_state = grad_out * keep;
  const Tensor grad_candidate = at::tanh_backward(grad_out - grad_state, candidate);
  const Tensor grad_reset = at::sigmoid_backward(grad_candidate * saved[4], reset);
  const Tensor grad_keep = at::sigmoid_backward(grad_out * (state - candidate), keep);
  const Tensor to_input = at::cat({grad_reset, grad_keep, grad_candidate}, 1);
  const Tensor to_state = at::cat({grad_reset, grad_keep, grad_candidate * reset}, 1);
  return rounded_like(workspace, to_input, to_state, grad_state,
                      has_bias ? to_input.sum(0) : Tensor(), has_bias ? to_state.sum(0) : Tensor());
}

PartsTable all_parts() {
  PartsTable parts{
      GRAFT_PARTS("aten::native_dropout", dropout),
      GRAFT_PARTS("aten::mm.dtype", product_as),
      GRAFT_PARTS("aten::bmm.dtype", product_as),
      GRAFT_PARTS("aten::addmm.dtype", add_product_as),
      GRAFT_PARTS("aten::baddbmm.dtype", add_product_as),
      GRAFT_PARTS("aten::_thnn_fused_lstm_cell", lstm_cell),
      GRAFT_PARTS("aten::_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward),
      GRAFT_PARTS("aten::_thnn_fused_gru_cell", gru_cell),
      GRAFT_PARTS("aten::_thnn_fused_gru_cell_backward", gru_cell_backward),
  };
  parts.merge(attention_parts());
  parts.merge(batch_norm_parts());
  return parts;
}

}  // namespace

const c10::KernelFunction *find_parts(const c10::OperatorName &name) {
  static const auto *const parts = new PartsTable(all_parts());
  const auto found = parts->find(c10::toString(name));
  return found == parts->end() ? nullptr : &found->second;
}

}  // namespace graft
