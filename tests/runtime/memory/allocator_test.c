#include "tests/runtime/support/fixture.h"

/* ------------------------------------------------------------------------ Against a model */

typedef struct slot {
  graft_buffer *buffer;
  graft_stream *stream;
  uint64_t size_bytes;
  uint8_t mark; /* In its first and last bytes. */
} slot;

enum { SLOT_COUNT = 48 };

static graft_view ends_of(const slot *held, int64_t *out_stride) {
  static const int64_t two = 2;
  *out_stride = (int64_t)held->size_bytes - 1;
  return view_on_device(view_make(GRAFT_DTYPE_UINT8, 1, &two, out_stride), held->stream,
                        held->buffer, 0);
}

static void fill_slot(slot *held, uint64_t largest_bytes) {
  uint64_t bound = fixture_one_in(12)  ? largest_bytes
                   : fixture_one_in(4) ? largest_bytes / 16
                                       : 2000;
  held->stream = fixture_stream(0, (int64_t)fixture_below(3));
  if (!held->size_bytes || fixture_one_in(2)) held->size_bytes = 1 + fixture_below(bound);
  held->mark = (uint8_t)fixture_below(256);
  held->buffer = fixture_allocate(held->stream, held->size_bytes);
  GRAFT_EXPECT(graft_buffer_size_bytes(held->buffer) == held->size_bytes);
  GRAFT_EXPECT(graft_buffer_device(held->buffer) == fixture.devices[0]);

  int64_t stride;
  graft_view ends = ends_of(held, &stride);
  graft_view mark = view_on_host(view_make(GRAFT_DTYPE_UINT8, 1, DIMS(2), DIMS(0)), &held->mark);
  GRAFT_EXPECT(
      ends.tensor.offset_bytes % graft_device_get_info(fixture.devices[0])->alignment_bytes == 0);
  EXPECT_OK(graft_copy(&ends, &mark, true));
}

static void empty_slot(slot *held) {
  int64_t stride;
  uint8_t bytes[2] = {0};
  graft_view ends = ends_of(held, &stride);
  graft_view host = view_on_host(view_make(GRAFT_DTYPE_UINT8, 1, DIMS(2), DIMS(1)), bytes);
  EXPECT_OK(graft_copy(&host, &ends, false));
  GRAFT_EXPECT(bytes[0] == held->mark && bytes[1] == held->mark);

  /* These writes are still queued at the release, and would spoil a buffer that reused it early. */
  bytes[0] = bytes[1] = (uint8_t)~held->mark;
  for (uint64_t uses = fixture_below(3); uses; uses--) {
    ends.stream = fixture_stream(0, (int64_t)fixture_below(3));
    EXPECT_OK(graft_copy(&ends, &host, true));
    EXPECT_OK(graft_buffer_record_stream(held->buffer, ends.stream));
  }
  void *address = graft_buffer_address(held->buffer);
  graft_buffer_release(held->buffer);
  GRAFT_EXPECT(!graft_buffer_find(fixture.backend, address));
  held->buffer = NULL;
}

