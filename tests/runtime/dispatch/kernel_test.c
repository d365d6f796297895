#include "runtime/dispatch/kernel_table.h"
#include "tests/runtime/support/fixture.h"

static graft_view x;

static void start(const graft_kernel *entries, size_t count) {
  fixture_start((mock_config){
      .features = MOCK_STREAMS | MOCK_COPY, .entries = entries, .entry_count = count});
  x = FIXTURE_FLOATS(1, 2, 3);
}

static void stop(void) {
  graft_buffer_release(x.buffer);
  GRAFT_EXPECT(!fixture_gauge(0, GRAFT_GAUGE_ALLOCATIONS));
  fixture_stop();
}

static void release(const graft_value *result) {
  graft_buffer_release(graft_view_of(result)->buffer);
}

/* ------------------------------------------------------------------------ Choosing an entry */

static char tried[8];
static graft_call last_call;

/* Notes the entry's letter. */
static graft_status decline(graft_call *call) {
  strncat(tried, call->user_data, sizeof tried - strlen(tried) - 1);
  last_call = *call;
  return GRAFT_DECLINED;
}

static graft_status fail(graft_call *call) { return mock.host->fail(GRAFT_CODE_INVALID, "bad x"); }

static void tries_entries_of_the_called_form_first(void) {
  const graft_kernel entries[] = {{REVERSE, decline, .user_data = "a"},
                                  {REVERSE, decline, GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64), 0, "b"},
                                  {REVERSE, decline, .user_data = "c"},
                                  {REVERSE_OUT, decline, .user_data = "d"},
                                  {REVERSE_IN_PLACE, decline, .user_data = "e"},
                                  mock_kernel_for(REVERSE, 0),
                                  {REVERSE, .run = fail}};
  start(entries, GRAFT_COUNT_OF(entries));
  GRAFT_EXPECT(strstr(graft_kernel_table_entry(fixture.backend, 3)->refusal, "out="));
  graft_kernel_table_refuse(fixture.backend, 2, "it is unwanted");
  graft_value result;
  graft_invocation invocation = {.stream = fixture.streams[0],
                                 .arena = &fixture.arena,
                                 .args = ARGS(TENSOR(x)),
                                 .seed = 5,
                                 .offset = 8};
  EXPECT_OK(graft_op_get(fixture.backend, REVERSE_IN_PLACE, 0, &invocation.op));
  EXPECT_OK(graft_kernel_run(&invocation, &result));
  GRAFT_EXPECT(!strcmp(tried, "ea") && FIXTURE_HOLDS(&x, 3, 2, 1));
  GRAFT_EXPECT(!strcmp(last_call.name, "aten::reverse_") && last_call.arg_count == 1);
  GRAFT_EXPECT(last_call.seed == 5 && last_call.offset == 8);
  GRAFT_EXPECT(fixture_route_count("aten::reverse_", GRAFT_ROUTE_KERNEL) == 1);
  stop();
}

static void stops_at_a_entry_that_fails(void) {
  const graft_kernel entries[] = {{REVERSE, .run = fail}, mock_kernel_for(REVERSE, 0)};
  start(entries, 2);
  graft_value result;
  EXPECT_STATUS(fixture_run(REVERSE, 0, ARGS(TENSOR(x)), &result), GRAFT_CODE_INVALID,
                "aten::reverse on mock:0: bad x");
  GRAFT_EXPECT(!fixture_route_count("aten::reverse", GRAFT_ROUTE_KERNEL));
  stop();
}

static void refuses_a_entry_for_a_view(void) {
  const graft_kernel entry = {"aten::t(Tensor(a) self) -> Tensor(a)", .run = fail};
  start(&entry, 1);
  graft_value result;
  EXPECT_DECLINED(fixture_run(entry.schema, 0, ARGS(TENSOR(x)), &result));
  stop();
}

static graft_status infer_doubles(graft_invocation *invocation, graft_value *results) {
  graft_view *view = GRAFT_ARENA_NEW(invocation->arena, graft_view, 1);
  *view = view_make(GRAFT_DTYPE_FLOAT64, 1, x.tensor.sizes, x.tensor.strides);
  results[0] = TENSOR(*view);
  return NULL;
}

static graft_status have_no_rule(graft_invocation *invocation, graft_value *results) {
  return GRAFT_DECLINED;
}

