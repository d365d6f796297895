/* Parses expressions, by precedence climbing. */
#include "compiler/lang/parser/state.h"

enum { MAX_DEPTH = 200 };

void graft_parser_descend(graft_parser *parser) {
  if (++parser->depth > MAX_DEPTH)
    graft_parser_fail(parser, graft_tokens_peek(parser, 0), "this is nested too deeply");
}

void graft_parser_ascend(graft_parser *parser) { parser->depth--; }

static uint32_t parse_name(graft_parser *parser) {
  const graft_token name = graft_tokens_take(parser);
  if (graft_token_is(graft_tokens_peek(parser, 0), "(")) return graft_parse_call(parser, name);
  if (graft_token_is(name, "decline"))
    return graft_parser_add_node(parser, name, GRAFT_SYNTAX_DECLINE, 0);
  graft_variable *variable = graft_scope_find_value(parser, name);
  if (!variable) {
    const uint32_t constant = graft_parse_named_constant(parser, name);
    if (!constant) graft_parser_fail(parser, name, "unknown name '%.*s'", GRAFT_SPELLING(name));
    return constant;
  }
  if (*name.text == '_')
    graft_parser_fail(parser, name, "'%.*s' is marked as unused", GRAFT_SPELLING(name));
  variable->is_used = true;
  if (variable->is_argument) parser->used_arguments |= UINT64_C(1) << variable->index;
  const graft_syntax_kind kind = variable->is_argument ? GRAFT_SYNTAX_ARGUMENT : GRAFT_SYNTAX_LOCAL;
  return graft_parser_add_node(parser, name, kind, variable->index);
}

/* Inside square brackets: how many tokens ahead their own `for` is, or 0 if they have none. */
static uint32_t distance_to_for(const graft_parser *parser) {
  int32_t nesting = 0;
  for (uint32_t ahead = 0; nesting >= 0; ahead++) {
    const graft_token token = graft_tokens_peek(parser, ahead);
    if (token.kind == GRAFT_TOKEN_END) break;
    if (!nesting && graft_token_is(token, "for")) return ahead;
    nesting += graft_token_is(token, "[") - graft_token_is(token, "]");
  }
  return 0;
}

/* `item for name in list if condition]`. The item is parsed last, since it uses the name. */
static uint32_t parse_comprehension(graft_parser *parser, uint32_t distance) {
  const uint32_t item_start = parser->next_token;
  parser->next_token += distance + 1;
  const graft_token name = graft_tokens_expect_name(parser);
  graft_tokens_expect(parser, "in");
  const uint32_t list = graft_parse_expression(parser);
  const graft_scope scope = graft_scope_open(parser);
  const uint32_t local = graft_scope_add_local(parser, name, GRAFT_NO_FUNCTION);
  const uint32_t condition = graft_tokens_accept(parser, "if") ? graft_parse_expression(parser) : 0;
  graft_tokens_expect(parser, "]");
  const uint32_t end = parser->next_token;

  parser->next_token = item_start;
  const uint32_t item = graft_parse_expression(parser);
  graft_tokens_expect(parser, "for");
  parser->next_token = end;
  graft_scope_close(parser, scope);

  const uint32_t node = graft_parser_add_node(parser, name, GRAFT_SYNTAX_COMPREHENSION, local);
  graft_parser_add_child(parser, node, list);
  graft_parser_add_child(parser, node, item);
  if (condition) graft_parser_add_child(parser, node, condition);
  return node;
}

static uint32_t parse_list(graft_parser *parser) {
  const graft_token bracket = graft_tokens_take(parser);
  const uint32_t distance = distance_to_for(parser);
  if (distance) return parse_comprehension(parser, distance);
  const uint32_t list = graft_parser_add_node(parser, bracket, GRAFT_SYNTAX_LIST, 0);
  for (int32_t i = 0; graft_tokens_continue_until(parser, "]"); i++) {
    if (i) graft_tokens_expect(parser, ",");
    graft_parser_add_child(parser, list, graft_parse_expression(parser));
  }
  return list;
}

static uint32_t parse_operand(graft_parser *parser) {
  const graft_token next = graft_tokens_peek(parser, 0);
  if (next.kind == GRAFT_TOKEN_NAME) return parse_name(parser);
  if (next.kind == GRAFT_TOKEN_NUMBER || next.kind == GRAFT_TOKEN_TEXT)
    return graft_parse_literal(parser);
  if (graft_token_is(next, "[")) return parse_list(parser);
  if (!graft_tokens_accept(parser, "(")) graft_tokens_refuse(parser, "a value");
  if (parser->error) return 0;
  const uint32_t inner = graft_parse_expression(parser);
  graft_tokens_expect(parser, ")");
  return inner;
}