static void check_model(const slot *slots) {
  int64_t count = 0, requested_bytes = 0;
  for (const slot *a = slots; a < slots + SLOT_COUNT; a++) {
    if (!a->buffer) continue;
    count++;
    requested_bytes += (int64_t)a->size_bytes;
    char *start = graft_buffer_address(a->buffer);
    GRAFT_EXPECT(graft_buffer_find(fixture.backend, start) == a->buffer);
    GRAFT_EXPECT(graft_buffer_find(fixture.backend, start + a->size_bytes - 1) == a->buffer);
    for (const slot *b = slots; b < slots + SLOT_COUNT; b++)
      if (b->buffer && b != a)
        GRAFT_EXPECT((uintptr_t)graft_buffer_address(b->buffer) - (uintptr_t)start >=
                     a->size_bytes);
  }

  graft_memory_stats stats;
  graft_allocator_stats(fixture.devices[0], &stats);
  int64_t now[GRAFT_GAUGE_COUNT];
  for (size_t gauge = 0; gauge < GRAFT_GAUGE_COUNT; gauge++) {
    const graft_stat *pools = stats.gauges[gauge], *all = &pools[GRAFT_POOL_ALL];
    now[gauge] = all->current;
    GRAFT_EXPECT(all->current == pools[GRAFT_POOL_SMALL].current + pools[GRAFT_POOL_LARGE].current);
    GRAFT_EXPECT(all->current == all->allocated - all->freed);
    GRAFT_EXPECT(all->current >= 0 && all->current <= all->peak);
  }
  GRAFT_EXPECT(now[GRAFT_GAUGE_ALLOCATIONS] == count);
  GRAFT_EXPECT(now[GRAFT_GAUGE_ALLOCATED_BYTES] >= requested_bytes);
  GRAFT_EXPECT(now[GRAFT_GAUGE_ACTIVE] >= count);
  if (now[GRAFT_GAUGE_ACTIVE] == count)
    GRAFT_EXPECT(now[GRAFT_GAUGE_REQUESTED_BYTES] == requested_bytes);
  GRAFT_EXPECT(now[GRAFT_GAUGE_SEGMENTS] == mock.live_blocks);
  GRAFT_EXPECT(now[GRAFT_GAUGE_RESERVED_BYTES] == (int64_t)mock.used_bytes[0]);
  GRAFT_EXPECT(now[GRAFT_GAUGE_ACTIVE_BYTES] + now[GRAFT_GAUGE_INACTIVE_SPLIT_BYTES] <=
               now[GRAFT_GAUGE_RESERVED_BYTES]);
}

static void empty_cache_and_check(void) {
  EXPECT_OK(graft_allocator_empty_cache(fixture.devices[0]));
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_ACTIVE) == fixture_gauge(0, GRAFT_GAUGE_ALLOCATIONS));
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_ACTIVE_BYTES) +
                   fixture_gauge(0, GRAFT_GAUGE_INACTIVE_SPLIT_BYTES) ==
               fixture_gauge(0, GRAFT_GAUGE_RESERVED_BYTES));
}

static void matches_a_model(void) {
  const mock_config configs[] = {
      {.features = 0},
      {.features = MOCK_STREAMS},
      {.features = MOCK_STREAMS | MOCK_VISIBLE, .alignment_bytes = 16},
      {.features = MOCK_STREAMS, .alignment_bytes = 4096, .max_allocation_bytes = 3 * MIB},
      {.features = MOCK_STREAMS, .max_allocation_bytes = MIB},
      {.features = MOCK_STREAMS | MOCK_UNPOOLED},
  };
  for (size_t i = 0; i < GRAFT_COUNT_OF(configs); i++) {
    fixture_seed(i);
    fixture_start(configs[i]);
    uint64_t limit_bytes = configs[i].max_allocation_bytes;
    slot slots[SLOT_COUNT] = {0};
    for (int step = 0; step < 1200; step++) {
      slot *held = &slots[fixture_below(SLOT_COUNT)];
      bool fills = !held->buffer || fixture_one_in(2);
      if (held->buffer) empty_slot(held);
      if (fills) fill_slot(held, limit_bytes ? limit_bytes : 12 * MIB);
      if (fixture_one_in(50)) mock_finish();
      if (fixture_one_in(200)) empty_cache_and_check();
      if (fixture_one_in(3))
        check_model(slots); /* Not always, as reading statistics merges blocks. */
    }
    for (size_t j = 0; j < SLOT_COUNT; j++)
      if (slots[j].buffer) empty_slot(&slots[j]);
    empty_cache_and_check();
    for (graft_gauge gauge = 0; gauge < GRAFT_GAUGE_COUNT; gauge++)
      GRAFT_EXPECT(!fixture_gauge(0, gauge));
    GRAFT_EXPECT(!mock.live_blocks);
    fixture_stop();
  }
}

/* ------------------------------------------------------------------------ Caching */

