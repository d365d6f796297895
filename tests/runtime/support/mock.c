#include "tests/runtime/support/mock.h"

#include <string.h>

#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/allocator.h"
#include "tests/runtime/support/element.h"
#include "tests/runtime/support/fixture.h"

mock_state mock;

typedef struct block {
  char *bytes;
  uint64_t size_bytes;
  void *device;
  bool is_wrapped;
  int queued_uses;
} block;

typedef struct queue queue;

typedef struct event {
  queue *stream;
  uint64_t position;
  bool is_timed;
} event;

typedef struct work {
  struct work *next;
  block *blocks[MOCK_MAX_OPERANDS];

  void *to;
  const void *from;
  uint64_t size_bytes;

  event awaited;
  bool fails;

  void (*compute)(const graft_view *views, const double *numbers);
  graft_view views[MOCK_MAX_OPERANDS];
  double numbers[MOCK_MAX_OPERANDS];
  int64_t dimensions[MOCK_MAX_OPERANDS][2][MOCK_MAX_DIMENSIONS];
} work;

struct queue {
  void *device;
  work *first, *last;
  uint64_t queued, done;
  uint64_t failed_at; /* The position of a failure that is not yet reported, or 0. */
};

/* A device is a pointer to its entry of `mock.used_bytes`. */
static queue queues[2 * GRAFT_MAX_STREAMS];
static size_t queue_count;

static bool has(unsigned feature) { return mock.config.features & feature; }

/* ------------------------------------------------------------------------ Work */

static void run_until(queue *stream, uint64_t position);

static void perform(work *job) {
  if (job->awaited.stream) run_until(job->awaited.stream, job->awaited.position);
  if (job->size_bytes && !has(MOCK_HOLLOW)) memcpy(job->to, job->from, job->size_bytes);
  if (job->compute) job->compute(job->views, job->numbers);
  for (size_t i = 0; i < MOCK_MAX_OPERANDS; i++)
    if (job->blocks[i]) job->blocks[i]->queued_uses--;
  free(job);
}

static void run_until(queue *stream, uint64_t position) {
  while (stream->done < position) {
    work *job = stream->first;
    stream->first = job->next;
    if (job->fails && !stream->failed_at) stream->failed_at = stream->done + 1;
    perform(job);
    stream->done++;
  }
}

void mock_finish(void) {
  for (size_t i = 0; i < queue_count; i++) run_until(&queues[i], queues[i].queued);
}

static work *new_work(void) {
  work *job = calloc(1, sizeof *job);
  GRAFT_EXPECT(job);
  return job;
}

static graft_status submit(void *device, queue *stream, work *job) {
  for (size_t i = 0; i < MOCK_MAX_OPERANDS; i++)
    if (job->blocks[i]) job->blocks[i]->queued_uses++;
  GRAFT_EXPECT(has(MOCK_STREAMS) ? stream && stream->device == device : !stream);
  if (!stream) {
    perform(job);
    return NULL;
  }
  if (stream->first)
    stream->last->next = job;
  else
    stream->first = job;
  stream->last = job;
  stream->queued++;
  return NULL;
}

void mock_queue_failure(graft_stream *stream) {
  work *job = new_work();
  job->fails = true;
  submit(stream->device->impl, stream->impl, job);
  graft_stream_note_work(stream);
}

/* ------------------------------------------------------------------------ Memory */

static block *new_block(void *device, void *bytes, uint64_t size_bytes, bool is_wrapped) {
  GRAFT_EXPECT(size_bytes);
  GRAFT_EXPECT(!mock.config.max_allocation_bytes || size_bytes <= mock.config.max_allocation_bytes);
  block *made = malloc(sizeof *made);
  GRAFT_EXPECT(made);
  *made = (block){bytes, size_bytes, device, is_wrapped, 0};
  mock.live_blocks++;
  return made;
}

static void end_block(void *device, block *ended, bool is_wrapped) {
  GRAFT_EXPECT(ended->device == device && ended->is_wrapped == is_wrapped);
  GRAFT_EXPECT(!ended->queued_uses);
  mock.live_blocks--;
  free(ended);
}

static graft_status allocate(void *device, uint64_t size_bytes, void **out_handle) {
  enum { POISONED_BYTES = 1 << 16 };
  uint64_t *used_bytes = device;
  if (mock.config.memory_bytes && *used_bytes + size_bytes > mock.config.memory_bytes)
    return mock.host->fail(GRAFT_CODE_OUT_OF_MEMORY, "the mock is full");
  void *bytes = NULL;
  if (!has(MOCK_HOLLOW)) {
    GRAFT_EXPECT(!posix_memalign(&bytes, 64, size_bytes));
    memset(bytes, 0xA5, size_bytes < POISONED_BYTES ? size_bytes : POISONED_BYTES);
  }
  *out_handle = new_block(device, bytes, size_bytes, false);
  *used_bytes += size_bytes;
  mock.allocations++;
  return NULL;
}

