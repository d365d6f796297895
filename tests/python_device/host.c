/* The least of hosts, for test_abi.py. Functions return the line of the check that failed, or 0. */
#include <graft/plugin.h>
#include <pthread.h>
#include <string.h>

#define CHECK(condition) \
  if (!(condition)) return __LINE__

enum { THREAD_COUNT = 4 };

static char failures[GRAFT_CODE_FAILED + 1];
static const graft_plugin *plugin;
static void *device;

static graft_status fail(graft_code code, const char *format, ...) {
  return (graft_status)&failures[code];
}

static void discard(graft_status status) {}

static int round_trip(void) {
  void *stream, *handle;
  char sent[] = "a graft", received[sizeof sent] = "";
  CHECK(!plugin->streams->create(device, false, &stream));
  CHECK(plugin->memory->allocate(device, UINT64_MAX, &handle) ==
        (graft_status)&failures[GRAFT_CODE_OUT_OF_MEMORY]);
  CHECK(!plugin->memory->allocate(device, 64, &handle));
  graft_span span = {handle, 16, sizeof sent, GRAFT_DTYPE_UINT8, GRAFT_ACCESS_WRITE};
  CHECK(!plugin->memory->write(device, stream, &span, sent));
  span.access = GRAFT_ACCESS_READ;
  CHECK(!plugin->memory->read(device, stream, received, &span));
  CHECK(!plugin->streams->synchronize(device, stream));
  CHECK(memcmp(sent, received, sizeof sent) == 0);
  plugin->memory->free(device, handle);
  plugin->streams->release(device, stream);
  return 0;
}

static void *serve(void *out_line) {
  *(int *)out_line = round_trip();
  return NULL;
}

int drive(const graft_plugin *(*entry)(const graft_host *)) {
  static const graft_host host = {sizeof host, GRAFT_ABI_MAJOR, GRAFT_ABI_MINOR, fail, discard};
  static const graft_host future = {sizeof host, GRAFT_ABI_MAJOR + 1};
  plugin = entry(&host);
  CHECK(plugin && plugin == entry(&host) && !entry(&future));
  int32_t count = 0;
  CHECK(!plugin->probe(plugin->context, NULL, 0, &count) && count == 2);

  graft_device_info info = {offsetof(graft_device_info, alignment_bytes), .alignment_bytes = 99};
  CHECK(!plugin->open(plugin->context, 1, &info, &device));
  CHECK(strcmp(info.description, "Threads 1") == 0 && info.alignment_bytes == 99);

  pthread_t threads[THREAD_COUNT];
  int lines[THREAD_COUNT];
  for (int i = 0; i < THREAD_COUNT; i++)
    CHECK(!pthread_create(&threads[i], NULL, serve, &lines[i]));
  for (int i = 0; i < THREAD_COUNT; i++) pthread_join(threads[i], NULL);
  plugin->close(device);
  for (int i = 0; i < THREAD_COUNT; i++)
    if (lines[i]) return lines[i];
  return 0;
}
