#include "allocator.h"

#include <inttypes.h>
#include <stdio.h>

#include "objects.h"
#include "races.h"
#include "segment.h"

#define MIB (UINT64_C(1) << 20)

/* Small buffers have segments of their own, so that they do not pin down large ones. */
#define SMALL_BUFFER_BYTES MIB
#define SMALL_SEGMENT_BYTES (2 * MIB)
#define MEDIUM_BUFFER_BYTES (10 * MIB)
#define MEDIUM_SEGMENT_BYTES (20 * MIB)
#define LARGE_SEGMENT_STEP_BYTES (2 * MIB)
#define LARGEST_BUFFER_BYTES (UINT64_C(1) << 62)
#define SMALLEST_ADOPTED_BYTES 8192

typedef struct graft_allocator {
  pthread_mutex_t mutex; /* Guards all of it. Never held across a call of the plugin. */
  graft_free_list *free_lists[GRAFT_MAX_STREAMS][2];
  graft_segment *segments;
  graft_range_index addresses;
  graft_buffer *spare; /* Saves a malloc and a free when one block is split and merged in turn. */

  /* The last block to be released is merged only when something else is asked for, since a
   * temporary is often followed by another of its size. */
  graft_buffer *unmerged;

  uint64_t limit_bytes;
  graft_memory_stats stats;
} graft_allocator;

static graft_allocator *allocator_of(const graft_segment *segment) {
  return segment->stream->device->allocator;
}

static graft_pool pool_for(uint64_t size_bytes) {
  return size_bytes <= SMALL_BUFFER_BYTES ? GRAFT_POOL_SMALL : GRAFT_POOL_LARGE;
}

static graft_free_list **free_list_of(const graft_stream *stream, graft_pool pool) {
  return &stream->device->allocator->free_lists[stream->id][pool == GRAFT_POOL_LARGE];
}

static uint64_t reading(const graft_allocator *allocator, graft_gauge gauge) {
  return (uint64_t)allocator->stats.gauges[gauge][GRAFT_POOL_ALL].current;
}

static inline void move_gauge(const graft_segment *segment, graft_gauge gauge, int64_t amount) {
  graft_stat *stats = allocator_of(segment)->stats.gauges[gauge];
  graft_stat_add(&stats[GRAFT_POOL_ALL], amount);
  graft_stat_add(&stats[segment->pool], amount);
}

/* Moves a count and its bytes. `sign` is 1 or -1. */
static inline void tally(const graft_segment *segment, graft_gauge count, int sign,
                         uint64_t size_bytes) {
  move_gauge(segment, count, sign);
  move_gauge(segment, count + 1, sign * (int64_t)size_bytes);
}

/* ------------------------------------------------------------------------ Blocks, under the lock
 */

static bool is_whole_segment(const graft_buffer *block) { return !block->before && !block->after; }

static void list_block(graft_buffer *block) {
  graft_segment *segment = block->segment;
  block->state = GRAFT_BUFFER_FREE;
  graft_free_list_add(*free_list_of(segment->stream, segment->pool), &block->node);
  if (!is_whole_segment(block))
    tally(segment, GRAFT_GAUGE_INACTIVE_SPLITS, 1, block->node.size_bytes);
}

static void unlist_block(graft_buffer *block) {
  graft_segment *segment = block->segment;
  graft_free_list_remove(*free_list_of(segment->stream, segment->pool), &block->node);
  if (!is_whole_segment(block))
    tally(segment, GRAFT_GAUGE_INACTIVE_SPLITS, -1, block->node.size_bytes);
}

/* Cuts an unlisted block to `size_bytes`, unless the rest would be too small to serve its pool. */
static void split(graft_allocator *allocator, graft_buffer *block, uint64_t size_bytes) {
  uint64_t rest_bytes = block->node.size_bytes - size_bytes;
  if (!rest_bytes || (block->segment->pool == GRAFT_POOL_LARGE && rest_bytes <= SMALL_BUFFER_BYTES))
    return;
  graft_buffer *rest = allocator->spare;
  allocator->spare = NULL;
  rest->node.size_bytes = rest_bytes;
  rest->segment = block->segment;
  rest->offset_bytes = block->offset_bytes + size_bytes;
  rest->before = block;
  rest->after = block->after;
  if (rest->after) rest->after->before = rest;
  block->after = rest;
  block->node.size_bytes = size_bytes;
  list_block(rest);
}

