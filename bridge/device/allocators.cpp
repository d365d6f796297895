// The runtime's device and pinned allocators, behind PyTorch's interfaces.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include "bridge/frontend.h"
#include "bridge/tensors.h"

namespace graft {
namespace {

void report_to_profiler(const graft_buffer *buffer, int64_t sign) {
  if (!c10::memoryProfilingEnabled() || graft_backend_is_forked(backend)) return;
  graft_memory_stats stats;
  graft_allocator_stats(graft_buffer_device(buffer), &stats);
  c10::reportMemoryUsageToProfiler(
      graft_buffer_address(buffer), sign * static_cast<int64_t>(graft_buffer_size_bytes(buffer)),
      stats.gauges[GRAFT_GAUGE_ALLOCATED_BYTES][GRAFT_POOL_ALL].current,
      stats.gauges[GRAFT_GAUGE_RESERVED_BYTES][GRAFT_POOL_ALL].current,
      device_of(graft_buffer_device(buffer)));
}

void release_buffer(void *context) {
  report_to_profiler(static_cast<graft_buffer *>(context), -1);
  graft_buffer_release(static_cast<graft_buffer *>(context));
}

c10::CachingAllocator::Stat torch_stat(const graft_stat &stat) {
  return {stat.current, stat.peak, stat.allocated, stat.freed};
}

class DeviceAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t size_bytes) override {
    graft_stream *stream = current_stream(-1);
    if (!size_bytes) return {nullptr, device_of(graft_stream_device(stream))};
    graft_buffer *buffer = nullptr;
    check(graft_buffer_allocate(stream, size_bytes, &buffer));
    return data_of(buffer);
  }

  void copy_data(void *dst, const void *src, size_t size_bytes) const override {
    check(graft_copy_pointers(backend, dst, src, size_bytes, find_current_stream));
  }

  bool initialized() override {
    for (int32_t i = 0; i < GRAFT_MAX_DEVICES; i++)
      if (graft_device_is_open(backend, i)) return true;
    return false;
  }

  void emptyCache(c10::MempoolId_t) override {
    for (int32_t i = 0; i < GRAFT_MAX_DEVICES; i++)
      if (graft_device_is_open(backend, i))
        check(graft_allocator_empty_cache(device_at(static_cast<c10::DeviceIndex>(i))));
  }

  void recordStream(const c10::DataPtr &data, c10::Stream stream) override {
    record_stream(data, stream);
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    graft_memory_stats ours;
    graft_allocator_stats(device_at(index), &ours);
    c10::CachingDeviceAllocator::DeviceStats stats;
    const auto fill = [&](c10::CachingAllocator::StatArray &pools, graft_gauge gauge) {
      for (size_t pool = 0; pool < GRAFT_POOL_COUNT; pool++)
        pools[pool] = torch_stat(ours.gauges[gauge][pool]);
    };
    fill(stats.allocation, GRAFT_GAUGE_ALLOCATIONS);
    fill(stats.allocated_bytes, GRAFT_GAUGE_ALLOCATED_BYTES);
    fill(stats.active, GRAFT_GAUGE_ACTIVE);
    fill(stats.active_bytes, GRAFT_GAUGE_ACTIVE_BYTES);
    fill(stats.segment, GRAFT_GAUGE_SEGMENTS);
    fill(stats.reserved_bytes, GRAFT_GAUGE_RESERVED_BYTES);
    fill(stats.inactive_split, GRAFT_GAUGE_INACTIVE_SPLITS);
    fill(stats.inactive_split_bytes, GRAFT_GAUGE_INACTIVE_SPLIT_BYTES);
    fill(stats.requested_bytes, GRAFT_GAUGE_REQUESTED_BYTES);
    stats.num_alloc_retries = ours.retries;
    stats.num_ooms = ours.out_of_memory_errors;
    stats.num_device_alloc = stats.segment[GRAFT_POOL_ALL].allocated;
    stats.num_device_free = stats.segment[GRAFT_POOL_ALL].freed;
    stats.max_split_size = -1;
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex index) override {
    graft_allocator_reset_totals(device_at(index));
  }

  void resetPeakStats(c10::DeviceIndex index) override {
    graft_allocator_reset_peaks(device_at(index));
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    uint64_t free_bytes = 0, total_bytes = 0;
    check(graft_device_query_memory(device_at(index), &free_bytes, &total_bytes));
    return {free_bytes, total_bytes};
  }
};

class PinnedAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(size_t size_bytes) override {
    if (!size_bytes) return {nullptr, at::kCPU};
    graft_pinned *block = nullptr;
    check(graft_pinned_allocate(device_at(-1), size_bytes, &block));
    return {graft_pinned_address(block), block, release, at::kCPU};
  }

  bool is_simple_data_ptr(const c10::DataPtr &data) const override {
    return !data || data.get_deleter() == release;
  }

  void copy_data(void *dst, const void *src, size_t size_bytes) const override {
    default_copy_data(dst, src, size_bytes);
  }

  bool record_event(void *address, void *, c10::Stream stream) override {
    graft_pinned *block = graft_pinned_find(backend, address);
    if (block) check(graft_pinned_hold(block, stream_of(stream)));
    return block;
  }

  void empty_cache() override { graft_pinned_empty_cache(backend); }

  at::HostStats get_stats() override {
    graft_pinned_stats ours;
    graft_pinned_get_stats(backend, &ours);
    at::HostStats stats;
    stats.active_requests = torch_stat(ours.active);
    stats.active_bytes = torch_stat(ours.active_bytes);
    stats.allocations = torch_stat(ours.blocks);
    stats.allocated_bytes = torch_stat(ours.reserved_bytes);
    stats.num_host_alloc = ours.blocks.allocated;
    stats.num_host_free = ours.blocks.freed;
    return stats;
  }

  void reset_accumulated_stats() override {
    graft_pinned_reset_stats(backend, graft_stat_reset_totals);
  }
  void reset_peak_stats() override { graft_pinned_reset_stats(backend, graft_stat_reset_peak); }

 private:
  static void release(void *block) { graft_pinned_release(static_cast<graft_pinned *>(block)); }
};

// Never destroyed: tensors may outlive every static object.
DeviceAllocator *const the_device_allocator = new DeviceAllocator;
PinnedAllocator *const the_pinned_allocator = new PinnedAllocator;

}  // namespace

c10::Allocator *device_allocator() { return the_device_allocator; }

c10::Allocator *pinned_allocator() { return the_pinned_allocator; }

c10::DataPtr data_of(graft_buffer *buffer) {
  report_to_profiler(buffer, 1);
  return {graft_buffer_address(buffer), buffer, release_buffer,
          device_of(graft_buffer_device(buffer))};
}

graft_buffer *buffer_of(const c10::DataPtr &data) {
  if (auto *buffer = data.cast_context<graft_buffer>(release_buffer)) return buffer;
  if (!data) return nullptr;
  // Slices of storages and DLPack imports carry only an address.
  graft_buffer *buffer = graft_buffer_find(backend, data.get());
  TORCH_CHECK(buffer && device_of(graft_buffer_device(buffer)) == data.device(), data.get(),
              " is not memory that Graft allocated on ", data.device());
  return buffer;
}

void record_stream(const c10::DataPtr &data, c10::Stream stream) {
  graft_stream *user = stream_of(stream);
  if (graft_buffer *buffer = buffer_of(data)) check(graft_buffer_record_stream(buffer, user));
}

void install_allocators() {
  c10::SetAllocator(kDeviceType, the_device_allocator);
  at::setHostAllocator(kDeviceType, the_pinned_allocator);
}

}  // namespace graft
