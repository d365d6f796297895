/* A cache of fixed size whose keys are signatures. A key's hash picks a set of two entries, and a
 * new entry evicts the older. Threads: any. */
#ifndef GRAFT_SIGNATURE_CACHE_H
#define GRAFT_SIGNATURE_CACHE_H

#include "runtime/dispatch/signature.h"

typedef struct graft_signature_cache graft_signature_cache;

typedef struct graft_cached_value {
  void *object;      /* The cache owns it. May be NULL. */
  const void *bytes; /* The cache has a copy, aligned for int64_t. */
  size_t size_bytes;
} graft_cached_value;

/* `release_object` is called with no lock held, and may be NULL if no value has an object. */
graft_status graft_signature_cache_create(void (*release_object)(void *object),
                                          graft_signature_cache **out_cache);
void graft_signature_cache_release(graft_signature_cache *cache);

/* NULL on a miss. A hit leaves the cache locked, so that no other thread evicts the value: take
 * what you need of it, and unlock. */
const graft_cached_value *graft_signature_cache_find(graft_signature_cache *cache,
                                                     const graft_signature *key);
void graft_signature_cache_unlock(graft_signature_cache *cache);

/* Keeps nothing for a key that is too long. Ownership: takes the object, also on failure. */
graft_status graft_signature_cache_add(graft_signature_cache *cache, const graft_signature *key,
                                       graft_cached_value value);

#endif
