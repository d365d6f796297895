#include "tests/runtime/support/fixture.h"

#include "runtime/dispatch/kernel_table.h"
#include "runtime/dispatch/op_record.h"

fixture_state fixture;

void fixture_expect(graft_status status, graft_code code, const char *text, const char *file,
                    int line) {
  if (graft_status_code(status) != code || !strstr(graft_status_message(status), text)) {
    fprintf(stderr, "%s:%d: expected code %d and \"%s\", got code %d and \"%s\"\n", file, line,
            code, text, graft_status_code(status), graft_status_message(status));
    abort();
  }
  graft_status_free(status);
}

/* ------------------------------------------------------------------------ The frontend */

static graft_status convert(const graft_view *dst, const graft_view *src) {
  GRAFT_EXPECT(dst->tensor.address && src->tensor.address);
  GRAFT_EXPECT(graft_view_same_sizes(dst, src) && !graft_view_repeats(dst));
  fixture.conversions++;
  element_copy_all(dst, src);
  return NULL;
}

static graft_status find_schema(const char *name, graft_arena *arena, const char **out_schema) {
  *out_schema = fixture.live_schema;
  for (size_t i = 0; !*out_schema && i < graft_kernel_table_size(fixture.backend); i++) {
    const graft_kernel_entry *row = graft_kernel_table_entry(fixture.backend, i);
    if (!strcmp(row->schema.full_name, name)) *out_schema = row->kernel.schema;
  }
  return NULL;
}

static graft_status infer(graft_invocation *invocation, const char *name, graft_value *results) {
  enum { MOST = MOCK_MAX_DIMENSIONS };
  fixture.inferences++;
  if (fixture.infer) return fixture.infer(invocation, results);
  graft_view *result = GRAFT_ARENA_NEW(invocation->arena, graft_view, 1);
  int64_t *sizes = GRAFT_ARENA_NEW(invocation->arena, int64_t, MOST);
  if (!result || !sizes) return graft_status_no_memory();

  int32_t rank = 0;
  for (size_t d = 0; d < MOST; d++) sizes[d] = 1;
  const graft_schema *schema = &invocation->op->schema;
  for (size_t i = 0; i < schema->arg_count; i++) {
    if (invocation->args[i].kind != GRAFT_KIND_TENSOR || graft_parameter_is_out(&schema->args[i]))
      continue;
    const graft_tensor *tensor = invocation->args[i].tensor;
    if (tensor->rank > rank) rank = tensor->rank;
    for (int32_t d = 0; d < tensor->rank; d++)
      if (tensor->sizes[d] != 1) sizes[MOST - tensor->rank + d] = tensor->sizes[d];
  }
  const graft_view *first = graft_view_of(&invocation->args[0]);
  *result = view_make(first->tensor.dtype, rank, sizes + MOST - rank, first->tensor.strides);
  results[0] = TENSOR(*result);
  if (graft_view_same_sizes(result, first) && graft_view_is_dense(first) &&
      !graft_view_repeats(first))
    return NULL;
  return graft_view_pack(result, false, invocation->arena);
}

static void warn(const char *message) { fixture.warnings++; }

const graft_frontend fixture_frontend = {convert, find_schema, infer, warn, NULL, NULL, NULL};

/* ------------------------------------------------------------------------ The backend */

void fixture_start_plugin(graft_plugin_entry_function entry, const char *options) {
  graft_arena_init(&fixture.arena);
  EXPECT_OK(graft_backend_create(entry, options, graft_programs_hooks(), &fixture.backend));
  graft_backend_attach(fixture.backend, &fixture_frontend);
  for (int i = 0; i < 2; i++) {
    EXPECT_OK(graft_device_get(fixture.backend, i, &fixture.devices[i]));
    fixture.streams[i] = fixture_stream(i, 0);
  }
}

void fixture_start(mock_config config) {
  mock_configure(config);
  fixture_start_plugin(mock_entry, "");
}

void fixture_stop(void) {
  graft_backend_release(fixture.backend);
  graft_arena_release(&fixture.arena);
  memset(&fixture, 0, sizeof fixture);
  GRAFT_EXPECT(!mock.open_devices && !mock.live_blocks && !mock.used_pinned_bytes);
  GRAFT_EXPECT(!mock.live_streams && !mock.live_events);
}

graft_stream *fixture_stream(int device, int64_t id) {
  graft_stream *stream;
  EXPECT_OK(graft_stream_get(fixture.devices[device], id, &stream));
  return stream;
}

graft_buffer *fixture_allocate(graft_stream *stream, uint64_t size_bytes) {
  graft_buffer *buffer;
  EXPECT_OK(graft_buffer_allocate(stream, size_bytes, &buffer));
  return buffer;
}

