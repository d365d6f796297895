/* The passes and the verifier of whole programs. random_test.c checks what their results compute.
 */
#include "compiler/passes/passes.h"

#include "compiler/ir/build.h"
#include "compiler/ir/listing.h"
#include "compiler/schedule/partition.h"
#include "tests/runtime/support/fixture.h"

#define APPLY(primitive, left, right) \
  graft_build_apply(&program, GRAFT_PRIMITIVE_##primitive, left, right)

static graft_arena arena;
static graft_program program;

static void start(graft_capabilities capabilities) {
  graft_arena_release(&arena);
  graft_arena_init(&arena);
  capabilities.max_scalar_args = 128;
  capabilities.has_cas32 = true;
  program = (graft_program){.arena = &arena, .capabilities = capabilities, .has_own_outputs = true};
}

static graft_node in_buffer(graft_primitive primitive, graft_dtype dtype, graft_shape shape) {
  return (graft_node){.primitive = primitive,
                      .dtype = dtype,
                      .shape = shape,
                      .buffer_index = program.buffer_count,
                      .layout = graft_layout_row_major(&shape)};
}

static graft_expr input(graft_dtype dtype, graft_shape shape) {
  const graft_node node = in_buffer(GRAFT_PRIMITIVE_input, dtype, shape);
  return graft_program_add(&program, &node);
}

static graft_expr floats(graft_shape shape) { return input(GRAFT_DTYPE_FLOAT32, shape); }

static void output(graft_expr value) {
  GRAFT_EXPECT(value);
  graft_build_output(&program, in_buffer(GRAFT_PRIMITIVE_output, value->dtype, value->shape),
                     value);
}

static void run_passes(void) {
  EXPECT_OK(graft_passes_run(&program, &(graft_implementers){0}, NULL));
}

static int count(graft_primitive primitive) {
  const bool *is_used = graft_program_find_used(&program);
  int found = 0;
  for (const graft_node *node = program.first; node; node = node->next)
    found += is_used[node->id] && node->primitive == primitive;
  return found;
}

static const graft_node *find(graft_primitive primitive) {
  GRAFT_EXPECT(count(primitive) == 1);
  const bool *is_used = graft_program_find_used(&program);
  const graft_node *node = program.first;
  while (!is_used[node->id] || node->primitive != primitive) node = node->next;
  return node;
}

static int count_regions(void) {
  graft_partition partition;
  EXPECT_OK(graft_partition_make(&program, true, &partition));
  return partition.region_count;
}

static graft_expr conv(graft_expr image, graft_expr weight, int64_t padding) {
  const graft_conv settings = {sizeof settings, {1}, {padding}, {1}, .groups = 1};
  const graft_shape shape = {3, {2, 4, 5}};
  return graft_build_conv(&program, GRAFT_PRIMITIVE_conv, image, weight, NULL, &settings,
                          image->dtype, &shape);
}

/* ------------------------------------------------------------------------ Sharing */

static bool always(void *context, const graft_node *op) { return true; }

static void shares_equal_nodes(void) {
  start((graft_capabilities){0});
  graft_expr x = floats((graft_shape){3, {2, 3, 7}}), w = floats((graft_shape){3, {4, 3, 3}});
  for (int i = 0; i < 2; i++) {
    output(graft_build_reduce(&program, GRAFT_PRIMITIVE_add, APPLY(exp, x, NULL), 1));
    output(graft_build_random(&program, graft_build_positions(&program, &x->shape)));
    output(graft_build_check(&program, x, APPLY(eq, x, x), "a NaN"));
    output(conv(x, w, 0));
    const graft_sorted sorted = graft_build_sort(&program, x, 2, 7, false);
    output(i ? sorted.values : sorted.indices);
  }
  EXPECT_OK(graft_passes_run(&program, &(graft_implementers){.has_template = always}, NULL));
  const graft_primitive shared[] = {GRAFT_PRIMITIVE_exp,    GRAFT_PRIMITIVE_reduce,
                                    GRAFT_PRIMITIVE_random, GRAFT_PRIMITIVE_check,
                                    GRAFT_PRIMITIVE_conv,   GRAFT_PRIMITIVE_sort};
  for (size_t i = 0; i < GRAFT_COUNT_OF(shared); i++) GRAFT_EXPECT(count(shared[i]) == 1);
  GRAFT_EXPECT(count(GRAFT_PRIMITIVE_output) == 10);
}

static void keeps_apart_what_differs(void) {
  start((graft_capabilities){0});
  graft_expr x = floats((graft_shape){3, {2, 3, 7}}), w = floats((graft_shape){3, {4, 3, 3}});
  const graft_value two = {.kind = GRAFT_KIND_INT, .integer = 2};
  const graft_node same_place = in_buffer(GRAFT_PRIMITIVE_output, x->dtype, x->shape);
  for (int i = 0; i < 2; i++) {
    output(APPLY(mul, x, graft_build_number(&program, x->dtype, two, false)));
    output(graft_build_reduce(&program, i ? GRAFT_PRIMITIVE_max : GRAFT_PRIMITIVE_min, x, 1));
    output(graft_build_check(&program, x, APPLY(eq, x, x), i ? "one" : "another"));
    output(conv(x, w, i));
    output(graft_build_sort(&program, x, 2, 7, i).indices);
    graft_build_output(&program, same_place, x);
  }
  EXPECT_OK(graft_passes_run(&program, &(graft_implementers){.has_template = always}, NULL));
  const graft_primitive apart[] = {GRAFT_PRIMITIVE_parameter, GRAFT_PRIMITIVE_reduce,
                                   GRAFT_PRIMITIVE_check, GRAFT_PRIMITIVE_conv,
                                   GRAFT_PRIMITIVE_sort};
  for (size_t i = 0; i < GRAFT_COUNT_OF(apart); i++) GRAFT_EXPECT(count(apart[i]) == 2);
  GRAFT_EXPECT(count(GRAFT_PRIMITIVE_output) == 12);
}

/* ------------------------------------------------------------------------ Selection */

static graft_status claim_if(void *takes, const graft_program *offerer, const graft_node *op) {
  for (int32_t i = 0; i < op->operand_count; i++)
    GRAFT_EXPECT(graft_node_is_in_memory(op->operands[i]));
  return *(const bool *)takes ? NULL : GRAFT_DECLINED;
}

static void takes_the_first_way_that_is_open(void) {
  static const graft_implementation ways[] = {
      GRAFT_IMPLEMENTATION_CLAIM, GRAFT_IMPLEMENTATION_MATMUL, GRAFT_IMPLEMENTATION_TEMPLATE};
  for (size_t closed = 0; closed <= GRAFT_COUNT_OF(ways); closed++) {
    start((graft_capabilities){
        .has_claims = true,
        .matmul_dtypes = closed < 2 ? GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) : 0});
    graft_expr x = APPLY(exp, floats((graft_shape){3, {1, 4, 4}}), NULL);
    output(graft_build_dot(&program, x, x, NULL, x->dtype));
    bool takes = closed < 1;
    const graft_implementers implementers = {
        .context = &takes, .claim = claim_if, .has_template = closed < 3 ? always : NULL};
    EXPECT_OK(graft_passes_run(&program, &implementers, NULL));
    if (closed < GRAFT_COUNT_OF(ways))
      GRAFT_EXPECT(find(GRAFT_PRIMITIVE_dot)->implementation == ways[closed]);
    else
      GRAFT_EXPECT(!count(GRAFT_PRIMITIVE_dot) && count(GRAFT_PRIMITIVE_reduce) == 1);
  }
}

