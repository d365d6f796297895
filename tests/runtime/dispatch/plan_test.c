#include <math.h>

#include "tests/runtime/support/fixture.h"

static graft_status do_nothing(graft_call *call) { return NULL; }

static const graft_kernel entry = {"a::f(Tensor self, Any other) -> Tensor", do_nothing,
                                   .flags = GRAFT_KERNEL_TAKES_STRIDES};
static graft_view x;
static const char *schema;
static int64_t shape_context;
static graft_dtype default_dtype;

static void start(const graft_kernel *only_entry) {
  fixture_start((mock_config){.entries = only_entry, .entry_count = 1});
  schema = only_entry->schema;
  x = FIXTURE_FLOATS(1, 2, 3, 4);
}

static void stop(void) {
  graft_buffer_release(x.buffer);
  fixture_stop();
}

static bool is_cached(uint32_t traits, graft_view self, graft_value other) {
  graft_arena arena;
  graft_arena_init(&arena);
  graft_invocation invocation = {.stream = fixture.streams[0],
                                 .arena = &arena,
                                 .args = ARGS(TENSOR(self), other),
                                 .shape_context = shape_context,
                                 .default_dtype = default_dtype};
  int inferences = fixture.inferences;
  graft_value result;
  EXPECT_OK(graft_op_get(fixture.backend, schema, traits, &invocation.op));
  EXPECT_OK(graft_kernel_run(&invocation, &result));
  const graft_view *made = graft_view_of(&result);
  GRAFT_EXPECT(graft_view_same_sizes(made, &self) && made->tensor.dtype == self.tensor.dtype);
  GRAFT_EXPECT(graft_view_is_contiguous(made) == graft_view_is_contiguous(&self));
  graft_buffer_release(made->buffer);
  graft_arena_release(&arena);
  return fixture.inferences == inferences;
}

static void expect_miss_then_hit(graft_view self, graft_value other) {
  GRAFT_EXPECT(!is_cached(0, self, other));
  GRAFT_EXPECT(is_cached(0, self, other));
}

static void keys_on_all_that_may_decide_a_shape(void) {
  start(&entry);
  const graft_view layouts[] = {view_make(GRAFT_DTYPE_FLOAT32, 2, DIMS(2, 2), DIMS(2, 1)),
                                view_make(GRAFT_DTYPE_FLOAT32, 2, DIMS(2, 2), DIMS(1, 2)),
                                view_make(GRAFT_DTYPE_FLOAT32, 2, DIMS(1, 2), DIMS(2, 1)),
                                view_make(GRAFT_DTYPE_INT16, 2, DIMS(2, 2), DIMS(2, 1)),
                                view_make(GRAFT_DTYPE_FLOAT32, 0, NULL, NULL)};
  for (size_t i = 0; i < GRAFT_COUNT_OF(layouts); i++)
    expect_miss_then_hit(view_on_device(layouts[i], fixture.streams[0], x.buffer, 0), NONE);
  GRAFT_EXPECT(is_cached(0, view_on_device(layouts[4], fixture.streams[0], x.buffer, 4), NONE));

  graft_view weak = fixture_number(&FLOAT(1)), strong = weak;
  strong.is_weak = false;
  const graft_value others[] = {
      NONE,
      INT(0),
      INT(INT64_C(1) << 32),
      FLOAT(0),
      FLOAT(2),
      TENSOR(weak),
      TENSOR(strong),
      {GRAFT_KIND_BOOL, .boolean = false},
      {GRAFT_KIND_BOOL, .boolean = true},
      {GRAFT_KIND_DTYPE, .integer = GRAFT_DTYPE_INT8},
      {GRAFT_KIND_DTYPE, .integer = GRAFT_DTYPE_INT16},
      {GRAFT_KIND_COMPLEX, .parts = {1, 2}},
      {GRAFT_KIND_COMPLEX, .parts = {1, 3}},
      {GRAFT_KIND_STRING, 3, .string = "sum"},
      {GRAFT_KIND_STRING, 3, .string = "sun"},
      {GRAFT_KIND_LIST, 1, .items = ARGS(INT(1))},
      {GRAFT_KIND_LIST, 2, .items = ARGS(INT(1), INT(1))},
      {GRAFT_KIND_LIST, 2, .items = ARGS(INT(1), INT(2))},
  };
  for (size_t i = 0; i < GRAFT_COUNT_OF(others); i++) expect_miss_then_hit(x, others[i]);
  shape_context++;
  expect_miss_then_hit(x, NONE);
  stop();
}

