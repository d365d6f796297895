/* The values of formulas. Arithmetic on numbers happens while an op is lowered, and arithmetic on
 * tensors builds a program. Whatever goes wrong fails that program. */
#ifndef GRAFT_LANG_TERM_H
#define GRAFT_LANG_TERM_H

#include "compiler/ir/build.h"

typedef struct graft_formula graft_formula;

typedef struct graft_term {
  enum {
    GRAFT_TERM_NONE,
    GRAFT_TERM_NUMBER,
    GRAFT_TERM_TENSOR,
    GRAFT_TERM_LIST,
    GRAFT_TERM_TEXT,
    GRAFT_TERM_DTYPE,
    GRAFT_TERM_COMBINER,
    GRAFT_TERM_CLOSURE,
  } kind;
  bool is_literal;  /* A number that is the same at each call. */
  bool had_no_rank; /* An argument that was given rank 1. */
  int32_t count;    /* Of a list's items, and otherwise 0. */
  union {
    graft_value number; /* BOOL, INT, FLOAT or COMPLEX */
    graft_expr tensor;
    const struct graft_term *items;
    const char *text;
    graft_dtype dtype;
    graft_primitive combiner;
    struct {
      uint32_t node;             /* A FUNCTION or a LAMBDA. */
      struct graft_term *locals; /* Of the call that evaluated the lambda. */
    } closure;
  };
} graft_term;

graft_term graft_term_fail(graft_formula *formula, const char *failure);
graft_term graft_term_of_integer(int64_t integer);
graft_term graft_term_of_literal(double real);
graft_term graft_term_of_bool(bool truth);
graft_term graft_term_of_tensor(graft_expr tensor);

/* Of `count` items that the caller fills in, or NONE and NULL once the program has failed. */
graft_term graft_term_list(graft_formula *formula, int32_t count, graft_term **out_items);

/* A tensor or a number, as a tensor of that dtype. */
graft_expr graft_term_as_tensor(graft_formula *formula, graft_term term, graft_dtype dtype);

/* The dtype that two tensors or numbers promote to. */
graft_dtype graft_term_common_dtype(const graft_formula *formula, graft_term a, graft_term b);

bool graft_term_is_true(graft_formula *formula, graft_term term);

/* An arithmetic primitive. `right` is unused if it is unary. */
graft_term graft_term_apply(graft_formula *formula, graft_primitive primitive, graft_term left,
                            graft_term right);

#endif
