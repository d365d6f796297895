/* One rank of a group on `sim`, whose peers are played by the transport and the plugin: to each,
 * they all hold the same values. */
#include "runtime/collectives/group.h"
#include "runtime/device/failures.h"

#include <graft/sim.h>
#include <pthread.h>
#include <unistd.h>

#include "runtime/backend/addon.h"
#include "runtime/base/fault.h"
#include "runtime/collectives/header.h"
#include "runtime/collectives/request.h"
#include "runtime/device/deferred.h"
#include "runtime/device/loader.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/work.h"
#include "tests/runtime/support/fixture.h"

enum { RANKS = 2, THREADS = 4, ROUNDS = 50 };

static struct {
  graft_group *group;
  graft_op *op;
  atomic_int interruptions, aborts, issued, communicators, transported, may_fail;
  atomic_bool is_peer_slow, is_peer_dead;
  uint64_t peers_extra_bytes;
  float order[4]; /* The first elements of what has been transported. */
  graft_tensor given;
  pthread_t caller;
  graft_status (*all_reduce)(const graft_collective_call *call);
} test;

static graft_status block_until(const atomic_int *flag) {
  while (!*flag) usleep(200);
  return graft_status_make(GRAFT_CODE_FAILED, "given up");
}

static graft_status transport_run(void *context, graft_pattern pattern,
                                  const graft_collective_call *call, int64_t timeout_ms) {
  return graft_status_make(GRAFT_CODE_FAILED, "data this small should go with its header");
}

static graft_status exchange(void *context, const graft_message *sent, graft_message *received,
                             int32_t tag, int64_t timeout_ms) {
  if (!sent) return block_until(&test.interruptions);
  while (test.is_peer_slow) usleep(200);
  memcpy(received->bytes, sent->bytes, sent->size_bytes);
  ((graft_header *)received->bytes)->size_bytes += test.peers_extra_bytes;
  return NULL;
}

static graft_status combine(const graft_tensor *total, void *other, graft_reduction reduction) {
  const int index = test.transported++;
  if (index < (int)GRAFT_COUNT_OF(test.order)) test.order[index] = *(float *)other;
  for (int64_t i = 0; i < total->element_count; i++)
    ((float *)total->address)[i] += ((float *)other)[i];
  return NULL;
}

static void interrupt(void *context) { test.interruptions++; }

static graft_status scale(const graft_view *view, double factor, int64_t divisor) {
  float values[8];
  GRAFT_EXPECT(view->tensor.element_count <= (int64_t)GRAFT_COUNT_OF(values));
  const graft_view host = view->stream ? view_on_host(*view, values) : *view;
  if (view->stream) GRAFT_TRY(graft_copy_for_op(&host, view));
  float *numbers = host.tensor.address;
  for (int64_t i = 0; i < view->tensor.element_count; i++)
    numbers[i] *= (float)(factor / (double)divisor);
  return view->stream ? graft_copy_for_op(view, &host) : NULL;
}

static const graft_transport transport = {transport_run, exchange, combine, interrupt, scale};

static graft_status connect_ranks(void *device, const graft_meeting *ranks, void **out) {
  test.communicators++;
  return NULL;
}

static void disconnect(void *communicator) { test.communicators--; }
static void abort_work(void *communicator) { test.aborts++; }
static graft_status decline(const graft_collective_call *call) { return GRAFT_DECLINED; }
static graft_status hang(const graft_collective_call *call) { return block_until(&test.aborts); }

static void await_abort(void *unused) { graft_status_free(block_until(&test.aborts)); }

