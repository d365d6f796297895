/* The frontend here holds a call's arguments as C values, and notes each step that it runs. */
#include "runtime/router/router.h"

#include "runtime/copy/shared_uses.h"
#include "runtime/device/capture.h"
#include "runtime/dispatch/kernel_table.h"
#include "runtime/dispatch/op_record.h"
#include "runtime/router/widening.h"
#include "tests/runtime/support/fixture.h"

#define UNARY(name) "aten::" name "(Tensor self) -> Tensor"

typedef struct test_call {
  graft_op *op;
  const graft_value *args;
  graft_value result;
  uint32_t declined_steps; /* A bit for each. */
  bool is_unfaithful;

  /* A letter for each step: see step_letters. Also d for a draw, and r for recording. */
  char events[32];
  int descriptions;
  int64_t new_strides[2];
} test_call;

static const char step_letters[] = "012RONEIDCF";
static int alerts;
static const graft_router_frontend frontend;

static void note(test_call *call, char event) { call->events[strlen(call->events)] = event; }

static graft_status list_tensors(const graft_value *value, size_t index, graft_arena *arena,
                                 graft_described *out) {
  for (size_t i = 0; value->kind == GRAFT_KIND_LIST && i < value->count; i++)
    GRAFT_TRY(list_tensors(&value->items[i], index, arena, out));
  if (value->kind != GRAFT_KIND_TENSOR) return NULL;
  graft_tensor_use *use = graft_uses_add(&out->tensors, index, GRAFT_ACCESS_READ, arena);
  if (!use) return graft_status_no_memory();
  use->view = *graft_view_of(value);
  if (!out->stream) out->stream = use->view.stream;
  return NULL;
}

static graft_status describe(void *context, bool of_results, bool may_decline, graft_arena *arena,
                             graft_described *out) {
  test_call *call = context;
  const graft_value *values = of_results ? &call->result : call->args;
  for (size_t i = 0; i < (of_results ? 1 : call->op->schema.arg_count); i++)
    GRAFT_TRY(list_tensors(&values[i], i, arena, out));
  out->values = values;
  out->is_unfaithful = call->is_unfaithful;
  call->descriptions++;
  return NULL;
}

static void configure(void *call, graft_products products, graft_invocation *invocation) {}

static graft_status draw(void *call, graft_invocation *invocation) {
  note(call, 'd');
  return NULL;
}

static graft_status take_results(void *context, const graft_value *results) {
  test_call *call = context;
  note(call, 'E');
  if (results->kind != GRAFT_KIND_TENSOR) return NULL;
  graft_view *kept = GRAFT_ARENA_NEW(&fixture.arena, graft_view, 1);
  GRAFT_EXPECT(kept);
  *kept = *graft_view_of(results);
  call->result = TENSOR(*kept);
  return graft_view_keep_geometry(kept, &fixture.arena);
}

static graft_status run_step(void *context, graft_step step) {
  test_call *call = context;
  note(call, step_letters[step]);
  return call->declined_steps >> step & 1 ? GRAFT_DECLINED : NULL;
}

static graft_status run_rules(void *call, graft_step step, bool *out_was_taken) {
  *out_was_taken = true;
  return run_step(call, step);
}

static graft_status run_on_cpu(void *call, graft_route route) {
  note(call, 'F');
  return NULL;
}

static bool has_cpu_kernel(void *call) { return true; }

static graft_status restride(void *context, size_t index, const int64_t *strides, bool needs_copy) {
  test_call *call = context;
  note(call, needs_copy ? 'c' : 's');
  memcpy(call->new_strides, strides, sizeof call->new_strides);
  return NULL;
}

static graft_status record(void *context, graft_step first) {
  test_call *call = context;
  note(call, 'r');
  const bool was_paused = graft_capture_pause(true);
  graft_status status = graft_router_run(&frontend, call->op, first, call);
  graft_capture_pause(was_paused);
  return status;
}

static graft_status alert(const graft_op *op) {
  alerts++;
  return NULL;
}

static const graft_router_frontend frontend = {describe,  configure, draw,       take_results,
                                               run_rules, run_step,  run_on_cpu, has_cpu_kernel,
                                               restride,  record,    alert};

