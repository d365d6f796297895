#include "runtime/dispatch/schema.h"

#include "tests/runtime/support/fixture.h"

static graft_schema parse(const char *text) {
  graft_schema schema;
  EXPECT_OK(graft_schema_parse(text, &fixture.arena, &schema));
  return schema;
}

static bool is(const graft_parameter *parameter, const char *type, const char *name) {
  return !strcmp(parameter->type, type) && !strcmp(parameter->name, name);
}

static const char rich[] =
    " my_lib::op_.Some_1(Tensor(a!) self, Tensor(b -> *)? c, Tensor?[] indices, SymInt[2] stride=1,"
    " Dict(str, Tensor) table, str text=\"a, (b\", *, Tensor(d!)[] out, __torch__.classes.X x=None)"
    " -> (Tensor(a!), SymFloat named) ";

static void reads_names_types_and_aliasing(void) {
  graft_schema schema = parse(rich);
  const graft_parameter *args = schema.args;
  GRAFT_EXPECT(!strcmp(schema.full_name, "my_lib::op_.Some_1") && schema.name_length == 11);
  GRAFT_EXPECT(schema.arg_count == 8 && schema.result_count == 2);
  GRAFT_EXPECT(is(&args[0], "Tensor", "self") && args[0].is_mutable && args[0].is_aliased);
  GRAFT_EXPECT(is(&args[1], "Tensor?", "c") && !args[1].is_mutable && args[1].is_aliased);
  GRAFT_EXPECT(is(&args[2], "Tensor?[]", "indices") && !args[2].default_value);
  GRAFT_EXPECT(is(&args[3], "int[]", "stride"));
  GRAFT_EXPECT(is(&args[4], "Dict", "table") && !args[4].is_aliased);
  GRAFT_EXPECT(!strcmp(args[5].default_value->string, "a, (b") && !args[5].is_keyword_only);
  GRAFT_EXPECT(is(&args[6], "Tensor[]", "out") && graft_parameter_is_out(&args[6]));
  GRAFT_EXPECT(is(&args[7], "__torch__.classes.X", "x") && args[7].is_keyword_only);
  GRAFT_EXPECT(is(&schema.results[0], "Tensor", "") && schema.results[0].is_mutable);
  GRAFT_EXPECT(is(&schema.results[1], "float", "named"));

  schema = parse("a::b() -> ()");
  GRAFT_EXPECT(!schema.arg_count && !schema.result_count);
}

static const graft_value *default_of(const char *parameter) {
  char text[128];
  snprintf(text, sizeof text, "a::b(%s, int last) -> ()", parameter);
  graft_schema schema = parse(text);
  GRAFT_EXPECT(schema.arg_count == 2);
  return schema.args[0].default_value;
}