static void build_every_op(graft_dtype dtype) {
  graft_expr x = input(dtype, (graft_shape){3, {2, 3, 7}}),
             w = input(dtype, (graft_shape){3, {4, 3, 3}});
  graft_expr y = conv(x, w, 0), wide = graft_build_convert(&program, x, GRAFT_DTYPE_FLOAT32);
  const graft_conv *settings = y->attributes;
  output(graft_build_conv(&program, GRAFT_PRIMITIVE_conv_input_gradient, y, w, NULL, settings,
                          dtype, &x->shape));
  output(graft_build_conv(&program, GRAFT_PRIMITIVE_conv_weight_gradient, y, x, NULL, settings,
                          dtype, &w->shape));
  output(graft_build_dot(&program, w, w, input(dtype, (graft_shape){1, {3}}), dtype));
  output(graft_build_reduce_window(&program, GRAFT_PRIMITIVE_max, wide,
                                   &(graft_windows){sizeof(graft_windows), {3}, {2}, {1}, {1}},
                                   &(graft_shape){1, {4}}));
  output(graft_build_pad(&program, x, graft_build_zeros(&program, dtype, &(graft_shape){0}),
                         &(graft_padding){sizeof(graft_padding), {0, 1, -1}}, &x->shape));
  output(graft_build_scan(&program, GRAFT_PRIMITIVE_add, wide, 2, dtype));
  output(graft_build_argsort(&program, x, 0, true));
  output(graft_build_sort(&program, x, 1, 3, false).values);
  output(graft_build_sort(&program, x, 2, 2, false).indices);
}