/* Integers are the ranks' headers. */
static graft_status all_reduce(const graft_collective_call *call) {
  if (call->dst->dtype != GRAFT_DTYPE_INT32) return test.all_reduce(call);
  const graft_tables *tables = &fixture.backend->tables;
  if (test.is_peer_dead) {
    graft_sim_queue *queue = tables->streams.native_handle(call->device, call->stream);
    GRAFT_EXPECT(queue->submit(queue, await_abort, NULL));
    return NULL;
  }
  graft_span span = {call->dst->handle, call->dst->offset_bytes, sizeof(graft_header),
                     GRAFT_DTYPE_INT32, GRAFT_ACCESS_READ};
  graft_header header;
  GRAFT_TRY(tables->memory.read(call->device, call->stream, &header, &span));
  GRAFT_TRY(tables->streams.synchronize(call->device, call->stream));
  header.size_bytes += test.peers_extra_bytes;
  span.offset_bytes += sizeof header;
  span.access = GRAFT_ACCESS_WRITE;
  GRAFT_TRY(tables->memory.write(call->device, call->stream, &span, &header));
  return tables->streams.synchronize(call->device, call->stream);
}

static graft_status add_collectives(const graft_host *host) {
  static const graft_collective_ops ops = {sizeof ops, NULL,       connect_ranks,
                                           disconnect, abort_work, .all_reduce = all_reduce};
  return host->add_collectives("sim", &ops);
}

static graft_status create(void) {
  const graft_meeting ranks = {sizeof ranks, 0, RANKS, NULL, 60000};
  return graft_group_create(fixture.backend, &ranks, true, &transport, NULL, &test.group);
}

static void start(graft_status (*plugins_all_reduce)(const graft_collective_call *call)) {
  void (*entry)(void);
  EXPECT_OK(graft_loader_open(SIM_LIBRARY, "graft_plugin_entry", &entry));
  fixture_start_plugin((graft_plugin_entry_function)entry, "");
  memset(&test, 0, sizeof test);
  test.all_reduce = plugins_all_reduce;
  EXPECT_OK(graft_op_get(fixture.backend, "c10d::test() -> ()", 0, &test.op));
  if (plugins_all_reduce) EXPECT_OK(graft_addon_start(fixture.backend, add_collectives, "test", 1));
  EXPECT_OK(create());
}

static void close_group(void) {
  GRAFT_EXPECT(graft_group_close(test.group, 60000) && !test.communicators);
  graft_group_release(test.group);
}

static void count_issue(void *count) { ++*(atomic_int *)count; }

static graft_collective summing(const graft_view *view) {
  return (graft_collective){
      GRAFT_ALL_REDUCE, test.op, view, view, 1, 1, view->stream, .factor = 1, .timeout_ms = 60000};
}

static graft_status run(graft_collective collective) {
  atomic_int is_issued = 0;
  collective.on_issued = count_issue;
  collective.context = &is_issued;
  graft_request *request;
  GRAFT_TRY(graft_group_submit(test.group, &collective, &request));
  graft_status status = graft_request_await(request, 0);
  if (!status) status = graft_event_block(request->end, collective.stream);
  while (!is_issued) sched_yield();
  graft_request_release(request);
  return status;
}

static void test_a_declined_call_is_scaled_only_once(void) {
  start(decline);
  const graft_view data = FIXTURE_FLOATS(1, 2, 3);
  graft_collective collective = summing(&data);
  collective.factor = 10;
  EXPECT_OK(run(collective));
  GRAFT_EXPECT(FIXTURE_HOLDS(&data, 20, 40, 60) && test.communicators == 1);
  GRAFT_EXPECT(fixture_route_count("c10d::test", GRAFT_ROUTE_BORROWED) == 1);
  graft_buffer_release(data.buffer);
  close_group();
  fixture_stop();
}

static void test_a_call_that_hangs_is_aborted(void) {
  start(hang);
  const graft_view data = FIXTURE_FLOATS(1);
  graft_collective collective = summing(&data);
  collective.timeout_ms = 20;
  EXPECT_STATUS(run(collective), GRAFT_CODE_FAILED, "c10d::test timed out after 20 ms");
  EXPECT_STATUS(run(summing(&data)), GRAFT_CODE_FAILED, "out of use");
  GRAFT_EXPECT(test.aborts == 1 && !test.transported);
  graft_buffer_release(data.buffer);
  close_group();
  fixture_stop();
}