static void splits_and_merges(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  graft_buffer *buffers[4];
  for (size_t i = 0; i < 4; i++) buffers[i] = fixture_allocate(fixture.streams[0], 1000);
  char *start = graft_buffer_address(buffers[0]);
  GRAFT_EXPECT(graft_buffer_address(buffers[3]) == start + 3 * KIB);
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_ALLOCATED_BYTES) == 4 * KIB);

  graft_buffer_release(buffers[0]);
  graft_buffer_release(buffers[2]);
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_INACTIVE_SPLITS) == 3);
  graft_buffer_release(buffers[1]);
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_INACTIVE_SPLITS) == 2);
  graft_buffer *merged = fixture_allocate(fixture.streams[0], 3 * KIB);
  GRAFT_EXPECT(graft_buffer_address(merged) == start && mock.allocations == 1);

  graft_buffer_release(merged);
  graft_buffer_release(buffers[3]);
  GRAFT_EXPECT(!fixture_gauge(0, GRAFT_GAUGE_INACTIVE_SPLITS) && mock.live_blocks == 1);
  graft_buffer_release(fixture_allocate(fixture_stream(0, 1), 1000));
  GRAFT_EXPECT(mock.allocations == 2 && !mock.host_waits);
  fixture_stop();
}

static void resets_peaks_and_totals(void) {
  fixture_start((mock_config){0});
  graft_buffer *kept = fixture_allocate(fixture.streams[0], 64);
  graft_buffer_release(fixture_allocate(fixture.streams[0], 128));
  graft_memory_stats stats;
  const graft_stat *bytes = &stats.gauges[GRAFT_GAUGE_ALLOCATED_BYTES][GRAFT_POOL_SMALL];
  graft_allocator_stats(fixture.devices[0], &stats);
  GRAFT_EXPECT(bytes->peak == 192 && bytes->allocated == 192 && bytes->freed == 128);
  graft_allocator_reset_peaks(fixture.devices[0]);
  graft_allocator_stats(fixture.devices[0], &stats);
  GRAFT_EXPECT(bytes->peak == 64 && bytes->allocated == 192);
  graft_allocator_reset_totals(fixture.devices[0]);
  graft_allocator_stats(fixture.devices[0], &stats);
  GRAFT_EXPECT(bytes->current == 64 && !bytes->allocated && !bytes->freed);
  graft_buffer_release(kept);
  fixture_stop();
}

/* Leaves a write to the buffer queued on `stream`, or for another device, a write of its own. */
static void use_on(graft_stream *stream, graft_buffer *buffer) {
  if (graft_stream_device(stream) == graft_buffer_device(buffer)) {
    graft_view byte = view_make(GRAFT_DTYPE_UINT8, 0, NULL, NULL);
    graft_view dst = view_on_device(byte, stream, buffer, 0);
    graft_view src = view_on_host(byte, &(char){1});
    EXPECT_OK(graft_copy(&dst, &src, true));
  } else {
    graft_buffer_release(fixture_upload(stream, "x", 1));
  }
  EXPECT_OK(graft_buffer_record_stream(buffer, stream));
}

static void gives_back_the_cache_before_running_out(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_HOLLOW, .memory_bytes = 33 * MIB});
  graft_buffer *buffer = fixture_allocate(fixture_stream(0, 1), 30 * MIB);
  use_on(fixture_stream(0, 2), buffer);
  graft_buffer_release(buffer);
  graft_buffer *large = fixture_allocate(fixture.streams[0], 32 * MIB);
  graft_buffer *small =
      fixture_allocate(fixture.streams[0], 512 * KIB); /* No room for a whole segment. */

  graft_status status = graft_buffer_allocate(fixture.streams[0], 3 * MIB, &buffer);
  GRAFT_EXPECT(!buffer && strstr(graft_status_message(status), "the mock is full"));
  EXPECT_STATUS(status, GRAFT_CODE_OUT_OF_MEMORY,
                "mock:0 out of memory. Tried to allocate 3.00 MiB. The device has 33.00 MiB, of "
                "which 512.00 KiB is free. Tensors hold 32.50 MiB");
  graft_memory_stats stats;
  graft_allocator_stats(fixture.devices[0], &stats);
  GRAFT_EXPECT(stats.retries == 3 && stats.out_of_memory_errors == 1);
  graft_buffer_release(large);
  graft_buffer_release(small);
  fixture_stop();
}

