/* The functions of formulas that are written in C. */
#ifndef GRAFT_PROGRAM_BUILTIN_H
#define GRAFT_PROGRAM_BUILTIN_H

#include "compiler/lang/formula.h"

/* An argument, checked and converted as its letter says:
 *   t  tensor     A number becomes one.
 *   i  integer
 *   d  integer    A dimension of the first argument. A negative one counts from the end.
 *   m  mask       Dimensions of the first argument: one, a list, or all for none or an empty list.
 *   l  list       Of integers, in `sizes`.
 *   x  indices    A list with an integer tensor for each dimension of the first argument.
 *   c  combiner   A primitive by its name, or 'set'.
 *   y  dtype      A dtype, or a tensor's.
 *   a  term       Anything. */
typedef union graft_argument {
  graft_expr tensor;
  int64_t integer;
  int32_t dim;
  graft_dims mask;
  graft_shape list;
  graft_expr indices[GRAFT_MAX_RANK];
  graft_primitive combiner;
  graft_dtype dtype;
  graft_term term;
} graft_argument;

typedef struct graft_builtin {
  const char *name, *letters;
  graft_term (*run)(graft_formula *formula, const graft_argument *in);
} graft_builtin;

/* Each ends with a row that has no name. */
extern const graft_builtin graft_shape_builtins[], graft_tensor_builtins[], graft_index_builtins[],
    graft_number_builtins[];

#define GRAFT_BUILTIN(name) \
  static graft_term name##_builtin(graft_formula *formula, const graft_argument *in)
#define GRAFT_BUILTIN_ROW(name, letters) \
  { #name, letters, name##_builtin }

#endif
