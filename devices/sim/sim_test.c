#include <float.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "common/harness.h"
#include "testing.h"

enum { ARENA_BYTES = 1 << 18, GUARD_BYTES = 16 };

/* A device with one stream and one allocation, from which tests carve their operands. */
typedef struct rig {
  graft_device_info info;
  void *device, *stream, *arena;
  uint64_t used_bytes;
} rig;

static const graft_plugin *plugin;
static const graft_memory_ops *memory;
static const graft_stream_ops *streams;
static rig first, second;

static graft_status probe(const char *key, const char *value, int32_t *out_count) {
  return plugin->probe(NULL, &(graft_option){key, value}, key ? 1 : 0, out_count);
}

/* Sets one option, or none, and restarts the count of calls. */
static void configure(const char *key, const char *value) {
  int32_t count;
  GRAFT_EXPECT(!probe(key, value, &count));
}

static void equip(rig *r) {
  GRAFT_EXPECT(!streams->create(r->device, false, &r->stream));
  GRAFT_EXPECT(!memory->allocate(r->device, ARENA_BYTES, &r->arena));
}

static void unequip(rig *r) {
  streams->release(r->device, r->stream);
  memory->free(r->device, r->arena);
}

static void start(const char *key, const char *value) {
  configure(key, value);
  rig *rigs[] = {&first, &second};
  for (int32_t i = 0; i < 2; i++) {
    *rigs[i] = (rig){.info.struct_size = sizeof(graft_device_info)};
    GRAFT_EXPECT(!plugin->open(NULL, i, &rigs[i]->info, &rigs[i]->device));
    equip(rigs[i]);
  }
}

static void stop(void) {
  unequip(&first);
  unequip(&second);
  plugin->close(first.device);
  plugin->close(second.device);
  GRAFT_EXPECT(harness_live_errors() == 0);
}

static graft_status synchronize(const rig *r) { return streams->synchronize(r->device, r->stream); }

static void *record(const rig *r, bool timed) {
  void *event;
  GRAFT_EXPECT(!streams->event_record(r->device, r->stream, timed, &event));
  return event;
}

/* Orders `r` after `other`, and releases the event at once, as the ABI allows. */
static void follow(const rig *r, const rig *other) {
  void *event = record(other, false);
  GRAFT_EXPECT(!streams->wait(r->device, r->stream, other->device, event));
  streams->event_release(other->device, event);
}

/* Unlike a wait, polling leaves the work to the workers. */
static graft_status poll_stream(const rig *r) {
  void *event = record(r, false);
  graft_status status = NULL;
  for (bool complete = false; !complete && !status; sched_yield()) {
    status = streams->event_query(r->device, event, &complete);
  }
  streams->event_release(r->device, event);
  return status;
}

static graft_span bytes(void *handle, uint64_t offset_bytes, uint64_t size_bytes) {
  return (graft_span){handle, offset_bytes, size_bytes, GRAFT_DTYPE_UINT8,
                      GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE};
}

static graft_status put(const rig *r, graft_span span, const void *src) {
  return memory->write(r->device, r->stream, &span, src);
}

static graft_status get(const rig *r, graft_span span, void *dst) {
  return memory->read(r->device, r->stream, dst, &span);
}

static graft_span span_of(const graft_tensor *tensor) {
  int64_t count = tensor->element_count ? 1 : 0;
  for (int32_t dim = 0; dim < tensor->rank && count; dim++) {
    count += (tensor->sizes[dim] - 1) * tensor->strides[dim];
  }
  return bytes(tensor->handle, tensor->offset_bytes, (uint64_t)count * tensor->element_size_bytes);
}