static graft_op *op_with(const char *schema, uint32_t traits, uint32_t state) {
  graft_op *op;
  EXPECT_OK(graft_op_get(fixture.backend, schema, traits, &op));
  graft_op_set_state(op, ~(uint32_t)(GRAFT_OP_HAS_KERNELS | GRAFT_OP_HAS_RULE_ENTRIES), state);
  return op;
}

static graft_status run(test_call call) {
  return graft_router_run(&frontend, call.op, GRAFT_STEP_DISPATCHED, &call);
}

static bool goes_from(graft_step first, test_call call, const char *events) {
  EXPECT_OK(graft_router_run(&frontend, call.op, first, &call));
  if (strchr(call.events, 'E') && call.result.kind == GRAFT_KIND_TENSOR)
    graft_buffer_release(graft_view_of(&call.result)->buffer);
  if (strcmp(call.events, events) != 0) fprintf(stderr, "it went by %s\n", call.events);
  return !strcmp(call.events, events);
}

#define GOES(events, ...) goes_from(GRAFT_STEP_DISPATCHED, (test_call){.op = __VA_ARGS__}, events)

static graft_view x;

static void start(void) {
  static graft_kernel entry;
  entry = mock_kernel_for(REVERSE, 0);
  fixture_start((mock_config){.features = MOCK_STREAMS, .entries = &entry, .entry_count = 1});
  x = FIXTURE_FLOATS(1, 2, 3, 4);
}

static void stop(void) {
  graft_buffer_release(x.buffer);
  fixture_stop();
}

static const uint32_t device_rules = GRAFT_OP_FIRST_RULE_BIT << GRAFT_STEP_DEVICE_RULES;

static void tries_the_steps_in_order(void) {
  start();
  const graft_value *args = ARGS(TENSOR(x));
  const uint32_t all = device_rules | GRAFT_OP_DECOMPOSES | GRAFT_OP_HAS_COMPOSITE;
  graft_op *op = op_with(REVERSE, 0, all);
  GRAFT_EXPECT(GOES("2", op, args));
  GRAFT_EXPECT(GOES("2E", op, args, .declined_steps = ~0U));
  GRAFT_EXPECT(GOES("2DCF", op, args, .declined_steps = ~0U, .is_unfaithful = true));
  GRAFT_EXPECT(goes_from(GRAFT_STEP_RULE_ENTRIES, (test_call){.op = op, args}, "E"));
  GRAFT_EXPECT(goes_from(GRAFT_STEP_COMPOSITE, (test_call){.op = op, args}, "C"));
  GRAFT_EXPECT(fixture_route_count("aten::reverse", GRAFT_ROUTE_RULE) == 1);
  GRAFT_EXPECT(fixture_route_count("aten::reverse", GRAFT_ROUTE_KERNEL) == 2);
  GRAFT_EXPECT(fixture_route_count("aten::reverse", GRAFT_ROUTE_FALLBACK) == 1);

  /* The mock has no programs, and neither mode is on. */
  const uint32_t idle = GRAFT_OP_DECOMPOSES_TO_PROGRAMS | (GRAFT_OP_RULE_BITS & ~device_rules);
  GRAFT_EXPECT(GOES("F", op_with(UNARY("plain"), 0, idle), args));
  stop();
}

static void an_overridden_kernel_comes_after_the_rules_and_may_call_the_rest(void) {
  start();
  const test_call call = {.op = op_with(REVERSE, 0, device_rules | GRAFT_OP_OVERRIDES),
                          ARGS(TENSOR(x)),
                          .declined_steps = 1 << GRAFT_STEP_DEVICE_RULES};
  GRAFT_EXPECT(goes_from(GRAFT_STEP_TRACE_RULES, call, "2O"));
  GRAFT_EXPECT(goes_from(GRAFT_STEP_DISPATCHED, call, "E"));
  stop();
}

static void a_composite_kernel_is_run_without_a_look_at_the_arguments(void) {
  start();
  test_call call = {.op = op_with(UNARY("plain"), 0, GRAFT_OP_HAS_COMPOSITE), ARGS(TENSOR(x))};
  EXPECT_OK(graft_router_run(&frontend, call.op, GRAFT_STEP_DISPATCHED, &call));
  GRAFT_EXPECT(!strcmp(call.events, "C") && !call.descriptions);
  stop();
}

static void note_step(void *call, graft_step step, size_t entry_index) {
  note(call, step_letters[step]);
}

