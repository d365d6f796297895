#include "runtime/dispatch/signature_cache.h"

#include "tests/runtime/support/fixture.h"

static int released_count;

static void count_release(void *object) { released_count++; }

static graft_signature key_of(int64_t word, size_t length) {
  graft_signature key = {0};
  while (key.length < length) graft_signature_put(&key, word);
  return key;
}

static graft_status add(graft_signature_cache *cache, int64_t word, size_t length) {
  const graft_signature key = key_of(word, length);
  return graft_signature_cache_add(cache, &key,
                                   (graft_cached_value){&released_count, &word, sizeof word});
}

static bool holds(graft_signature_cache *cache, int64_t word, size_t length) {
  const graft_signature key = key_of(word, length);
  const graft_cached_value *found = graft_signature_cache_find(cache, &key);
  if (!found) return false;
  GRAFT_EXPECT(found->size_bytes == sizeof word && *(const int64_t *)found->bytes == word);
  graft_signature_cache_unlock(cache);
  return true;
}

static void keeps_or_releases_each_object(void) {
  enum { COUNT = 10000 };
  graft_signature_cache *cache;
  EXPECT_OK(graft_signature_cache_create(count_release, &cache));
  released_count = 0;
  for (int64_t word = 0; word < COUNT; word++) EXPECT_OK(add(cache, word, 1));
  int kept_count = 0;
  for (int64_t word = 0; word < COUNT; word++) kept_count += holds(cache, word, 1);
  GRAFT_EXPECT(released_count && kept_count + released_count == COUNT);
  GRAFT_EXPECT(holds(cache, COUNT - 1, 1) && !holds(cache, 0, 2));
  graft_signature_cache_release(cache);
  GRAFT_EXPECT(released_count == COUNT);
}

static void releases_what_it_cannot_keep(void) {
  graft_signature_cache *cache;
  EXPECT_OK(graft_signature_cache_create(count_release, &cache));
  released_count = 0;
  EXPECT_OK(add(cache, 1, GRAFT_MAX_SIGNATURE_WORDS + 1));
  GRAFT_EXPECT(released_count == 1 && !holds(cache, 1, GRAFT_MAX_SIGNATURE_WORDS + 1));
  graft_fault_arm(1, false);
  graft_status status = add(cache, 2, 1);
  GRAFT_EXPECT(graft_fault_disarm() && status && released_count == 2 && !holds(cache, 2, 1));
  graft_status_free(status);
  graft_signature_cache_release(cache);
}

int main(void) {
  GRAFT_RUN(keeps_or_releases_each_object);
  GRAFT_RUN(releases_what_it_cannot_keep);
}
