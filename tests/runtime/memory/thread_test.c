/* Many threads on the sim plugin, whose streams are threads too. */
#include <pthread.h>
#include <unistd.h>

#include "runtime/device/deferred.h"
#include "runtime/device/failures.h"
#include "runtime/device/state.h"
#include "runtime/memory/work.h"
#include "tests/runtime/support/fixture.h"

enum { THREAD_COUNT = 8, MAX_FLOATS = 300, ROWS = 200 };

static pthread_barrier_t barrier;

static void start_sim(const char *options) {
  void (*entry)(void);
  EXPECT_OK(graft_loader_open(SIM_LIBRARY, "graft_plugin_entry", &entry));
  fixture_start_plugin((graft_plugin_entry_function)entry, options);
}

/* Each thread is given its number. */
static void run_threads(void *(*body)(void *)) {
  pthread_t threads[THREAD_COUNT];
  pthread_barrier_init(&barrier, NULL, THREAD_COUNT);
  for (uintptr_t i = 0; i < THREAD_COUNT; i++)
    GRAFT_EXPECT(!pthread_create(&threads[i], NULL, body, (void *)i));
  for (size_t i = 0; i < THREAD_COUNT; i++) pthread_join(threads[i], NULL);
  pthread_barrier_destroy(&barrier);
}

static graft_stream *any_stream(int device) {
  return fixture_stream(device, (int64_t)fixture_below(3));
}

static graft_view allocate_like(graft_view layout, graft_stream *stream) {
  return view_on_device(layout, stream, fixture_allocate(stream, graft_view_span_bytes(&layout)),
                        0);
}

/* Uploads on one stream, adds on a second, and downloads from a third, releasing at once. */
static void add_across_streams(graft_arena *arena) {
  int64_t count = 1 + (int64_t)fixture_below(MAX_FLOATS), stride = 1;
  graft_view layout = view_make(GRAFT_DTYPE_FLOAT32, 1, &count, &stride);
  graft_pinned *block;
  EXPECT_OK(graft_pinned_allocate(fixture.devices[0], graft_view_span_bytes(&layout), &block));
  float *values = graft_pinned_address(block), first = (float)fixture_below(100000);
  for (int64_t i = 0; i < count; i++) values[i] = first + (float)i;
  graft_view pinned = view_on_host(layout, values), x = allocate_like(layout, any_stream(0));
  EXPECT_OK(graft_copy(&x, &pinned, true));
  graft_pinned_release(block);

  graft_stream *second = any_stream(0);
  EXPECT_OK(graft_stream_follow(second, x.stream));
  EXPECT_OK(graft_buffer_record_stream(x.buffer, second));
  x.stream = second;
  graft_value three = INT(3), sum;
  graft_view number = fixture_number(&three);
  graft_invocation invocation = {
      .stream = second, .arena = arena, .args = ARGS(TENSOR(x), TENSOR(number), INT(1))};
  EXPECT_OK(graft_op_get(fixture.backend, ADD, GRAFT_OP_ELEMENTWISE, &invocation.op));
  EXPECT_OK(graft_kernel_run(&invocation, &sum));
  graft_buffer_release(x.buffer);

  graft_view peer = allocate_like(layout, any_stream(1));
  EXPECT_OK(graft_copy(&peer, graft_view_of(&sum), true));
  graft_buffer_release(graft_view_of(&sum)->buffer);
  float found[MAX_FLOATS];
  fixture_download(peer.stream, peer.buffer, found);
  graft_buffer_release(peer.buffer);
  for (int64_t i = 0; i < count; i++) GRAFT_EXPECT(found[i] == first + (float)i + 3);
}