static void a_dry_run_lists_the_steps_up_to_one_that_cannot_decline(void) {
  start();
  const uint32_t state = device_rules | GRAFT_OP_OVERRIDES | GRAFT_OP_HAS_COMPOSITE;
  for (int overrides = 0; overrides < 2; overrides++) {
    test_call call = {.op = op_with(REVERSE, 0, state), ARGS(TENSOR(x))};
    EXPECT_OK(graft_router_dry_run(&frontend, call.op, overrides, &call, note_step, &call));
    GRAFT_EXPECT(!strcmp(call.events, overrides ? "2O" : "2EC"));
  }
  GRAFT_EXPECT(!fixture_route_count("aten::reverse", GRAFT_ROUTE_KERNEL));
  stop();
}

static void the_policy_may_forbid_the_fallback(void) {
  start();
  fixture_set_policy("error");
  EXPECT_STATUS(run((test_call){.op = op_with(UNARY("plain"), 0, 0), ARGS(TENSOR(x))}),
                GRAFT_CODE_FAILED, "aten::plain falls back");
  stop();
}

static void only_numbers_and_indices_may_come_from_the_cpu(void) {
  start();
  float values[4] = {0};
  graft_value one = FLOAT(1);
  const graft_view host = view_on_host(view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(4), DIMS(1)), values);
  const graft_view number = fixture_number(&one);
  graft_view other = view_make(GRAFT_DTYPE_FLOAT32, 0, NULL, NULL);
  other = view_on_device(other, fixture.streams[1], fixture_allocate(fixture.streams[1], 4), 0);

  graft_op *op = op_with("aten::pair(Tensor self, Tensor other) -> Tensor", 0, 0);
  GRAFT_EXPECT(GOES("F", op, ARGS(TENSOR(number), TENSOR(x))));
  EXPECT_STATUS(run((test_call){.op = op, ARGS(TENSOR(x), TENSOR(host))}), GRAFT_CODE_INVALID,
                ":0 and cpu! (when checking argument other of aten::pair)");
  EXPECT_STATUS(run((test_call){.op = op, ARGS(TENSOR(x), TENSOR(other))}), GRAFT_CODE_INVALID,
                ":1!");
  op = op_with("aten::index.Tensor(Tensor self, Tensor indices) -> Tensor", 0, 0);
  GRAFT_EXPECT(GOES("F", op, ARGS(TENSOR(x), TENSOR(host))));
  op = op_with("aten::fill_.Tensor(Tensor(a!) self, Tensor value) -> Tensor(a!)", 0, 0);
  GRAFT_EXPECT(GOES("N", op, ARGS(TENSOR(x), TENSOR(other))));
  GRAFT_EXPECT(GOES("F", op, ARGS(TENSOR(x), TENSOR(number))));
  EXPECT_STATUS(run((test_call){.op = op, ARGS(TENSOR(number), TENSOR(number))}),
                GRAFT_CODE_INVALID, "device type for generator");
  graft_buffer_release(other.buffer);
  stop();
}

static void a_random_call_draws_once_unless_other_ops_do(void) {
  start();
  const char *schema = "aten::noise(Tensor self, Generator? generator) -> Tensor";
  GRAFT_EXPECT(GOES("dF", op_with(schema, 0, 0), ARGS(TENSOR(x), NONE)));
  GRAFT_EXPECT(GOES("D", op_with(schema, 0, GRAFT_OP_DECOMPOSES), ARGS(TENSOR(x), NONE)));
  GRAFT_EXPECT(GOES("dE", op_with(REVERSE, GRAFT_OP_SEEDED, 0), ARGS(TENSOR(x))));
  graft_op *op = op_with("aten::attend(float dropout_p) -> Tensor", GRAFT_OP_SEEDED, 0);
  GRAFT_EXPECT(graft_op_draws(op, ARGS(FLOAT(0.5))) && !graft_op_draws(op, ARGS(FLOAT(0))));
  stop();
}

