/* Parses what a file consists of: functions, ops, and `with` blocks of both. */
#include <string.h>

#include "compiler/lang/parser/state.h"

static uint32_t begin_function(graft_parser *parser, graft_token at) {
  parser->local_count = 0;
  parser->used_arguments = 0;
  parser->writes = false;
  return graft_parser_add_node(parser, at, GRAFT_SYNTAX_FUNCTION, 0);
}

/* ------------------------------------------------------------------------ Functions */

/* `x`, or `f(x, y)` for a function. Returns its arity. */
static int32_t parse_parameter(graft_parser *parser) {
  const graft_token name = graft_tokens_expect_name(parser);
  int32_t arity = GRAFT_NO_FUNCTION;
  if (graft_tokens_accept(parser, "(")) {
    graft_scope_check_new_function(parser, name);
    for (arity = 0; graft_tokens_continue_until(parser, ")"); arity++) {
      if (arity) graft_tokens_expect(parser, ",");
      graft_tokens_expect_name(parser);
    }
  }
  graft_scope_add_local(parser, name, arity);
  return arity;
}

/* What follows `def`. */
static void parse_function(graft_parser *parser) {
  graft_function declared = {.name = graft_tokens_expect_name(parser)};
  graft_scope_check_new_function(parser, declared.name);
  declared.node = begin_function(parser, declared.name);
  GRAFT_PUSH(parser->functions, declared); /* Before its body, which may call it. */
  graft_function *function = &parser->functions.items[parser->functions.count - 1];

  const graft_scope scope = graft_scope_open(parser);
  graft_tokens_expect(parser, "(");
  while (graft_tokens_continue_until(parser, ")")) {
    if (function->parameter_count) graft_tokens_expect(parser, ",");
    if (function->parameter_count == GRAFT_MAX_PARAMETERS)
      graft_parser_fail(parser, function->name, "there are too many parameters");
    else
      function->arities[function->parameter_count++] = parse_parameter(parser);
  }
  function->result_count = graft_parse_body(parser, function->node);
  function->used_arguments = parser->used_arguments;
  function->writes = parser->writes;
  function->is_used = false; /* Its own calls do not count. */
  graft_scope_close(parser, scope);
}

/* ------------------------------------------------------------------------ Ops */

/* `(name, name)`. The outermost list also brings the arguments that every op has into scope. */
static void parse_argument_names(graft_parser *parser) {
  static const char *const implicit[] = {"out", "out1", "out2", "out3", "counts"};
  _Static_assert(sizeof implicit / sizeof *implicit == GRAFT_COUNTS_ARGUMENT + 1, "as syntax.h");
  for (uint32_t i = parser->argument_count; i <= GRAFT_COUNTS_ARGUMENT; i++) {
    graft_token name = graft_tokens_peek(parser, 0);
    name.text = implicit[i];
    name.length = (int)strlen(implicit[i]);
    graft_scope_add_argument(parser, name);
  }
  graft_tokens_expect(parser, "(");
  for (int32_t i = 0; graft_tokens_continue_until(parser, ")"); i++) {
    if (i) graft_tokens_expect(parser, ",");
    graft_scope_add_argument(parser, graft_tokens_expect_name(parser));
  }
}

/* `add`, `add.Tensor` or `torchvision::nms`. */
static const char *parse_op_name(graft_parser *parser) {
  graft_token space = {.text = "aten", .length = 4}, name = graft_tokens_expect_name(parser);
  if (graft_tokens_accept(parser, "::")) {
    space = name;
    name = graft_tokens_expect_name(parser);
  }
  const char *op =
      graft_parser_format(parser, "%.*s::%.*s", GRAFT_SPELLING(space), GRAFT_SPELLING(name));
  if (!graft_tokens_accept(parser, ".")) return op;
  const graft_token overload = graft_tokens_expect_name(parser);
  return graft_parser_format(parser, "%s.%.*s", op, GRAFT_SPELLING(overload));
}

