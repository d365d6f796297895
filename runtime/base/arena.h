/* Scratch memory that is freed all at once. A small op never leaves the built-in block. */
#ifndef GRAFT_ARENA_H
#define GRAFT_ARENA_H

#include <stddef.h>
#include <stdint.h>
#include "runtime/base/export.h"

typedef struct graft_arena {
  char *next;
  size_t left_bytes;
  struct graft_arena_chunk *chunks;
  uint64_t built_in[512];
} graft_arena;

/* The arena points into itself, so it must not be moved or copied after this. */
static inline void graft_arena_init(graft_arena *arena) {
  arena->next = (char *)arena->built_in;
  arena->left_bytes = sizeof arena->built_in;
  arena->chunks = NULL;
}

GRAFT_API void graft_arena_release(graft_arena *arena);

GRAFT_API void *graft_arena_grow(graft_arena *arena, size_t size_bytes);

/* Uninitialised and aligned to 8 bytes; NULL only if the heap is exhausted. */
static inline void *graft_arena_take(graft_arena *arena, size_t size_bytes) {
  size_bytes = (size_bytes + 7) & ~(size_t)7;
  if (size_bytes > arena->left_bytes) return graft_arena_grow(arena, size_bytes);
  char *block = arena->next;
  arena->next += size_bytes;
  arena->left_bytes -= size_bytes;
  return block;
}

#define GRAFT_ARENA_NEW(arena, type, count) \
  ((type *)graft_arena_take(arena, (size_t)(count) * sizeof(type)))

GRAFT_API char *graft_arena_string(graft_arena *arena, const char *text, size_t length);

#endif
