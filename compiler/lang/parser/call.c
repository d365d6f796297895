/* Parses calls, and checks their arguments against the callee's parameters. */
#include "compiler/lang/parser/state.h"

static void check_count(graft_parser *parser, graft_token name, int32_t wanted, int32_t found) {
  if (wanted != found)
    graft_parser_fail(parser, name, "'%.*s' takes %d argument%s, not %d", GRAFT_SPELLING(name),
                      wanted, wanted == 1 ? "" : "s", found);
}

/* Marks the function as used, and adds the arguments that it uses to the caller's. */
static void use_function(graft_parser *parser, graft_function *function) {
  function->is_used = true;
  parser->used_arguments |= function->used_arguments;
  parser->writes |= function->writes;
}

/* `x => value` or `(x, y) => value` */
static uint32_t parse_lambda(graft_parser *parser, int32_t arity) {
  const graft_token start = graft_tokens_peek(parser, 0);
  const graft_scope scope = graft_scope_open(parser);
  const uint32_t lambda =
      graft_parser_add_node(parser, start, GRAFT_SYNTAX_LAMBDA, parser->local_count);
  const bool has_brackets = graft_tokens_accept(parser, "(");
  int32_t count = 0;
  for (; has_brackets ? graft_tokens_continue_until(parser, ")") : !count; count++) {
    if (count) graft_tokens_expect(parser, ",");
    graft_scope_add_local(parser, graft_tokens_expect_name(parser), GRAFT_NO_FUNCTION);
  }
  graft_tokens_expect(parser, "=>");
  if (count != arity)
    graft_parser_fail(parser, start, "this lambda has %d parameters, but needs %d", count, arity);
  graft_parser_add_child(parser, lambda, graft_parse_expression(parser));
  graft_scope_close(parser, scope);
  return graft_parser_add_node(parser, start, GRAFT_SYNTAX_CLOSURE, lambda);
}

/* The argument for a parameter that is a function: a lambda, or the name of a function. */
static uint32_t parse_closure(graft_parser *parser, int32_t arity) {
  if (graft_tokens_peek(parser, 0).kind != GRAFT_TOKEN_NAME ||
      graft_token_is(graft_tokens_peek(parser, 1), "=>"))
    return parse_lambda(parser, arity);
  const graft_token name = graft_tokens_take(parser);
  graft_variable *parameter = graft_scope_find_closure(parser, name);
  if (parameter) {
    check_count(parser, name, parameter->arity, arity);
    parameter->is_used = true;
    return graft_parser_add_node(parser, name, GRAFT_SYNTAX_LOCAL, parameter->index);
  }
  graft_function *function = graft_scope_find_function(parser, name);
  if (!function) {
    graft_parser_fail(parser, name, "expected a lambda or the name of a 'def', found '%.*s'",
                      GRAFT_SPELLING(name));
    return 0;
  }
  check_count(parser, name, function->parameter_count, arity);
  for (int32_t i = 0; i < function->parameter_count; i++)
    if (function->arities[i] != GRAFT_NO_FUNCTION)
      graft_parser_fail(parser, name, "'%.*s' takes a function, so only a lambda can pass it on",
                        GRAFT_SPELLING(name));
  use_function(parser, function);
  return graft_parser_add_node(parser, name, GRAFT_SYNTAX_CLOSURE, function->node);
}

/* `arities` is NULL if no parameter is a function. */
static uint32_t parse_arguments(graft_parser *parser, graft_token name, graft_syntax_kind kind,
                                uint32_t operand, int32_t parameter_count, const int32_t *arities) {
  const uint32_t call = graft_parser_add_node(parser, name, kind, operand);
  int32_t count = 0;
  graft_tokens_expect(parser, "(");
  for (; graft_tokens_continue_until(parser, ")"); count++) {
    if (count && !graft_tokens_accept(parser, ",")) graft_tokens_refuse(parser, "',' or ')'");
    const bool is_closure =
        arities && count < parameter_count && arities[count] != GRAFT_NO_FUNCTION;
    const uint32_t argument =
        is_closure ? parse_closure(parser, arities[count]) : graft_parse_expression(parser);
    graft_parser_add_child(parser, call, argument);
  }
  check_count(parser, name, parameter_count, count);
  return call;
}

uint32_t graft_parse_call(graft_parser *parser, graft_token name) {
  graft_variable *parameter = graft_scope_find_closure(parser, name);
  if (parameter) {
    parameter->is_used = true;
    return parse_arguments(parser, name, GRAFT_SYNTAX_CALL_CLOSURE, parameter->index,
                           parameter->arity, NULL);
  }
  graft_function *function = graft_scope_find_function(parser, name);
  if (function) {
    use_function(parser, function);
    return parse_arguments(parser, name, GRAFT_SYNTAX_CALL, function->node,
                           function->parameter_count, function->arities);
  }
  const graft_native *native = graft_scope_find_native(name);
  if (native)
    return parse_arguments(parser, name, native->kind, native->operand, native->parameter_count,
                           NULL);
  graft_parser_fail(parser, name, "unknown function '%.*s'", GRAFT_SPELLING(name));
  return 0;
}
