/* The device `flawed`, which shows that the checks can fail. It is correct, except for the one flaw
 * that the option `flaw=<name>` chooses.
 *
 * Its streams are as lazy as the contract allows: work runs only when something waits for it, so a
 * missing wait shows every time. No flaw touches memory that the plugin does not own: allocations
 * have slack, only transfers of pinned memory are deferred, and freeing runs all queued work. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <float.h>
#include <graft/plugin.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FLAWS(X)                                                                 \
  X(probe_starts_thread)                                                         \
  X(shared_allocations)                                                          \
  X(wrong_oom_code)                                                              \
  X(swapped_query)                                                               \
  X(misaligned_pinned)                                                           \
  X(shared_addresses) /* Each device counts them from the same start. */         \
  X(moving_address)                                                              \
  X(fresh_native_handles)                                                        \
  X(lost_work_goes_on) /* Device 0 is lost at its first wait. */                 \
  X(loss_spreads)      /* Likewise, and device 1 fails from then on. */          \
  X(eager_forget)                                                                \
  X(write_ignores_offset)                                                        \
  X(write_past_end)                                                              \
  X(write_truncates_size) /* To 16 bits. */                                      \
  X(replace_clears_allocation)                                                   \
  X(shared_staging) /* Writes pass through one buffer with no lock. */           \
  X(read_ignores_offset)                                                         \
  X(read_past_end) /* Of pinned memory. */                                       \
  X(read_jumps_queue)                                                            \
  X(copy_ignores_offset) /* And so does peer_copy. */                            \
  X(crash_in_copy)                                                               \
  X(few_streams)                                                                 \
  X(early_synchronize)                                                           \
  X(hang_in_synchronize) /* Of an urgent stream, so that few checks time out. */ \
  X(early_event)                                                                 \
  X(blocking_query)                                                              \
  X(ignored_wait)                                                                \
  X(blocking_wait)                                                               \
  X(release_completes_event)                                                     \
  X(elapsed_in_microseconds)                                                     \
  X(kernel_ignores_stride)  /* add, of `self` */                                 \
  X(kernel_ignores_alpha)   /* add */                                            \
  X(kernel_ignores_offset)  /* mul, of `self` */                                 \
  X(kernel_writes_past_end) /* mul */                                            \
  X(kernel_clobbers_input)  /* mul, `other` */                                   \
  X(kernel_crashes)         /* mm */                                             \
  X(kernel_hangs)           /* mm */                                             \
  X(unordered_sum)          /* mm, in deterministic mode too */                  \
  X(scratch_taken_for_zero) /* mm */                                             \
  X(scratch_overrun)        /* mm */                                             \
  X(refusal_ignored)        /* mm, of scratch memory */                          \
  X(wrong_rounding)         /* copy_ from float32 to bfloat16 */                 \
  X(bool_as_byte)           /* copy_ from bool to float32 */                     \
  X(biased_random)          /* uniform_ */

#define ENUMERATOR(name) name,
#define NAME(name) #name,
static enum flaw { none, FLAWS(ENUMERATOR) FLAW_COUNT } flaw;
static const char *const flaw_names[] = {"none", FLAWS(NAME)};

enum { DEVICE_COUNT = 2, ALIGNMENT_BYTES = 64, SLACK_BYTES = 64, MAX_DIMENSIONS = 16 };
#define MEMORY_BYTES (UINT64_C(4) << 30)

static const graft_host *host;

/* Guards all lists, and is held while work runs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static graft_status no_host_memory(void) {
  return host->fail(GRAFT_CODE_FAILED, "flawed: out of host memory");
}

static void *hang(void *unused) {
  for (;;) pause();
  return NULL;
}

/* ------------------------------------------------------------------------ Streams */

typedef struct event {
  struct stream *stream;
  atomic_bool is_complete;
  int holders; /* The host, and each queued task that signals or awaits it. */
  int64_t time_ns;
} event;

typedef struct operand {
  char *data;
  int64_t strides[MAX_DIMENSIONS];
} operand;