static void ignores_floats_only_for_elementwise_ops(void) {
  start(&entry);
  GRAFT_EXPECT(!is_cached(GRAFT_OP_ELEMENTWISE, x, FLOAT(0.1)));
  GRAFT_EXPECT(is_cached(GRAFT_OP_ELEMENTWISE, x, FLOAT(0.2)));
  GRAFT_EXPECT(!is_cached(GRAFT_OP_ELEMENTWISE, x, INT(1)));
  const double refusable[] = {-0.1, 0, 7e4, 3.4e38, 1e39, INFINITY, NAN};
  for (size_t i = 0; i < GRAFT_COUNT_OF(refusable); i++)
    GRAFT_EXPECT(!is_cached(GRAFT_OP_ELEMENTWISE, x, FLOAT(refusable[i])));
  GRAFT_EXPECT(!is_cached(0, x, FLOAT(0.1)) && !is_cached(0, x, FLOAT(0.2)));
  stop();
}

static const graft_kernel own_entry = {"aten::f(Tensor self, Any other) -> Tensor", do_nothing,
                                       .flags = GRAFT_KERNEL_TAKES_STRIDES};

static graft_view floats_of(int32_t rank, const int64_t *sizes, const int64_t *strides) {
  return view_on_device(view_make(GRAFT_DTYPE_FLOAT32, rank, sizes, strides), fixture.streams[0],
                        x.buffer, 0);
}

static void shares_a_plan_among_sizes_only_for_uniform_calls(void) {
  const uint32_t traits = GRAFT_OP_ELEMENTWISE | GRAFT_OP_STRUCTURED; /* As most such ops are. */
  start(&own_entry);
  const graft_view square = floats_of(2, DIMS(2, 2), DIMS(2, 1));
  const graft_view wide = floats_of(2, DIMS(1, 3), DIMS(3, 1));
  const graft_view tall = floats_of(2, DIMS(3, 1), DIMS(1, 1));
  GRAFT_EXPECT(!is_cached(traits, square, TENSOR(square)) && is_cached(traits, wide, TENSOR(wide)));
  const graft_view one_entry = floats_of(2, DIMS(1, 2), DIMS(2, 1));
  GRAFT_EXPECT(!is_cached(traits, square, TENSOR(one_entry)));
  GRAFT_EXPECT(!is_cached(traits, x, TENSOR(x)));

  graft_view weak = fixture_number(&FLOAT(1)), strong = weak;
  strong.is_weak = false;
  const graft_value others[] = {NONE,       INT(0),     INT(1),       INT(-1),       FLOAT(0),
                                FLOAT(0.1), FLOAT(7e4), TENSOR(weak), TENSOR(strong)};
  for (size_t i = 0; i < GRAFT_COUNT_OF(others); i++)
    GRAFT_EXPECT(!is_cached(traits, square, others[i]) && is_cached(traits, tall, others[i]));

  GRAFT_EXPECT(!is_cached(traits, square, INT(2)) && !is_cached(traits, square, INT(2 + 256)));
  GRAFT_EXPECT(!is_cached(traits, floats_of(2, DIMS(2, 2), DIMS(1, 2)), INT(2)));
  GRAFT_EXPECT(!is_cached(traits, floats_of(2, DIMS(1, 2), DIMS(1, 1)), INT(2)));
  graft_view ints = square;
  ints.tensor.dtype = GRAFT_DTYPE_INT32;
  GRAFT_EXPECT(!is_cached(traits, ints, INT(2)));
  default_dtype = GRAFT_DTYPE_FLOAT64;
  GRAFT_EXPECT(!is_cached(traits, wide, INT(2)));
  GRAFT_EXPECT(!is_cached(0, square, NONE) && !is_cached(0, wide, NONE));
  stop();
}

