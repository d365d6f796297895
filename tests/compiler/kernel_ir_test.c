/* Kernel IR: what the verifier refuses, and how a kernel is printed and emitted. */
#include <string.h>

#include "compiler/emit/emit.h"
#include "compiler/emit/target.h"
#include "compiler/kernel/builder.h"
#include "tests/runtime/support/fixture.h"

static const graft_dtype f32 = GRAFT_DTYPE_FLOAT32, i32 = GRAFT_DTYPE_INT32;

/* Each test starts from a kernel with these. */
static graft_arena arena;
static graft_kir_kernel kernel;
static graft_kir_builder builder, *const kir = &builder;
static const graft_kir_variable *memory;
static graft_kir_value count, zero, one, real;

static void begin(uint32_t lanes) {
  graft_arena_init(&arena);
  graft_kir_begin(kir, &arena, lanes, i32, &kernel);
  memory = graft_kir_global(kir, "p", f32, graft_kir_add_buffer(kir, f32));
  count = graft_kir_argument(kir, "count", i32);
  zero = graft_kir_number(kir, 0);
  one = graft_kir_number(kir, 1);
  real = graft_kir_constant(kir, f32, 2);
}

static void expect_accepted(void) {
  EXPECT_OK(graft_kir_verify(&kernel));
  graft_arena_release(&arena);
}

static void expect_refused(const char *rule) {
  graft_status status = graft_kir_verify(&kernel);
  GRAFT_EXPECT(status);
  puts(graft_status_message(status));
  GRAFT_EXPECT(strstr(graft_status_message(status), rule));
  graft_status_free(status);
  graft_arena_release(&arena);
}

static void expect_value_refused(graft_kir_value value, const char *rule) {
  graft_kir_let(kir, "v", value);
  expect_refused(rule);
}

static graft_kir_value lane(void) { return graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX); }

/* Returns the loop. Its counter goes up to `count`. */
static graft_kir_statement *open_vector_loop(graft_kir_value step) {
  graft_kir_value i = graft_kir_counter(kir, "i", i32);
  graft_kir_statement *loop =
      graft_kir_open_for(kir, i, zero, graft_kir_less(kir, i, count), graft_kir_add(kir, i, step));
  loop->vectorization = GRAFT_KIR_VECTOR;
  return loop;
}

static void refuses_wrong_vectors(void) {
  begin(1);
  graft_kir_value vector = graft_kir_splat(kir, real, 4);
  expect_value_refused(graft_kir_apply(kir, GRAFT_PRIMITIVE_exp, vector, NULL), "take vectors");
  begin(1);
  vector = graft_kir_load_vector(kir, memory, zero, 4);
  expect_value_refused(graft_kir_multiply_add(kir, vector, real, vector), "differ in type");
  begin(1);
  vector = graft_kir_splat(kir, real, 4);
  expect_value_refused(graft_kir_convert(kir, vector, i32), "a vector is converted");
  begin(1);
  expect_value_refused(graft_kir_splat(kir, real, 3), "no power of two");
}

static void refuses_an_exchange_that_some_lanes_miss(void) {
  begin(32);
  graft_kir_exchange(kir, real, one);
  expect_accepted();
  begin(32);
  graft_kir_open_if(kir, graft_kir_less(kir, lane(), count));
  graft_kir_exchange(kir, real, one);
  expect_refused("may not reach an exchange");
  begin(32);
  const graft_kir_value operands[] = {graft_kir_constant(kir, GRAFT_DTYPE_UINT32, 0), one};
  graft_kir_value theirs = graft_kir_call(kir, GRAFT_KIR_EXCHANGE, operands);
  graft_kir_value is_low = graft_kir_less(kir, lane(), count);
  expect_value_refused(graft_kir_select(kir, is_low, theirs, operands[0]),
                       "may not reach an exchange");
}

static void refuses_wrong_copies_and_atomics(void) {
  begin(32);
  graft_kir_copy(kir, graft_kir_array(kir, "own", i32, 4), zero, memory, zero, 4);
  expect_refused("not aligned");
  begin(32);
  graft_kir_copy(kir, graft_kir_array(kir, "own", f32, 4), zero, memory, zero, 3);
  expect_refused("no power of two");
  begin(32);
  graft_kir_atomic_add(kir, graft_kir_array(kir, "own", f32, 1), zero, real);
  expect_refused("no atomic add of that memory");
}

static void expect_target_refused(graft_target target, const char *text) {
  graft_dialect dialect = {.group_index = "g", .lane_index = "l", .shared = "s", .barrier = "b"};
  graft_dialect_fill_in(&dialect);
  target.dialect = &dialect;
  target.lanes = 32;
  EXPECT_STATUS(graft_target_complete(&target, &(graft_program_ops){0}), GRAFT_CODE_INVALID, text);
}

