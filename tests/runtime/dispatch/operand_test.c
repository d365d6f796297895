/* Whatever the layout of its tensors, a kernel call gives the right values or declines. */
#include "tests/runtime/support/fixture.h"

/* ------------------------------------------------------------------------ Against a model */

enum { FLOAT_COUNT = 1024, MAX_RANK = 3 };

typedef enum form { FUNCTIONAL, IN_PLACE, OUT, FORM_COUNT } form;

/* Three buffers, and what they should hold. */
typedef struct memory {
  graft_buffer *buffers[3];
  float models[3][FLOAT_COUNT];
} memory;

typedef struct operand {
  int64_t sizes[MAX_RANK], strides[MAX_RANK];
  graft_view view, model;
} operand;

static void choose_operand(memory *pool, size_t buffer, int32_t rank, const int64_t *sizes,
                           bool is_written, bool may_broadcast, operand *out) {
  int32_t dropped =
      may_broadcast && fixture_one_in(4) ? (int32_t)fixture_below((uint64_t)rank + 1) : 0;
  rank -= dropped;
  for (int32_t d = 0; d < rank; d++)
    out->sizes[d] = may_broadcast && fixture_one_in(6) ? 1 : sizes[dropped + d];
  fixture_random_strides(rank, out->sizes, !is_written, out->strides);
  graft_view layout = view_make(GRAFT_DTYPE_FLOAT32, rank, out->sizes, out->strides);
  layout.is_negated = fixture_one_in(6);
  uint64_t offset = fixture_below(3);
  if (fixture_one_in(4)) buffer = 0;
  out->view =
      view_on_device(layout, fixture.streams[0], pool->buffers[buffer], offset * sizeof(float));
  out->model = view_on_host(layout, &pool->models[buffer][offset]);
}

static double broadcast_value(const graft_view *view, const graft_view *shape, int64_t index) {
  int64_t own_index = 0, weight = 1;
  for (int32_t d = 1; d <= view->tensor.rank; d++) {
    int64_t size = view->tensor.sizes[view->tensor.rank - d];
    int64_t full_size = shape->tensor.sizes[shape->tensor.rank - d];
    own_index += index % full_size % size * weight;
    weight *= size;
    index /= full_size;
  }
  return element_load(view, own_index).real;
}

/* Returns whether the kernel ran. */
static bool call_like_the_model(memory *pool, bool is_add, bool sizes_results) {
  form chosen = (form)fixture_below(FORM_COUNT);
  int32_t rank = (int32_t)fixture_below(MAX_RANK + 1);
  int64_t sizes[MAX_RANK];
  for (int32_t d = 0; d < rank; d++)
    sizes[d] = fixture_one_in(30) ? 0 : 1 + (int64_t)fixture_below(4);
  operand self, other, out;
  choose_operand(pool, 0, rank, sizes, chosen == IN_PLACE, false, &self);
  choose_operand(pool, 1, rank, sizes, false, !sizes_results, &other);
  choose_operand(pool, 2, rank, sizes, true, false, &out);
  graft_value number = fixture_one_in(2) ? INT(3) : FLOAT(0.5);
  if (!sizes_results && fixture_one_in(5)) other.view = other.model = fixture_number(&number);
  if (fixture_one_in(10)) other = self;
  if (chosen == IN_PLACE || (!graft_view_repeats(&self.view) && fixture_one_in(10))) out = self;

  double expected[64];
  int64_t count = self.view.tensor.element_count;
  for (int64_t i = 0; i < count; i++)
    expected[i] = is_add ? element_load(&self.model, i).real +
                               2 * broadcast_value(&other.model, &self.model, i)
                         : element_load(&self.model, count - 1 - i).real;

  const char *const adds[] = {ADD, ADD_IN_PLACE, ADD_OUT};
  const char *const reverses[] = {REVERSE, REVERSE_IN_PLACE, REVERSE_OUT};
  graft_value result;
  graft_status status =
      is_add ? fixture_run(adds[chosen], GRAFT_OP_ELEMENTWISE,
                           ARGS(TENSOR(self.view), TENSOR(other.view), INT(2), TENSOR(out.view)),
                           &result)
             : fixture_run(reverses[chosen], 0, ARGS(TENSOR(self.view), TENSOR(out.view)), &result);
  if (status == GRAFT_DECLINED) {
    GRAFT_EXPECT(chosen != FUNCTIONAL);
    GRAFT_EXPECT((is_add && other.view.buffer == out.view.buffer) ||
                 (chosen == OUT && self.view.buffer == out.view.buffer));
    return false;
  }
  EXPECT_OK(status);
  GRAFT_EXPECT(result.kind == (chosen == FUNCTIONAL ? GRAFT_KIND_TENSOR : GRAFT_KIND_NONE));
  if (chosen != FUNCTIONAL) {
    for (int64_t i = 0; i < count; i++) element_store(&out.model, i, (element){expected[i], 0});
    return true;
  }
  const graft_view *made = graft_view_of(&result);
  GRAFT_EXPECT(graft_view_same_sizes(made, &self.view) && !made->buffer == !count);
  GRAFT_EXPECT(!count || fixture_holds(made, expected, (size_t)count));
  graft_buffer_release(made->buffer);
  return true;
}

