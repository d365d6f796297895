/* Building: products.
 *
 * Formulas widen 16-bit floats before they compute. Where the device's library takes such factors,
 * a product looks through that widening, and a rounding of the product becomes part of it. */
#include "compiler/ir/build.h"

bool graft_program_multiplies_narrow(const graft_program *program, graft_dtype dtype) {
  return program->capabilities.narrow_matmul_dtypes & GRAFT_DTYPE_BIT(dtype);
}

/* The same view, of a value in another dtype. */
static graft_expr view_of(graft_program *program, graft_expr view, graft_expr whole) {
  if (!whole) return NULL;
  graft_node node = *view;
  node.dtype = whole->dtype;
  node.operands = &whole;
  return graft_program_add(program, &node);
}

/* What the value was widened from, if the library takes that. Otherwise NULL. */
static graft_expr unwidened(graft_program *program, graft_expr value) {
  if (value->primitive == GRAFT_PRIMITIVE_view)
    return view_of(program, value, unwidened(program, value->operands[0]));
  const bool is_widened = value->primitive == GRAFT_PRIMITIVE_convert &&
                          graft_program_multiplies_narrow(program, value->operands[0]->dtype);
  return is_widened ? value->operands[0] : NULL;
}

graft_expr graft_build_narrow_factor(graft_program *program, graft_expr value, graft_dtype dtype) {
  if (program->failure) return NULL;
  if (!graft_program_multiplies_narrow(program, dtype) || unwidened(program, value)) return value;
  return graft_build_convert(program, graft_build_convert(program, value, dtype), value->dtype);
}

graft_expr graft_build_rounded_product(graft_program *program, graft_expr value,
                                       graft_dtype dtype) {
  /* A view of only a part may have others beside it, and each would repeat the product. */
  if (value->primitive == GRAFT_PRIMITIVE_view &&
      graft_shape_count(&value->shape) == graft_shape_count(&value->operands[0]->shape))
    return view_of(program, value, graft_build_rounded_product(program, value->operands[0], dtype));
  if (value->primitive != GRAFT_PRIMITIVE_matmul || value->operands[0]->dtype != dtype) return NULL;
  graft_node product = *value;
  product.dtype = dtype;
  return graft_program_add(program, &product);
}

/* Whether a BLAS could take it, as graft_matmul promises. */
static bool is_matrix(graft_expr factor) {
  const int64_t *sizes = factor->shape.sizes, *strides = factor->layout.strides;
  if (factor->primitive == GRAFT_PRIMITIVE_iota || !graft_primitive_is_strided(factor->primitive) ||
      (sizes[0] > 1 && strides[0] < 0))
    return false;
  for (int32_t unit = 1, other = 2; unit <= 2; unit++, other--)
    if ((sizes[unit] == 1 || strides[unit] == 1) &&
        (sizes[other] == 1 || strides[other] >= sizes[unit]))
      return true;
  return false;
}

static graft_expr as_matrices(graft_program *program, graft_expr factor, int64_t batch) {
  if (!is_matrix(factor)) factor = graft_build_packed(program, factor);
  if (!factor) return NULL;
  const graft_shape shape = {3, {batch, factor->shape.sizes[1], factor->shape.sizes[2]}};
  return graft_build_in_memory(program, graft_build_expand(program, factor, &shape));
}

graft_expr graft_build_matmul(graft_program *program, graft_expr left, graft_expr right) {
  if (program->failure) return NULL;
  const int64_t *a = left->shape.sizes, *b = right->shape.sizes;
  if (left->shape.rank != 3 || right->shape.rank != 3 || a[2] != b[1] ||
      left->dtype != right->dtype)
    return graft_program_fail(program, "the factors do not form a product");
  const graft_shape shape = {3, {a[0] == 1 ? b[0] : a[0], a[1], b[2]}};
  const graft_dtype dtype = left->dtype;
  graft_expr narrow_left = unwidened(program, left), narrow_right = unwidened(program, right);
  const bool is_narrow = narrow_left && narrow_right && narrow_left->dtype == narrow_right->dtype;
  if (is_narrow) {
    left = narrow_left;
    right = narrow_right;
  }
  /* A product with a vector is bound by memory, and a library's GEMM would pad it to its tiles. */
  if ((is_narrow || program->capabilities.matmul_dtypes & GRAFT_DTYPE_BIT(dtype)) && a[2] &&
      graft_shape_count(&shape) && (program->capabilities.translates || (a[1] > 1 && b[2] > 1))) {
    graft_expr factors[] = {as_matrices(program, left, shape.sizes[0]),
                            as_matrices(program, right, shape.sizes[0])};
    return graft_program_add(program, &(graft_node){.primitive = GRAFT_PRIMITIVE_matmul,
                                                    .dtype = dtype,
                                                    .shape = shape,
                                                    .operand_count = 2,
                                                    .operands = factors});
  }
  left = graft_build_reshape(program, left, &(graft_shape){4, {a[0], a[1], a[2], 1}});
  right = graft_build_reshape(program, right, &(graft_shape){4, {b[0], 1, b[1], b[2]}});
  graft_expr terms =
      graft_build_apply(program, GRAFT_PRIMITIVE_mul, graft_build_convert(program, left, dtype),
                        graft_build_convert(program, right, dtype));
  return graft_build_reshape(
      program, graft_build_reduce(program, GRAFT_PRIMITIVE_add, terms, 1U << 2), &shape);
}