static void keeps_to_the_dtypes_of_a_entry(void) {
  graft_kernel entries[] = {mock_kernel_for(REVERSE, 0), mock_kernel_for(ADD, 0)};
  entries[0].dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32);
  start(entries, 2);
  graft_value result;
  graft_view shorts = view_on_device(view_make(GRAFT_DTYPE_INT16, 1, DIMS(3), DIMS(1)),
                                     fixture.streams[0], x.buffer, 0);
  graft_view unknown = view_on_device(view_make(GRAFT_DTYPE_UNKNOWN, 1, DIMS(3), DIMS(1)),
                                      fixture.streams[0], x.buffer, 0);
  EXPECT_DECLINED(fixture_run(REVERSE, 0, ARGS(TENSOR(shorts)), &result));
  EXPECT_DECLINED(fixture_run(ADD, 0, ARGS(TENSOR(x), TENSOR(unknown), INT(1)), &result));
  fixture.infer = have_no_rule;
  EXPECT_DECLINED(fixture_run(ADD, 0, ARGS(TENSOR(x), TENSOR(x), INT(1)), &result));

  fixture.infer = infer_doubles;
  EXPECT_DECLINED(fixture_run(REVERSE, 0, ARGS(TENSOR(x)), &result));
  EXPECT_DECLINED(
      fixture_run(ADD_IN_PLACE, GRAFT_OP_ELEMENTWISE, ARGS(TENSOR(x), TENSOR(x), INT(1)), &result));
  EXPECT_OK(fixture_run(ADD, 0, ARGS(TENSOR(x), TENSOR(x), INT(1)), &result));
  GRAFT_EXPECT(result.tensor->dtype == GRAFT_DTYPE_FLOAT64);
  GRAFT_EXPECT(FIXTURE_HOLDS(graft_view_of(&result), 2, 4, 6));
  release(&result);
  stop();
}

/* ------------------------------------------------------------------------ Arguments and results */

static void returns_a_new_tensor_for_an_out_of_other_sizes(void) {
  for (uint32_t flags = 0; flags <= GRAFT_KERNEL_SIZES_RESULTS; flags += 4) {
    const graft_kernel entry = mock_kernel_for(REVERSE, flags);
    start(&entry, 1);
    graft_view out = FIXTURE_FLOATS(7);
    graft_value result;
    EXPECT_OK(fixture_run(REVERSE_OUT, 0, ARGS(TENSOR(x), TENSOR(out)), &result));
    GRAFT_EXPECT(FIXTURE_HOLDS(graft_view_of(&result), 3, 2, 1) && FIXTURE_HOLDS(&out, 7));
    release(&result);
    graft_buffer_release(out.buffer);
    stop();
  }
}

static void copy_second_to_first(const graft_view *views, const double *numbers) {
  element_copy_all(&views[0], &views[1]);
}

static void queue_copy(const graft_call *call, const graft_tensor *dst, const graft_tensor *src) {
  mock_queue_kernel(call, (const graft_tensor *[]){dst, src}, 2, NULL, copy_second_to_first);
}

static graft_status copy_items(graft_call *call) {
  GRAFT_EXPECT(call->args[1].items[1].kind == GRAFT_KIND_NONE);
  queue_copy(call, call->args[0].items[0].tensor, call->args[1].items[0].tensor);
  return NULL;
}

static void lays_out_the_items_of_lists(void) {
  const graft_kernel entry = {"a::f(Tensor(a!)[] self, Tensor?[] from) -> ()", .run = copy_items};
  start(&entry, 1);
  graft_view ends = view_on_device(view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(2), DIMS(2)),
                                   fixture.streams[0], x.buffer, 0);
  graft_view host =
      view_on_host(view_make(GRAFT_DTYPE_INT64, 1, DIMS(2), DIMS(1)), (int64_t[]){8, 9});
  EXPECT_OK(fixture_run(entry.schema, 0,
                        ARGS({GRAFT_KIND_LIST, 1, .items = ARGS(TENSOR(ends))},
                             {GRAFT_KIND_LIST, 2, .items = ARGS(TENSOR(host), NONE)}),
                        NULL));
  GRAFT_EXPECT(FIXTURE_HOLDS(&x, 8, 2, 9));
  stop();
}

#define CLONES "a::clones(Tensor self, int count) -> (Tensor, Tensor[], float, Tensor)"

/* Makes 1 + count copies, and no last result. With a count of 1 it then declines, and with 2 it
 * forgets its number. */
static graft_status clones(graft_call *call) {
  const graft_tensor *self = call->args[0].tensor, *made;
  int64_t count = call->args[1].integer;
  for (int64_t i = 0; i <= count; i++) {
    GRAFT_TRY(mock.host->allocate_result(call, i > 0, self->dtype, 1, self->sizes, &made));
    if (count != 1) queue_copy(call, made, self);
  }
  const size_t not_its_own[] = {0, 2, 4};
  for (size_t i = 0; i < GRAFT_COUNT_OF(not_its_own); i++)
    EXPECT_STATUS(mock.host->allocate_result(call, not_its_own[i], self->dtype, 0, NULL, &made),
                  GRAFT_CODE_INVALID, "not the kernel's to allocate");
  const int64_t bad_sizes[][2] = {{1, -1}, {INT64_MAX / 2, 2}};
  for (size_t i = 0; i < GRAFT_COUNT_OF(bad_sizes); i++)
    EXPECT_STATUS(mock.host->allocate_result(call, 3, self->dtype, 2, bad_sizes[i], &made),
                  GRAFT_CODE_INVALID, "invalid dtype or size");
  EXPECT_STATUS(mock.host->allocate_result(call, 3, 99, 0, NULL, &made), GRAFT_CODE_INVALID,
                "invalid dtype or size");
  if (count != 2) call->results[2] = FLOAT(0.5);
  return count == 1 ? GRAFT_DECLINED : NULL;
}

