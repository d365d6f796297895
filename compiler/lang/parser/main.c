/* The build's step that checks the formula files, and writes their syntax tree as C:
 *
 *   graft_formulas_to_c OUTPUT.c PRELUDE_FILE... -- FILE...
 *
 * What it writes does not depend on the machine, so a cross build can run it on the build host. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/lang/parser/parser.h"

static void write_string(FILE *out, const char *text) {
  fputc('"', out);
  for (; *text; text++) {
    const unsigned char c = (unsigned char)*text;
    if (isprint(c) && !strchr("\"\\?", c))
      fputc(c, out);
    else
      fprintf(out, "\\%03o", c);
  }
  fputc('"', out);
}

static void write_number(FILE *out, const graft_value *number) {
  fprintf(out, ", .is_literal = true, .number = {.kind = %d, ", number->kind);
  if (number->kind == GRAFT_KIND_BOOL)
    fprintf(out, ".boolean = %d}", number->boolean);
  else if (number->kind == GRAFT_KIND_INT)
    fprintf(out, ".integer = %" PRId64 "}", number->integer);
  else if (isfinite(number->real))
    fprintf(out, ".real = %a}", number->real);
  else
    fprintf(out, ".real = %s}", isnan(number->real) ? "NAN" : "INFINITY");
}

static void write_constant(FILE *out, const graft_term *term) {
  fprintf(out, "{.kind = %d", (int)term->kind);
  if (term->kind == GRAFT_TERM_NUMBER) write_number(out, &term->number);
  if (term->kind == GRAFT_TERM_DTYPE) fprintf(out, ", .dtype = %d", (int)term->dtype);
  if (term->kind == GRAFT_TERM_COMBINER) fprintf(out, ", .combiner = %d", (int)term->combiner);
  if (term->kind == GRAFT_TERM_TEXT) {
    fputs(", .text = ", out);
    write_string(out, term->text);
  }
  fputs("},\n", out);
}

static void write_tables(FILE *out, const graft_formulas *formulas) {
  fputs("static const graft_syntax nodes[] = {\n", out);
  for (uint32_t i = 0; i < formulas->node_count; i++) {
    const graft_syntax *node = &formulas->nodes[i];
    fprintf(out, "{%d, %d, %d, %u, %u, %u},\n", node->kind, node->file, node->line, node->operand,
            node->first_child, node->next_sibling);
  }
  fputs("};\n\nstatic const graft_term constants[] = {\n", out);
  for (uint32_t i = 0; i < formulas->constant_count; i++)
    write_constant(out, &formulas->constants[i]);
  fputs("};\n\nstatic const char *const file_names[] = {\n", out);
  for (uint32_t i = 0; i < formulas->file_count; i++) {
    const char *slash = strrchr(formulas->file_names[i], '/');
    write_string(out, slash ? slash + 1 : formulas->file_names[i]);
    fputs(",\n", out);
  }
  fputs("};\n\nstatic const graft_op_argument arguments[] = {\n", out);
  for (uint32_t i = 0; i < formulas->argument_count; i++) {
    const graft_op_argument *argument = &formulas->arguments[i];
    fprintf(out, "{\"%s\", %u, %d},\n", argument->name, argument->index, argument->is_ignored);
  }
  fputs("};\n\nstatic const graft_lowering lowerings[] = {\n", out);
  for (uint32_t i = 0; i < formulas->lowering_count; i++) {
    const graft_lowering *row = &formulas->lowerings[i];
    fprintf(out, "{\"%s\", %d, %u, %d, %u, %u, %u, %u, %u},\n", row->op, (int)row->inputs,
            row->families, (int)row->use, row->first_argument, row->argument_count, row->counts,
            row->shapes, row->results);
  }
  fputs("};\n\n", out);
}

static bool write_file(const char *path, const graft_formulas *formulas) {
  FILE *out = fopen(path, "w");
  if (!out) return false;
  fputs("/* Generated from the formula files. */\n", out);
  fputs("#include <math.h>\n\n#include \"compiler/lang/syntax.h\"\n\n", out);
  write_tables(out, formulas);
  fprintf(out,
          "const graft_formulas graft_op_formulas = {\n"
          "    nodes, constants, file_names, arguments, lowerings, %u, %u, %u, %u, %u};\n",
          formulas->node_count, formulas->constant_count, formulas->file_count,
          formulas->argument_count, formulas->lowering_count);
  const bool is_written = !ferror(out);
  return !fclose(out) && is_written;
}

int main(int count, char **words) {
  if (count < 3) {
    fprintf(stderr, "usage: %s OUTPUT.c PRELUDE_FILE... -- FILE...\n", words[0]);
    return EXIT_FAILURE;
  }
  graft_parser *parser = graft_parser_create();
  bool is_prelude = true;
  for (int i = 2; i < count; i++) {
    if (!strcmp(words[i], "--"))
      is_prelude = false;
    else
      graft_parser_add_file(parser, words[i], is_prelude);
  }
  const char *error = graft_parser_finish(parser);
  const graft_formulas formulas = graft_parser_formulas(parser);
  const bool is_written = !error && write_file(words[1], &formulas);
  if (error)
    fprintf(stderr, "%s\n", error);
  else if (!is_written)
    perror(words[1]);
  graft_parser_release(parser);
  return is_written ? EXIT_SUCCESS : EXIT_FAILURE;
}
