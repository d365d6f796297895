// The ops of SyncBatchNorm, which PyTorch has only for GPUs. Statistics have one entry a channel,
// and are float32 for inputs of 16 bits.
#include <ATen/native/Resize.h>
#include <ATen/ops/full.h>
#include <ATen/ops/var_mean.h>

#include "bridge/fallback/parts.h"

namespace graft {
namespace {

using Pair = std::tuple<Tensor, Tensor>;

void check_input(const Tensor &input) {
  TORCH_CHECK(input.dim() >= 2 && input.is_floating_point(),
              "batch norm needs floating point with a batch and a channel dimension, but got ",
              input.scalar_type(), " of sizes ", input.sizes());
}

c10::DimVector all_but_channels(const Tensor &input) {
  c10::DimVector dims{0};
  for (int64_t dim = 2; dim < input.dim(); dim++) dims.push_back(dim);
  return dims;
}

// Shapes a value for each channel so that it broadcasts over the input.
Tensor by_channel(const Tensor &values, const Tensor &input) {
  check_input(input);
  TORCH_CHECK(values.numel() == input.size(1), "batch norm has ", input.size(1),
              " channels, but got ", values.numel(), " values for them");
  c10::DimVector sizes(input.dim(), 1);
  sizes[1] = input.size(1);
  return wide(values).reshape(sizes);
}

Tensor centred(const Tensor &input, const Tensor &mean) { return input - by_channel(mean, input); }

Tensor gain(const Tensor &invstd, const MaybeTensor &weight, const Tensor &input) {
  const Tensor factor = by_channel(invstd, input);
  return is_given(weight) ? factor * by_channel(*weight, input) : factor;
}

Pair local_statistics(const Tensor &input, double eps) {
  check_input(input);
  const auto dims = all_but_channels(input);
  const auto [variance, mean] = at::var_mean(wide(input), c10::IntArrayRef(dims), c10::Scalar(0));
  return {mean, (variance + eps).rsqrt()};
}

// `weight` is a tensor with no dimensions.
void update_running(const MaybeTensor &running, const Tensor &value, const Tensor &weight) {
  if (is_given(running)) running->copy_(wide(*running) * (1 - weight) + value * weight);
}

// `means` and `invstds` have a row for each rank. The variance is that within the ranks, and that
// between their means.
Pair join_statistics(const Tensor &, const Tensor &means, const Tensor &invstds,
                     const MaybeTensor &running_mean, const MaybeTensor &running_var,
                     double momentum, double eps, const Tensor &counts) {
  TORCH_CHECK(
      means.dim() == 2 && invstds.sizes() == means.sizes() && counts.numel() == means.size(0),
      "expected a row of means, a row of invstds and a count for each rank, but got sizes ",
      means.sizes(), ", ", invstds.sizes(), " and ", counts.sizes());
  const Tensor rank_means = wide(means);
  const Tensor rank_counts = counts.to(rank_means.scalar_type()).reshape({means.size(0), 1});
  const Tensor count = rank_counts.sum();
  const Tensor shares = rank_counts / count.clamp_min(1);
  const Tensor mean = (rank_means * shares).sum(0);
  const Tensor within = (wide(invstds).square().reciprocal() - eps).clamp_min(0);
  const Tensor spreads = within + (rank_means - mean).square();
  const Tensor variance = (spreads.masked_fill(rank_counts == 0, 0) * shares).sum(0);

  // As in BatchNorm, a batch with no elements leaves the running statistics alone.
  const Tensor weight = count.clamp_max(1) * momentum;
  update_running(running_mean, mean, weight);
  update_running(running_var, variance * (count / (count - 1).clamp_min(1)), weight);
  return {mean, (variance + eps).rsqrt()};
}

Pair join_even_statistics(const Tensor &input, const Tensor &means, const Tensor &invstds,
                          const MaybeTensor &running_mean, const MaybeTensor &running_var,
                          double momentum, double eps, int64_t count) {
  const auto options = means.options().dtype(at::toOpMathType(means.scalar_type()));
  return join_statistics(input, means, invstds, running_mean, running_var, momentum, eps,
                         at::full({means.size(0)}, count, options));
}

Tensor normalize(const Tensor &input, const MaybeTensor &weight, const MaybeTensor &bias,
                 const Tensor &mean, const Tensor &invstd, double) {
  const Tensor result = centred(input, mean).mul_(gain(invstd, weight, input));
  if (is_given(bias)) result.add_(by_channel(*bias, input));
  return result.to(input.scalar_type());
}

Tensor &normalize_into(const Tensor &input, const MaybeTensor &weight, const MaybeTensor &bias,
                       const Tensor &mean, const Tensor &invstd, double eps, Tensor &out) {
  const Tensor result = normalize(input, weight, bias, mean, invstd, eps);
  at::native::resize_output(out, result.sizes());
  return out.copy_(result);
}

// The two sums that the ranks add up, and this rank's gradients of the weight and the bias.
std::tuple<Tensor, Tensor, Tensor, Tensor> sum_gradients(const Tensor &grad_out,
                                                         const Tensor &input, const Tensor &mean,
                                                         const Tensor &invstd,
                                                         const MaybeTensor &weight, bool for_input,
                                                         bool for_weight, bool for_bias) {
  const auto dims = all_but_channels(input);
  const Tensor sum_dy_xmu = centred(input, mean).mul_(grad_out).sum(dims);
  const Tensor sum_dy = grad_out.sum(dims, false, sum_dy_xmu.scalar_type());
  const auto dtype = (is_given(weight) ? *weight : sum_dy).scalar_type();
  return {for_input ? sum_dy : Tensor(), for_input ? sum_dy_xmu : Tensor(),
          for_weight ? (sum_dy_xmu * invstd).to(dtype) : Tensor(),
          for_bias ? sum_dy.to(dtype, false, true) : Tensor()};
}

Tensor input_gradient(const Tensor &grad_out, const Tensor &input, const Tensor &mean,
                      const Tensor &invstd, const MaybeTensor &weight, const Tensor &sum_dy,
                      const Tensor &sum_dy_xmu, const Tensor &counts) {
  const Tensor count = counts.to(at::toOpMathType(sum_dy.scalar_type())).sum();
  const Tensor slope = wide(sum_dy_xmu) / count * wide(invstd).square();
  const Tensor result = centred(input, mean).mul_(by_channel(-slope, input));
  result.add_(grad_out).sub_(by_channel(wide(sum_dy) / count, input));
  return result.mul_(gain(invstd, weight, input)).to(input.scalar_type());
}

}  // namespace

PartsTable batch_norm_parts() {
  return {
      GRAFT_PARTS("aten::batch_norm_stats", local_statistics),
      GRAFT_PARTS("aten::batch_norm_gather_stats", join_even_statistics),
      GRAFT_PARTS("aten::batch_norm_gather_stats_with_counts", join_statistics),
      GRAFT_PARTS("aten::batch_norm_elemt", normalize),
      GRAFT_PARTS("aten::batch_norm_elemt.out", normalize_into),
      GRAFT_PARTS("aten::batch_norm_backward_reduce", sum_gradients),
      GRAFT_PARTS("aten::batch_norm_backward_elemt", input_gradient),
  };
}

}  // namespace graft