static void test_a_receive_holds_up_neither_collectives_nor_closing(void) {
  start(NULL);
  const graft_view data = FIXTURE_FLOATS(1), inbox = FIXTURE_FLOATS(0);
  graft_collective receive = summing(&inbox);
  receive.pattern = GRAFT_RECEIVE;
  receive.input_count = 0;
  receive.peer = 1;
  receive.on_issued = count_issue;
  receive.context = &test.issued;
  graft_request *request;
  EXPECT_OK(graft_group_submit(test.group, &receive, &request));
  EXPECT_OK(run(summing(&data)));
  EXPECT_DECLINED(graft_request_await(request, 1));
  close_group();
  EXPECT_STATUS(graft_request_await(request, 0), GRAFT_CODE_FAILED, "destroyed");
  GRAFT_EXPECT(test.issued == 1 && FIXTURE_HOLDS(&data, 2));
  graft_request_release(request);
  graft_buffer_release(data.buffer);
  graft_buffer_release(inbox.buffer);
  fixture_stop();
}

static void test_a_failure_elsewhere_is_left_to_the_program(void) {
  start(NULL);
  const graft_view data = FIXTURE_FLOATS(1);
  graft_failures_add_unowned(fixture.devices[1], graft_status_make(GRAFT_CODE_FAILED, "not ours"));
  EXPECT_OK(run(summing(&data)));
  EXPECT_STATUS(graft_device_synchronize(fixture.devices[0]), GRAFT_CODE_FAILED, "not ours");
  GRAFT_EXPECT(FIXTURE_HOLDS(&data, 2));
  graft_buffer_release(data.buffer);
  close_group();
  fixture_stop();
}

static graft_status describe_call(const graft_collective_call *call) {
  test.given = *call->dst;
  test.caller = pthread_self();
  return NULL;
}

/* The aborted exchange leaves the peer's header zero, which is no sign that the ranks differ. */
static void test_a_queued_call_that_hangs_is_a_timeout(void) {
  start(describe_call);
  const graft_view data = FIXTURE_FLOATS(1);
  EXPECT_OK(run(summing(&data)));
  EXPECT_OK(graft_device_synchronize(fixture.devices[0]));
  test.is_peer_dead = true;
  graft_collective collective = summing(&data);
  collective.timeout_ms = 200;
  graft_status status = run(collective);
  status = graft_status_first(status, graft_device_synchronize(fixture.devices[0]));
  EXPECT_STATUS(status, GRAFT_CODE_FAILED, "timed out after 200 ms");
  graft_buffer_release(data.buffer);
  close_group();
  fixture_stop();
}

static void test_a_plugin_writes_in_place_only_to_a_whole_buffer(void) {
  start(describe_call);
  const graft_view whole = FIXTURE_FLOATS(1, 2);
  graft_view part = whole;
  part.tensor.sizes = &(int64_t){part.tensor.element_count = 1};
  EXPECT_OK(run(summing(&whole)));
  GRAFT_EXPECT(test.given.handle == whole.tensor.handle);
  EXPECT_OK(run(summing(&part)));
  GRAFT_EXPECT(test.given.handle != whole.tensor.handle && FIXTURE_HOLDS(&whole, 1, 2));
  graft_buffer_release(whole.buffer);
  close_group();
  fixture_stop();
}

static void test_a_plugin_that_copies_through_the_host_is_called_from_another_thread(void) {
  start(describe_call);
  const graft_view data = FIXTURE_FLOATS(1);
  fixture.backend->tables.plugin.flags |= GRAFT_PLUGIN_FAILURES_LOSE_DEVICE;
  EXPECT_OK(run(summing(&data))); /* It connects, which may wait. */
  EXPECT_OK(run(summing(&data)));
  GRAFT_EXPECT(pthread_equal(test.caller, pthread_self()));
  fixture.backend->tables.memory.copy = NULL;
  EXPECT_OK(run(summing(&data)));
  GRAFT_EXPECT(!pthread_equal(test.caller, pthread_self()));
  graft_buffer_release(data.buffer);
  close_group();
  fixture_stop();
}

