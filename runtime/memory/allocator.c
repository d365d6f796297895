#include "runtime/memory/allocator.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/blocks.h"
#include "runtime/memory/race_uses.h"
#include "runtime/memory/size_classes.h"

#define MIB (UINT64_C(1) << 20)
#define SMALL_SEGMENT_BYTES (2 * MIB)
#define MEDIUM_BUFFER_BYTES (10 * MIB)
#define MEDIUM_SEGMENT_BYTES (20 * MIB)
#define LARGE_SEGMENT_STEP_BYTES (2 * MIB)
#define MAX_BUFFER_BYTES (UINT64_C(1) << 62)
#define MIN_ADOPTED_BYTES 8192

typedef struct graft_allocator {
  pthread_mutex_t mutex; /* Guards all of it. Never held across a call of the plugin. */
  graft_blocks blocks;
  uint64_t limit_bytes;
  graft_size_classes size_classes; /* Needs no lock. */
} graft_allocator;

static graft_allocator *allocator_of(const graft_segment *segment) {
  return segment->stream->device->allocator;
}

static graft_pool pool_for(uint64_t size_bytes) {
  return size_bytes <= GRAFT_SMALL_BUFFER_BYTES ? GRAFT_POOL_SMALL : GRAFT_POOL_LARGE;
}

/* ------------------------------------------------------------------------ Emptying the cache */

static void give_back(graft_deferred *deferred) {
  graft_segment *segment = GRAFT_CONTAINER_OF(deferred, graft_segment, deferred);
  graft_allocator *allocator = allocator_of(segment);
  pthread_mutex_lock(&allocator->mutex);
  graft_blocks_forget(&allocator->blocks, segment);
  pthread_mutex_unlock(&allocator->mutex);
  graft_segment_release(segment);
}

/* Returns each segment to the plugin once its stream has finished using it. */
static void retire_segments(graft_segment *removed) {
  for (graft_segment *next; removed; removed = next) {
    next = removed->next;
    graft_deferred_add(removed->stream, &removed->deferred, give_back);
  }
}

static void retire_idle_segments(graft_allocator *allocator) {
  pthread_mutex_lock(&allocator->mutex);
  graft_segment *idle = graft_blocks_remove_idle(&allocator->blocks);
  pthread_mutex_unlock(&allocator->mutex);
  retire_segments(idle);
}

/* Evicts idle segments after a miss. They are freed only when their stream catches up, so a program
 * that runs far ahead of its device is made to wait. It is not while a collective is queued, which
 * may be waiting for this very thread. */
static graft_status keep_to_budget(const graft_segment *added) {
  graft_allocator *allocator = allocator_of(added);
  uint64_t budget_bytes;
  pthread_mutex_lock(&allocator->mutex);
  graft_segment *evicted = graft_blocks_evict(&allocator->blocks, added, &budget_bytes);
  const bool is_far_ahead = evicted && allocator->blocks.leaving_bytes > budget_bytes / 2;
  pthread_mutex_unlock(&allocator->mutex);
  retire_segments(evicted);
  if (!is_far_ahead || graft_streams_await_other_ranks(added->stream->device)) return NULL;
  graft_status earlier = graft_stream_drain(added->stream);
  if (graft_status_code(earlier) != GRAFT_CODE_OUT_OF_MEMORY) return earlier;
  /* That was queued work. Taken for this allocation's failure, it would be dropped for a retry. */
  graft_status status = graft_status_make(GRAFT_CODE_FAILED, "%s", graft_status_message(earlier));
  graft_status_free(earlier);
  return status;
}

static bool has_waiting_buffers(graft_allocator *allocator) {
  pthread_mutex_lock(&allocator->mutex);
  bool has = graft_blocks_reading(&allocator->blocks, GRAFT_GAUGE_ACTIVE) >
             graft_blocks_reading(&allocator->blocks, GRAFT_GAUGE_ALLOCATIONS);
  pthread_mutex_unlock(&allocator->mutex);
  return has;
}

/* The memory of a lost device goes back with no wait. */
static graft_status drain_unless_lost(graft_device *device) {
  if (!graft_device_is_lost(device)) return graft_device_drain(device);
  graft_deferred_poll(device);
  return NULL;
}