static void absorb_next(graft_allocator *allocator, graft_buffer *block) {
  graft_buffer *next = block->after;
  block->node.size_bytes += next->node.size_bytes;
  block->after = next->after;
  if (block->after) block->after->before = block;
  free(allocator->spare);
  allocator->spare = next;
}

static void merge_and_list(graft_allocator *allocator, graft_buffer *block) {
  if (block->after && block->after->state == GRAFT_BUFFER_FREE) {
    unlist_block(block->after);
    absorb_next(allocator, block);
  }
  if (block->before && block->before->state == GRAFT_BUFFER_FREE) {
    block = block->before;
    unlist_block(block);
    absorb_next(allocator, block);
  }
  list_block(block);
}

static void finish_merging(graft_allocator *allocator) {
  if (allocator->unmerged) merge_and_list(allocator, allocator->unmerged);
  allocator->unmerged = NULL;
}

static graft_buffer *hand_out(graft_buffer *block, uint64_t requested_bytes) {
  block->state = GRAFT_BUFFER_LIVE;
  block->requested_bytes = requested_bytes;
  tally(block->segment, GRAFT_GAUGE_ALLOCATIONS, 1, block->node.size_bytes);
  tally(block->segment, GRAFT_GAUGE_ACTIVE, 1, block->node.size_bytes);
  move_gauge(block->segment, GRAFT_GAUGE_REQUESTED_BYTES, (int64_t)requested_bytes);
  return block;
}

/* ------------------------------------------------------------------------ Segments */

static void link_segment(graft_allocator *allocator, graft_segment *segment) {
  segment->next = allocator->segments;
  if (segment->next) segment->next->previous = segment;
  allocator->segments = segment;
}

static void unlink_segment(graft_allocator *allocator, graft_segment *segment) {
  if (segment->next) segment->next->previous = segment->previous;
  *(segment->previous ? &segment->previous->next : &allocator->segments) = segment->next;
  graft_range_index_remove(&allocator->addresses, &segment->range);
}

static void give_back(graft_deferred *deferred) {
  graft_segment *segment = GRAFT_CONTAINER_OF(deferred, graft_segment, deferred);
  graft_allocator *allocator = allocator_of(segment);
  pthread_mutex_lock(&allocator->mutex);
  tally(segment, GRAFT_GAUGE_SEGMENTS, -1, segment->range.size_bytes);
  pthread_mutex_unlock(&allocator->mutex);
  graft_segment_release(segment);
}

/* Gives back the wholly free segments, each as soon as its stream allows. */
static void retire_idle_segments(graft_allocator *allocator) {
  graft_segment *idle = NULL;
  pthread_mutex_lock(&allocator->mutex);
  finish_merging(allocator);
  for (graft_segment *segment = allocator->segments, *next; segment; segment = next) {
    next = segment->next;
    if (segment->first.state != GRAFT_BUFFER_FREE || segment->first.after) continue;
    unlist_block(&segment->first);
    unlink_segment(allocator, segment);
    segment->next = idle;
    idle = segment;
  }
  pthread_mutex_unlock(&allocator->mutex);
  for (graft_segment *next; idle; idle = next) {
    next = idle->next;
    graft_deferred_add(idle->stream, &idle->deferred, give_back);
  }
}

static bool has_waiting_buffers(graft_allocator *allocator) {
  pthread_mutex_lock(&allocator->mutex);
  bool has = reading(allocator, GRAFT_GAUGE_ACTIVE) > reading(allocator, GRAFT_GAUGE_ALLOCATIONS);
  pthread_mutex_unlock(&allocator->mutex);
  return has;
}

graft_status graft_allocator_empty_cache(graft_device *device) {
  graft_backend *backend = device->backend;
  GRAFT_TRY(graft_device_drain(device)); /* Frees the buffers that wait for other streams. */
  /* Those that are left wait for streams of other devices. */
  for (int32_t i = 0; i < backend->device_count && has_waiting_buffers(device->allocator); i++)
    if (graft_device_is_open(backend, i)) GRAFT_TRY(graft_device_drain(&backend->devices[i]));
  retire_idle_segments(device->allocator);
  return graft_device_drain(device);
}

/* ------------------------------------------------------------------------ Allocating */

typedef struct request {
  graft_stream *stream;
  uint64_t requested_bytes;
  uint64_t block_bytes;
  graft_pool pool;
  bool is_pooled;
} request;

