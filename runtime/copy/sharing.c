#include "runtime/copy/sharing.h"

#include "runtime/copy/copy.h"
#include "runtime/copy/shared_file.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/segment.h"

enum { MIN_TO_SWEEP = 64, COMPARED_BYTES = 256 };

/* The sharing state of one buffer. It lives as long as the buffer, and is open for as long as
 * another process may be sharing that buffer. */
typedef struct graft_share {
  graft_attachment attachment; /* First, so that the buffer points to the share. */
  pthread_mutex_t mutex;       /* Guards the file and the snapshot, and is held across transfers. */
  graft_shared_file file;
  char *snapshot;   /* What the buffer held when it was last refreshed or published. */
  uint64_t version; /* Of the file, when the snapshot was last equal to it. */
  atomic_bool is_open;
  struct graft_share *next, **link; /* Among the open ones. */
} graft_share;

static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static graft_share *open_shares;
static atomic_size_t open_count, active_scopes;
static size_t count_after_sweep;

static graft_share *share_of(const graft_buffer *buffer) { return (graft_share *)buffer->share; }

bool graft_sharing_is_used(void) { return open_count; }

bool graft_buffer_is_shared(const graft_buffer *buffer) {
  const graft_share *share = buffer ? share_of(buffer) : NULL;
  return share && share->is_open;
}

/* ------------------------------------------------------------------------ Opening and closing */

static void lock_mutex(void *mutex) { pthread_mutex_lock(mutex); }

static graft_status lock(graft_share *share, const graft_stream *stream) {
  if (!pthread_mutex_trylock(&share->mutex)) return NULL;
  return graft_backend_block(stream->device->backend, lock_mutex, &share->mutex);
}

/* Under the list's mutex. */
static void close_listed(graft_share *share) {
  if (share->is_open) {
    *share->link = share->next;
    if (share->next) share->next->link = share->link;
    share->is_open = false;
    open_count--;
  }
  graft_shared_file_close(&share->file);
  free(share->snapshot);
  share->snapshot = NULL;
}

static void close_share(graft_share *share) {
  pthread_mutex_lock(&list_mutex);
  close_listed(share);
  pthread_mutex_unlock(&list_mutex);
}

static void release_share(graft_attachment *attachment) {
  graft_share *share = (graft_share *)attachment;
  close_share(share);
  pthread_mutex_destroy(&share->mutex);
  free(share);
}

static graft_status find_and_lock(graft_buffer *buffer, const graft_stream *stream,
                                  graft_share **out_share) {
  if (!buffer->share) {
    graft_share *made = graft_heap_zeroed(sizeof *made);
    if (!made) return graft_status_no_memory();
    made->attachment.release = release_share;
    graft_attachment *none = NULL;
    pthread_mutex_init(&made->mutex, NULL);
    if (!atomic_compare_exchange_strong(&buffer->share, &none, &made->attachment)) {
      pthread_mutex_destroy(&made->mutex);
      free(made);
    }
  }
  *out_share = share_of(buffer);
  return lock(*out_share, stream);
}

/* The list's mutex is held. Closes shares that no other process has. Otherwise a buffer that no op
 * touches again would keep its descriptor for ever. */
static void sweep(void) {
  for (graft_share *share = open_shares, *next; share; share = next) {
    next = share->next;
    if (pthread_mutex_trylock(&share->mutex)) continue;
    if (graft_shared_file_is_alone(&share->file) &&
        share->version == graft_shared_file_version(&share->file))
      close_listed(share);
    pthread_mutex_unlock(&share->mutex);
  }
  count_after_sweep = open_count;
}

/* `share->file` is already open. */
static graft_status open_share(graft_share *share) {
  share->snapshot = graft_heap_aligned(share->file.size_bytes);
  if (!share->snapshot) return graft_status_no_memory();
  pthread_mutex_lock(&list_mutex);
  if (count_after_sweep > open_count) count_after_sweep = open_count;
  if (open_count >= count_after_sweep + count_after_sweep / 4 + MIN_TO_SWEEP) sweep();
  share->link = &open_shares;
  share->next = open_shares;
  if (open_shares) open_shares->link = &share->next;
  open_shares = share;
  share->is_open = true;
  open_count++;
  pthread_mutex_unlock(&list_mutex);
  return NULL;
}

/* ------------------------------------------------------------------------ Transfers */

typedef struct byte_range {
  uint64_t first, end;
} byte_range;