graft_status graft_allocator_empty_cache(graft_device *device) {
  graft_backend *backend = device->backend;
  GRAFT_TRY(drain_unless_lost(device)); /* Frees the buffers that wait for other streams. */
  /* Those that are left wait for streams of other devices. */
  for (int32_t i = 0; i < backend->device_count && has_waiting_buffers(device->allocator); i++)
    if (graft_device_is_open(backend, i)) GRAFT_TRY(drain_unless_lost(&backend->devices[i]));
  retire_idle_segments(device->allocator);
  return drain_unless_lost(device);
}

/* ------------------------------------------------------------------------ Allocating */

static graft_status take_cached(const graft_block_request *wanted, graft_buffer **out_buffer) {
  if (!wanted->is_pooled) return NULL;
  graft_allocator *allocator = wanted->stream->device->allocator;
  pthread_mutex_lock(&allocator->mutex);
  graft_status status = graft_blocks_take(&allocator->blocks, wanted, out_buffer);
  pthread_mutex_unlock(&allocator->mutex);
  return status;
}

static graft_status check_limit(const graft_allocator *allocator, uint64_t more_bytes) {
  if (graft_blocks_reading(&allocator->blocks, GRAFT_GAUGE_RESERVED_BYTES) + more_bytes <=
      allocator->limit_bytes)
    return NULL;
  return graft_status_make(GRAFT_CODE_OUT_OF_MEMORY, "this process is limited to %" PRIu64 " bytes",
                           allocator->limit_bytes);
}

static graft_status check_room(graft_allocator *allocator, uint64_t more_bytes) {
  pthread_mutex_lock(&allocator->mutex);
  graft_status status = check_limit(allocator, more_bytes);
  pthread_mutex_unlock(&allocator->mutex);
  return status;
}

/* Serves the request from a new segment, which it consumes. */
static graft_status take_from(graft_segment *segment, const graft_block_request *wanted,
                              graft_buffer **out_buffer) {
  graft_allocator *allocator = allocator_of(segment);
  pthread_mutex_lock(&allocator->mutex);
  graft_status status = check_limit(allocator, segment->range.size_bytes);
  if (!status) status = graft_blocks_take_from(&allocator->blocks, segment, wanted, out_buffer);
  pthread_mutex_unlock(&allocator->mutex);
  if (status) graft_segment_release(segment);
  return status;
}

static graft_status grow(const graft_block_request *wanted, uint64_t segment_bytes,
                         graft_buffer **out_buffer) {
  graft_segment *segment;
  GRAFT_TRY(check_room(wanted->stream->device->allocator, segment_bytes));
  GRAFT_TRY(graft_segment_allocate(wanted->stream, segment_bytes, &segment));
  GRAFT_TRY(take_from(segment, wanted, out_buffer));
  graft_status status = wanted->is_pooled ? keep_to_budget(segment) : NULL;
  if (!status) return NULL;
  graft_buffer_release(*out_buffer);
  *out_buffer = NULL;
  return status;
}

static uint64_t preferred_segment_bytes(const graft_block_request *wanted) {
  const graft_device_info *info = &wanted->stream->device->info;
  if (!wanted->is_pooled) return wanted->block_bytes;
  uint64_t size_bytes = graft_round_up(wanted->block_bytes, LARGE_SEGMENT_STEP_BYTES);
  if (wanted->block_bytes < MEDIUM_BUFFER_BYTES)
    size_bytes = wanted->pool == GRAFT_POOL_SMALL ? SMALL_SEGMENT_BYTES : MEDIUM_SEGMENT_BYTES;
  size_bytes = graft_round_up(size_bytes, info->alignment_bytes);
  return size_bytes <= info->max_allocation_bytes ? size_bytes : wanted->block_bytes;
}

static bool is_out_of_memory(graft_status status) {
  return graft_status_code(status) == GRAFT_CODE_OUT_OF_MEMORY;
}

static graft_status release_and_retry(const graft_block_request *wanted,
                                      graft_buffer **out_buffer) {
  graft_device *device = wanted->stream->device;
  pthread_mutex_lock(&device->allocator->mutex);
  device->allocator->blocks.stats.retries++;
  pthread_mutex_unlock(&device->allocator->mutex);

  GRAFT_TRY(graft_allocator_empty_cache(device));
  GRAFT_TRY(take_cached(wanted, out_buffer));
  if (*out_buffer) return NULL;
  uint64_t segment_bytes = preferred_segment_bytes(wanted);
  graft_status status = grow(wanted, segment_bytes, out_buffer);
  if (!is_out_of_memory(status) || segment_bytes == wanted->block_bytes) return status;
  graft_status_free(status);
  return grow(wanted, wanted->block_bytes, out_buffer);
}