/* Runs a function, signals an event, or awaits one. */
typedef struct task {
  struct task *next;
  void (*run)(const struct task *);
  event *signals, *awaits;
  operand out, a, b;
  int64_t count; /* Of bytes for a transfer, and of the result's elements for a kernel. */
  int32_t rank;
  int64_t sizes[MAX_DIMENSIONS];
  int64_t depth;          /* mm */
  float alpha, low, high; /* add, uniform_ */
  uint64_t key;           /* uniform_ */
} task;

typedef struct stream {
  struct stream *next;
  task *head, *tail;
  bool is_urgent;
} stream;

static stream *streams;

static void drop(event *e) {
  if (e && !--e->holders) free(e);
}

/* Runs the next task that a stream needs. The lock is held, here and in the next three. */
static void advance(stream *s) {
  while (s->head->awaits && !s->head->awaits->is_complete) s = s->head->awaits->stream;
  task *t = s->head;
  s->head = t->next;
  if (t->run) t->run(t);
  if (t->signals) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    t->signals->time_ns = (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
    t->signals->is_complete = true;
  }
  drop(t->signals);
  drop(t->awaits);
  free(t);
}

static void drain(stream *s) {
  while (s->head) advance(s);
}

static void drain_all(void) {
  for (stream *s = streams; s; s = s->next) drain(s);
}

static void complete(event *e) {
  while (!e->is_complete) advance(e->stream);
}

static graft_status enqueue(stream *s, const task *work) {
  task *t = malloc(sizeof *t);
  if (!t) return no_host_memory();
  *t = *work;
  pthread_mutex_lock(&lock);
  if (t->awaits) t->awaits->holders++;
  if (s->head)
    s->tail->next = t;
  else
    s->head = t;
  s->tail = t;
  pthread_mutex_unlock(&lock);
  return NULL;
}

static graft_status create_stream(void *device, bool urgent, void **out_stream) {
  static atomic_int created_count;
  if (flaw == few_streams && ++created_count > 32)
    return host->fail(GRAFT_CODE_FAILED, "flawed: no more queues");
  stream *s = malloc(sizeof *s);
  if (!s) return no_host_memory();
  pthread_mutex_lock(&lock);
  *s = (stream){.next = streams, .is_urgent = urgent};
  *out_stream = streams = s;
  pthread_mutex_unlock(&lock);
  return NULL;
}

static void release_stream(void *device, void *s) {
  pthread_mutex_lock(&lock);
  drain(s);
  stream **link = &streams;
  while (*link != s) link = &(*link)->next;
  *link = (*link)->next;
  pthread_mutex_unlock(&lock);
  free(s);
}

static graft_status synchronize(void *device, void *s) {
  if (flaw == lost_work_goes_on || flaw == loss_spreads) {
    pthread_mutex_lock(&lock);
    if (flaw == loss_spreads) drain(s);
    pthread_mutex_unlock(&lock);
    return host->fail(GRAFT_CODE_DEVICE_LOST, "flawed: the device is gone");
  }
  if (flaw == hang_in_synchronize && ((stream *)s)->is_urgent) hang(NULL);
  pthread_mutex_lock(&lock);
  if (flaw != early_synchronize) drain(s);
  pthread_mutex_unlock(&lock);
  return NULL;
}

static void *native_handle(void *device, void *s) {
  static atomic_size_t call_count;
  return (char *)s + (flaw == fresh_native_handles ? call_count++ % sizeof(stream) : 0);
}

static graft_status record_event(void *device, void *s, bool timed, void **out_event) {
  event *e = malloc(sizeof *e);
  if (!e) return no_host_memory();
  *e = (event){.stream = s, .is_complete = flaw == early_event, .holders = 2};
  graft_status status = enqueue(s, &(task){.signals = e});
  if (status) {
    free(e);
    return status;
  }
  *out_event = e;
  return NULL;
}

static void release_event(void *device, void *recorded) {
  event *e = recorded;
  pthread_mutex_lock(&lock);
  if (flaw == release_completes_event) e->is_complete = true;
  drop(e);
  pthread_mutex_unlock(&lock);
}