static void waits_for_another_device_before_running_out(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_HOLLOW, .memory_bytes = 32 * MIB});
  graft_buffer *buffer = fixture_allocate(fixture.streams[0], 30 * MIB);
  use_on(fixture.streams[1], buffer);
  graft_buffer_release(buffer);
  graft_buffer_release(fixture_allocate(fixture.streams[0], 30 * MIB));
  fixture_stop();
}

static void refuses_impossible_sizes(void) {
  fixture_start((mock_config){.features = MOCK_HOLLOW, .max_allocation_bytes = MIB});
  const uint64_t sizes[] = {MIB + 1, UINT64_C(1) << 63, UINT64_MAX};
  graft_buffer *buffer;
  for (size_t i = 0; i < GRAFT_COUNT_OF(sizes); i++)
    EXPECT_STATUS(graft_buffer_allocate(fixture.streams[0], sizes[i], &buffer),
                  GRAFT_CODE_OUT_OF_MEMORY, "largest single allocation");
  graft_buffer_release(fixture_allocate(fixture.streams[0], MIB));
  fixture_stop();
}

static void keeps_to_the_limit_of_the_process(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_HOLLOW});
  graft_buffer_release(fixture_allocate(fixture_stream(0, 1), 20 * MIB));
  graft_allocator_set_limit(fixture.devices[0], 5 * MIB);
  graft_buffer *first = fixture_allocate(fixture.streams[0], 3 * MIB), *second;
  GRAFT_EXPECT(mock.used_bytes[0] == 3 * MIB);
  EXPECT_STATUS(graft_buffer_allocate(fixture.streams[0], 3 * MIB, &second),
                GRAFT_CODE_OUT_OF_MEMORY, "limited to 5242880 bytes");
  graft_buffer_release(fixture_allocate(fixture.streams[1], 30 * MIB));
  graft_buffer_release(first);
  fixture_stop();
}

/* ------------------------------------------------------------------------ The budget */

static uint64_t peak_reserved_bytes(void) {
  graft_memory_stats stats;
  graft_allocator_stats(fixture.devices[0], &stats);
  return (uint64_t)stats.gauges[GRAFT_GAUGE_RESERVED_BYTES][GRAFT_POOL_ALL].peak;
}

static void bounds_what_a_growing_buffer_leaves_behind(void) {
  for (int variant = 0; variant < 3; variant++) {
    fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_HOLLOW});
    graft_buffer *buffer = NULL;
    for (uint64_t step = 1; step <= 100; step++) {
      graft_stream *stream = fixture_stream(0, variant == 1 ? (int64_t)step % 32 : 0);
      graft_buffer *larger = fixture_allocate(stream, 2 * MIB * step);
      if (variant == 2) use_on(stream, larger); /* The mock runs nothing unless it is waited for. */
      graft_buffer_release(buffer);
      buffer = larger;
    }
    GRAFT_EXPECT(peak_reserved_bytes() <= (variant == 2 ? 8 : 6) * (200 * MIB));
    GRAFT_EXPECT(variant == 2 || !mock.host_waits);
    graft_buffer_release(buffer);
    fixture_stop();
  }
}

typedef struct phase {
  int64_t stream;
  size_t count;
  uint64_t size_bytes;
} phase;

static void run_phase(phase each) {
  graft_buffer *buffers[256];
  for (size_t i = 0; i < each.count; i++)
    buffers[i] = fixture_allocate(fixture_stream(0, each.stream), each.size_bytes);
  for (size_t i = 0; i < each.count; i++) graft_buffer_release(buffers[i]);
}

static void bounds_what_streams_leave_behind(void) {
  const phase phases[] = {{.count = 200, .size_bytes = MIB}, {.count = 1, .size_bytes = 200 * MIB}};
  for (size_t i = 0; i < GRAFT_COUNT_OF(phases); i++) {
    fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_HOLLOW});
    for (int64_t turn = 0; turn < 96; turn++) {
      run_phase((phase){turn % 32, phases[i].count, phases[i].size_bytes});
      GRAFT_EXPECT(mock.used_bytes[0] <= (turn < 32 ? 432 : 1160) * MIB);
    }
    fixture_stop();
  }
}

