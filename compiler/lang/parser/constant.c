/* Literals, and the names that the language defines. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/lang/parser/state.h"

#define NUMBER(type, ...)                                                                      \
  {                                                                                            \
    GRAFT_TERM_NUMBER, .is_literal = true, .number = {.kind = GRAFT_KIND_##type, __VA_ARGS__ } \
  }
#define DTYPE(name) \
  { GRAFT_TERM_DTYPE, .dtype = GRAFT_DTYPE_##name }
#define COMBINER(name) \
  { GRAFT_TERM_COMBINER, .combiner = GRAFT_PRIMITIVE_##name }

static const struct {
  const char *name;
  graft_term value;
} named_constants[] = {
    {"none", {.kind = GRAFT_TERM_NONE}},
    {"true", NUMBER(BOOL, .boolean = true)},
    {"false", NUMBER(BOOL, .boolean = false)},
    {"inf", NUMBER(FLOAT, .real = INFINITY)},
    {"nan", NUMBER(FLOAT, .real = NAN)},
    {"pi", NUMBER(FLOAT, .real = 3.141592653589793)},
    {"bool", DTYPE(BOOL)},
    {"int8", DTYPE(INT8)},
    {"int16", DTYPE(INT16)},
    {"int32", DTYPE(INT32)},
    {"int64", DTYPE(INT64)},
    {"uint8", DTYPE(UINT8)},
    {"uint16", DTYPE(UINT16)},
    {"uint32", DTYPE(UINT32)},
    {"uint64", DTYPE(UINT64)},
    {"bfloat16", DTYPE(BFLOAT16)},
    {"float16", DTYPE(FLOAT16)},
    {"float32", DTYPE(FLOAT32)},
    {"float64", DTYPE(FLOAT64)},
    {"complex32", DTYPE(COMPLEX32)},
    {"complex64", DTYPE(COMPLEX64)},
    {"complex128", DTYPE(COMPLEX128)},
    {"float8_e4m3fn", DTYPE(FLOAT8_E4M3FN)},
    {"float8_e4m3fnuz", DTYPE(FLOAT8_E4M3FNUZ)},
    {"float8_e5m2", DTYPE(FLOAT8_E5M2)},
    {"float8_e5m2fnuz", DTYPE(FLOAT8_E5M2FNUZ)},
    {"float8_e8m0fnu", DTYPE(FLOAT8_E8M0FNU)},
    {"ADD", COMBINER(add)},
    {"MUL", COMBINER(mul)},
    {"MAX", COMBINER(max)},
    {"MIN", COMBINER(min)},
    {"SET", COMBINER(select)},
    {"LOG_ADD_EXP", COMBINER(log)},
};

static bool are_equal(const graft_term *a, const graft_term *b) {
  if (a->kind != b->kind) return false;
  switch (a->kind) {
    case GRAFT_TERM_TEXT: return !strcmp(a->text, b->text);
    case GRAFT_TERM_DTYPE: return a->dtype == b->dtype;
    case GRAFT_TERM_COMBINER: return a->combiner == b->combiner;
    case GRAFT_TERM_NUMBER:
      if (a->number.kind != b->number.kind) return false;
      if (a->number.kind == GRAFT_KIND_BOOL) return a->number.boolean == b->number.boolean;
      return a->number.integer == b->number.integer; /* A real's bits. */
    default: return true;
  }
}

uint32_t graft_parser_add_constant(graft_parser *parser, graft_token at, graft_term value) {
  uint32_t index = 0;
  while (index < parser->constants.count && !are_equal(&parser->constants.items[index], &value))
    index++;
  if (index == parser->constants.count) GRAFT_PUSH(parser->constants, value);
  return graft_parser_add_node(parser, at, GRAFT_SYNTAX_CONSTANT, index);
}

uint32_t graft_parse_named_constant(graft_parser *parser, graft_token name) {
  for (size_t i = 0; i < sizeof named_constants / sizeof *named_constants; i++)
    if (graft_token_is(name, named_constants[i].name))
      return graft_parser_add_constant(parser, name, named_constants[i].value);
  return 0;
}

static graft_term number_of(graft_parser *parser, graft_token token) {
  const bool is_integer = strspn(token.text, "0123456789") == (size_t)token.length;
  char *end;
  errno = 0;
  const graft_term number = is_integer
                                ? (graft_term)NUMBER(INT, .integer = strtoll(token.text, &end, 10))
                                : (graft_term)NUMBER(FLOAT, .real = strtod(token.text, &end));
  if (errno || end != token.text + token.length)
    graft_parser_fail(parser, token, "'%.*s' is malformed or out of range", GRAFT_SPELLING(token));
  return number;
}

uint32_t graft_parse_literal(graft_parser *parser) {
  const graft_token token = graft_tokens_take(parser);
  if (token.kind == GRAFT_TOKEN_NUMBER)
    return graft_parser_add_constant(parser, token, number_of(parser, token));
  const char *text = graft_parser_format(parser, "%.*s", token.length - 2, token.text + 1);
  return graft_parser_add_constant(parser, token, (graft_term){GRAFT_TERM_TEXT, .text = text});
}
