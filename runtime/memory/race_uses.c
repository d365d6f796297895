#include "runtime/memory/race_uses.h"

#include "runtime/device/race_clocks.h"
#include "runtime/memory/footprint.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/segment.h"

/* Past this many uses of one buffer that are neither finished nor superseded, the oldest goes. */
enum { MAX_USES = 1024 };

typedef struct graft_use {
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

static use **released_like(const graft_races *races, const graft_segment *segment) {
  return &races->released[2 * graft_races_stream_index(segment->stream) +
                          (segment->pool == GRAFT_POOL_LARGE)];
}

static bool has_passed(const uint64_t *clock, const use *earlier) {
  return earlier->tick <= clock[graft_races_stream_index(earlier->stream)];
}

/* ------------------------------------------------------------------------ Uses */

static graft_status append(use_list **uses, const use *added, const graft_footprint *footprint) {
  use_list *list = *uses;
  if (list && list->count == MAX_USES)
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
        has_passed(graft_races_clock(races, later->stream), earlier))
      continue;
    bool meets;
    GRAFT_TRY(graft_footprint_meets(&list->items[i].footprint, footprint, &meets));
    if (meets) return report(earlier, later);
  }
  return NULL;
}

/* Drops earlier uses that have finished, or that `later` supersedes: anything that would race with
 * them would race with `later` too. */
static void prune(const graft_races *races, use_list *list, const use *later,
                  const graft_footprint *footprint) {
  size_t kept = 0;
  for (size_t i = 0; i < list->count; i++) {
    const use *earlier = &list->items[i].use;
    bool is_superseded = (later->is_write || !earlier->is_write) &&
                         has_passed(graft_races_clock(races, later->stream), earlier) &&
                         graft_footprint_covers(footprint, &list->items[i].footprint);
    if (!is_superseded && !has_passed(races->host_clock, earlier))
      list->items[kept++] = list->items[i];
  }
  list->count = kept;
}

static graft_status note(graft_races *races, use_list **uses, const graft_view *view,
                         graft_access access, const char *name) {
  if (graft_races_are_paused()) return NULL;
  uint64_t tick = ++graft_races_clock(races, view->stream)[graft_races_stream_index(view->stream)];
  use later = {view->stream, tick, name, .is_write = access & GRAFT_ACCESS_WRITE};
  graft_footprint footprint;
  GRAFT_TRY(graft_footprint_of(view, &footprint));
  GRAFT_TRY(check(races, *uses, &later, &footprint));
  if (*uses) prune(races, *uses, &later, &footprint);
  return append(uses, &later, &footprint);
}

graft_status graft_races_note_use(const graft_view *view, graft_access access, const char *name) {
  graft_races *races = view->buffer ? graft_races_lock(view->stream->device->backend) : NULL;
  if (!races) return NULL;
  /* Allocated now, because releasing the buffer needs it and is not allowed to fail. */
  use **released = released_like(races, view->buffer->segment);
  if (!*released) *released = graft_heap_zeroed(races->stream_count * sizeof **released);
  graft_status status =
      *released ? note(races, &view->buffer->uses, view, access, name) : graft_status_no_memory();
  pthread_mutex_unlock(&races->mutex);
  return status;
}

/* Only pinned host memory can still be in use after the call that queued its copy has returned. */
static graft_status note_host_use(const graft_view *view, graft_stream *stream, graft_access access,
                                  const char *name) {
  graft_pinned *block = graft_pinned_find(stream->device->backend, view->tensor.address);
  graft_races *races = block ? graft_races_lock(stream->device->backend) : NULL;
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
  graft_races *races = graft_races_lock(buffer->segment->stream->device->backend);
  if (!races) return NULL;
  uint64_t size_bytes = buffer->requested_bytes;
  graft_footprint whole = {buffer->offset_bytes, buffer->offset_bytes + size_bytes, size_bytes,
                           .rank = 0};
  const use *released = *released_like(races, buffer->segment);
  graft_status status = NULL;
  for (size_t stream_index = 0; released && !status && stream_index < races->stream_count;
       stream_index++)
    if (released[stream_index].tick > races->host_clock[stream_index])
      status = append(&buffer->uses, &released[stream_index], &whole);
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
  graft_races *races = list ? graft_races_lock(buffer->segment->stream->device->backend) : NULL;
  if (races) {
    use *released = *released_like(races, buffer->segment);
    for (size_t i = 0; released && i < list->count; i++) {
      const use *last = &list->items[i].use;
      use *known = &released[graft_races_stream_index(last->stream)];
      if (last->tick <= known->tick || is_recorded(buffer, last->stream)) continue;
      *known = *last;
      known->is_inherited = true;
    }
    pthread_mutex_unlock(&races->mutex);
  }
  free(list);
}
