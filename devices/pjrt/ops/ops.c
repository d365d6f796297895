#include "pjrt/ops/ops.h"

#include <string.h>

#include "pjrt/pjrt.h"

#define BIT(name) GRAFT_DTYPE_BIT(GRAFT_DTYPE_##name)
#define ANY UINT64_MAX
#define REALS (BIT(FLOAT32) | BIT(FLOAT64))
#define FLOATS (REALS | BIT(FLOAT16) | BIT(BFLOAT16))
#define INEXACT (REALS | BIT(COMPLEX64) | BIT(COMPLEX128))

/* clang-format off */
#define LOW_LEVEL(X)                                                                               \
  X(iota) X(reduce) X(concatenate) X(gather) X(scatter) X(convert) X(eq) X(ne) X(lt) X(le) X(add)  \
  X(sub) X(mul) X(div) X(rem) X(max) X(min) X(neg) X(abs) X(floor) X(ceil) X(trunc) X(rint)        \
  X(bit_not) X(bit_and) X(bit_or) X(bit_xor) X(shift_left) X(shift_right) X(sqrt) X(exp) X(exp2)   \
  X(expm1) X(log) X(log2) X(log10) X(log1p) X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) X(sinh)   \
  X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) X(erf) X(erfc) X(lgamma) X(pow) X(atan2) X(hypot)     \
  X(copysign) X(nextafter)
/* clang-format on */

/* X(name, dtypes, writer) */
#define WHOLE(X, multiplied, convolved)                        \
  X(matmul, multiplied, hlo_matmul)                            \
  X(conv, convolved, hlo_conv)                                 \
  X(conv_input_gradient, convolved, hlo_conv_input_gradient)   \
  X(conv_weight_gradient, convolved, hlo_conv_weight_gradient) \
  X(reduce_window, REALS, hlo_reduce_window)                   \
  X(pad, ANY, hlo_padded)                                      \
  X(scan, ANY, hlo_scan)                                       \
  X(argsort, ANY, hlo_argsort)                                 \
  X(sort, ANY, hlo_sort)                                       \
  X(topk, ANY, hlo_topk)                                       \
  X(fft, INEXACT, hlo_fft)                                     \
  X(triangular_solve, INEXACT, hlo_triangular_solve)

const graft_listed_primitive *pjrt_ops_list(void) {
#define LOW_LEVEL_ROW(name) {#name, ANY},
#define WHOLE_ROW(name, dtypes, writer) {#name, dtypes},
  static const graft_listed_primitive usual[] = {LOW_LEVEL(LOW_LEVEL_ROW)
                                                     WHOLE(WHOLE_ROW, FLOATS, FLOATS){NULL, 0}};
  /* XLA's CPU plugin convolves float64 in plain loops, and fills the filters of its groups up with
   * zeros, which spread a NaN from one group to all. Some 16-bit products it compiles, and then
   * cannot run. */
  static const graft_listed_primitive for_xla_cpu[] = {
      LOW_LEVEL(LOW_LEVEL_ROW) WHOLE(WHOLE_ROW, REALS, BIT(FLOAT32)){NULL, 0}};
  return pjrt.is_xla_cpu ? for_xla_cpu : usual;
}

hlo_whole_writer *pjrt_ops_find(const char *primitive) {
#define WRITER_ROW(name, dtypes, writer) {#name, writer},
  static const struct {
    const char *primitive;
    hlo_whole_writer *write;
  } writers[] = {
      {"complex", hlo_complex}, {"real", hlo_part}, {"imag", hlo_part}, WHOLE(WRITER_ROW, 0, 0)};
  for (size_t i = 0; i < sizeof writers / sizeof *writers; i++)
    if (!strcmp(writers[i].primitive, primitive)) return writers[i].write;
  return NULL;
}
