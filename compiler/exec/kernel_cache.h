/* An LRU cache of the kernels of a device that translates. A translated source depends on every
 * size, so there can be any number of them. The cache keeps at most graft_target.max_kernels. */
#ifndef GRAFT_PROGRAM_KERNEL_CACHE_H
#define GRAFT_PROGRAM_KERNEL_CACHE_H

#include "compiler/exec/compiler.h"

/* Finds a kernel without its source, for as long as the cache keeps it. It owns nothing. */
typedef struct graft_kernel_ticket {
  size_t index;
  uint64_t serial;
} graft_kernel_ticket;

/* A reference, which keeps the kernel even if it leaves the cache. */
typedef struct graft_cached_kernel graft_cached_kernel;

/* NULL if there is no memory. */
graft_kernel_cache *graft_kernel_cache_create(graft_compiler *compiler);

/* The device is idle, and every reference has been dropped. Accepts NULL. */
void graft_kernel_cache_release(graft_kernel_cache *cache);

/* Threads: any, for the rest. */

/* Finds, loads or compiles the kernel of a source. `origin` is as for graft_compiler_find. */
graft_status graft_kernel_cache_build(graft_kernel_cache *cache, const char *source,
                                      const char *origin, graft_kernel_ticket *out_ticket,
                                      graft_cached_kernel **out_kernel);

/* NULL if the kernel has left the cache. */
graft_cached_kernel *graft_kernel_cache_take(graft_kernel_cache *cache, graft_kernel_ticket ticket);

/* Unlike `take`, this does not count as a use. */
bool graft_kernel_cache_has(graft_kernel_cache *cache, graft_kernel_ticket ticket);

/* Accepts NULL. */
void graft_kernel_cache_drop(graft_kernel_cache *cache, graft_cached_kernel *kernel);

/* The plugin's handle for the kernel. */
void *graft_cached_kernel_impl(const graft_cached_kernel *kernel);

#endif
