/* No call here reaches another rank: it is refused first, or its group has one rank. */
#include "runtime/collectives/batch.h"

#include "runtime/collectives/state.h"
#include "runtime/device/capture.h"
#include "tests/runtime/support/fixture.h"

static graft_group *group;
static graft_batch batch;
static graft_op *op;
static graft_view one, two;

static void ignore(void *context) {}

static void start(int32_t size) {
  static const graft_transport transport = {.interrupt = ignore};
  fixture_start((mock_config){0});
  const graft_meeting ranks = {sizeof ranks, 0, size, NULL, 60000};
  EXPECT_OK(graft_group_create(fixture.backend, &ranks, true, &transport, NULL, &group));
  EXPECT_OK(graft_op_get(fixture.backend, "c10d::test() -> ()", 0, &op));
  batch = (graft_batch){0};
  one = FIXTURE_FLOATS(1);
  two = FIXTURE_FLOATS(2, 3);
}

static void stop(void) {
  GRAFT_EXPECT(graft_group_close(group, 60000));
  graft_batch_release(&batch);
  graft_group_release(group);
  graft_buffer_release(one.buffer);
  graft_buffer_release(two.buffer);
  fixture_stop();
}

/* The first `input_count` of the views are the inputs. */
#define SUBMIT(verb, peer, input_count, ...)                                \
  submit(GRAFT_VERB_##verb, peer, input_count, (graft_view[]){__VA_ARGS__}, \
         GRAFT_COUNT_OF(((graft_view[]){__VA_ARGS__})))

static graft_status submit(graft_verb verb, int32_t peer, size_t input_count,
                           const graft_view *views, size_t count) {
  const graft_collective collective = {.op = op,
                                       .inputs = views,
                                       .outputs = views + input_count,
                                       .input_count = input_count,
                                       .output_count = count - input_count,
                                       .factor = 1,
                                       .peer = peer,
                                       .timeout_ms = 60000,
                                       .is_awaited = true,
                                       .on_issued = ignore};
  return graft_batch_submit(&batch, group, verb, collective);
}

#define EXPECT_REFUSED(call, text) EXPECT_STATUS(call, GRAFT_CODE_INVALID, text)

static void refuses_lists_and_ranks_that_do_not_fit(void) {
  start(2);
  EXPECT_REFUSED(SUBMIT(ALL_GATHER, 0, 1, one, two), "a list of 2, one for each rank, but got 1");
  EXPECT_REFUSED(SUBMIT(REDUCE_SCATTER, 0, 1, two, one), "a list of 2");
  EXPECT_REFUSED(SUBMIT(ALL_TO_ALL, 0, 2, one, one, two), "a list of 2");
  EXPECT_REFUSED(SUBMIT(ALL_GATHER_EVEN, 0, 1, one, one, two), "must have 1 elements");
  EXPECT_REFUSED(SUBMIT(GATHER, 0, 1, one, one, two), "must have 1 elements");
  EXPECT_REFUSED(SUBMIT(SCATTER, 0, 2, one, one, two), "must have 2 elements");
  EXPECT_REFUSED(SUBMIT(GATHER, 2, 1, one), "no rank 2 in a group of 2");
  EXPECT_REFUSED(SUBMIT(RECEIVE, GRAFT_ANY_PEER, 0, one), "no rank -1");
  EXPECT_REFUSED(SUBMIT(ALL_TO_ALL_FLAT, 0, 1, two, one), "1 rows cannot be divided");

  graft_view elsewhere = two;
  elsewhere.stream = fixture.streams[1];
  EXPECT_REFUSED(SUBMIT(ALL_GATHER_FLAT, 0, 1, one, elsewhere), "on one device");
  EXPECT_OK(graft_capture_begin(one.stream));
  EXPECT_REFUSED(SUBMIT(ALL_REDUCE, 0, 0, one), "cannot be captured");
  EXPECT_OK(graft_capture_end(fixture.backend, false));
  GRAFT_EXPECT(!batch.count);
  stop();
}

static graft_status find_stream(void *context, graft_device *device, graft_stream **out_stream) {
  return graft_stream_get(device, 0, out_stream);
}

static void a_batch_waits_for_each_of_its_requests(void) {
  start(1);
  const graft_view received = FIXTURE_FLOATS(0, 0);
  EXPECT_OK(SUBMIT(SEND, 0, 1, two));
  EXPECT_OK(SUBMIT(RECEIVE, 0, 0, received));
  EXPECT_OK(graft_batch_wait(&batch, 0, find_stream));
  bool is_complete = false;
  EXPECT_OK(graft_batch_query(&batch, &is_complete));
  EXPECT_OK(graft_batch_failure(&batch));
  GRAFT_EXPECT(is_complete && batch.device == fixture.devices[0] && FIXTURE_HOLDS(&received, 2, 3));
  int32_t sender;
  EXPECT_REFUSED(graft_batch_find_sender(&batch, &sender), "only a single receive");
  graft_buffer_release(received.buffer);
  stop();
}

static void a_wait_gives_up_after_its_timeout(void) {
  start(1);
  const graft_collective receive = {
      .op = op, .outputs = &one, .output_count = 1, .timeout_ms = 60000, .on_issued = ignore};
  EXPECT_OK(graft_batch_submit(&batch, group, GRAFT_VERB_RECEIVE, receive));
  EXPECT_STATUS(graft_batch_wait(&batch, 5, find_stream), GRAFT_CODE_FAILED, "a wait of 5 ms");
  GRAFT_EXPECT(!graft_batch_is_issued(&batch));
  stop();
}

int main(void) {
  GRAFT_RUN(refuses_lists_and_ranks_that_do_not_fit);
  GRAFT_RUN(a_batch_waits_for_each_of_its_requests);
  GRAFT_RUN(a_wait_gives_up_after_its_timeout);
}