static void gives_a_plugin_that_translates_only_matmul_and_argsort(void) {
  static const graft_dtype dtypes[] = {GRAFT_DTYPE_FLOAT32, GRAFT_DTYPE_BFLOAT16};
  for (size_t i = 0; i < GRAFT_COUNT_OF(dtypes); i++) {
    graft_listing listing;
    graft_listing_read(&(graft_target){.primitives = NULL}, &listing);
    start((graft_capabilities){.translates = true,
                               .listing = &listing,
                               .matmul_dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32)});
    build_every_op(dtypes[i]);
    EXPECT_OK(graft_passes_run(&program, &(graft_implementers){.has_template = always}, NULL));
    GRAFT_EXPECT(count(GRAFT_PRIMITIVE_dot) == 4 && count(GRAFT_PRIMITIVE_argsort) == 3);
    const bool *is_used = graft_program_find_used(&program);
    for (const graft_node *node = program.first; node; node = node->next) {
      if (!is_used[node->id] || !graft_primitive_is_high_level(node->primitive)) continue;
      const bool is_dot = node->primitive == GRAFT_PRIMITIVE_dot;
      GRAFT_EXPECT(node->implementation ==
                   (is_dot ? GRAFT_IMPLEMENTATION_MATMUL : GRAFT_IMPLEMENTATION_INSTRUCTION));
      GRAFT_EXPECT(node->operands[0]->dtype == GRAFT_DTYPE_FLOAT32 && node->operand_count <= 2);
    }
  }
}

static void expands_every_op_for_a_device_with_no_library(void) {
  start((graft_capabilities){0});
  build_every_op(GRAFT_DTYPE_FLOAT16);
  run_passes();
  for (graft_primitive primitive = 0; primitive < GRAFT_PRIMITIVE_COUNT; primitive++)
    GRAFT_EXPECT(!graft_primitive_is_high_level(primitive) || !count(primitive));
}

/* ------------------------------------------------------------------------ Expansion */

static graft_expr linear_layer(void) {
  start((graft_capabilities){.matmul_dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32)});
  graft_expr x = floats((graft_shape){3, {1, 6, 4}}), w = floats((graft_shape){3, {1, 4, 8}});
  graft_expr bias = floats((graft_shape){1, {8}});
  return graft_build_dot(
      &program, x, w, graft_build_check(&program, bias, APPLY(eq, bias, bias), "a NaN"), x->dtype);
}

static void fuses_an_expanded_bias_with_its_consumers(void) {
  const graft_shape split = {3, {2, 3, 8}};
  graft_expr y = linear_layer();
  output(y);
  output(APPLY(tanh, graft_build_reshape(&program, y, &split), NULL));
  run_passes();
  GRAFT_EXPECT(count_regions() == 2);

  y = graft_build_reshape(&program, linear_layer(), &split);
  output(APPLY(tanh, graft_build_permute(&program, y, (int32_t[]){1, 0, 2}), NULL));
  run_passes();
  GRAFT_EXPECT(count_regions() == 2);
}

static void checks_all_of_an_operand_although_a_part_of_the_result_is_used(void) {
  output(graft_build_slice(&program, linear_layer(), 2, 0, 3, 1));
  run_passes();
  GRAFT_EXPECT(find(GRAFT_PRIMITIVE_check)->shape.sizes[2] == 8);
}

static void stores_each_result_in_its_output(void) {
  for (int has_own_outputs = 0; has_own_outputs < 2; has_own_outputs++) {
    start((graft_capabilities){0});
    program.has_own_outputs = has_own_outputs;
    const graft_sorted sorted =
        graft_build_sort(&program, floats((graft_shape){1, {9}}), 0, 9, false);
    output(sorted.values);
    output(sorted.indices);
    EXPECT_OK(graft_passes_run(&program, &(graft_implementers){.has_template = always}, NULL));
    GRAFT_EXPECT(count_regions() == 1);
  }
}

