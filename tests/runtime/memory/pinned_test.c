#include "tests/runtime/support/fixture.h"

static graft_pinned *allocate(uint64_t size_bytes) {
  graft_pinned *block;
  EXPECT_OK(graft_pinned_allocate(fixture.devices[0], size_bytes, &block));
  GRAFT_EXPECT((uintptr_t)graft_pinned_address(block) % 64 == 0);
  return block;
}

static bool is_reused(const graft_pinned *released, uint64_t size_bytes) {
  graft_pinned *block = allocate(size_bytes);
  graft_pinned_release(block);
  return block == released;
}

static void caches_blocks_of_a_near_size(void) {
  const unsigned features[] = {0, MOCK_STREAMS, MOCK_STREAMS | MOCK_PINNED};
  for (size_t i = 0; i < GRAFT_COUNT_OF(features); i++) {
    fixture_start((mock_config){.features = features[i]});
    graft_pinned *block = allocate(5000);
    char *address = graft_pinned_address(block);
    memset(address, 1, 5000);
    GRAFT_EXPECT(graft_pinned_find(fixture.backend, address + 4999) == block);
    GRAFT_EXPECT(!graft_pinned_find(fixture.backend, &block) && !is_reused(block, 10));
    graft_pinned_release(block);
    GRAFT_EXPECT(!graft_pinned_find(fixture.backend, address));
    GRAFT_EXPECT(is_reused(block, 4000) && !is_reused(block, 1000) && !is_reused(block, 6000));

    block = allocate(5000);
    graft_pinned_empty_cache(fixture.backend);
    graft_pinned_stats stats;
    graft_pinned_get_stats(fixture.backend, &stats);
    GRAFT_EXPECT(stats.blocks.current == 1 && stats.blocks.peak == 4 && stats.active.current == 1);
    GRAFT_EXPECT(stats.reserved_bytes.current == 5120 && stats.active_bytes.current == 5120);
    GRAFT_EXPECT(mock.used_pinned_bytes == (features[i] & MOCK_PINNED ? 5120 : 0));
    graft_pinned_reset_stats(fixture.backend, graft_stat_reset_peak);
    graft_pinned_get_stats(fixture.backend, &stats);
    GRAFT_EXPECT(stats.blocks.peak == 1);
    graft_pinned_release(block);
    fixture_stop();
  }
}

static void hold_behind_work(graft_pinned *block, graft_stream *stream) {
  graft_buffer_release(fixture_upload(stream, "x", 1));
  EXPECT_OK(graft_pinned_hold(block, stream));
}

static void keeps_a_held_block_until_each_stream_has_passed(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_PINNED});
  graft_pinned *block = allocate(5000);
  hold_behind_work(block, fixture.streams[0]);
  hold_behind_work(block, fixture.streams[1]);
  graft_pinned_release(block);
  GRAFT_EXPECT(!is_reused(block, 5000) && !mock.host_waits);
  EXPECT_OK(graft_stream_synchronize(fixture.streams[0]));
  graft_pinned_empty_cache(fixture.backend);
  GRAFT_EXPECT(!is_reused(block, 5000));
  graft_pinned_empty_cache(fixture.backend);
  mock_finish();
  GRAFT_EXPECT(is_reused(block, 5000));
  fixture_stop();
}

static void waits_if_it_cannot_hold(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS});
  graft_pinned *block = allocate(100);
  graft_buffer_release(fixture_upload(fixture.streams[0], "x", 1));
  graft_fault_arm(1, false);
  EXPECT_STATUS(graft_pinned_hold(block, fixture.streams[0]), GRAFT_CODE_FAILED, "out of memory");
  GRAFT_EXPECT(graft_fault_disarm() && mock.host_waits == 1);
  graft_pinned_release(block);
  fixture_stop();
}

static void gives_back_the_cache_before_running_out(void) {
  fixture_start((mock_config){.features = MOCK_STREAMS | MOCK_PINNED, .pinned_bytes = 10 * KIB});
  graft_pinned *block = allocate(4 * KIB), *refused;
  hold_behind_work(block, fixture.streams[0]);
  graft_pinned_release(block);
  block = allocate(8 * KIB);
  EXPECT_STATUS(graft_pinned_allocate(fixture.devices[0], 4 * KIB, &refused),
                GRAFT_CODE_OUT_OF_MEMORY, "4096 bytes of pinned memory");
  EXPECT_STATUS(graft_pinned_allocate(fixture.devices[0], UINT64_MAX, &refused), GRAFT_CODE_FAILED,
                "out of memory");
  graft_pinned_release(block);
  fixture_stop();
}

static void hold_at_once(size_t count, uint64_t size_bytes) {
  graft_pinned *blocks[256];
  for (size_t i = 0; i < count; i++) blocks[i] = allocate(size_bytes);
  for (size_t i = 0; i < count; i++) graft_pinned_release(blocks[i]);
}

static graft_pinned_stats read_stats(void) {
  graft_pinned_stats stats;
  graft_pinned_get_stats(fixture.backend, &stats);
  return stats;
}

static void bounds_what_sits_idle(void) {
  fixture_start((mock_config){0});
  for (size_t count = 256; count; count /= 2) hold_at_once(count, 16 * MIB / count);
  GRAFT_EXPECT((uint64_t)read_stats().reserved_bytes.current <= 64 * MIB);
  graft_pinned_empty_cache(fixture.backend);
  for (uint64_t size_bytes = MIB; size_bytes <= 32 * MIB; size_bytes += MIB)
    hold_at_once(1, size_bytes);
  GRAFT_EXPECT((uint64_t)read_stats().reserved_bytes.current <= 96 * MIB);
  fixture_stop();
}

static void a_steady_loop_stops_allocating(void) {
  fixture_start((mock_config){0});
  int64_t allocations = 0;
  for (int round = 0; round < 6; round++) {
    if (round == 3) allocations = read_stats().blocks.allocated;
    for (size_t count = 64; count; count /= 2) hold_at_once(count, 16 * MIB / count);
  }
  GRAFT_EXPECT(read_stats().blocks.allocated == allocations && read_stats().blocks.freed);
  fixture_stop();
}

int main(void) {
  GRAFT_RUN(bounds_what_sits_idle);
  GRAFT_RUN(a_steady_loop_stops_allocating);
  GRAFT_RUN(caches_blocks_of_a_near_size);
  GRAFT_RUN(keeps_a_held_block_until_each_stream_has_passed);
  GRAFT_RUN(waits_if_it_cannot_hold);
  GRAFT_RUN(gives_back_the_cache_before_running_out);
}
