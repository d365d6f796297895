/* Clauses about `open` and `close`, and about a device that is lost. */
#include <time.h>

#include "contract/clauses/clauses.h"
#include "contract/fixture/pattern.h"
#include "contract/fixture/services.h"
#include "runtime/base/types.h"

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

/* ------------------------------------------------------------------------ A lost device */

static bool is_loss(rig *r, graft_code code) {
  if (code != GRAFT_CODE_DEVICE_LOST) rig_require(r, code);
  return code == GRAFT_CODE_DEVICE_LOST;
}

/* Transfers to and fro, until a call tells of a loss. False if none does. */
static bool run_until_lost(rig *r, stream s, buffer b, const uint8_t *source, uint8_t *target) {
  enum { MOST_ROUNDS = 16 };
  const graft_span dst = buffer_part(b, 0, b.size_bytes, GRAFT_ACCESS_WRITE);
  const graft_span src = buffer_part(b, 0, b.size_bytes, GRAFT_ACCESS_READ);
  void *owner = s.device->impl;
  for (int round = 0; round < MOST_ROUNDS; round++) {
    if (is_loss(r, ATTEMPT(r, memory, write, owner, s.impl, &dst, source)) ||
        is_loss(r, ATTEMPT(r, memory, read, owner, s.impl, target, &src)) ||
        (r->tables.plugin.streams && is_loss(r, ATTEMPT(r, streams, synchronize, owner, s.impl))))
      return true;
  }
  return false;
}

/* The checker cannot lose a device, so the plugin's options have to, at one of these calls. */
void clause_device_lost(rig *r) {
  const stream s = stream_start(r, 0);
  const uint8_t *source = pattern_make(r, s.device, PINNED, SMALL_BYTES, 1);
  uint8_t *target = host_allocate(r, s.device, PINNED, SMALL_BYTES);
  const uint8_t *mark = pattern_make(r, s.device, PAGEABLE, SMALL_BYTES, 2);
  const rig_holding *before_buffer = r->holdings;
  const buffer b = buffer_allocate(r, s.device, SMALL_BYTES);
  rig_doing(r, "transfers on a device that may get lost");
  if (!run_until_lost(r, s, b, source, target))
    rig_not_applicable(r, "no call returned GRAFT_CODE_DEVICE_LOST");
  services_excuse_failed_work();
  /* The host no longer waits for its streams. */
  for (rig_holding *held = r->holdings; held; held = held->older) held->settle = NULL;

  rig_doing(r, "the time after %s returned GRAFT_CODE_DEVICE_LOST", r->trail->function);
  memcpy(target, mark, SMALL_BYTES);
  nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
  rig_unwind(r, before_buffer);
  pattern_expect(r, "the host memory of an earlier read", target, mark, SMALL_BYTES);

  if (r->device_count < 2) return;
  rig_doing(r, "use of device 1 after device 0 was lost");
  pattern_round_trip(r, stream_start(r, 1), 3);
}