static void expect_steady(const phase *phases, size_t count, int warm_up_rounds) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_HOLLOW});
  int allocations = 0;
  for (int round = 0; round < warm_up_rounds + 3; round++) {
    if (round == warm_up_rounds) allocations = mock.allocations;
    for (size_t i = 0; i < count; i++) run_phase(phases[i]);
  }
  GRAFT_EXPECT(mock.allocations == allocations && !mock.host_waits);
  fixture_stop();
}

static void a_steady_loop_stops_allocating(void) {
  const phase one_stream[] = {
      {0, 200, MIB}, {0, 60, 3 * MIB}, {0, 10, 30 * MIB}, {0, 3, 100 * MIB}, {0, 1, 320 * MIB}};
  expect_steady(one_stream, 2, 1);
  expect_steady(one_stream, GRAFT_COUNT_OF(one_stream), 2);

  /* Together these take four times the peak. */
  const phase streams[] = {{0, 200, MIB}, {1, 10, 20 * MIB}, {2, 2, 100 * MIB}, {3, 1, 200 * MIB}};
  expect_steady(streams, GRAFT_COUNT_OF(streams), 3);

  for (uint64_t seed = 0; seed < 30; seed++) {
    fixture_seed(seed);
    phase random[12];
    for (size_t i = 0; i < GRAFT_COUNT_OF(random); i++) {
      const size_t count = (size_t)1 << fixture_below(9);
      random[i] = (phase){(int64_t)fixture_below(2), count, 1 + fixture_below(400 * MIB / count)};
    }
    expect_steady(random, GRAFT_COUNT_OF(random), 4);
  }
}

/* ------------------------------------------------------------------------ Other streams */

static bool is_reused(const void *address) {
  graft_buffer *buffer = fixture_allocate(fixture.streams[0], 100);
  bool is_same = graft_buffer_address(buffer) == address;
  graft_buffer_release(buffer);
  return is_same;
}

static void delays_reuse_until_every_recorded_stream_has_passed(void) {
  for (size_t last = 0; last < 3; last++) {
    fixture_start((mock_config){.features = MOCK_STREAMS});
    graft_stream *users[] = {fixture_stream(0, 1), fixture_stream(0, 40), fixture.streams[1]};
    graft_buffer *buffer = fixture_allocate(fixture.streams[0], 100);
    const void *address = graft_buffer_address(buffer);
    for (size_t i = 0; i < 6; i++) use_on(users[i % 3], buffer);
    graft_buffer_release(buffer);
    GRAFT_EXPECT(!mock.host_waits);
    for (size_t i = 1; i <= 3; i++) {
      GRAFT_EXPECT(!is_reused(address));
      GRAFT_EXPECT(!fixture_gauge(0, GRAFT_GAUGE_ALLOCATIONS) &&
                   fixture_gauge(0, GRAFT_GAUGE_ACTIVE) == 1);
      EXPECT_OK(graft_stream_synchronize(users[(last + i) % 3]));
    }
    GRAFT_EXPECT(is_reused(address));
    fixture_stop();
  }
}

static void reuses_without_a_wait_once_the_work_is_done(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  graft_buffer *buffer = fixture_allocate(fixture.streams[0], 100);
  const void *address = graft_buffer_address(buffer);
  use_on(fixture.streams[0], buffer);
  graft_buffer_release(buffer);
  GRAFT_EXPECT(is_reused(address));

  buffer = fixture_allocate(fixture.streams[0], 100);
  use_on(fixture_stream(0, 1), buffer);
  graft_buffer_release(buffer);
  GRAFT_EXPECT(!is_reused(address));
  mock_finish();
  GRAFT_EXPECT(is_reused(address) && !mock.host_waits);
  fixture_stop();
}

static void frees_unpooled_memory_when_its_work_is_done(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_UNPOOLED});
  graft_buffer *buffer = fixture_upload(fixture.streams[0], "odd", 3);
  GRAFT_EXPECT(mock.used_bytes[0] == 3 && mock.replacements == 1);
  graft_buffer_release(buffer);
  GRAFT_EXPECT(mock.live_blocks == 1 && !mock.host_waits);
  EXPECT_OK(graft_stream_synchronize(fixture.streams[0]));
  GRAFT_EXPECT(!mock.live_blocks);
  graft_buffer_release(fixture_allocate(fixture.streams[0], 3));
  GRAFT_EXPECT(!mock.live_blocks);
  fixture_stop();
}

