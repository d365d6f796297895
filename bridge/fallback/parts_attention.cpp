// The fused attention ops that the CPU lacks. Tensors are [batch, head, position, width], and keys
// and values may have fewer heads than queries.
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/_scaled_dot_product_fused_attention_overrideable.h>
#include <ATen/ops/_scaled_dot_product_fused_attention_overrideable_backward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_permuted.h>
#include <ATen/ops/full.h>

#include <cmath>

#include "bridge/dispatch/router.h"
#include "bridge/fallback/parts.h"

namespace graft {
namespace {

using Four = std::tuple<Tensor, Tensor, Tensor, Tensor>;
using Nine =
    std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor>;
using Scale = std::optional<double>;

MaybeTensor if_defined(const Tensor &tensor) {
  return tensor.defined() ? MaybeTensor(tensor) : std::nullopt;
}

// ---------------------------------------------------------------------------- A plugin's op

// It is chosen only for calls that the CPU's fused op takes too.
Nine declined(const Tensor &query, const Tensor &key, const Tensor &value, const MaybeTensor &bias,
              double dropout_p, bool is_causal, bool, Scale scale) {
  const auto [output, logsumexp] = at::_scaled_dot_product_flash_attention_for_cpu(
      query, key, value, dropout_p, is_causal, bias, scale);
  return {output, logsumexp, {}, {}, query.size(2), key.size(2), {}, {}, {}};
}

Four declined_backward(const Tensor &grad_out, const Tensor &query, const Tensor &key,
                       const Tensor &value, const Tensor &bias, std::array<bool, 4> wanted,
                       const Tensor &output, const Tensor &logsumexp, const Tensor &,
                       const Tensor &, int64_t, int64_t, double dropout_p, bool is_causal,
                       const Tensor &, const Tensor &, Scale scale) {
  TORCH_CHECK_NOT_IMPLEMENTED(!wanted[3] && dropout_p == 0,
                              "fused attention has no gradient for its bias, or with dropout");
  const auto [grad_query, grad_key, grad_value] =
      at::_scaled_dot_product_flash_attention_for_cpu_backward(grad_out, query, key, value, output,
                                                               logsumexp, dropout_p, is_causal,
                                                               if_defined(bias), scale);
  return {grad_query, grad_key, grad_value, {}};
}

// ---------------------------------------------------------------------------- Any call

// One call, forward or backward. Only the logsumexp of each row and the dropout's draw pass between
// them, so that context parallelism can join the results of several blocks of keys.
struct Problem {
  Tensor query, key, value, bias;
  double dropout_p;
  bool is_causal;
  Scale scale;

  void check() const {
    TORCH_CHECK(query.dim() == 4 && key.dim() == 4 && value.dim() == 4 &&
                    key.sizes().slice(0, 3) == value.sizes().slice(0, 3) &&
                    query.size(0) == key.size(0) && query.size(3) == key.size(3) &&
                    repeats() * key.size(1) == query.size(1),
                "a query, key and value of sizes ", query.sizes(), ", ", key.sizes(), " and ",
                value.sizes(), " do not fit together");
    const at::ScalarType dtype = query.scalar_type();
    TORCH_CHECK(at::toOpMathType(dtype) == at::kFloat && key.scalar_type() == dtype &&
                    value.scalar_type() == dtype,
                "this attention op needs inputs that are all float32, float16 or bfloat16");
  }

  Attention way() const {
    const bool fits = fits_fused_attention(query, key, value, if_defined(bias), dropout_p, true);
    return fits ? best_attention() : Attention::kUnfused;
  }

  bool is_narrow() const { return fits_narrow_attention(query, key, value); }