typedef struct size_text {
  char text[32];
} size_text;

static size_text describe(uint64_t size_bytes) {
  static const char *const units[] = {"bytes", "KiB", "MiB", "GiB"};
  double amount = (double)size_bytes;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < GRAFT_COUNT_OF(units); unit++) amount /= 1024;
  size_text size;
  snprintf(size.text, sizeof size.text, "%.*f %s", unit ? 2 : 0, amount, units[unit]);
  return size;
}

static graft_status explain(graft_status cause, graft_device *device, uint64_t size_bytes) {
  if (!is_out_of_memory(cause))
    return graft_status_note(cause, "allocating %s on %s", describe(size_bytes).text, device->name);
  graft_allocator *allocator = device->allocator;
  pthread_mutex_lock(&allocator->mutex);
  allocator->blocks.stats.out_of_memory_errors++;
  uint64_t allocated_bytes = graft_blocks_reading(&allocator->blocks, GRAFT_GAUGE_ALLOCATED_BYTES);
  uint64_t reserved_bytes = graft_blocks_reading(&allocator->blocks, GRAFT_GAUGE_RESERVED_BYTES);
  pthread_mutex_unlock(&allocator->mutex);
  uint64_t free_bytes = 0, total_bytes = 0;
  graft_status_free(graft_device_query_memory(device, &free_bytes, &total_bytes));
  return graft_status_note(cause,
                           "%s out of memory. Tried to allocate %s. The device has %s, of which %s "
                           "is free. Tensors hold %s, and %s more is reserved between them. Cause",
                           device->name, describe(size_bytes).text, describe(total_bytes).text,
                           describe(free_bytes).text, describe(allocated_bytes).text,
                           describe(reserved_bytes - allocated_bytes).text);
}

/* Succeeds with no buffer if the size stays exact, as it does when there is no room for slack. */
static graft_status take_size_class(graft_block_request wanted, graft_buffer **out_buffer) {
  graft_device *device = wanted.stream->device;
  wanted.block_bytes =
      graft_size_classes_choose(&device->allocator->size_classes, wanted.requested_bytes);
  wanted.pool = pool_for(wanted.block_bytes);
  const bool outgrows_indices = device->emulated_dtypes && wanted.block_bytes > INT32_MAX;
  if (wanted.block_bytes == wanted.requested_bytes || outgrows_indices ||
      wanted.block_bytes > device->info.max_allocation_bytes)
    return NULL;
  graft_status status = grow(&wanted, wanted.block_bytes, out_buffer);
  if (!is_out_of_memory(status)) return status;
  graft_status_free(status);
  return NULL;
}

static graft_status allocate(graft_stream *stream, uint64_t size_bytes, graft_buffer **out_buffer) {
  graft_device *device = stream->device;
  const graft_device_info *info = &device->info;
  graft_block_request wanted = {stream, size_bytes, size_bytes,
                                .is_pooled = !(info->flags & GRAFT_DEVICE_UNPOOLED)};
  if (wanted.is_pooled) wanted.block_bytes = graft_round_up(size_bytes, info->alignment_bytes);
  wanted.pool = pool_for(wanted.block_bytes);
  if (size_bytes > MAX_BUFFER_BYTES || wanted.block_bytes > info->max_allocation_bytes)
    return graft_status_make(GRAFT_CODE_OUT_OF_MEMORY, "it exceeds the largest single allocation");

  if (device->deferred_count) graft_deferred_poll(device);
  GRAFT_TRY(wanted.is_pooled ? take_cached(&wanted, out_buffer)
                             : take_size_class(wanted, out_buffer));
  if (*out_buffer) return NULL;
  graft_status status = grow(&wanted, preferred_segment_bytes(&wanted), out_buffer);
  if (!is_out_of_memory(status)) return status;
  graft_status_free(status);
  return release_and_retry(&wanted, out_buffer);
}

static graft_status tell_checker(graft_buffer **buffer) {
  graft_status status = graft_races_note_allocation(*buffer);
  if (!status) return NULL;
  graft_buffer_release(*buffer);
  *buffer = NULL;
  return status;
}

