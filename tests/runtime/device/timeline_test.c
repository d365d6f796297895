#include "tests/runtime/support/fixture.h"

typedef struct found {
  size_t count;
  graft_activity activities[4];
} found;

static uint64_t next_tag(void) {
  static uint64_t tag;
  return ++tag;
}

static void keep(void *context, const graft_activity *activity) {
  found *all = context;
  GRAFT_EXPECT(all->count < GRAFT_COUNT_OF(all->activities));
  all->activities[all->count++] = *activity;
}

static void records_only_between_start_and_stop(void) {
  const unsigned features[] = {0, MOCK_STREAMS};
  for (size_t i = 0; i < GRAFT_COUNT_OF(features); i++) {
    fixture_start((mock_config){.features = features[i]});
    float value = 1;
    graft_stream *stream = fixture_stream(1, 3);
    graft_buffer_release(fixture_upload(stream, &value, sizeof value));
    graft_timeline_start(fixture.backend, next_tag);
    graft_buffer *buffer = fixture_upload(stream, &value, sizeof value);
    graft_timeline_end(graft_timeline_begin(stream), GRAFT_ROUTE_KERNEL, NULL);
    fixture_download(stream, buffer, &value);
    graft_timeline_stop(fixture.backend);
    fixture_download(stream, buffer, &value);
    graft_buffer_release(buffer);

    found all = {0};
    EXPECT_OK(graft_timeline_collect(fixture.backend, keep, &all));
    EXPECT_OK(graft_timeline_collect(fixture.backend, keep, &all));
    const graft_activity *download = &all.activities[0], *upload = &all.activities[1];
    GRAFT_EXPECT(all.count == 2 && upload->stream == stream && download->tag == upload->tag + 2);
    GRAFT_EXPECT(!strcmp(upload->name, "Memcpy HtoD") && !strcmp(download->name, "Memcpy DtoH"));
    GRAFT_EXPECT(upload->start_nanoseconds < upload->end_nanoseconds);
    GRAFT_EXPECT(upload->start_nanoseconds < download->start_nanoseconds);
    fixture_stop();
  }
}

int main(void) { GRAFT_RUN(records_only_between_start_and_stop); }