  int64_t repeats() const { return key.size(1) ? query.size(1) / key.size(1) : 1; }
  double factor() const {
    return scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3))));
  }

  Tensor for_each_head(const Tensor &shared) const {
    return wide(shared).unsqueeze(2).expand({-1, -1, repeats(), -1, -1}).flatten(1, 2);
  }

  Tensor for_shared_heads(const Tensor &each) const {
    return repeats() == 1 ? each : each.unflatten(1, {key.size(1), repeats()}).sum(2);
  }

  Tensor scores() const {
    Tensor result = wide(query).matmul(for_each_head(key).mT()).mul_(factor());
    if (bias.defined()) result.add_(bias);
    if (!is_causal) return result;
    const auto options = query.options().dtype(at::kInt);
    const Tensor rows = at::arange(query.size(2), options).unsqueeze(1);
    return result.masked_fill_(at::arange(key.size(2), options) > rows, -INFINITY);
  }

  // The factor of each weight. The same draw gives the same ones.
  Tensor dropout(const Tensor &weights, Draw draw) const {
    at::Generator generator = new_generator(query.device().index());
    generator.set_current_seed(draw.seed);
    generator.set_offset(draw.offset);
    const Tensor kept = at::empty(weights.sizes(), weights.options());
    return kept.bernoulli_(1 - dropout_p, generator).mul_(dropout_p == 1 ? 0 : 1 / (1 - dropout_p));
  }
};

struct Forward {
  Tensor output, logsumexp;
  Tensor seed, offset;  // They hold nothing unless there is dropout.
};

std::tuple<Tensor, Tensor> unfused(const Problem &p, Draw draw) {
  const Tensor weights = p.scores();
  const Tensor top = weights.amax(-1, true);
  top.masked_fill_(top == -INFINITY, 0);  // A row that is all hidden gives zeros.
  const Tensor total = weights.sub_(top).exp_().sum(-1, true);
  total.masked_fill_(total == 0, 1);
  if (p.dropout_p != 0) weights.mul_(p.dropout(weights, draw));
  return {weights.matmul(p.for_each_head(p.value)).div_(total), (top + total.log()).squeeze(-1)};
}

// Calls an op of attention.formula, whose results have the position before the head.
template <typename... More>
torch::jit::Stack call_narrow(const c10::OperatorHandle &op, const Problem &p, const Forward &saved,
                              More... more) {
  torch::jit::Stack stack{p.query,      p.key,       p.value,     if_defined(p.bias), saved.seed,
                          saved.offset, p.dropout_p, p.is_causal, p.factor(),         more...};
  op.callBoxed(stack);
  return stack;
}

std::tuple<Tensor, Tensor> narrow(const Problem &p, const Forward &drawn) {
  static const c10::OperatorHandle op = op_named("graft::_attention");
  const torch::jit::Stack results = call_narrow(op, p, drawn);
  return {results[1].toTensor().transpose(1, 2), results[0].toTensor()};
}

Four narrow_backward(const Problem &p, const Tensor &grad_out, const Forward &saved,
                     bool for_bias) {
  static const c10::OperatorHandle op = op_named("graft::_attention_backward");
  const torch::jit::Stack grads =
      call_narrow(op, p, saved, grad_out, saved.output, saved.logsumexp, for_bias);
  const auto grad = [&](size_t i) { return grads[i].toTensor().transpose(1, 2); };
  return {grad(0), grad(1), grad(2), for_bias ? grads[3].toTensor() : Tensor()};
}

Forward forward(const Problem &p) {
  p.check();
  const auto integers = p.query.options().dtype(at::kLong);
  Forward made{{}, {}, at::empty({}, integers), at::empty({}, integers)};
  Draw draw{};
  if (p.dropout_p != 0) {
    draw = take_draw(default_generator(p.query.device().index()));
    made.seed.fill_(static_cast<int64_t>(draw.seed));
    made.offset.fill_(static_cast<int64_t>(draw.offset));
  }
  switch (p.way()) {
    case Attention::kPlugins: {
      const auto results = at::_scaled_dot_product_fused_attention_overrideable(
          p.query, p.key, p.value, if_defined(p.bias), 0, p.is_causal, false, p.scale);
      made.output = std::get<0>(results);
      made.logsumexp = std::get<1>(results);
      break;
    }
    case Attention::kCpus:
      std::tie(made.output, made.logsumexp) = at::_scaled_dot_product_flash_attention_for_cpu(
          p.query, p.key, p.value, 0, p.is_causal, if_defined(p.bias), p.scale);
      break;
    case Attention::kUnfused:
      std::tie(made.output, made.logsumexp) = p.is_narrow() ? narrow(p, made) : unfused(p, draw);
  }
  return made;
}

