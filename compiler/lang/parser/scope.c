/* Which names are visible, and whether each is used. */
#include "compiler/lang/builtin.h"
#include "compiler/lang/parser/state.h"

graft_scope graft_scope_open(const graft_parser *parser) {
  return (graft_scope){parser->variables.count, parser->functions.count, parser->argument_count};
}

static void check_used(graft_parser *parser, graft_token name, bool is_used) {
  if (!is_used && *name.text != '_')
    graft_parser_fail(parser, name, "'%.*s' is never used", GRAFT_SPELLING(name));
}

void graft_scope_close(graft_parser *parser, graft_scope scope) {
  for (uint32_t i = scope.variable_count; i < parser->variables.count; i++)
    check_used(parser, parser->variables.items[i].name, parser->variables.items[i].is_used);
  for (uint32_t i = scope.function_count; i < parser->functions.count; i++)
    check_used(parser, parser->functions.items[i].name, parser->functions.items[i].is_used);
  parser->variables.count = scope.variable_count;
  parser->functions.count = scope.function_count;
  parser->argument_count = scope.argument_count;
}

uint32_t graft_scope_add_local(graft_parser *parser, graft_token name, int32_t arity) {
  const graft_variable local = {.name = name, .index = parser->local_count++, .arity = arity};
  GRAFT_PUSH(parser->variables, local);
  return local.index;
}

uint32_t graft_scope_add_argument(graft_parser *parser, graft_token name) {
  if (graft_scope_find_value(parser, name))
    graft_parser_fail(parser, name, "'%.*s' is declared already", GRAFT_SPELLING(name));
  if (parser->argument_count == GRAFT_MAX_OP_ARGUMENTS) {
    graft_parser_fail(parser, name, "there are too many arguments");
    return 0;
  }
  const graft_variable argument = {.name = name,
                                   .is_argument = true,
                                   .index = parser->argument_count,
                                   .arity = GRAFT_NO_FUNCTION,
                                   .is_used = parser->argument_count <= GRAFT_COUNTS_ARGUMENT};
  parser->argument_count++;
  GRAFT_PUSH(parser->variables, argument);
  return argument.index;
}

static graft_variable *find_variable(graft_parser *parser, graft_token name, bool is_closure) {
  for (uint32_t i = parser->variables.count; i--;) {
    graft_variable *variable = &parser->variables.items[i];
    if ((variable->arity != GRAFT_NO_FUNCTION) == is_closure &&
        graft_token_equal(variable->name, name))
      return variable;
  }
  return NULL;
}

graft_variable *graft_scope_find_value(graft_parser *parser, graft_token name) {
  return find_variable(parser, name, false);
}

graft_variable *graft_scope_find_closure(graft_parser *parser, graft_token name) {
  return find_variable(parser, name, true);
}

graft_function *graft_scope_find_function(graft_parser *parser, graft_token name) {
  for (uint32_t i = 0; i < parser->functions.count; i++)
    if (graft_token_equal(parser->functions.items[i].name, name))
      return &parser->functions.items[i];
  return NULL;
}

#define PRIMITIVE(name, arity, ...) {#name, GRAFT_SYNTAX_PRIMITIVE, GRAFT_PRIMITIVE_##name, arity},
#define UNARY(name) PRIMITIVE(name, 1, )
#define BINARY(name) PRIMITIVE(name, 2, )
#define BUILTIN(name, letters) \
  {#name, GRAFT_SYNTAX_BUILTIN, GRAFT_BUILTIN_##name, sizeof letters - 1},

const graft_native *graft_scope_find_native(graft_token name) {
  static const graft_native natives[] = {GRAFT_ARITHMETIC(PRIMITIVE) GRAFT_MATHS(UNARY, BINARY)
                                             GRAFT_BUILTINS(BUILTIN)};
  for (size_t i = 0; i < sizeof natives / sizeof *natives; i++)
    if (graft_token_is(name, natives[i].name)) return &natives[i];
  return NULL;
}

void graft_scope_check_new_function(graft_parser *parser, graft_token name) {
  if (graft_scope_find_closure(parser, name) || graft_scope_find_function(parser, name) ||
      graft_scope_find_native(name))
    graft_parser_fail(parser, name, "there is a function '%.*s' already", GRAFT_SPELLING(name));
}
