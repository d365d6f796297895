/* Programs up to the source of their kernels. What the source computes is tested through PyTorch.
 */
#include <stdatomic.h>

#include "compiler/exec/executable.h"
#include "compiler/graph.h"
#include "compiler/lang/formula.h"
#include "compiler/lang/parser/parser.h"
#include "runtime/base/settings.h"
#include "tests/runtime/support/fixture.h"

static atomic_int live_kernels;
static int launches, products;

static graft_status describe(void *device, graft_target *target) {
  static const graft_dialect dialect = {.struct_size = sizeof dialect,
                                        .group_index = "GROUP",
                                        .lane_index = "LANE",
                                        .shared = "SHARED",
                                        .barrier = "BARRIER",
                                        .compare_and_swap32 = "SWAP"};
  *target = (graft_target){sizeof *target, &dialect, .lanes = 32,
                           .matmul_dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32)};
  return NULL;
}

static graft_status compile(void *device, const char *source, void **out_kernel) {
  GRAFT_EXPECT(strstr(source, "void " GRAFT_PROGRAM_ENTRY "("));
  *out_kernel = NULL;
  live_kernels++;
  return NULL;
}

static void release(void *device, void *kernel) { live_kernels--; }

static graft_status launch(const graft_launch *request) {
  GRAFT_EXPECT(request->group_count && request->handle_count && request->word_count);
  launches++;
  return NULL;
}

static graft_status matmul(const graft_matmul *product) {
  for (const graft_tensor *factor = product->left; factor;
       factor = factor == product->left ? product->right : NULL) {
    int32_t unit = factor->strides[2] == 1 && factor->strides[1] >= factor->sizes[2] ? 2 : 1;
    GRAFT_EXPECT(factor->strides[unit] == 1 && factor->strides[3 - unit] >= factor->sizes[unit]);
  }
  products++;
  return NULL;
}

static const graft_plugin *entry(const graft_host *host) {
  static const graft_program_ops programs = {
      sizeof programs, GRAFT_PROGRAM_VERSION, describe, compile, release, launch, .matmul = matmul};
  static graft_plugin plugin;
  plugin = *mock_entry(host);
  plugin.programs = &programs;
  return &plugin;
}

static void start(void) {
  mock_configure((mock_config){0});
  fixture_start_plugin(entry, "");
}

static void stop(void) {
  fixture_stop();
  GRAFT_EXPECT(!live_kernels);
}

static const char *failure;

/* The values are the last statement of `text`, with no `return`. */
static graft_parser *parse(const char *text) {
  static const char prelude[] =
      "def sum(x, dims) = reduce(x, dims, ADD);"
      "def amax(x, dims) = reduce(x, dims, MAX);"
      "def matmul(a, b) = dot(a, b, none, a);"
      "def below(i, n) = check(i, i >= 0 & i < n, 'an index is out of range');";
  const char *values = strrchr(text, ';') ? strrchr(text, ';') + 1 : text;
  char op[512];
  snprintf(op, sizeof op, "op test(x) on floats as raw { %.*s return %s; }", (int)(values - text),
           text, values);
  graft_parser *parser = graft_parser_create();
  graft_parser_add(parser, "prelude", prelude, true);
  const char *error = graft_parser_add(parser, "test", op, false);
  if (error) fprintf(stderr, "%s\n", error);
  GRAFT_EXPECT(!error);
  return parser;
}

/* Runs a formula of `x`, which is 4 by 4, into another such tensor. A second result is written over
 * `x` before that. */
