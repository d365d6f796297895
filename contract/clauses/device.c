/* Clauses about `open` and `close`, and about a device that is lost. */
#include <time.h>

#include "contract/clauses/clauses.h"
#include "contract/fixture/pattern.h"
#include "contract/fixture/services.h"
#include "runtime/base/types.h"

/* No clause could go on with invalid info, so device_open checks most of it. */
void clause_device_info(fixture *fx) {
  NEED(fx, plugin, open);
  for (int32_t index = 0; index < fx->device_count; index++) {
    const device *d = device_open(fx, index);
    if (d->info.struct_size != sizeof d->info)
      fixture_broken(fx, "plugin.open changed the struct_size of the info from %zu to %zu",
                     sizeof d->info, d->info.struct_size);
    if (!d->info.description) continue;
    fixture_doing(fx, "use of device %d, whose description must last", index);
    const size_t size_bytes = strlen(d->info.description) + 1;
    const char *description = memcpy(fixture_heap(fx, size_bytes), d->info.description, size_bytes);
    pattern_round_trip(fx, stream_create(fx, d, false), 1);
    if (strcmp(description, d->info.description) != 0)
      fixture_broken(fx, "the description changed from '%s' to '%s'", description,
                     d->info.description);
  }
}

void clause_device_reopen(fixture *fx) {
  NEED(fx, plugin, close);
  for (unsigned closes = 0; closes < 3; closes++) {
    fixture_doing(fx, "use of a device that has been closed %u times", closes);
    const fixture_holding *mark = fx->holdings;
    pattern_round_trip(fx, stream_start(fx, 0), closes);
    fixture_unwind(fx, mark);
  }
}

void clause_device_all(fixture *fx) {
  const int32_t count = fx->device_count;
  if (count < 2) fixture_not_applicable(fx, "there is one device");
  stream streams[GRAFT_MAX_DEVICES];
  buffer buffers[GRAFT_MAX_DEVICES];
  const uint8_t *contents[GRAFT_MAX_DEVICES];
  for (int32_t i = count; i--;) { /* A program need not begin with device 0. */
    fixture_doing(fx, "first use of device %d of %d", i, count);
    streams[i] = stream_start(fx, i);
    buffers[i] = buffer_allocate(fx, streams[i].device, SMALL_BYTES);
    contents[i] = pattern_upload(fx, streams[i], buffers[i], (unsigned)i);
  }
  for (int32_t i = 0; i < count; i++) {
    fixture_doing(fx, "a read of device %d after a write to each of %d", i, count);
    pattern_expect_buffer(fx, "its allocation", streams[i], buffers[i], contents[i]);
  }
}

/* ------------------------------------------------------------------------ A lost device */

static bool is_loss(fixture *fx, graft_code code) {
  if (code != GRAFT_CODE_DEVICE_LOST) fixture_require(fx, code);
  return code == GRAFT_CODE_DEVICE_LOST;
}

/* Uploads and downloads until a call reports that the device is lost. False if none does. */
static bool run_until_lost(fixture *fx, stream s, buffer b, const uint8_t *source,
                           uint8_t *target) {
  enum { MAX_ROUNDS = 16 };
  const graft_span dst = buffer_part(b, 0, b.size_bytes, GRAFT_ACCESS_WRITE);
  const graft_span src = buffer_part(b, 0, b.size_bytes, GRAFT_ACCESS_READ);
  void *owner = s.device->impl;
  for (int round = 0; round < MAX_ROUNDS; round++) {
    if (is_loss(fx, ATTEMPT(fx, memory, write, owner, s.impl, &dst, source)) ||
        is_loss(fx, ATTEMPT(fx, memory, read, owner, s.impl, target, &src)) ||
        (fx->tables.plugin.streams &&
         is_loss(fx, ATTEMPT(fx, streams, synchronize, owner, s.impl))))
      return true;
  }
  return false;
}

/* The checker cannot cause a loss itself. The plugin's options have to inject one into these
 * calls. */
void clause_device_lost(fixture *fx) {
  const stream s = stream_start(fx, 0);
  const uint8_t *source = pattern_make(fx, s.device, PINNED, SMALL_BYTES, 1);
  uint8_t *target = host_allocate(fx, s.device, PINNED, SMALL_BYTES);
  const uint8_t *mark = pattern_make(fx, s.device, PAGEABLE, SMALL_BYTES, 2);
  const fixture_holding *before_buffer = fx->holdings;
  const buffer b = buffer_allocate(fx, s.device, SMALL_BYTES);
  fixture_doing(fx, "transfers on a device that may get lost");
  if (!run_until_lost(fx, s, b, source, target))
    fixture_not_applicable(fx, "no call returned GRAFT_CODE_DEVICE_LOST");
  services_host.discard(services_take_failed_work());
  /* The host no longer waits for its streams. */
  for (fixture_holding *held = fx->holdings; held; held = held->older) held->settle = NULL;

  fixture_doing(fx, "the time after %s returned GRAFT_CODE_DEVICE_LOST", fx->breadcrumb->function);
  memcpy(target, mark, SMALL_BYTES);
  nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
  fixture_unwind(fx, before_buffer);
  pattern_expect(fx, "the host memory of an earlier read", target, mark, SMALL_BYTES);

  if (fx->device_count < 2) return;
  fixture_doing(fx, "use of device 1 after device 0 was lost");
  pattern_round_trip(fx, stream_start(fx, 1), 3);
}