static graft_status synchronize_event(void *device, void *e) {
  pthread_mutex_lock(&lock);
  complete(e);
  pthread_mutex_unlock(&lock);
  return NULL;
}

/* Each query runs one task, so that polling ends. */
static graft_status query_event(void *device, void *recorded, bool *out_complete) {
  event *e = recorded;
  if (!pthread_mutex_trylock(&lock)) {
    if (flaw == blocking_query) complete(e);
    if (!e->is_complete) advance(e->stream);
    pthread_mutex_unlock(&lock);
  }
  *out_complete = e->is_complete;
  return NULL;
}

static graft_status wait_for_event(void *device, void *s, void *event_device, void *e) {
  if (flaw == ignored_wait) return NULL;
  if (flaw == blocking_wait) return synchronize_event(event_device, e);
  return enqueue(s, &(task){.awaits = e});
}

static graft_status elapsed(void *device, void *start, void *end, int64_t *out_nanoseconds) {
  *out_nanoseconds = ((event *)end)->time_ns - ((event *)start)->time_ns;
  if (flaw == elapsed_in_microseconds) *out_nanoseconds /= 1000;
  return NULL;
}

/* ------------------------------------------------------------------------ Memory */

typedef struct block {
  struct block *next;
  char *data;
  uint64_t size_bytes;
  int holders;
} block;

/* A device, or the pinned memory of all. */
typedef struct pool {
  block *blocks;
  uint64_t used_bytes;
} pool;

static pool devices[DEVICE_COUNT], pinned;

/* The lock is held, here and in the next two. */
static block *add_block(pool *p, uint64_t size_bytes) {
  if (size_bytes > MEMORY_BYTES - p->used_bytes) return NULL;
  block *b = malloc(sizeof *b);
  void *data = NULL;
  if (!b || posix_memalign(&data, ALIGNMENT_BYTES, size_bytes + SLACK_BYTES)) {
    free(b);
    return NULL;
  }
  *b = (block){p->blocks, data, size_bytes, .holders = 1};
  p->used_bytes += size_bytes;
  return p->blocks = b;
}

static void remove_block(pool *p, block *b) {
  drain_all();
  if (--b->holders) return;
  block **link = &p->blocks;
  while (*link != b) link = &(*link)->next;
  *link = b->next;
  p->used_bytes -= b->size_bytes;
  free(b->data);
  free(b);
}

static block *find_pinned(const void *address) {
  block *b = pinned.blocks;
  while (b && (uintptr_t)address - (uintptr_t)b->data >= b->size_bytes) b = b->next;
  return b;
}

static graft_status allocate(void *device, uint64_t size_bytes, void **out_handle) {
  pthread_mutex_lock(&lock);
  block *b = ((pool *)device)->blocks;
  if (flaw == shared_allocations && b && b->size_bytes == size_bytes)
    b->holders++;
  else
    b = add_block(device, size_bytes);
  pthread_mutex_unlock(&lock);
  *out_handle = b;
  if (b) return NULL;
  return host->fail(flaw == wrong_oom_code ? GRAFT_CODE_FAILED : GRAFT_CODE_OUT_OF_MEMORY,
                    "flawed: out of memory");
}

static void release(void *device, void *handle) {
  pthread_mutex_lock(&lock);
  remove_block(device, handle);
  pthread_mutex_unlock(&lock);
}

/* With no flaw there is none, so that a data_ptr() faults if it is read. */
static void *device_address(void *device, void *handle) {
  static atomic_uintptr_t call_count;
  const uintptr_t start = 1 << 20;
  if (flaw == shared_addresses) return (void *)(start + 64 * ((pool *)device)->used_bytes);
  return flaw == moving_address ? (void *)(start * ++call_count) : NULL;
}

static graft_status query(void *device, uint64_t *out_free_bytes, uint64_t *out_total_bytes) {
  pthread_mutex_lock(&lock);
  const uint64_t free_bytes = MEMORY_BYTES - ((pool *)device)->used_bytes;
  pthread_mutex_unlock(&lock);
  *out_free_bytes = flaw == swapped_query ? MEMORY_BYTES : free_bytes;
  *out_total_bytes = flaw == swapped_query ? free_bytes : MEMORY_BYTES;
  return NULL;
}

