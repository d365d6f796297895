/* Formulas as a syntax tree in which every name is resolved. docs/internals/formulas.md gives the
 * language. The parser runs in the build and writes the tree as constant tables, so the library
 * parses nothing. */
#ifndef GRAFT_LANG_SYNTAX_H
#define GRAFT_LANG_SYNTAX_H

#include "compiler/lang/term.h"

/* Each comment gives the node's operand, and then its children in brackets. */
typedef enum graft_syntax_kind {
  GRAFT_SYNTAX_CONSTANT,      /* An index into the constants. */
  GRAFT_SYNTAX_LOCAL,         /* An index into the locals of the running function. */
  GRAFT_SYNTAX_ARGUMENT,      /* An index into the op's arguments. */
  GRAFT_SYNTAX_LIST,          /* (items) */
  GRAFT_SYNTAX_COMPREHENSION, /* The loop's local (list, item, optional condition) */
  GRAFT_SYNTAX_INDEX,         /* (list, index) */
  GRAFT_SYNTAX_NOT,           /* (value) */
  GRAFT_SYNTAX_PRIMITIVE,     /* A graft_primitive (one or two operands) */
  GRAFT_SYNTAX_SWAPPED,       /* The same with its operands exchanged: `a > b` is `b < a`. */
  GRAFT_SYNTAX_CHOICE,        /* (condition, then, otherwise) */
  GRAFT_SYNTAX_DECLINE,
  GRAFT_SYNTAX_BUILTIN,      /* A graft_builtin (arguments) */
  GRAFT_SYNTAX_CALL,         /* A FUNCTION node (arguments) */
  GRAFT_SYNTAX_CALL_CLOSURE, /* The local that holds it (arguments) */
  GRAFT_SYNTAX_CLOSURE,      /* A FUNCTION or LAMBDA node. */
  GRAFT_SYNTAX_LAMBDA,       /* The local of its first parameter, which the others follow (value) */
  GRAFT_SYNTAX_FUNCTION,     /* How many locals, with parameters first (statements, value) */
  GRAFT_SYNTAX_ASSIGN,       /* A local (value) */
  GRAFT_SYNTAX_UNPACK,       /* (list, a LOCAL for each item) */
  GRAFT_SYNTAX_WRITE,        /* An index into the op's arguments (value) */
  GRAFT_SYNTAX_FOR,          /* The loop's local (list, statements) */
} graft_syntax_kind;

/* Nodes name each other by index, so that the tables need no relocation. Index 0 means no node. */
typedef struct graft_syntax {
  uint8_t kind;
  uint8_t file; /* An index into the file names. */
  uint16_t line;
  uint32_t operand;
  uint32_t first_child, next_sibling;
} graft_syntax;

/* What tensor arguments are converted to. But for the last, 16-bit floats then become float32. */
typedef enum graft_inputs {
  GRAFT_IN_RESULT, /* The first result's dtype. */
  GRAFT_IN_FACTOR, /* The same, but an `other` with one value is not rounded to 16 bits first. */
  GRAFT_IN_COMMON, /* The dtype that they and the Scalars promote to. Scalars become tensors. */
  GRAFT_IN_WIDE,   /* Their own. If the first is floating, all but indices must have its dtype. */
  GRAFT_IN_MIXED,  /* Their own. */
  GRAFT_IN_RAW,
} graft_inputs;

/* An op's arguments start with `out` to `out3` and `counts`, and the declared ones follow. */
enum {
  GRAFT_MAX_LOWERED_RESULTS = 9,
  GRAFT_NAMED_RESULTS = 4,
  GRAFT_COUNTS_ARGUMENT = GRAFT_NAMED_RESULTS,
  GRAFT_MAX_OP_ARGUMENTS = 48,
};

/* An argument of an op's schema that its lowering knows. */
typedef struct graft_op_argument {
  const char *name;
  uint32_t index;
  bool is_ignored; /* The schema may then lack it. */
} graft_op_argument;

typedef enum graft_lowering_use {
  GRAFT_USE_ANYWHERE,
  GRAFT_USE_IN_GRAPHS,    /* A single call of the op does not use it. */
  GRAFT_USE_AS_EXPANSION, /* Its op is a high-level primitive, such as "conv". */
} graft_lowering_use;

typedef struct graft_lowering {
  const char *op; /* Such as "aten::add.Tensor". */
  graft_inputs inputs;
  uint32_t families; /* A bit for each graft_family that it takes. */
  graft_lowering_use use;
  uint32_t first_argument, argument_count;
  uint32_t counts, shapes, results; /* The FUNCTION node of each stage, or 0. */
} graft_lowering;

typedef struct graft_formulas {
  const graft_syntax *nodes;
  const graft_term *constants;
  const char *const *file_names;
  const graft_op_argument *arguments;
  const graft_lowering *lowerings; /* In the order in which a call tries them. */
  uint32_t node_count, constant_count, file_count, argument_count, lowering_count;
} graft_formulas;

#endif
