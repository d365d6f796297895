#include "alarm.h"

#include "../objects.h"
#include "../stream.h"

typedef struct watch {
  graft_deferred deferred;
  graft_device *device;
  const char *op;
  uint64_t token, found;
  char complaint[];
} watch;

/* Stale data is as likely to look like one of these as to be any other 64 bits. */
uint64_t graft_alarm_token(void) {
  static atomic_uint_fast64_t next = UINT64_C(0xA1A2B3C5D8E13F21);
  return next += UINT64_C(0x9E3779B97F4A7C15);
}

static void inspect(graft_deferred *deferred) {
  watch *done = GRAFT_CONTAINER_OF(deferred, watch, deferred);
  if (done->found == done->token)
    graft_deferred_keep_failure(
        done->device, graft_status_make(GRAFT_CODE_INVALID, "%s: %s", done->op, done->complaint));
  free(done);
}

graft_status graft_alarm_watch(graft_stream *stream, const graft_tensor *word, uint64_t token,
                               const char *op, const char *complaint) {
  graft_device *device = stream->device;
  size_t complaint_bytes = strlen(complaint) + 1;
  watch *pending = graft_heap_zeroed(sizeof *pending + complaint_bytes);
  if (!pending) return graft_status_no_memory();
  *pending = (watch){.device = device, .op = op, .token = token};
  memcpy(pending->complaint, complaint, complaint_bytes);
  const graft_span span = {word->handle, word->offset_bytes, sizeof token, GRAFT_DTYPE_UINT64,
                           GRAFT_ACCESS_READ};
  graft_status status = GRAFT_PLUGIN_CALL(
      device->backend->tables.memory.read(device->impl, stream->impl, &pending->found, &span));
  if (!status && graft_device_is_async(device)) {
    graft_stream_note_work(stream);
    graft_deferred_add(stream, &pending->deferred, inspect);
    return NULL;
  }
  if (!status && pending->found == token)
    status = graft_status_make(GRAFT_CODE_INVALID, "%s", complaint);
  free(pending);
  return status;
}