static graft_status allocate_pinned(void *device, uint64_t size_bytes, void **out_address) {
  const uint64_t shift_bytes = flaw == misaligned_pinned ? 16 : 0;
  pthread_mutex_lock(&lock);
  const block *b = add_block(&pinned, size_bytes + shift_bytes);
  pthread_mutex_unlock(&lock);
  if (!b) return no_host_memory();
  *out_address = b->data + shift_bytes;
  return NULL;
}

static void release_pinned(void *device, void *address) {
  pthread_mutex_lock(&lock);
  remove_block(&pinned, find_pinned(address));
  pthread_mutex_unlock(&lock);
}

/* ------------------------------------------------------------------------ Transfers */

static char *start_of(const graft_span *span, enum flaw ignores_offset) {
  const bool ignores = flaw != none && flaw == ignores_offset;
  return ((block *)span->handle)->data + (ignores ? 0 : span->offset_bytes);
}

static bool is_pinned(const void *address) {
  pthread_mutex_lock(&lock);
  const bool found = find_pinned(address);
  pthread_mutex_unlock(&lock);
  return found;
}

static void run_transfer(const task *t) { memmove(t->out.data, t->a.data, (size_t)t->count); }

static void run_overlong_transfer(const task *t) {
  run_transfer(t);
  t->out.data[t->count] = 0;
}

static task transfer(void *dst, const void *src, uint64_t size_bytes, bool is_overlong) {
  return (task){.run = is_overlong ? run_overlong_transfer : run_transfer,
                .out.data = dst,
                .a.data = (char *)src,
                .count = (int64_t)size_bytes};
}

/* After the work of `s`, if there is one. */
static graft_status run_now(stream *s, const task *t) {
  pthread_mutex_lock(&lock);
  if (s) drain(s);
  t->run(t);
  pthread_mutex_unlock(&lock);
  return NULL;
}

static graft_status upload(void *device, void *s, const graft_span *dst, const void *src) {
  static char staging[4096];
  const block *b = dst->handle;
  if (flaw == replace_clears_allocation && (dst->access & GRAFT_ACCESS_REPLACE) &&
      dst->size_bytes < b->size_bytes)
    memset(b->data, 0, b->size_bytes);
  if (flaw == shared_staging && dst->size_bytes <= sizeof staging) {
    src = memcpy(staging, src, dst->size_bytes);
    usleep(100);
  }
  const uint64_t size_bytes =
      flaw == write_truncates_size ? (uint16_t)dst->size_bytes : dst->size_bytes;
  const task t =
      transfer(start_of(dst, write_ignores_offset), src, size_bytes, flaw == write_past_end);
  return is_pinned(src) ? enqueue(s, &t) : run_now(s, &t);
}

static graft_status download(void *device, void *s, void *dst, const graft_span *src) {
  const bool can_defer = is_pinned(dst);
  const task t = transfer(dst, start_of(src, read_ignores_offset), src->size_bytes,
                          flaw == read_past_end && can_defer);
  if (flaw == read_jumps_queue) return run_now(NULL, &t);
  return can_defer ? enqueue(s, &t) : run_now(s, &t);
}

static graft_status copy_from_peer(void *device, void *s, const graft_span *dst, void *src_device,
                                   const graft_span *src) {
  const task t =
      transfer(start_of(dst, copy_ignores_offset), start_of(src, none), dst->size_bytes, false);
  return enqueue(s, &t);
}

static graft_status copy(void *device, void *s, const graft_span *dst, const graft_span *src) {
  if (flaw == crash_in_copy) raise(SIGSEGV);
  return copy_from_peer(device, s, dst, device, src);
}

static void forget(void *device, void *s, const graft_span *span) {
  if (flaw == eager_forget) memset(start_of(span, none), 0xFF, span->size_bytes);
}

/* ------------------------------------------------------------------------ Kernels */