static uint32_t parse_indexed(graft_parser *parser) {
  uint32_t value = parse_operand(parser);
  while (graft_token_is(graft_tokens_peek(parser, 0), "[")) {
    const uint32_t item =
        graft_parser_add_node(parser, graft_tokens_take(parser), GRAFT_SYNTAX_INDEX, 0);
    graft_parser_add_child(parser, item, value);
    graft_parser_add_child(parser, item, graft_parse_expression(parser));
    graft_tokens_expect(parser, "]");
    value = item;
  }
  return value;
}

typedef struct operator_row {
  const char *symbol;
  int32_t precedence;
  graft_syntax_kind kind;
  graft_primitive primitive;
} operator_row;

enum { PREFIX = 8 }; /* The highest precedence. */

#define PLAIN(name) GRAFT_SYNTAX_PRIMITIVE, GRAFT_PRIMITIVE_##name
#define SWAPPED(name) GRAFT_SYNTAX_SWAPPED, GRAFT_PRIMITIVE_##name

static const operator_row operators[] = {
    {"|", 1, PLAIN(bit_or)},
    {"^", 2, PLAIN(bit_xor)},
    {"&", 3, PLAIN(bit_and)},
    {"==", 4, PLAIN(eq)},
    {"!=", 4, PLAIN(ne)},
    {"<=", 5, PLAIN(le)},
    {"<", 5, PLAIN(lt)},
    {">=", 5, SWAPPED(le)},
    {">", 5, SWAPPED(lt)},
    {"+", 6, PLAIN(add)},
    {"-", 6, PLAIN(sub)},
    {"*", 7, PLAIN(mul)},
    {"/", 7, PLAIN(div)},
    {"%", 7, PLAIN(rem)},
    {"-", PREFIX, PLAIN(neg)},
    {"~", PREFIX, PLAIN(bit_not)},
    {"!", PREFIX, GRAFT_SYNTAX_NOT, GRAFT_PRIMITIVE_bit_not},
};

/* The next token's row, if it is an operator with a precedence from `least` to `most`. */
static const operator_row *peek_operator(const graft_parser *parser, int32_t least, int32_t most) {
  for (const operator_row *row = operators; row < operators + sizeof operators / sizeof *row; row++)
    if (row->precedence >= least && row->precedence <= most &&
        graft_token_is(graft_tokens_peek(parser, 0), row->symbol))
      return row;
  return NULL;
}

static uint32_t parse_prefixed(graft_parser *parser) {
  const operator_row *row = peek_operator(parser, PREFIX, PREFIX);
  if (!row) return parse_indexed(parser);
  const uint32_t node =
      graft_parser_add_node(parser, graft_tokens_take(parser), row->kind, row->primitive);
  graft_parser_descend(parser);
  graft_parser_add_child(parser, node, parse_prefixed(parser));
  graft_parser_ascend(parser);
  return node;
}

static uint32_t parse_infix(graft_parser *parser, int32_t least_precedence) {
  uint32_t left = parse_prefixed(parser);
  for (;;) {
    const operator_row *row = peek_operator(parser, least_precedence, PREFIX - 1);
    if (!row) return left;
    const uint32_t node =
        graft_parser_add_node(parser, graft_tokens_take(parser), row->kind, row->primitive);
    graft_parser_add_child(parser, node, left);
    graft_parser_add_child(parser, node, parse_infix(parser, row->precedence + 1));
    left = node;
  }
}

/* `? then : otherwise` */
static uint32_t parse_choice(graft_parser *parser, uint32_t condition) {
  const uint32_t choice =
      graft_parser_add_node(parser, graft_tokens_take(parser), GRAFT_SYNTAX_CHOICE, 0);
  graft_parser_add_child(parser, choice, condition);
  graft_parser_add_child(parser, choice, graft_parse_expression(parser));
  graft_tokens_expect(parser, ":");
  graft_parser_add_child(parser, choice, graft_parse_expression(parser));
  return choice;
}

uint32_t graft_parse_expression(graft_parser *parser) {
  graft_parser_descend(parser);
  uint32_t node = parse_infix(parser, 0);
  if (graft_token_is(graft_tokens_peek(parser, 0), "?")) node = parse_choice(parser, node);
  graft_parser_ascend(parser);
  return node;
}
