/* Building: complex values and their parts, and the products that become real ones at once.
 * passes/complex.c splits whatever else is complex. */
#include "compiler/ir/build.h"

#define APPLY(primitive, left, right) \
  graft_build_apply(program, GRAFT_PRIMITIVE_##primitive, left, right)

/* The same memory, in elements of half the size. */
static graft_node part_in_memory(const graft_node *whole, int32_t part) {
  graft_node node = *whole;
  node.dtype = graft_dtype_real(whole->dtype);
  node.layout = graft_layout_of_part(&whole->layout, part);
  return node;
}

static graft_expr build_part(graft_program *program, graft_expr value, int32_t part) {
  if (program->failure) return NULL;
  if (!graft_dtype_is_complex(value->dtype))
    return part ? graft_build_zeros(program, value->dtype, &value->shape) : value;
  if (value->primitive == GRAFT_PRIMITIVE_complex)
    return graft_build_expand(program, value->operands[part], &value->shape);
  if (value->primitive == GRAFT_PRIMITIVE_input) {
    const graft_node input = part_in_memory(value, part);
    return graft_program_add(program, &input);
  }
  return graft_program_add(
      program, &(graft_node){.primitive = part ? GRAFT_PRIMITIVE_imag : GRAFT_PRIMITIVE_real,
                             .dtype = graft_dtype_real(value->dtype),
                             .shape = value->shape,
                             .operand_count = 1,
                             .operands = &value});
}

graft_expr graft_build_real(graft_program *program, graft_expr value) {
  return build_part(program, value, 0);
}

graft_expr graft_build_imag(graft_program *program, graft_expr value) {
  return build_part(program, value, 1);
}

graft_expr graft_build_conj(graft_program *program, graft_expr value) {
  if (program->failure) return NULL;
  if (!graft_dtype_is_complex(value->dtype)) return value;
  graft_expr real = graft_build_real(program, value), imag = graft_build_imag(program, value);
  return graft_build_complex(program, real, graft_build_negated(program, imag));
}

graft_expr graft_build_negated(graft_program *program, graft_expr value) {
  if (program->failure) return NULL;
  graft_expr wide = graft_build_convert(program, value, graft_dtype_widen(value->dtype));
  return graft_build_convert(program, APPLY(neg, wide, wide), value->dtype);
}

/* With a new dimension of size 1 at `dim`. */
static graft_expr unsqueeze(graft_program *program, graft_expr value, int32_t dim) {
  if (program->failure) return NULL;
  if (value->shape.rank == GRAFT_MAX_RANK)
    return graft_program_fail(program, "a rank is out of range");
  graft_shape shape = {.rank = value->shape.rank + 1};
  for (int32_t d = 0; d < shape.rank; d++)
    shape.sizes[d] = d == dim ? 1 : value->shape.sizes[d - (d > dim)];
  return graft_build_reshape(program, value, &shape);
}

graft_expr graft_build_interleave(graft_program *program, graft_expr real, graft_expr imag) {
  if (program->failure) return NULL;
  const int32_t last = real->shape.rank;
  const graft_expr parts[] = {unsqueeze(program, real, last), unsqueeze(program, imag, last)};
  if (!program->failure && !graft_shape_count(&real->shape)) {
    graft_shape shape = parts[0]->shape;
    shape.sizes[last] = 2;
    return graft_build_zeros(program, real->dtype, &shape);
  }
  return graft_build_concatenate(program, parts, 2, last);
}

graft_expr graft_build_as_real(graft_program *program, graft_expr value) {
  if (program->failure) return NULL;
  if (!graft_dtype_is_complex(value->dtype))
    return graft_program_fail(program, "a complex tensor was expected");
  if (value->primitive != GRAFT_PRIMITIVE_input || value->shape.rank == GRAFT_MAX_RANK) {
    graft_expr real = graft_build_real(program, value);
    return graft_build_interleave(program, real, graft_build_imag(program, value));
  }
  graft_node input = part_in_memory(value, 0);
  input.layout.strides[input.shape.rank] = 1;
  input.shape.sizes[input.shape.rank++] = 2;
  return graft_program_add(program, &input);
}

graft_expr graft_build_as_complex(graft_program *program, graft_expr value) {
  if (program->failure) return NULL;
  graft_shape shape = value->shape;
  if (!shape.rank || shape.sizes[--shape.rank] != 2)
    return graft_program_fail(program, "the last size is not 2");
  graft_expr parts[2];
  for (int32_t part = 0; part < 2; part++)
    parts[part] = graft_build_reshape(
        program, graft_build_slice(program, value, shape.rank, part, 1, 1), &shape);
  return graft_build_complex(program, parts[0], parts[1]);
}

/* ------------------------------------------------------------------------ Products */

/* Multiplies the two halves of the dimension, until one element is left. */
static graft_expr multiply_along(graft_program *program, graft_expr value, int32_t dim) {
  graft_expr odd_ones = NULL;
  while (value && value->shape.sizes[dim] > 1) {
    const int64_t size = value->shape.sizes[dim], half = size / 2;
    value = graft_build_in_memory(program, value);
    if (size % 2) {
      graft_expr last = graft_build_slice(program, value, dim, size - 1, 1, 1);
      odd_ones = odd_ones ? APPLY(mul, last, odd_ones) : last;
    }
    graft_expr first = graft_build_slice(program, value, dim, 0, half, 1);
    value = APPLY(mul, first, graft_build_slice(program, value, dim, half, half, 1));
  }
  return odd_ones ? APPLY(mul, value, odd_ones) : value;
}

graft_expr graft_build_complex_product(graft_program *program, graft_expr value, graft_dims mask) {
  for (int32_t d = 0; d < GRAFT_MAX_RANK; d++)
    if (mask >> d & 1) value = multiply_along(program, value, d);
  return value;
}

static graft_expr transposed(graft_program *program, graft_expr matrices) {
  return graft_build_permute(program, matrices, (const int32_t[]){0, 2, 1});
}

/* One real product: the left factor's rows as they lie in memory, by a copy of the right factor in
 * which each a + bi is the block [[a, b], [-b, a]]. Its rows are those of the complex result. */
static graft_expr dot_by_blocks(graft_program *program, graft_expr left, graft_expr right,
                                const graft_shape *shape) {
  if (program->failure) return NULL;
  const int64_t *a = left->shape.sizes, *b = right->shape.sizes;
  graft_expr rows = graft_build_reshape(program, graft_build_as_real(program, left),
                                        &(graft_shape){3, {a[0], a[1], 2 * a[2]}});
  right = unsqueeze(program, right, 2);
  graft_expr real = graft_build_real(program, right), imag = graft_build_imag(program, right);
  graft_expr halves[2];
  halves[0] = graft_build_interleave(program, real, imag);
  halves[1] = graft_build_interleave(program, graft_build_negated(program, imag), real);
  graft_expr blocks = graft_build_reshape(program, graft_build_concatenate(program, halves, 2, 2),
                                          &(graft_shape){3, {b[0], 2 * b[1], 2 * b[2]}});
  graft_expr sums = graft_build_dot(program, rows, blocks, NULL, graft_dtype_real(left->dtype));
  const graft_shape pairs = {4, {shape->sizes[0], a[1], b[2], 2}};
  return graft_build_as_complex(program, graft_build_reshape(program, sums, &pairs));
}

graft_expr graft_build_complex_dot(graft_program *program, graft_expr left, graft_expr right,
                                   const graft_shape *shape) {
  enum { MAX_COLUMNS_PER_ROW = 4 }; /* With more, the left factor is the one to copy. */
  const int64_t rows = shape->sizes[1], columns = shape->sizes[2];
  const graft_dtype wide = graft_dtype_widen(left->dtype);
  left = graft_build_convert(program, left, wide);
  right = graft_build_convert(program, right, wide);
  if (rows == 1 || columns == 1) {
    left = unsqueeze(program, left, 2);
    graft_expr terms = APPLY(mul, left, unsqueeze(program, transposed(program, right), 1));
    return graft_build_reshape(
        program, graft_build_reduce(program, GRAFT_PRIMITIVE_add, terms, 1U << 3), shape);
  }
  if (columns <= MAX_COLUMNS_PER_ROW * rows) return dot_by_blocks(program, left, right, shape);
  left = transposed(program, left);
  return transposed(program, dot_by_blocks(program, transposed(program, right), left, shape));
}