static void disturb(int device) {
  bool done;
  graft_event *event;
  switch (fixture_below(8)) {
    case 0: EXPECT_OK(graft_allocator_empty_cache(fixture.devices[device])); break;
    case 1: graft_pinned_empty_cache(fixture.backend); break;
    case 2: EXPECT_OK(graft_device_synchronize(fixture.devices[device])); break;
    case 3: GRAFT_EXPECT(fixture_gauge(device, GRAFT_GAUGE_ALLOCATIONS) <= 4 * THREAD_COUNT); break;
    case 4:
      EXPECT_OK(graft_event_record(any_stream(device), true, &event));
      EXPECT_OK(graft_event_query(event, &done));
      if (!done && fixture_one_in(2)) EXPECT_OK(graft_event_synchronize(event));
      graft_event_release(event);
      break;
    default: EXPECT_OK(graft_stream_query(any_stream(device), &done));
  }
}

enum { ROUNDS = 100 };

static void *do_everything(void *number) {
  fixture_seed((uintptr_t)number);
  pthread_barrier_wait(&barrier);
  for (int round = 0; round < ROUNDS; round++) {
    graft_arena arena;
    graft_arena_init(&arena);
    add_across_streams(&arena);
    graft_arena_release(&arena);
    disturb(round % 2);
  }
  return NULL;
}

static uint64_t no_tag(void) { return 0; }

static void shares_devices_between_threads(void) {
  const char *const options[] = {"pooled=1", "pooled=0,delay_us=20"};
  for (size_t i = 0; i < GRAFT_COUNT_OF(options); i++) {
    start_sim(options[i]);
    bool was_checked; /* The second run has the checker and the timeline on too. */
    EXPECT_OK(graft_races_enable(fixture.backend, i, &was_checked));
    if (i) graft_timeline_start(fixture.backend, no_tag);
    run_threads(do_everything);
    GRAFT_EXPECT(fixture_route_count("aten::add.Tensor", GRAFT_ROUTE_KERNEL) ==
                 THREAD_COUNT * ROUNDS);
    for (int device = 0; device < 2; device++) {
      EXPECT_OK(graft_allocator_empty_cache(fixture.devices[device]));
      for (graft_gauge gauge = 0; gauge < GRAFT_GAUGE_COUNT; gauge++)
        GRAFT_EXPECT(!fixture_gauge(device, gauge));
    }
    fixture_stop();
  }
}

static graft_buffer *matrix;

/* An upload to a column rewrites the whole matrix, and a copy on the device is a strided kernel. */
static void *write_a_column(void *number) {
  uintptr_t index = (uintptr_t)number;
  graft_stream *stream = fixture_stream(0, (int64_t)index % 3);
  graft_view column =
      view_on_device(view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(ROWS), DIMS(THREAD_COUNT)), stream,
                     matrix, index * sizeof(float));
  graft_view repeated = view_make(GRAFT_DTYPE_FLOAT32, 1, DIMS(ROWS), DIMS(0));
  for (size_t round = 0; round < ROUNDS / 2; round++) {
    float value = (float)(round * THREAD_COUNT + index);
    graft_view src = view_on_host(repeated, &value);
    if ((index + round) % 2)
      src = view_on_device(repeated, stream, fixture_upload(stream, &value, sizeof value), 0);
    pthread_barrier_wait(&barrier);
    EXPECT_OK(graft_copy(&column, &src, true));
    graft_buffer_release(src.buffer);
    pthread_barrier_wait(&barrier);
    if (index) continue;
    float found[ROWS * THREAD_COUNT];
    EXPECT_OK(graft_device_synchronize(fixture.devices[0]));
    fixture_download(stream, matrix, found);
    for (size_t i = 0; i < GRAFT_COUNT_OF(found); i++)
      GRAFT_EXPECT(found[i] == (float)(round * THREAD_COUNT + i % THREAD_COUNT));
  }
  return NULL;
}

static void keeps_the_writes_of_threads_to_different_columns(void) {
  start_sim("delay_us=20");
  matrix = fixture_allocate(fixture.streams[0], ROWS * THREAD_COUNT * sizeof(float));
  run_threads(write_a_column);
  graft_buffer_release(matrix);
  fixture_stop();
}

static graft_view shared_results[THREAD_COUNT];