Four unfused_backward(const Problem &p, const Tensor &grad_out, const Forward &saved) {
  const Tensor grad = wide(grad_out);
  const Tensor weights = p.scores().sub_(saved.logsumexp.unsqueeze(-1)).exp_();
  // Where the bias adds -1e9 to a whole row, the logsumexp has lost the sum, and each weight is 1.
  if (p.bias.defined()) weights.div_(weights.sum(-1, true).clamp_min_(1));
  const Tensor grad_weights = grad.matmul(p.for_each_head(p.value).mT());
  Tensor used_weights = weights;
  if (p.dropout_p != 0) {
    const Draw draw{static_cast<uint64_t>(saved.seed.item<int64_t>()),
                    static_cast<uint64_t>(saved.offset.item<int64_t>())};
    const Tensor factors = p.dropout(weights, draw);
    grad_weights.mul_(factors);
    used_weights = weights * factors;
  }
  const Tensor grad_scores = grad_weights.sub_((grad * saved.output).sum(-1, true)).mul_(weights);
  return {grad_scores.matmul(p.for_each_head(p.key)).mul_(p.factor()),
          p.for_shared_heads(grad_scores.mT().matmul(wide(p.query)).mul_(p.factor())),
          p.for_shared_heads(used_weights.mT().matmul(grad)), grad_scores};
}

// The last is the gradient of the scores, if that is wanted.
Four backward(const Problem &p, const Tensor &grad_out, const Forward &saved, bool for_bias) {
  p.check();
  const Attention way = for_bias ? Attention::kUnfused : p.way();
  if (way == Attention::kUnfused)
    return p.is_narrow() ? narrow_backward(p, grad_out, saved, for_bias)
                         : unfused_backward(p, grad_out, saved);
  const auto call = way == Attention::kCpus
                        ? declined_backward
                        : at::_scaled_dot_product_fused_attention_overrideable_backward;
  return call(grad_out, p.query, p.key, p.value, p.bias, {true, true, true, false},
              saved.output.contiguous(), saved.logsumexp.contiguous(), {}, {}, p.query.size(2),
              p.key.size(2), 0, p.is_causal, {}, {}, p.scale);
}

// ---------------------------------------------------------------------------- CUDA's ops

// DTensor has rules only for CUDA's ops. It takes their results' layouts from their shape
// functions, so these have to agree with those.

int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

// `result` is the caller's to give away, so it is copied only if it is laid out otherwise.
Tensor moved_into(const Tensor &place, const Tensor &result) {
  const bool fits = result.dtype() == place.dtype() && result.strides() == place.strides();
  return fits ? result.tensor_data() : place.copy_(result);
}

Tensor laid_out_like(const Tensor &result, const Tensor &model) {
  if (result.sizes() == model.sizes()) return moved_into(at::empty_like(model), result);
  std::array<int64_t, 4> order{3, 2, 1, 0};
  const auto span = [&](int64_t dim) { return model.stride(dim) ? model.stride(dim) : INT64_MAX; };
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return span(a) > span(b); });
  return moved_into(at::empty_permuted(result.sizes(), order, model.options()), result);
}

Tensor with_heads_inside(const Tensor &result, const Tensor &like) {
  return moved_into(at::empty_permuted(result.sizes(), {0, 2, 1, 3}, like.options()), result);
}

Nine cudnn(const Tensor &query, const Tensor &key, const Tensor &value, const MaybeTensor &bias,
           bool, double dropout_p, bool is_causal, bool return_debug_mask, Scale scale) {
  TORCH_CHECK_NOT_IMPLEMENTED(!return_debug_mask, "attention has no debug mask on this device");
  const Forward made =
      forward({query, key, value, bias.value_or(Tensor()), dropout_p, is_causal, scale});
  const Tensor logsumexp = made.logsumexp.unsqueeze(-1).clone(at::MemoryFormat::Contiguous);
  return {laid_out_like(made.output, query),
          logsumexp,
          {},
          {},
          query.size(2),
          key.size(2),
          made.seed,
          made.offset,
          {}};
}