static void refuses_targets_with_impossible_lanes(void) {
  expect_target_refused((graft_target){.subgroup_lanes = 24}, "subgroup_lanes, 24,");
  expect_target_refused((graft_target){.subgroup_lanes = 64}, "subgroup_lanes, 64,");
  expect_target_refused((graft_target){.subgroup_lanes = 32}, "needs subgroup_exchange");
  expect_target_refused((graft_target){.access_bytes = 128}, "access_bytes, 128,");
  const graft_dtype_set half = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT16);
  expect_target_refused((graft_target){.fragment_dtypes = half}, "all of its fragment_dtypes");
}

static void refuses_wrong_types(void) {
  begin(1);
  expect_value_refused(graft_kir_apply(kir, GRAFT_PRIMITIVE_add, real, count), "differ in type");
  begin(1);
  expect_value_refused(graft_kir_apply(kir, GRAFT_PRIMITIVE_exp, count, NULL), "take that dtype");
  begin(1);
  expect_value_refused(graft_kir_apply(kir, GRAFT_PRIMITIVE_add, real, NULL), "number of operands");
  begin(1);
  expect_value_refused(graft_kir_add(kir, real, real), "an index is not");
  begin(1);
  expect_value_refused(graft_kir_load(kir, memory, real), "an index is not");
  begin(1);
  expect_value_refused(graft_kir_read(kir, memory), "needs an index");
  begin(1);
  expect_value_refused(graft_kir_select(kir, count, real, real), "not a bool");
  begin(1);
  expect_value_refused(graft_kir_convert(kir, count, GRAFT_DTYPE_FLOAT16), "16-bit float");
  begin(1);
  expect_value_refused(graft_kir_bitcast(kir, real, GRAFT_DTYPE_UINT64), "changes the size");
  begin(1);
  expect_value_refused(graft_kir_call(kir, GRAFT_KIR_EXP, &count), "signature");
  begin(1);
  graft_kir_store(kir, memory, zero, count);
  expect_refused("its variable's type");
  begin(1);
  graft_kir_compare_and_swap(kir, memory, zero, real, real);
  expect_refused("its variable's type");
}

static void refuses_variables_out_of_place(void) {
  begin(1);
  graft_kir_open_block(kir);
  graft_kir_value inner = graft_kir_let(kir, "inner", real);
  graft_kir_close(kir);
  expect_value_refused(inner, "not in scope");

  begin(1);
  graft_kir_value counter = graft_kir_open_range(kir, "i", zero, count, 1);
  graft_kir_close(kir);
  expect_value_refused(counter, "not in scope");

  begin(1);
  counter = graft_kir_open_range(kir, "i", zero, count, 1);
  graft_kir_assign(kir, counter->variable, zero);
  expect_refused("not mutable");

  begin(1);
  counter = graft_kir_open_range(kir, "i", zero, count, 1);
  graft_kir_open_for(kir, counter, zero, graft_kir_less(kir, counter, count), count);
  expect_refused("declared twice");

  begin(1);
  graft_kir_global(kir, "q", f32, 1);
  expect_refused("no such buffer");
  begin(1);
  graft_kir_global(kir, "q", i32, 0);
  expect_refused("its buffer's dtype");
  begin(1);
  graft_kir_open_range(kir, "i", zero, count, 1);
  graft_kir_break(kir);
  expect_refused("not in a while loop");
}

static void a_barrier_is_for_all_lanes(void) {
  begin(32);
  graft_kir_open_range(kir, "i", zero, count, 1);
  graft_kir_barrier(kir);
  expect_accepted();

  begin(32);
  graft_kir_value next = graft_kir_let(kir, "next", graft_kir_add(kir, lane(), one));
  graft_kir_open_if(kir, graft_kir_less(kir, next, count));
  graft_kir_barrier(kir);
  expect_refused("may not reach");

  begin(32);
  graft_kir_open_range(kir, "i", lane(), count, 32);
  graft_kir_barrier(kir);
  expect_refused("may not reach");

  begin(1);
  graft_kir_barrier(kir);
  expect_refused("of one lane");
  begin(1);
  expect_value_refused(lane(), "of one lane");
  begin(1);
  graft_kir_kernel_array(kir, GRAFT_KIR_WORKGROUP, "all", f32, 1);
  expect_refused("of one lane");
}

static void a_vector_loop_has_independent_iterations(void) {
  begin(1);
  open_vector_loop(graft_kir_number(kir, 2));
  expect_refused("count up by 1");

  begin(1);
  const graft_kir_variable *sum = graft_kir_mutable(kir, "sum", real);
  open_vector_loop(one);
  graft_kir_assign(kir, sum, real);
  expect_refused("not among its reductions");
}