#define EXPECT_DEFAULT(parameter, wanted_kind, condition)                          \
  do {                                                                             \
    const graft_value *value = default_of(parameter);                              \
    GRAFT_EXPECT(value && value->kind == GRAFT_KIND_##wanted_kind && (condition)); \
  } while (0)

static void reads_the_defaults_it_is_sure_of(void) {
  EXPECT_DEFAULT("int[2]? x=None", NONE, true);
  EXPECT_DEFAULT("bool x=True", BOOL, value->boolean);
  EXPECT_DEFAULT("SymInt x = -9223372036854775807 ", INT, value->integer == -INT64_MAX);
  EXPECT_DEFAULT("Scalar x=1", INT, value->integer == 1);
  EXPECT_DEFAULT("Scalar x=1.", FLOAT, value->real == 1);
  EXPECT_DEFAULT("float x=2", FLOAT, value->real == 2);
  EXPECT_DEFAULT("float x=1.0000000000000001e-05", FLOAT, value->real == 1e-5);
  EXPECT_DEFAULT("str x=''", STRING, !value->count);
  EXPECT_DEFAULT("int[1] x=[]", LIST, !value->count);
  EXPECT_DEFAULT("int[3] x=7", LIST, value->count == 3 && value->items[2].integer == 7);
  EXPECT_DEFAULT("int[2] x=[-2, -1]", LIST, value->count == 2 && value->items[1].integer == -1);
  EXPECT_DEFAULT("bool[2] x=[True, False]", LIST, !value->items[1].boolean);

  const char *const unsure[] = {"int x=Mean", "ScalarType? x=4",     "MemoryFormat x=0",
                                "int x=1.5",  "int[][] x=[[1], []]", "str x=\"\\n\""};
  for (size_t i = 0; i < GRAFT_COUNT_OF(unsure); i++) GRAFT_EXPECT(!default_of(unsure[i]));
}

static void says_where_text_is_malformed(void) {
  const char *const cases[][2] = {
      {"", "a name with its namespace"},
      {"add(Tensor x) -> Tensor", "such as aten::add at column 4"},
      {"a::b", "'(' and the op's arguments at column 5"},
      {"a::b(Tensor) -> ()", "an argument's name at column 12"},
      {"a::b(int x,) -> ()", "a type at column 12"},
      {"a::b(int x y) -> ()", "',' or ')' at column 12"},
      {"a::b(int x=) -> ()", "a default value"},
      {"a::b(str x=\"open) -> ()", "',' or ')'"},
      {"a::b(Tensor(a x", "')'"},
      {"a::b(int[99999999999999999999] x=1) -> ()", "a short list's length"},
      {"a::b(int x)", "'->'"},
      {"a::b() ->", "a type"},
      {"a::b() -> int x y", "the end"},
  };
  graft_schema schema;
  for (size_t i = 0; i < GRAFT_COUNT_OF(cases); i++)
    EXPECT_STATUS(graft_schema_parse(cases[i][0], &fixture.arena, &schema), GRAFT_CODE_INVALID,
                  cases[i][1]);

  char text[1024] = "a::b() -> t";
  for (int i = 0; i < 200; i++) strncat(text, "[]", sizeof text - strlen(text) - 1);
  EXPECT_STATUS(graft_schema_parse(text, &fixture.arena, &schema), GRAFT_CODE_INVALID,
                "shorter type");
}

/* The result is on the heap with no slack, so that a sanitizer sees any read past its end. */
static char *mutate(const char *original) {
  static const char letters[] = "()[],*=!?\"'\\ .:->a1\xff";
  char text[sizeof rich + 8];
  snprintf(text, sizeof text, "%s", original);
  for (uint64_t edits = 1 + fixture_below(4); edits && *text; edits--) {
    char *at = text + fixture_below(strlen(text));
    uint64_t kind = fixture_below(10);
    if (kind < 3) memmove(at + 1, at, strlen(at) + 1);
    if (kind < 6)
      *at = letters[fixture_below(sizeof letters - 1)];
    else if (kind < 9)
      memmove(at, at + 1, strlen(at));
    else
      *at = '\0';
  }
  return strdup(text);
}

static void survives_mutations(void) {
  const char *const originals[] = {rich, ADD_OUT,
                                   "a::b(int[2] x=[0, 1], float y=1e-5, str z='q') -> Tensor[]"};
  fixture_seed(1);
  int parsed_count = 0;
  for (int i = 0; i < 30000; i++) {
    char *text = mutate(originals[i % 3]);
    graft_arena arena;
    graft_arena_init(&arena);
    graft_schema schema;
    graft_status status = graft_schema_parse(text, &arena, &schema);
    parsed_count += !status;
    for (size_t j = 0; !status && j < schema.arg_count; j++)
      GRAFT_EXPECT(*schema.args[j].type && *schema.args[j].name &&
                   strstr(text, schema.args[j].name));
    if (status) EXPECT_STATUS(status, GRAFT_CODE_INVALID, " at column ");
    graft_arena_release(&arena);
    free(text);
  }
  GRAFT_EXPECT(parsed_count > 1000 && parsed_count < 29000);
}

static bool is_form_of(const char *form, const char *functional) {
  graft_schema a = parse(form), b = parse(functional);
  return graft_schema_is_form_of(&a, &b);
}

static void recognises_forms(void) {
  GRAFT_EXPECT(is_form_of(ADD_IN_PLACE, ADD) && is_form_of(ADD_OUT, ADD));
  GRAFT_EXPECT(!is_form_of(ADD, ADD) && !is_form_of(ADD_OUT, ADD_IN_PLACE));
  GRAFT_EXPECT(
      is_form_of("a::f.out(Tensor x, *, Tensor(a!) v, Tensor(b!) i) -> (Tensor(a!), "
                 "Tensor(b!))",
                 "a::f(Tensor x) -> (Tensor, Tensor)"));
  const char *const strangers[] = {
      "a::f_(Tensor(a!) x, Scalar y) -> Tensor(a!)",
      "a::f_(Tensor(a!) x, Tensor z) -> Tensor(a!)",
      "a::f_(Tensor(a!) x) -> Tensor(a!)",
      "a::f_(Tensor x, Tensor(a!) y) -> Tensor(a!)",
      "a::f_(Tensor(a!) x, Tensor y) -> ()",
      "a::fn(Tensor(a!) x, Tensor y) -> Tensor(a!)",
      "b::f_(Tensor(a!) x, Tensor y) -> Tensor(a!)",
      "a::f.out(Tensor x, Tensor y, Tensor(a!) out) -> Tensor(a!)",
      "a::f.out(Tensor x, Tensor y, *, int n, Tensor(a!) out) -> Tensor(a!)",
  };
  for (size_t i = 0; i < GRAFT_COUNT_OF(strangers); i++)
    GRAFT_EXPECT(!is_form_of(strangers[i], "a::f(Tensor x, Tensor y) -> Tensor"));

  graft_schema view = parse("a::t(Tensor(a) x) -> Tensor(a)"), in_place = parse(ADD_IN_PLACE);
  GRAFT_EXPECT(graft_schema_is_view(&view) && !graft_schema_is_view(&in_place));
  GRAFT_EXPECT(!graft_schema_is_out_form(&in_place));
}

int main(void) {
  graft_arena_init(&fixture.arena);
  GRAFT_RUN(reads_names_types_and_aliasing);
  GRAFT_RUN(reads_the_defaults_it_is_sure_of);
  GRAFT_RUN(says_where_text_is_malformed);
  GRAFT_RUN(survives_mutations);
  GRAFT_RUN(recognises_forms);
  graft_arena_release(&fixture.arena);
}
