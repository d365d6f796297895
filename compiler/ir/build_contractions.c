/* Building: sums of products, which get tiled kernels. */
#include "compiler/ir/build.h"

enum { MAX_DEPTH = 6, MAX_FACTOR_NODES = 6 };

/* Errs towards more of them. */
static graft_dims varying_dims(graft_expr value, int32_t depth) {
  graft_dims found = 0;
  if (graft_primitive_is_elementwise(value->primitive) && depth < MAX_DEPTH) {
    for (int32_t i = 0; i < value->operand_count; i++)
      found |= varying_dims(value->operands[i], depth + 1);
    return found;
  }
  const bool is_strided = graft_primitive_is_strided(value->primitive);
  if (!is_strided && !value->operand_count) return 0;
  for (int32_t d = 0; d < value->shape.rank; d++)
    if (value->shape.sizes[d] > 1 && (!is_strided || value->layout.strides[d])) found |= 1U << d;
  return found;
}

static bool is_product(graft_expr value) {
  if (value->primitive == GRAFT_PRIMITIVE_mul_padded) return true;
  return value->primitive == GRAFT_PRIMITIVE_mul &&
         (graft_dtype_family(value->dtype) == GRAFT_FAMILY_REAL ||
          value->dtype == GRAFT_DTYPE_INT32);
}

bool graft_terms_contract(graft_expr terms, graft_dims mask) {
  if (!is_product(terms)) return false;
  const graft_dims left = varying_dims(terms->operands[0], 0) & ~mask;
  const graft_dims right = varying_dims(terms->operands[1], 0) & ~mask;
  return left & ~right && right & ~left;
}

bool graft_node_sums_products(const graft_node *node) {
  return node->primitive == GRAFT_PRIMITIVE_reduce && node->combiner == GRAFT_PRIMITIVE_add &&
         is_product(node->operands[0]);
}

bool graft_node_is_contraction(const graft_node *node) {
  return graft_node_sums_products(node) && graft_terms_contract(node->operands[0], node->mask);
}

static bool is_cheap(graft_expr value, int32_t *budget) {
  if (--*budget < 0) return false;
  switch (value->primitive) {
    case GRAFT_PRIMITIVE_input:
    case GRAFT_PRIMITIVE_view:
    case GRAFT_PRIMITIVE_constant:
    case GRAFT_PRIMITIVE_parameter: return true;
    case GRAFT_PRIMITIVE_convert: ++*budget; return is_cheap(value->operands[0], budget);
    case GRAFT_PRIMITIVE_add:
    case GRAFT_PRIMITIVE_sub:
    case GRAFT_PRIMITIVE_mul:
      return is_cheap(value->operands[0], budget) && is_cheap(value->operands[1], budget);
    default: return false;
  }
}

graft_expr graft_build_factor(graft_program *program, graft_expr value) {
  int32_t budget = MAX_FACTOR_NODES;
  return program->failure || is_cheap(value, &budget) ? value : graft_build_packed(program, value);
}
