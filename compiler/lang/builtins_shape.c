/* Builtins that ask about tensors, make lists, and make views. */
#include "compiler/lang/builtin.h"

static graft_term list_of(graft_formula *formula, const int64_t *numbers, int32_t count) {
  graft_term *items, list = graft_term_list(formula, count, &items);
  for (int32_t i = 0; items && i < count; i++) items[i] = graft_term_of_integer(numbers[i]);
  return list;
}

GRAFT_BUILTIN(given) { return graft_term_of_bool(in[0].term.kind != GRAFT_TERM_NONE); }
GRAFT_BUILTIN(is_number) { return graft_term_of_bool(in[0].term.kind == GRAFT_TERM_NUMBER); }
GRAFT_BUILTIN(is_scalar) {
  return graft_term_of_bool(in[0].term.kind == GRAFT_TERM_NUMBER || in[0].term.had_no_rank);
}
GRAFT_BUILTIN(len) { return graft_term_of_integer(in[0].term.count); }
GRAFT_BUILTIN(dtype_of) { return (graft_term){GRAFT_TERM_DTYPE, .dtype = in[0].dtype}; }
GRAFT_BUILTIN(is_floating) { return graft_term_of_bool(graft_dtype_is_floating(in[0].dtype)); }

GRAFT_BUILTIN(holds) {
  return graft_term_of_bool(in[1].term.kind != GRAFT_TERM_NUMBER ||
                            graft_dtype_holds(in[0].dtype, &in[1].term.number));
}

GRAFT_BUILTIN(shape) {
  return list_of(formula, in[0].tensor->shape.sizes, in[0].tensor->shape.rank);
}

/* The product of the sizes in these dimensions. */
GRAFT_BUILTIN(count) {
  graft_shape chosen = graft_shape_reduced(&in[0].tensor->shape, ~in[1].mask);
  return graft_term_of_integer(graft_shape_count(&chosen));
}

GRAFT_BUILTIN(axis) { return graft_term_of_integer(in[1].dim); }

/* The integers from the first up to the second. */
GRAFT_BUILTIN(range) {
  int64_t numbers[GRAFT_MAX_RANK], count = in[1].integer - in[0].integer;
  if (count < 0 || count > GRAFT_MAX_RANK)
    return graft_term_fail(formula, "a range is out of range");
  for (int32_t i = 0; i < count; i++) numbers[i] = in[0].integer + i;
  return list_of(formula, numbers, (int32_t)count);
}

/* (list, first, end) */
GRAFT_BUILTIN(part) {
  graft_term list = in[0].term;
  int64_t first = in[1].integer, end = in[2].integer;
  if (list.kind != GRAFT_TERM_LIST || first < 0 || first > end || end > list.count)
    return graft_term_fail(formula, "a list has no such part");
  list.items += first;
  list.count = (int32_t)(end - first);
  return list;
}

/* Computed by an earlier kernel than those that use it, and so only once. */
GRAFT_BUILTIN(materialize) {
  return graft_term_of_tensor(graft_build_in_memory(formula->program, in[0].tensor));
}

/* In memory, with no gaps, and with its last dimension innermost. */
GRAFT_BUILTIN(row_major) {
  graft_expr value = in[0].tensor;
  const bool is_already =
      graft_node_is_in_memory(value) && graft_layout_is_row_major(&value->layout, &value->shape);
  return graft_term_of_tensor(is_already ? value : graft_build_packed(formula->program, value));
}

/* One size may be -1. */
GRAFT_BUILTIN(reshape) {
  graft_shape shape = in[1].list;
  for (int32_t d = 0; d < shape.rank; d++) {
    if (shape.sizes[d] != -1) continue;
    shape.sizes[d] = 1;
    int64_t rest = graft_shape_count(&shape);
    shape.sizes[d] = rest > 0 ? graft_shape_count(&in[0].tensor->shape) / rest : 0;
  }
  return graft_term_of_tensor(graft_build_reshape(formula->program, in[0].tensor, &shape));
}