/* `model` gives the buffer, the stream and the dtype. `bytes` are those of the range. */
static graft_status move(const graft_view *model, byte_range range, char *bytes, bool is_upload) {
  int64_t count;
  graft_view host = graft_view_flat(range.end - range.first, model->tensor.dtype, &count);
  graft_view device = host;
  host.tensor.address = bytes;
  device.stream = model->stream;
  graft_view_place(&device, model->buffer, range.first);
  return is_upload ? graft_copy_for_op(&device, &host) : graft_copy_for_op(&host, &device);
}

static graft_status move_all(graft_buffer *buffer, graft_stream *stream, char *bytes,
                             bool is_upload) {
  const graft_view model = {.tensor.dtype = GRAFT_DTYPE_UINT8, .stream = stream, .buffer = buffer};
  GRAFT_TRY(move(&model, (byte_range){0, graft_buffer_size_bytes(buffer)}, bytes, is_upload));
  return graft_stream_drain(stream);
}

static bool differ(const char *a, const char *b, uint64_t at, uint64_t step, uint64_t size_bytes) {
  return memcmp(a + at, b + at, step < size_bytes - at ? step : size_bytes - at) != 0;
}

/* The first run of elements, from byte `at` on, that differ. It is empty if there is none. */
static byte_range next_change(const char *a, const char *b, uint64_t at, uint64_t size_bytes,
                              uint64_t element_bytes) {
  while (at < size_bytes && !differ(a, b, at, COMPARED_BYTES, size_bytes)) at += COMPARED_BYTES;
  while (at < size_bytes && !differ(a, b, at, element_bytes, size_bytes)) at += element_bytes;
  uint64_t end = at;
  while (end < size_bytes && differ(a, b, end, element_bytes, size_bytes)) end += element_bytes;
  return (byte_range){at < size_bytes ? at : size_bytes, end < size_bytes ? end : size_bytes};
}

/* Uploads the bytes in which `latest` differs from the snapshot. Changed runs are merged into one
 * transfer only if no other op or library may be writing between them. */
static graft_status upload_changes(graft_share *share, const graft_view *view, char *latest) {
  const uint64_t size_bytes = share->file.size_bytes;
  const uint64_t element_bytes = view->tensor.element_size_bytes;
  const bool may_merge = active_scopes == 1 && !view->buffer->is_lent;
  byte_range all = {size_bytes, 0};
  for (byte_range run = {0}; run.end < size_bytes;) {
    run = next_change(share->snapshot, latest, run.end, size_bytes, element_bytes);
    if (run.first == run.end) break;
    if (run.first < all.first) all.first = run.first;
    all.end = run.end;
    if (!may_merge) GRAFT_TRY(move(view, run, latest + run.first, true));
  }
  if (!all.end) return NULL;
  if (may_merge) GRAFT_TRY(move(view, all, latest + all.first, true));
  return graft_stream_drain(view->stream); /* The next op may have another stream. */
}

/* The file is copied first, so that its lock is never held while a device is waited for. */
static graft_status catch_up(graft_share *share, const graft_view *view) {
  if (share->version == graft_shared_file_version(&share->file)) return NULL;
  char *latest = graft_heap_aligned(share->file.size_bytes);
  if (!latest) return graft_status_no_memory();
  graft_shared_file_lock(&share->file);
  const uint64_t version = graft_shared_file_version(&share->file);
  memcpy(latest, share->file.contents, share->file.size_bytes);
  graft_shared_file_unlock(&share->file, false);
  graft_status status = upload_changes(share, view, latest);
  free(status ? latest : share->snapshot);
  if (status) return status;
  share->snapshot = latest;
  share->version = version;
  return NULL;
}

/* Takes the buffer's write lock (writers.h), which also orders the stream after other streams'
 * writes. It must be taken before the share's mutex, since a writer may need that mutex. */
static graft_status as_writer(graft_buffer *buffer, graft_stream *stream,
                              graft_operand_span *out_span, graft_work *out_work) {
  *out_span = (graft_operand_span){buffer, stream, .end_byte = UINT64_MAX, GRAFT_ACCESS_WRITE};
  *out_work = (graft_work){stream, out_span, 1, .rewrites = true};
  return graft_work_begin(out_work);
}

static graft_status refresh(graft_share *share, const graft_view *view) {
  GRAFT_TRY(lock(share, view->stream));
  const bool is_alone = share->is_open && graft_shared_file_is_alone(&share->file);
  graft_status status = share->is_open ? catch_up(share, view) : NULL;
  if (is_alone && !status) close_share(share);
  pthread_mutex_unlock(&share->mutex);
  return status;
}