graft_status graft_buffer_allocate(graft_stream *stream, uint64_t size_bytes,
                                   graft_buffer **out_buffer) {
  *out_buffer = NULL;
  GRAFT_TRY(graft_loss_check(stream->device));
  graft_status status = allocate(stream, size_bytes, out_buffer);
  return status ? explain(status, stream->device, size_bytes) : tell_checker(out_buffer);
}

graft_status graft_buffer_adopt(graft_stream *stream, void *address, uint64_t size_bytes,
                                void (*release)(void *owner), void *owner,
                                graft_buffer **out_buffer) {
  *out_buffer = NULL;
  graft_device *device = stream->device;
  if (size_bytes < MIN_ADOPTED_BYTES || !graft_device_is_visible(device) ||
      !device->backend->tables.memory.wrap || size_bytes > device->info.max_allocation_bytes ||
      (uintptr_t)address % device->info.alignment_bytes)
    return GRAFT_DECLINED;
  graft_block_request wanted = {stream, size_bytes, size_bytes, pool_for(size_bytes),
                                .is_pooled = false};
  graft_segment *segment;
  graft_status status = graft_segment_wrap(stream, address, size_bytes, &segment);
  if (!status) status = take_from(segment, &wanted, out_buffer);
  if (status == GRAFT_DECLINED || is_out_of_memory(status)) {
    graft_status_free(status); /* An ordinary allocation knows how to make room. */
    return GRAFT_DECLINED;
  }
  if (status) return explain(status, device, size_bytes);
  GRAFT_TRY(tell_checker(out_buffer));
  segment->release_host_memory = release;
  segment->owner = owner;
  return NULL;
}

/* ------------------------------------------------------------------------ Releasing */

static void tell_plugin(const graft_buffer *buffer) {
  const graft_segment *segment = buffer->segment;
  graft_device *device = segment->stream->device;
  if (!device->backend->tables.memory.forget || !segment->is_pooled) return;
  graft_span span = {segment->handle, buffer->offset_bytes, buffer->requested_bytes,
                     GRAFT_DTYPE_UINT8, GRAFT_ACCESS_WRITE};
  device->backend->tables.memory.forget(device->impl, segment->stream->impl, &span);
}

/* Call with the allocator's mutex held. It unlocks the mutex. */
static void recycle_and_unlock(graft_allocator *allocator, graft_buffer *buffer) {
  graft_segment *segment = buffer->segment;
  bool is_pooled = segment->is_pooled;
  graft_blocks_recycle(&allocator->blocks, buffer);
  pthread_mutex_unlock(&allocator->mutex);
  if (!is_pooled) graft_deferred_add(segment->stream, &segment->deferred, give_back);
}

static void await_next_user(graft_deferred *deferred) {
  graft_buffer *buffer = GRAFT_CONTAINER_OF(deferred, graft_buffer, deferred);
  if (buffer->user_count) {
    graft_deferred_add(buffer->users[--buffer->user_count], deferred, await_next_user);
    return;
  }
  free(buffer->users);
  buffer->users = NULL;
  tell_plugin(buffer);
  graft_allocator *allocator = allocator_of(buffer->segment);
  pthread_mutex_lock(&allocator->mutex);
  recycle_and_unlock(allocator, buffer);
}

void graft_buffer_release(graft_buffer *buffer) {
  if (!buffer || graft_backend_is_forked(buffer->segment->stream->device->backend)) return;
  if (atomic_load_explicit(&buffer->holds, memory_order_acquire)) {
    if (buffer->holds-- > 0) return;
    buffer->holds = 0;
  }
  if (buffer->share) {
    graft_attachment *share = atomic_exchange(&buffer->share, NULL);
    share->release(share);
  }
  if (buffer->uses) graft_races_note_release(buffer);
  if (buffer->writer.stream) graft_writers_forget(buffer);
  buffer->history.lineage.count = 0;
  atomic_store_explicit(&buffer->is_lent, false, memory_order_relaxed);
  if (!buffer->user_count) tell_plugin(buffer);
  graft_allocator *allocator = allocator_of(buffer->segment);
  pthread_mutex_lock(&allocator->mutex);
  graft_blocks_retire(&allocator->blocks, buffer);
  if (!buffer->user_count) {
    recycle_and_unlock(allocator, buffer);
    return;
  }
  pthread_mutex_unlock(&allocator->mutex);
  await_next_user(&buffer->deferred);
}

void graft_buffer_hold(graft_buffer *buffer) { buffer->holds++; }