std::tuple<Tensor, Tensor, Tensor> cudnn_backward(const Tensor &grad_out, const Tensor &query,
                                                  const Tensor &key, const Tensor &value,
                                                  const Tensor &output, const Tensor &logsumexp,
                                                  const Tensor &seed, const Tensor &offset,
                                                  const Tensor &bias, const Tensor &,
                                                  const Tensor &, int64_t, int64_t,
                                                  double dropout_p, bool is_causal, Scale scale) {
  const Four grads = backward({query, key, value, bias, dropout_p, is_causal, scale}, grad_out,
                              {output, logsumexp.flatten(2), seed, offset}, false);
  return {laid_out_like(std::get<0>(grads), query), laid_out_like(std::get<1>(grads), key),
          laid_out_like(std::get<2>(grads), value)};
}

constexpr int64_t kLogsumexpUnit = 32, kBiasRowUnit = 16;

Four efficient(const Tensor &query, const Tensor &key, const Tensor &value, const MaybeTensor &bias,
               bool wants_logsumexp, double dropout_p, bool is_causal, Scale scale) {
  const Forward made =
      forward({query, key, value, bias.value_or(Tensor()), dropout_p, is_causal, scale});
  const int64_t rows = wants_logsumexp ? round_up(query.size(2), kLogsumexpUnit) : 0;
  const Tensor padded =
      at::full({query.size(0), query.size(1), rows}, INFINITY, made.logsumexp.options());
  if (wants_logsumexp) padded.narrow(2, 0, query.size(2)).copy_(made.logsumexp);
  return {with_heads_inside(made.output, query), padded, made.seed, made.offset};
}

Four efficient_backward(const Tensor &grad_out, const Tensor &query, const Tensor &key,
                        const Tensor &value, const Tensor &bias, const Tensor &output,
                        const Tensor &logsumexp, const Tensor &seed, const Tensor &offset,
                        double dropout_p, std::array<bool, 4> wanted, bool is_causal, Scale scale) {
  const Problem p{query, key, value, bias, dropout_p, is_causal, scale};
  const bool for_bias = wanted[3] && bias.defined();
  // PyTorch asks for no logsumexp when only the bias needs a gradient.
  const Tensor rows =
      logsumexp.size(2)
          ? logsumexp.narrow(2, 0, query.size(2))
          : std::get<1>(p.is_narrow() ? narrow(p, {{}, {}, seed, offset}) : unfused(p, {}));
  const auto [grad_query, grad_key, grad_value, grad_scores] =
      backward(p, grad_out, {output, rows, seed, offset}, for_bias);
  Tensor grad_bias;
  if (for_bias) {
    c10::DimVector sizes(bias.sizes());
    sizes.back() = round_up(sizes.back(), kBiasRowUnit);
    grad_bias = at::empty(sizes, bias.options()).narrow(-1, 0, bias.size(-1));
    grad_bias.copy_(grad_scores.sum_to_size(bias.sizes()));
  }
  return {with_heads_inside(grad_query, query), with_heads_inside(grad_key, key),
          with_heads_inside(grad_value, value), grad_bias};
}

}  // namespace

void install_attention_parts() {
  torch::Library &ops = permanent_library("aten", kDecompositionKey);
  const auto add = [&](const char *name, auto function) {
    ops.impl(name, function);
    add_decomposition(name, false);
  };
  add("aten::_scaled_dot_product_fused_attention_overrideable", TORCH_FN(declined));
  add("aten::_scaled_dot_product_fused_attention_overrideable_backward",
      TORCH_FN(declined_backward));
  add("aten::_scaled_dot_product_cudnn_attention", TORCH_FN(cudnn));
  add("aten::_scaled_dot_product_cudnn_attention_backward", TORCH_FN(cudnn_backward));
  add("aten::_scaled_dot_product_efficient_attention", TORCH_FN(efficient));
  add("aten::_scaled_dot_product_efficient_attention_backward", TORCH_FN(efficient_backward));
}

}  // namespace graft
