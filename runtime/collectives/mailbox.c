#include "runtime/collectives/mailbox.h"

#include <assert.h>
#include <inttypes.h>

#include "runtime/base/clock.h"

typedef struct graft_local_message {
  struct graft_local_message *next;
  int32_t tag;
  uint64_t size_bytes;
  char bytes[];
} graft_local_message;

graft_status graft_mailbox_put(graft_group *group, const graft_message *sent, int32_t tag) {
  graft_local_message *message = graft_heap_zeroed(sizeof *message + sent->size_bytes);
  if (!message) return graft_status_no_memory();
  message->tag = tag;
  message->size_bytes = sent->size_bytes;
  memcpy(message->bytes, sent->bytes, sent->size_bytes);

  pthread_mutex_lock(&group->mutex);
  graft_local_message **link = &group->mailbox;
  while (*link) link = &(*link)->next;
  *link = message;
  pthread_cond_broadcast(&group->has_changed);
  pthread_mutex_unlock(&group->mutex);
  return NULL;
}

/* Under the mutex. NULL if none has the tag. */
static graft_local_message *remove_oldest(graft_group *group, int32_t tag) {
  graft_local_message **link = &group->mailbox;
  while (*link && (*link)->tag != tag) link = &(*link)->next;
  graft_local_message *message = *link;
  if (message) *link = message->next;
  return message;
}

graft_status graft_mailbox_take(graft_group *group, const graft_message *received, int32_t tag,
                                int64_t timeout_ms) {
  const int64_t deadline_ms = graft_clock_after(timeout_ms);
  pthread_mutex_lock(&group->mutex);
  graft_local_message *message = remove_oldest(group, tag);
  while (!message && !group->failure && graft_clock_ms() < deadline_ms) {
    graft_clock_wait(&group->has_changed, &group->mutex, deadline_ms);
    message = remove_oldest(group, tag);
  }
  pthread_mutex_unlock(&group->mutex);
  if (!message)
    return graft_status_make(GRAFT_CODE_FAILED,
                             "it has sent itself no message with this tag in %" PRId64 " ms",
                             timeout_ms);

  assert(message->size_bytes <= received->size_bytes);
  memcpy(received->bytes, message->bytes, message->size_bytes);
  free(message);
  return NULL;
}

void graft_mailbox_release(graft_group *group) {
  while (group->mailbox) free(remove_oldest(group, group->mailbox->tag));
}