static operand operand_of(const graft_tensor *tensor) {
  operand o = {0};
  if (!tensor || !tensor->element_count) return o;
  o.data = ((block *)tensor->handle)->data + tensor->offset_bytes;
  for (int32_t dim = 0; dim < tensor->rank; dim++) o.strides[dim] = tensor->strides[dim];
  return o;
}

/* False if the task has no room for the shape. */
static bool describe(const graft_tensor *out, const graft_tensor *a, const graft_tensor *b,
                     task *t) {
  if (out->rank > MAX_DIMENSIONS) return false;
  t->out = operand_of(out);
  t->a = operand_of(a);
  t->b = operand_of(b);
  t->count = out->element_count;
  t->rank = out->rank;
  for (int32_t dim = 0; dim < out->rank; dim++) t->sizes[dim] = out->sizes[dim];
  return true;
}

static bool describe_binary(const graft_call *call, task *t) {
  return describe(call->results[0].tensor, call->args[0].tensor, call->args[1].tensor, t);
}

/* How many elements after an operand's first its `nth` lies. */
static int64_t locate(const task *t, const operand *o, int64_t nth) {
  int64_t index = 0;
  for (int32_t dim = t->rank; dim-- > 0; nth /= t->sizes[dim])
    index += nth % t->sizes[dim] * o->strides[dim];
  return index;
}

static float *floats(const operand *o) { return (float *)o->data; }

static float *element(const task *t, const operand *o, int64_t nth) {
  return floats(o) + locate(t, o, nth);
}

static void run_add(const task *t) {
  for (int64_t i = 0; i < t->count; i++)
    *element(t, &t->out, i) =
        (float)(*element(t, &t->a, i) + (double)t->alpha * *element(t, &t->b, i));
}

/* Takes an operand for dense, unless that would lead out of its allocation. */
static void ignore_strides(const graft_tensor *tensor, operand *o) {
  const uint64_t dense_bytes = (uint64_t)tensor->element_count * sizeof(float);
  if (!dense_bytes || tensor->offset_bytes + dense_bytes > ((block *)tensor->handle)->size_bytes)
    return;
  int64_t stride = 1;
  for (int32_t dim = tensor->rank; dim-- > 0; stride *= tensor->sizes[dim])
    o->strides[dim] = stride;
}

static graft_status add(graft_call *call) {
  const graft_value *alpha = &call->args[2];
  if (alpha->kind != GRAFT_KIND_INT && alpha->kind != GRAFT_KIND_FLOAT) return GRAFT_DECLINED;
  const double factor = alpha->kind == GRAFT_KIND_INT ? (double)alpha->integer : alpha->real;
  task t = {.run = run_add};
  if (factor > FLT_MAX || factor < -FLT_MAX || !describe_binary(call, &t)) return GRAFT_DECLINED;
  t.alpha = flaw == kernel_ignores_alpha ? 1 : (float)factor;
  if (flaw == kernel_ignores_stride) ignore_strides(call->args[0].tensor, &t.a);
  return enqueue(call->stream, &t);
}

static void run_mul(const task *t) {
  float *out = floats(&t->out), *a = floats(&t->a), *b = floats(&t->b);
  for (int64_t i = 0; i < t->count; i++) out[i] = a[i] * b[i];
  if (flaw == kernel_writes_past_end && t->count) out[t->count] = 12345;
  if (flaw == kernel_clobbers_input && t->count && b != out) b[0] = 12345;
}

static graft_status mul(graft_call *call) {
  task t = {.run = run_mul};
  if (!describe_binary(call, &t)) return GRAFT_DECLINED;
  if (flaw == kernel_ignores_offset && t.count) t.a.data -= call->args[0].tensor->offset_bytes;
  return enqueue(call->stream, &t);
}

static void run_mm(const task *t) {
  static int64_t run_count;
  const int64_t width = t->sizes[1], first = flaw == unordered_sum ? run_count++ : 0;
  for (int64_t i = 0; i < t->count; i++) {
    double sum = 0;
    for (int64_t step = 0; step < t->depth; step++) {
      const int64_t k = (first + step) % t->depth;
      sum += (double)floats(&t->a)[i / width * t->depth + k] * floats(&t->b)[k * width + i % width];
      if (flaw == unordered_sum) sum = (float)sum;
    }
    floats(&t->out)[i] = (float)sum;
  }
}

