#include "compiler/exec/device_assert.h"

#include "compiler/exec/eager.h"
#include "runtime/device/failures.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/pinned.h"

enum { PAGE_WORDS = 512 };

typedef struct graft_assert_page {
  graft_pinned *block;
  uint32_t taken_count, returned_count;
} assert_page;

typedef struct watch {
  graft_deferred deferred;
  graft_device *device;
  graft_work_id work;
  const char *op;
  uint64_t token;
  uint64_t *found;   /* Where the read goes: a word of `page`, or else `own_word`. */
  assert_page *page; /* NULL where the plugin has no pinned memory. */
  uint64_t own_word;
  size_t size_bytes;
  char messages[];
} watch;

/* Tokens look random, so stale memory matches one only by a 1 in 2^63 chance for each check.
 * Adding a check's number never carries into the high half, since a device may store the halves
 * apart while several checks fail. */
uint64_t graft_device_assert_token(void) {
  static atomic_uint_fast64_t next = UINT64_C(0xA1A2B3C5D8E13F21);
  return (next += UINT64_C(0x9E3779B97F4A7C15)) & ~(UINT64_C(1) << 31);
}

/* Gives the watch the next word of the current page, if there is one. A non-NULL `fresh` becomes
 * the current page first. */
static void take_from_page(watch *pending, assert_page *fresh) {
  graft_assert_pages *pages = &pending->device->backend->programs->assert_pages;
  pthread_mutex_lock(&pages->mutex);
  if (fresh) pages->current = fresh;
  assert_page *page = pending->page = pages->current;
  if (page) {
    pending->found = (uint64_t *)graft_pinned_address(page->block) + page->taken_count++;
    if (page->taken_count == PAGE_WORDS) pages->current = NULL;
  }
  pthread_mutex_unlock(&pages->mutex);
}

static graft_status take_word(watch *pending) {
  pending->found = &pending->own_word;
  if (!pending->device->backend->tables.streams.pinned_allocate) return NULL;
  take_from_page(pending, NULL);
  if (pending->page) return NULL;
  assert_page *fresh = graft_heap_zeroed(sizeof *fresh);
  if (!fresh) return graft_status_no_memory();
  graft_status status =
      graft_pinned_allocate(pending->device, sizeof(uint64_t[PAGE_WORDS]), &fresh->block);
  if (status)
    free(fresh);
  else
    take_from_page(pending, fresh);
  return status;
}

static void return_word(graft_assert_pages *pages, assert_page *page) {
  pthread_mutex_lock(&pages->mutex);
  const bool is_idle = ++page->returned_count == page->taken_count;
  if (is_idle && pages->current == page) pages->current = NULL;
  pthread_mutex_unlock(&pages->mutex);
  if (!is_idle) return;
  graft_pinned_release(page->block);
  free(page);
}

static void release_watch(watch *done) {
  if (done->page) return_word(&done->device->backend->programs->assert_pages, done->page);
  free(done);
}

static const char *message_of(const watch *done) {
  uint64_t number = *done->found - done->token;
  for (size_t at = 0; number < done->size_bytes && at < done->size_bytes; number--) {
    if (!number) return done->messages + at;
    at += strlen(done->messages + at) + 1;
  }
  return NULL;
}

static void inspect(graft_deferred *deferred) {
  watch *done = GRAFT_CONTAINER_OF(deferred, watch, deferred);
  const char *message = message_of(done);
  if (message)
    graft_failures_fail_work(done->work, graft_status_make(GRAFT_CODE_INVALID, "%s: %s: %s",
                                                           done->device->name, done->op, message));
  done->device->unread_asserts--;
  release_watch(done);
}

graft_status graft_device_assert_watch(graft_stream *stream, const graft_tensor *word,
                                       uint64_t token, const char *op,
                                       const graft_assert_messages *messages) {
  graft_device *device = stream->device;
  watch *pending = graft_heap_zeroed(sizeof *pending + messages->size_bytes);
  if (!pending) return graft_status_no_memory();
  *pending =
      (watch){.device = device, .op = op, .token = token, .size_bytes = messages->size_bytes};
  memcpy(pending->messages, messages->texts, messages->size_bytes);
  graft_status status = take_word(pending);
  if (status) {
    release_watch(pending);
    return status;
  }
  *pending->found = token - 1; /* Means no failure, in case a failed stream skips the read. */
  const graft_span span = {word->handle, word->offset_bytes, sizeof token,
                           graft_device_span_dtype(device, GRAFT_DTYPE_UINT64), GRAFT_ACCESS_READ};
  status = GRAFT_DEVICE_CALL(device, device->backend->tables.memory.read(device->impl, stream->impl,
                                                                         pending->found, &span));
  if (!status && graft_device_is_async(device)) {
    graft_stream_note_work(stream);
    pending->work = graft_failures_current_work();
    device->unread_asserts++;
    graft_deferred_add_check(stream, &pending->deferred, inspect);
    /* A wait that began before the check was added must not count as having checked this work. */
    graft_stream_note_work(stream);
    return NULL;
  }
  const char *message = status ? NULL : message_of(pending);
  if (message) status = graft_status_make(GRAFT_CODE_INVALID, "%s", message);
  release_watch(pending);
  return status;
}