/* A tensor on the first device between guards of poison. `values` is its whole span, or NULL. */
static graft_tensor place(graft_dtype dtype, int32_t rank, const int64_t *sizes,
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
static void fetch(const graft_tensor *tensor, void *dst) {
  const graft_span span = span_of(tensor);
  const uint64_t end = span.offset_bytes + span.size_bytes;
  unsigned char guards[2 * GUARD_BYTES];
  GRAFT_EXPECT(
      !get(&first, bytes(span.handle, span.offset_bytes - GUARD_BYTES, GUARD_BYTES), guards));
  GRAFT_EXPECT(!get(&first, bytes(span.handle, end, GUARD_BYTES), guards + GUARD_BYTES));
  GRAFT_EXPECT(!get(&first, span, dst) && !synchronize(&first));
  for (size_t i = 0; i < sizeof guards; i++) GRAFT_EXPECT(guards[i] == 0xFF);
}

static graft_status call(const char *name, const graft_value *args, const graft_tensor *out) {
  return harness_call(first.device, first.stream, name, args[0].tensor->dtype, args, out);
}

static bool invalid(graft_status status, const char *text) {
  return harness_failed(status, GRAFT_CODE_INVALID, text);
}

static bool injected(graft_status status) {
  return harness_failed(status, GRAFT_CODE_FAILED, "injected failure");
}

static bool same(float a, float b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

/* ------------------------------------------------------------------------ Options and memory */

static void test_options(void) {
  int32_t count;
  GRAFT_EXPECT(!probe(NULL, NULL, &count) && count == 2);
  GRAFT_EXPECT(!probe("devices", "0", &count) && count == 0);
  GRAFT_EXPECT(!probe("devices", "64", &count) && count == 64);
  GRAFT_EXPECT(!probe("seed", "4294967295", &count));

  start(NULL, NULL);
  uint64_t free_bytes, total_bytes;
  GRAFT_EXPECT(!memory->query(first.device, &free_bytes, &total_bytes));
  GRAFT_EXPECT(total_bytes == UINT64_C(4096) << 20 && !first.info.flags && !memory->address);
  stop();
  start("pooled", "0");
  GRAFT_EXPECT(first.info.flags == GRAFT_DEVICE_UNPOOLED && !first.info.missing_dtypes);
  stop();
  start("missing_dtypes", "float64+float8_e4m3fn");
  GRAFT_EXPECT(second.info.missing_dtypes ==
               (GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT8_E4M3FN)));
  stop();
  start("poison", "0");
  char back[2];
  GRAFT_EXPECT(!put(&first, bytes(first.arena, 0, 2), "a") &&
               !get(&first, bytes(first.arena, 0, 2), back));
  GRAFT_EXPECT(!synchronize(&first) && !strcmp(back, "a"));
  stop();
}

static void test_bad_options(void) {
  static const char *const cases[][3] = {
      {"colour", "red", "poison, pooled and fail"},
      {"devices", "65", "0 to 64"},
      {"devices", "-1", "0 to 64"},
      {"devices", "", "0 to 64"},
      {"memory_mb", "0", "from 1"},
      {"memory_mb", "1GB", "from 1"},
      {"delay_us", "0.5", "whole number"},
      {"seed", "99999999999999999999999", "whole number"},
      {"poison", "2", "0 to 1"},
      {"pooled", "no", "0 to 1"},
      {"missing_dtypes", "float", "from bool, uint8"},
      {"missing_dtypes", "float64+", "float8_e8m0fnu"},
      {"fail", "read", "one of any, open"},
      {"fail", "read:", "kernel, fault"},
      {"fail", "read:0", "N from 1"},
      {"fail", "read:1++", "<N>+"},
      {"fail", "reed:1", "read"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    int32_t count;
    char pair[64];
    snprintf(pair, sizeof pair, "%s=%s", cases[i][0], cases[i][1]);
    GRAFT_EXPECT(invalid(probe(cases[i][0], cases[i][1], &count), pair));
    GRAFT_EXPECT(invalid(probe(cases[i][0], cases[i][1], &count), cases[i][2]));
  }
}

static void test_memory_limit(void) {
  start("memory_mb", "1");
  uint64_t free_bytes, total_bytes;
  void *rest, *more;
  GRAFT_EXPECT(!memory->query(first.device, &free_bytes, &total_bytes));
  GRAFT_EXPECT(total_bytes == 1 << 20 && free_bytes == total_bytes - ARENA_BYTES);
  GRAFT_EXPECT(harness_failed(memory->allocate(first.device, UINT64_MAX, &more),
                              GRAFT_CODE_OUT_OF_MEMORY, "memory_mb"));
  GRAFT_EXPECT(!memory->allocate(first.device, free_bytes, &rest));
  GRAFT_EXPECT(harness_failed(memory->allocate(first.device, 1, &more), GRAFT_CODE_OUT_OF_MEMORY,
                              "0 of 1048576"));
  GRAFT_EXPECT(!memory->allocate(second.device, 1, &more));
  memory->free(second.device, more);
  memory->free(first.device, rest);
  GRAFT_EXPECT(!memory->query(first.device, &free_bytes, &total_bytes));
  GRAFT_EXPECT(free_bytes == total_bytes - ARENA_BYTES);
  stop();
}

static void test_bad_spans(void) {
  start(NULL, NULL);
  void *stale;
  GRAFT_EXPECT(!memory->allocate(first.device, 8, &stale));
  memory->free(first.device, stale);
  char host[8] = "";
  GRAFT_EXPECT(invalid(get(&first, bytes(stale, 0, 1), host), "read: 0x"));
  GRAFT_EXPECT(invalid(put(&first, bytes(second.arena, 0, 1), host), "not a live allocation"));
  GRAFT_EXPECT(invalid(put(&first, bytes(first.arena, ARENA_BYTES - 1, 2), host), "out of bounds"));
  GRAFT_EXPECT(invalid(get(&first, bytes(first.arena, UINT64_MAX, 2), host), "out of bounds"));
  GRAFT_EXPECT(invalid(get(&first, bytes(first.arena, 0, 0), host), "whole elements"));
  graft_span a = bytes(first.arena, 2, 4), b = bytes(first.arena, 5, 4);
  GRAFT_EXPECT(invalid(memory->read(first.device, second.stream, host, &a), "not a stream"));
  GRAFT_EXPECT(invalid(memory->copy(first.device, first.stream, &a, &b), "overlap"));
  b.offset_bytes = ARENA_BYTES;
  GRAFT_EXPECT(invalid(memory->copy(first.device, first.stream, &a, &b), "out of bounds"));
  a.dtype = GRAFT_DTYPE_FLOAT32;
  GRAFT_EXPECT(invalid(memory->copy(first.device, first.stream, &a, &b), "spans differ"));
  GRAFT_EXPECT(invalid(get(&first, a, host), "whole elements of 4"));
  GRAFT_EXPECT(!get(&first, bytes(first.arena, ARENA_BYTES - 8, 8), host) && !synchronize(&first));
  stop();
}

/* ------------------------------------------------------------------------ Streams */

/* A kernel's job fails through graft_host.fail, which lets a test stall a stream for as long as it
 * likes: this host's `fail` blocks while the test holds the gate. */
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static graft_status fail_behind_gate(graft_code code, const char *format, ...) {
  pthread_mutex_lock(&gate);
  pthread_mutex_unlock(&gate);
  return NULL;
}

static void discard_nothing(graft_status status) {}

static void test_work_is_asynchronous(void) {
  static const graft_host gated = {
      .struct_size = sizeof gated,
      .abi_major = GRAFT_ABI_MAJOR,
      .fail = fail_behind_gate,
      .discard = discard_nothing,
  };
  start("fail", "fault:1");
  graft_plugin_entry(&gated);
  const graft_tensor x = FLOATS(1, NULL);
  const graft_span here = bytes(first.arena, 64, 4), there = bytes(second.arena, 0, 4);
  char source[4] = "old", back[4] = "", freed[4] = "";
  void *doomed;
  GRAFT_EXPECT(!memory->allocate(first.device, 4, &doomed));
  GRAFT_EXPECT(!put(&first, bytes(doomed, 0, 4), "abc") && !synchronize(&first));

  pthread_mutex_lock(&gate);
  GRAFT_EXPECT(!call("aten::zero_", ARGS(TENSOR(x)), NULL));
  GRAFT_EXPECT(!put(&first, here, source) && !get(&first, bytes(doomed, 0, 4), freed));
  GRAFT_EXPECT(!put(&second, there, "own") && !synchronize(&second));
  follow(&second, &first);
  GRAFT_EXPECT(!streams->peer_copy(second.device, second.stream, &there, first.device, &here));
  GRAFT_EXPECT(!get(&second, there, back));
  void *event = record(&second, true);
  bool complete;
  GRAFT_EXPECT(!streams->event_query(second.device, event, &complete) && !complete && !back[0]);
  /* Two mistakes that the simulator exists to show. */
  strcpy(source, "new");
  memory->free(first.device, doomed);
  pthread_mutex_unlock(&gate);

  GRAFT_EXPECT(!poll_stream(&second));
  GRAFT_EXPECT(!strcmp(back, "new") && !memcmp(freed, "\xFF\xFF\xFF\xFF", 4));
  streams->event_release(second.device, event);
  stop();
  harness_load();
}

static void test_events_and_pinned_memory(void) {
  start("delay_us", "100");
  void *pinned, *begin = record(&first, true), *untimed = record(&first, false);
  GRAFT_EXPECT(!streams->pinned_allocate(first.device, 3, &pinned));
  GRAFT_EXPECT((uintptr_t)pinned % 64 == 0 && !memcmp(pinned, "\xFF\xFF\xFF", 3));
  const graft_span a = bytes(first.arena, 0, 3), b = bytes(first.arena, 3, 3);
  GRAFT_EXPECT(!put(&first, a, "hi") && !memory->copy(first.device, first.stream, &b, &a));
  GRAFT_EXPECT(!get(&first, b, pinned));
  void *end = record(&first, true);
  GRAFT_EXPECT(!streams->event_synchronize(first.device, end) && !strcmp(pinned, "hi"));

  unequip(&first); /* Events outlive their stream. */
  equip(&first);
  int64_t forward, backward;
  GRAFT_EXPECT(!streams->event_synchronize(first.device, begin));
  GRAFT_EXPECT(!streams->event_elapsed(first.device, begin, end, &forward));
  GRAFT_EXPECT(!streams->event_elapsed(first.device, end, begin, &backward));
  GRAFT_EXPECT(forward >= 0 && backward == -forward);
  GRAFT_EXPECT(invalid(streams->event_elapsed(first.device, untimed, end, &forward), "timed"));
  streams->event_release(first.device, begin);
  streams->event_release(first.device, untimed);
  streams->event_release(first.device, end);
  streams->pinned_free(first.device, pinned);
  stop();
}

/* Queues far more than a stream holds, with each stream waiting for the other. */
static void test_full_queues_do_not_deadlock(void) {
  start(NULL, NULL);
  const float one = 1;
  const graft_tensor step = FLOATS(1, &one), sum = FLOATS(1, &one);
  const graft_span here = span_of(&sum), there = bytes(second.arena, 0, 4);
  for (int i = 1; i < 3000; i++) {
    GRAFT_EXPECT(!call("aten::add.Tensor", ARGS(TENSOR(sum), TENSOR(step), INT(1)), &sum));
    follow(&second, &first);
    GRAFT_EXPECT(!streams->peer_copy(second.device, second.stream, &there, first.device, &here));
    follow(&first, &second);
  }
  float total;
  GRAFT_EXPECT(!get(&second, there, &total) && !synchronize(&second) && total == 3000);
  stop();
}

/* Passes values through a stream of its own and one that all threads share. */
static void *relay(void *argument) {
  rig own = {.device = second.device}, shared = first;
  equip(&own);
  for (int i = 0; i < 100; i++) {
    const int value = *(int *)argument * 1000 + i;
    int back = -1;
    GRAFT_EXPECT(!memory->allocate(shared.device, sizeof value, &shared.arena));
    const graft_span src = bytes(own.arena, 0, 4), dst = bytes(shared.arena, 0, 4);
    GRAFT_EXPECT(!put(&own, src, &value));
    follow(&shared, &own);
    GRAFT_EXPECT(!streams->peer_copy(shared.device, shared.stream, &dst, own.device, &src));
    GRAFT_EXPECT(!get(&shared, dst, &back));
    GRAFT_EXPECT(!(i % 8 ? synchronize(&shared) : poll_stream(&shared)) && back == value);
    memory->free(shared.device, shared.arena);
  }
  unequip(&own);
  return NULL;
}

static void test_many_threads(void) {
  static const char *const delays[] = {"0", "5"};
  for (size_t round = 0; round < COUNT_OF(delays); round++) {
    start("delay_us", delays[round]);
    int ids[] = {0, 1, 2, 3, 4, 5};
    pthread_t threads[COUNT_OF(ids)];
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
      GRAFT_EXPECT(!pthread_create(&threads[i], NULL, relay, &ids[i]));
    }
    for (size_t i = 0; i < COUNT_OF(ids); i++) pthread_join(threads[i], NULL);
    stop();
  }
}

/* ------------------------------------------------------------------------ Injection */

/* Makes one call of a kind, and gives back whatever that made. */
static graft_status attempt(const char *kind) {
  static char host[4];
  const graft_span a = bytes(first.arena, 0, 4), b = bytes(first.arena, 4, 4);
  const graft_span c = bytes(second.arena, 0, 4);
  if (!strcmp(kind, "write")) return put(&first, a, host);
  if (!strcmp(kind, "read")) return get(&first, a, host);
  if (!strcmp(kind, "copy")) return memory->copy(first.device, first.stream, &a, &b);
  if (!strcmp(kind, "peer_copy")) {
    return streams->peer_copy(first.device, first.stream, &a, second.device, &c);
  }
  if (!strcmp(kind, "synchronize")) return synchronize(&first);

  void *made;
  graft_status status;
  if (!strcmp(kind, "open")) {
    status = plugin->open(NULL, 0, &(graft_device_info){.struct_size = sizeof first.info}, &made);
    if (!status) plugin->close(made);
  } else if (!strcmp(kind, "allocate")) {
    status = memory->allocate(first.device, 1, &made);
    if (!status) memory->free(first.device, made);
  } else if (!strcmp(kind, "stream")) {
    status = streams->create(first.device, true, &made);
    if (!status) streams->release(first.device, made);
  } else if (!strcmp(kind, "event")) {
    status = streams->event_record(first.device, first.stream, false, &made);
    if (!status) streams->event_release(first.device, made);
  } else if (!strcmp(kind, "pinned")) {
    status = streams->pinned_allocate(first.device, 1, &made);
    if (!status) streams->pinned_free(first.device, made);
  } else {
    const graft_tensor x = FLOATS(1, NULL);
    status = call("aten::zero_", ARGS(TENSOR(x)), NULL);
  }
  return status;
}

static void test_injection_of_each_kind(void) {
  static const char *const kinds[] = {"open",  "allocate",  "write",  "read",
                                      "copy",  "peer_copy", "stream", "synchronize",
                                      "event", "pinned",    "kernel"};
  for (size_t n = 0; n < 4 * COUNT_OF(kinds); n++) {
    const char *kind = kinds[n / 4], *other = kinds[(n / 4 + 1) % COUNT_OF(kinds)];
    const bool persists = n & 1, any = n & 2;
    const graft_code code = strcmp(kind, "allocate") ? GRAFT_CODE_FAILED : GRAFT_CODE_OUT_OF_MEMORY;
    char rule[32];
    snprintf(rule, sizeof rule, "%s:2%s", any ? "any" : kind, persists ? "+" : "");
    start(NULL, NULL);
    configure("fail", rule);
    GRAFT_EXPECT(!attempt(other) && (any || !attempt(kind)));
    GRAFT_EXPECT(harness_failed(attempt(kind), code, "injected failure"));
    GRAFT_EXPECT(persists ? harness_failed(attempt(kind), code, "injected") : !attempt(kind));
    stop();
  }
}

static void test_failed_waits_still_wait(void) {
  unsigned char back = 0;
  start("fail", "synchronize:1");
  GRAFT_EXPECT(!get(&first, bytes(first.arena, 0, 1), &back));
  GRAFT_EXPECT(injected(synchronize(&first)) && back == 0xFF);
  stop();

  back = 0;
  start("fail", "event:2+");
  GRAFT_EXPECT(!get(&first, bytes(first.arena, 0, 1), &back));
  void *event = record(&first, false);
  bool complete;
  GRAFT_EXPECT(injected(streams->event_synchronize(first.device, event)) && back == 0xFF);
  GRAFT_EXPECT(injected(streams->event_query(first.device, event, &complete)));
  GRAFT_EXPECT(injected(streams->wait(second.device, second.stream, first.device, event)));
  streams->event_release(first.device, event);
  stop();
}

static bool faulted(graft_status status) {
  return harness_failed(status, GRAFT_CODE_FAILED, "sim:0: aten::zero_: injected fault");
}

static void test_faults_surface_once(void) {
  start("fail", "fault:2+");
  const graft_tensor x = FLOATS(1, NULL);
  const graft_value zero[] = {TENSOR(x)}, fill[] = {TENSOR(x), INT(1)};
  GRAFT_EXPECT(!call("aten::zero_", zero, NULL) && !synchronize(&first));

  void *before = record(&first, false);
  float back = 1;
  GRAFT_EXPECT(!call("aten::zero_", zero, NULL) && !call("aten::fill_.Scalar", fill, NULL));
  GRAFT_EXPECT(!get(&first, span_of(&x), &back));
  GRAFT_EXPECT(!streams->event_synchronize(first.device, before) && !synchronize(&second));
  GRAFT_EXPECT(faulted(synchronize(&first)) && back == 0 && !synchronize(&first));
  streams->event_release(first.device, before);

  GRAFT_EXPECT(!call("aten::zero_", zero, NULL));
  GRAFT_EXPECT(faulted(poll_stream(&first)) && !synchronize(&first));

  GRAFT_EXPECT(!call("aten::zero_", zero, NULL));
  follow(&second, &first);
  GRAFT_EXPECT(faulted(synchronize(&second)) && !synchronize(&first));

  GRAFT_EXPECT(
      !call("aten::zero_", zero, NULL)); /* Nobody hears of this one, and it must not leak. */
  stop();
}

/* ------------------------------------------------------------------------ Kernels */

static void test_add_and_mul(void) {
  start(NULL, NULL);
  const float edges[] = {0, -0.0f, 1, -2.5f, INFINITY, -INFINITY, NAN, FLT_MAX, FLT_TRUE_MIN};
  float left[81], right[81], got[81];
  for (int i = 0; i < 81; i++) left[i] = edges[i / 9], right[i] = edges[i % 9];
  const graft_tensor a = FLOATS(81, left), b = FLOATS(81, right), out = FLOATS(81, NULL);
  GRAFT_EXPECT(!call("aten::add.Tensor", ARGS(TENSOR(a), TENSOR(b), FLOAT(1)), &out));
  fetch(&out, got);
  for (int i = 0; i < 81; i++) GRAFT_EXPECT(same(got[i], left[i] + right[i]));
  GRAFT_EXPECT(!call("aten::mul.Tensor", ARGS(TENSOR(a), TENSOR(b)), &a));
  fetch(&a, got);
  for (int i = 0; i < 81; i++) GRAFT_EXPECT(same(got[i], left[i] * right[i]));

  GRAFT_EXPECT(call("aten::add.Tensor", ARGS(TENSOR(a), TENSOR(b), INT(2)), &a) == GRAFT_DECLINED);
  GRAFT_EXPECT(call("aten::add.Tensor", ARGS(TENSOR(a), TENSOR(b), BOOL(true)), &a) ==
               GRAFT_DECLINED);
  const graft_tensor empty = harness_tensor(GRAFT_DTYPE_FLOAT32, 4, 1, DIMS(0), DIMS(1));
  GRAFT_EXPECT(!call("aten::mul.Tensor", ARGS(TENSOR(empty), TENSOR(empty)), &empty));
  stop();
}

static void test_bad_operands(void) {
  start(NULL, NULL);
  const graft_tensor x = FLOATS(2, NULL), longer = FLOATS(3, NULL);
  graft_tensor bad = x;
  bad.offset_bytes = ARENA_BYTES - 4;
  GRAFT_EXPECT(invalid(call("aten::mul.Tensor", ARGS(TENSOR(x), TENSOR(bad)), &x),
                       "aten::mul.Tensor: 8 bytes at offset"));
  bad = x;
  bad.strides = DIMS(INT64_C(1) << 62);
  GRAFT_EXPECT(invalid(call("aten::zero_", ARGS(TENSOR(bad)), NULL), "out of bounds"));
  GRAFT_EXPECT(invalid(call("aten::mul.Tensor", ARGS(TENSOR(x), TENSOR(bad)), &x), "contiguous"));
  GRAFT_EXPECT(invalid(call("aten::mul.Tensor", ARGS(TENSOR(x), TENSOR(x)), &longer), "shape"));
  GRAFT_EXPECT(
      invalid(call("aten::copy_", ARGS(TENSOR(longer), TENSOR(x), BOOL(false)), NULL), "shape"));
  GRAFT_EXPECT(invalid(call("aten::mm", ARGS(TENSOR(x), TENSOR(x)), &x), "matrix product"));
  stop();
}

static void test_fill_zero_and_copy(void) {
  start(NULL, NULL);
  const float values[] = {1, 2, 3, 4, 5, 6};
  float got[6];
  const graft_tensor src = place(GRAFT_DTYPE_FLOAT32, 2, DIMS(2, 3), DIMS(3, 1), values);
  const graft_tensor dst = place(GRAFT_DTYPE_FLOAT32, 2, DIMS(2, 3), DIMS(1, 2), NULL);
  graft_tensor part = harness_tensor(GRAFT_DTYPE_FLOAT32, 4, 1, DIMS(2), DIMS(3));
  part.handle = dst.handle;
  part.offset_bytes = dst.offset_bytes;
  GRAFT_EXPECT(!call("aten::copy_", ARGS(TENSOR(dst), TENSOR(src), BOOL(false)), NULL));
  GRAFT_EXPECT(!call("aten::fill_.Scalar", ARGS(TENSOR(part), FLOAT(0.1)), NULL));
  part.offset_bytes += 4;
  GRAFT_EXPECT(!call("aten::zero_", ARGS(TENSOR(part)), NULL));
  fetch(&dst, got);
  const float expected[] = {0.1f, 0, 2, 0.1f, 0, 6};
  GRAFT_EXPECT(!memcmp(got, expected, sizeof got));

  const graft_tensor other = place(GRAFT_DTYPE_INT32, 2, DIMS(2, 3), DIMS(3, 1), NULL);
  GRAFT_EXPECT(call("aten::copy_", ARGS(TENSOR(dst), TENSOR(other), BOOL(false)), NULL) ==
               GRAFT_DECLINED);
  GRAFT_EXPECT(call("aten::fill_.Scalar", ARGS(TENSOR(dst), FLOAT(1e300)), NULL) == GRAFT_DECLINED);
  stop();
}

static void test_mm(void) {
  enum { M = 35, K = 41, N = 67 }; /* Not whole tiles. */
  static float left[M * K], right[K * N], got[M * N];
  for (int i = 0; i < M * K; i++) left[i] = (float)(i * 7 % 23 - 11);
  for (int i = 0; i < K * N; i++) right[i] = (float)(i * 5 % 19 - 9);
  const graft_dtype dtype = GRAFT_DTYPE_FLOAT32;
  for (int turned = 0; turned < 8; turned++) {
    start(NULL, NULL);
    const int64_t *as = turned & 1 ? DIMS(1, M) : DIMS(K, 1);
    const int64_t *bs = turned & 2 ? DIMS(1, K) : DIMS(N, 1);
    const int64_t *os = turned & 4 ? DIMS(1, M) : DIMS(N, 1);
    const graft_tensor a = place(dtype, 2, DIMS(M, K), as, left);
    const graft_tensor b = place(dtype, 2, DIMS(K, N), bs, right);
    const graft_tensor out = place(dtype, 2, DIMS(M, N), os, NULL);
    GRAFT_EXPECT(!call("aten::mm", ARGS(TENSOR(a), TENSOR(b)), &out));
    fetch(&out, got);
    for (int n = 0; n < M * N; n++) {
      const int i = n / N, j = n % N;
      float sum = 0;
      for (int k = 0; k < K; k++) sum += left[i * as[0] + k * as[1]] * right[k * bs[0] + j * bs[1]];
      GRAFT_EXPECT(got[i * os[0] + j * os[1]] == sum);
    }
    stop();
  }
}

static void test_mm_depths(void) {
  start(NULL, NULL);
  const graft_dtype dtype = GRAFT_DTYPE_FLOAT32;
  const graft_tensor out = place(dtype, 2, DIMS(1, 1), DIMS(1, 1), NULL);
  const int64_t depths[] = {1 << 20, 0, (1 << 25) + 1};
  for (size_t i = 0; i < COUNT_OF(depths); i++) {
    const float tenth = 0.1f, *value = depths[i] ? &tenth : NULL;
    const graft_tensor a = place(dtype, 2, DIMS(1, depths[i]), DIMS(0, 0), value);
    const graft_tensor b = place(dtype, 2, DIMS(depths[i], 1), DIMS(0, 0), value);
    graft_status status = call("aten::mm", ARGS(TENSOR(a), TENSOR(b)), &out);
    GRAFT_EXPECT(status == (depths[i] > 1 << 25 ? GRAFT_DECLINED : NULL));
    float got;
    fetch(&out, &got);
    const double exact = (double)depths[i] * 0.01;
    GRAFT_EXPECT(status || fabs(got - exact) <= 1e-6 * exact);
  }
  stop();
}

static void test_index_select(void) {
  start(NULL, NULL);
  const char *name = "aten::index_select";
  const float values[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const float expected[] = {4, 5, 0, 1, 10, 11, 6, 7};
  float got[8];
  const graft_tensor self = place(GRAFT_DTYPE_FLOAT32, 3, DIMS(2, 3, 2), DIMS(6, 2, 1), values);
  const graft_tensor out = place(GRAFT_DTYPE_FLOAT32, 3, DIMS(2, 2, 2), DIMS(4, 2, 1), NULL);
  const graft_tensor index = place(GRAFT_DTYPE_INT64, 1, DIMS(2), DIMS(1), DIMS(2, 0));
  GRAFT_EXPECT(!call(name, ARGS(TENSOR(self), INT(-2), TENSOR(index)), &out));
  fetch(&out, got);
  GRAFT_EXPECT(!memcmp(got, expected, sizeof got));

  const int64_t outside[] = {3, -1, INT64_MAX, INT64_MIN};
  for (size_t i = 0; i < COUNT_OF(outside); i++) {
    const graft_tensor bad = place(GRAFT_DTYPE_INT64, 1, DIMS(2), DIMS(1), DIMS(0, outside[i]));
    GRAFT_EXPECT(!call(name, ARGS(TENSOR(self), INT(1), TENSOR(bad)), &out));
    GRAFT_EXPECT(invalid(synchronize(&first), "aten::index_select: index"));
  }

  const graft_tensor floats = FLOATS(2, NULL);
  const graft_tensor matrix = place(GRAFT_DTYPE_INT64, 2, DIMS(1, 2), DIMS(2, 1), NULL);
  GRAFT_EXPECT(call(name, ARGS(TENSOR(index), INT(0), TENSOR(index)), &index) == GRAFT_DECLINED);
  GRAFT_EXPECT(call(name, ARGS(TENSOR(self), INT(1), TENSOR(floats)), &out) == GRAFT_DECLINED);
  GRAFT_EXPECT(call(name, ARGS(TENSOR(self), INT(1), TENSOR(matrix)), &out) == GRAFT_DECLINED);
  GRAFT_EXPECT(call(name, ARGS(TENSOR(self), INT(3), TENSOR(index)), &out) == GRAFT_DECLINED);
  stop();
}

static void test_nonzero(void) {
  start("delay_us", "100");
  const bool flags[] = {0, 1, 0, 1, 0, 1};
  int64_t got[6];
  const graft_tensor self = place(GRAFT_DTYPE_BOOL, 2, DIMS(2, 3), DIMS(3, 1), NULL);
  const graft_tensor out = place(GRAFT_DTYPE_INT64, 2, DIMS(3, 2), DIMS(2, 1), NULL);
  GRAFT_EXPECT(!put(&first, span_of(&self), flags));
  GRAFT_EXPECT(!call("aten::nonzero", ARGS(TENSOR(self)), &out));
  fetch(&out, got);
  GRAFT_EXPECT(!memcmp(got, DIMS(0, 1, 1, 0, 1, 2), sizeof got));

  const graft_tensor no_rows = harness_tensor(GRAFT_DTYPE_INT64, 8, 2, DIMS(0, 2), DIMS(2, 1));
  GRAFT_EXPECT(!call("aten::zero_", ARGS(TENSOR(self)), NULL));
  GRAFT_EXPECT(!call("aten::nonzero", ARGS(TENSOR(self)), &no_rows));
  const graft_tensor scalar = place(GRAFT_DTYPE_BOOL, 0, NULL, NULL, &flags[1]);
  const graft_tensor no_columns = harness_tensor(GRAFT_DTYPE_INT64, 8, 2, DIMS(1, 0), DIMS(1, 1));
  GRAFT_EXPECT(!call("aten::nonzero", ARGS(TENSOR(scalar)), &no_columns));
  GRAFT_EXPECT(call("aten::nonzero", ARGS(TENSOR(self)), NULL) == GRAFT_DECLINED);
  GRAFT_EXPECT(call("aten::nonzero", ARGS(TENSOR(out)), &out) == GRAFT_DECLINED);
  stop();
}

/* Comes last: it leaves the devices open and busy, as PyTorch does. */
static void test_exit_with_queued_work(void) {
  start("delay_us", "1000");
  for (int i = 0; i < 500; i++) GRAFT_EXPECT(!attempt("kernel"));
}

int main(void) {
  plugin = harness_load();
  memory = plugin->memory;
  streams = plugin->streams;
  GRAFT_RUN(test_options);
  GRAFT_RUN(test_bad_options);
  GRAFT_RUN(test_memory_limit);
  GRAFT_RUN(test_bad_spans);
  GRAFT_RUN(test_work_is_asynchronous);
  GRAFT_RUN(test_events_and_pinned_memory);
  GRAFT_RUN(test_full_queues_do_not_deadlock);
  GRAFT_RUN(test_many_threads);
  GRAFT_RUN(test_injection_of_each_kind);
  GRAFT_RUN(test_failed_waits_still_wait);
  GRAFT_RUN(test_faults_surface_once);
  GRAFT_RUN(test_add_and_mul);
  GRAFT_RUN(test_bad_operands);
  GRAFT_RUN(test_fill_zero_and_copy);
  GRAFT_RUN(test_mm);
  GRAFT_RUN(test_mm_depths);
  GRAFT_RUN(test_index_select);
  GRAFT_RUN(test_nonzero);
  GRAFT_RUN(test_exit_with_queued_work);
  return 0;
}