/* Adds the left factor to what the scratch memory holds. */
static void run_accumulation(const task *t) {
  for (int64_t i = 0; i < t->count; i++) floats(&t->out)[i] += floats(&t->a)[i];
}

/* Has the product read its left factor from scratch memory, each time with a flaw. */
static graft_status mm_through_scratch(graft_call *call, task *t) {
  const int64_t count = call->args[0].tensor->element_count;
  const uint64_t size_bytes = (uint64_t)count * sizeof(float);
  graft_span span;
  graft_status status = host->allocate_scratch(call->scratch, size_bytes, &span);
  if (status && flaw == refusal_ignored) {
    host->discard(status);
    return NULL;
  }
  if (status) return status;
  task staging = transfer(start_of(&span, none), t->a.data, size_bytes, flaw == scratch_overrun);
  if (flaw == scratch_taken_for_zero) {
    staging.run = run_accumulation;
    staging.count = count;
  }
  t->a.data = staging.out.data;
  status = enqueue(call->stream, &staging);
  return status ? status : enqueue(call->stream, t);
}

static graft_status mm(graft_call *call) {
  if (flaw == kernel_crashes) raise(SIGSEGV);
  if (flaw == kernel_hangs) hang(NULL);
  task t = {.run = run_mm, .depth = call->args[0].tensor->sizes[1]};
  if (!describe_binary(call, &t)) return GRAFT_DECLINED;
  if (flaw == scratch_taken_for_zero || flaw == scratch_overrun || flaw == refusal_ignored)
    return mm_through_scratch(call, &t);
  return enqueue(call->stream, &t);
}

static void run_assignment(const task *t) {
  for (int64_t i = 0; i < t->count; i++) *element(t, &t->out, i) = *element(t, &t->a, i);
}

static void run_narrowing(const task *t) {
  for (int64_t i = 0; i < t->count; i++) {
    uint32_t bits;
    memcpy(&bits, element(t, &t->a, i), sizeof bits);
    const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    if (flaw != wrong_rounding) bits += 0x7FFF + (bits >> 16 & 1); /* To nearest, ties to even. */
    ((uint16_t *)t->out.data)[locate(t, &t->out, i)] = is_nan ? 0x7FC0 : (uint16_t)(bits >> 16);
  }
}

static graft_status assign(graft_call *call) {
  const graft_tensor *self = call->args[0].tensor, *src = call->args[1].tensor;
  task t = {.run = self->dtype == GRAFT_DTYPE_FLOAT32 ? run_assignment : run_narrowing};
  if (src->dtype != GRAFT_DTYPE_FLOAT32 || !describe(self, src, NULL, &t)) return GRAFT_DECLINED;
  return enqueue(call->stream, &t);
}

static void run_counting(const task *t) {
  for (int64_t i = 0; i < t->count; i++) {
    const uint8_t byte = (uint8_t)t->a.data[locate(t, &t->a, i)];
    *element(t, &t->out, i) = (float)(flaw == bool_as_byte ? byte : byte != 0);
  }
}

static graft_status assign_bools(graft_call *call) {
  const graft_tensor *self = call->args[0].tensor, *src = call->args[1].tensor;
  task t = {.run = run_counting};
  const bool is_ours = self->dtype == GRAFT_DTYPE_FLOAT32 && src->dtype == GRAFT_DTYPE_BOOL;
  return is_ours && describe(self, src, NULL, &t) ? enqueue(call->stream, &t) : GRAFT_DECLINED;
}

