#include "sectors.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "checked.h"
#include "counts.h"

enum { SECTOR_BYTES = 32, BANK_COUNT = 32, BANK_BYTES = 4 };

typedef struct access {
  u64 key[4]; /* What it is sorted by. */
  u64 address, size_bytes;
} access;

static atomic_int is_counting;
static _Thread_local access *accesses;
static _Thread_local size_t access_count, capacity;

void standin_count_sectors(int is_on) { is_counting = is_on; }

void sectors_note(u32 thread_number, u32 line, u64 address, u64 size_bytes) {
  if (!is_counting) return;
  if (access_count == capacity) {
    capacity = 2 * capacity + 1024;
    accesses = checked(realloc(accesses, capacity * sizeof *accesses));
  }
  accesses[access_count] = (access){{line, thread_number, access_count}, address, size_bytes};
  access_count++;
}

static int count_equal_keys(const access *a, const access *b) {
  int equal = 0;
  while (equal < 4 && a->key[equal] == b->key[equal]) equal++;
  return equal;
}

static int compare(const void *first, const void *second) {
  const access *a = first, *b = second;
  const int at = count_equal_keys(a, b);
  return at == 4 ? 0 : a->key[at] < b->key[at] ? -1 : 1;
}

static bool is_shared(const access *each) { return each->address >> WINDOW_BITS == WINDOW_SHARED; }

static u64 count_lanes_served(const access *each) {
  const bool is_wide = is_shared(each) && each->size_bytes > BANK_BYTES;
  return is_wide ? BANK_COUNT * BANK_BYTES / each->size_bytes : WARP_SIZE;
}

/* Of the request that starts there, in the order of addresses. Lanes can share a word. */
static s64 count_conflicts(const access *first) {
  s64 words[BANK_COUNT] = {0}, turns = 0;
  for (const access *each = first; each < accesses + access_count; each++) {
    if (count_equal_keys(first, each) < 3) break;
    const u64 word = each->address / BANK_BYTES;
    if (each > first && word == each[-1].address / BANK_BYTES) continue;
    if (++words[word % BANK_COUNT] > turns) turns++;
  }
  return turns - 1;
}

/* From (line, thread, time) to (line, warp, nth run, address). */
static void sort_by_request(void) {
  qsort(accesses, access_count, sizeof *accesses, compare);
  for (size_t i = 0; i < access_count; i++) {
    const bool repeats = i && count_equal_keys(&accesses[i - 1], &accesses[i]) >= 2;
    accesses[i].key[2] = repeats ? accesses[i - 1].key[2] + 1 : 0;
  }
  for (size_t i = 0; i < access_count; i++) {
    accesses[i].key[1] /= count_lanes_served(&accesses[i]);
    accesses[i].key[3] = accesses[i].address;
  }
  qsort(accesses, access_count, sizeof *accesses, compare);
}

void sectors_end_block(bool has_mma) {
  if (!access_count) return;
  sort_by_request();
  for (size_t i = 0; i < access_count; i++) {
    const access *each = &accesses[i];
    const int equal = i ? count_equal_keys(each - 1, each) : 0;
    const s64 conflicts = is_shared(each) && equal < 3 ? count_conflicts(each) : 0;
    count_traffic(COUNT_BANK_CONFLICTS, conflicts);
    if (has_mma) count_traffic(COUNT_MMA_BANK_CONFLICTS, conflicts);
    if (is_shared(each) || equal == 4) continue;
    if (equal < 3) count_traffic(COUNT_REQUESTS, 1);
    if (equal < 3 || each[-1].address / SECTOR_BYTES != each->address / SECTOR_BYTES)
      count_traffic(COUNT_SECTOR_BYTES, SECTOR_BYTES);
    count_traffic(COUNT_USED_BYTES, (s64)each->size_bytes);
  }
  free(accesses);
  accesses = NULL;
  access_count = capacity = 0;
}