static graft_status run(const char *text, bool fuses, FILE *log) {
  static const int64_t sizes[] = {4, 4}, strides[] = {4, 1};
  graft_buffer *buffer;
  GRAFT_TRY(graft_buffer_allocate(fixture.streams[0], 32 * sizeof(float), &buffer));
  graft_view x = view_on_device(view_make(GRAFT_DTYPE_FLOAT32, 2, sizes, strides),
                                fixture.streams[0], buffer, 0);
  graft_view y = view_on_device(x, fixture.streams[0], buffer, 16 * sizeof(float));
  graft_arena arena;
  graft_arena_init(&arena);
  graft_program program = {&arena,
                           {.matmul_dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32),
                            .has_cas32 = true,
                            .max_scalar_args = 128,
                            .busy_groups = 1},
                           .failure = NULL};
  graft_parser *parser = parse(text);
  const graft_formulas formulas = graft_parser_formulas(parser);
  graft_formula formula = {&formulas, &program, .dtype = GRAFT_DTYPE_FLOAT32};
  formula.arguments[formulas.arguments[0].index].value =
      graft_term_of_tensor(graft_build_input(&program, 0, &x.tensor));
  graft_term results = graft_formula_evaluate(&formula, formulas.lowerings[0].results);
  for (int32_t i = results.count - 1; i >= 0; i--)
    graft_build_output(&program,
                       graft_node_like(&program, GRAFT_PRIMITIVE_output, 1 - i, &y.tensor),
                       graft_term_as_tensor(&formula, results.items[i], GRAFT_DTYPE_FLOAT32));
  if (log) graft_program_print(&program, log);

  graft_executable *executable = NULL;
  graft_status status = graft_program_status(&program);
  if (!status)
    status = graft_executable_create(fixture.devices[0], &program, fuses, NULL, &executable);
  if (!status) status = graft_executables_build(fixture.devices[0], &executable, 1);
  failure = program.failure;
  graft_arena_release(&arena);
  graft_parser_release(parser);
  launches = products = 0;
  if (!status)
    status = graft_executable_run(
        executable,
        &(graft_run){fixture.streams[0], "test", (const graft_tensor *[]){&x.tensor, &y.tensor}, 0,
                     0, graft_settings_get(false, GRAFT_PRECISION_HIGHEST)});
  graft_executable_release(executable);
  graft_buffer_release(buffer);
  return status;
}

static void fuses_what_shares_its_rows(void) {
  static const struct {
    const char *text;
    int fused, unfused, products;
  } cases[] = {
      {"exp(x) * 2 + x", 1, 3, 0},
      {"e = exp(x - amax(x, 1)); e / sum(e, 1)", 1, 5, 0},
      {"x - sum(x, 0) - sum(x, 1)", 2, 4, 0},
      {"transpose(exp(x), 0, 1) + flip(x, 0)", 1, 2, 0},
      {"matmul(x, transpose(x, 0, 1))", 0, 0, 1},
      {"matmul(flip(x, 0), x) + 1", 2, 2, 1},
      {"matmul(x, narrow(x, 1, 0, 1)) + x", 2, 3, 0},
  };
  start();
  for (size_t i = 0; i < GRAFT_COUNT_OF(cases); i++)
    for (int fuses = 0; fuses < 2; fuses++) {
      EXPECT_OK(run(cases[i].text, fuses, NULL));
      GRAFT_EXPECT(launches == (fuses ? cases[i].fused : cases[i].unfused));
      GRAFT_EXPECT(products == cases[i].products);
    }
  stop();
}

static void loads_no_input_after_overwriting_it(void) {
  start();
  EXPECT_OK(run("sin(x), exp(x)", true, NULL));
  GRAFT_EXPECT(launches == 1);
  EXPECT_OK(run("sin(x), exp(x)", false, NULL));
  GRAFT_EXPECT(launches == 4); /* Both go through temporaries. */
  EXPECT_DECLINED(run("flip(x, 0), exp(x)", false, NULL));
  GRAFT_EXPECT(failure && strstr(failure, "overwritten"));
  stop();
}

static void declines_what_is_illegal_and_says_why(void) {
  static const char *const cases[][2] = {
      {"x + reshape(x, [2, 8])", "do not broadcast"},
      {"reshape(x, [5])", "number of elements"},
      {"narrow(x, 0, 3, 2)", "out of range"},
      {"sum(x, [0, 0])", "twice"},
      {"x & x", "those dtypes"},
      {"floor(cast(x, complex64))", "those dtypes"},
      {"reduce(x, 0, SET)", "that way"},
      {"scatter(cast(x, float64), [0, 0], 1, ADD)", "cannot accumulate"},
      {"x ? 1 : 2", "no truth"},
      {"x + 1 / 0", "overflows"},
  };
  start();
  for (size_t i = 0; i < GRAFT_COUNT_OF(cases); i++) {
    EXPECT_DECLINED(run(cases[i][0], true, NULL));
    GRAFT_EXPECT(failure && strstr(failure, cases[i][1]));
  }
  stop();
}

static void prints_only_what_is_used(void) {
  start();
  char *text = NULL;
  size_t size_bytes;
  FILE *log = open_memstream(&text, &size_bytes);
  EXPECT_OK(run("_unused = exp(x); x / amax(x, 1)", true, log));
  fclose(log);
  GRAFT_EXPECT(!strcmp(text,
                       "%0: float32[4, 4] = input buffer 0 strides [4, 1]\n"
                       "%2: float32[4, 1] = reduce %0 by max along 1\n"
                       "%3: float32[4, 4] = div %0 %2\n"
                       "%4: float32[4, 4] = output %3 buffer 1 strides [4, 1]\n"));
  free(text);
  stop();
}