static graft_status note_dtype(const graft_collective_call *call) {
  test.given = *call->dst;
  return graft_status_make(GRAFT_CODE_FAILED, "seen");
}

static void test_the_sum_behind_a_float8_average_is_wider(void) {
  start(note_dtype);
  graft_view data = FIXTURE_FLOATS(0);
  data.tensor.dtype = GRAFT_DTYPE_FLOAT8_E4M3FN;
  data.tensor.element_size_bytes = 1;
  graft_collective collective = summing(&data);
  collective.is_average = true;
  EXPECT_STATUS(run(collective), GRAFT_CODE_FAILED, "seen");
  GRAFT_EXPECT(test.given.dtype == GRAFT_DTYPE_FLOAT32);
  graft_buffer_release(data.buffer);
  close_group();
  fixture_stop();
}

static graft_status refuse(const graft_collective_call *call) {
  return graft_status_make(GRAFT_CODE_FAILED, "refusal %d", ++test.issued);
}

static void test_a_wait_hides_no_failure_of_another_group(void) {
  start(refuse);
  const graft_view data = FIXTURE_FLOATS(1);
  atomic_int is_issued = 0;
  graft_collective unawaited = summing(&data);
  unawaited.on_issued = count_issue;
  unawaited.context = &is_issued;
  graft_request *request;
  EXPECT_OK(graft_group_submit(test.group, &unawaited, &request));
  while (!is_issued) sched_yield();
  graft_group *first = test.group;
  EXPECT_OK(create());
  EXPECT_STATUS(run(summing(&data)), GRAFT_CODE_FAILED, "refusal 2");
  EXPECT_STATUS(graft_requests_await_all(fixture.devices[0]), GRAFT_CODE_FAILED, "refusal 1");
  graft_request_release(request);
  graft_buffer_release(data.buffer);
  GRAFT_EXPECT(graft_group_close(first, 60000));
  graft_group_release(first);
  close_group();
  fixture_stop();
}

static graft_status fail_later(const graft_collective_call *call) {
  graft_failures_fail_work(graft_failures_current_work(),
                           graft_status_make(GRAFT_CODE_FAILED, "link down"));
  return NULL;
}

static void test_a_failure_of_what_the_groups_thread_queued_reaches_the_program(void) {
  start(fail_later);
  const graft_view data = FIXTURE_FLOATS(1);
  EXPECT_OK(run(summing(&data))); /* It connects, and so is on that thread. */
  EXPECT_STATUS(graft_stream_drain(fixture.streams[0]), GRAFT_CODE_FAILED, "link down");
  graft_buffer_release(data.buffer);
  close_group();
  fixture_stop();
}

static graft_status fail_when_let(char *const data[], const void *arguments) {
  return block_until(&test.may_fail);
}

/* Queues a kernel of the plugin's that writes to the view, and fails once `may_fail` is set. */
static void queue_failing_kernel(const graft_view *view) {
  const graft_plugin *plugin = &fixture.backend->tables.plugin;
  const graft_sim_launcher *sim = plugin->extension(plugin->context, GRAFT_SIM_LAUNCHER);
  const graft_operand_span span = graft_operand_span_of(view, GRAFT_ACCESS_WRITE);
  graft_work work = {view->stream, &span, 1, .rewrites = false};
  EXPECT_OK(graft_work_begin(&work));
  const graft_call call = {sizeof call, view->stream->device->impl, view->stream->impl,
                           .name = "a kernel"};
  EXPECT_OK(sim->launch(&call, fail_when_let, NULL, 0, "", 0));
  graft_stream_note_work(view->stream);
  graft_work_end(&work, &span, 1);
}

static graft_request *submit(graft_collective collective) {
  collective.on_issued = count_issue;
  collective.context = &test.issued;
  graft_request *request;
  EXPECT_OK(graft_group_submit(test.group, &collective, &request));
  return request;
}