static void keeps_no_plan_that_its_key_does_not_determine(void) {
  static const graft_value many[2000];
  start(&entry);
  for (int i = 0; i < 2; i++) {
    GRAFT_EXPECT(!is_cached(GRAFT_OP_DATA_DEPENDENT, x, NONE));
    GRAFT_EXPECT(!is_cached(0, x, (graft_value){.kind = GRAFT_KIND_OPAQUE}));
    GRAFT_EXPECT(!is_cached(0, x, (graft_value){GRAFT_KIND_LIST, 2000, .items = many}));
  }
  stop();
}

static void forgets_old_plans(void) {
  enum { PLAN_COUNT = 30000, SAMPLE = 100 };
  start(&entry);
  for (int i = 0; i < PLAN_COUNT; i++) GRAFT_EXPECT(!is_cached(0, x, INT(i)));
  int recent = 0, old = 0;
  for (int i = 0; i < SAMPLE; i++) recent += is_cached(0, x, INT(PLAN_COUNT - 1 - i));
  for (int i = 0; i < SAMPLE; i++) old += is_cached(0, x, INT(i));
  GRAFT_EXPECT(recent > SAMPLE * 9 / 10 && old < SAMPLE / 10);
  stop();
}

static graft_status infer_several(graft_invocation *invocation, graft_value *results) {
  static const int64_t sizes[] = {2, 3, 0}, strides[] = {1, 2, 1};
  graft_view *views = GRAFT_ARENA_NEW(invocation->arena, graft_view, 3);
  graft_value *items = GRAFT_ARENA_NEW(invocation->arena, graft_value, 2);
  views[0] = view_make(GRAFT_DTYPE_INT16, 2, sizes, strides);
  views[1] = view_make(GRAFT_DTYPE_FLOAT32, 3, sizes, strides);
  views[2] = view_make(GRAFT_DTYPE_FLOAT64, 0, NULL, NULL);
  items[0] = TENSOR(views[0]);
  items[1] = TENSOR(views[1]);
  results[0] = (graft_value){GRAFT_KIND_LIST, 2, .items = items};
  results[1] = NONE;
  results[2] = TENSOR(views[2]);
  return NULL;
}

static void restores_lists_and_absent_results(void) {
  const graft_kernel several = {"a::g() -> (Tensor[], Tensor, Tensor)", do_nothing,
                                .flags = GRAFT_KERNEL_TAKES_STRIDES};
  start(&several);
  fixture.infer = infer_several;
  for (int i = 0; i < 2; i++) {
    graft_value results[3];
    EXPECT_OK(fixture_run(several.schema, 0, NULL, results));
    GRAFT_EXPECT(fixture.inferences == 1 && results[0].count == 2 && !results[1].kind);
    const graft_view *matrix = graft_view_of(&results[0].items[0]);
    const graft_view *empty = graft_view_of(&results[0].items[1]);
    const graft_view *scalar = graft_view_of(&results[2]);
    GRAFT_EXPECT(matrix->tensor.strides[1] == 2 && graft_buffer_size_bytes(matrix->buffer) == 12);
    GRAFT_EXPECT(empty->tensor.rank == 3 && !empty->buffer);
    GRAFT_EXPECT(!scalar->tensor.rank && graft_buffer_size_bytes(scalar->buffer) == 8);
    graft_buffer_release(matrix->buffer);
    graft_buffer_release(scalar->buffer);
  }
  stop();
}

int main(void) {
  GRAFT_RUN(keys_on_all_that_may_decide_a_shape);
  GRAFT_RUN(ignores_floats_only_for_elementwise_ops);
  GRAFT_RUN(shares_a_plan_among_sizes_only_for_uniform_calls);
  GRAFT_RUN(keeps_no_plan_that_its_key_does_not_determine);
  GRAFT_RUN(forgets_old_plans);
  GRAFT_RUN(restores_lists_and_absent_results);
}