/* Gets the heap memory that splitting needs, so that nothing after this can fail. */
static graft_status prepare(graft_allocator *allocator, const request *wanted) {
  if (!wanted->is_pooled) return NULL;
  graft_free_list **list = free_list_of(wanted->stream, wanted->pool);
  if (!*list) *list = graft_heap_zeroed(sizeof **list);
  if (!allocator->spare) allocator->spare = graft_heap_zeroed(sizeof *allocator->spare);
  return *list && allocator->spare ? NULL : graft_status_no_memory();
}

/* Succeeds with no block if nothing fits. */
static graft_status find_block(graft_allocator *allocator, const request *wanted,
                               graft_buffer **out_block) {
  graft_buffer *block = allocator->unmerged;
  if (block && block->node.size_bytes == wanted->block_bytes &&
      block->segment->stream == wanted->stream) {
    allocator->unmerged = NULL;
    *out_block = block;
    return NULL;
  }
  finish_merging(allocator);
  GRAFT_TRY(prepare(allocator, wanted));
  graft_free_node *node =
      graft_free_list_find(*free_list_of(wanted->stream, wanted->pool), wanted->block_bytes);
  if (!node) return NULL;
  *out_block = GRAFT_CONTAINER_OF(node, graft_buffer, node);
  unlist_block(*out_block);
  split(allocator, *out_block, wanted->block_bytes);
  return NULL;
}

static graft_status take_cached(const request *wanted, graft_buffer **out_buffer) {
  if (!wanted->is_pooled) return NULL;
  graft_allocator *allocator = wanted->stream->device->allocator;
  pthread_mutex_lock(&allocator->mutex);
  graft_status status = find_block(allocator, wanted, out_buffer);
  if (*out_buffer) hand_out(*out_buffer, wanted->requested_bytes);
  pthread_mutex_unlock(&allocator->mutex);
  return status;
}