static void test_a_plugin_is_not_given_the_result_of_a_kernel_that_fails_later(void) {
  start(describe_call);
  const graft_view data = FIXTURE_FLOATS(1);
  EXPECT_OK(run(summing(&data)));
  test.given = (graft_tensor){0};
  queue_failing_kernel(&data);
  graft_request *request = submit(summing(&data)); /* It does not wait for the kernel. */
  test.may_fail = 1;
  EXPECT_STATUS(graft_request_await(request, 0), GRAFT_CODE_FAILED, "given up");
  GRAFT_EXPECT(!test.given.element_count && test.aborts == 1);
  close_group();
  graft_request_release(request);
  graft_buffer_release(data.buffer);
  fixture_stop();
}

static void test_a_failure_that_the_program_has_seen_still_stops_a_waiting_collective(void) {
  start(NULL);
  const graft_view good = FIXTURE_FLOATS(1), bad = FIXTURE_FLOATS(2);
  test.is_peer_slow = true;
  graft_request *first = submit(summing(&good));
  queue_failing_kernel(&bad);
  graft_request *second = submit(summing(&bad));
  test.may_fail = 1;
  EXPECT_STATUS(graft_stream_drain(bad.stream), GRAFT_CODE_FAILED, "given up");
  test.is_peer_slow = false;
  EXPECT_OK(graft_request_await(first, 0));
  EXPECT_STATUS(graft_request_await(second, 0), GRAFT_CODE_FAILED, "given up");
  GRAFT_EXPECT(test.transported == 1);
  close_group();
  graft_request_release(first);
  graft_request_release(second);
  graft_buffer_release(good.buffer);
  graft_buffer_release(bad.buffer);
  fixture_stop();
}

static graft_status queue_failing_copy(void *device, void *stream, const graft_span *dst,
                                       const graft_span *src) {
  const graft_plugin *plugin = &fixture.backend->tables.plugin;
  const graft_sim_launcher *sim = plugin->extension(plugin->context, GRAFT_SIM_LAUNCHER);
  const graft_call call = {sizeof call, device, stream, .name = "a copy"};
  return sim->launch(&call, fail_when_let, NULL, 0, "", 0);
}

static void test_a_plugin_is_not_given_an_input_that_could_not_be_packed(void) {
  start(describe_call);
  const graft_view whole = FIXTURE_FLOATS(1, 2);
  graft_view part = whole;
  part.tensor.sizes = &(int64_t){part.tensor.element_count = 1};
  fixture.backend->tables.memory.copy = queue_failing_copy;
  test.may_fail = 1;
  EXPECT_STATUS(run(summing(&part)), GRAFT_CODE_FAILED, "given up");
  GRAFT_EXPECT(!test.given.element_count);
  graft_buffer_release(whole.buffer);
  close_group();
  fixture_stop();
}

static void test_sizes_that_differ_are_an_error(void) {
  for (int has_plugin = 0; has_plugin < 2; has_plugin++) {
    start(has_plugin ? describe_call : NULL);
    test.peers_extra_bytes = 4;
    const graft_view data = FIXTURE_FLOATS(1, 2);
    graft_status status = run(summing(&data));
    if (has_plugin) {
      EXPECT_OK(status); /* It is only queued. */
      status = graft_stream_synchronize(fixture.streams[0]);
    }
    EXPECT_STATUS(status, GRAFT_CODE_FAILED, "rank 0 gives 8 bytes, and rank 1 gives 12");
    graft_buffer_release(data.buffer);
    close_group();
    fixture_stop();
  }
}

typedef struct chained {
  graft_callback *callback;
  const graft_view *data;
  atomic_int is_done;
} chained;

static void sum_in_callback(void *context) {
  chained *chain = context;
  graft_callback_enter(chain->callback);
  EXPECT_OK(run(summing(chain->data)));
  graft_callback_leave(chain->callback);
  chain->is_done = 1;
}

