/* Builds inputs, outputs, numbers, elementwise primitives, gathers and scatters. */
#include "compiler/ir/build.h"

#include <math.h>
#include <string.h>

graft_expr graft_build_input(graft_program *program, int32_t buffer_index,
                             const graft_tensor *tensor) {
  graft_node node = graft_node_like(program, GRAFT_PRIMITIVE_input, buffer_index, tensor);
  return graft_program_add(program, &node);
}

void graft_build_output(graft_program *program, graft_node output, graft_expr value) {
  if (program->failure || !graft_shape_count(&output.shape)) return;
  if (graft_shape_count(&value->shape) != graft_shape_count(&output.shape))
    value = graft_build_expand(program, value, &output.shape);
  else if (graft_layout_reshape(&output.layout, &output.shape, &value->shape))
    output.shape = value->shape; /* Reshaping the destination never costs a kernel. */
  else
    value = graft_build_reshape(program, value, &output.shape);
  value = graft_build_convert(program, value, output.dtype);
  output.operand_count = 1;
  output.operands = &value;
  graft_program_add(program, &output);
}

static uint64_t bits_of(graft_dtype dtype, const graft_value *number) {
  bool is_real = number->kind == GRAFT_KIND_FLOAT;
  int64_t integer = is_real                           ? 0
                    : number->kind == GRAFT_KIND_BOOL ? number->boolean
                                                      : number->integer;
  /* By way of a double, a large integer would be rounded twice. */
  if (dtype == GRAFT_DTYPE_FLOAT32 && !is_real) return graft_real_bits(dtype, (float)integer);
  if (graft_dtype_family(dtype) == GRAFT_FAMILY_REAL)
    return graft_real_bits(dtype, is_real ? number->real : (double)integer);
  if (dtype == GRAFT_DTYPE_BOOL) return is_real ? number->real != 0 : integer != 0;
  if (!is_real) return (uint64_t)integer;
  /* Out of range, a cast gives another number on each processor. This is what `convert` gives. */
  return (uint64_t)(fabs(number->real) < 0x1p63 ? (int64_t)number->real : INT64_MIN);
}

/* A literal zero is one constant, so that a program that only moves numbers need not split them. */
static graft_expr build_complex_number(graft_program *program, graft_dtype dtype,
                                       const graft_value *number, bool is_literal) {
  if (is_literal && number->kind == GRAFT_KIND_INT && !number->integer)
    return graft_program_add(program,
                             &(graft_node){.primitive = GRAFT_PRIMITIVE_constant, .dtype = dtype});
  graft_expr parts[2];
  for (int32_t part = 0; part < 2; part++) {
    const graft_value real = {.kind = GRAFT_KIND_FLOAT, .real = graft_number_part(number, part)};
    parts[part] = graft_build_number(program, graft_dtype_real(dtype), real, is_literal);
  }
  return graft_build_complex(program, parts[0], parts[1]);
}

graft_expr graft_build_number(graft_program *program, graft_dtype dtype, graft_value number,
                              bool is_literal) {
  if (graft_dtype_is_complex(dtype))
    return build_complex_number(program, dtype, &number, is_literal);
  bool may_wrap = number.kind != GRAFT_KIND_COMPLEX &&
                  (graft_dtype_is_floating(dtype) ||
                   (graft_dtype_is_integer(dtype) && number.kind != GRAFT_KIND_FLOAT));
  if (!may_wrap && !graft_dtype_holds(dtype, &number))
    return graft_program_fail(program, "a number does not fit its dtype");
  graft_node node = {.primitive = is_literal ? GRAFT_PRIMITIVE_constant : GRAFT_PRIMITIVE_parameter,
                     .dtype = graft_dtype_widen(dtype)};
  const double real = graft_number_part(&number, 0);
  if (graft_dtype_family(dtype) == GRAFT_FAMILY_OPAQUE && (real != 0 || signbit(real)))
    node.dtype = GRAFT_DTYPE_FLOAT32;
  node.bits = bits_of(node.dtype, &number);
  return graft_build_convert(program, graft_program_add(program, &node), dtype);
}

graft_expr graft_build_zeros(graft_program *program, graft_dtype dtype, const graft_shape *shape) {
  const graft_value zero = {.kind = GRAFT_KIND_INT};
  return graft_build_expand(program, graft_build_number(program, dtype, zero, true), shape);
}

graft_expr graft_build_size(graft_program *program, int64_t size) {
  const graft_value number = {.kind = GRAFT_KIND_INT, .integer = size};
  return graft_build_number(program, GRAFT_DTYPE_INT64, number, false);
}

