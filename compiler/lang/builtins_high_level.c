/* Builtins that build high-level ops. docs/internals/tensor-ir.md says what each computes. */
#include "compiler/ir/listing.h"
#include "compiler/lang/builtin.h"

/* NULL for `none`. */
static graft_expr optional_tensor(graft_formula *formula, graft_term term) {
  if (term.kind == GRAFT_TERM_TENSOR) return term.tensor;
  if (term.kind != GRAFT_TERM_NONE) graft_term_fail(formula, "a tensor was expected");
  return NULL;
}

/* (left, right, bias or none, the result's dtype) */
GRAFT_BUILTIN(dot) {
  graft_expr left = graft_build_raise_rank(formula->program, in[0].tensor, 3);
  graft_expr right = graft_build_raise_rank(formula->program, in[1].tensor, 3);
  graft_expr bias = optional_tensor(formula, in[2].term);
  return graft_term_of_tensor(graft_build_dot(formula->program, left, right, bias, in[3].dtype));
}

/* Whether the plugin's matmul takes factors of this 16-bit dtype as they are. */
GRAFT_BUILTIN(multiplies) {
  return graft_term_of_bool(graft_program_multiplies_narrow(formula->program, in[0].dtype));
}

/* (the product, a dtype): whether the plugin might take it with factors of that dtype and no bias.
 */
GRAFT_BUILTIN(is_offered) {
  const graft_capabilities *capabilities = &formula->program->capabilities;
  const int64_t *sizes = in[0].tensor->shape.sizes;
  return graft_term_of_bool(
      capabilities->has_claims ||
      graft_capabilities_have_matmul(capabilities, in[1].dtype, sizes[1], sizes[2]));
}

/* Whether the plugin might take products of that dtype, as it is or widened. */
GRAFT_BUILTIN(has_library) {
  const graft_capabilities *capabilities = &formula->program->capabilities;
  return graft_term_of_bool(capabilities->translates || capabilities->has_claims ||
                            graft_program_multiplies_narrow(formula->program, in[0].dtype) ||
                            capabilities->matmul_dtypes &
                                GRAFT_DTYPE_BIT(graft_dtype_widen(in[0].dtype)));
}

/* (a primitive's name, a dtype): whether the plugin translates, and takes that as an instruction.
 */
GRAFT_BUILTIN(is_listed) {
  const graft_primitive primitive = in[0].term.kind == GRAFT_TERM_TEXT
                                        ? graft_primitive_find(in[0].term.text)
                                        : GRAFT_PRIMITIVE_COUNT;
  if (primitive == GRAFT_PRIMITIVE_COUNT)
    return graft_term_fail(formula, "a primitive's name was expected");
  return graft_term_of_bool(
      graft_capabilities_list(&formula->program->capabilities, primitive, in[1].dtype));
}

GRAFT_BUILTIN(has_vectors) {
  return graft_term_of_bool(formula->program->capabilities.has_vectors);
}

GRAFT_BUILTIN(has_fragments) {
  return graft_term_of_bool(formula->program->capabilities.fragment_dtypes &
                            GRAFT_DTYPE_BIT(in[0].dtype));
}

/* A list of one number stands for that number in every dimension. */
static void read_setting(graft_formula *formula, const graft_shape *list, int32_t count,
                         int64_t *out_items) {
  if (count < 1 || count > 3 || (list->rank != 1 && list->rank != count)) {
    graft_term_fail(formula, "a window is malformed");
    return;
  }
  for (int32_t d = 0; d < count; d++) out_items[d] = list->sizes[list->rank == 1 ? 0 : d];
}

/* (first operand, second operand, bias or none, a tensor like the result, stride, padding,
 * dilation, groups) */
static graft_term build_conv(graft_formula *formula, graft_primitive pass,
                             const graft_argument *in) {
  graft_expr bias = optional_tensor(formula, in[2].term), like = in[3].tensor;
  const int32_t count = like->shape.rank - 2;
  graft_conv settings = {.struct_size = sizeof settings, .groups = in[7].integer};
  read_setting(formula, &in[4].list, count, settings.stride);
  read_setting(formula, &in[5].list, count, settings.padding);
  read_setting(formula, &in[6].list, count, settings.dilation);
  return graft_term_of_tensor(graft_build_conv(formula->program, pass, in[0].tensor, in[1].tensor,
                                               bias, &settings, like->dtype, &like->shape));
}

