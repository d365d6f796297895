/* The language in which ops are lowered. A formula is evaluated once for each signature: arithmetic
 * on numbers happens then, and arithmetic on tensors builds a program.
 *
 *   formula     { statement } [ expression { , expression } ]
 *   statement   name = expression ;   name := expression ;   for name in a_list { statements }
 *   expression  as in C, with ?: | ^ & == != < <= > >= + - * / % and the prefixes - ! ~,
 *               but | ^ & bind less tightly than comparisons, and more tightly than ?:
 *   operands    1, 0.5, 1e-7, inf, nan, pi, 'text', [a, list], a_list[0], a name, a dtype, a call
 *
 * `:=` writes to an argument of the op, after the results. Writes keep their order and may be
 * kernels apart, so none may depend on an argument that an earlier one wrote, but through `stored`.
 * `for` is unrolled, and the names that it sets outlast it.
 * `?:` chooses while lowering, and evaluates only its choice; none and an empty list are false.
 * `+` joins lists. Integers divide as in C. Tensors broadcast and promote as in PyTorch, and a
 * number takes the dtype of the tensor that it meets. A function is an arithmetic primitive, a
 * builtin or a macro. Whatever goes wrong fails the program. */
#ifndef GRAFT_PROGRAM_FORMULA_H
#define GRAFT_PROGRAM_FORMULA_H

#include "compiler/ir/build.h"

typedef struct graft_term {
  enum {
    GRAFT_TERM_NONE,
    GRAFT_TERM_NUMBER,
    GRAFT_TERM_TENSOR,
    GRAFT_TERM_LIST,
    GRAFT_TERM_TEXT,
    GRAFT_TERM_DTYPE,
  } kind;
  bool is_literal;  /* A number that is the same at each call. */
  bool had_no_rank; /* An argument that was given rank 1. */
  int32_t count;
  union {
    graft_value number; /* BOOL, INT or FLOAT */
    graft_expr tensor;
    const struct graft_term *items;
    const char *text;
    graft_dtype dtype;
  };
} graft_term;

typedef struct graft_name {
  struct graft_name *earlier;
  const char *text;
  size_t length;
  graft_term value;
  bool is_mentioned;
  graft_term written; /* By `:=`. */
  int32_t write_turn; /* Counts from 1. */
} graft_name;

typedef struct graft_formula {
  graft_program *program;
  graft_dtype dtype; /* Of a number that has to become a tensor by itself. */
  graft_name *newest;
  int32_t write_count;
} graft_formula;

/* `name` is borrowed as long as the program. */
graft_name *graft_formula_bind(graft_formula *formula, const char *name, graft_term value);

/* Gives the list of its last expressions. */
graft_term graft_formula_evaluate(graft_formula *formula, const char *text);

/* ------------------------------------------------------------------------ Terms */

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

/* ------------------------------------------------------------------------ Functions */

enum { GRAFT_MAX_FORMULA_ARGS = 8 };

/* Returns false if there is no builtin of that name. */
bool graft_builtin_call(graft_formula *formula, const char *name, size_t length,
                        const graft_term *args, int32_t count, graft_term *out_result);

/* "name(a, b) a formula", or NULL. The formula also sees the names of its caller. */
const char *graft_macro_find(const char *name, size_t length);

#endif
