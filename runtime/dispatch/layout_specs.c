/* Each spec is what the CPU's kernel does. Those of convolutions and of roll are CUDA's, since
 * the CPU's depend on the way that it takes. tests/device/test_layouts.py holds them to PyTorch. */
#include "runtime/dispatch/layout_specs.h"

#include <string.h>

#include "runtime/base/heap.h"

/* A name that starts with a dot stands for that overload of every op. */
static const graft_layout_spec specs[] = {
    {GRAFT_LAYOUT_ROW_MAJOR, "",
     "_fused_rms_norm_backward diag_embed glu_backward huber_loss_backward log_sigmoid_forward "
     "masked_fill.Scalar "
     "masked_fill.Tensor mse_loss_backward native_layer_norm native_layer_norm_backward "
     "nll_loss2d_forward nonzero_static normal.Tensor_Tensor normal.Tensor_float "
     "normal.float_Tensor roll rrelu_with_noise "
     "rrelu_with_noise_functional smooth_l1_loss_backward"},
    {GRAFT_LAYOUT_COLUMN_MAJOR, "", "linalg_eig nonzero"},
    {GRAFT_LAYOUT_FIRST_COLUMN_MAJOR, "", "geqrf"},

    {GRAFT_LAYOUT_ELEMENTWISE, "0", "abs angle celu hardswish isinf isnan logical_not logit relu"},
    {GRAFT_LAYOUT_ELEMENTWISE, "01",
     "add.Scalar bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar complex div.Scalar "
     "div.Scalar_mode floor_divide fmod.Scalar hardswish_backward hardtanh_backward ldexp.Tensor "
     "logical_and logical_or logical_xor mish_backward mul.Scalar native_dropout_backward polar "
     "remainder.Scalar sub.Scalar"},
    /* These differ only in dimensions of size 1, by which a later convolution chooses its layout.
     */
    {GRAFT_LAYOUT_ELEMENTWISE, "01",
     ".n_scalar .other_scalar .self_scalar .x_scalar __lshift__.Scalar __lshift__.Tensor "
     "__rshift__.Scalar __rshift__.Tensor bitwise_and.Scalar_Tensor "
     "bitwise_left_shift.Scalar_Tensor bitwise_left_shift.Tensor_Scalar bitwise_or.Scalar_Tensor "
     "bitwise_right_shift.Scalar_Tensor bitwise_right_shift.Tensor_Scalar "
     "bitwise_xor.Scalar_Tensor copysign.Scalar remainder.Scalar_Tensor xlogy.Scalar_Other "
     "xlogy.Scalar_Self"},
    {GRAFT_LAYOUT_ELEMENTWISE, "10", "rsub.Scalar rsub.Tensor"},
    {GRAFT_LAYOUT_ELEMENTWISE, "012", "where.self"},

    {GRAFT_LAYOUT_PRESERVED, "0",
     "_conj_physical _scaled_dot_product_fused_attention_overrideable binary_cross_entropy "
     "deg2rad empty_like flip full_like hardtanh huber_loss index_fill.int_Scalar "
     "index_fill.int_Tensor log_sigmoid_backward nan_to_num ones_like rad2deg zeros_like"},
    {GRAFT_LAYOUT_PRESERVED, "00", "frexp.Tensor native_dropout sort sort.stable"},
    {GRAFT_LAYOUT_PRESERVED, "1", "binary_cross_entropy_backward"},
    {GRAFT_LAYOUT_PRESERVED, "123", "_scaled_dot_product_fused_attention_overrideable_backward"},

    {GRAFT_LAYOUT_SUGGESTED, "0",
     "_batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional "
     "_fused_rms_norm "
     "_native_batch_norm_legit _native_batch_norm_legit.no_stats "
     "_native_batch_norm_legit_functional _native_batch_norm_legit_no_training channel_shuffle "
     "max_unpool2d native_batch_norm native_channel_shuffle native_group_norm pixel_shuffle "
     "pixel_unshuffle reflection_pad2d reflection_pad3d replication_pad2d replication_pad3d"},
    {GRAFT_LAYOUT_SUGGESTED, "1",
     "batch_norm_backward native_batch_norm_backward native_group_norm_backward "
     "reflection_pad2d_backward reflection_pad3d_backward replication_pad2d_backward "
     "replication_pad3d_backward"},
    {GRAFT_LAYOUT_SUGGESTED, "01", "_convolution convolution"},
    {GRAFT_LAYOUT_SUGGESTED, "12", "convolution_backward"},

    {GRAFT_LAYOUT_FOURIER, "01", "_fft_c2c"},
    {GRAFT_LAYOUT_REAL_FOURIER, "01", "_fft_c2r _fft_r2c"},
};

static bool has_word(const char *list, const char *word) {
  size_t length = strlen(word);
  for (const char *at = list; (at = strstr(at, word)); at++)
    if ((at == list || at[-1] == ' ') && (!at[length] || at[length] == ' ')) return true;
  return false;
}

const graft_layout_spec *graft_layout_spec_find(const char *full_name) {
  static const char prefix[] = "aten::";
  if (strncmp(full_name, prefix, sizeof prefix - 1) != 0) return NULL;
  const char *name = full_name + sizeof prefix - 1, *overload = strchr(name, '.');
  for (size_t i = 0; i < GRAFT_COUNT_OF(specs); i++)
    if (has_word(specs[i].ops, name) || (overload && has_word(specs[i].ops, overload)))
      return &specs[i];
  return NULL;
}

bool graft_layout_keeps_row_major(const char *full_name) {
  static const char *const parts[] = {"_fft_",   "attention", "cholesky", "geqrf",
                                      "linalg_", "nonzero",   "ormqr",    "triangular_solve"};
  for (size_t i = 0; i < GRAFT_COUNT_OF(parts); i++)
    if (strstr(full_name, parts[i])) return false;
  return true;
}