static void lets_a_kernel_size_its_results(void) {
  const graft_kernel entry = {CLONES, clones, .flags = GRAFT_KERNEL_SIZES_RESULTS};
  start(&entry, 1);
  graft_value results[4];
  EXPECT_DECLINED(fixture_run(CLONES, 0, ARGS(TENSOR(x), INT(1)), results));
  EXPECT_STATUS(fixture_run(CLONES, 0, ARGS(TENSOR(x), INT(2)), results), GRAFT_CODE_FAILED,
                "did not produce result 2");
  EXPECT_OK(fixture_run(CLONES, 0, ARGS(TENSOR(x), INT(37)), results));
  GRAFT_EXPECT(!fixture.inferences && results[1].kind == GRAFT_KIND_LIST && results[1].count == 37);
  GRAFT_EXPECT(results[2].kind == GRAFT_KIND_FLOAT && results[2].real == 0.5);
  GRAFT_EXPECT(results[3].kind == GRAFT_KIND_NONE);
  for (size_t i = 0; i <= 37; i++) {
    const graft_value *made = i ? &results[1].items[i - 1] : &results[0];
    GRAFT_EXPECT(FIXTURE_HOLDS(graft_view_of(made), 1, 2, 3));
    release(made);
  }
  stop();
}

#define STAGED_COPY "a::staged_copy(Tensor(a!) self, Tensor from, int spare_bytes) -> ()"

/* Copies through scratch memory, after it has asked for some more that it does not use. */
static graft_status staged_copy(graft_call *call) {
  const graft_tensor *from = call->args[1].tensor;
  const int64_t allocations = fixture_gauge(0, GRAFT_GAUGE_ALLOCATIONS);
  graft_span span, spare;
  GRAFT_TRY(mock.host->allocate_scratch(call->scratch, 3 * sizeof(float), &span));
  GRAFT_TRY(mock.host->allocate_scratch(call->scratch, (uint64_t)call->args[2].integer, &spare));
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_ALLOCATIONS) == allocations + 2);
  GRAFT_EXPECT(span.size_bytes == 3 * sizeof(float) && span.dtype == GRAFT_DTYPE_UINT8);
  GRAFT_EXPECT(span.handle != spare.handle || span.offset_bytes != spare.offset_bytes);
  graft_tensor stage = *from;
  stage.handle = span.handle;
  stage.offset_bytes = span.offset_bytes;
  stage.access = span.access;
  queue_copy(call, &stage, from);
  queue_copy(call, call->args[0].tensor, &stage);
  return NULL;
}

static void lends_scratch_memory_for_one_call(void) {
  const graft_kernel entry = {STAGED_COPY, .run = staged_copy};
  start(&entry, 1);
  graft_view y = FIXTURE_FLOATS(4, 5, 6);
  EXPECT_STATUS(fixture_run(STAGED_COPY, 0, ARGS(TENSOR(x), TENSOR(y), INT(0)), NULL),
                GRAFT_CODE_INVALID, "a size that is not 0");
  EXPECT_STATUS(fixture_run(STAGED_COPY, 0, ARGS(TENSOR(x), TENSOR(y), INT(INT64_MAX)), NULL),
                GRAFT_CODE_OUT_OF_MEMORY, "mock:0 out of memory");
  EXPECT_OK(fixture_run(STAGED_COPY, 0, ARGS(TENSOR(x), TENSOR(y), INT(100)), NULL));
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_ALLOCATIONS) == 2 && FIXTURE_HOLDS(&x, 4, 5, 6));
  graft_buffer_release(y.buffer);
  stop();
}

int main(void) {
  GRAFT_RUN(tries_entries_of_the_called_form_first);
  GRAFT_RUN(stops_at_a_entry_that_fails);
  GRAFT_RUN(refuses_a_entry_for_a_view);
  GRAFT_RUN(keeps_to_the_dtypes_of_a_entry);
  GRAFT_RUN(returns_a_new_tensor_for_an_out_of_other_sizes);
  GRAFT_RUN(lays_out_the_items_of_lists);
  GRAFT_RUN(lets_a_kernel_size_its_results);
  GRAFT_RUN(lends_scratch_memory_for_one_call);
}