static void free_block(void *device, void *handle) {
  block *freed = handle;
  *(uint64_t *)device -= freed->size_bytes;
  free(freed->bytes);
  end_block(device, freed, false);
}

static graft_status wrap(void *device, void *address, uint64_t size_bytes, void **out_handle) {
  if (has(MOCK_DECLINES)) return GRAFT_DECLINED;
  *out_handle = new_block(device, address, size_bytes, true);
  return NULL;
}

static void unwrap(void *device, void *handle) { end_block(device, handle, true); }

static void *address_of(void *device, void *handle) {
  const block *memory = handle;
  GRAFT_EXPECT(!memory->is_wrapped);
  return memory->bytes;
}

static graft_status query(void *device, uint64_t *out_free_bytes, uint64_t *out_total_bytes) {
  *out_total_bytes = mock.config.memory_bytes;
  *out_free_bytes = *out_total_bytes - *(uint64_t *)device;
  return NULL;
}

/* A plugin cannot see storages, so this checks as much as the configuration reveals. */
static void check_whole_storage(const graft_span *span) {
  const block *memory = span->handle;
  mock.replacements++;
  GRAFT_EXPECT(span->access == (GRAFT_ACCESS_WRITE | GRAFT_ACCESS_REPLACE));
  GRAFT_EXPECT(span->offset_bytes % 16 == 0);
  if (has(MOCK_UNPOOLED)) GRAFT_EXPECT(span->size_bytes == memory->size_bytes);
  if (has(MOCK_VISIBLE)) {
    graft_buffer *buffer = graft_buffer_find(fixture.backend, memory->bytes + span->offset_bytes);
    GRAFT_EXPECT(buffer && graft_buffer_size_bytes(buffer) == span->size_bytes);
  }
}

static char *check_span(void *device, const graft_span *span, graft_access needed) {
  const block *memory = span->handle;
  uint32_t element_bytes = graft_dtype_size_bytes(span->dtype);
  GRAFT_EXPECT(memory->device == device);
  GRAFT_EXPECT(span->size_bytes && span->offset_bytes + span->size_bytes <= memory->size_bytes);
  GRAFT_EXPECT(element_bytes && (span->offset_bytes | span->size_bytes) % element_bytes == 0);
  GRAFT_EXPECT(span->access & needed);
  if (span->access & GRAFT_ACCESS_REPLACE) check_whole_storage(span);
  return has(MOCK_HOLLOW) ? NULL : memory->bytes + span->offset_bytes;
}

/* Each end is a span, or else host memory. */
static graft_status move(void *device, void *stream, const graft_span *dst, void *host_dst,
                         void *src_device, const graft_span *src, const void *host_src) {
  if (dst && src) {
    GRAFT_EXPECT(dst->size_bytes == src->size_bytes && dst->dtype == src->dtype);
    GRAFT_EXPECT(dst->handle != src->handle ||
                 dst->offset_bytes >= src->offset_bytes + src->size_bytes ||
                 src->offset_bytes >= dst->offset_bytes + dst->size_bytes);
  }
  GRAFT_EXPECT(dst || src);
  work *job = new_work();
  job->to = dst ? check_span(device, dst, GRAFT_ACCESS_WRITE) : host_dst;
  job->from = src ? check_span(src_device, src, GRAFT_ACCESS_READ) : host_src;
  job->size_bytes = (dst ? dst : src)->size_bytes;
  if (dst) job->blocks[0] = (mock.last_dst = *dst).handle;
  if (src) job->blocks[1] = (mock.last_src = *src).handle;
  mock.transfers++;
  return submit(device, stream, job);
}

static graft_status write_span(void *device, void *stream, const graft_span *dst, const void *src) {
  return move(device, stream, dst, NULL, NULL, NULL, src);
}

static graft_status read_span(void *device, void *stream, void *dst, const graft_span *src) {
  return move(device, stream, NULL, dst, device, src, NULL);
}

static graft_status copy_span(void *device, void *stream, const graft_span *dst,
                              const graft_span *src) {
  return move(device, stream, dst, NULL, device, src, NULL);
}

static graft_status peer_copy(void *device, void *stream, const graft_span *dst, void *src_device,
                              const graft_span *src) {
  GRAFT_EXPECT(device != src_device);
  if (has(MOCK_DECLINES)) return GRAFT_DECLINED;
  mock.peer_copies++;
  return move(device, stream, dst, NULL, src_device, src, NULL);
}