static void matches_a_model(void) {
  const unsigned features[] = {0, MOCK_STREAMS | MOCK_COPY | MOCK_UNPOOLED, MOCK_STREAMS,
                               MOCK_STREAMS | MOCK_VISIBLE};
  static memory pool;
  for (uint32_t i = 0; i < 8 * GRAFT_COUNT_OF(features); i++) {
    uint32_t flags = i % 8;
    const graft_kernel entries[] = {mock_kernel_for(ADD, flags), mock_kernel_for(REVERSE, flags),
                                    mock_kernel_for(COPY, GRAFT_KERNEL_TAKES_STRIDES)};
    fixture_seed(i);
    fixture_start((mock_config){
        .features = features[i / 8], .entries = entries, .entry_count = i < 16 ? 2 : 3});
    int run_count = 0;
    for (int round = 0; round < 200; round++) {
      for (size_t j = 0; j < 3; j++) {
        uint64_t start = fixture_below(1000);
        for (size_t at = 0; at < FLOAT_COUNT; at++) pool.models[j][at] = (float)(start + at);
        pool.buffers[j] = fixture_upload(fixture.streams[0], pool.models[j], sizeof pool.models[j]);
      }
      run_count += call_like_the_model(&pool, round % 3, flags & GRAFT_KERNEL_SIZES_RESULTS);
      for (size_t j = 0; j < 3; j++) {
        float found[FLOAT_COUNT];
        fixture_download(fixture.streams[0], pool.buffers[j], found);
        for (size_t at = 0; at < FLOAT_COUNT; at++) GRAFT_EXPECT(found[at] == pool.models[j][at]);
        graft_buffer_release(pool.buffers[j]);
      }
    }
    GRAFT_EXPECT(run_count > 150 && !fixture_gauge(0, GRAFT_GAUGE_ALLOCATIONS));
    fixture_stop();
  }
}

/* ------------------------------------------------------------------------ Copies and overlap */

static graft_view window(const graft_view *base, uint64_t offset, int32_t rank,
                         const int64_t *sizes, const int64_t *strides) {
  return view_on_device(view_make(GRAFT_DTYPE_FLOAT32, rank, sizes, strides), base->stream,
                        base->buffer, offset * sizeof(float));
}

static graft_status add_to(graft_view self, graft_view other) {
  graft_value result;
  return fixture_run(ADD_IN_PLACE, GRAFT_OP_ELEMENTWISE, ARGS(TENSOR(self), TENSOR(other), INT(1)),
                     &result);
}