/* ------------------------------------------------------------------------ Adoption */

static _Alignas(64) char host_memory[16384];
static int host_releases;

static void count_release(void *owner) {
  GRAFT_EXPECT(owner == host_memory);
  host_releases++;
}

static graft_status adopt(size_t offset_bytes, uint64_t size_bytes, graft_buffer **out_buffer) {
  return graft_buffer_adopt(fixture.streams[0], host_memory + offset_bytes, size_bytes,
                            count_release, host_memory, out_buffer);
}

static void adopts_host_memory(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_VISIBLE | MOCK_WRAP});
  graft_buffer *buffer, *again;
  EXPECT_OK(adopt(0, sizeof host_memory, &buffer));
  GRAFT_EXPECT(graft_buffer_address(buffer) == host_memory && !mock.allocations);
  GRAFT_EXPECT(graft_buffer_find(fixture.backend, host_memory + 9000) == buffer);
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_ALLOCATED_BYTES) == sizeof host_memory);
  EXPECT_STATUS(adopt(64, 8192, &again), GRAFT_CODE_FAILED, "already in use");
  use_on(fixture.streams[0], buffer);
  graft_buffer_release(buffer);
  GRAFT_EXPECT(!host_releases);
  EXPECT_OK(graft_stream_synchronize(fixture.streams[0]));
  GRAFT_EXPECT(host_releases == 1 && host_memory[0] == 1 && !mock.live_blocks);

  EXPECT_DECLINED(adopt(0, 100, &buffer));
  EXPECT_DECLINED(adopt(16, 8192, &buffer));
  graft_allocator_set_limit(fixture.devices[0], 100);
  EXPECT_DECLINED(adopt(0, 8192, &buffer));
  fixture_stop();

  const unsigned unable[] = {MOCK_VISIBLE, MOCK_WRAP, MOCK_VISIBLE | MOCK_WRAP | MOCK_DECLINES};
  for (size_t i = 0; i < GRAFT_COUNT_OF(unable); i++) {
    fixture_start((mock_config){.features = unable[i]});
    EXPECT_DECLINED(adopt(0, 8192, &buffer));
    fixture_stop();
  }
  GRAFT_EXPECT(host_releases == 1);
}

/* Growing sizes make the allocator wait for the stream, so it is the first to hear of the failure.
 */
static void queued_work_that_lacked_memory_is_not_retried_away(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_HOLLOW});
  mock.lacks_memory_for_work = true;
  graft_stream *stream = fixture.streams[0];
  mock_queue_failure(stream);
  graft_status status = NULL;
  for (uint64_t mebibytes = 12; !status && mebibytes < 200; mebibytes += 2) {
    graft_buffer *buffer;
    status = graft_buffer_allocate(stream, mebibytes << 20, &buffer);
    graft_buffer_release(buffer);
  }
  EXPECT_STATUS(status, GRAFT_CODE_FAILED, "mock fault");
  fixture_stop();
}

int main(void) {
  GRAFT_RUN(queued_work_that_lacked_memory_is_not_retried_away);
  GRAFT_RUN(matches_a_model);
  GRAFT_RUN(splits_and_merges);
  GRAFT_RUN(resets_peaks_and_totals);
  GRAFT_RUN(gives_back_the_cache_before_running_out);
  GRAFT_RUN(refuses_impossible_sizes);
  GRAFT_RUN(keeps_to_the_limit_of_the_process);
  GRAFT_RUN(bounds_what_a_growing_buffer_leaves_behind);
  GRAFT_RUN(bounds_what_streams_leave_behind);
  GRAFT_RUN(a_steady_loop_stops_allocating);
  GRAFT_RUN(delays_reuse_until_every_recorded_stream_has_passed);
  GRAFT_RUN(reuses_without_a_wait_once_the_work_is_done);
  GRAFT_RUN(frees_unpooled_memory_when_its_work_is_done);
  GRAFT_RUN(adopts_host_memory);
  GRAFT_RUN(waits_for_another_device_before_running_out);
}
