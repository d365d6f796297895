/* Drives a plugin from threads of its own under the host of graft-contract, for test_abi.py.
 * Functions return the line of the check that failed, or 0. */
#include <pthread.h>
#include <string.h>

#include "contract/fixture/services.h"

#define CHECK(condition) \
  if (!(condition)) return __LINE__

enum { THREAD_COUNT = 4 };

static const graft_plugin *plugin;
static void *device;

static int round_trip(void) {
  void *stream, *handle;
  char sent[] = "a graft", received[sizeof sent] = "";
  CHECK(!plugin->streams->create(device, false, &stream));
  graft_status status = plugin->memory->allocate(device, UINT64_MAX, &handle);
  CHECK(graft_status_code(status) == GRAFT_CODE_OUT_OF_MEMORY);
  services_host.discard(status);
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

GRAFT_EXPORT int drive(const graft_plugin *(*entry)(const graft_host *)) {
  graft_host future = services_host;
  future.abi_major++;
  plugin = entry(&services_host);
  CHECK(plugin && plugin == entry(&services_host) && !entry(&future));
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
  CHECK(!services_misuse());
  return 0;
}
