/* Clauses about `open` and `close`. */
#include "clauses.h"
#include "pattern.h"
#include "types.h"

/* No clause could go on with invalid info, so device_open checks most of it. */
void clause_device_info(rig *r) {
  NEED(r, plugin, open);
  for (int32_t index = 0; index < r->device_count; index++) {
    const device *d = device_open(r, index);
    if (d->info.struct_size != sizeof d->info)
      rig_broken(r, "plugin.open changed the struct_size of the info from %zu to %zu",
                 sizeof d->info, d->info.struct_size);
    if (!d->info.description) continue;
    rig_doing(r, "use of device %d, whose description must last", index);
    const size_t size_bytes = strlen(d->info.description) + 1;
    const char *description = memcpy(rig_heap(r, size_bytes), d->info.description, size_bytes);
    pattern_round_trip(r, stream_create(r, d, false), 1);
    if (strcmp(description, d->info.description) != 0)
      rig_broken(r, "the description changed from '%s' to '%s'", description, d->info.description);
  }
}

void clause_device_reopen(rig *r) {
  NEED(r, plugin, close);
  for (unsigned closes = 0; closes < 3; closes++) {
    rig_doing(r, "use of a device that has been closed %u times", closes);
    const rig_holding *mark = r->holdings;
    pattern_round_trip(r, stream_start(r, 0), closes);
    rig_unwind(r, mark);
  }
}

void clause_device_all(rig *r) {
  const int32_t count = r->device_count;
  if (count < 2) rig_not_applicable(r, "there is one device");
  stream streams[GRAFT_MAX_DEVICES];
  buffer buffers[GRAFT_MAX_DEVICES];
  const uint8_t *contents[GRAFT_MAX_DEVICES];
  for (int32_t i = count; i--;) { /* A program need not begin with device 0. */
    rig_doing(r, "first use of device %d of %d", i, count);
    streams[i] = stream_start(r, i);
    buffers[i] = buffer_allocate(r, streams[i].device, SMALL_BYTES);
    contents[i] = pattern_upload(r, streams[i], buffers[i], (unsigned)i);
  }
  for (int32_t i = 0; i < count; i++) {
    rig_doing(r, "a read of device %d after a write to each of %d", i, count);
    pattern_expect_buffer(r, "its allocation", streams[i], buffers[i], contents[i]);
  }
}