static void prints_and_emits_a_sum(void) {
  begin(1);
  const graft_kir_variable *sum = graft_kir_mutable(kir, "sum", real);
  graft_kir_statement *loop = open_vector_loop(one);
  graft_kir_add_reduction(kir, loop, sum, GRAFT_PRIMITIVE_add);
  graft_kir_value after = graft_kir_add(kir, graft_kir_read(kir, loop->variable), one);
  graft_kir_value index = graft_kir_sub(kir, graft_kir_mul(kir, count, after), after);
  graft_kir_value term = graft_kir_load(kir, memory, index);
  graft_kir_assign(kir, sum,
                   graft_kir_apply(kir, GRAFT_PRIMITIVE_add, graft_kir_read(kir, sum), term));
  graft_kir_close(kir);
  graft_kir_store(kir, memory, zero, graft_kir_read(kir, sum));
  EXPECT_OK(graft_kir_verify(&kernel));

  char *text;
  size_t size_bytes;
  FILE *file = open_memstream(&text, &size_bytes);
  graft_kir_print(&kernel, file);
  GRAFT_EXPECT(!fclose(file));
  GRAFT_EXPECT(!strcmp(text,
                       "kernel lanes=1 buffers=1 scalars=2\n"
                       "  global p_0: float32[] = buffer 0 from scalar 0\n"
                       "  argument count_1: int32 = scalar 1\n"
                       "  var sum_2: float32 = 2\n"
                       "  vector for i_3 = 0 while lt(i_3, count_1) then i_3 + 1"
                       " reduce sum_2 by add\n"
                       "    sum_2 = add(sum_2, p_0[(count_1 * (i_3 + 1)) - (i_3 + 1)])\n"
                       "  p_0[0] = sum_2\n"));
  free(text);

  graft_dialect dialect = {.vector_loop = "#pragma omp simd", .vector_total = " reduction"};
  graft_dialect_fill_in(&dialect);
  EXPECT_OK(graft_emit(&kernel, &dialect, &text));
  GRAFT_EXPECT(strstr(text, "#pragma omp simd reduction(+:sum_2)\n"));
  GRAFT_EXPECT(strstr(text, "for (int i_3 = 0; i_3 < count_1; i_3++) {\n"));
  GRAFT_EXPECT(strstr(text, "sum_2 = (float)(sum_2 + p_0[count_1 * (i_3 + 1) - (i_3 + 1)]);\n"));
  free(text);
  graft_arena_release(&arena);
}

static graft_kir_value first_of(const graft_kir_variable *array) {
  return graft_kir_load(kir, array, zero);
}

static void load_fragments_from(const graft_kir_variable *tile) {
  const graft_kir_variable *words = graft_kir_array(kir, "a", GRAFT_DTYPE_UINT32, 4);
  graft_kir_fragments(kir, GRAFT_KIR_LOAD_PLAIN, first_of(words), first_of(tile), NULL);
}

static void fragments_need_all_lanes_and_aligned_tiles(void) {
  const graft_dtype half = GRAFT_DTYPE_FLOAT16;
  begin(64);
  load_fragments_from(graft_kir_aligned_group_array(kir, "tile", half, 256));
  expect_accepted();

  begin(64);
  graft_kir_open_if(kir, graft_kir_less(kir, lane(), count));
  load_fragments_from(graft_kir_aligned_group_array(kir, "tile", half, 256));
  expect_refused("some lanes may not reach an op on fragments");

  begin(64);
  load_fragments_from(graft_kir_group_array(kir, "tile", half, 256));
  expect_refused("not aligned");

  begin(64);
  graft_kir_value word = first_of(graft_kir_array(kir, "a", GRAFT_DTYPE_UINT32, 4));
  graft_kir_fragments(kir, GRAFT_KIR_MULTIPLY_FLOAT16, first_of(memory), word, word);
  expect_refused("the wrong operands");
}

int main(void) {
  GRAFT_RUN(refuses_wrong_types);
  GRAFT_RUN(refuses_an_exchange_that_some_lanes_miss);
  GRAFT_RUN(refuses_wrong_copies_and_atomics);
  GRAFT_RUN(refuses_targets_with_impossible_lanes);
  GRAFT_RUN(refuses_wrong_vectors);
  GRAFT_RUN(refuses_variables_out_of_place);
  GRAFT_RUN(a_barrier_is_for_all_lanes);
  GRAFT_RUN(fragments_need_all_lanes_and_aligned_tiles);
  GRAFT_RUN(a_vector_loop_has_independent_iterations);
  GRAFT_RUN(prints_and_emits_a_sum);
  return 0;
}