graft_status graft_sharing_refresh(graft_sharing_scope *scope, const graft_view *view) {
  if (!graft_buffer_is_shared(view->buffer)) return NULL;
  if (!scope->is_counted) active_scopes++;
  scope->is_counted = true;
  graft_operand_span span;
  graft_work work;
  GRAFT_TRY(as_writer(view->buffer, view->stream, &span, &work));
  graft_status status = refresh(share_of(view->buffer), view);
  graft_work_end(&work, NULL, 0);
  return status;
}

void graft_sharing_end(graft_sharing_scope *scope) {
  if (scope->is_counted) active_scopes--;
  scope->is_counted = false;
}

static void store_changes(graft_share *share, byte_range span, const char *written,
                          uint64_t element_bytes) {
  const uint64_t size_bytes = span.end - span.first;
  char *snapshot = share->snapshot + span.first, *contents = share->file.contents + span.first;
  bool has_changed = false;
  graft_shared_file_lock(&share->file);
  for (byte_range run = {0}; run.end < size_bytes;) {
    run = next_change(snapshot, written, run.end, size_bytes, element_bytes);
    memcpy(snapshot + run.first, written + run.first, run.end - run.first);
    memcpy(contents + run.first, written + run.first, run.end - run.first);
    has_changed |= run.first < run.end;
  }
  if (has_changed && share->version == graft_shared_file_version(&share->file)) share->version++;
  graft_shared_file_unlock(&share->file, has_changed);
}

graft_status graft_sharing_publish(const graft_view *written) {
  if (!graft_buffer_is_shared(written->buffer)) return NULL;
  const uint64_t first = written->tensor.offset_bytes - written->buffer->offset_bytes;
  const byte_range span = {first, first + graft_view_span_bytes(written)};
  char *bytes = graft_heap_aligned(span.end - span.first);
  if (!bytes) return graft_status_no_memory();
  graft_share *share = share_of(written->buffer);
  graft_status status = lock(share, written->stream);
  if (!status) {
    if (share->is_open) status = move(written, span, bytes, false);
    if (share->is_open && !status)
      store_changes(share, span, bytes, written->tensor.element_size_bytes);
    pthread_mutex_unlock(&share->mutex);
  }
  free(bytes);
  return status;
}

/* ------------------------------------------------------------------------ Other processes */

/* The share is opened before the download, so a write that the download misses gets published. */
static graft_status begin_sharing(graft_share *share, graft_buffer *buffer, graft_stream *stream) {
  GRAFT_TRY(graft_shared_file_create(graft_buffer_size_bytes(buffer), &share->file));
  GRAFT_TRY(open_share(share));
  GRAFT_TRY(move_all(buffer, stream, share->snapshot, false));
  memcpy(share->file.contents, share->snapshot, share->file.size_bytes);
  share->version = graft_shared_file_version(&share->file);
  return NULL;
}

static graft_status invite(graft_buffer *buffer, graft_stream *stream, int *out_file) {
  graft_share *share;
  GRAFT_TRY(find_and_lock(buffer, stream, &share));
  graft_status status = share->is_open ? NULL : begin_sharing(share, buffer, stream);
  if (status) {
    close_share(share);
  } else {
    graft_shared_file_invite(&share->file);
    *out_file = share->file.descriptor;
  }
  pthread_mutex_unlock(&share->mutex);
  return status;
}

graft_status graft_sharing_invite(graft_buffer *buffer, graft_stream *stream, int *out_file) {
  /* The op that created the buffer took no write lock, so wait for it here. */
  GRAFT_TRY(graft_stream_drain(buffer->segment->stream));
  graft_operand_span span;
  graft_work work;
  GRAFT_TRY(as_writer(buffer, stream, &span, &work));
  graft_status status = invite(buffer, stream, out_file);
  graft_work_end(&work, NULL, 0);
  return status;
}

static graft_status begin_as_guest(graft_share *share, graft_buffer *buffer, graft_stream *stream,
                                   int file) {
  GRAFT_TRY(graft_shared_file_join(file, graft_buffer_size_bytes(buffer), &share->file));
  GRAFT_TRY(open_share(share));
  graft_shared_file_lock(&share->file);
  share->version = graft_shared_file_version(&share->file);
  memcpy(share->snapshot, share->file.contents, share->file.size_bytes);
  graft_shared_file_unlock(&share->file, false);
  return move_all(buffer, stream, share->snapshot, true);
}

graft_status graft_sharing_join(graft_buffer *buffer, graft_stream *stream, int file) {
  graft_share *share;
  GRAFT_TRY(find_and_lock(buffer, stream, &share));
  graft_status status = begin_as_guest(share, buffer, stream, file);
  if (status) close_share(share);
  pthread_mutex_unlock(&share->mutex);
  return status;
}