/* (like, dims, value): reshapes the value to the sizes that `like` has in `dims`, and 1 elsewhere.
 */
GRAFT_BUILTIN(along) {
  graft_shape shape = graft_shape_reduced(&in[0].tensor->shape, ~in[1].mask);
  return graft_term_of_tensor(graft_build_reshape(formula->program, in[2].tensor, &shape));
}

GRAFT_BUILTIN(expand) {
  return graft_term_of_tensor(graft_build_expand(formula->program, in[0].tensor, &in[1].list));
}

GRAFT_BUILTIN(transpose) {
  int32_t order[GRAFT_MAX_RANK];
  for (int32_t d = 0; d < GRAFT_MAX_RANK; d++)
    order[d] = d == in[1].dim ? in[2].dim : d == in[2].dim ? in[1].dim : d;
  return graft_term_of_tensor(graft_build_permute(formula->program, in[0].tensor, order));
}

/* (value, dim, first, count) */
GRAFT_BUILTIN(narrow) {
  return graft_term_of_tensor(graft_build_slice(formula->program, in[0].tensor, in[1].dim,
                                                in[2].integer, in[3].integer, 1));
}

GRAFT_BUILTIN(flip) {
  graft_expr value = in[0].tensor;
  const graft_shape *shape = &in[0].tensor->shape;
  for (int32_t d = 0; d < shape->rank; d++)
    if (in[1].mask >> d & 1)
      value =
          graft_build_slice(formula->program, value, d, shape->sizes[d] - 1, shape->sizes[d], -1);
  return graft_term_of_tensor(value);
}

/* (value, a dimension of it for each of the result's). -1 makes a dimension of size 1, and one of
 * size 1 may be left out. */
GRAFT_BUILTIN(arrange) {
  const graft_shape *from = &in[0].tensor->shape, *picked = &in[1].list;
  graft_shape shape = {.rank = picked->rank};
  int32_t order[GRAFT_MAX_RANK], count = 0;
  graft_dims taken = 0;
  for (int32_t i = 0; i < picked->rank; i++) {
    const int64_t d = picked->sizes[i];
    if (d >= from->rank || (d >= 0 && taken >> d & 1))
      return graft_term_fail(formula, "not a permutation");
    shape.sizes[i] = d < 0 ? 1 : from->sizes[d];
    if (d < 0) continue;
    order[count++] = (int32_t)d;
    taken |= 1U << d;
  }
  for (int32_t d = 0; d < from->rank; d++)
    if (!(taken >> d & 1)) order[count++] = d;
  graft_expr permuted = graft_build_permute(formula->program, in[0].tensor, order);
  return graft_term_of_tensor(graft_build_reshape(formula->program, permuted, &shape));
}

/* (value, dim, count, step, taps, dilation). `dim` then counts windows, and a new last dimension
 * counts the taps of each. */
GRAFT_BUILTIN(slide) {
  return graft_term_of_tensor(graft_build_slide(formula->program, in[0].tensor, in[1].dim,
                                                in[2].integer, in[3].integer, in[4].integer,
                                                in[5].integer));
}

GRAFT_BUILTIN(is_channels_last) {
  return graft_term_of_bool(graft_node_lies_channels_last(in[0].tensor));
}

/* Of an argument, which may have been converted. */
GRAFT_BUILTIN(is_row_major) {
  graft_expr value = in[0].tensor;
  while (value->primitive == GRAFT_PRIMITIVE_convert) value = value->operands[0];
  return graft_term_of_bool(graft_node_is_in_memory(value) &&
                            graft_layout_is_row_major(&value->layout, &value->shape));
}

GRAFT_BUILTIN(as_factor) {
  return graft_term_of_tensor(graft_build_factor(formula->program, in[0].tensor));
}