/* The upload of each odd thread fails. */
static void *fail_or_not(void *number) {
  const uintptr_t index = (uintptr_t)number;
  const graft_code code = index % 2 ? GRAFT_CODE_FAILED : GRAFT_CODE_OK;
  for (int round = 0; round < ROUNDS / 4; round++) {
    float value = 1;
    const graft_view layout = view_make(GRAFT_DTYPE_FLOAT32, 0, NULL, NULL);
    const graft_view host = view_on_host(layout, &value);
    graft_view *result = &shared_results[index];
    *result = allocate_like(layout, fixture.streams[0]);
    const graft_operand_span span = graft_operand_span_of(result, GRAFT_ACCESS_WRITE);
    graft_work work = {.stream = result->stream, .operands = &span, .operand_count = 1};
    EXPECT_OK(graft_work_begin(&work));
    EXPECT_OK(graft_copy(result, &host, true));
    if (code)
      graft_failures_fail_work(graft_failures_current_work(), graft_status_make(code, "bad"));
    graft_work_end(&work, &span, 1);
    pthread_barrier_wait(&barrier);
    /* The lower half has yet to wait for its own work, and the upper half reads its results. */
    if (index >= THREAD_COUNT / 2) {
      EXPECT_STATUS(graft_stream_synchronize(result->stream), code, "");
      EXPECT_STATUS(graft_copy(&host, result - THREAD_COUNT / 2, false), code, "");
    }
    pthread_barrier_wait(&barrier);
    if (index < THREAD_COUNT / 2) EXPECT_STATUS(graft_copy(&host, result, false), code, "");
    EXPECT_OK(graft_stream_synchronize(result->stream));
    graft_buffer_release(result->buffer);
  }
  return NULL;
}

static void raises_a_failure_to_its_thread_and_to_readers_of_its_result(void) {
  start_sim("");
  run_threads(fail_or_not);
  fixture_stop();
}

static atomic_bool is_checking;

static void fail_slowly(graft_deferred *check) {
  is_checking = true;
  usleep(20000);
  graft_failures_add_unowned(fixture.devices[0],
                             graft_status_make(GRAFT_CODE_INVALID, "a bad index"));
}

static void *poll_until_checking(void *unused) {
  while (!is_checking) graft_deferred_poll(fixture.devices[0]);
  return NULL;
}

static void a_wait_on_any_device_reports_the_check_that_another_thread_runs(void) {
  start_sim("");
  for (int waited = 0; waited < 2; waited++) {
    graft_deferred check;
    pthread_t poller;
    is_checking = false;
    graft_stream_note_work(fixture.streams[0]);
    graft_deferred_add_check(fixture.streams[0], &check, fail_slowly);
    pthread_create(&poller, NULL, poll_until_checking, NULL);
    while (!is_checking) sched_yield();
    EXPECT_STATUS(graft_stream_synchronize(fixture.streams[waited]), GRAFT_CODE_INVALID,
                  "a bad index");
    pthread_join(poller, NULL);
  }
  fixture_stop();
}

static void note_run(graft_deferred *action) { is_checking = true; }
static void flush_nothing(void) {}

static void a_poll_beside_an_interpreter_waits_for_no_other(void) {
  start_sim("");
  graft_device *device = fixture.devices[0];
  graft_backend_set_interpreter(fixture.backend, &(graft_interpreter){.flush = flush_nothing});
  graft_deferred action;
  is_checking = false;
  graft_stream_note_work(fixture.streams[0]);
  graft_deferred_add(fixture.streams[0], &action, note_run);
  pthread_mutex_lock(&device->polling_mutex);
  graft_deferred_poll(device);
  GRAFT_EXPECT(!is_checking);
  pthread_mutex_unlock(&device->polling_mutex);
  while (!is_checking) graft_deferred_poll(device);
  graft_backend_set_interpreter(fixture.backend, NULL);
  fixture_stop();
}

int main(void) {
  GRAFT_RUN(a_poll_beside_an_interpreter_waits_for_no_other);
  GRAFT_RUN(a_wait_on_any_device_reports_the_check_that_another_thread_runs);
  GRAFT_RUN(raises_a_failure_to_its_thread_and_to_readers_of_its_result);
  GRAFT_RUN(shares_devices_between_threads);
  GRAFT_RUN(keeps_the_writes_of_threads_to_different_columns);
}