static graft_status check_limit(const graft_allocator *allocator, uint64_t more_bytes) {
  if (reading(allocator, GRAFT_GAUGE_RESERVED_BYTES) + more_bytes <= allocator->limit_bytes)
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
static graft_status take_from(graft_segment *segment, const request *wanted,
                              graft_buffer **out_buffer) {
  graft_allocator *allocator = allocator_of(segment);
  segment->pool = wanted->pool;
  segment->is_pooled = wanted->is_pooled;
  pthread_mutex_lock(&allocator->mutex);
  graft_status status = check_limit(allocator, segment->range.size_bytes);
  if (!status) status = prepare(allocator, wanted);
  if (!status) status = graft_range_index_add(&allocator->addresses, &segment->range);
  if (!status) {
    link_segment(allocator, segment);
    tally(segment, GRAFT_GAUGE_SEGMENTS, 1, segment->range.size_bytes);
    split(allocator, &segment->first, wanted->block_bytes);
    *out_buffer = hand_out(&segment->first, wanted->requested_bytes);
  }
  pthread_mutex_unlock(&allocator->mutex);
  if (status) graft_segment_release(segment);
  return status;
}

static graft_status grow(const request *wanted, uint64_t segment_bytes, graft_buffer **out_buffer) {
  graft_segment *segment;
  GRAFT_TRY(check_room(wanted->stream->device->allocator, segment_bytes));
  GRAFT_TRY(graft_segment_allocate(wanted->stream, segment_bytes, &segment));
  return take_from(segment, wanted, out_buffer);
}

static uint64_t preferred_segment_bytes(const request *wanted) {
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

static graft_status release_and_retry(const request *wanted, graft_buffer **out_buffer) {
  graft_device *device = wanted->stream->device;
  pthread_mutex_lock(&device->allocator->mutex);
  device->allocator->stats.retries++;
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
  allocator->stats.out_of_memory_errors++;
  uint64_t allocated_bytes = reading(allocator, GRAFT_GAUGE_ALLOCATED_BYTES);
  uint64_t reserved_bytes = reading(allocator, GRAFT_GAUGE_RESERVED_BYTES);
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

static graft_status allocate(graft_stream *stream, uint64_t size_bytes, graft_buffer **out_buffer) {
  graft_device *device = stream->device;
  const graft_device_info *info = &device->info;
  request wanted = {stream, size_bytes, size_bytes,
                    .is_pooled = !(info->flags & GRAFT_DEVICE_UNPOOLED)};
  if (wanted.is_pooled) wanted.block_bytes = graft_round_up(size_bytes, info->alignment_bytes);
  wanted.pool = pool_for(wanted.block_bytes);
  if (size_bytes > LARGEST_BUFFER_BYTES || wanted.block_bytes > info->max_allocation_bytes)
    return graft_status_make(GRAFT_CODE_OUT_OF_MEMORY, "it exceeds the largest single allocation");

  if (device->deferred_count) graft_deferred_poll(device);
  GRAFT_TRY(take_cached(&wanted, out_buffer));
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
  graft_status status = allocate(stream, size_bytes, out_buffer);
  return status ? explain(status, stream->device, size_bytes) : tell_checker(out_buffer);
}

graft_status graft_buffer_adopt(graft_stream *stream, void *address, uint64_t size_bytes,
                                void (*release)(void *owner), void *owner,
                                graft_buffer **out_buffer) {
  *out_buffer = NULL;
  graft_device *device = stream->device;
  if (size_bytes < SMALLEST_ADOPTED_BYTES || !graft_device_is_visible(device) ||
      !device->backend->tables.memory.wrap || size_bytes > device->info.max_allocation_bytes ||
      (uintptr_t)address % device->info.alignment_bytes)
    return GRAFT_DECLINED;
  request wanted = {stream, size_bytes, size_bytes, pool_for(size_bytes), .is_pooled = false};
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

/* Takes the lock held, and drops it. */
static void recycle_and_unlock(graft_allocator *allocator, graft_buffer *buffer) {
  graft_segment *segment = buffer->segment;
  bool is_pooled = segment->is_pooled;
  tally(segment, GRAFT_GAUGE_ACTIVE, -1, buffer->node.size_bytes);
  move_gauge(segment, GRAFT_GAUGE_REQUESTED_BYTES, -(int64_t)buffer->requested_bytes);
  buffer->state = GRAFT_BUFFER_WAITING;
  if (is_pooled) {
    finish_merging(allocator);
    allocator->unmerged = buffer;
  } else {
    unlink_segment(allocator, segment);
  }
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
  graft_allocator *allocator = allocator_of(buffer->segment);
  pthread_mutex_lock(&allocator->mutex);
  recycle_and_unlock(allocator, buffer);
}

void graft_buffer_release(graft_buffer *buffer) {
  if (!buffer || graft_backend_is_forked(buffer->segment->stream->device->backend)) return;
  if (buffer->uses) graft_races_note_release(buffer);
  graft_allocator *allocator = allocator_of(buffer->segment);
  pthread_mutex_lock(&allocator->mutex);
  tally(buffer->segment, GRAFT_GAUGE_ALLOCATIONS, -1, buffer->node.size_bytes);
  if (!buffer->user_count) {
    recycle_and_unlock(allocator, buffer);
    return;
  }
  buffer->state = GRAFT_BUFFER_WAITING;
  pthread_mutex_unlock(&allocator->mutex);
  await_next_user(&buffer->deferred);
}

static graft_status add_user(graft_buffer *buffer, graft_stream *stream) {
  for (size_t i = 0; i < buffer->user_count; i++)
    if (buffer->users[i] == stream) return NULL;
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

static graft_buffer *find_in(graft_allocator *allocator, const char *address) {
  pthread_mutex_lock(&allocator->mutex);
  graft_range *range = graft_range_index_find(&allocator->addresses, address);
  graft_buffer *block = range ? &GRAFT_CONTAINER_OF(range, graft_segment, range)->first : NULL;
  while (block && block->after &&
         block->after->offset_bytes <= (uint64_t)(address - range->address))
    block = block->after;
  if (block && block->state != GRAFT_BUFFER_LIVE) block = NULL;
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
  finish_merging(device->allocator);
  *out_stats = device->allocator->stats;
  pthread_mutex_unlock(&device->allocator->mutex);
}

static void reset(graft_allocator *allocator, bool peaks) {
  pthread_mutex_lock(&allocator->mutex);
  finish_merging(allocator);
  graft_memory_stats *stats = &allocator->stats;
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
  for (size_t id = 0; id < GRAFT_MAX_STREAMS; id++) {
    free(allocator->free_lists[id][0]);
    free(allocator->free_lists[id][1]);
  }
  pthread_mutex_destroy(&allocator->mutex);
  free(allocator->spare);
  free(allocator);
  device->allocator = NULL;
}