static void makes_no_copy_that_the_entry_does_not_need(void) {
  for (uint32_t flags = 0; flags <= GRAFT_KERNEL_TAKES_STRIDES; flags++) {
    graft_kernel entry = mock_kernel_for(ADD, flags);
    fixture_start((mock_config){.features = MOCK_COPY, .entries = &entry, .entry_count = 1});
    graft_view x = FIXTURE_FLOATS(1, 2, 3, 4), y = FIXTURE_FLOATS(10, 20, 30, 40);
    int transfers = mock.transfers;
    EXPECT_OK(add_to(x, x));
    EXPECT_OK(
        add_to(window(&x, 0, 2, DIMS(2, 2), DIMS(1, 2)), window(&y, 0, 2, DIMS(2, 2), DIMS(1, 2))));
    GRAFT_EXPECT(mock.transfers == transfers);
    EXPECT_OK(add_to(x, window(&y, 0, 0, NULL, NULL)));
    GRAFT_EXPECT((mock.transfers == transfers) == (flags == GRAFT_KERNEL_TAKES_STRIDES));
    GRAFT_EXPECT(FIXTURE_HOLDS(&x, 22, 34, 46, 58));
    graft_buffer_release(x.buffer);
    graft_buffer_release(y.buffer);
    fixture_stop();
  }
}

static void leaves_to_the_host_what_pytorch_may_reject(void) {
  graft_kernel entry = mock_kernel_for(ADD, GRAFT_KERNEL_TAKES_STRIDES);
  fixture_start((mock_config){.entries = &entry, .entry_count = 1});
  graft_view x = FIXTURE_FLOATS(1, 2, 3, 4), y = FIXTURE_FLOATS(1, 1, 1, 1);
  EXPECT_DECLINED(add_to(window(&x, 1, 1, DIMS(3), DIMS(1)), window(&x, 0, 1, DIMS(3), DIMS(1))));
  EXPECT_DECLINED(add_to(window(&x, 0, 1, DIMS(4), DIMS(0)), y));
  EXPECT_DECLINED(add_to(window(&x, 0, 1, DIMS(1), DIMS(1)), y));
  EXPECT_OK(add_to(window(&x, 1, 1, DIMS(2), DIMS(2)), window(&x, 0, 1, DIMS(2), DIMS(2))));
  GRAFT_EXPECT(FIXTURE_HOLDS(&x, 1, 3, 3, 7));
  graft_buffer_release(x.buffer);
  graft_buffer_release(y.buffer);
  fixture_stop();
}

static void applies_pending_conjugation_in_both_directions(void) {
  graft_kernel entry = mock_kernel_for(REVERSE, GRAFT_KERNEL_TAKES_STRIDES);
  fixture_start((mock_config){.entries = &entry, .entry_count = 1});
  graft_view pair = view_make(GRAFT_DTYPE_COMPLEX64, 1, DIMS(2), DIMS(1));
  for (int bits = 0; bits < 4; bits++) {
    graft_view x = FIXTURE_FLOATS(1, 2, 3, 4), y = FIXTURE_FLOATS(0, 0, 0, 0);
    graft_view self = view_on_device(pair, x.stream, x.buffer, 0);
    graft_view out = view_on_device(pair, y.stream, y.buffer, 0);
    self.is_conjugated = bits & 1;
    out.is_conjugated = bits & 2;
    graft_value result;
    EXPECT_OK(fixture_run(REVERSE_OUT, 0, ARGS(TENSOR(self), TENSOR(out)), &result));
    double sign = self.is_conjugated == out.is_conjugated ? 1 : -1;
    GRAFT_EXPECT(FIXTURE_HOLDS(&y, 3, 4 * sign, 1, 2 * sign));
    graft_buffer_release(x.buffer);
    graft_buffer_release(y.buffer);
  }
  fixture_stop();
}

/* ------------------------------------------------------------------------ Numbers */

