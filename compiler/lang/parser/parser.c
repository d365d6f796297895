#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/lang/parser/state.h"

static void *or_exit(void *memory) {
  if (memory) return memory;
  fputs("The parser of formulas ran out of memory.\n", stderr);
  exit(EXIT_FAILURE);
}

void *graft_parser_make_room(void *items, uint32_t count, uint32_t *capacity, size_t item_bytes) {
  if (count < *capacity) return items;
  *capacity = 2 * count + 16;
  return or_exit(realloc(items, *capacity * item_bytes));
}

const char *graft_parser_format(graft_parser *parser, const char *format, ...) {
  va_list values;
  va_start(values, format);
  const size_t size_bytes = (size_t)vsnprintf(NULL, 0, format, values) + 1;
  va_end(values);
  char *string = or_exit(malloc(size_bytes));
  va_start(values, format);
  vsnprintf(string, size_bytes, format, values);
  va_end(values);
  GRAFT_PUSH(parser->strings, string);
  return string;
}

void graft_parser_fail(graft_parser *parser, graft_token at, const char *format, ...) {
  if (parser->error) return;
  char message[256];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  parser->error = graft_parser_format(parser, "%s:%u: error: %s", parser->file_names.items[at.file],
                                      at.line, message);
}

uint32_t graft_parser_add_node(graft_parser *parser, graft_token at, graft_syntax_kind kind,
                               uint32_t operand) {
  if (at.file > UINT8_MAX || at.line > UINT16_MAX)
    graft_parser_fail(parser, at, "there are too many files or lines");
  const graft_syntax node = {.kind = (uint8_t)kind,
                             .file = (uint8_t)at.file,
                             .line = (uint16_t)at.line,
                             .operand = operand};
  GRAFT_PUSH(parser->nodes, node);
  return parser->nodes.count - 1;
}

void graft_parser_add_child(graft_parser *parser, uint32_t parent, uint32_t child) {
  if (parser->error) return;
  uint32_t *link = &parser->nodes.items[parent].first_child;
  while (*link) link = &parser->nodes.items[*link].next_sibling;
  *link = child;
}

graft_parser *graft_parser_create(void) {
  graft_parser *parser = or_exit(calloc(1, sizeof *parser));
  GRAFT_PUSH(parser->nodes, (graft_syntax){0}); /* Index 0 means no node. */
  return parser;
}

void graft_parser_release(graft_parser *parser) {
  for (uint32_t i = 0; i < parser->strings.count; i++) free(parser->strings.items[i]);
  free(parser->strings.items);
  free(parser->nodes.items);
  free(parser->constants.items);
  free(parser->file_names.items);
  free(parser->arguments.items);
  free(parser->lowerings.items);
  free(parser->tokens.items);
  free(parser->variables.items);
  free(parser->functions.items);
  free(parser);
}

const char *graft_parser_add(graft_parser *parser, const char *name, const char *text,
                             bool is_prelude) {
  if (parser->error) return parser->error;
  GRAFT_PUSH(parser->file_names, graft_parser_format(parser, "%s", name));
  graft_tokens_split(parser, graft_parser_format(parser, "%s", text));
  const graft_scope scope = graft_scope_open(parser);
  graft_parse_declarations(parser);
  if (graft_tokens_peek(parser, 0).kind != GRAFT_TOKEN_END)
    graft_tokens_refuse(parser, "'def', 'op', 'graph op', 'expansion' or 'with'");
  if (!is_prelude) graft_scope_close(parser, scope);
  return parser->error;
}

const char *graft_parser_add_file(graft_parser *parser, const char *path, bool is_prelude) {
  if (parser->error) return parser->error;
  GRAFT_VECTOR(char) text = {0};
  FILE *file = fopen(path, "r");
  for (int next; file && (next = fgetc(file)) != EOF;) GRAFT_PUSH(text, (char)next);
  if (!file || ferror(file))
    parser->error = graft_parser_format(parser, "%s: error: %s", path, strerror(errno));
  if (file) fclose(file);
  GRAFT_PUSH(text, '\0');
  graft_parser_add(parser, path, text.items, is_prelude);
  free(text.items);
  return parser->error;
}

const char *graft_parser_finish(graft_parser *parser) {
  graft_scope_close(parser, (graft_scope){0});
  return parser->error;
}

graft_formulas graft_parser_formulas(const graft_parser *parser) {
  return (graft_formulas){
      .nodes = parser->nodes.items,
      .constants = parser->constants.items,
      .file_names = parser->file_names.items,
      .arguments = parser->arguments.items,
      .lowerings = parser->lowerings.items,
      .node_count = parser->nodes.count,
      .constant_count = parser->constants.count,
      .file_count = parser->file_names.count,
      .argument_count = parser->arguments.count,
      .lowering_count = parser->lowerings.count,
  };
}
