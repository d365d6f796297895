#include "tests/compiler/random/guarded.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/heap.h"
#include "runtime/base/testing.h"

enum { ALIGNMENT_BYTES = 16, GUARD = 0xFD };

/* It lies before the unmapped page that comes before the allocation's own pages. */
typedef struct mapping {
  size_t size_bytes, room_bytes;
} mapping;

static size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

/* Allocations lie against the end and the start of their pages by turns. */
static graft_status allocate(void *impl, uint64_t size_bytes, void **out_handle) {
  static _Thread_local bool is_at_end;
  const size_t page = page_bytes(), room_bytes = graft_round_up(size_bytes + 1, page);
  char *start =
      mmap(NULL, room_bytes + 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  GRAFT_EXPECT(start != MAP_FAILED);
  *(mapping *)start = (mapping){size_bytes, room_bytes};
  char *room = memset(start + 2 * page, GUARD, room_bytes);
  GRAFT_EXPECT(!mprotect(room - page, page, PROT_NONE));
  GRAFT_EXPECT(!mprotect(room + room_bytes, page, PROT_NONE));
  is_at_end = !is_at_end;
  const size_t slack_bytes = room_bytes - graft_round_up(size_bytes, ALIGNMENT_BYTES);
  *out_handle = memset(room + (is_at_end ? slack_bytes % page : 0), GUARDED_POISON, size_bytes);
  return NULL;
}

static void release(void *impl, void *handle) {
  const size_t page = page_bytes(), before_bytes = (uintptr_t)handle % page;
  unsigned char *room = (unsigned char *)handle - before_bytes;
  mapping *whole = (mapping *)(room - 2 * page);
  for (size_t i = 0; i < before_bytes; i++) GRAFT_EXPECT(room[i] == GUARD);
  for (size_t i = before_bytes + whole->size_bytes; i < whole->room_bytes; i++)
    GRAFT_EXPECT(room[i] == GUARD);
  GRAFT_EXPECT(!munmap(whole, whole->room_bytes + 3 * page));
}

static graft_status upload(void *impl, void *stream, const graft_span *dst, const void *src) {
  memcpy((char *)dst->handle + dst->offset_bytes, src, dst->size_bytes);
  return NULL;
}

static graft_status download(void *impl, void *stream, void *dst, const graft_span *src) {
  memcpy(dst, (const char *)src->handle + src->offset_bytes, src->size_bytes);
  return NULL;
}

const graft_memory_ops guarded_memory = {sizeof guarded_memory, allocate, release, upload,
                                         .read = download};

graft_status guarded_open(void *context, int32_t index, graft_device_info *info,
                          void **out_device) {
  info->flags = GRAFT_DEVICE_UNPOOLED;
  info->alignment_bytes = ALIGNMENT_BYTES;
  return NULL;
}