static void test_a_callback_keeps_the_place_where_it_was_attached(void) {
  for (int place = 1; place <= 3; place++) {
    start(NULL);
    graft_view data[4];
    for (int i = 0; i < 4; i++) data[i] = FIXTURE_FLOATS((float)i);
    chained chain = {.data = &data[place]};
    graft_request *requests[4] = {0};
    test.is_peer_slow = true;
    for (int i = 0; i < 4; i++) {
      graft_collective collective = summing(&data[i]);
      collective.on_issued = i ? count_issue : sum_in_callback;
      collective.context = i ? (void *)&test.issued : &chain;
      EXPECT_OK(i == place ? graft_callback_create(1, &chain.callback)
                           : graft_group_submit(test.group, &collective, &requests[i]));
    }
    test.is_peer_slow = false;
    close_group();
    GRAFT_EXPECT(chain.is_done && test.issued == 2);
    for (int i = 0; i < 4; i++) {
      GRAFT_EXPECT(test.order[i] == (float)i);
      graft_request_release(requests[i]);
      graft_buffer_release(data[i].buffer);
    }
    graft_callback_release(chain.callback);
    fixture_stop();
  }
}

static void *double_often(void *data) {
  for (int round = 0; round < ROUNDS; round++) {
    graft_collective collective = summing(data);
    collective.is_awaited = round % 2;
    collective.is_average = round > 2;
    EXPECT_OK(run(collective));
  }
  return NULL;
}

static void test_threads_share_a_group(void) {
  start(decline);
  graft_view data[THREADS];
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) data[i] = FIXTURE_FLOATS((float)i);
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, double_often, &data[i]);
  for (int i = 0; i < THREADS; i++) {
    pthread_join(threads[i], NULL);
    GRAFT_EXPECT(FIXTURE_HOLDS(&data[i], 8 * i));
    graft_buffer_release(data[i].buffer);
  }
  close_group();
  fixture_stop();
}

static void test_each_fault_is_an_error_and_never_a_wrong_sum(void) {
  bool has_fired = true;
  for (uint64_t nth = 1; has_fired; nth++) {
    start(decline);
    close_group();
    const graft_view data = FIXTURE_FLOATS(1, 2);
    graft_collective collective = summing(&data);
    collective.factor = 3;
    collective.is_awaited = nth % 2;
    graft_fault_arm(nth, false);
    graft_status status = create();
    if (!status) status = run(collective);
    has_fired = graft_fault_disarm();
    if (test.group) close_group();
    status = graft_status_first(status, graft_device_synchronize(fixture.devices[0]));
    GRAFT_EXPECT(status ? has_fired : FIXTURE_HOLDS(&data, 6, 12));
    graft_status_free(status);
    graft_buffer_release(data.buffer);
    fixture_stop();
  }
}

int main(void) {
  GRAFT_RUN(test_a_declined_call_is_scaled_only_once);
  GRAFT_RUN(test_a_call_that_hangs_is_aborted);
  GRAFT_RUN(test_a_queued_call_that_hangs_is_a_timeout);
  GRAFT_RUN(test_a_receive_holds_up_neither_collectives_nor_closing);
  GRAFT_RUN(test_a_failure_elsewhere_is_left_to_the_program);
  GRAFT_RUN(test_a_plugin_writes_in_place_only_to_a_whole_buffer);
  GRAFT_RUN(test_a_plugin_that_copies_through_the_host_is_called_from_another_thread);
  GRAFT_RUN(test_the_sum_behind_a_float8_average_is_wider);
  GRAFT_RUN(test_a_wait_hides_no_failure_of_another_group);
  GRAFT_RUN(test_a_failure_of_what_the_groups_thread_queued_reaches_the_program);
  GRAFT_RUN(test_a_plugin_is_not_given_the_result_of_a_kernel_that_fails_later);
  GRAFT_RUN(test_a_failure_that_the_program_has_seen_still_stops_a_waiting_collective);
  GRAFT_RUN(test_a_plugin_is_not_given_an_input_that_could_not_be_packed);
  GRAFT_RUN(test_sizes_that_differ_are_an_error);
  GRAFT_RUN(test_a_callback_keeps_the_place_where_it_was_attached);
  GRAFT_RUN(test_threads_share_a_group);
  GRAFT_RUN(test_each_fault_is_an_error_and_never_a_wrong_sum);
  return 0;
}
