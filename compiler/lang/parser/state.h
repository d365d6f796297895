/* What the files of the parser share.
 *
 * The parser makes one pass, and resolves each name where it meets it, so a function comes before
 * its callers. After the first error every token reads as END, which ends all loops, and so no
 * caller has to check for errors. */
#ifndef GRAFT_LANG_PARSER_STATE_H
#define GRAFT_LANG_PARSER_STATE_H

#include "compiler/lang/parser/parser.h"

typedef struct graft_token {
  const char *text;
  enum {
    GRAFT_TOKEN_END,
    GRAFT_TOKEN_NAME,
    GRAFT_TOKEN_NUMBER,
    GRAFT_TOKEN_TEXT, /* With its quotes. */
    GRAFT_TOKEN_SYMBOL,
  } kind;
  int length;
  uint32_t file, line;
} graft_token;

/* For printf's "%.*s". */
#define GRAFT_SPELLING(token) (token).length, (token).text

enum { GRAFT_MAX_PARAMETERS = 16, GRAFT_NO_FUNCTION = -1 };

/* A local, or an argument of the op. */
typedef struct graft_variable {
  graft_token name;
  bool is_argument;
  uint32_t index;
  int32_t arity; /* Of a parameter that is a function, and otherwise GRAFT_NO_FUNCTION. */
  bool is_used;
} graft_variable;

typedef struct graft_function {
  graft_token name;
  uint32_t node;
  int32_t parameter_count;
  int32_t arities[GRAFT_MAX_PARAMETERS]; /* As in graft_variable. */
  int32_t result_count;                  /* If it returns several values, and otherwise 0. */
  uint64_t used_arguments;               /* A bit for each, through its callees too. */
  bool writes, is_used;
} graft_function;

#define GRAFT_VECTOR(type)    \
  struct {                    \
    type *items;              \
    uint32_t count, capacity; \
  }

#define GRAFT_PUSH(vector, item)                                                                \
  do {                                                                                          \
    (vector).items = graft_parser_make_room((vector).items, (vector).count, &(vector).capacity, \
                                            sizeof *(vector).items);                            \
    (vector).items[(vector).count] = (item);                                                    \
    (vector).count++;                                                                           \
  } while (0)

struct graft_parser {
  const char *error;
  GRAFT_VECTOR(char *) strings; /* All that it owns. */

  /* What it has made. */
  GRAFT_VECTOR(graft_syntax) nodes;
  GRAFT_VECTOR(graft_term) constants;
  GRAFT_VECTOR(const char *) file_names;
  GRAFT_VECTOR(graft_op_argument) arguments;
  GRAFT_VECTOR(graft_lowering) lowerings;

  /* The current file. */
  GRAFT_VECTOR(graft_token) tokens;
  uint32_t next_token;
  int32_t depth;

  /* What is in scope, with the innermost last. */
  GRAFT_VECTOR(graft_variable) variables;
  GRAFT_VECTOR(graft_function) functions;
  uint32_t argument_count;

  /* The current function or stage. */
  uint32_t local_count;
  uint64_t used_arguments;
  bool writes;
};

/* ------------------------------------------------------------------------ parser.c */

void *graft_parser_make_room(void *items, uint32_t count, uint32_t *capacity, size_t item_bytes);

/* A string that the parser owns. */
__attribute__((format(printf, 2, 3))) const char *graft_parser_format(graft_parser *parser,
                                                                      const char *format, ...);

/* Keeps only the first error. */
__attribute__((format(printf, 3, 4))) void graft_parser_fail(graft_parser *parser, graft_token at,
                                                             const char *format, ...);

/* A new node with no children. */
uint32_t graft_parser_add_node(graft_parser *parser, graft_token at, graft_syntax_kind kind,
                               uint32_t operand);
void graft_parser_add_child(graft_parser *parser, uint32_t parent, uint32_t child);

/* ------------------------------------------------------------------------ token.c */

/* Replaces the tokens by those of the newest file, whose text has to outlive them. */
void graft_tokens_split(graft_parser *parser, const char *text);

graft_token graft_tokens_peek(const graft_parser *parser, uint32_t ahead);
graft_token graft_tokens_take(graft_parser *parser);
bool graft_tokens_accept(graft_parser *parser, const char *spelling);
void graft_tokens_expect(graft_parser *parser, const char *spelling);
graft_token graft_tokens_expect_name(graft_parser *parser);

/* Whether a block or a list goes on. If not, takes its `closer`. */
bool graft_tokens_continue_until(graft_parser *parser, const char *closer);

/* Fails with "expected <wanted>, found <the next token>". */
void graft_tokens_refuse(graft_parser *parser, const char *wanted);

bool graft_token_is(graft_token token, const char *spelling);
bool graft_token_equal(graft_token a, graft_token b);

/* ------------------------------------------------------------------------ scope.c */

typedef struct graft_scope {
  uint32_t variable_count, function_count, argument_count;
} graft_scope;

graft_scope graft_scope_open(const graft_parser *parser);

/* Forgets what was declared since, and fails if any of it was never used. */
void graft_scope_close(graft_parser *parser, graft_scope scope);

/* These return the new variable's index. One whose name starts with `_` need not be used. */
uint32_t graft_scope_add_local(graft_parser *parser, graft_token name, int32_t arity);
uint32_t graft_scope_add_argument(graft_parser *parser, graft_token name);

/* Values and functions have separate names, since ops have arguments such as `min` and `size`.
 * These return NULL if there is none, and otherwise a pointer that lasts until the next `add`. */
graft_variable *graft_scope_find_value(graft_parser *parser, graft_token name);
graft_variable *graft_scope_find_closure(graft_parser *parser, graft_token name);
graft_function *graft_scope_find_function(graft_parser *parser, graft_token name);

/* A function that is written in C: a PRIMITIVE or a BUILTIN. */
typedef struct graft_native {
  const char *name;
  graft_syntax_kind kind;
  uint32_t operand;
  int32_t parameter_count;
} graft_native;

const graft_native *graft_scope_find_native(graft_token name);

/* Fails if a call of that name means something already. */
void graft_scope_check_new_function(graft_parser *parser, graft_token name);

/* ------------------------------------------------------------------------ The grammar */

/* constant.c. The first gives 0 if there is no constant of that name. */
uint32_t graft_parse_named_constant(graft_parser *parser, graft_token name);
uint32_t graft_parse_literal(graft_parser *parser);
uint32_t graft_parser_add_constant(graft_parser *parser, graft_token at, graft_term value);

/* expression.c. The pair of functions that descend and ascend go around anything that can nest
 * without limit. */
uint32_t graft_parse_expression(graft_parser *parser);
void graft_parser_descend(graft_parser *parser);
void graft_parser_ascend(graft_parser *parser);

/* call.c. The name has been taken. */
uint32_t graft_parse_call(graft_parser *parser, graft_token name);

/* statement.c. Fills in a FUNCTION node from `= values;` or `{ statements }`, and returns how many
 * values it gives if they are several. */
int32_t graft_parse_body(graft_parser *parser, uint32_t function);

/* declaration.c */
void graft_parse_declarations(graft_parser *parser);

#endif
