// Copies to, from and between devices. The runtime plans them.
#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_local_scalar_dense_native.h>

#include "bridge/frontend.h"
#include "bridge/graph/capture.h"
#include "bridge/registration.h"
#include "bridge/tensors.h"

namespace graft {
namespace {

graft_view view_on_current_stream(const at::Tensor &tensor) {
  return view_of(tensor, is_ours(tensor) ? current_stream(tensor.device().index()) : nullptr);
}

at::Tensor copy_from(const at::Tensor &src, const at::Tensor &dst, bool non_blocking) {
  if (!(src.is_cpu() || is_ours(src)) || !(dst.is_cpu() || is_ours(dst)))
    return dst.copy_(src.cpu());
  if (is_recorded((is_ours(dst) ? dst : src).device())) {
    if (dst.is_cpu() && !(non_blocking && dst.is_pinned()))
      refuse_in_capture(src.device(), "a copy to the CPU");
    Results results(1);
    record_call(*operator_of(op_named("aten::copy_")), {dst, src, non_blocking}, results,
                [&] { copy_from(src, dst, non_blocking); });
    return dst;
  }
  if (src.sizes() != dst.sizes()) {
    const at::DimVector sizes = at::infer_size_dimvector(dst.sizes(), src.sizes());
    TORCH_CHECK(dst.sizes() == c10::IntArrayRef(sizes), "output with shape ", dst.sizes(),
                " doesn't match the broadcast shape ", c10::IntArrayRef(sizes));
  }
  if (src.is_complex() && !dst.is_complex() && dst.scalar_type() != at::kBool) {
    TORCH_WARN_ONCE("Casting complex values to real discards the imaginary part");
  }
  make_writable(dst);
  const graft_view to = view_on_current_stream(dst), from = view_on_current_stream(src);
  if (to.buffer && graft_view_same_elements(&to, &from) && graft_view_same_encoding(&to, &from))
    return dst;
  at::assert_no_internal_overlap(dst);
  at::assert_no_partial_overlap(dst, src);
  check(graft_copy_tensor(&to, &from, non_blocking));
  return dst;
}

// For another library's kernel that uses PyTorch's own cpu_fallback.
at::Tensor copy_from_and_resize(const at::Tensor &src, const at::Tensor &dst) {
  return copy_from(src, dst.resize_(src.sizes()), false);
}

c10::Scalar read_scalar(const at::Tensor &self) {
  TORCH_CHECK(self.numel(), "_local_scalar_dense: Empty tensor not supported");
  refuse_in_capture(self.device(), "item()");
  const at::Tensor value = at::detail::empty_cpu({}, self.scalar_type());
  const graft_view to = view_of(value, nullptr);
  graft_view first = view_on_current_stream(self);
  first.tensor.rank = 0;
  first.tensor.element_count = 1;
  check(graft_copy_tensor(&to, &first, false));
  return at::native::_local_scalar_dense_cpu(value);
}

}  // namespace

graft_status convert_on_host(const graft_view *dst, const graft_view *src) noexcept {
  return guarded([&]() -> graft_status {
    const PlainOps plain(c10::python_ks);
    tensor_for(*dst).copy_(tensor_for(*src));
    return nullptr;
  });
}

void install_copies() {
  torch::Library &ops = permanent_library("aten", c10::DispatchKey::PrivateUse1);
  ops.impl("_copy_from", TORCH_FN(copy_from));
  ops.impl("_copy_from_and_resize", TORCH_FN(copy_from_and_resize));
  ops.impl("_local_scalar_dense", TORCH_FN(read_scalar));

  // PyTorch resolves the lazy conj and neg bits with a copy, so the copy op has to see those bits.
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative})
    if (!op_named("aten::_copy_from").hasKernelForDispatchKey(key))
      permanent_library("aten", key).impl("_copy_from", torch::CppFunction::makeFallthrough());
}

}  // namespace graft
