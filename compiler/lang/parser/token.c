/* Splits a file into tokens, and reads them. */
#include <ctype.h>
#include <string.h>

#include "compiler/lang/parser/state.h"

static bool is_in_name(char c) { return isalnum((unsigned char)c) || c == '_'; }

/* Takes every character that could belong to a number, so that `1x` is one malformed token. */
static const char *end_of_number(const char *at) {
  while (is_in_name(*at) || *at == '.' || (*at == '-' && at[-1] == 'e')) at++;
  return at;
}

/* Returns `at` if no symbol starts there. */
static const char *end_of_symbol(const char *at) {
  static const char *const pairs[] = {"==", "!=", "<=", ">=", ":=", "=>", "::"};
  for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
    if (!strncmp(at, pairs[i], 2)) return at + 2;
  return strchr("()[]{},;.:?=<>+-*/%&|^!~", *at) ? at + 1 : at;
}

/* Fills in the kind and the length of a token that has its start and its place. */
static void measure(graft_parser *parser, graft_token *token) {
  const char *start = token->text, *end = start;
  if (isdigit((unsigned char)*start)) {
    token->kind = GRAFT_TOKEN_NUMBER;
    end = end_of_number(start);
  } else if (is_in_name(*start)) {
    token->kind = GRAFT_TOKEN_NAME;
    while (is_in_name(*end)) end++;
  } else if (*start == '\'') {
    token->kind = GRAFT_TOKEN_TEXT;
    end += 1 + strcspn(start + 1, "'\n");
    if (*end++ != '\'') graft_parser_fail(parser, *token, "the text has no closing quote");
  } else if (*start) {
    token->kind = GRAFT_TOKEN_SYMBOL;
    end = end_of_symbol(start);
    if (end == start) graft_parser_fail(parser, *token, "unexpected character '%c'", *start);
  }
  token->length = (int)(end - start);
}

void graft_tokens_split(graft_parser *parser, const char *text) {
  parser->tokens.count = 0;
  parser->next_token = 0;
  for (uint32_t line = 1;;) {
    text += strspn(text, " \t\r");
    if (*text == '#') text += strcspn(text, "\n");
    if (*text == '\n') {
      text++;
      line++;
      continue;
    }
    graft_token token = {.text = text, .file = parser->file_names.count - 1, .line = line};
    measure(parser, &token);
    if (parser->error) token = (graft_token){.text = "", .file = token.file, .line = line};
    GRAFT_PUSH(parser->tokens, token);
    if (token.kind == GRAFT_TOKEN_END) return;
    text += token.length;
  }
}

bool graft_token_is(graft_token token, const char *spelling) {
  return !strncmp(token.text, spelling, (size_t)token.length) && !spelling[token.length];
}

bool graft_token_equal(graft_token a, graft_token b) {
  return a.length == b.length && !memcmp(a.text, b.text, (size_t)a.length);
}

graft_token graft_tokens_peek(const graft_parser *parser, uint32_t ahead) {
  const uint32_t last = parser->tokens.count - 1, wanted = parser->next_token + ahead;
  return parser->tokens.items[parser->error || wanted > last ? last : wanted];
}

graft_token graft_tokens_take(graft_parser *parser) {
  const graft_token token = graft_tokens_peek(parser, 0);
  parser->next_token++;
  return token;
}

bool graft_tokens_accept(graft_parser *parser, const char *spelling) {
  if (!graft_token_is(graft_tokens_peek(parser, 0), spelling)) return false;
  parser->next_token++;
  return true;
}

void graft_tokens_refuse(graft_parser *parser, const char *wanted) {
  const graft_token found = graft_tokens_peek(parser, 0);
  if (found.kind == GRAFT_TOKEN_END)
    graft_parser_fail(parser, found, "expected %s, found the end of the file", wanted);
  else
    graft_parser_fail(parser, found, "expected %s, found '%.*s'", wanted, GRAFT_SPELLING(found));
}

void graft_tokens_expect(graft_parser *parser, const char *spelling) {
  if (!graft_tokens_accept(parser, spelling))
    graft_tokens_refuse(parser, graft_parser_format(parser, "'%s'", spelling));
}

graft_token graft_tokens_expect_name(graft_parser *parser) {
  if (graft_tokens_peek(parser, 0).kind != GRAFT_TOKEN_NAME) graft_tokens_refuse(parser, "a name");
  return graft_tokens_take(parser);
}

bool graft_tokens_continue_until(graft_parser *parser, const char *closer) {
  const graft_token next = graft_tokens_peek(parser, 0);
  if (next.kind != GRAFT_TOKEN_END && !graft_token_is(next, closer)) return true;
  graft_tokens_expect(parser, closer);
  return false;
}