enum { PINNED_HEADER_BYTES = 64 }; /* Holds the size. */

static graft_status pinned_allocate(void *device, uint64_t size_bytes, void **out_address) {
  if (mock.config.pinned_bytes && mock.used_pinned_bytes + size_bytes > mock.config.pinned_bytes)
    return mock.host->fail(GRAFT_CODE_OUT_OF_MEMORY, "the mock can pin no more");
  void *header;
  GRAFT_EXPECT(!posix_memalign(&header, 64, PINNED_HEADER_BYTES + size_bytes));
  *(uint64_t *)header = size_bytes;
  mock.used_pinned_bytes += size_bytes;
  *out_address = (char *)header + PINNED_HEADER_BYTES;
  return NULL;
}

static void pinned_free(void *device, void *address) {
  void *header = (char *)address - PINNED_HEADER_BYTES;
  uint64_t size_bytes = *(uint64_t *)header;
  for (size_t i = 0; i < queue_count; i++)
    for (const work *job = queues[i].first; job; job = job->next)
      GRAFT_EXPECT((uintptr_t)job->to - (uintptr_t)address >= size_bytes &&
                   (uintptr_t)job->from - (uintptr_t)address >= size_bytes);
  mock.used_pinned_bytes -= size_bytes;
  free(header);
}

/* ------------------------------------------------------------------------ Kernels */

void mock_queue_kernel(const graft_call *call, const graft_tensor *const *tensors, size_t count,
                       const double *numbers,
                       void (*compute)(const graft_view *views, const double *numbers)) {
  work *job = new_work();
  job->compute = compute;
  if (numbers) memcpy(job->numbers, numbers, count * sizeof *numbers);
  for (size_t i = 0; i < count; i++) {
    const graft_tensor *tensor = tensors[i];
    if (!tensor) continue;
    GRAFT_EXPECT(tensor->rank <= MOCK_MAX_DIMENSIONS);
    int64_t *sizes = job->dimensions[i][0], *strides = job->dimensions[i][1];
    for (int32_t d = 0; d < tensor->rank; d++) {
      sizes[d] = tensor->sizes[d];
      strides[d] = tensor->strides[d];
      GRAFT_EXPECT(strides[d] >= 0);
    }
    graft_view *view = &job->views[i];
    *view = view_make(tensor->dtype, tensor->rank, sizes, strides);
    GRAFT_EXPECT(view->tensor.element_count == tensor->element_count);
    GRAFT_EXPECT(view->tensor.element_size_bytes == tensor->element_size_bytes);
    if (!tensor->element_count) continue;
    graft_span span = {tensor->handle, tensor->offset_bytes, graft_view_span_bytes(view),
                       tensor->dtype, tensor->access};
    view->tensor.address = check_span(call->device, &span, GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE);
    GRAFT_EXPECT(tensor->address == (has(MOCK_VISIBLE) ? view->tensor.address : NULL));
    if (tensor->access & GRAFT_ACCESS_REPLACE)
      GRAFT_EXPECT(span.size_bytes == (uint64_t)tensor->element_count * tensor->element_size_bytes);
    job->blocks[i] = tensor->handle;
  }
  submit(call->device, call->stream, job);
}

/* ------------------------------------------------------------------------ Streams */

static graft_status create_stream(void *device, bool urgent, void **out_stream) {
  GRAFT_EXPECT(queue_count < GRAFT_COUNT_OF(queues));
  queues[queue_count] = (queue){.device = device};
  *out_stream = &queues[queue_count++];
  mock.live_streams++;
  mock.last_stream_is_urgent = urgent;
  return NULL;
}

static void release_stream(void *device, void *stream) {
  const queue *released = stream;
  GRAFT_EXPECT(released->device == device && !released->first);
  mock.live_streams--;
}

static graft_status report(queue *stream, uint64_t position) {
  if (!stream->failed_at || stream->failed_at > position) return NULL;
  stream->failed_at = 0;
  return mock.host->fail(mock.lacks_memory_for_work ? GRAFT_CODE_OUT_OF_MEMORY : GRAFT_CODE_FAILED,
                         "mock fault");
}

static graft_status event_synchronize(void *device, void *handle) {
  const event *point = handle;
  GRAFT_EXPECT(point->stream->device == device);
  mock.host_waits++;
  run_until(point->stream, point->position);
  return report(point->stream, point->position);
}

static graft_status synchronize(void *device, void *stream) {
  return event_synchronize(device, &(event){stream, ((queue *)stream)->queued, false});
}