static void deterministic_mode_hears_of_the_calls_that_cuda_refuses(void) {
  start();
  graft_op *op =
      op_with("aten::scatter_reduce_.two(Tensor(a!) self, Tensor src, str reduce) -> ()", 0, 0);
  const char *const reductions[] = {"sum", "prod"};
  for (int i = 0; i < 2; i++) {
    const graft_value reduce = {.kind = GRAFT_KIND_STRING, .string = reductions[i]};
    alerts = 0;
    GRAFT_EXPECT(GOES("F", op, ARGS(TENSOR(x), TENSOR(x), reduce)) && alerts == i);
  }
  GRAFT_EXPECT(graft_op_is_nondeterministic(op_with(UNARY("put"), 0, 0), NULL));
  GRAFT_EXPECT(!graft_op_is_nondeterministic(op_with(UNARY("putter"), 0, 0), NULL));
  stop();
}

static void a_result_gets_the_layout_of_its_op(void) {
  start();
  const graft_view square = view_make(GRAFT_DTYPE_FLOAT32, 2, DIMS(2, 2), DIMS(2, 1));
  const graft_view rows = view_on_device(square, x.stream, x.buffer, 0);
  graft_view columns = rows;
  columns.tensor.strides = DIMS(1, 2);
  graft_op *op = op_with(UNARY("relu"), 0, 0);
  GRAFT_EXPECT(GOES("F", op, ARGS(TENSOR(rows)), TENSOR(rows)));
  GRAFT_EXPECT(GOES("F", op, ARGS(TENSOR(columns)), TENSOR(columns)));
  test_call call = {.op = op, ARGS(TENSOR(columns)), TENSOR(rows)};
  EXPECT_OK(graft_router_run(&frontend, op, GRAFT_STEP_DISPATCHED, &call));
  GRAFT_EXPECT(!strcmp(call.events, "Fc") && call.new_strides[0] == 1 && call.new_strides[1] == 2);

  /* With no spec, only a rule is held to the shape function. */
  op = op_with(UNARY("plain"), 0, device_rules);
  GRAFT_EXPECT(GOES("2c", op, ARGS(TENSOR(columns)), TENSOR(rows)));
  GRAFT_EXPECT(GOES("2F", op, ARGS(TENSOR(columns)), TENSOR(rows), .declined_steps = ~0U));
  stop();
}

static void the_stream_checker_sees_each_call(void) {
  start();
  bool was_enabled;
  EXPECT_OK(graft_races_enable(fixture.backend, true, &was_enabled));
  graft_view elsewhere = x;
  elsewhere.stream = fixture_stream(0, 1);
  graft_op *writer = op_with("aten::change_(Tensor(a!) self) -> ()", 0, 0);
  graft_op *reader = op_with(UNARY("plain"), 0, 0);
  EXPECT_OK(run((test_call){.op = writer, ARGS(TENSOR(x))}));
  graft_status race = run((test_call){.op = reader, ARGS(TENSOR(elsewhere))});
  GRAFT_EXPECT(strstr(graft_status_message(race), "aten::change_"));
  graft_status_free(race);

  /* An op that gives a number has waited for its stream. */
  EXPECT_OK(
      run((test_call){.op = op_with("aten::is_big(Tensor self) -> bool", 0, 0), ARGS(TENSOR(x))}));
  EXPECT_OK(run((test_call){.op = reader, ARGS(TENSOR(elsewhere))}));
  stop();
}

static void a_capture_records_the_calls_of_the_streams_that_joined_it(void) {
  start();
  graft_view elsewhere = x;
  elsewhere.stream = fixture_stream(0, 1);
  graft_op *op = op_with(UNARY("plain"), 0, 0);
  EXPECT_OK(graft_capture_begin(x.stream));
  EXPECT_STATUS(graft_capture_begin(elsewhere.stream), GRAFT_CODE_INVALID, "only one");
  GRAFT_EXPECT(GOES("rF", op, ARGS(TENSOR(x))) && GOES("F", op, ARGS(TENSOR(elsewhere))));
  graft_event *event;
  EXPECT_OK(graft_event_record(x.stream, false, &event));
  graft_capture_note_block(elsewhere.stream, event);
  GRAFT_EXPECT(GOES("rF", op, ARGS(TENSOR(elsewhere))));

  GRAFT_EXPECT(GOES("C", op_with(UNARY("ops"), 0, GRAFT_OP_HAS_COMPOSITE), ARGS(TENSOR(x))));
  graft_op *foreign = op_with("mine::ops(Tensor self) -> Tensor", 0, GRAFT_OP_HAS_COMPOSITE);
  GRAFT_EXPECT(GOES("rC", foreign, ARGS(TENSOR(x))));
  EXPECT_STATUS(
      run((test_call){.op = op_with(UNARY("sized"), GRAFT_OP_DATA_DEPENDENT, 0), ARGS(TENSOR(x))}),
      GRAFT_CODE_INVALID, "cannot be captured");
  EXPECT_OK(graft_capture_end(fixture.backend, true));

  /* Neither the stream nor the event belongs to the next capture. */
  EXPECT_OK(graft_capture_begin(x.stream));
  graft_capture_note_block(elsewhere.stream, event);
  GRAFT_EXPECT(GOES("F", op, ARGS(TENSOR(elsewhere))));
  EXPECT_OK(graft_capture_end(fixture.backend, false));
  graft_event_release(event);
  stop();
}