static void survives_each_fault(void) {
  const char *text =
      "i = below(argsort(x, 1, 0), 4); scatter(matmul(x, x), [0, i, i], scan_as(x, 0, ADD, x), "
      "ADD)";
  for (uint64_t nth = 1, fired = 1; fired; nth++) {
    start();
    graft_fault_arm(nth, false);
    graft_status status = run(text, true, NULL);
    fired = graft_fault_disarm();
    GRAFT_EXPECT(status != GRAFT_DECLINED && (fired || !status));
    graft_status_free(status);
    GRAFT_EXPECT(!fixture_gauge(0, GRAFT_GAUGE_ALLOCATED_BYTES));
    EXPECT_OK(run(text, true, NULL));
    stop();
  }
}

static int64_t offset_at(const graft_shape *shape, const graft_layout *layout, int64_t position) {
  int64_t offset = layout->offset;
  for (int32_t d = shape->rank - 1; d >= 0; position /= shape->sizes[d--])
    offset += position % shape->sizes[d] * layout->strides[d];
  return offset;
}

static void reshapes_by_strides_only_where_that_is_right(void) {
  int folded = 0;
  for (int round = 0; round < 20000; round++) {
    graft_shape from = {.rank = (int32_t)fixture_below(5)},
                to = {.rank = 1 + (int32_t)fixture_below(4)};
    for (int32_t d = 0; d < to.rank; d++) to.sizes[d] = 1;
    for (int32_t d = 0; d < from.rank; d++) {
      from.sizes[d] = 1;
      for (uint64_t factors = fixture_below(3); factors--;) {
        int64_t factor = 2 + (int64_t)fixture_below(2);
        from.sizes[d] *= factor;
        to.sizes[fixture_below((uint64_t)to.rank)] *= factor;
      }
    }
    graft_layout before = graft_layout_row_major(&from);
    bool is_row_major = fixture_one_in(3);
    if (!is_row_major) fixture_random_strides(from.rank, from.sizes, true, before.strides);
    graft_layout after = before;
    bool fits = graft_layout_reshape(&after, &from, &to);
    GRAFT_EXPECT(fits || !is_row_major);
    folded += fits && !is_row_major;
    for (int64_t at = 0; fits && at < graft_shape_count(&from); at++)
      GRAFT_EXPECT(offset_at(&from, &before, at) == offset_at(&to, &after, at));
  }
  GRAFT_EXPECT(folded > 1000);
}

/* A view of a sum is the sum of views, or else a view of what is stored. */
static void composes_views_only_where_that_is_right(void) {
  int sunk = 0;
  for (int round = 0; round < 20000; round++) {
    graft_arena arena;
    graft_arena_init(&arena);
    graft_program program = {.arena = &arena};
    graft_node input = {GRAFT_PRIMITIVE_input, GRAFT_DTYPE_FLOAT32, .shape.rank = 3};
    for (int32_t d = 0; d < 3; d++) input.shape.sizes[d] = 1 + (int64_t)fixture_below(6);
    fixture_random_strides(3, input.shape.sizes, true, input.layout.strides);
    const graft_shape shape = {2, {1 + (int64_t)fixture_below(4), 1 + (int64_t)fixture_below(4)}};
    const graft_layout picked = {(int64_t)fixture_below(9),
                                 {(int64_t)fixture_below(13), (int64_t)fixture_below(4)}};
    graft_expr view =
        graft_build_restride(&program, graft_program_add(&program, &input), &shape, &picked);
    const int64_t count = graft_shape_count(&shape);
    GRAFT_EXPECT(!view ==
                 (offset_at(&shape, &picked, count - 1) >= graft_shape_count(&input.shape)));
    bool is_sunk = view && view->primitive == GRAFT_PRIMITIVE_input;
    sunk += is_sunk;
    for (int64_t at = 0; view && at < count; at++) {
      int64_t position = offset_at(&shape, &picked, at);
      GRAFT_EXPECT(offset_at(&shape, &view->layout, at) ==
                   (is_sunk ? offset_at(&input.shape, &input.layout, position) : position));
    }
    graft_arena_release(&arena);
  }
  GRAFT_EXPECT(sunk > 1000);
}

/* ------------------------------------------------------------------------ Graphs */

enum { BUFFERS = 5 };
static graft_buffer *allocations[BUFFERS];
static const int64_t buffer_size = 8, buffer_stride = 1;
static int calls;