graft_expr graft_build_iota(graft_program *program, const graft_shape *shape, int32_t dim,
                            int64_t first, int64_t step) {
  graft_node node = {.primitive = GRAFT_PRIMITIVE_iota,
                     .dtype = GRAFT_DTYPE_INT64,
                     .shape = graft_shape_reduced(shape, ~(1U << dim)),
                     .layout.offset = first};
  node.layout.strides[dim] = step;
  return graft_program_add(program, &node);
}

graft_expr graft_build_positions(graft_program *program, const graft_shape *shape) {
  return graft_program_add(program, &(graft_node){.primitive = GRAFT_PRIMITIVE_iota,
                                                  .dtype = GRAFT_DTYPE_INT64,
                                                  .shape = *shape,
                                                  .layout = graft_layout_row_major(shape)});
}

/* Gives the values one rank, and finds the shape that they broadcast to. */
static graft_shape align(graft_program *program, graft_expr *values, int32_t count) {
  graft_shape shape = {0};
  for (int32_t i = 0; i < count; i++)
    while (values[i] && shape.rank < values[i]->shape.rank) shape.sizes[shape.rank++] = 1;
  for (int32_t i = 0; i < count; i++) {
    values[i] = graft_build_raise_rank(program, values[i], shape.rank);
    if (values[i] && !graft_shape_broadcast(&shape, &values[i]->shape))
      graft_program_fail(program, "the operands do not broadcast");
  }
  return shape;
}

static graft_expr elementwise(graft_program *program, graft_node node, graft_expr *operands,
                              int32_t count) {
  node.shape = align(program, operands, count);
  node.operands = operands;
  node.operand_count = count;
  return graft_program_add(program, &node);
}

graft_expr graft_build_complex(graft_program *program, graft_expr real, graft_expr imag) {
  if (program->failure) return NULL;
  const graft_node node = {.primitive = GRAFT_PRIMITIVE_complex,
                           .dtype = graft_dtype_complex(real->dtype)};
  return elementwise(program, node, (graft_expr[]){real, imag}, 2);
}

/* The primitive converts only among complex dtypes, or among the others. As in PyTorch, a complex
 * number loses its imaginary part, but is true if either part is. */
static graft_expr convert_complex(graft_program *program, graft_expr value, graft_dtype dtype) {
  if (!graft_dtype_is_complex(value->dtype)) {
    graft_expr real = graft_build_convert(program, value, graft_dtype_real(dtype));
    return graft_build_complex(program, real, graft_build_imag(program, real));
  }
  if (graft_dtype_is_complex(dtype))
    return elementwise(program, (graft_node){.primitive = GRAFT_PRIMITIVE_convert, .dtype = dtype},
                       &value, 1);
  graft_expr real = graft_build_convert(program, graft_build_real(program, value), dtype);
  if (dtype != GRAFT_DTYPE_BOOL) return real;
  return graft_build_apply(program, GRAFT_PRIMITIVE_bit_or, real,
                           graft_build_convert(program, graft_build_imag(program, value), dtype));
}

graft_expr graft_build_convert(graft_program *program, graft_expr value, graft_dtype dtype) {
  if (!value || value->dtype == dtype) return value;
  if (graft_dtype_is_complex(value->dtype) || graft_dtype_is_complex(dtype))
    return convert_complex(program, value, dtype);
  /* As in PyTorch, conversions to and from 16-bit floats go through float32. */
  bool has_half =
      graft_dtype_widen(dtype) != dtype || graft_dtype_widen(value->dtype) != value->dtype;
  /* So do those of 8-bit floats, but for a float64's. */
  const bool has_float8 =
      graft_dtype_family(value->dtype) == GRAFT_FAMILY_OPAQUE ||
      (graft_dtype_family(dtype) == GRAFT_FAMILY_OPAQUE && value->dtype != GRAFT_DTYPE_FLOAT64);
  if ((has_half || has_float8) && dtype != GRAFT_DTYPE_FLOAT32)
    value = graft_build_convert(program, value, GRAFT_DTYPE_FLOAT32);
  return elementwise(program, (graft_node){.primitive = GRAFT_PRIMITIVE_convert, .dtype = dtype},
                     &value, 1);
}

graft_expr graft_build_apply(graft_program *program, graft_primitive primitive, graft_expr left,
                             graft_expr right) {
  if (program->failure) return NULL;
  const graft_dtype dtype = graft_primitive_result(primitive, left->dtype);
  if (!dtype) return graft_program_fail(program, "a primitive does not take those dtypes");
  return elementwise(program, (graft_node){.primitive = primitive, .dtype = dtype},
                     (graft_expr[]){left, right}, graft_primitive_arity(primitive));
}

graft_expr graft_build_select(graft_program *program, graft_expr condition, graft_expr then,
                              graft_expr otherwise) {
  if (program->failure) return NULL;
  return elementwise(program,
                     (graft_node){.primitive = GRAFT_PRIMITIVE_select, .dtype = then->dtype},
                     (graft_expr[]){condition, then, otherwise}, 3);
}