static void a_call_sees_and_publishes_writes_to_shared_tensors(void) {
  start();
  const graft_view theirs = FIXTURE_FLOATS(0, 0, 0, 0), next = FIXTURE_FLOATS(5, 6, 7, 8);
  int file;
  EXPECT_OK(graft_sharing_invite(x.buffer, x.stream, &file));
  EXPECT_OK(graft_sharing_join(theirs.buffer, theirs.stream, file));
  EXPECT_OK(graft_copy_tensor(&theirs, &next, true));
  GRAFT_EXPECT(GOES("E", op_with(REVERSE_IN_PLACE, 0, 0), ARGS(TENSOR(x))));
  EXPECT_OK(graft_copy_tensor(&next, &theirs, true));
  GRAFT_EXPECT(FIXTURE_HOLDS(&next, 8, 7, 6, 5));
  EXPECT_STATUS(graft_view_check_not_shared(&x, "resized"), GRAFT_CODE_INVALID,
                "cannot be resized");
  graft_buffer_release(theirs.buffer);
  EXPECT_OK(graft_view_check_not_shared(&x, "resized"));
  graft_buffer_release(next.buffer);
  stop();
}

static graft_dtype widened(const char *schema, graft_dtype first, graft_dtype second) {
  graft_uses args = {0};
  graft_view view = x;
  for (size_t i = 0; i < 2; i++) {
    view.tensor.dtype = i ? second : first;
    EXPECT_OK(graft_uses_add_view(&args, view, i, GRAFT_ACCESS_READ, &fixture.arena));
  }
  graft_dtype narrow, wide;
  return graft_widening_find(op_with(schema, 0, 0), &args, &narrow, &wide) ? wide : 0;
}

static void only_a_call_in_one_narrow_dtype_is_widened(void) {
  start();
  const graft_dtype half = GRAFT_DTYPE_FLOAT16, index = GRAFT_DTYPE_INT64;
  GRAFT_EXPECT(widened(UNARY("plain"), half, index) == GRAFT_DTYPE_FLOAT32);
  GRAFT_EXPECT(widened(UNARY("histc"), index, index) == GRAFT_DTYPE_FLOAT64);
  GRAFT_EXPECT(!widened(UNARY("plain"), half, GRAFT_DTYPE_BFLOAT16));
  GRAFT_EXPECT(!widened(UNARY("plain"), index, index) && !widened(UNARY("linalg_qr"), half, half));
  stop();
}

int main(void) {
  GRAFT_RUN(tries_the_steps_in_order);
  GRAFT_RUN(an_overridden_kernel_comes_after_the_rules_and_may_call_the_rest);
  GRAFT_RUN(a_composite_kernel_is_run_without_a_look_at_the_arguments);
  GRAFT_RUN(a_dry_run_lists_the_steps_up_to_one_that_cannot_decline);
  GRAFT_RUN(the_policy_may_forbid_the_fallback);
  GRAFT_RUN(only_numbers_and_indices_may_come_from_the_cpu);
  GRAFT_RUN(a_random_call_draws_once_unless_other_ops_do);
  GRAFT_RUN(deterministic_mode_hears_of_the_calls_that_cuda_refuses);
  GRAFT_RUN(a_result_gets_the_layout_of_its_op);
  GRAFT_RUN(the_stream_checker_sees_each_call);
  GRAFT_RUN(a_capture_records_the_calls_of_the_streams_that_joined_it);
  GRAFT_RUN(a_call_sees_and_publishes_writes_to_shared_tensors);
  GRAFT_RUN(only_a_call_in_one_narrow_dtype_is_widened);
}
