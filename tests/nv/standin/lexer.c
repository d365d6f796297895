#include "lexer.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void lexer_refuse(lexer *in, const char *format, ...) {
  char reason[512];
  va_list values;
  va_start(values, format);
  vsnprintf(reason, sizeof reason, format, values);
  va_end(values);
  fprintf(stderr, "stand-in: line %u of the PTX: %s\n", in->line, reason);
  longjmp(in->refusal, 1);
}

static void skip_spaces_and_comments(lexer *in) {
  for (;;) {
    if (!strncmp(in->rest, "//", 2)) in->rest += strcspn(in->rest, "\n");
    if (!isspace(*in->rest)) return;
    in->line += *in->rest++ == '\n';
  }
}

/* A word has its modifiers in it, as in ld.global.L1::evict_last.f32. */
static size_t token_length(const char *start) {
  if (*start == '"') {
    const char *end = strchr(start + 1, '"');
    return end ? (size_t)(end - start) + 1 : 1;
  }
  const char *end = start;
  while (*end && (isalnum(*end) || strchr("_$%.", *end) || !strncmp(end, "::", 2)))
    end += *end == ':' ? 2 : 1;
  return end > start ? (size_t)(end - start) : *start != 0;
}

static void advance(lexer *in) {
  skip_spaces_and_comments(in);
  const size_t length = token_length(in->rest);
  if (length >= sizeof in->next.text) lexer_refuse(in, "a word of %zu characters", length);
  memcpy(in->next.text, in->rest, length);
  in->next.text[length] = 0;
  in->rest += length;
}

void lexer_start(lexer *in, const char *ptx) {
  in->rest = ptx;
  in->line = 1;
  advance(in);
}

token lexer_take(lexer *in) {
  const token taken = in->next;
  if (!*taken.text) lexer_refuse(in, "the text ends too soon");
  advance(in);
  return taken;
}

bool lexer_sees(const lexer *in, const char *text) { return !strcmp(in->next.text, text); }

bool lexer_accept(lexer *in, const char *text) {
  if (!lexer_sees(in, text)) return false;
  advance(in);
  return true;
}

void lexer_expect(lexer *in, const char *text) {
  if (!lexer_accept(in, text)) lexer_refuse(in, "expected `%s`, not `%s`", text, in->next.text);
}

bool lexer_sees_number(const lexer *in) { return isdigit(*in->next.text) || lexer_sees(in, "-"); }

u64 lexer_number(lexer *in) {
  const bool is_negative = lexer_accept(in, "-");
  const token word = lexer_take(in);
  const bool is_float = word.text[0] == '0' && word.text[1] && strchr("fFdD", word.text[1]);
  char *end;
  const u64 bits = is_float ? strtoull(word.text + 2, &end, 16) : strtoull(word.text, &end, 0);
  if (!isdigit(*word.text) || (*end && strcmp(end, "U") != 0) || (is_float && is_negative))
    lexer_refuse(in, "unknown number `%s`", word.text);
  return is_negative ? -bits : bits;
}
