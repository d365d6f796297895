/* Entries that come and go, add-ons, and rehearsals. */
#include "runtime/dispatch/kernel_table.h"

#include <pthread.h>

#include "runtime/backend/addon.h"
#include "tests/runtime/support/fixture.h"

static graft_view x;
static _Thread_local char tried[16];

/* Notes the entry's letter. */
static graft_status decline(graft_call *call) {
  strncat(tried, call->user_data, sizeof tried - strlen(tried) - 1);
  return GRAFT_DECLINED;
}

#define ENTRY(schema, flags, letter) \
  { schema, decline, 0, flags, letter }
#define TABLE(name, ...)                                      \
  static const graft_kernel name##_entries[] = {__VA_ARGS__}; \
  static const graft_kernel_ops name = GRAFT_KERNEL_OPS(name##_entries)

static const graft_kernel own_entries[] = {ENTRY(REVERSE, 0, "o")};
TABLE(more, ENTRY(REVERSE, 0, "a"), ENTRY(REVERSE, GRAFT_KERNEL_RULE, "r"),
      ENTRY(REVERSE_IN_PLACE, 0, "i"));
TABLE(newer, ENTRY(REVERSE, GRAFT_KERNEL_RULE, "s"), ENTRY(REVERSE, GRAFT_KERNEL_RULE, "t"),
      ENTRY(REVERSE, 0, "b"));
TABLE(last, ENTRY(REVERSE, 0, "z"));
TABLE(malformed, ENTRY(REVERSE, 0, "m"), ENTRY("aten::reverse(", 0, "n"));

static void start(void) {
  fixture_start((mock_config){
      .features = MOCK_STREAMS | MOCK_COPY, .entries = own_entries, .entry_count = 1});
  x = FIXTURE_FLOATS(1, 2, 3);
}

static void stop(void) {
  graft_buffer_release(x.buffer);
  GRAFT_EXPECT(!fixture_gauge(0, GRAFT_GAUGE_ALLOCATIONS));
  fixture_stop();
}

static graft_status add(const graft_kernel_ops *kernels, graft_precedence precedence,
                        uint64_t owner) {
  const graft_entry_source source = {"a test", precedence, GRAFT_ROUTE_KERNEL, owner};
  return graft_kernel_table_add(fixture.backend, kernels, &source);
}

static bool tries(const char *schema, const char *letters) {
  graft_value result;
  *tried = '\0';
  EXPECT_DECLINED(fixture_run(schema, 0, ARGS(TENSOR(x)), &result));
  return !strcmp(tried, letters);
}

static void orders_entries_by_precedence(void) {
  start();
  GRAFT_EXPECT(tries(REVERSE, "o"));
  EXPECT_OK(add(&last, GRAFT_PRECEDENCE_LAST, 0));
  EXPECT_OK(add(&more, GRAFT_PRECEDENCE_ADDED, 1));
  EXPECT_OK(mock.host->add_kernels("mock", &newer));
  EXPECT_OK(mock.host->add_kernels("mock", &newer));
  GRAFT_EXPECT(tries(REVERSE, "stroabz") && tries(REVERSE_IN_PLACE, "stroiabz"));

  const graft_kernel_entry *entry = graft_kernel_table_entry(fixture.backend, 2);
  int inferences = fixture.inferences;
  EXPECT_OK(graft_kernel_table_remove(fixture.backend, 1));
  GRAFT_EXPECT(tries(REVERSE, "stobz") && tries(REVERSE_IN_PLACE, "stobz"));
  GRAFT_EXPECT(fixture.inferences == inferences); /* The entries that stay have kept their plans. */
  GRAFT_EXPECT(graft_entry_is_removed(entry) && !strcmp(entry->source.origin, "a test"));
  EXPECT_STATUS(graft_kernel_table_remove(fixture.backend, 0), GRAFT_CODE_INVALID, "no owner");
  stop();
}

static void refuses_a_bad_table_whole(void) {
  start();
  const graft_kernel_ops unsized = {
      .struct_size = sizeof unsized, .rows = own_entries, .row_count = 1};
  EXPECT_STATUS(mock.host->add_kernels("mock", &malformed), GRAFT_CODE_INVALID,
                "row 1 is malformed");
  EXPECT_STATUS(mock.host->add_kernels("mock", &unsized), GRAFT_CODE_INVALID, "incomplete");
  EXPECT_STATUS(mock.host->add_kernels("mock", NULL), GRAFT_CODE_INVALID, "incomplete");
  EXPECT_STATUS(mock.host->add_kernels("sim", &more), GRAFT_CODE_INVALID, "in use is mock");
  GRAFT_EXPECT(tries(REVERSE, "o"));
  const graft_host *host = mock.host;
  stop();
  EXPECT_STATUS(host->add_kernels("mock", &more), GRAFT_CODE_INVALID, "in use is none");
}

static void changes_all_or_nothing_without_memory(void) {
  start();
  GRAFT_EXPECT(tries(REVERSE, "o") && tries(REVERSE_IN_PLACE, "o"));
  /* Enough rounds for the ops' arenas to have to grow. */
  for (uint64_t round = 0; round < 400; round++) {
    graft_fault_arm(1 + round % 4, true);
    graft_status status = add(&more, GRAFT_PRECEDENCE_ADDED, 1);
    GRAFT_EXPECT(graft_fault_disarm() == (status != NULL));
    GRAFT_EXPECT(tries(REVERSE, status ? "o" : "roa") &&
                 tries(REVERSE_IN_PLACE, status ? "o" : "roia"));
    if (!status) {
      graft_fault_arm(1, true);
      status = graft_kernel_table_remove(fixture.backend, 1);
      graft_fault_disarm();
      GRAFT_EXPECT(tries(REVERSE, status ? "roa" : "o"));
      EXPECT_OK(graft_kernel_table_remove(fixture.backend, 1));
    }
    graft_status_free(status);
  }
  stop();
}

static void counts_a_entry_under_its_own_route(void) {
  start();
  const graft_kernel entries[] = {mock_kernel_for(REVERSE, 0)};
  const graft_kernel_ops kernels = GRAFT_KERNEL_OPS(entries);
  const graft_entry_source source = {"a test", GRAFT_PRECEDENCE_LAST, GRAFT_ROUTE_TRANSFER, 0};
  EXPECT_OK(graft_kernel_table_add(fixture.backend, &kernels, &source));
  graft_value result;
  EXPECT_OK(fixture_run(REVERSE_IN_PLACE, 0, ARGS(TENSOR(x)), &result));
  GRAFT_EXPECT(FIXTURE_HOLDS(&x, 3, 2, 1) &&
               fixture_route_count("aten::reverse_", GRAFT_ROUTE_TRANSFER) == 1);
  GRAFT_EXPECT(!fixture_route_count("aten::reverse_", GRAFT_ROUTE_KERNEL));
  stop();
}

static void note_entry(void *found, size_t index) { *(unsigned *)found |= 1U << index; }

static void dry_runs_without_running_or_copying(void) {
  start();
  TABLE(integers, {REVERSE, decline, GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64), 0, "n"},
        ENTRY(REVERSE, GRAFT_KERNEL_RULE, "r"));
  EXPECT_OK(add(&integers, GRAFT_PRECEDENCE_ADDED, 1));
  const graft_view gapped =
      view_on_device(view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(2), DIMS(2)), x.stream, x.buffer, 0);
  graft_invocation invocation = {
      .stream = x.stream, .arena = &fixture.arena, .args = ARGS(TENSOR(gapped))};
  EXPECT_OK(graft_op_get(fixture.backend, REVERSE, 0, &invocation.op));
  mock_finish();
  int transfers = mock.transfers;
  *tried = '\0';
  unsigned entries = 0, rules = 0;
  EXPECT_OK(graft_kernel_dry_run(&invocation, note_entry, &entries));
  invocation.is_for_rules_only = true;
  EXPECT_OK(graft_kernel_dry_run(&invocation, note_entry, &rules));
  mock_finish();
  GRAFT_EXPECT(entries == 5 && rules == 4 && !*tried && mock.transfers == transfers);
  stop();
}

