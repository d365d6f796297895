#include "runtime/device/races.h"

#include "runtime/device/state.h"
#include "runtime/memory/footprint.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/segment.h"

/* Past this many uses of one buffer that are neither finished nor superseded, the oldest goes. */
enum { MOST_USES = 1024 };

typedef struct use {
  const graft_stream *stream;
  uint64_t tick; /* Of that stream's own clock. */
  const char *name;
  bool is_write;
  bool is_inherited; /* Of a tensor that was released before this buffer was allocated. */
} use;

typedef struct graft_use_list {
  size_t count, capacity;
  struct located_use {
    use use;
    graft_footprint footprint;
  } items[];
} use_list;

/* Each stream of the backend has a slot, and a clock has a tick for each slot. */
struct graft_races {
  pthread_mutex_t mutex;
  size_t slot_count;
  uint64_t *clocks; /* By slot: how far each stream is known to have come when this one goes on. */
  uint64_t *host_clock; /* How far the program has waited. */

  /* By a buffer's own stream, its pool, and the slot of another user: the last use of any released
   * buffer. The next allocation there may get that memory, so it inherits those uses. Whether it
   * does is the allocator's luck, which should not decide whether a bug is found. */
  use **released;
};

static size_t slot_of(const graft_stream *stream) {
  return (size_t)stream->device->index * GRAFT_MAX_STREAMS + (size_t)stream->id;
}

static uint64_t *clock_of(const graft_races *races, const graft_stream *stream) {
  return races->clocks + slot_of(stream) * races->slot_count;
}

static use **released_like(const graft_races *races, const graft_segment *segment) {
  return &races->released[2 * slot_of(segment->stream) + (segment->pool == GRAFT_POOL_LARGE)];
}

static void advance(const graft_races *races, uint64_t *clock, const uint64_t *other) {
  for (size_t slot = 0; slot < races->slot_count; slot++)
    if (other[slot] > clock[slot]) clock[slot] = other[slot];
}

static bool has_passed(const uint64_t *clock, const use *earlier) {
  return earlier->tick <= clock[slot_of(earlier->stream)];
}

bool graft_races_are_checked(const graft_backend *backend) { return backend->checks_races; }

static _Thread_local bool is_paused;

bool graft_races_pause(bool pause) {
  bool was_paused = is_paused;
  is_paused = pause;
  return was_paused;
}

bool graft_races_are_watched(const graft_backend *backend) {
  return backend->checks_races && !is_paused;
}

/* Returns the checker, locked, or NULL if it is off. */
static graft_races *lock(const graft_backend *backend) {
  if (!backend->checks_races) return NULL;
  graft_races *races = backend->races;
  pthread_mutex_lock(&races->mutex);
  return races;
}

/* ------------------------------------------------------------------------ Uses */

static graft_status append(use_list **uses, const use *added, const graft_footprint *footprint) {
  use_list *list = *uses;
  if (list && list->count == MOST_USES)
    memmove(list->items, list->items + 1, --list->count * sizeof *list->items);
  if (!list || list->count == list->capacity) {
    size_t count = list ? list->count : 0, capacity = count ? 2 * count : 2;
    list = graft_heap_resize(list, sizeof *list + capacity * sizeof *list->items);
    if (!list) return graft_status_no_memory();
    list->count = count;
    list->capacity = capacity;
    *uses = list;
  }
  list->items[list->count++] = (struct located_use){*added, *footprint};
  return NULL;
}

static graft_status report(const use *earlier, const use *later) {
  const char *cure =
      earlier->is_inherited
          ? "Call record_stream on a tensor that another stream uses, or order the streams"
          : "Order them with wait_stream or an event";
  return graft_status_make(
      GRAFT_CODE_INVALID,
      "stream race: %s on stream %d of %s %s memory that %s on stream %d of %s may still be %s%s. "
      "%s",
      later->name, later->stream->id, later->stream->device->name,
      later->is_write ? "writes" : "reads", earlier->name, earlier->stream->id,
      earlier->stream->device->name, earlier->is_write ? "writing" : "reading",
      earlier->is_inherited ? ", as part of a released tensor whose memory can be reused" : "",
      cure);
}