static bool has_user(const graft_buffer *buffer, const graft_stream *stream) {
  for (size_t i = 0; i < buffer->user_count; i++)
    if (buffer->users[i] == stream) return true;
  return stream == buffer->segment->stream;
}

static graft_status add_user(graft_buffer *buffer, graft_stream *stream) {
  if (has_user(buffer, stream)) return NULL;
  graft_stream **users =
      graft_heap_resize(buffer->users, (buffer->user_count + 1) * sizeof(graft_stream *));
  if (!users) return graft_status_no_memory();
  buffer->users = users;
  users[buffer->user_count++] = stream;
  return NULL;
}

graft_status graft_buffer_record_stream(graft_buffer *buffer, graft_stream *stream) {
  if (stream == buffer->segment->stream) return NULL;
  graft_allocator *allocator = allocator_of(buffer->segment);
  pthread_mutex_lock(&allocator->mutex);
  graft_status status = add_user(buffer, stream);
  pthread_mutex_unlock(&allocator->mutex);
  return status;
}

/* ------------------------------------------------------------------------ Queries and settings */

void *graft_buffer_address(const graft_buffer *buffer) {
  return buffer->segment->range.address + buffer->offset_bytes;
}

graft_device *graft_buffer_device(const graft_buffer *buffer) {
  return buffer->segment->stream->device;
}

uint64_t graft_buffer_size_bytes(const graft_buffer *buffer) { return buffer->requested_bytes; }

uint64_t graft_buffer_allocation_bytes(const graft_buffer *buffer) {
  return buffer->segment->range.size_bytes;
}

graft_size_classes *graft_allocator_size_classes(graft_device *device) {
  return &device->allocator->size_classes;
}

static graft_buffer *find_in(graft_allocator *allocator, const char *address) {
  pthread_mutex_lock(&allocator->mutex);
  graft_buffer *block = graft_blocks_find(&allocator->blocks, address);
  pthread_mutex_unlock(&allocator->mutex);
  return block;
}

graft_buffer *graft_buffer_find(graft_backend *backend, const void *address) {
  graft_buffer *buffer = NULL;
  for (int32_t i = 0; !buffer && i < backend->device_count; i++)
    if (graft_device_is_open(backend, i)) buffer = find_in(backend->devices[i].allocator, address);
  return buffer;
}

void graft_allocator_set_limit(graft_device *device, uint64_t limit_bytes) {
  pthread_mutex_lock(&device->allocator->mutex);
  device->allocator->limit_bytes = limit_bytes;
  pthread_mutex_unlock(&device->allocator->mutex);
}

void graft_allocator_stats(graft_device *device, graft_memory_stats *out_stats) {
  pthread_mutex_lock(&device->allocator->mutex);
  *out_stats = *graft_blocks_stats(&device->allocator->blocks);
  pthread_mutex_unlock(&device->allocator->mutex);
}

static void reset(graft_allocator *allocator, bool peaks) {
  pthread_mutex_lock(&allocator->mutex);
  graft_memory_stats *stats = graft_blocks_stats(&allocator->blocks);
  for (size_t gauge = 0; gauge < GRAFT_GAUGE_COUNT; gauge++)
    for (size_t pool = 0; pool < GRAFT_POOL_COUNT; pool++) {
      graft_stat *stat = &stats->gauges[gauge][pool];
      if (peaks)
        graft_stat_reset_peak(stat);
      else
        graft_stat_reset_totals(stat);
    }
  if (!peaks) stats->retries = stats->out_of_memory_errors = 0;
  pthread_mutex_unlock(&allocator->mutex);
}

void graft_allocator_reset_peaks(graft_device *device) { reset(device->allocator, true); }

void graft_allocator_reset_totals(graft_device *device) { reset(device->allocator, false); }

graft_status graft_allocator_create(graft_device *device) {
  device->allocator = graft_heap_zeroed(sizeof *device->allocator);
  if (!device->allocator) return graft_status_no_memory();
  pthread_mutex_init(&device->allocator->mutex, NULL);
  device->allocator->limit_bytes = UINT64_MAX;
  return NULL;
}

void graft_allocator_release(graft_device *device) {
  graft_allocator *allocator = device->allocator;
  if (!allocator) return;
  graft_status_free(graft_allocator_empty_cache(device));
  graft_blocks_release(&allocator->blocks);
  pthread_mutex_destroy(&allocator->mutex);
  free(allocator);
  device->allocator = NULL;
}