/* ------------------------------------------------------------------------ Add-ons */

static const void *extension(void *context, const char *name) {
  return strcmp(name, "table") == 0 ? &last : NULL;
}

static graft_status extend(const graft_host *host) {
  GRAFT_EXPECT(!host->find_extension("mock", "other") && !host->find_extension("sim", "table"));
  return host->add_kernels("mock", host->find_extension("mock", "table"));
}

static graft_status add_then_fail(const graft_host *host) {
  EXPECT_OK(host->add_kernels("mock", &more));
  return host->add_kernels("sim", &newer);
}

static graft_status decline_host(const graft_host *host) { return GRAFT_DECLINED; }

static graft_status probe_and_add(void *context, const graft_option *options, size_t option_count,
                                  int32_t *out_device_count) {
  *out_device_count = 2;
  return mock.host->add_kernels("mock", &newer);
}

static void starts_add_ons(void) {
  mock_configure((mock_config){.features = MOCK_COPY});
  mock.plugin.extension = extension;
  mock.plugin.probe = probe_and_add;
  fixture_start_plugin(mock_entry, "");
  x = FIXTURE_FLOATS(1, 2, 3);
  EXPECT_OK(graft_addon_start(fixture.backend, extend, "extend.so", 1));
  EXPECT_STATUS(graft_addon_start(fixture.backend, add_then_fail, "", 2), GRAFT_CODE_INVALID,
                "'sim'");
  EXPECT_STATUS(graft_addon_start(fixture.backend, decline_host, "", 3), GRAFT_CODE_INVALID, "ABI");
  GRAFT_EXPECT(tries(REVERSE, "stbz"));
  GRAFT_EXPECT(!strcmp(graft_kernel_table_entry(fixture.backend, 3)->source.origin, "extend.so"));
  EXPECT_OK(graft_kernel_table_remove(fixture.backend, 1));
  GRAFT_EXPECT(tries(REVERSE, "stb"));
  stop();
}