static graft_status check(const graft_races *races, const use_list *list, const use *later,
                          const graft_footprint *footprint) {
  for (size_t i = list ? list->count : 0; i--;) {
    const use *earlier = &list->items[i].use;
    if (!(earlier->is_write || later->is_write) || has_passed(races->host_clock, earlier) ||
        has_passed(clock_of(races, later->stream), earlier))
      continue;
    bool meets;
    GRAFT_TRY(graft_footprint_meets(&list->items[i].footprint, footprint, &meets));
    if (meets) return report(earlier, later);
  }
  return NULL;
}

/* Drops the uses that can race with nothing that would not race with `later` too. */
static void prune(const graft_races *races, use_list *list, const use *later,
                  const graft_footprint *footprint) {
  size_t kept = 0;
  for (size_t i = 0; i < list->count; i++) {
    const use *earlier = &list->items[i].use;
    bool is_superseded = (later->is_write || !earlier->is_write) &&
                         has_passed(clock_of(races, later->stream), earlier) &&
                         graft_footprint_covers(footprint, &list->items[i].footprint);
    if (!is_superseded && !has_passed(races->host_clock, earlier))
      list->items[kept++] = list->items[i];
  }
  list->count = kept;
}

static graft_status note(graft_races *races, use_list **uses, const graft_view *view,
                         graft_access access, const char *name) {
  if (is_paused) return NULL;
  uint64_t tick = ++clock_of(races, view->stream)[slot_of(view->stream)];
  use later = {view->stream, tick, name, .is_write = access & GRAFT_ACCESS_WRITE};
  graft_footprint footprint;
  GRAFT_TRY(graft_footprint_of(view, &footprint));
  GRAFT_TRY(check(races, *uses, &later, &footprint));
  if (*uses) prune(races, *uses, &later, &footprint);
  return append(uses, &later, &footprint);
}

graft_status graft_races_note_use(const graft_view *view, graft_access access, const char *name) {
  graft_races *races = view->buffer ? lock(view->stream->device->backend) : NULL;
  if (!races) return NULL;
  /* Made now, since the buffer's release cannot fail. */
  use **released = released_like(races, view->buffer->segment);
  if (!*released) *released = graft_heap_zeroed(races->slot_count * sizeof **released);
  graft_status status =
      *released ? note(races, &view->buffer->uses, view, access, name) : graft_status_no_memory();
  pthread_mutex_unlock(&races->mutex);
  return status;
}

/* Only pinned memory can outlast the call that queued a copy of it. */
static graft_status note_host_use(const graft_view *view, graft_stream *stream, graft_access access,
                                  const char *name) {
  graft_pinned *block = graft_pinned_find(stream->device->backend, view->tensor.address);
  graft_races *races = block ? lock(stream->device->backend) : NULL;
  if (!races) return NULL;
  graft_view placed = *view;
  placed.stream = stream;
  placed.tensor.offset_bytes = (uintptr_t)view->tensor.address;
  graft_status status = note(races, graft_pinned_uses(block), &placed, access, name);
  pthread_mutex_unlock(&races->mutex);
  return status;
}

graft_status graft_races_note_copy(const graft_view *dst, const graft_view *src,
                                   bool non_blocking) {
  static const char name[] = "aten::copy_";
  graft_stream *stream = dst->stream ? dst->stream : src->stream;
  if (!stream->device->backend->checks_races || !dst->tensor.element_count) return NULL;
  GRAFT_TRY(src->stream ? graft_races_note_use(src, GRAFT_ACCESS_READ, name)
                        : note_host_use(src, stream, GRAFT_ACCESS_READ, name));
  GRAFT_TRY(dst->stream ? graft_races_note_use(dst, GRAFT_ACCESS_WRITE, name)
                        : note_host_use(dst, stream, GRAFT_ACCESS_WRITE, name));
  if (!non_blocking && !(dst->stream && src->stream)) graft_races_note_host_wait(stream);
  return NULL;
}

/* ------------------------------------------------------------------------ Reuse of memory */

