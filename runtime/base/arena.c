#include "runtime/base/arena.h"

#include "runtime/base/heap.h"

enum { SPARE_BYTES = 8192 };

struct graft_arena_chunk {
  struct graft_arena_chunk *next;
  uint64_t data[];
};

void *graft_arena_grow(graft_arena *arena, size_t size_bytes) {
  struct graft_arena_chunk *chunk =
      graft_heap_resize(NULL, sizeof *chunk + size_bytes + SPARE_BYTES);
  if (!chunk) return NULL;
  chunk->next = arena->chunks;
  arena->chunks = chunk;
  arena->next = (char *)chunk->data + size_bytes;
  arena->left_bytes = SPARE_BYTES;
  return chunk->data;
}

void graft_arena_release(graft_arena *arena) {
  while (arena->chunks) {
    struct graft_arena_chunk *chunk = arena->chunks;
    arena->chunks = chunk->next;
    free(chunk);
  }
}

char *graft_arena_string(graft_arena *arena, const char *text, size_t length) {
  char *copy = graft_arena_take(arena, length + 1);
  if (!copy) return NULL;
  memcpy(copy, text, length);
  copy[length] = '\0';
  return copy;
}
