/* An entry was written for one schema, and the running PyTorch has another. */
#include "tests/runtime/support/fixture.h"

/* Gives its arguments back as the digits of a number, with 9 for None. */
static graft_status spell_args(graft_call *call) {
  int64_t digits = 0;
  for (size_t i = 0; i < call->arg_count; i++)
    digits = 10 * digits + (call->args[i].kind == GRAFT_KIND_NONE ? 9 : call->args[i].integer);
  call->results[0] = INT(digits);
  return NULL;
}

enum { PASSED_OVER = -1 };

static int64_t call(const char *written_args, const char *live_args, const graft_value *args) {
  char written[128], live[128];
  snprintf(written, sizeof written, "a::f(%s) -> int", written_args);
  snprintf(live, sizeof live, "a::f(%s) -> int", live_args);
  fixture_start(
      (mock_config){.entries = &(graft_kernel){written, .run = spell_args}, .entry_count = 1});
  graft_value result = NONE;
  graft_status status = fixture_run(live, 0, args, &result);
  fixture_stop();
  if (status == GRAFT_DECLINED) return PASSED_OVER;
  EXPECT_OK(status);
  return result.integer;
}

static void matches_arguments_by_name(void) {
  GRAFT_EXPECT(call("int a, int b", "SymInt a, *, int b=5", ARGS(INT(1), INT(2))) == 12);
  GRAFT_EXPECT(call("int a, int b", "int b, int a", ARGS(INT(1), INT(2))) == 21);
  GRAFT_EXPECT(call("int a, int b", "int a, int renamed", ARGS(INT(1), INT(2))) == PASSED_OVER);
  GRAFT_EXPECT(call("int a", "Scalar a", ARGS(INT(1))) == PASSED_OVER);
  GRAFT_EXPECT(call("int a", "int[1] a", ARGS(INT(1))) == PASSED_OVER);
}

static graft_value list_of(const graft_value *items, size_t count) {
  return (graft_value){.kind = GRAFT_KIND_LIST, .count = count, .items = items};
}

static graft_value string(const char *text) {
  return (graft_value){.kind = GRAFT_KIND_STRING, .count = strlen(text), .string = text};
}

static void takes_an_added_argument_only_at_its_default(void) {
  const struct {
    const char *live_args;
    graft_value usual, unusual;
  } cases[] = {
      {"int b=3, int a", INT(3), INT(4)},
      {"int? b=None, int a", NONE, INT(0)},
      {"float b=0.5, int a", FLOAT(0.5), FLOAT(0.25)},
      {"bool b=False, int a", {GRAFT_KIND_BOOL, .boolean = 0}, {GRAFT_KIND_BOOL, .boolean = 1}},
      {"str b='none', int a", string("none"), string("tanh")},
      {"str b='none', int a", string("none"), string("non")},
      {"int[2] b=1, int a", list_of(ARGS(INT(1), INT(1)), 2), list_of(ARGS(INT(1), INT(2)), 2)},
      {"int[] b=[], int a", list_of(NULL, 0), list_of(ARGS(INT(1)), 1)},
  };
  for (size_t i = 0; i < GRAFT_COUNT_OF(cases); i++) {
    GRAFT_EXPECT(call("int a", cases[i].live_args, ARGS(cases[i].usual, INT(7))) == 7);
    GRAFT_EXPECT(call("int a", cases[i].live_args, ARGS(cases[i].unusual, INT(7))) == PASSED_OVER);
  }
  GRAFT_EXPECT(call("int a", "int a, int b", ARGS(INT(1), INT(0))) == PASSED_OVER);
  GRAFT_EXPECT(call("int a", "int a, int b=Mean", ARGS(INT(1), INT(0))) == PASSED_OVER);
}

static void fills_in_a_removed_argument(void) {
  GRAFT_EXPECT(call("int a=4, int b, int? c=None", "int b", ARGS(INT(1))) == 419);
  GRAFT_EXPECT(call("int a, int b", "int b", ARGS(INT(1))) == PASSED_OVER);
}

static void never_passes_none_to_a_entry_that_does_not_expect_it(void) {
  GRAFT_EXPECT(call("int a", "int? a=None", ARGS(INT(1))) == 1);
  GRAFT_EXPECT(call("int a", "int? a=None", ARGS(NONE)) == PASSED_OVER);
  GRAFT_EXPECT(call("int? a", "int a", ARGS(INT(1))) == 1);
  GRAFT_EXPECT(call("int? a", "int? a", ARGS(NONE)) == 9);
}

static void needs_the_same_results(void) {
  const char *const changed[] = {"a::f() -> float", "a::f() -> (int, int)", "a::f() -> ()",
                                 "a::f.other() -> int"};
  fixture_start((mock_config){.entries = &(graft_kernel){"a::f() -> int", .run = spell_args},
                              .entry_count = 1});
  for (size_t i = 0; i < GRAFT_COUNT_OF(changed); i++) {
    graft_op *op;
    EXPECT_OK(graft_op_get(fixture.backend, changed[i], 0, &op));
    GRAFT_EXPECT(!graft_op_has_kernels(op));
  }
  fixture_stop();
}

static void serves_the_forms_of_a_changed_schema(void) {
  const char *out_form =
      "aten::add.out(Tensor self, Scalar alpha, Tensor other, *, int beta=0, Tensor(a!) out) -> "
      "Tensor(a!)";
  graft_kernel entry = mock_kernel_for(ADD, 0);
  fixture_start((mock_config){.entries = &entry, .entry_count = 1});
  fixture.live_schema =
      "aten::add.Tensor(Tensor self, Scalar alpha, Tensor other, *, int beta=0) -> Tensor";
  graft_view x = FIXTURE_FLOATS(1, 2), y = FIXTURE_FLOATS(3, 4);
  graft_value result;
  EXPECT_DECLINED(fixture_run(out_form, GRAFT_OP_ELEMENTWISE,
                              ARGS(TENSOR(x), INT(10), TENSOR(y), INT(1), TENSOR(y)), &result));
  EXPECT_OK(fixture_run(out_form, GRAFT_OP_ELEMENTWISE,
                        ARGS(TENSOR(x), INT(10), TENSOR(y), INT(0), TENSOR(y)), &result));
  GRAFT_EXPECT(FIXTURE_HOLDS(&y, 31, 42));
  graft_buffer_release(x.buffer);
  graft_buffer_release(y.buffer);
  fixture_stop();
}

int main(void) {
  GRAFT_RUN(matches_arguments_by_name);
  GRAFT_RUN(takes_an_added_argument_only_at_its_default);
  GRAFT_RUN(fills_in_a_removed_argument);
  GRAFT_RUN(never_passes_none_to_a_entry_that_does_not_expect_it);
  GRAFT_RUN(needs_the_same_results);
  GRAFT_RUN(serves_the_forms_of_a_changed_schema);
}
