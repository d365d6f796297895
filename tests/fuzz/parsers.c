/* libFuzzer's target for the parsers of schemas, options and formulas. The first byte chooses one.
 */
#include <stdlib.h>
#include <string.h>

#include "compiler/lang/formula.h"
#include "compiler/lang/parser/parser.h"
#include "pjrt/options.h"
#include "runtime/base/options.h"
#include "runtime/base/testing.h"
#include "runtime/dispatch/schema.h"
#include "sim/options.h"

static const graft_host host = {.fail = graft_status_make, .discard = graft_status_free};
const graft_host *pjrt_host = &host, *sim_host = &host;

static graft_status parse_schema(const char *text, graft_arena *arena) {
  graft_schema schema;
  GRAFT_TRY(graft_schema_parse(text, arena, &schema));
  GRAFT_EXPECT(strstr(text, schema.full_name) && graft_schema_is_named_after(&schema, &schema));
  for (size_t i = 0; i < schema.arg_count; i++)
    GRAFT_EXPECT(*schema.args[i].type && strstr(text, schema.args[i].name));
  GRAFT_EXPECT(!graft_schema_is_form_of(&schema, &schema));
  return NULL;
}

static graft_status parse_options(char device, const char *text, graft_arena *arena) {
  graft_option *options;
  size_t count;
  GRAFT_TRY(graft_options_parse(text, arena, &options, &count));
  for (size_t i = 0; i < count; i++)
    GRAFT_EXPECT(*options[i].key && strstr(text, options[i].value));
  if (device == 's') return sim_options_load(options, count);
  pjrt_options parsed;
  graft_status status = pjrt_options_parse(options, count, &parsed);
  pjrt_options_release(&parsed);
  return status;
}

/* Evaluates the first op of a file that parses, with 3 for each argument. */
static void evaluate_first(const graft_formulas *formulas, graft_arena *arena) {
  if (!formulas->lowering_count || !formulas->lowerings[0].results) return;
  graft_program program = {.arena = arena};
  graft_formula formula = {.formulas = formulas, .program = &program};
  for (int i = 0; i < GRAFT_MAX_OP_ARGUMENTS; i++)
    formula.arguments[i].value = graft_term_of_integer(3);
  const graft_term results = graft_formula_evaluate(&formula, formulas->lowerings[0].results);
  GRAFT_EXPECT(program.failure ? formula.failed_at != NULL : results.kind == GRAFT_TERM_LIST);
}

static graft_status parse_formula(const char *text, graft_arena *arena) {
  graft_parser *parser = graft_parser_create();
  const char *error = graft_parser_add(parser, "file", text, false);
  const graft_formulas formulas = graft_parser_formulas(parser);
  if (error)
    GRAFT_EXPECT(!strncmp(error, "file:", strlen("file:")) && strstr(error, ": error: "));
  else
    evaluate_first(&formulas, arena);
  graft_parser_release(parser);
  return NULL;
}

static graft_status parse(const char *text, graft_arena *arena) {
  if (*text == 's' || *text == 'p') return parse_options(*text, text + 1, arena);
  return *text == 'f' ? parse_formula(text + 1, arena) : parse_schema(text + 1, arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = strndup((const char *)data, size);
  graft_arena arena;
  graft_arena_init(&arena);
  if (text && *text) graft_status_free(parse(text, &arena));
  graft_arena_release(&arena);
  free(text);
  return 0;
}
