#include "scratch.h"

#include "pattern.h"
#include "runtime/base/types.h"
#include "services.h"

enum { GARBAGE = 0xFF }; /* NaN, in every floating dtype. */

typedef struct piece {
  struct piece *next;
  buffer buffer;
  size_t offset_bytes, size_bytes; /* What was lent. */
  uint8_t contents[];              /* What the buffer was filled with. */
} piece;

struct graft_scratch {
  const graft_memory_ops *memory;
  stream stream;
  bool refuses;
  size_t request_count;
  piece *pieces;
};

graft_scratch *scratch_begin(rig *r, stream s, bool refuses) {
  graft_scratch *scratch = rig_heap(r, sizeof *scratch);
  *scratch = (graft_scratch){.memory = &r->tables.memory, .stream = s, .refuses = refuses};
  return scratch;
}

/* It runs in the plugin's frames, so it returns failures, and leaves the rig alone. */
graft_status scratch_allocate(graft_scratch *scratch, uint64_t size_bytes, graft_span *out_span) {
  *out_span = (graft_span){0};
  if (!scratch || !size_bytes)
    return services_host.fail(GRAFT_CODE_INVALID,
                              "allocate_scratch takes a call's `scratch` and a size that is not 0");
  scratch->request_count++;
  const device *d = scratch->stream.device;
  const size_t guard_bytes = device_has(d, GRAFT_DEVICE_UNPOOLED)
                                 ? 0
                                 : (size_t)graft_round_up(GUARD_BYTES, device_alignment(d));
  const size_t whole_bytes = guard_bytes + (size_t)size_bytes + guard_bytes;
  const bool fits = size_bytes < SIZE_MAX / 2 && whole_bytes <= d->info.max_allocation_bytes;
  piece *added = fits && !scratch->refuses ? malloc(sizeof *added + whole_bytes) : NULL;
  if (!added) return services_host.fail(GRAFT_CODE_OUT_OF_MEMORY, "there is no scratch memory");
  *added = (piece){scratch->pieces, {NULL, whole_bytes}, guard_bytes, (size_t)size_bytes};
  graft_status status = scratch->memory->allocate(d->impl, whole_bytes, &added->buffer.handle);
  if (status) {
    free(added);
    return status;
  }
  scratch->pieces = added;

  memset(added->contents, GARBAGE, whole_bytes);
  const graft_span whole = buffer_part(added->buffer, 0, whole_bytes, GRAFT_ACCESS_WRITE);
  GRAFT_TRY(scratch->memory->write(d->impl, scratch->stream.impl, &whole, added->contents));
  *out_span = buffer_part(added->buffer, guard_bytes, added->size_bytes,
                          GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE);
  return NULL;
}

size_t scratch_end(rig *r, graft_scratch *scratch) {
  for (piece *used; (used = scratch->pieces); free(used)) {
    const uint8_t *seen = pattern_download(r, scratch->stream, used->buffer);
    memcpy(used->contents + used->offset_bytes, seen + used->offset_bytes, used->size_bytes);
    pattern_expect_around(r, "the scratch memory's byte", seen, used->contents,
                          used->buffer.size_bytes, used->offset_bytes, used->size_bytes);
    CALL_VOID(r, memory, free, scratch->stream.device->impl, used->buffer.handle);
    scratch->pieces = used->next;
  }
  return scratch->request_count;
}
