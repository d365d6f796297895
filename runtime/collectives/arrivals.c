/* Finds the ranks that have not reached a monitored barrier. A collective cannot tell which are
 * missing, so each rank writes to the store how many such barriers it has reached, and rank 0 reads
 * those counts. */
#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/collectives/state.h"

enum { KEY_BYTES = 32, MAX_PAUSE_MS = 32, MAX_RANKS_NAMED = 32 };

static void name_key(int32_t rank, char out_key[KEY_BYTES]) {
  snprintf(out_key, KEY_BYTES, "barriers of %d", rank);
}

static void take_count(void *count, const void *bytes, size_t size_bytes) {
  if (size_bytes == sizeof(uint64_t)) memcpy(count, bytes, size_bytes);
}

/* Advances `*rank` to the first rank that has not reached the barrier, or to the group's size. */
static graft_status skip_arrived(const graft_group *group, uint64_t barrier, int32_t *rank) {
  const graft_store *store = group->ranks.store;
  for (; *rank < group->ranks.size; ++*rank) {
    char key[KEY_BYTES];
    name_key(*rank, key);
    uint64_t count = 0;
    graft_status status = store->get(store, key, 0, take_count, &count);
    if (status && status != GRAFT_DECLINED) return status;
    if (count < barrier) break;
  }
  return NULL;
}

static graft_status name_missing(const graft_group *group, uint64_t barrier, int32_t rank,
                                 int64_t timeout_ms) {
  char names[MAX_RANKS_NAMED * sizeof ", 2147483647"];
  size_t length = 0;
  for (int count = 0; rank < group->ranks.size && count < MAX_RANKS_NAMED; count++) {
    length +=
        (size_t)snprintf(names + length, sizeof names - length, count ? ", %d" : "%d", rank++);
    GRAFT_TRY(skip_arrived(group, barrier, &rank));
  }
  return graft_status_make(GRAFT_CODE_FAILED,
                           "ranks [%s%s] did not reach monitored_barrier within %" PRId64 " ms",
                           names, rank < group->ranks.size ? ", ..." : "", timeout_ms);
}

static graft_status await_others(graft_group *group, uint64_t barrier, int64_t timeout_ms) {
  const int64_t deadline_ms = graft_clock_after(timeout_ms);
  int32_t rank = 1;
  for (int64_t pause_ms = 1;;) {
    GRAFT_TRY(skip_arrived(group, barrier, &rank));
    if (rank == group->ranks.size) return NULL;
    if (graft_clock_ms() >= deadline_ms) return name_missing(group, barrier, rank, timeout_ms);
    GRAFT_TRY(graft_group_failure(group));
    pthread_mutex_lock(&group->mutex);
    graft_clock_wait(&group->has_changed, &group->mutex, graft_clock_after(pause_ms));
    pthread_mutex_unlock(&group->mutex);
    if (pause_ms < MAX_PAUSE_MS) pause_ms++;
  }
}

graft_status graft_group_check_arrivals(graft_group *group, int64_t timeout_ms) {
  GRAFT_TRY(graft_group_failure(group));
  const uint64_t barrier = ++group->monitored_barriers;
  const graft_store *store = group->ranks.store;
  char key[KEY_BYTES];
  name_key(group->ranks.rank, key);
  graft_status status = group->ranks.rank ? store->put(store, key, &barrier, sizeof barrier)
                                          : await_others(group, barrier, timeout_ms);
  if (status) graft_group_abort(group, graft_status_copy(status));
  return status;
}