static graft_status event_record(void *device, void *stream, bool timed, void **out_event) {
  event *point = malloc(sizeof *point);
  GRAFT_EXPECT(point && ((queue *)stream)->device == device);
  *point = (event){stream, ((queue *)stream)->queued, timed};
  *out_event = point;
  mock.live_events++;
  return NULL;
}

static void event_release(void *device, void *handle) {
  GRAFT_EXPECT(((event *)handle)->stream->device == device);
  mock.live_events--;
  free(handle);
}

static graft_status event_query(void *device, void *handle, bool *out_complete) {
  const event *point = handle;
  GRAFT_EXPECT(point->stream->device == device);
  *out_complete = point->stream->done >= point->position;
  return *out_complete ? report(point->stream, point->position) : NULL;
}

static graft_status wait_for_event(void *device, void *stream, void *event_device, void *handle) {
  const event *point = handle;
  GRAFT_EXPECT(point->stream->device == event_device);
  if (has(MOCK_DECLINES)) return GRAFT_DECLINED;
  work *job = new_work();
  job->awaited = *point;
  return submit(device, stream, job);
}

/* Each piece of work takes a nanosecond. */
static graft_status event_elapsed(void *device, void *start, void *end, int64_t *out_nanoseconds) {
  const event *points[] = {start, end};
  for (size_t i = 0; i < 2; i++)
    GRAFT_EXPECT(points[i]->is_timed && points[i]->stream->done >= points[i]->position);
  *out_nanoseconds = (int64_t)points[1]->position - (int64_t)points[0]->position;
  return NULL;
}

/* ------------------------------------------------------------------------ Start-up */

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  mock.options = options;
  mock.option_count = option_count;
  *out_device_count = mock.device_count;
  return NULL;
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info,
                                void **out_device) {
  GRAFT_EXPECT(index < 2 && info->struct_size == sizeof *info);
  GRAFT_EXPECT(!info->flags && !info->alignment_bytes && !info->description);
  if (mock.opens_to_fail) {
    mock.opens_to_fail--;
    return mock.host->fail(GRAFT_CODE_FAILED, "the mock is busy");
  }
  info->alignment_bytes = mock.config.alignment_bytes;
  info->max_allocation_bytes = mock.config.max_allocation_bytes;
  if (has(MOCK_VISIBLE)) info->flags |= GRAFT_DEVICE_HOST_VISIBLE;
  if (has(MOCK_UNPOOLED)) info->flags |= GRAFT_DEVICE_UNPOOLED;
  *out_device = &mock.used_bytes[index];
  mock.open_devices++;
  return NULL;
}

static void close_device(void *device) {
  GRAFT_EXPECT(!*(uint64_t *)device);
  mock.open_devices--;
}

void mock_configure(mock_config config) {
  queue_count = 0;
  mock = (mock_state){.config = config, .device_count = 2};
  mock.memory = (graft_memory_ops){
      .struct_size = sizeof mock.memory,
      .allocate = allocate,
      .free = free_block,
      .write = write_span,
      .read = read_span,
      .copy = has(MOCK_COPY) ? copy_span : NULL,
      .query = config.memory_bytes ? query : NULL,
      .address = has(MOCK_VISIBLE) ? address_of : NULL,
      .wrap = has(MOCK_WRAP) ? wrap : NULL,
      .unwrap = has(MOCK_WRAP) ? unwrap : NULL,
  };
  mock.streams = (graft_stream_ops){
      .struct_size = sizeof mock.streams,
      .create = create_stream,
      .release = release_stream,
      .synchronize = synchronize,
      .event_record = event_record,
      .event_release = event_release,
      .event_query = event_query,
      .event_synchronize = event_synchronize,
      .wait = wait_for_event,
      .event_elapsed = event_elapsed,
      .pinned_allocate = has(MOCK_PINNED) ? pinned_allocate : NULL,
      .pinned_free = has(MOCK_PINNED) ? pinned_free : NULL,
      .peer_copy = has(MOCK_PEER_COPY) ? peer_copy : NULL,
  };
  mock.kernels = (graft_kernel_ops){sizeof mock.kernels, config.entries, config.entry_count,
                                    sizeof *config.entries, GRAFT_ABI_MINOR};
  mock.plugin = (graft_plugin){
      .struct_size = sizeof mock.plugin,
      .abi_major = GRAFT_ABI_MAJOR,
      .abi_minor = GRAFT_ABI_MINOR,
      .name = "mock",
      .probe = probe,
      .open = open_device,
      .close = close_device,
      .memory = &mock.memory,
      .streams = has(MOCK_STREAMS) ? &mock.streams : NULL,
      .kernels = config.entries ? &mock.kernels : NULL,
  };
}

const graft_plugin *mock_entry(const graft_host *host) {
  mock.host = host;
  return &mock.plugin;
}