enum {
  BOOLS = 1 << GRAFT_FAMILY_BOOL,
  INTEGERS = 1 << GRAFT_FAMILY_UNSIGNED | 1 << GRAFT_FAMILY_SIGNED,
  REALS = 1 << GRAFT_FAMILY_REAL,
  FLOATS = REALS | 1 << GRAFT_FAMILY_HALF,
  NUMBERS = INTEGERS | FLOATS,
  VALUES = NUMBERS | BOOLS,
  COMPLEX = 1 << GRAFT_FAMILY_COMPLEX,
  ANYTHING = VALUES | COMPLEX | 1 << GRAFT_FAMILY_OPAQUE,
};

typedef struct keyword {
  const char *name;
  uint32_t value;
} keyword;

static const keyword families[] = {
    {"bools", BOOLS},     {"integers", INTEGERS}, {"reals", REALS},
    {"floats", FLOATS},   {"numbers", NUMBERS},   {"values", VALUES},
    {"complex", COMPLEX}, {"anything", ANYTHING}, {0},
};

static const keyword conversions[] = {
    {"result", GRAFT_IN_RESULT},
    {"factor", GRAFT_IN_FACTOR},
    {"common", GRAFT_IN_COMMON},
    {"wide", GRAFT_IN_WIDE},
    {"mixed", GRAFT_IN_MIXED},
    {"raw", GRAFT_IN_RAW},
    {0},
};

static uint32_t parse_keyword(graft_parser *parser, const keyword *choices) {
  for (const keyword *choice = choices; choice->name; choice++)
    if (graft_tokens_accept(parser, choice->name)) return choice->value;
  const char *wanted = "one of";
  for (const keyword *choice = choices; choice->name; choice++)
    wanted = graft_parser_format(parser, "%s '%s'", wanted, choice->name);
  graft_tokens_refuse(parser, wanted);
  return 0;
}

/* Returns its FUNCTION node, and adds the arguments that it uses to `*used_arguments`. */
static uint32_t parse_stage(graft_parser *parser, const graft_lowering *so_far, bool is_results,
                            uint64_t *used_arguments) {
  const graft_token start = graft_tokens_peek(parser, 0);
  const uint32_t stage = begin_function(parser, start);
  graft_parse_body(parser, stage);
  const uint64_t outs = (UINT64_C(1) << GRAFT_NAMED_RESULTS) - 1;
  if (!is_results && (parser->used_arguments & outs || parser->writes))
    graft_parser_fail(parser, start, "only the stage 'results' can use 'out' and ':='");
  const bool has_counts = so_far->counts && (!is_results || so_far->shapes);
  if (!has_counts && parser->used_arguments >> GRAFT_COUNTS_ARGUMENT & 1)
    graft_parser_fail(parser, start, "'counts' needs the stages 'counts' and 'shapes'");
  *used_arguments |= parser->used_arguments;
  return stage;
}

static bool accept_stage(graft_parser *parser, const char *name) {
  if (!graft_token_is(graft_tokens_peek(parser, 1), name)) return false;
  return graft_tokens_accept(parser, "stage") && graft_tokens_accept(parser, name);
}

/* One body, which is that of the stage `results`, or a block of stages. Returns the arguments that
 * they use. */
static uint64_t parse_stages(graft_parser *parser, graft_lowering *lowering) {
  uint64_t used = 0;
  if (!graft_token_is(graft_tokens_peek(parser, 1), "stage")) {
    lowering->results = parse_stage(parser, lowering, true, &used);
    return used;
  }
  graft_tokens_expect(parser, "{");
  if (accept_stage(parser, "counts"))
    lowering->counts = parse_stage(parser, lowering, false, &used);
  if (accept_stage(parser, "shapes"))
    lowering->shapes = parse_stage(parser, lowering, false, &used);
  if (accept_stage(parser, "results"))
    lowering->results = parse_stage(parser, lowering, true, &used);
  if (!graft_tokens_accept(parser, "}"))
    graft_tokens_refuse(parser, "the stages 'counts', 'shapes' and 'results' in this order");
  return used;
}

/* An op accepts the arguments that it uses, directly or through a function, and those marked as
 * ignored. Sharing a `with` block with another op does not make it accept that op's arguments. */