/* One step of SplitMix64. */
static uint64_t mix(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * UINT64_C(0x9E3779B97F4A7C15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
  return bits ^ bits >> 31;
}

static void run_uniform(const task *t) {
  for (int64_t i = 0; i < t->count; i++) {
    float unit = (float)(mix(t->key, (uint64_t)i) >> 40) / (1 << 24);
    if (flaw == biased_random) unit *= unit;
    const float value = t->low + unit * (t->high - t->low);
    floats(&t->out)[i] = value < t->high ? value : t->low; /* Rounding may reach the open end. */
  }
}

static graft_status uniform(graft_call *call) {
  const double low = call->args[1].real, high = call->args[2].real;
  const bool is_valid = -FLT_MAX <= low && low <= high && high <= FLT_MAX && high - low <= FLT_MAX;
  task t = {.run = run_uniform, .key = mix(mix(call->seed, 0), call->offset)};
  if (!is_valid || !describe(call->args[0].tensor, NULL, NULL, &t)) return GRAFT_DECLINED;
  t.low = (float)low;
  t.high = (float)high;
  return enqueue(call->stream, &t);
}

#define FLOAT32 GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32)

static const graft_kernel rows[] = {
    {"aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", add,
     .dtypes = FLOAT32, .flags = GRAFT_KERNEL_TAKES_STRIDES},
    {"aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", mul, .dtypes = FLOAT32},
    {"aten::mm(Tensor self, Tensor mat2) -> Tensor", mm, .dtypes = FLOAT32},
    {"aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)", assign,
     .dtypes = FLOAT32 | GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16),
     .flags = GRAFT_KERNEL_TAKES_STRIDES},
    {"aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
     assign_bools, .dtypes = FLOAT32 | GRAFT_DTYPE_BIT(GRAFT_DTYPE_BOOL),
     .flags = GRAFT_KERNEL_TAKES_STRIDES},
    {"aten::uniform_(Tensor(a!) self, float from=0., float to=1., *, Generator? generator=None) "
     "-> Tensor(a!)",
     uniform, .dtypes = FLOAT32},
};

/* ------------------------------------------------------------------------ Start-up */

static graft_status choose_flaw(const graft_option *option) {
  for (int i = 0; i < FLAW_COUNT && !strcmp(option->key, "flaw"); i++) {
    if (strcmp(option->value, flaw_names[i]) != 0) continue;
    flaw = (enum flaw)i;
    return NULL;
  }
  return host->fail(GRAFT_CODE_INVALID, "flawed: unknown option %s=%s", option->key, option->value);
}

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  flaw = none;
  for (size_t i = 0; i < option_count; i++) {
    graft_status status = choose_flaw(&options[i]);
    if (status) return status;
  }
  pthread_t thread;
  if (flaw == probe_starts_thread && !pthread_create(&thread, NULL, hang, NULL))
    pthread_detach(thread);
  *out_device_count = DEVICE_COUNT;
  return NULL;
}

static graft_status open_device(void *context, int32_t index, graft_device_info *info,
                                void **out_device) {
  info->description = "A device with one flaw, or none";
  *out_device = &devices[index];
  return NULL;
}

static const graft_memory_ops memory_ops = {
    .struct_size = sizeof memory_ops,
    .allocate = allocate,
    .free = release,
    .write = upload,
    .read = download,
    .copy = copy,
    .query = query,
    .forget = forget,
    .device_address = device_address,
};

static const graft_stream_ops stream_ops = {
    .struct_size = sizeof stream_ops,
    .create = create_stream,
    .release = release_stream,
    .synchronize = synchronize,
    .event_record = record_event,
    .event_release = release_event,
    .event_query = query_event,
    .event_synchronize = synchronize_event,
    .wait = wait_for_event,
    .event_elapsed = elapsed,
    .pinned_allocate = allocate_pinned,
    .pinned_free = release_pinned,
    .peer_copy = copy_from_peer,
    .native_handle = native_handle,
};

static const graft_kernel_ops kernel_ops = GRAFT_KERNEL_OPS(rows);

static const graft_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = GRAFT_ABI_MAJOR,
    .abi_minor = GRAFT_ABI_MINOR,
    .name = "flawed",
    .probe = probe,
    .open = open_device,
    .memory = &memory_ops,
    .streams = &stream_ops,
    .kernels = &kernel_ops,
};

const graft_plugin *graft_plugin_entry(const graft_host *services) {
  host = services;
  return &plugin;
}