static void prints_after_each_pass_that_changes_the_program(void) {
  start((graft_capabilities){0});
  graft_expr x = floats((graft_shape){3, {2, 3, 7}}), w = floats((graft_shape){3, {4, 3, 3}});
  output(conv(x, w, 1));
  char *text = NULL;
  size_t size_bytes;
  FILE *log = open_memstream(&text, &size_bytes);
  EXPECT_OK(graft_passes_run(&program, &(graft_implementers){.has_template = always}, log));
  fclose(log);
  GRAFT_EXPECT(!strcmp(text,
                       "/* After select */\n"
                       "%0: float32[2, 3, 7] = input buffer 0 strides [21, 7, 1]\n"
                       "%1: float32[4, 3, 3] = input buffer 1 strides [9, 3, 1]\n"
                       "%2: float32[2, 4, 5] = conv %0 %1 stride [1] padding [1] dilation [1] "
                       "groups 1 via template\n"
                       "%3: float32[2, 4, 5] = output %2 buffer 2 strides [20, 5, 1]\n"));
  free(text);
}

/* ------------------------------------------------------------------------ The verifier */

static void expect_fault(const char *fault, const char *words) {
  GRAFT_EXPECT(fault && strstr(fault, words));
}

static void refuses_ill_formed_ops(void) {
  static const struct {
    graft_shape image, weight;
    graft_dtype weight_dtype;
    int64_t padding;
    const char *words;
  } cases[] = {
      {{3, {2, 3, 7}}, {3, {4, 2, 3}}, GRAFT_DTYPE_FLOAT32, 0, "channels"},
      {{3, {2, 3, 6}}, {3, {4, 3, 3}}, GRAFT_DTYPE_FLOAT32, 0, "do not fit"},
      {{3, {2, 3, 9}}, {3, {4, 3, 3}}, GRAFT_DTYPE_FLOAT32, -1, "do not fit"},
      {{3, {2, 3, 7}}, {4, {4, 3, 3, 1}}, GRAFT_DTYPE_FLOAT32, 0, "rank"},
      {{3, {2, 3, 7}}, {3, {4, 3, 3}}, GRAFT_DTYPE_BFLOAT16, 0, "dtypes"},
      {{3, {2, 0, 7}}, {3, {4, 0, 3}}, GRAFT_DTYPE_FLOAT32, 0, "no elements"},
  };
  for (size_t i = 0; i < GRAFT_COUNT_OF(cases); i++) {
    start((graft_capabilities){0});
    graft_expr image = floats(cases[i].image);
    conv(image, input(cases[i].weight_dtype, cases[i].weight), cases[i].padding);
    expect_fault(program.failure, cases[i].words);
  }
}

static void refuses_ill_formed_programs(void) {
  start((graft_capabilities){0});
  graft_expr x = floats((graft_shape){1, {9}});
  graft_node sort = *graft_build_sort(&program, APPLY(exp, x, NULL), 0, 9, false).values;
  GRAFT_EXPECT(!graft_program_verify(&program));
  graft_program_add(&program, &sort);
  expect_fault(graft_program_verify(&program), "followed by its results");

  sort.implementation = GRAFT_IMPLEMENTATION_TEMPLATE;
  expect_fault(graft_node_verify(&sort, &program.capabilities), "not in memory");

  /* A pass that forgets to replace an operand. */
  program = (graft_program){.arena = &arena};
  floats(x->shape);
  APPLY(exp, x, NULL);
  expect_fault(graft_program_verify(&program), "earlier node");
}

int main(void) {
  GRAFT_RUN(shares_equal_nodes);
  GRAFT_RUN(keeps_apart_what_differs);
  GRAFT_RUN(takes_the_first_way_that_is_open);
  GRAFT_RUN(gives_a_plugin_that_translates_only_matmul_and_argsort);
  GRAFT_RUN(expands_every_op_for_a_device_with_no_library);
  GRAFT_RUN(fuses_an_expanded_bias_with_its_consumers);
  GRAFT_RUN(checks_all_of_an_operand_although_a_part_of_the_result_is_used);
  GRAFT_RUN(stores_each_result_in_its_output);
  GRAFT_RUN(prints_after_each_pass_that_changes_the_program);
  GRAFT_RUN(refuses_ill_formed_ops);
  GRAFT_RUN(refuses_ill_formed_programs);
  graft_arena_release(&arena);
}