graft_status graft_races_note_allocation(graft_buffer *buffer) {
  graft_races *races = lock(buffer->segment->stream->device->backend);
  if (!races) return NULL;
  uint64_t size_bytes = buffer->requested_bytes;
  graft_footprint whole = {buffer->offset_bytes, buffer->offset_bytes + size_bytes, size_bytes,
                           .rank = 0};
  const use *released = *released_like(races, buffer->segment);
  graft_status status = NULL;
  for (size_t slot = 0; released && !status && slot < races->slot_count; slot++)
    if (released[slot].tick > races->host_clock[slot])
      status = append(&buffer->uses, &released[slot], &whole);
  pthread_mutex_unlock(&races->mutex);
  return status;
}

static bool is_recorded(const graft_buffer *buffer, const graft_stream *stream) {
  for (size_t i = 0; i < buffer->user_count; i++)
    if (buffer->users[i] == stream) return true;
  return false;
}

void graft_races_note_release(graft_buffer *buffer) {
  use_list *list = buffer->uses;
  buffer->uses = NULL;
  graft_races *races = list ? lock(buffer->segment->stream->device->backend) : NULL;
  if (races) {
    use *released = *released_like(races, buffer->segment);
    for (size_t i = 0; released && i < list->count; i++) {
      const use *last = &list->items[i].use;
      use *known = &released[slot_of(last->stream)];
      if (last->tick <= known->tick || is_recorded(buffer, last->stream)) continue;
      *known = *last;
      known->is_inherited = true;
    }
    pthread_mutex_unlock(&races->mutex);
  }
  free(list);
}

/* ------------------------------------------------------------------------ Order */

void graft_races_note_host_wait(graft_stream *stream) {
  graft_races *races = lock(stream->device->backend);
  if (!races) return;
  advance(races, races->host_clock, clock_of(races, stream));
  pthread_mutex_unlock(&races->mutex);
}

graft_status graft_races_take_clock(graft_stream *stream, uint64_t **out_clock) {
  *out_clock = NULL;
  graft_races *races = lock(stream->device->backend);
  if (!races) return NULL;
  *out_clock = graft_heap_zeroed(races->slot_count * sizeof **out_clock);
  if (*out_clock) advance(races, *out_clock, clock_of(races, stream));
  pthread_mutex_unlock(&races->mutex);
  return *out_clock ? NULL : graft_status_no_memory();
}

void graft_races_note_event_wait(graft_backend *backend, const uint64_t *clock,
                                 graft_stream *waiter) {
  graft_races *races = clock ? lock(backend) : NULL;
  if (!races) return;
  advance(races, waiter ? clock_of(races, waiter) : races->host_clock, clock);
  pthread_mutex_unlock(&races->mutex);
}

/* ------------------------------------------------------------------------ Turning it on */

static graft_status create(graft_backend *backend) {
  graft_races *races = graft_heap_zeroed(sizeof *races);
  if (!races) return graft_status_no_memory();
  pthread_mutex_init(&races->mutex, NULL);
  size_t count = (size_t)backend->device_count * GRAFT_MAX_STREAMS;
  races->clocks = graft_heap_zeroed((count + 1) * count * sizeof *races->clocks);
  races->released = graft_heap_zeroed(2 * count * sizeof(use *));
  if (!races->clocks || !races->released) {
    graft_races_release(races);
    return graft_status_no_memory();
  }
  races->slot_count = count;
  races->host_clock = races->clocks + count * count;
  graft_races *none = NULL;
  if (!atomic_compare_exchange_strong(&backend->races, &none, races)) graft_races_release(races);
  return NULL;
}

graft_status graft_races_enable(graft_backend *backend, bool enable, bool *out_was_enabled) {
  *out_was_enabled = backend->checks_races;
  if (enable == *out_was_enabled || graft_backend_is_forked(backend)) return NULL;
  GRAFT_TRY(graft_backend_start(backend));
  if (!backend->races) GRAFT_TRY(create(backend));
  graft_races *races = backend->races;
  pthread_mutex_lock(&races->mutex);
  for (size_t slot = 0; slot < races->slot_count; slot++)
    races->host_clock[slot] = races->clocks[slot * races->slot_count + slot];
  backend->checks_races = enable;
  pthread_mutex_unlock(&races->mutex);
  return NULL;
}

void graft_races_release(graft_races *races) {
  if (!races) return;
  for (size_t i = 0; races->released && i < 2 * races->slot_count; i++) free(races->released[i]);
  pthread_mutex_destroy(&races->mutex);
  free(races->released);
  free(races->clocks);
  free(races);
}
