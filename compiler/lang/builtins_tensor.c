/* Builtins that compute. */
#include "compiler/lang/builtin.h"

GRAFT_BUILTIN(cast) {
  return graft_term_of_tensor(graft_term_as_tensor(formula, in[0].term, in[1].dtype));
}

GRAFT_BUILTIN(widen) {
  return graft_term_of_tensor(
      graft_build_convert(formula->program, in[0].tensor, graft_dtype_widen(in[0].tensor->dtype)));
}

GRAFT_BUILTIN(where) {
  graft_dtype dtype = graft_term_common_dtype(formula, in[1].term, in[2].term);
  graft_expr condition = graft_term_as_tensor(formula, in[0].term, GRAFT_DTYPE_BOOL);
  graft_expr then = graft_term_as_tensor(formula, in[1].term, dtype);
  graft_expr otherwise = graft_term_as_tensor(formula, in[2].term, dtype);
  return graft_term_of_tensor(graft_build_select(formula->program, condition, then, otherwise));
}

/* (value, condition, message) */
GRAFT_BUILTIN(check) {
  if (in[2].term.kind != GRAFT_TERM_TEXT) return graft_term_fail(formula, "a text was expected");
  return graft_term_of_tensor(
      graft_build_check(formula->program, in[0].tensor, in[1].tensor, in[2].term.text));
}

GRAFT_BUILTIN(iota) {
  return graft_term_of_tensor(
      graft_build_iota(formula->program, &in[0].tensor->shape, in[1].dim, 0, 1));
}

/* Numbers the elements along these dimensions, in row-major order. */
GRAFT_BUILTIN(positions) {
  graft_shape shape = graft_shape_reduced(&in[0].tensor->shape, ~in[1].mask);
  return graft_term_of_tensor(graft_build_positions(formula->program, &shape));
}

GRAFT_BUILTIN(random) {
  return graft_term_of_tensor(graft_build_random(formula->program, in[0].tensor));
}

/* The dimensions stay, with a size of 1. */
GRAFT_BUILTIN(reduce) {
  return graft_term_of_tensor(
      graft_build_reduce(formula->program, in[2].combiner, in[0].tensor, in[1].mask));
}

/* (like, dim, parts), in the dtype of `like`. */
GRAFT_BUILTIN(concatenate) {
  const graft_term list = in[2].term;
  graft_expr *parts = graft_program_take(formula->program, (size_t)list.count, sizeof(graft_expr));
  int32_t count = 0;
  for (int32_t i = 0; parts && i < list.count; i++) {
    graft_expr part = graft_term_as_tensor(formula, list.items[i], in[0].tensor->dtype);
    if (part && graft_shape_count(&part->shape)) parts[count++] = part;
  }
  if (!graft_shape_count(&in[0].tensor->shape)) return graft_term_of_tensor(in[0].tensor);
  return graft_term_of_tensor(graft_build_concatenate(formula->program, parts, count, in[1].dim));
}

/* Whether the plugin translates whole programs, and so does its own fusion. */
GRAFT_BUILTIN(translates) { return graft_term_of_bool(formula->program->capabilities.translates); }

GRAFT_BUILTIN(lacks_int64) {
  return graft_term_of_bool(formula->program->capabilities.lacks_int64);
}

GRAFT_BUILTIN(has_lanes) { return graft_term_of_bool(formula->program->capabilities.has_lanes); }
