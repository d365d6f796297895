/* Building: the high-level ops. Such a node has elements and work to do, so an op on empty tensors,
 * or along a dimension of size 1, becomes something simpler here. */
#include <string.h>

#include "compiler/ir/build.h"

graft_expr graft_build_high_level(graft_program *program, graft_node op,
                                  const graft_node *other_results, int32_t other_count) {
  if (program->failure) return NULL;
  const size_t attribute_bytes = graft_high_level_find(op.primitive)->attribute_bytes;
  if (op.attributes) {
    void *copy = graft_program_take(program, 1, attribute_bytes);
    op.attributes = copy ? memcpy(copy, op.attributes, attribute_bytes) : NULL;
  }
  op.result_count = 1 + other_count;
  graft_expr added = graft_program_add(program, &op);
  for (int32_t i = 0; i < other_count; i++)
    graft_program_add(program, &(graft_node){.primitive = GRAFT_PRIMITIVE_result,
                                             .dtype = other_results[i].dtype,
                                             .shape = other_results[i].shape,
                                             .operand_count = 1,
                                             .operands = &added,
                                             .has_heads_inside = other_results[i].has_heads_inside,
                                             .is_channels_last = other_results[i].is_channels_last,
                                             .result_index = 1 + i});
  return program->failure ? NULL : added;
}

graft_expr graft_build_dot(graft_program *program, graft_expr left, graft_expr right,
                           graft_expr bias, graft_dtype dtype) {
  if (program->failure) return NULL;
  const int64_t *a = left->shape.sizes, *b = right->shape.sizes;
  if (left->shape.rank != 3 || right->shape.rank != 3 || a[2] != b[1] ||
      left->dtype != right->dtype || (a[0] != b[0] && a[0] != 1 && b[0] != 1))
    return graft_program_fail(program, "the factors do not form a product");
  const graft_shape shape = {3, {a[0] == 1 ? b[0] : a[0], a[1], b[2]}};
  if (bias) bias = graft_build_reshape(program, bias, &(graft_shape){3, {1, 1, b[2]}});
  if (!a[2] || !graft_shape_count(&shape))
    return bias ? graft_build_expand(program, bias, &shape)
                : graft_build_zeros(program, dtype, &shape);
  if (graft_dtype_is_complex(left->dtype)) {
    graft_expr sums = graft_build_complex_dot(program, left, right, &shape);
    if (sums && bias)
      sums = graft_build_apply(program, GRAFT_PRIMITIVE_add, sums,
                               graft_build_convert(program, bias, sums->dtype));
    return graft_build_convert(program, sums, dtype);
  }
  const graft_expr operands[] = {left, right, bias};
  const graft_node dot = {.primitive = GRAFT_PRIMITIVE_dot,
                          .dtype = dtype,
                          .shape = shape,
                          .operand_count = bias ? 3 : 2,
                          .operands = operands,
                          .accumulator = graft_dtype_widen(dtype)};
  return graft_build_high_level(program, dot, NULL, 0);
}

bool graft_node_lies_channels_last(graft_expr value) {
  while (graft_primitive_is_elementwise(value->primitive)) value = value->operands[0];
  const int64_t *sizes = value->shape.sizes, *strides = value->layout.strides;
  if (!graft_node_is_in_memory(value) || sizes[1] == 1 || strides[1] != 1) return false;
  for (int32_t d = 2; d < value->shape.rank; d++)
    if (sizes[d] > 1 && strides[d] > 1) return true;
  return false;
}

graft_expr graft_build_conv(graft_program *program, graft_primitive pass, graft_expr first,
                            graft_expr second, graft_expr bias, const graft_conv *settings,
                            graft_dtype dtype, const graft_shape *shape) {
  if (program->failure) return NULL;
  const graft_expr operands[] = {first, second, bias};
  const int32_t rank = shape->rank;
  /* PyTorch gives the result that layout if either operand has it, so this spares a copy. */
  const bool is_channels_last =
      rank > 3 && (graft_node_lies_channels_last(first) || graft_node_lies_channels_last(second));
  graft_node conv = {.primitive = pass,
                     .dtype = dtype,
                     .shape = *shape,
                     .operand_count = bias ? 3 : 2,
                     .operands = operands,
                     .accumulator = graft_dtype_widen(dtype),
                     .attributes = settings,
                     .is_channels_last = is_channels_last};
  int32_t order[GRAFT_MAX_RANK];
  for (int32_t d = 0; d < rank; d++) {
    order[d] = !is_channels_last || d == 0 ? d : d == 1 ? rank - 1 : d - 1;
    conv.shape.sizes[order[d]] = shape->sizes[d];
  }
  return graft_build_permute(program, graft_build_high_level(program, conv, NULL, 0), order);
}

graft_expr graft_build_reduce_window(graft_program *program, graft_primitive combiner,
                                     graft_expr value, const graft_windows *windows,
                                     const graft_shape *counts) {
  if (program->failure) return NULL;
  graft_shape shape = value->shape;
  if (counts->rank > shape.rank || shape.rank + counts->rank > GRAFT_MAX_RANK)
    return graft_program_fail(program, "a window has the wrong rank");
  for (int32_t d = 0; d < counts->rank; d++) {
    shape.sizes[value->shape.rank - 1 - d] = 1;
    shape.sizes[shape.rank++] = counts->sizes[d];
  }
  if (!graft_shape_count(&shape)) return graft_build_zeros(program, value->dtype, &shape);
  const graft_node reduction = {.primitive = GRAFT_PRIMITIVE_reduce_window,
                                .dtype = value->dtype,
                                .shape = shape,
                                .operand_count = 1,
                                .operands = &value,
                                .combiner = combiner,
                                .attributes = windows};
  return graft_build_high_level(program, reduction, NULL, 0);
}