GRAFT_BUILTIN(conv) { return build_conv(formula, GRAFT_PRIMITIVE_conv, in); }

GRAFT_BUILTIN(conv_input_gradient) {
  return build_conv(formula, GRAFT_PRIMITIVE_conv_input_gradient, in);
}

GRAFT_BUILTIN(conv_weight_gradient) {
  return build_conv(formula, GRAFT_PRIMITIVE_conv_weight_gradient, in);
}

/* (value, combiner, how many windows there are in each of the last dimensions, window, stride,
 * padding, dilation) */
GRAFT_BUILTIN(reduce_window) {
  const graft_shape *counts = &in[2].list;
  graft_windows windows = {.struct_size = sizeof windows};
  read_setting(formula, &in[3].list, counts->rank, windows.window);
  read_setting(formula, &in[4].list, counts->rank, windows.stride);
  read_setting(formula, &in[5].list, counts->rank, windows.padding);
  read_setting(formula, &in[6].list, counts->rank, windows.dilation);
  return graft_term_of_tensor(
      graft_build_reduce_window(formula->program, in[1].combiner, in[0].tensor, &windows, counts));
}

/* (value, filler, how many elements come before the value in each dimension, the result's sizes) */
GRAFT_BUILTIN(pad) {
  graft_padding padding = {.struct_size = sizeof padding};
  if (in[2].list.rank != in[3].list.rank)
    return graft_term_fail(formula, "a list has the wrong length");
  for (int32_t d = 0; d < in[2].list.rank; d++) padding.before[d] = in[2].list.sizes[d];
  graft_expr filler = graft_term_as_tensor(formula, in[1].term, in[0].tensor->dtype);
  return graft_term_of_tensor(
      graft_build_pad(formula->program, in[0].tensor, filler, &padding, &in[3].list));
}

/* (value, dim, combiner, the result's dtype). It accumulates in the value's dtype. */
GRAFT_BUILTIN(scan_as) {
  return graft_term_of_tensor(
      graft_build_scan(formula->program, in[2].combiner, in[0].tensor, in[1].dim, in[3].dtype));
}

/* (keys, dim, descending) */
GRAFT_BUILTIN(argsort) {
  return graft_term_of_tensor(
      graft_build_argsort(formula->program, in[0].tensor, in[1].dim, in[2].integer));
}

/* (keys, dim, k, descending): the first k sorted keys, and their indices. With all the keys, that
 * is a `sort`. */
GRAFT_BUILTIN(topk) {
  const graft_sorted sorted =
      graft_build_sort(formula->program, in[0].tensor, in[1].dim, in[2].integer, in[3].integer);
  graft_term *items, list = graft_term_list(formula, 2, &items);
  if (!items) return list;
  items[0] = graft_term_of_tensor(sorted.values);
  items[1] = graft_term_of_tensor(sorted.indices);
  return list;
}

/* (value, dim, length, is_inverse, scale, the result's dtype) */
GRAFT_BUILTIN(fft) {
  const graft_fft settings = {.struct_size = sizeof settings,
                              .dim = in[1].dim,
                              .length = in[2].integer,
                              .is_inverse = in[3].integer,
                              .scale = graft_number_part(&in[4].term.number, 0)};
  if (in[4].term.kind != GRAFT_TERM_NUMBER)
    return graft_term_fail(formula, "a number was expected");
  graft_node op = {.primitive = GRAFT_PRIMITIVE_fft,
                   .dtype = in[5].dtype,
                   .shape = in[0].tensor->shape,
                   .operand_count = 1,
                   .operands = &in[0].tensor,
                   .attributes = &settings};
  op.shape.sizes[settings.dim] = graft_fft_count(&settings, op.dtype, in[0].tensor->dtype);
  return graft_term_of_tensor(graft_build_high_level(formula->program, op, NULL, 0));
}