static graft_status tell_dtype(graft_call *call) {
  call->results[0] = INT(call->args[1].tensor->dtype);
  return NULL;
}

enum { PASSED_OVER = -1 };

/* In which dtype a number reaches an entry, beside a tensor of this dtype and rank. */
static int64_t uploaded_as(graft_dtype dtype, int32_t rank, graft_value number, bool is_weak) {
  const graft_kernel entry = {"a::f(Tensor self, Tensor other) -> int", .run = tell_dtype};
  fixture_start((mock_config){.entries = &entry, .entry_count = 1});
  graft_view self = view_on_device(view_make(dtype, rank, DIMS(1), DIMS(1)), fixture.streams[0],
                                   fixture_allocate(fixture.streams[0], 16), 0);
  graft_view other = fixture_number(&number);
  other.is_weak = is_weak;
  graft_value result = NONE;
  graft_status status = fixture_run(entry.schema, 0, ARGS(TENSOR(self), TENSOR(other)), &result);
  graft_buffer_release(self.buffer);
  fixture_stop();
  if (status == GRAFT_DECLINED) return PASSED_OVER;
  EXPECT_OK(status);
  return result.integer;
}

static void uploads_a_number_only_in_a_dtype_that_keeps_its_meaning(void) {
  const struct {
    graft_dtype dtype;
    graft_value number;
    int64_t uploaded;
  } cases[] = {
      {GRAFT_DTYPE_FLOAT32, FLOAT(0.1), GRAFT_DTYPE_FLOAT32},
      {GRAFT_DTYPE_COMPLEX64, INT(2), GRAFT_DTYPE_COMPLEX64},
      {GRAFT_DTYPE_BOOL, INT(2), GRAFT_DTYPE_INT64},
      {GRAFT_DTYPE_UINT8, INT(255), GRAFT_DTYPE_UINT8},
      {GRAFT_DTYPE_UINT8, INT(256), PASSED_OVER},
      {GRAFT_DTYPE_UINT8, INT(-1), PASSED_OVER},
      {GRAFT_DTYPE_INT16, INT(-32768), GRAFT_DTYPE_INT16},
      {GRAFT_DTYPE_INT16, INT(32768), PASSED_OVER},
      {GRAFT_DTYPE_INT64, FLOAT(2), PASSED_OVER},
      {GRAFT_DTYPE_FLOAT16, FLOAT(0.1), PASSED_OVER},
      {GRAFT_DTYPE_FLOAT16, FLOAT(65536), PASSED_OVER},
      {GRAFT_DTYPE_BFLOAT16, INT(257), PASSED_OVER},
      {GRAFT_DTYPE_FLOAT8_E5M2, FLOAT(9), PASSED_OVER},
  };
  for (size_t i = 0; i < GRAFT_COUNT_OF(cases); i++)
    GRAFT_EXPECT(uploaded_as(cases[i].dtype, 1, cases[i].number, true) == cases[i].uploaded);
  GRAFT_EXPECT(uploaded_as(GRAFT_DTYPE_FLOAT32, 0, FLOAT(0.1), true) == GRAFT_DTYPE_FLOAT32);
  GRAFT_EXPECT(uploaded_as(GRAFT_DTYPE_FLOAT32, 1, FLOAT(0.1), false) == GRAFT_DTYPE_FLOAT32);
  GRAFT_EXPECT(uploaded_as(GRAFT_DTYPE_FLOAT32, 0, FLOAT(0.1), false) == GRAFT_DTYPE_FLOAT64);
}

int main(void) {
  GRAFT_RUN(matches_a_model);
  GRAFT_RUN(makes_no_copy_that_the_entry_does_not_need);
  GRAFT_RUN(leaves_to_the_host_what_pytorch_may_reject);
  GRAFT_RUN(applies_pending_conjugation_in_both_directions);
  GRAFT_RUN(uploads_a_number_only_in_a_dtype_that_keeps_its_meaning);
}
