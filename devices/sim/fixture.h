/* What sim's tests share: two open devices, and short ways to use them. */
#ifndef GRAFT_DEVICES_SIM_FIXTURE_H
#define GRAFT_DEVICES_SIM_FIXTURE_H

#include <math.h>
#include <sched.h>
#include <string.h>

#include "common/harness.h"
#include "runtime/base/testing.h"

enum { ARENA_BYTES = 1 << 18, GUARD_BYTES = 16 };

/* A device with one stream and one allocation, from which tests carve their operands. */
typedef struct fixture {
  graft_device_info info;
  void *device, *stream, *arena;
  uint64_t used_bytes;
} fixture;

static const graft_plugin *plugin;
static const graft_memory_ops *memory;
static const graft_stream_ops *streams;
static fixture first, second;

static inline graft_status probe(const char *key, const char *value, int32_t *out_count) {
  return plugin->probe(NULL, &(graft_option){key, value}, key ? 1 : 0, out_count);
}

/* Sets one option, or none, and restarts the count of calls. */
static inline void configure(const char *key, const char *value) {
  int32_t count;
  GRAFT_EXPECT(!probe(key, value, &count));
}

static inline void equip(fixture *r) {
  GRAFT_EXPECT(!streams->create(r->device, false, &r->stream));
  GRAFT_EXPECT(!memory->allocate(r->device, ARENA_BYTES, &r->arena));
}

static inline void unequip(fixture *r) {
  streams->release(r->device, r->stream);
  memory->free(r->device, r->arena);
}

static inline void start(const char *key, const char *value) {
  configure(key, value);
  fixture *rigs[] = {&first, &second};
  for (int32_t i = 0; i < 2; i++) {
    *rigs[i] = (fixture){.info.struct_size = sizeof(graft_device_info)};
    GRAFT_EXPECT(!plugin->open(NULL, i, &rigs[i]->info, &rigs[i]->device));
    equip(rigs[i]);
  }
}

static inline void stop(void) {
  unequip(&first);
  unequip(&second);
  plugin->close(first.device);
  plugin->close(second.device);
  GRAFT_EXPECT(!services_misuse());
}

static inline graft_status synchronize(const fixture *r) {
  return streams->synchronize(r->device, r->stream);
}

static inline void *record(const fixture *r, bool timed) {
  void *event;
  GRAFT_EXPECT(!streams->event_record(r->device, r->stream, timed, &event));
  return event;
}

/* Orders `r` after `other`, and releases the event at once, as the ABI allows. */
static inline void follow(const fixture *r, const fixture *other) {
  void *event = record(other, false);
  GRAFT_EXPECT(!streams->wait(r->device, r->stream, other->device, event));
  streams->event_release(other->device, event);
}

/* Polls until the stream is idle. A wait would run the tasks itself, while this leaves them to the
 * workers. */
static inline graft_status poll_stream(const fixture *r) {
  void *event = record(r, false);
  graft_status status = NULL;
  for (bool complete = false; !complete && !status; sched_yield()) {
    status = streams->event_query(r->device, event, &complete);
  }
  streams->event_release(r->device, event);
  return status;
}

static inline graft_span bytes(void *handle, uint64_t offset_bytes, uint64_t size_bytes) {
  return (graft_span){handle, offset_bytes, size_bytes, GRAFT_DTYPE_UINT8,
                      GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE};
}

static inline graft_status put(const fixture *r, graft_span span, const void *src) {
  return memory->write(r->device, r->stream, &span, src);
}

static inline graft_status get(const fixture *r, graft_span span, void *dst) {
  return memory->read(r->device, r->stream, dst, &span);
}

static inline graft_span span_of(const graft_tensor *tensor) {
  int64_t count = tensor->element_count ? 1 : 0;
  for (int32_t dim = 0; dim < tensor->rank && count; dim++) {
    count += (tensor->sizes[dim] - 1) * tensor->strides[dim];
  }
  return bytes(tensor->handle, tensor->offset_bytes, (uint64_t)count * tensor->element_size_bytes);
}

/* A tensor on the first device between guards of poison. `values` is its whole span, or NULL. */
static inline graft_tensor place(graft_dtype dtype, int32_t rank, const int64_t *sizes,
                                 const int64_t *strides, const void *values) {
  const uint32_t size = dtype == GRAFT_DTYPE_BOOL ? 1 : dtype == GRAFT_DTYPE_INT64 ? 8 : 4;
  graft_tensor tensor = harness_tensor(dtype, size, rank, sizes, strides);
  tensor.handle = first.arena;
  tensor.offset_bytes = first.used_bytes + GUARD_BYTES;
  first.used_bytes += (span_of(&tensor).size_bytes / GUARD_BYTES + 3) * GUARD_BYTES;
  if (values) GRAFT_EXPECT(!put(&first, span_of(&tensor), values) && !synchronize(&first));
  return tensor;
}

#define FLOATS(count, values) place(GRAFT_DTYPE_FLOAT32, 1, DIMS(count), DIMS(1), values)

/* Reads a tensor's span, and checks its guards. */
static inline void fetch(const graft_tensor *tensor, void *dst) {
  const graft_span span = span_of(tensor);
  const uint64_t end = span.offset_bytes + span.size_bytes;
  unsigned char guards[2 * GUARD_BYTES];
  GRAFT_EXPECT(
      !get(&first, bytes(span.handle, span.offset_bytes - GUARD_BYTES, GUARD_BYTES), guards));
  GRAFT_EXPECT(!get(&first, bytes(span.handle, end, GUARD_BYTES), guards + GUARD_BYTES));
  GRAFT_EXPECT(!get(&first, span, dst) && !synchronize(&first));
  for (size_t i = 0; i < sizeof guards; i++) GRAFT_EXPECT(guards[i] == 0xFF);
}

static inline graft_status call(const char *name, const graft_value *args,
                                const graft_tensor *out) {
  return harness_call(first.device, first.stream, name, args[0].tensor->dtype, args, out);
}

static inline bool invalid(graft_status status, const char *text) {
  return harness_failed(status, GRAFT_CODE_INVALID, text);
}

static inline bool injected(graft_status status) {
  return harness_failed(status, GRAFT_CODE_FAILED, "injected failure");
}

static inline bool same(float a, float b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

#endif
