#include "tests/compiler/random/generator.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runtime/base/testing.h"
#include "tests/compiler/interpreter/points.h"

enum { UNWRITTEN = 0x55 };

/* ------------------------------------------------------------------------ Chance */

/* SplitMix64 */
static uint64_t draw_bits(generator *g) {
  uint64_t bits = g->state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

int32_t draw(generator *g, int64_t bound) { return (int32_t)(draw_bits(g) % (uint64_t)bound); }

bool one_in(generator *g, int32_t count) { return draw(g, count) == 0; }

int64_t draw_size(generator *g, int64_t most) {
  for (;;) {
    const int64_t size = DRAW_FROM(g, int64_t, 1, 1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 31, 32,
                                   33, 48, 64, 65, 70, 128, 150, 257, 601, 1024, 2100, 4100);
    if (size <= most) return size;
  }
}

graft_shape draw_shape(generator *g, int32_t rank, int64_t most_elements) {
  graft_shape shape = {.rank = rank};
  for (int attempt = 0; attempt < 20 && graft_shape_count(&shape) <= most_elements / 2; attempt++) {
    int64_t room = most_elements;
    for (int32_t i = 0, first = draw(g, GRAFT_MAX_RANK); i < rank; i++) {
      shape.sizes[(first + i) % rank] = draw_size(g, room);
      room /= shape.sizes[(first + i) % rank];
    }
  }
  return shape;
}

void draw_order(generator *g, int32_t count, int32_t *out_order) {
  for (int32_t i = 0; i < count; i++) {
    const int32_t at = draw(g, i + 1);
    out_order[i] = out_order[at];
    out_order[at] = i;
  }
}

graft_dtype draw_dtype(generator *g) {
  if (one_in(g, 2)) return GRAFT_DTYPE_FLOAT32;
  return DRAW_FROM(g, graft_dtype, GRAFT_DTYPE_FLOAT64, GRAFT_DTYPE_FLOAT64, GRAFT_DTYPE_INT64,
                   GRAFT_DTYPE_INT64, GRAFT_DTYPE_INT32, GRAFT_DTYPE_INT16, GRAFT_DTYPE_INT8,
                   GRAFT_DTYPE_UINT8, GRAFT_DTYPE_UINT16, GRAFT_DTYPE_UINT32, GRAFT_DTYPE_UINT64,
                   GRAFT_DTYPE_BOOL);
}

/* ------------------------------------------------------------------------ Buffers */

/* Half are row-major. The others have their dimensions in any order, and may have gaps. */
static graft_layout draw_layout(generator *g, const graft_shape *shape, int64_t *out_count) {
  const bool is_permuted = one_in(g, 3), has_gaps = one_in(g, 4);
  int32_t order[GRAFT_MAX_RANK] = {0};
  for (int32_t d = 0; d < shape->rank; d++) order[d] = d;
  if (is_permuted) draw_order(g, shape->rank, order);
  graft_layout layout = {.offset = one_in(g, 6) ? draw(g, 9) : 0};
  int64_t stride = 1;
  *out_count = layout.offset + 1;
  for (int32_t i = shape->rank - 1; i >= 0; i--) {
    if (has_gaps && one_in(g, 2)) stride += DRAW_FROM(g, int64_t, 1, 3, 8);
    layout.strides[order[i]] = stride;
    *out_count += (shape->sizes[order[i]] - 1) * stride;
    stride *= shape->sizes[order[i]];
  }
  return layout;
}

/* An input or an output, yet to be added, in a new buffer. */
static graft_node draw_place(generator *g, graft_primitive primitive, graft_dtype dtype,
                             const graft_shape *shape) {
  GRAFT_EXPECT(g->buffer_count < GENERATOR_MAX_BUFFERS);
  graft_node node = {.primitive = primitive, .dtype = dtype, .shape = *shape};
  node.buffer_index = g->buffer_count++;
  generated_buffer *buffer = &g->buffers[node.buffer_index];
  node.layout = draw_layout(g, shape, &buffer->count);
  buffer->dtype = dtype;
  buffer->start = one_in(g, 5) ? DRAW_FROM(g, int64_t, 1, 2, 3, 16) : 0;
  buffer->count += buffer->start;

  const uint32_t element_bytes = graft_dtype_size_bytes(dtype);
  buffer->contents = graft_program_take(&g->program, (size_t)buffer->count, element_bytes);
  GRAFT_EXPECT(buffer->contents);
  memset(buffer->contents, UNWRITTEN, (size_t)buffer->count * element_bytes);
  g->starts[node.buffer_index] = buffer->contents + buffer->start * element_bytes;
  return node;
}

static graft_expr expect_built(generator *g, graft_expr value) {
  if (!value) fprintf(stderr, "the program is ill-formed: %s\n", g->program.failure);
  GRAFT_EXPECT(value);
  return value;
}

graft_expr input_of(generator *g, graft_dtype dtype, const graft_shape *shape,
                    const scalar *elements) {
  const graft_node node = draw_place(g, GRAFT_PRIMITIVE_input, dtype, shape);
  FOR_EACH_POINT (p, shape) {
    scalar element = elements[p.position];
    if (dtype == GRAFT_DTYPE_BOOL && element) element += (scalar)draw(g, 255); /* Any is true. */
    scalar_store(dtype, g->starts[node.buffer_index], point_index_in(&p, &node), element);
  }
  return expect_built(g, graft_program_add(&g->program, &node));
}

static scalar *draw_elements(generator *g, graft_dtype dtype, int64_t count, int64_t low,
                             int64_t high, double divisor) {
  scalar *elements = graft_program_take(&g->program, (size_t)count, sizeof *elements);
  GRAFT_EXPECT(elements);
  for (int64_t i = 0; i < count; i++)
    elements[i] = scalar_of_real(dtype, (double)(low + draw(g, high - low)) / divisor);
  return elements;
}

graft_expr whole_input(generator *g, graft_dtype dtype, const graft_shape *shape, int64_t low,
                       int64_t high) {
  return input_of(g, dtype, shape, draw_elements(g, dtype, graft_shape_count(shape), low, high, 1));
}

static scalar draw_special(generator *g, graft_dtype dtype) {
  if (graft_dtype_is_floating(dtype))
    return scalar_of_real(dtype, DRAW_FROM(g, double, NAN, NAN, INFINITY, -INFINITY, -0.0, 1e-40,
                                           3e-6, 65519, -65520, 3e9, -1e19, FLT_MAX));
  if (one_in(g, 2)) return scalar_of_bits(dtype, draw_bits(g));
  const graft_value limit = one_in(g, 2) ? graft_dtype_lowest(dtype) : graft_dtype_highest(dtype);
  return (scalar)limit.integer;
}

graft_expr any_input(generator *g, graft_dtype dtype, const graft_shape *shape) {
  const int64_t count = graft_shape_count(shape);
  /* Eighths of up to 12 bits are often halfway between two 16-bit floats. */
  const double divisor = graft_dtype_is_floating(dtype) ? DRAW_FROM(g, double, 1, 1, 1, 8, 100) : 1;
  const int64_t most = dtype == GRAFT_DTYPE_BOOL ? 1 : divisor == 1 ? 9 : divisor == 8 ? 4000 : 999;
  scalar *elements = draw_elements(g, dtype, count, -most, most + 1, divisor);
  /* Few, since one NaN hides all other terms of its sum. */
  for (int64_t i = 0; g->has_specials && i < 6 && i < count / 8; i++)
    elements[draw(g, count)] = draw_special(g, dtype);
  return input_of(g, dtype, shape, elements);
}

void add_output(generator *g, graft_expr value, tolerance allowed) {
  expect_built(g, value);
  const graft_node output = draw_place(g, GRAFT_PRIMITIVE_output, value->dtype, &value->shape);
  g->buffers[output.buffer_index].tolerance = allowed;
  graft_build_output(&g->program, output, value);
}

/* ------------------------------------------------------------------------ Values */

graft_expr number(generator *g, graft_dtype dtype, double real) {
  graft_value value = {.kind = GRAFT_KIND_FLOAT, .real = real};
  if (!graft_dtype_is_floating(dtype))
    value = (graft_value){.kind = GRAFT_KIND_INT, .integer = (int64_t)real};
  return graft_build_number(&g->program, dtype, value, one_in(g, 2));
}

static graft_expr earlier_value(generator *g, const graft_shape *shape) {
  if (!g->value_count) return NULL;
  graft_expr value = g->values[draw(g, g->value_count)];
  graft_shape joined = value->shape;
  return graft_shape_broadcast(&joined, shape) && graft_shape_equal(&joined, shape) ? value : NULL;
}

graft_expr operand(generator *g, graft_dtype dtype, const graft_shape *shape) {
  graft_program *program = &g->program;
  graft_expr value = one_in(g, 2) ? earlier_value(g, shape) : NULL;
  if (!value && g->value_count && one_in(g, 8)) value = number(g, dtype, draw(g, 9) - 4);
  if (!value && shape->rank && one_in(g, 12)) {
    const int64_t first = draw(g, 9) - 4, step = draw(g, 5) - 2;
    value = graft_build_iota(program, shape, draw(g, shape->rank), first, step);
  }
  if (!value) {
    const graft_shape own = graft_shape_reduced(shape, one_in(g, 4) ? (graft_dims)draw(g, 32) : 0);
    const graft_dtype half = one_in(g, 2) ? GRAFT_DTYPE_FLOAT16 : GRAFT_DTYPE_BFLOAT16;
    value = any_input(g, dtype == GRAFT_DTYPE_FLOAT32 && one_in(g, 4) ? half : dtype, &own);
  }
  return expect_built(
      g, graft_build_expand(program, graft_build_convert(program, value, dtype), shape));
}

graft_expr small_whole(generator *g, graft_expr value, double most) {
  expect_built(g, value);
  if (!graft_dtype_is_floating(value->dtype)) return value; /* Integers wrap, in any order. */
  const scalar *elements = interpreter_value(&g->interpreter, value);
  bool fits = true;
  for (int64_t i = 0, count = graft_shape_count(&value->shape); fits && i < count; i++) {
    const double real = scalar_to_real(value->dtype, elements[i]);
    fits = !isfinite(real) || (fabs(real) <= most && real == trunc(real));
  }
  if (fits) return value;

  graft_program *program = &g->program;
  graft_expr wide = graft_build_convert(program, value, graft_dtype_widen(value->dtype));
  graft_expr modulus = number(g, wide->dtype, most < 10 ? 3 : 11);
  wide = graft_build_apply(program, GRAFT_PRIMITIVE_floor, wide, NULL);
  wide = graft_build_apply(program, GRAFT_PRIMITIVE_rem, wide, modulus);
  return expect_built(g, graft_build_convert(program, wide, value->dtype));
}

/* A part's error is measured against the whole number. */
static bool complex_agrees(const generator *g, graft_dtype dtype, scalar found, scalar expected,
                           tolerance allowed) {
  const graft_dtype real = graft_dtype_real(dtype);
  const scalar size = scalar_apply(GRAFT_PRIMITIVE_abs, dtype, expected, expected);
  allowed.absolute += allowed.relative * scalar_to_real(real, size);
  for (int32_t part = 0; part < 2; part++)
    if (!generator_agrees(g, real, scalar_part(dtype, found, part),
                          scalar_part(dtype, expected, part), allowed))
      return false;
  return true;
}

bool generator_agrees(const generator *g, graft_dtype dtype, scalar found, scalar expected,
                      tolerance allowed) {
  if (found == expected) return true;
  if (graft_dtype_is_complex(dtype)) return complex_agrees(g, dtype, found, expected, allowed);
  if (!graft_dtype_is_floating(dtype)) return false;
  const double a = scalar_to_real(dtype, found), b = scalar_to_real(dtype, expected);
  if (!isfinite(a) || !isfinite(b)) return isnan(a) && isnan(b);
  if (a == b) return g->has_open_zeros || allowed.relative > 0;
  return fabs(a - b) <= allowed.absolute + allowed.relative * fabs(b);
}

graft_expr expect_meaning(generator *g, graft_expr built, graft_node plain) {
  expect_built(g, built);
  GRAFT_EXPECT(built->dtype == plain.dtype && graft_shape_equal(&built->shape, &plain.shape));
  const scalar *found = interpreter_value(&g->interpreter, built);
  scalar *expected = interpreter_evaluate(&g->interpreter, &plain);
  for (int64_t i = 0, count = graft_shape_count(&plain.shape); i < count; i++) {
    if (generator_agrees(g, plain.dtype, found[i], expected[i], (tolerance){0, 0})) continue;
    fprintf(stderr, "element %lld of %%%d is not that of a plain %s\n", (long long)i, built->id,
            graft_primitive_name(plain.primitive));
    abort();
  }
  free(expected);
  return built;
}

/* ------------------------------------------------------------------------ Programs */

void generator_start(generator *g, uint64_t seed, graft_capabilities capabilities) {
  *g = (generator){.state = seed};
  graft_arena_init(&g->arena);
  g->program = (graft_program){.arena = &g->arena, .capabilities = capabilities};
  g->program.is_deterministic = one_in(g, 2);
  g->program.has_own_outputs = one_in(g, 2);
  g->has_specials = one_in(g, 3);
  g->interpreter.buffers = g->starts;
  g->interpreter.seed = draw_bits(g);
  g->interpreter.offset = draw_bits(g);
}

void generator_make(generator *g, uint64_t seed, const char *family,
                    graft_capabilities capabilities) {
  generator_start(g, seed, capabilities);
  follow_recipes(g, family);
  expect_built(g, g->program.failure ? NULL : g->program.last);
  interpreter_release(&g->interpreter);
}

void generator_release(generator *g) { graft_arena_release(&g->arena); }

bool generator_interpret(generator *g, const graft_program *program, char **out_contents) {
  void *starts[GENERATOR_MAX_BUFFERS];
  for (int32_t i = 0; i < g->buffer_count; i++) {
    const generated_buffer *buffer = &g->buffers[i];
    out_contents[i] = graft_arena_take(&g->arena, generated_size_bytes(buffer));
    GRAFT_EXPECT(out_contents[i]);
    memcpy(out_contents[i], buffer->contents, generated_size_bytes(buffer));
    starts[i] = out_contents[i] + buffer->start * graft_dtype_size_bytes(buffer->dtype);
  }
  interpreter state = {
      .buffers = starts, .seed = g->interpreter.seed, .offset = g->interpreter.offset};
  interpreter_run(&state, program->first);
  interpreter_release(&state);
  return state.has_failed_check;
}

void generator_expect_contents(const generator *g, int32_t index, const char *found,
                               const char *expected, const char *source) {
  const generated_buffer *buffer = &g->buffers[index];
  if (!memcmp(found, expected, generated_size_bytes(buffer))) return;
  const graft_dtype dtype = buffer->dtype == GRAFT_DTYPE_BOOL ? GRAFT_DTYPE_UINT8 : buffer->dtype;
  for (int64_t i = 0; i < buffer->count; i++) {
    const scalar a = scalar_load(dtype, found, i), b = scalar_load(dtype, expected, i);
    if (generator_agrees(g, dtype, a, b, buffer->tolerance)) continue;
    fprintf(stderr, "%s: element %" PRId64 " of buffer %d is %.17g, not %.17g\n", source,
            i - buffer->start, index, scalar_to_real(dtype, a), scalar_to_real(dtype, b));
    abort();
  }
}
