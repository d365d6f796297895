#include "compiler/exec/kernel_cache.h"

#include <pthread.h>
#include <stdatomic.h>

#include "compiler/exec/disk_cache.h"
#include "runtime/base/heap.h"

struct graft_cached_kernel {
  atomic_size_t references;
  uint64_t serial, last_use; /* Readings of the cache's clock. */
  uint64_t hash;             /* Of the source. */
  graft_source *code;
};

/* A ticket holds an index, so a launch does no search. The array is searched only for a source that
 * has just been translated, which costs far more than the search. */
struct graft_kernel_cache {
  graft_compiler *compiler;
  pthread_mutex_t mutex; /* Guards the fields below, and each `last_use`. */
  graft_cached_kernel **kernels;
  size_t count, capacity;
  uint64_t clock;
};

graft_kernel_cache *graft_kernel_cache_create(graft_compiler *compiler) {
  graft_kernel_cache *cache = graft_heap_zeroed(sizeof *cache);
  if (!cache) return NULL;
  cache->compiler = compiler;
  pthread_mutex_init(&cache->mutex, NULL);
  return cache;
}

void graft_kernel_cache_release(graft_kernel_cache *cache) {
  if (!cache) return;
  for (size_t i = 0; i < cache->count; i++) graft_kernel_cache_drop(cache, cache->kernels[i]);
  pthread_mutex_destroy(&cache->mutex);
  free(cache->kernels);
  free(cache);
}

void graft_kernel_cache_drop(graft_kernel_cache *cache, graft_cached_kernel *kernel) {
  if (!kernel || --kernel->references) return;
  graft_source_release(cache->compiler, kernel->code);
  free(kernel);
}

void *graft_cached_kernel_impl(const graft_cached_kernel *kernel) {
  return graft_source_kernel(kernel->code);
}

/* The mutex is held, here and in the next three. */
static graft_cached_kernel *use(graft_kernel_cache *cache, size_t index) {
  graft_cached_kernel *kernel = cache->kernels[index];
  kernel->references++;
  kernel->last_use = ++cache->clock;
  return kernel;
}

/* Returns the kernel's index, or `cache->count` if there is none. */
static size_t find(const graft_kernel_cache *cache, const char *source, uint64_t hash) {
  for (size_t i = 0; i < cache->count; i++) {
    const graft_cached_kernel *kernel = cache->kernels[i];
    if (kernel->hash == hash && !strcmp(graft_source_text(kernel->code), source)) return i;
  }
  return cache->count;
}

/* Finds an index for a new kernel. The array holds NULL there, or else the kernel to evict. */
static graft_status make_room(graft_kernel_cache *cache, size_t *out_index) {
  const uint64_t most = graft_compiler_target(cache->compiler)->max_kernels;
  if (most && cache->count == most) {
    *out_index = 0;
    for (size_t i = 1; i < cache->count; i++)
      if (cache->kernels[i]->last_use < cache->kernels[*out_index]->last_use) *out_index = i;
    return NULL;
  }
  if (cache->count == cache->capacity) {
    const size_t capacity = 2 * cache->capacity + 64;
    void *grown = graft_heap_resize(cache->kernels, capacity * sizeof(graft_cached_kernel *));
    if (!grown) return graft_status_no_memory();
    cache->kernels = grown;
    cache->capacity = capacity;
  }
  *out_index = cache->count++;
  cache->kernels[*out_index] = NULL;
  return NULL;
}

static graft_status add(graft_kernel_cache *cache, const char *source, const char *origin,
                        uint64_t hash, size_t *out_index, graft_cached_kernel **out_evicted) {
  graft_cached_kernel *kernel = graft_heap_zeroed(sizeof *kernel);
  if (!kernel) return graft_status_no_memory();
  atomic_init(&kernel->references, 1);
  kernel->serial = ++cache->clock;
  kernel->hash = hash;
  kernel->code = graft_source_create(source, origin);
  graft_status status = kernel->code ? make_room(cache, out_index) : graft_status_no_memory();
  if (status) {
    graft_kernel_cache_drop(cache, kernel);
    return status;
  }
  *out_evicted = cache->kernels[*out_index];
  cache->kernels[*out_index] = kernel;
  return NULL;
}

graft_status graft_kernel_cache_build(graft_kernel_cache *cache, const char *source,
                                      const char *origin, graft_kernel_ticket *out_ticket,
                                      graft_cached_kernel **out_kernel) {
  *out_kernel = NULL;
  const uint64_t hash = graft_hash_bytes(0, source, strlen(source));
  graft_cached_kernel *evicted = NULL;
  pthread_mutex_lock(&cache->mutex);
  size_t index = find(cache, source, hash);
  graft_status status =
      index == cache->count ? add(cache, source, origin, hash, &index, &evicted) : NULL;
  graft_cached_kernel *kernel = status ? NULL : use(cache, index);
  pthread_mutex_unlock(&cache->mutex);
  if (!kernel) return status;

  graft_kernel_cache_drop(cache, evicted);
  status = graft_compiler_build(cache->compiler, &(graft_source *){kernel->code}, 1);
  if (status) {
    graft_kernel_cache_drop(cache, kernel);
    return status;
  }
  *out_ticket = (graft_kernel_ticket){.index = index, .serial = kernel->serial};
  *out_kernel = kernel;
  return NULL;
}

graft_cached_kernel *graft_kernel_cache_take(graft_kernel_cache *cache,
                                             graft_kernel_ticket ticket) {
  pthread_mutex_lock(&cache->mutex);
  const bool is_kept = cache->kernels[ticket.index]->serial == ticket.serial;
  graft_cached_kernel *kernel = is_kept ? use(cache, ticket.index) : NULL;
  pthread_mutex_unlock(&cache->mutex);
  return kernel;
}

bool graft_kernel_cache_has(graft_kernel_cache *cache, graft_kernel_ticket ticket) {
  pthread_mutex_lock(&cache->mutex);
  const bool is_kept = cache->kernels[ticket.index]->serial == ticket.serial;
  pthread_mutex_unlock(&cache->mutex);
  return is_kept;
}