int64_t fixture_gauge(int device, graft_gauge gauge) {
  graft_memory_stats stats;
  graft_allocator_stats(fixture.devices[device], &stats);
  return stats.gauges[gauge][GRAFT_POOL_ALL].current;
}

typedef struct route_sum {
  const char *op;
  graft_route route;
  uint64_t count;
} route_sum;

static void add_route(void *context, const char *op, graft_route route, uint64_t count) {
  route_sum *sum = context;
  if (route == sum->route && !strcmp(op, sum->op)) sum->count += count;
}

uint64_t fixture_route_count(const char *op, graft_route route) {
  route_sum sum = {op, route, 0};
  graft_routes_visit(fixture.backend, add_route, &sum);
  return sum.count;
}

void fixture_set_policy(const char *name) {
  const char *previous;
  EXPECT_OK(graft_routes_set_policy(fixture.backend, name, &previous));
}

/* ------------------------------------------------------------------------ Data */

graft_buffer *fixture_upload(graft_stream *stream, const void *bytes, uint64_t size_bytes) {
  graft_buffer *buffer = fixture_allocate(stream, size_bytes);
  EXPECT_OK(graft_copy_fill_buffer(buffer, stream, bytes, GRAFT_DTYPE_UINT8));
  return buffer;
}

void fixture_download(graft_stream *stream, graft_buffer *buffer, void *bytes) {
  int64_t size;
  graft_view flat = graft_view_flat(graft_buffer_size_bytes(buffer), GRAFT_DTYPE_UINT8, &size);
  graft_view dst = view_on_host(flat, bytes), src = view_on_device(flat, stream, buffer, 0);
  EXPECT_OK(graft_copy_for_op(&dst, &src));
}

graft_view fixture_floats(const float *values, size_t count) {
  uint64_t size_bytes = count * sizeof *values;
  graft_view flat =
      graft_view_flat(size_bytes, GRAFT_DTYPE_FLOAT32, GRAFT_ARENA_NEW(&fixture.arena, int64_t, 1));
  return view_on_device(flat, fixture.streams[0],
                        fixture_upload(fixture.streams[0], values, size_bytes), 0);
}

bool fixture_holds(const graft_view *view, const double *values, size_t count) {
  if (view->tensor.element_count != (int64_t)count) return false;
  char *bytes = malloc(graft_buffer_size_bytes(view->buffer));
  GRAFT_EXPECT(bytes);
  fixture_download(view->stream, view->buffer, bytes);
  graft_view start = view_on_device(*view, view->stream, view->buffer, 0);
  graft_view host =
      view_on_host(*view, bytes + (view->tensor.offset_bytes - start.tensor.offset_bytes));
  size_t i = 0;
  while (i < count && element_load(&host, (int64_t)i).real == values[i]) i++;
  free(bytes);
  return i == count;
}

graft_status fixture_run(const char *schema, uint32_t traits, const graft_value *args,
                         graft_value *results) {
  graft_invocation invocation = {
      .stream = fixture.streams[0], .arena = &fixture.arena, .args = args};
  GRAFT_TRY(graft_op_get(fixture.backend, schema, traits, &invocation.op));
  return graft_kernel_run(&invocation, results);
}

graft_view fixture_number(graft_value *number) {
  graft_dtype dtype = number->kind == GRAFT_KIND_INT ? GRAFT_DTYPE_INT64 : GRAFT_DTYPE_FLOAT64;
  graft_view view = view_on_host(view_make(dtype, 0, NULL, NULL), &number->integer);
  view.number = number;
  view.is_weak = true;
  return view;
}

/* ------------------------------------------------------------------------ Chance */

static _Thread_local unsigned short chance[3];

void fixture_seed(uint64_t seed) {
  for (size_t i = 0; i < 3; i++) chance[i] = (unsigned short)(seed * 40503 >> 8 * i);
}

uint64_t fixture_below(uint64_t bound) { return (uint64_t)(erand48(chance) * (double)bound); }

bool fixture_one_in(uint64_t count) { return !fixture_below(count); }

void fixture_random_strides(int32_t rank, const int64_t *sizes, bool may_repeat,
                            int64_t *out_strides) {
  int32_t order[MOCK_MAX_DIMENSIONS] = {0};
  bool is_permuted = fixture_one_in(2), has_gaps = fixture_one_in(2);
  for (int32_t d = 0; d < rank; d++) {
    int32_t at = is_permuted ? (int32_t)fixture_below((uint64_t)d + 1) : d;
    order[d] = order[at];
    order[at] = d;
  }
  int64_t stride = 1;
  for (int32_t i = rank - 1; i >= 0; i--) {
    int32_t d = order[i];
    if (has_gaps && fixture_one_in(2)) stride += 1 + (int64_t)fixture_below(3);
    out_strides[d] = may_repeat && fixture_one_in(8) ? 0 : stride;
    if (out_strides[d] && sizes[d]) stride *= sizes[d];
  }
}
