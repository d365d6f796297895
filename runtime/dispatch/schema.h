/* PyTorch's notation for the signature of an op. */
#ifndef GRAFT_SCHEMA_H
#define GRAFT_SCHEMA_H

#include "runtime/base/arena.h"
#include "runtime/base/status.h"

/* An argument or a result. */
typedef struct graft_parameter {
  const char *name; /* Empty for a result that has none. */

  /* With no aliasing and no list lengths, and with SymInt as int: "Tensor?[]", "int[]". */
  const char *type;

  bool holds_tensors;
  bool is_aliased; /* Tensor(a) */
  bool is_mutable; /* Tensor(a!) */
  bool is_keyword_only;

  /* NULL if there is none, or if it is written in a form that does not say which value it is. */
  const graft_value *default_value;
} graft_parameter;

typedef struct graft_schema {
  const char *full_name; /* "aten::add.Tensor" */
  size_t name_length;    /* Of "aten::add". */
  graft_parameter *args, *results;
  size_t arg_count, result_count;
} graft_schema;

/* All of the result lives in `arena`. An error gives the column and what was expected there. */
graft_status graft_schema_parse(const char *text, graft_arena *arena, graft_schema *out_schema);

/* Whether it is the `out` of an out= form. */
static inline bool graft_parameter_is_out(const graft_parameter *parameter) {
  return parameter->is_mutable && parameter->is_keyword_only;
}

/* Whether it is an out= overload: its results are its mutable keyword-only arguments. */
bool graft_schema_is_out_form(const graft_schema *schema);

bool graft_schema_is_view(const graft_schema *schema);

/* The position of the argument with this name, or -1. */
int32_t graft_schema_find_arg(const graft_schema *schema, const char *name);

/* Whether `schema` has the name of `other`, perhaps with the underscore of an in-place op. */
bool graft_schema_is_named_after(const graft_schema *schema, const graft_schema *other);

/* Whether `form` is the in-place or the out= form of `functional`. */
bool graft_schema_is_form_of(const graft_schema *form, const graft_schema *functional);

#endif