static void list_arguments(graft_parser *parser, graft_lowering *lowering, uint64_t used) {
  lowering->first_argument = parser->arguments.count;
  for (uint32_t i = GRAFT_COUNTS_ARGUMENT + 1; i < parser->variables.count; i++) {
    const graft_variable *variable = &parser->variables.items[i];
    const bool is_ignored = *variable->name.text == '_';
    if (!is_ignored && !(used >> variable->index & 1)) continue;
    /* `out_` stands for a schema's `out`, since the language has taken that name. */
    const char *name = graft_token_is(variable->name, "out_")
                           ? "out"
                           : graft_parser_format(parser, "%.*s", GRAFT_SPELLING(variable->name));
    const graft_op_argument argument = {
        .name = is_ignored ? name + 1 : name, .index = variable->index, .is_ignored = is_ignored};
    GRAFT_PUSH(parser->arguments, argument);
    lowering->argument_count++;
  }
}

/* What follows `op`: `names(arguments) on families as conversion stages` */
static void parse_op(graft_parser *parser, graft_lowering_use use) {
  const uint32_t first = parser->lowerings.count;
  do GRAFT_PUSH(parser->lowerings, (graft_lowering){.op = parse_op_name(parser)});
  while (graft_tokens_accept(parser, ","));

  graft_lowering lowering = {.use = use};
  const graft_scope scope = graft_scope_open(parser);
  parse_argument_names(parser);
  graft_tokens_expect(parser, "on");
  do lowering.families |= parse_keyword(parser, families);
  while (graft_tokens_accept(parser, ","));
  graft_tokens_expect(parser, "as");
  lowering.inputs = (graft_inputs)parse_keyword(parser, conversions);
  list_arguments(parser, &lowering, parse_stages(parser, &lowering));
  graft_scope_close(parser, scope);

  for (uint32_t i = first; i < parser->lowerings.count; i++) {
    lowering.op = parser->lowerings.items[i].op;
    parser->lowerings.items[i] = lowering;
  }
}

/* What follows `expansion`: `primitive(arguments) body` */
static void parse_expansion(graft_parser *parser) {
#define NAME(primitive) #primitive,
  static const char *const primitives[] = {GRAFT_HIGH_LEVEL(NAME) GRAFT_COMPLEX_ARITHMETIC(NAME)
                                               NULL};
#undef NAME
  const graft_token name = graft_tokens_expect_name(parser);
  const char *const *primitive = primitives;
  while (*primitive && !graft_token_is(name, *primitive)) primitive++;
  if (!*primitive)
    graft_parser_fail(parser, name, "'%.*s' is not a high-level op", GRAFT_SPELLING(name));

  graft_lowering expansion = {.op = *primitive, .use = GRAFT_USE_AS_EXPANSION};
  const graft_scope scope = graft_scope_open(parser);
  parse_argument_names(parser);
  uint64_t used = 0;
  expansion.results = parse_stage(parser, &expansion, true, &used);
  if (parser->writes) graft_parser_fail(parser, name, "an expansion cannot use ':='");
  list_arguments(parser, &expansion, used);
  graft_scope_close(parser, scope);
  GRAFT_PUSH(parser->lowerings, expansion);
}

/* What follows `with`: `(arguments) { declarations }` */
static void parse_with(graft_parser *parser) {
  const graft_scope scope = graft_scope_open(parser);
  parse_argument_names(parser);
  graft_tokens_expect(parser, "{");
  graft_parser_descend(parser);
  graft_parse_declarations(parser);
  graft_parser_ascend(parser);
  if (!graft_tokens_accept(parser, "}"))
    graft_tokens_refuse(parser, "'def', 'op', 'graph op', 'expansion', 'with' or '}'");
  graft_scope_close(parser, scope);
}

void graft_parse_declarations(graft_parser *parser) {
  for (;;) {
    if (graft_tokens_accept(parser, "def")) {
      parse_function(parser);
    } else if (graft_tokens_accept(parser, "op")) {
      parse_op(parser, GRAFT_USE_ANYWHERE);
    } else if (graft_tokens_accept(parser, "graph")) {
      graft_tokens_expect(parser, "op");
      parse_op(parser, GRAFT_USE_IN_GRAPHS);
    } else if (graft_tokens_accept(parser, "expansion")) {
      parse_expansion(parser);
    } else if (graft_tokens_accept(parser, "with")) {
      parse_with(parser);
    } else {
      return;
    }
  }
}
