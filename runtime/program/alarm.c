#include "alarm.h"

#include "../failures.h"
#include "../objects.h"
#include "../stream.h"

typedef struct watch {
  graft_deferred deferred;
  graft_device *device;
  graft_work_id work;
  const char *op;
  uint64_t token, found;
  size_t size_bytes;
  char complaints[];
} watch;

/* Stale data is as likely to look like one of these as to be any other 64 bits. */
uint64_t graft_alarm_token(void) {
  static atomic_uint_fast64_t next = UINT64_C(0xA1A2B3C5D8E13F21);
  return next += UINT64_C(0x9E3779B97F4A7C15);
}

void graft_complaints_write(FILE *texts, const char *origin, const char *complaint) {
  if (origin) fprintf(texts, "%s: ", origin);
  fwrite(complaint, 1, strlen(complaint) + 1, texts);
}

static const char *complaint_of(const watch *done) {
  uint64_t number = done->found - done->token;
  for (size_t at = 0; number < done->size_bytes && at < done->size_bytes; number--) {
    if (!number) return done->complaints + at;
    at += strlen(done->complaints + at) + 1;
  }
  return NULL;
}

static void inspect(graft_deferred *deferred) {
  watch *done = GRAFT_CONTAINER_OF(deferred, watch, deferred);
  const char *complaint = complaint_of(done);
  if (complaint)
    graft_failures_fail_work(done->work,
                             graft_status_make(GRAFT_CODE_INVALID, "%s: %s: %s", done->device->name,
                                               done->op, complaint));
  free(done);
}

graft_status graft_alarm_watch(graft_stream *stream, const graft_tensor *word, uint64_t token,
                               const char *op, const graft_complaints *complaints) {
  graft_device *device = stream->device;
  watch *pending = graft_heap_zeroed(sizeof *pending + complaints->size_bytes);
  if (!pending) return graft_status_no_memory();
  *pending =
      (watch){.device = device, .op = op, .token = token, .size_bytes = complaints->size_bytes};
  memcpy(pending->complaints, complaints->texts, complaints->size_bytes);
  const graft_span span = {word->handle, word->offset_bytes, sizeof token, GRAFT_DTYPE_UINT64,
                           GRAFT_ACCESS_READ};
  graft_status status = GRAFT_PLUGIN_CALL(
      device->backend->tables.memory.read(device->impl, stream->impl, &pending->found, &span));
  if (!status && graft_device_is_async(device)) {
    graft_stream_note_work(stream);
    pending->work = graft_failures_current_work();
    graft_deferred_add_check(stream, &pending->deferred, inspect);
    /* So that no wait which may have missed the check counts as having checked this work. */
    graft_stream_note_work(stream);
    return NULL;
  }
  const char *complaint = status ? NULL : complaint_of(pending);
  if (complaint) status = graft_status_make(GRAFT_CODE_INVALID, "%s", complaint);
  free(pending);
  return status;
}
