/* Fourier transforms, and the complex values that they and solves take. */
#include <inttypes.h>
#include <math.h>

#include "pjrt/ops/ops.h"

static hlo_value joined(hlo *code, hlo_value real, hlo_value imag) {
  const hlo_value like = {real.type == &pjrt_f32 ? &pjrt_c64 : &pjrt_c128, real.shape, 0};
  return hlo_plain_op(code, "complex", like, HLO_OPERANDS(real, imag));
}

/* `name` is "real" or "imag". */
static hlo_value part_of(hlo *code, const char *name, hlo_value value) {
  return hlo_plain_op(code, name, (hlo_value){pjrt_type_real(value.type), value.shape, 0}, &value,
                      1);
}

hlo_value hlo_complex(hlo *code, const hlo_whole_op *op) {
  return joined(code, op->in[0], op->in[1]);
}

hlo_value hlo_part(hlo *code, const hlo_whole_op *op) {
  return part_of(code, op->step->primitive, op->in[0]);
}

/* The rest works along the second of two dimensions. */
static hlo_value transform(hlo *code, const char *kind, hlo_value rows, int64_t length,
                           const pjrt_type *type, int64_t count) {
  const hlo_value like = {type, {2, {rows.shape.sizes[0], count}}, 0};
  return hlo_op(code, "fft", like, &rows, 1,
                "fft_type = #stablehlo<fft_type %s>, fft_length = array<i64: %" PRId64 ">", kind,
                length);
}

static hlo_value scaled(hlo *code, hlo_value part, double scale) {
  return scale == 1 ? part : hlo_binary(code, "multiply", part, hlo_number_like(code, part, scale));
}

/* Of half a spectrum. The frequencies 0 and length / 2 are real, whatever a library makes of them.
 */
static hlo_value imag_of_half(hlo *code, hlo_value half, int64_t length) {
  const hlo_value imag = part_of(code, "imag", half);
  const hlo_shape between = {2, {imag.shape.sizes[0], (length - 1) / 2}};
  if (!between.sizes[1]) return hlo_number_like(code, imag, 0);
  const int64_t first[] = {0, 1};
  const hlo_value kept = hlo_slice(code, imag, first, NULL, between);
  return hlo_pad(code, kept, hlo_constant(code, imag.type, HLO_SCALAR, 0), first, imag.shape);
}

static hlo_value forward_from_real(hlo *code, hlo_value rows, const graft_fft *fft) {
  const pjrt_type *type = rows.type == &pjrt_f32 ? &pjrt_c64 : &pjrt_c128;
  const hlo_value half = transform(code, "RFFT", rows, fft->length, type, fft->length / 2 + 1);
  const hlo_value real = scaled(code, part_of(code, "real", half), fft->scale);
  return joined(code, real, scaled(code, imag_of_half(code, half, fft->length), fft->scale));
}

/* StableHLO's inverse divides by the length, which is the usual scale up to its rounding. */
static hlo_value inverse_to_real(hlo *code, hlo_value rows, const graft_fft *fft) {
  const hlo_value real = part_of(code, "real", rows);
  const hlo_value half = joined(code, real, imag_of_half(code, rows, fft->length));
  const hlo_value signal = transform(code, "IRFFT", half, fft->length, real.type, fft->length);
  const double rest = fft->scale * (double)fft->length;
  return scaled(code, signal, fabs(rest - 1) < 0x1p-50 ? 1 : rest);
}

/* An inverse with no division is the forward transform between two exchanges of the parts. */
static hlo_value of_complex(hlo *code, hlo_value rows, const graft_fft *fft) {
  const char *first = fft->is_inverse ? "imag" : "real",
             *second = fft->is_inverse ? "real" : "imag";
  hlo_value leading = part_of(code, first, rows);
  rows = joined(code, leading, part_of(code, second, rows));
  rows = transform(code, "FFT", rows, fft->length, rows.type, fft->length);
  leading = scaled(code, part_of(code, first, rows), fft->scale);
  return joined(code, leading, scaled(code, part_of(code, second, rows), fft->scale));
}

hlo_value hlo_fft(hlo *code, const hlo_whole_op *op) {
  const graft_fft *fft = op->attributes;
  const int32_t last = op->like.shape.rank - 1;
  int64_t exchange[HLO_MAX_RANK];
  for (int32_t d = 0; d <= last; d++) exchange[d] = d == last ? fft->dim : d == fft->dim ? last : d;
  const hlo_value turned = hlo_transpose(code, op->in[0], exchange);
  const int64_t count = turned.shape.sizes[last];
  hlo_value rows =
      hlo_reshape(code, turned, (hlo_shape){2, {hlo_count(&turned.shape) / count, count}});

  const graft_dtype dtype = op->step->dtype;
  if (rows.type->family == PJRT_FLOAT)
    rows = forward_from_real(code, rows, fft);
  else if (dtype == GRAFT_DTYPE_FLOAT32 || dtype == GRAFT_DTYPE_FLOAT64)
    rows = inverse_to_real(code, rows, fft);
  else
    rows = of_complex(code, rows, fft);
  hlo_shape shape = turned.shape;
  shape.sizes[last] = rows.shape.sizes[1];
  return hlo_transpose(code, hlo_reshape(code, rows, shape), exchange);
}
