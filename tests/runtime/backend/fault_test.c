/* Fails each fault point of one run in turn. The run gives an error or the right values, gives back
 * all that it took, and leaves a backend on which it can be repeated. */
#include "runtime/copy/staging.h"
#include "tests/runtime/support/fixture.h"

enum { COUNT = 24 };

/* All that a run holds, so that it can stop anywhere. */
typedef struct run {
  graft_device *device;
  graft_stream *stream, *side_stream, *peer_stream;
  graft_buffer *buffers[12];
  size_t buffer_count;
  graft_event *events[2];
  graft_pinned *pinned;
  graft_arena arena;
} run;

static const int64_t count = COUNT, strides[] = {1, 2};

static graft_view vector(graft_dtype dtype, bool has_gaps) {
  return view_make(dtype, 1, &count, &strides[has_gaps]);
}

static graft_status allocate(run *held, graft_stream *stream, graft_view *view) {
  graft_buffer **buffer = &held->buffers[held->buffer_count++];
  GRAFT_TRY(graft_buffer_allocate(stream, 16 * COUNT, buffer));
  *view = view_on_device(*view, stream, *buffer, 0);
  return NULL;
}

/* Element i should be first + step * i. */
static graft_status check(const graft_view *view, double first, double step) {
  double values[COUNT] = {0};
  graft_view host = view_on_host(vector(GRAFT_DTYPE_FLOAT64, false), values);
  GRAFT_TRY(graft_copy(&host, view, false));
  for (int i = 0; i < COUNT; i++) GRAFT_EXPECT(values[i] == first + step * i);
  return NULL;
}

static graft_status open_all(run *held) {
  if (!fixture.backend)
    GRAFT_TRY(graft_backend_create(mock_entry, "a=1", graft_programs_hooks(), &fixture.backend));
  graft_backend_attach(fixture.backend, &fixture_frontend);
  graft_device *peer;
  GRAFT_TRY(graft_device_get(fixture.backend, 0, &held->device));
  GRAFT_TRY(graft_device_get(fixture.backend, 1, &peer));
  GRAFT_TRY(graft_stream_get(held->device, 0, &held->stream));
  GRAFT_TRY(graft_stream_get(held->device, 1, &held->side_stream));
  return graft_stream_get(peer, 0, &held->peer_stream);
}

/* Leaves 0, 1, 2, ... in `x`. */
static graft_status use_copies(run *held, graft_view *x) {
  graft_view gapped = vector(GRAFT_DTYPE_FLOAT32, true), peer = *x;
  graft_view wide = vector(GRAFT_DTYPE_FLOAT64, false);
  GRAFT_TRY(allocate(held, held->stream, x));
  GRAFT_TRY(allocate(held, held->stream, &gapped));
  GRAFT_TRY(allocate(held, held->stream, &wide));
  GRAFT_TRY(allocate(held, held->peer_stream, &peer));
  GRAFT_TRY(graft_pinned_allocate(held->device, sizeof(float) * COUNT, &held->pinned));
  float values[COUNT];
  for (int i = 0; i < COUNT; i++) values[i] = (float)i;
  graft_view host = view_on_host(*x, values);
  graft_view pinned = view_on_host(*x, graft_pinned_address(held->pinned));
  graft_view shifted = view_on_device(*x, held->stream, x->buffer, sizeof(float));

  const graft_view *const chain[] = {&host, &gapped, &shifted, x, &peer, &wide, &pinned, x, &peer};
  for (size_t i = 1; i < GRAFT_COUNT_OF(chain); i++)
    GRAFT_TRY(graft_copy(chain[i], chain[i - 1], true));
  GRAFT_TRY(check(&peer, 0, 1));

  graft_staging_place place;
  x->tensor.access = GRAFT_ACCESS_READ;
  GRAFT_TRY(graft_staging_plan(x, 1, &held->arena, &place));
  float staged[COUNT] = {0};
  GRAFT_TRY(graft_staging_fetch(place.staging, staged));
  GRAFT_EXPECT(staged[COUNT - 1] == COUNT - 1);
  return NULL;
}

static graft_status call(run *held, const char *schema, uint32_t traits, const graft_value *args,
                         graft_value *out_result) {
  /* With its built-in block used up, the arena grows at another point of each call. */
  GRAFT_EXPECT(graft_arena_take(&held->arena, held->arena.left_bytes));
  graft_invocation invocation = {.stream = held->stream, .arena = &held->arena, .args = args};
  GRAFT_TRY(graft_op_get(fixture.backend, schema, traits, &invocation.op));
  GRAFT_TRY(graft_kernel_run(&invocation, out_result));
  if (out_result->kind == GRAFT_KIND_TENSOR)
    held->buffers[held->buffer_count++] = graft_view_of(out_result)->buffer;
  return NULL;
}

static graft_status use_kernels(run *held, graft_view x) {
  graft_value five = INT(5), sum, reversed, none;
  graft_view number = fixture_number(&five), negated = x;
  negated.is_negated = true;
  for (int i = 0; i < 2; i++)
    GRAFT_TRY(
        call(held, ADD, GRAFT_OP_ELEMENTWISE, ARGS(TENSOR(negated), TENSOR(number), INT(2)), &sum));
  GRAFT_TRY(call(held, REVERSE, 0, &sum, &reversed));
  GRAFT_TRY(call(held, REVERSE_IN_PLACE, 0, &reversed, &none));
  return check(graft_view_of(&reversed), 10, -1);
}

