#include "tests/runtime/support/fixture.h"

enum { STREAMS = 3, ELEMENTS = 4, STEPS = 40 };

static void set_checked(bool enable) {
  bool was_enabled;
  EXPECT_OK(graft_races_enable(fixture.backend, enable, &was_enabled));
  GRAFT_EXPECT(was_enabled != enable);
}

static graft_status touch(graft_buffer *buffer, int64_t stream, uint64_t first, int64_t count,
                          bool writes) {
  graft_view view = view_on_device(view_make(GRAFT_DTYPE_UINT8, 1, &count, DIMS(1)),
                                   fixture_stream(0, stream), buffer, first);
  return graft_races_note_use(&view, writes ? GRAFT_ACCESS_WRITE : GRAFT_ACCESS_READ,
                              writes ? "store" : "load");
}

/* The model keeps every use, and for each stream the set of those that it comes after. */
typedef struct model {
  uint64_t follows[STREAMS], finished;
  uint64_t reads[ELEMENTS], writes[ELEMENTS];
} model;

static bool use_at_random(model *known, graft_buffer *buffer, size_t stream, uint64_t use) {
  uint64_t first = fixture_below(ELEMENTS), count = 1 + fixture_below(ELEMENTS - first),
           conflicts = 0;
  bool writes = fixture_one_in(3);
  for (uint64_t i = first; i < first + count; i++)
    conflicts |= known->writes[i] | (writes ? known->reads[i] : 0);
  bool races = conflicts & ~(known->follows[stream] | known->finished);
  EXPECT_STATUS(touch(buffer, (int64_t)stream, first, (int64_t)count, writes),
                races ? GRAFT_CODE_INVALID : GRAFT_CODE_OK, races ? "stream race" : "");
  if (races) return true;
  known->follows[stream] |= use;
  for (uint64_t i = first; i < first + count; i++)
    (writes ? known->writes : known->reads)[i] |= use;
  return false;
}

static void agrees_with_a_model_that_forgets_nothing(void) {
  fixture_seed(2);
  fixture_start((mock_config){.features = MOCK_STREAMS});
  int race_count = 0;
  for (int round = 0; round < 300; round++) {
    set_checked(true);
    graft_buffer *buffer = fixture_allocate(fixture.streams[0], ELEMENTS);
    model known = {0};
    for (int step = 0; step < STEPS; step++) {
      size_t stream = fixture_below(STREAMS), other = fixture_below(STREAMS);
      if (fixture_one_in(12)) {
        EXPECT_OK(graft_stream_synchronize(fixture_stream(0, (int64_t)stream)));
        known.finished |= known.follows[stream];
      } else if (fixture_one_in(2)) {
        EXPECT_OK(graft_stream_follow(fixture_stream(0, (int64_t)stream),
                                      fixture_stream(0, (int64_t)other)));
        known.follows[stream] |= known.follows[other];
      } else {
        EXPECT_OK(
            graft_device_drain(fixture.devices[0])); /* The runtime's own waits give no order. */
        race_count += use_at_random(&known, buffer, stream, UINT64_C(1) << step);
      }
    }
    graft_buffer_release(buffer);
    set_checked(false);
  }
  GRAFT_EXPECT(race_count > 300 && race_count < 3000);
  fixture_stop();
}

static graft_status reuse(bool records_stream) {
  graft_buffer *buffer = NULL;
  GRAFT_TRY(graft_buffer_allocate(fixture.streams[0], ELEMENTS, &buffer));
  graft_status status = touch(buffer, 1, 0, 1, false);
  if (!status && records_stream) status = graft_buffer_record_stream(buffer, fixture_stream(0, 1));
  graft_buffer_release(buffer);
  if (status) return status;
  GRAFT_TRY(graft_buffer_allocate(fixture.streams[0], ELEMENTS, &buffer));
  status = touch(buffer, 0, 0, 1, true);
  graft_buffer_release(buffer);
  return status;
}

static void finds_reuse_whether_or_not_memory_is_pooled(void) {
  const unsigned features[] = {0, MOCK_STREAMS, MOCK_STREAMS | MOCK_UNPOOLED};
  for (size_t i = 0; i < GRAFT_COUNT_OF(features); i++) {
    fixture_start((mock_config){.features = features[i]});
    set_checked(true);
    EXPECT_OK(reuse(true));
    EXPECT_OK(graft_device_synchronize(fixture.devices[0]));
    EXPECT_STATUS(reuse(false), GRAFT_CODE_INVALID,
                  "store on stream 0 of mock:0 writes memory that load on stream 1");
    fixture_stop();
  }
}

static void survives_each_fault(void) {
  uint64_t nth = 1;
  for (bool fired = true, was_enabled; fired; nth++) {
    fixture_start((mock_config){0});
    fixture_stream(0, 1);
    graft_fault_arm(nth, true);
    graft_status status = graft_races_enable(fixture.backend, true, &was_enabled);
    if (!status) status = graft_stream_follow(fixture.streams[0], fixture_stream(0, 1));
    if (!status) status = reuse(true);
    fired = graft_fault_disarm();
    GRAFT_EXPECT(fired == (status != NULL));
    graft_status_free(status);
    fixture_stop();
  }
  GRAFT_EXPECT(nth > 10);
}

int main(void) {
  GRAFT_RUN(agrees_with_a_model_that_forgets_nothing);
  GRAFT_RUN(finds_reuse_whether_or_not_memory_is_pooled);
  GRAFT_RUN(survives_each_fault);
}