/* ------------------------------------------------------------------------ Threads */

enum { CALLER_COUNT = 8, ROUNDS = 300 };

static pthread_barrier_t barrier;

/* A call sees a table whole or not at all, on an op that is old or that it has just made. */
static void *call_ops(void *number) {
  pthread_barrier_wait(&barrier);
  for (uint32_t round = 0; round < ROUNDS; round++) {
    graft_arena arena;
    graft_arena_init(&arena);
    graft_invocation invocation = {.stream = x.stream, .arena = &arena, .args = ARGS(TENSOR(x))};
    EXPECT_OK(graft_op_get(fixture.backend, REVERSE, round / 10 * 4, &invocation.op));
    graft_value result;
    *tried = '\0';
    EXPECT_DECLINED(graft_kernel_run(&invocation, &result));
    GRAFT_EXPECT(!*tried || !strcmp(tried, "ra"));
    graft_arena_release(&arena);
  }
  return NULL;
}

static void changes_entries_while_threads_call(void) {
  void (*entry)(void);
  EXPECT_OK(graft_loader_open(SIM_LIBRARY, "graft_plugin_entry", &entry));
  fixture_start_plugin((graft_plugin_entry_function)entry, "");
  x = FIXTURE_FLOATS(1, 2, 3);
  pthread_t threads[CALLER_COUNT];
  pthread_barrier_init(&barrier, NULL, CALLER_COUNT + 1);
  for (size_t i = 0; i < CALLER_COUNT; i++)
    GRAFT_EXPECT(!pthread_create(&threads[i], NULL, call_ops, NULL));
  pthread_barrier_wait(&barrier);
  for (int round = 0; round < ROUNDS; round++) {
    EXPECT_OK(add(&more, GRAFT_PRECEDENCE_ADDED, 1));
    EXPECT_OK(graft_kernel_table_remove(fixture.backend, 1));
  }
  for (size_t i = 0; i < CALLER_COUNT; i++) pthread_join(threads[i], NULL);
  pthread_barrier_destroy(&barrier);
  GRAFT_EXPECT(tries(REVERSE, ""));
  stop();
}

int main(void) {
  GRAFT_RUN(orders_entries_by_precedence);
  GRAFT_RUN(refuses_a_bad_table_whole);
  GRAFT_RUN(changes_all_or_nothing_without_memory);
  GRAFT_RUN(counts_a_entry_under_its_own_route);
  GRAFT_RUN(dry_runs_without_running_or_copying);
  GRAFT_RUN(starts_add_ons);
  GRAFT_RUN(changes_entries_while_threads_call);
}
