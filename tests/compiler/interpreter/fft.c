/* The Fourier transform, straight from its definition and in double precision. */
#include <complex.h>
#include <math.h>
#include <stdlib.h>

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

static scalar frequency(const graft_node *op, const double complex *signal,
                        const double complex *roots, int64_t k) {
  const graft_fft *fft = op->attributes;
  const graft_dtype part = graft_dtype_real(op->dtype);
  double complex sum = 0;
  for (int64_t j = 0; j < fft->length; j++) sum += signal[j] * roots[j * k % fft->length];
  sum *= fft->scale;
  if (op->operands[0]->dtype == part && 2 * k % fft->length == 0) sum = creal(sum);
  const scalar re = scalar_of_real(part, creal(sum));
  return op->dtype == part ? re : scalar_of_parts(op->dtype, re, scalar_of_real(part, cimag(sum)));
}

void interpret_fft(const interpreter *state, const graft_node *op, scalar *out) {
  const graft_fft *fft = op->attributes;
  const double step = (fft->is_inverse ? 2 : -2) * M_PI / (double)fft->length;
  double complex *roots = interpreter_allocate(fft->length, sizeof *roots);
  double complex *signal = interpreter_allocate(fft->length, sizeof *signal);
  for (int64_t j = 0; j < fft->length; j++)
    roots[j] = cos(step * (double)j) + sin(step * (double)j) * (double complex)I;
  int64_t stride = 1;
  for (int64_t dim = fft->dim + 1; dim < op->shape.rank; dim++) stride *= op->shape.sizes[dim];

  FOR_EACH_POINT (p, &op->shape) {
    if (p.at[fft->dim]) continue; /* Each signal is read once, at its first point. */
    for (int64_t j = 0; j < fft->length; j++) signal[j] = point_of(state, op, p, j);
    for (int64_t k = 0; k < op->shape.sizes[fft->dim]; k++)
      out[p.position + k * stride] = frequency(op, signal, roots, k);
  }
  free(signal);
  free(roots);
}
