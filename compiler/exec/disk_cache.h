/* Compiled code on disk. A file holds its whole key and a checksum, and is put in place whole, so
 * any number of processes may share a folder. Trouble with the disk only makes a miss, and so does
 * a file that another process removes to keep the folder within its bound. */
#ifndef GRAFT_PROGRAM_DISK_CACHE_H
#define GRAFT_PROGRAM_DISK_CACHE_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

typedef struct graft_disk_cache {
  const char *folder; /* NULL for no cache. */
  uint64_t max_bytes;
  atomic_int_fast64_t spare_bytes; /* What this process may write before it trims. Starts at 0. */
} graft_disk_cache;

typedef struct graft_disk_key {
  graft_disk_cache *cache;
  const char *identity, *source;
} graft_disk_key;

/* The code, which goes to free(), or NULL. */
void *graft_disk_cache_read(const graft_disk_key *key, size_t *out_size_bytes);

void graft_disk_cache_write(const graft_disk_key *key, const void *code, size_t size_bytes);

/* FNV-1a, continued from `hash`. Start with 0. */
uint64_t graft_hash_bytes(uint64_t hash, const void *bytes, size_t size_bytes);

#endif