graft_expr graft_build_pad(graft_program *program, graft_expr value, graft_expr filler,
                           const graft_padding *padding, const graft_shape *shape) {
  if (program->failure) return NULL;
  if (!graft_shape_count(&value->shape) || !graft_shape_count(shape))
    return graft_build_expand(program, filler, shape);
  const graft_expr operands[] = {value, filler};
  const graft_node pad = {.primitive = GRAFT_PRIMITIVE_pad,
                          .dtype = value->dtype,
                          .shape = *shape,
                          .operand_count = 2,
                          .operands = operands,
                          .attributes = padding};
  return graft_build_high_level(program, pad, NULL, 0);
}

static bool is_trivial_along(graft_expr value, int32_t dim) {
  return !graft_shape_count(&value->shape) || value->shape.sizes[dim] == 1;
}

/* Converts each part after it is taken, so that the scans read a narrower input in place. */
static graft_expr scan_parts(graft_program *program, graft_expr value, int32_t dim,
                             graft_dtype dtype) {
  graft_expr source = value->primitive == GRAFT_PRIMITIVE_convert ? value->operands[0] : value;
  graft_expr parts[2];
  for (int32_t part = 0; part < 2; part++) {
    graft_expr terms = (part ? graft_build_imag : graft_build_real)(program, source);
    terms = graft_build_convert(program, terms, graft_dtype_real(value->dtype));
    parts[part] =
        graft_build_scan(program, GRAFT_PRIMITIVE_add, terms, dim, graft_dtype_real(dtype));
  }
  return graft_build_complex(program, parts[0], parts[1]);
}

graft_expr graft_build_scan(graft_program *program, graft_primitive combiner, graft_expr value,
                            int32_t dim, graft_dtype dtype) {
  if (program->failure) return NULL;
  if (is_trivial_along(value, dim)) return graft_build_convert(program, value, dtype);
  if (combiner == GRAFT_PRIMITIVE_add && graft_dtype_is_complex(value->dtype))
    return scan_parts(program, value, dim, dtype);
  const graft_dtype accumulator = value->dtype;
  /* The scan converts as it loads, so that no converted copy is stored. 16-bit floats reach other
   * dtypes through float32, which is exact. */
  graft_expr source = value->primitive == GRAFT_PRIMITIVE_convert ? value->operands[0] : value;
  if (source->primitive == GRAFT_PRIMITIVE_convert &&
      graft_dtype_family(source->operands[0]->dtype) == GRAFT_FAMILY_HALF)
    source = source->operands[0];
  if (!graft_shape_equal(&source->shape, &value->shape) ||
      graft_dtype_family(source->dtype) == GRAFT_FAMILY_OPAQUE)
    source = value;
  const graft_node scan = {.primitive = GRAFT_PRIMITIVE_scan,
                           .dtype = dtype,
                           .shape = value->shape,
                           .operand_count = 1,
                           .operands = &source,
                           .mask = 1U << dim,
                           .combiner = combiner,
                           .accumulator = accumulator};
  return graft_build_high_level(program, scan, NULL, 0);
}

static graft_node sorting(graft_primitive primitive, const graft_expr *keys, int32_t dim,
                          bool descending) {
  return (graft_node){.primitive = primitive,
                      .dtype = (*keys)->dtype,
                      .shape = (*keys)->shape,
                      .operand_count = 1,
                      .operands = keys,
                      .mask = 1U << dim,
                      .combiner = descending ? GRAFT_PRIMITIVE_max : GRAFT_PRIMITIVE_min};
}

graft_expr graft_build_argsort(graft_program *program, graft_expr keys, int32_t dim,
                               bool descending) {
  if (program->failure) return NULL;
  if (is_trivial_along(keys, dim))
    return graft_build_zeros(program, GRAFT_DTYPE_INT64, &keys->shape);
  graft_node argsort = sorting(GRAFT_PRIMITIVE_argsort, &keys, dim, descending);
  argsort.dtype = GRAFT_DTYPE_INT64;
  return graft_build_high_level(program, argsort, NULL, 0);
}

graft_sorted graft_build_sort(graft_program *program, graft_expr keys, int32_t dim, int64_t count,
                              bool descending) {
  graft_expr head = graft_build_slice(program, keys, dim, 0, count, 1);
  if (!head) return (graft_sorted){NULL, NULL};
  if (!count || is_trivial_along(keys, dim))
    return (graft_sorted){head, graft_build_zeros(program, GRAFT_DTYPE_INT64, &head->shape)};
  const bool is_all = count == keys->shape.sizes[dim];
  graft_node sort =
      sorting(is_all ? GRAFT_PRIMITIVE_sort : GRAFT_PRIMITIVE_topk, &keys, dim, descending);
  sort.shape = head->shape;
  const graft_node indices = {.dtype = GRAFT_DTYPE_INT64, .shape = sort.shape};
  graft_expr values = graft_build_high_level(program, sort, &indices, 1);
  return (graft_sorted){values, values ? graft_node_result(values, 1) : NULL};
}