graft_expr graft_build_check(graft_program *program, graft_expr value, graft_expr condition,
                             const char *message) {
  if (program->failure) return NULL;
  graft_expr operands[] = {value, condition};
  graft_node node = {.primitive = GRAFT_PRIMITIVE_check,
                     .dtype = value->dtype,
                     .shape = align(program, operands, 2),
                     .operand_count = 2,
                     .operands = operands,
                     .message = message};
  node.first_check = program->node_count;
  return graft_program_add(program, &node);
}

graft_expr graft_build_random(graft_program *program, graft_expr counter) {
  graft_node node = {.primitive = GRAFT_PRIMITIVE_random, .dtype = GRAFT_DTYPE_UINT64};
  return elementwise(program, node, &counter, 1);
}

graft_expr graft_build_materialize(graft_program *program, graft_expr value) {
  if (program->failure) return NULL;
  return elementwise(program,
                     (graft_node){.primitive = GRAFT_PRIMITIVE_materialize, .dtype = value->dtype},
                     &value, 1);
}

graft_expr graft_build_concatenate(graft_program *program, const graft_expr *parts, int32_t count,
                                   int32_t dim) {
  if (!count) return graft_program_fail(program, "there is nothing to concatenate");
  if (program->failure || count == 1) return program->failure ? NULL : parts[0];
  graft_node node = {.primitive = GRAFT_PRIMITIVE_concatenate,
                     .dtype = parts[0]->dtype,
                     .shape = parts[0]->shape,
                     .operand_count = count,
                     .operands = parts,
                     .mask = 1U << dim};
  for (int32_t i = 1; i < count; i++) node.shape.sizes[dim] += parts[i]->shape.sizes[dim];
  return graft_program_add(program, &node);
}

/* A scalar is indexed as a vector of one element, at index 0. */
static void gather_indices(graft_program *program, graft_expr *indexed, const graft_expr *indices,
                           graft_expr *out_indices) {
  int32_t rank = (*indexed)->shape.rank;
  for (int32_t d = 0; d < rank; d++) out_indices[d] = indices[d];
  if (rank) return;
  out_indices[0] = graft_build_size(program, 0);
  *indexed = graft_build_raise_rank(program, *indexed, 1);
}

graft_expr graft_build_gather(graft_program *program, graft_expr source,
                              const graft_expr *indices) {
  if (!source || program->failure) return NULL;
  /* Converting what is read spares a converted copy of all the source. But what has yet to be
   * computed, as the input of a convolution may, is better stored as narrow as its product takes
   * it. */
  const bool is_better_narrow = source->primitive == GRAFT_PRIMITIVE_convert &&
                                graft_program_multiplies_narrow(program, source->dtype) &&
                                graft_primitive_is_elementwise(source->operands[0]->primitive) &&
                                !graft_node_is_always_materialized(source->operands[0]);
  if (source->primitive == GRAFT_PRIMITIVE_convert && !is_better_narrow)
    return graft_build_convert(program, graft_build_gather(program, source->operands[0], indices),
                               source->dtype);
  graft_expr operands[1 + GRAFT_MAX_RANK] = {0};
  gather_indices(program, &source, indices, operands + 1);
  operands[0] = graft_build_in_memory(program, source);
  if (program->failure) return NULL;
  graft_node node = {.primitive = GRAFT_PRIMITIVE_gather,
                     .dtype = source->dtype,
                     .shape = align(program, operands + 1, source->shape.rank),
                     .operand_count = 1 + source->shape.rank,
                     .operands = operands};
  if (graft_shape_count(&node.shape)) return graft_program_add(program, &node);
  return graft_build_zeros(program, node.dtype, &node.shape);
}

graft_expr graft_build_scatter(graft_program *program, graft_primitive combiner, graft_expr base,
                               const graft_expr *indices, graft_expr updates) {
  if (program->failure) return NULL;
  graft_expr operands[2 + GRAFT_MAX_RANK] = {base, updates};
  gather_indices(program, &operands[0], indices, operands + 2);
  if (program->failure) return NULL;
  int32_t count = 2 + operands[0]->shape.rank;
  graft_shape shape = align(program, operands + 1, count - 1);
  if (!graft_shape_count(&shape)) return program->failure ? NULL : base;
  operands[1] = graft_build_expand(program, operands[1], &shape);
  graft_expr scattered =
      graft_program_add(program, &(graft_node){.primitive = GRAFT_PRIMITIVE_scatter,
                                               .dtype = base->dtype,
                                               .shape = operands[0]->shape,
                                               .operand_count = count,
                                               .operands = operands,
                                               .combiner = combiner});
  return graft_build_reshape(program, scattered, &base->shape);
}
