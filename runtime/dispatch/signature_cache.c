#include "runtime/dispatch/signature_cache.h"

#include <pthread.h>

#include "runtime/base/heap.h"

enum { SET_COUNT = 4096, WAYS = 2 };

typedef struct entry {
  graft_cached_value value;
  size_t key_length;
  int64_t words[]; /* The key's, and after them the value's bytes. */
} entry;

struct graft_signature_cache {
  void (*release_object)(void *object);
  pthread_mutex_t mutex;
  entry *sets[SET_COUNT][WAYS]; /* The newest first. */
};

graft_status graft_signature_cache_create(void (*release_object)(void *object),
                                          graft_signature_cache **out_cache) {
  graft_signature_cache *cache = *out_cache = graft_heap_zeroed(sizeof *cache);
  if (!cache) return graft_status_no_memory();
  cache->release_object = release_object;
  pthread_mutex_init(&cache->mutex, NULL);
  return NULL;
}

static void release_entry(const graft_signature_cache *cache, entry *gone) {
  if (gone && gone->value.object) cache->release_object(gone->value.object);
  free(gone);
}

void graft_signature_cache_release(graft_signature_cache *cache) {
  if (!cache) return;
  for (size_t set = 0; set < SET_COUNT; set++)
    for (size_t way = 0; way < WAYS; way++) release_entry(cache, cache->sets[set][way]);
  pthread_mutex_destroy(&cache->mutex);
  free(cache);
}

static entry **set_of(graft_signature_cache *cache, const graft_signature *key) {
  return cache->sets[graft_signature_hash(key) % SET_COUNT];
}

const graft_cached_value *graft_signature_cache_find(graft_signature_cache *cache,
                                                     const graft_signature *key) {
  if (key->length > GRAFT_MAX_SIGNATURE_WORDS) return NULL;
  entry **set = set_of(cache, key);
  pthread_mutex_lock(&cache->mutex);
  for (size_t way = 0; way < WAYS; way++) {
    const entry *found = set[way];
    if (found && found->key_length == key->length &&
        !memcmp(found->words, key->words, key->length * sizeof *key->words))
      return &found->value;
  }
  pthread_mutex_unlock(&cache->mutex);
  return NULL;
}

void graft_signature_cache_unlock(graft_signature_cache *cache) {
  pthread_mutex_unlock(&cache->mutex);
}

graft_status graft_signature_cache_add(graft_signature_cache *cache, const graft_signature *key,
                                       graft_cached_value value) {
  const bool fits = key->length <= GRAFT_MAX_SIGNATURE_WORDS;
  const size_t key_bytes = key->length * sizeof *key->words;
  entry *added =
      fits ? graft_heap_resize(NULL, sizeof *added + key_bytes + value.size_bytes) : NULL;
  if (!added) {
    if (value.object) cache->release_object(value.object);
    return fits ? graft_status_no_memory() : NULL;
  }
  added->key_length = key->length;
  memcpy(added->words, key->words, key_bytes);
  if (value.size_bytes) memcpy(added->words + key->length, value.bytes, value.size_bytes);
  added->value = value;
  added->value.bytes = added->words + key->length;

  entry **set = set_of(cache, key);
  pthread_mutex_lock(&cache->mutex);
  entry *evicted = set[WAYS - 1];
  memmove(set + 1, set, (WAYS - 1) * sizeof(entry *));
  set[0] = added;
  pthread_mutex_unlock(&cache->mutex);
  release_entry(cache, evicted);
  return NULL;
}