static graft_status use_streams(run *held, graft_view x) {
  GRAFT_TRY(graft_event_record(held->stream, true, &held->events[0]));
  GRAFT_TRY(graft_event_block(held->events[0], held->side_stream));
  graft_view y = x;
  GRAFT_TRY(allocate(held, held->side_stream, &y));
  GRAFT_TRY(graft_buffer_record_stream(x.buffer, held->side_stream));
  GRAFT_TRY(graft_buffer_record_stream(x.buffer, held->peer_stream));
  x.stream = held->side_stream;
  GRAFT_TRY(graft_copy(&y, &x, true));
  GRAFT_TRY(graft_event_record(held->side_stream, true, &held->events[1]));
  graft_buffer_release(held->buffers[0]);
  held->buffers[0] = NULL;

  graft_view spoiler = vector(GRAFT_DTYPE_FLOAT32, false);
  graft_view zeros = view_on_host(spoiler, (float[COUNT]){0});
  GRAFT_TRY(allocate(held, held->stream, &spoiler));
  GRAFT_TRY(graft_copy(&spoiler, &zeros, false));
  bool idle;
  int64_t nanoseconds;
  GRAFT_TRY(graft_stream_query(held->side_stream, &idle));
  GRAFT_TRY(graft_event_synchronize(held->events[1]));
  GRAFT_TRY(graft_event_elapsed(held->events[0], held->events[1], &nanoseconds));
  return check(&y, 0, 1);
}

static graft_status use_adoption(run *held) {
  enum { SIZE_BYTES = 8192 };
  void *bytes = aligned_alloc(64, SIZE_BYTES);
  graft_status status = graft_buffer_adopt(held->stream, bytes, SIZE_BYTES, free, bytes,
                                           &held->buffers[held->buffer_count++]);
  if (status) free(bytes);
  return status == GRAFT_DECLINED ? NULL : status;
}

static graft_status run_once(void) {
  run held = {0};
  graft_arena_init(&held.arena);
  graft_view x = vector(GRAFT_DTYPE_FLOAT32, false);
  graft_status status = open_all(&held);
  if (!status) status = use_copies(&held, &x);
  if (!status) status = use_kernels(&held, x);
  if (!status) status = use_streams(&held, x);
  if (!status) status = use_adoption(&held);
  for (size_t i = 0; i < held.buffer_count; i++) graft_buffer_release(held.buffers[i]);
  for (size_t i = 0; i < 2; i++) graft_event_release(held.events[i]);
  graft_pinned_release(held.pinned);
  graft_arena_release(&held.arena);
  return status ? status : graft_allocator_empty_cache(held.device);
}

static void recover_and_run_again(void) {
  for (int i = 0; fixture.backend && i < 2; i++)
    if (graft_device_is_open(fixture.backend, i)) {
      EXPECT_OK(graft_device_get(fixture.backend, i, &fixture.devices[i]));
      graft_status_free(graft_device_synchronize(fixture.devices[i]));
      GRAFT_EXPECT(!fixture_gauge(i, GRAFT_GAUGE_ALLOCATIONS));
    }
  EXPECT_OK(run_once());
  GRAFT_EXPECT(!mock.used_bytes[0]);
}

typedef enum mode { ONCE, ONCE_UP_TO_SHUTDOWN, PERSISTENTLY, MODE_COUNT } mode;

static void survives_each_fault(void) {
  const graft_kernel entries[] = {mock_kernel_for(ADD, 0),
                                  mock_kernel_for(REVERSE, GRAFT_KERNEL_SIZES_RESULTS),
                                  mock_kernel_for(COPY, GRAFT_KERNEL_TAKES_STRIDES)};
  const mock_config configs[] = {
      {.features = MOCK_VISIBLE | MOCK_WRAP, .entries = entries, .entry_count = 2},
      {.features = MOCK_STREAMS | MOCK_UNPOOLED | MOCK_DECLINES | MOCK_PEER_COPY,
       .entries = entries,
       .entry_count = 2},
      {.features = MOCK_STREAMS | MOCK_COPY | MOCK_PEER_COPY | MOCK_PINNED,
       .entries = entries,
       .entry_count = 3},
  };
  for (size_t i = 0; i < MODE_COUNT * GRAFT_COUNT_OF(configs); i++) {
    mode how = (mode)(i % MODE_COUNT);
    uint64_t nth = 1;
    for (bool fired = true; fired; nth++) {
      mock_configure(configs[i / MODE_COUNT]);
      graft_fault_arm(nth, how == PERSISTENTLY);
      graft_status status = run_once();
      if (how == ONCE_UP_TO_SHUTDOWN) fixture_stop();
      fired = graft_fault_disarm();
      GRAFT_EXPECT(status != GRAFT_DECLINED && (fired || !status));
      graft_status_free(status);
      if (how == ONCE_UP_TO_SHUTDOWN) continue;
      recover_and_run_again();
      fixture_stop();
    }
    GRAFT_EXPECT(nth > 40);
  }
}

int main(void) { GRAFT_RUN(survives_each_fault); }
