/* Parses the bodies of functions and stages. */
#include "compiler/lang/parser/state.h"

static uint32_t parse_statement(graft_parser *parser);

static uint32_t add_none(graft_parser *parser, graft_token at) {
  return graft_parser_add_constant(parser, at, (graft_term){.kind = GRAFT_TERM_NONE});
}

/* `decline if condition` is `condition ? decline : none`, and `unless` is the reverse. */
static uint32_t parse_decline(graft_parser *parser) {
  const graft_token start = graft_tokens_take(parser);
  const bool is_unless = graft_tokens_accept(parser, "unless");
  if (!is_unless && !graft_tokens_accept(parser, "if"))
    graft_tokens_refuse(parser, "'if' or 'unless'");
  const uint32_t choice = graft_parser_add_node(parser, start, GRAFT_SYNTAX_CHOICE, 0);
  const uint32_t decline = graft_parser_add_node(parser, start, GRAFT_SYNTAX_DECLINE, 0);
  const uint32_t go_on = add_none(parser, start);
  graft_parser_add_child(parser, choice, graft_parse_expression(parser));
  graft_parser_add_child(parser, choice, is_unless ? go_on : decline);
  graft_parser_add_child(parser, choice, is_unless ? decline : go_on);
  return choice;
}

/* What follows `for`. */
static uint32_t parse_loop(graft_parser *parser) {
  const graft_token name = graft_tokens_expect_name(parser);
  graft_tokens_expect(parser, "in");
  const uint32_t list = graft_parse_expression(parser);
  const graft_scope scope = graft_scope_open(parser);
  const uint32_t local = graft_scope_add_local(parser, name, GRAFT_NO_FUNCTION);
  const uint32_t loop = graft_parser_add_node(parser, name, GRAFT_SYNTAX_FOR, local);
  graft_parser_add_child(parser, loop, list);
  graft_tokens_expect(parser, "{");
  graft_parser_descend(parser);
  while (graft_tokens_continue_until(parser, "}"))
    graft_parser_add_child(parser, loop, parse_statement(parser));
  graft_parser_ascend(parser);
  graft_scope_close(parser, scope);
  return loop;
}

/* `argument := value` */
static uint32_t parse_write(graft_parser *parser) {
  const graft_token name = graft_tokens_expect_name(parser);
  graft_tokens_expect(parser, ":=");
  graft_variable *target = graft_scope_find_value(parser, name);
  if (!target || !target->is_argument || target->index <= GRAFT_COUNTS_ARGUMENT) {
    graft_parser_fail(parser, name, "'%.*s' is no argument of the op", GRAFT_SPELLING(name));
    return 0;
  }
  target->is_used = true;
  parser->used_arguments |= UINT64_C(1) << target->index;
  parser->writes = true;
  const uint32_t write = graft_parser_add_node(parser, name, GRAFT_SYNTAX_WRITE, target->index);
  graft_parser_add_child(parser, write, graft_parse_expression(parser));
  return write;
}

/* The local of that name, which is new unless one is in scope. */
static uint32_t local_to_assign(graft_parser *parser, graft_token name) {
  const graft_variable *known = graft_scope_find_value(parser, name);
  if (!known) return graft_scope_add_local(parser, name, GRAFT_NO_FUNCTION);
  if (known->is_argument)
    graft_parser_fail(parser, name, "'%.*s' is an argument of the op: use ':=', or another name",
                      GRAFT_SPELLING(name));
  return known->index;
}

/* How many values an expression is known to give, or 0. */
static int32_t result_count_of(const graft_parser *parser, uint32_t expression) {
  const graft_syntax *node = &parser->nodes.items[expression];
  for (uint32_t i = 0; node->kind == GRAFT_SYNTAX_CALL && i < parser->functions.count; i++)
    if (parser->functions.items[i].node == node->operand)
      return parser->functions.items[i].result_count;
  return 0;
}