static graft_status find_buffer(void *context, int32_t buffer, bool is_new, graft_stream *stream,
                                graft_view *out_view) {
  GRAFT_EXPECT(is_new == !allocations[buffer]);
  if (is_new) GRAFT_TRY(graft_buffer_allocate(stream, sizeof(float[8]), &allocations[buffer]));
  *out_view = view_on_device(view_make(GRAFT_DTYPE_FLOAT32, 1, &buffer_size, &buffer_stride),
                             stream, allocations[buffer], 0);
  return NULL;
}

static graft_status call(void *context, size_t op_index) {
  graft_view made;
  GRAFT_EXPECT(allocations[op_index] && launches == 1);
  calls++;
  return find_buffer(NULL, (int32_t)op_index + 1, true, fixture.streams[0], &made);
}

static graft_status find_stream(void *context, graft_device *device, graft_stream **out_stream) {
  *out_stream = fixture.streams[0];
  return NULL;
}

static void drop(void *context, int32_t buffer) {
  graft_buffer_release(allocations[buffer]);
  allocations[buffer] = NULL;
}

/* A chain in which each op makes the next buffer, and the third has no lowering. */
static graft_status replay_chain(void) {
  static const char *const schemas[] = {
      "aten::exp(Tensor self) -> Tensor", "aten::sin(Tensor self) -> Tensor",
      "aten::odd(Tensor self) -> Tensor", "aten::cos(Tensor self) -> Tensor"};
  graft_graph_buffer buffers[BUFFERS];
  graft_graph_view views[BUFFERS];
  graft_value values[BUFFERS];
  graft_graph_op ops[BUFFERS - 1];
  for (int32_t i = 0; i < BUFFERS; i++) {
    views[i] = (graft_graph_view){view_make(GRAFT_DTYPE_FLOAT32, 1, &buffer_size, &buffer_stride),
                                  .buffer = i};
    buffers[i] = (graft_graph_buffer){views[i].geometry.tensor, .is_output = i == BUFFERS - 1};
    values[i] = (graft_value){.kind = GRAFT_KIND_TENSOR, .tensor = &views[i].geometry.tensor};
  }
  for (int32_t i = 0; i < BUFFERS - 1; i++) {
    ops[i] = (graft_graph_op){&views[i],  &views[i + 1], 1, 1, false, fixture.devices[0], NULL,
                              &values[i], &values[i + 1]};
    GRAFT_TRY(graft_op_get(fixture.backend, schemas[i], 0, &ops[i].op));
  }
  const graft_graph graph = {buffers, ops, BUFFERS, BUFFERS - 1, GRAFT_DTYPE_FLOAT32};
  graft_replay *replay = NULL;
  graft_view input;
  launches = calls = 0;
  graft_status status = graft_replay_create(fixture.backend, &graph, false, &replay);
  if (!status) status = find_buffer(NULL, 0, true, fixture.streams[0], &input);
  if (!status)
    status = graft_replay_run(
        replay, &(graft_frame){NULL, call, find_stream, find_buffer, drop,
                               .settings = graft_settings_get(false, GRAFT_PRECISION_HIGHEST)});
  for (int32_t buffer = 0; buffer < BUFFERS; buffer++) {
    GRAFT_EXPECT(status || !allocations[buffer] == !buffers[buffer].is_output);
    drop(NULL, buffer);
  }
  GRAFT_EXPECT(status || (launches == 2 && calls == 1 && graft_replay_fused_count(replay) == 3));
  graft_replay_release(replay);
  return status;
}

static void replays_a_graph_and_survives_each_fault(void) {
  for (uint64_t nth = 1, fired = 1; fired; nth++) {
    start();
    graft_fault_arm(nth, false);
    graft_status status = replay_chain();
    fired = graft_fault_disarm();
    GRAFT_EXPECT(status != GRAFT_DECLINED && (fired || !status));
    graft_status_free(status);
    GRAFT_EXPECT(!fixture_gauge(0, GRAFT_GAUGE_ALLOCATED_BYTES));
    EXPECT_OK(replay_chain());
    stop();
  }
}

int main(void) {
  GRAFT_RUN(fuses_what_shares_its_rows);
  GRAFT_RUN(loads_no_input_after_overwriting_it);
  GRAFT_RUN(declines_what_is_illegal_and_says_why);
  GRAFT_RUN(prints_only_what_is_used);
  GRAFT_RUN(survives_each_fault);
  GRAFT_RUN(reshapes_by_strides_only_where_that_is_right);
  GRAFT_RUN(composes_views_only_where_that_is_right);
  GRAFT_RUN(replays_a_graph_and_survives_each_fault);
}
