#include <pthread.h>
#include <stdio.h>

#include "sim/fixture.h"
#include "sim/options.h"

/* ------------------------------------------------------------------------ Options and memory */

static void test_options(void) {
  int32_t count;
  GRAFT_EXPECT(!probe(NULL, NULL, &count) && count == 2);
  GRAFT_EXPECT(!probe("devices", "0", &count) && count == 0);
  GRAFT_EXPECT(!probe("devices", "127", &count) && count == 127);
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

static void test_missing_dtypes_are_refused(void) {
  start("missing_dtypes", "int64");
  graft_span span = bytes(first.arena, 0, 8);
  GRAFT_EXPECT(!put(&first, span, "1234567") && !synchronize(&first));
  span.dtype = GRAFT_DTYPE_UINT64;
  GRAFT_EXPECT(invalid(put(&first, span, "1234567"), "has no uint64"));
  const graft_tensor longs = place(GRAFT_DTYPE_INT64, 1, DIMS(2), DIMS(1), NULL);
  const graft_value self = {.kind = GRAFT_KIND_TENSOR, .tensor = &longs};
  GRAFT_EXPECT(invalid(call("aten::zero_", &self, NULL), "has no int64"));
  stop();
}

static graft_status build(const char *statement) {
  char source[200];
  snprintf(source, sizeof source, "#include <math.h>\nvoid graft_kernel() { %s; }", statement);
  graft_target target = {.struct_size = sizeof target};
  GRAFT_EXPECT(!plugin->programs->describe(first.device, &target)); /* It reads $CC. */
  const graft_compilation request = {sizeof request, first.device, source, "graft_test"};
  void *kernel;
  graft_status status = plugin->programs->build(&request, &kernel);
  if (!status) plugin->programs->release(first.device, kernel);
  return status;
}

static void test_sources_with_missing_dtypes_are_refused(void) {
  static const char *const cases[][2] = {
      {"unsigned long long a", "line 2: 'long' needs int64"},
      {"int a = (size_t)1", "'size_t' needs int64"},
      {"int a = 1ll << 40 >> 40", "'1ll' needs int64"},
      {"int a = -2147483648", "'2147483648' needs int64"},
      {"int a = 0x100000000u >> 1", "'0x100000000u' needs int64"},
      {"double a", "'double' needs float64"},
      {"float a = .5", "'.5' needs float64"},
      {"float a = 1e-3", "'1e-3' needs float64"},
      {"float a = 0xfp-2", "'0xfp-2' needs float64"},
      {"float a = sqrt(2.f)", "'sqrt' needs float64"},
  };
  start("missing_dtypes", "int64+float64");
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    GRAFT_EXPECT(harness_failed(build(cases[i][0]), GRAFT_CODE_FAILED, cases[i][1]));
  GRAFT_EXPECT(!build("float longer = sqrtf(1e-3f) + 0xffffffff + 4294967295u + *\"long\""));
  stop();
  start("missing_dtypes", "float64");
  GRAFT_EXPECT(!build("long long a"));
  stop();
}

static bool has_same_settings(const sim_options *a, const sim_options *b) {
  return a->devices == b->devices && a->memory_mb == b->memory_mb &&
         a->missing_dtypes == b->missing_dtypes && a->poison == b->poison &&
         a->pooled == b->pooled && a->programs == b->programs && a->fail.kind == b->fail.kind &&
         a->fail.nth == b->fail.nth && a->fail.persists == b->fail.persists;
}

static void test_options_as_people_type_them(void) {
  static const char *const cases[][4] = {
      {"devices", "3", "DEVICES", "'3'"},
      {"devices", "2", "devices", ""},
      {"memory_mb", "1024", "Memory-MB", "+1_024"},
      {"poison", "0", "poison", "False"},
      {"poison", "1", "poison", "\" yes \""},
      {"pooled", "0", "pooled", "OFF"},
      {"programs", "graphs", "programs", "Graph"},
      {"programs", "all", "programs", "true"},
      {"programs", "none", "programs", "0"},
      {"missing_dtypes", "float64+bfloat16", "missing_dtypes", "torch.double + BF16"},
      {"missing_dtypes", "", "missing_dtypes", "None"},
      {"fail", "peer_copy:2+", "fail", "Peer-Copy : 2 +"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    int32_t count;
    GRAFT_EXPECT(!probe(cases[i][0], cases[i][1], &count));
    const sim_options clean = sim_settings;
    GRAFT_EXPECT(!probe(cases[i][2], cases[i][3], &count));
    GRAFT_EXPECT(has_same_settings(&clean, &sim_settings));
  }
  const graft_option twice[] = {{"seed", "1"}, {"SEED", "2"}};
  GRAFT_EXPECT(invalid(sim_options_load(twice, 2), "'seed' is given twice"));
}

static void test_bad_options(void) {
  static const char *const cases[][3] = {
      {"colour", "red", "poison, pooled, programs, max_groups, fail, lose and dlpack"},
      {"devices", "128", "0 to 127"},
      {"devices", "-1", "0 to 127"},
      {"devices", "1_", "0 to 127"},
      {"memory_mb", "0", "from 1"},
      {"memory_mb", "1GB", "from 1"},
      {"delay_us", "0.5", "whole number"},
      {"seed", "99999999999999999999999", "whole number"},
      {"poison", "2", "1 or 0"},
      {"pooled", "nope", "1 or 0"},
      {"missing_dtypes", "real", "from bool, uint8"},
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
static graft_work_id any_work(void) { return (graft_work_id){{0}}; }
static void fail_nothing(graft_work_id work, graft_status status) {}

static void test_work_is_asynchronous(void) {
  static const graft_host gated = {
      .struct_size = sizeof gated,
      .abi_major = GRAFT_ABI_MAJOR,
      .abi_minor = GRAFT_ABI_MINOR,
      .fail = fail_behind_gate,
      .discard = discard_nothing,
      .current_work = any_work,
      .fail_work = fail_nothing,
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
  fixture own = {.device = second.device}, shared = first;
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

/* The wait itself succeeds, and the host has been told by then. */
static bool faulted(graft_status wait_status) {
  return !wait_status && harness_failed(services_take_failed_work(), GRAFT_CODE_FAILED,
                                        "sim:0: aten::zero_: injected fault");
}

static void test_faults_are_reported_before_a_wait_ends(void) {
  start("fail", "fault:2+");
  const graft_tensor x = FLOATS(1, NULL);
  const graft_value zero[] = {TENSOR(x)}, fill[] = {TENSOR(x), INT(1)};
  GRAFT_EXPECT(!call("aten::zero_", zero, NULL) && !synchronize(&first) &&
               !services_take_failed_work());

  float back = 1;
  GRAFT_EXPECT(!call("aten::zero_", zero, NULL) && !call("aten::fill_.Scalar", fill, NULL));
  GRAFT_EXPECT(!get(&first, span_of(&x), &back));
  GRAFT_EXPECT(faulted(synchronize(&first)) && back == 0);
  GRAFT_EXPECT(!synchronize(&first) && !services_take_failed_work());

  GRAFT_EXPECT(!call("aten::zero_", zero, NULL) && faulted(poll_stream(&first)));

  GRAFT_EXPECT(!call("aten::zero_", zero, NULL));
  follow(&second, &first);
  GRAFT_EXPECT(faulted(synchronize(&second)));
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
  GRAFT_RUN(test_missing_dtypes_are_refused);
  GRAFT_RUN(test_sources_with_missing_dtypes_are_refused);
  GRAFT_RUN(test_options_as_people_type_them);
  GRAFT_RUN(test_bad_options);
  GRAFT_RUN(test_memory_limit);
  GRAFT_RUN(test_bad_spans);
  GRAFT_RUN(test_work_is_asynchronous);
  GRAFT_RUN(test_events_and_pinned_memory);
  GRAFT_RUN(test_full_queues_do_not_deadlock);
  GRAFT_RUN(test_many_threads);
  GRAFT_RUN(test_injection_of_each_kind);
  GRAFT_RUN(test_failed_waits_still_wait);
  GRAFT_RUN(test_faults_are_reported_before_a_wait_ends);
  GRAFT_RUN(test_exit_with_queued_work);
  return 0;
}