/* `name = value` or `name, name = list`. The names are not in scope until after the value. */
static uint32_t parse_assignment(graft_parser *parser) {
  graft_token names[GRAFT_MAX_PARAMETERS];
  int32_t count = 0;
  do names[count++] = graft_tokens_expect_name(parser);
  while (count < GRAFT_MAX_PARAMETERS && graft_tokens_accept(parser, ","));
  graft_tokens_expect(parser, "=");
  const uint32_t value = graft_parse_expression(parser);
  if (count == 1) {
    const uint32_t local = local_to_assign(parser, names[0]);
    const uint32_t assign = graft_parser_add_node(parser, names[0], GRAFT_SYNTAX_ASSIGN, local);
    graft_parser_add_child(parser, assign, value);
    return assign;
  }
  const int32_t result_count = result_count_of(parser, value);
  if (result_count && result_count != count)
    graft_parser_fail(parser, names[0], "there are %d names for %d values", count, result_count);
  const uint32_t unpack = graft_parser_add_node(parser, names[0], GRAFT_SYNTAX_UNPACK, 0);
  graft_parser_add_child(parser, unpack, value);
  for (int32_t i = 0; i < count; i++) {
    const uint32_t local = local_to_assign(parser, names[i]);
    graft_parser_add_child(parser, unpack,
                           graft_parser_add_node(parser, names[i], GRAFT_SYNTAX_LOCAL, local));
  }
  return unpack;
}

static uint32_t parse_statement(graft_parser *parser) {
  if (graft_tokens_accept(parser, "for")) return parse_loop(parser);
  const graft_token first = graft_tokens_peek(parser, 0), second = graft_tokens_peek(parser, 1);
  uint32_t statement = 0;
  if (graft_token_is(first, "decline"))
    statement = parse_decline(parser);
  else if (graft_token_is(second, ":="))
    statement = parse_write(parser);
  else if (graft_token_is(second, "=") || graft_token_is(second, ","))
    statement = parse_assignment(parser);
  else if (graft_token_is(second, "(") && graft_scope_find_function(parser, first))
    statement = graft_parse_call(parser, graft_tokens_take(parser));
  else if (graft_token_is(second, "(") && !graft_scope_find_native(first))
    graft_parser_fail(parser, first, "unknown function '%.*s'", GRAFT_SPELLING(first));
  else
    graft_tokens_refuse(parser, "a statement");
  graft_tokens_expect(parser, ";");
  return statement;
}

/* `value;` or `value, value;`, which is a list. */
static int32_t parse_values(graft_parser *parser, uint32_t function) {
  const graft_token start = graft_tokens_peek(parser, 0);
  uint32_t result = graft_parse_expression(parser);
  int32_t count = result_count_of(parser, result);
  if (graft_token_is(graft_tokens_peek(parser, 0), ",")) {
    const uint32_t list = graft_parser_add_node(parser, start, GRAFT_SYNTAX_LIST, 0);
    graft_parser_add_child(parser, list, result);
    for (count = 1; graft_tokens_accept(parser, ","); count++)
      graft_parser_add_child(parser, list, graft_parse_expression(parser));
    result = list;
  }
  graft_parser_add_child(parser, function, result);
  graft_tokens_expect(parser, ";");
  return count;
}

/* What follows `{`. Only the last statement can be `return`. */
static int32_t parse_block(graft_parser *parser, uint32_t function) {
  while (graft_tokens_continue_until(parser, "}")) {
    if (graft_tokens_accept(parser, "return")) {
      const int32_t count = parse_values(parser, function);
      graft_tokens_expect(parser, "}");
      return count;
    }
    graft_parser_add_child(parser, function, parse_statement(parser));
  }
  graft_parser_add_child(parser, function, add_none(parser, graft_tokens_peek(parser, 0)));
  return 0;
}

int32_t graft_parse_body(graft_parser *parser, uint32_t function) {
  const graft_scope scope = graft_scope_open(parser);
  int32_t result_count = 0;
  if (graft_tokens_accept(parser, "="))
    result_count = parse_values(parser, function);
  else if (graft_tokens_accept(parser, "{"))
    result_count = parse_block(parser, function);
  else
    graft_tokens_refuse(parser, "'=' or '{'");
  graft_scope_close(parser, scope);
  parser->nodes.items[function].operand = parser->local_count;
  return result_count;
}
