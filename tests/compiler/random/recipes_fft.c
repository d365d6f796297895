/* The recipe for Fourier transforms. None is exact, so the result is an output. */
#include <float.h>
#include <math.h>

#include "tests/compiler/random/recipes.h"

enum { MAX_PART = 3, MAX_TERMS = 1500000 };

static graft_expr signals(generator *g, graft_dtype dtype, const graft_shape *shape) {
  if (!graft_dtype_is_complex(dtype)) return whole_input(g, dtype, shape, -MAX_PART, MAX_PART + 1);
  const int64_t count = graft_shape_count(shape);
  scalar *elements = graft_program_take(&g->program, (size_t)count, sizeof *elements);
  for (int64_t i = 0; i < count; i++) {
    const scalar real = scalar_of_real(GRAFT_DTYPE_FLOAT32, draw(g, 2 * MAX_PART) - MAX_PART);
    const scalar imag = scalar_of_real(GRAFT_DTYPE_FLOAT32, draw(g, 2 * MAX_PART) - MAX_PART);
    elements[i] = scalar_of_parts(dtype, real, imag);
  }
  return input_of(g, dtype, shape, elements);
}

graft_expr fft(generator *g, graft_expr x) {
  graft_fft settings = {.struct_size = sizeof settings, .is_inverse = one_in(g, 2)};
  settings.length = DRAW_FROM(g, int64_t, 1, 2, 9, 20, 37, 62, 74, 128, 105, 1080);
  settings.scale = DRAW_FROM(g, double, 1, 0.25);
  const int64_t most_signals = MAX_TERMS / (settings.length * settings.length);
  graft_shape shape = draw_shape(g, 1 + draw(g, 4), most_signals < 200 ? most_signals : 200);
  settings.dim = draw(g, shape.rank);

  const graft_dtype spectrum = GRAFT_DTYPE_COMPLEX64;
  const graft_dtype signal = one_in(g, 2) ? GRAFT_DTYPE_FLOAT32 : spectrum;
  const graft_dtype from = settings.is_inverse ? spectrum : signal;
  const graft_dtype to = settings.is_inverse ? signal : spectrum;
  shape.sizes[settings.dim] = graft_fft_count(&settings, from, to);
  graft_expr input = signals(g, from, &shape);
  shape.sizes[settings.dim] = graft_fft_count(&settings, to, from);
  const graft_node op = {.primitive = GRAFT_PRIMITIVE_fft,
                         .dtype = to,
                         .shape = shape,
                         .operand_count = 1,
                         .operands = &input,
                         .attributes = &settings};

  const double typical = MAX_PART * sqrt((double)settings.length) * settings.scale;
  add_output(g, graft_build_high_level(&g->program, op, NULL, 0),
             (tolerance){.relative = 8 * FLT_EPSILON, .absolute = 8 * FLT_EPSILON * typical});
  return x;
}
