#include "ballast.h"

#include "clock.h"

enum { LARGEST_BYTES = 4 << 20, MOST_REPEATS = 256, WANTED_MS = 8 };

void ballast_queue(rig *r, const ballast *load) {
  const stream s = load->stream;
  const size_t half = load->buffer.size_bytes / 2;
  const graft_span low = buffer_part(load->buffer, 0, half, GRAFT_ACCESS_READ);
  const graft_span high = buffer_part(load->buffer, half, half, GRAFT_ACCESS_WRITE);
  for (int i = 0; i < load->repeats; i++) buffer_queue_write(r, s, load->buffer, load->source);
  /* Last, since a device may queue its copies and yet finish each write before it returns. */
  for (int i = 0; i < load->repeats && r->tables.memory.copy; i++)
    CALL(r, memory, copy, s.device->impl, s.impl, &high, &low);
}

static bool is_heavy(rig *r, const ballast *load) {
  const int64_t start_ns = clock_now_ns();
  ballast_queue(r, load);
  stream_synchronize(r, load->stream);
  return clock_now_ns() - start_ns >= WANTED_MS * MILLISECOND_NS;
}

ballast ballast_prepare(rig *r, stream s) {
  rig_doing(r, "transfers that keep a stream busy");
  ballast load = {.stream = s, .repeats = 1};
  size_t size_bytes = LARGEST_BYTES;
  const rig_holding *mark = r->holdings;
  while (size_bytes > SMALL_BYTES &&
         !buffer_try_allocate(r, s.device, 2 * size_bytes, &load.buffer))
    size_bytes /= 2;
  rig_unwind(r, mark); /* Half of what fits leaves room for the clause. */
  load.buffer = buffer_allocate(r, s.device, size_bytes);
  load.source = host_allocate(r, s.device, PINNED, size_bytes);

  /* A first use or a busy machine can make any one run slow. */
  for (int heavy_runs = 0; heavy_runs < 3 && load.repeats < MOST_REPEATS;) {
    heavy_runs = is_heavy(r, &load) ? heavy_runs + 1 : 0;
    if (!heavy_runs) load.repeats *= 2;
  }
  return load;
}
