/* The Fourier transform, straight from its definition and in double precision. */
#include <complex.h>
#include <math.h>

#include "tests/compiler/interpreter/points.h"

static double complex point_of(const interpreter *state, const graft_node *op, point at,
                               int64_t j) {
  const graft_fft *fft = op->attributes;
  const graft_node *input = op->operands[0];
  const bool is_mirrored = j >= input->shape.sizes[fft->dim];
  at.at[fft->dim] = is_mirrored ? fft->length - j : j;
  const scalar value = operand_at(state, op, 0, &at);
  if (!graft_dtype_is_complex(input->dtype)) return scalar_to_real(input->dtype, value);

  const graft_dtype part = graft_dtype_real(input->dtype);
  const double re = scalar_to_real(part, scalar_part(input->dtype, value, 0));
  const double im = scalar_to_real(part, scalar_part(input->dtype, value, 1));
  if (!graft_dtype_is_complex(op->dtype) && 2 * j % fft->length == 0) return re;
  return re + (is_mirrored ? -im : im) * (double complex)I;
}

void interpret_fft(const interpreter *state, const graft_node *op, scalar *out) {
  const graft_fft *fft = op->attributes;
  const graft_dtype part = graft_dtype_real(op->dtype);
  const double step = (fft->is_inverse ? 2 : -2) * M_PI / (double)fft->length;
  FOR_EACH_POINT (p, &op->shape) {
    const int64_t k = p.at[fft->dim];
    double complex sum = 0;
    for (int64_t j = 0; j < fft->length; j++) {
      const double angle = step * (double)(j * k % fft->length);
      sum += point_of(state, op, p, j) * (cos(angle) + sin(angle) * (double complex)I);
    }
    sum *= fft->scale;
    if (op->operands[0]->dtype == part && 2 * k % fft->length == 0) sum = creal(sum);
    out[p.position] = scalar_of_real(part, creal(sum));
    if (op->dtype != part)
      out[p.position] =
          scalar_of_parts(op->dtype, out[p.position], scalar_of_real(part, cimag(sum)));
  }
}
