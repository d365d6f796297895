/* For a translating device with no 64-bit integers, the passes leave none, and keep a program's
 * meaning to the bit. The interpreter runs each program before and after them.
 *
 * Usage: int64_test [first seed] [count] */
#include <math.h>

#include "compiler/ir/listing.h"
#include "compiler/passes/ranges.h"
#include "tests/compiler/random/recipes.h"
#include "tests/runtime/support/fixture.h"

static const graft_dtype wide_dtypes[] = {GRAFT_DTYPE_INT64, GRAFT_DTYPE_UINT64};
static const graft_primitive combiners[] = {GRAFT_PRIMITIVE_add, GRAFT_PRIMITIVE_mul,
                                            GRAFT_PRIMITIVE_max, GRAFT_PRIMITIVE_min};

/* Each build takes other seeds. There are no threads here for TSan to watch. */
#if defined(__SANITIZE_THREAD__)
static uint64_t first_seed = 2000, seed_count = 2;
#elif defined(__SANITIZE_ADDRESS__)
static uint64_t first_seed = 1000, seed_count = 15;
#else
static uint64_t first_seed = 0, seed_count = 70;
#endif

static generator the_generator, *const g = &the_generator;
static graft_program *const program = &the_generator.program;

/* The instructions of ABI 1.0, or else whole sorts too. */
static graft_capabilities capabilities(uint64_t seed) {
  static graft_listing listing;
  graft_listing_read(&(graft_target){.primitives = NULL}, &listing);
  if (seed % 2)
    listing.dtypes[GRAFT_PRIMITIVE_sort] = listing.dtypes[GRAFT_PRIMITIVE_topk] = UINT64_MAX;
  return (graft_capabilities){.matmul_dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32),
                              .has_cas32 = true,
                              .has_cas64 = true,
                              .busy_groups = 1,
                              .translates = true,
                              .listing = &listing,
                              .lacks_int64 = true};
}

static void start(uint64_t seed) { generator_start(g, seed, capabilities(seed)); }

static void output(graft_expr value) { add_output(g, value, exact); }

/* ------------------------------------------------------------------------ Before and after */

static void expect_true_ranges(void) {
  const graft_range *ranges = graft_ranges_find(&(graft_rewrite){.from = program, .to = program});
  const bool *is_used = graft_program_find_used(program);
  for (const graft_node *node = program->first; node; node = node->next) {
    if (!is_used[node->id] || !graft_node_is_64_bit_integer(node)) continue;
    const scalar *elements = interpreter_value(&g->interpreter, node);
    for (int64_t i = 0; i < count_of(node); i++)
      GRAFT_EXPECT((int64_t)elements[i] >= ranges[node->id].min &&
                   (int64_t)elements[i] <= ranges[node->id].max);
  }
  interpreter_release(&g->interpreter);
}

/* Gives the number of nodes that compute something. */
static int32_t narrow(void) {
  FILE *log = getenv("GRAFT_PRINT_PROGRAMS") ? stderr : NULL;
  if (log) graft_program_print(program, log);
  graft_status status = graft_passes_prepare_translation(program, log);
  if (program->failure) fprintf(stderr, "%s\n", program->failure);
  EXPECT_OK(status);
  const bool *is_used = graft_program_find_used(program);
  int32_t count = 0;
  for (const graft_node *node = program->first; node; node = node->next) {
    if (!is_used[node->id]) continue;
    GRAFT_EXPECT(!graft_node_is_64_bit_integer(node));
    GRAFT_EXPECT(node->primitive != GRAFT_PRIMITIVE_argsort ||
                 program->capabilities.listing->dtypes[GRAFT_PRIMITIVE_argsort]);
    count += node->operand_count > 0;
  }
  return count;
}

/* Ends the program. Returns whether a check failed. */
static bool expect_same_meaning(void) {
  char *expected[GENERATOR_MAX_BUFFERS], *found[GENERATOR_MAX_BUFFERS];
  interpreter_release(&g->interpreter);
  EXPECT_OK(graft_passes_run(program, &(graft_implementers){0}, NULL));
  const bool fails_check = generator_interpret(g, program, expected);
  expect_true_ranges();
  narrow();
  GRAFT_EXPECT(generator_interpret(g, program, found) == fails_check);
  for (int32_t i = 0; i < g->buffer_count; i++)
    generator_expect_contents(g, i, found[i], expected[i], "int64");
  generator_release(g);
  return fails_check;
}

/* ------------------------------------------------------------------------ Values */

/* Near a power of two, or else random bits of any length. Half are negative. */
static uint64_t draw_edge(void) {
  uint64_t bits = UINT64_C(1) << DRAW_FROM(g, int, 0, 1, 5, 6, 16, 24, 31, 31, 32, 32, 48, 62, 63);
  bits += (uint64_t)draw(g, 3) - 1;
  if (one_in(g, 2)) {
    for (int i = 0; i < 4; i++) bits = bits << 16 | (uint64_t)draw(g, 1 << 16);
    bits >>= draw(g, 64);
  }
  return one_in(g, 2) ? -bits : bits;
}

static graft_expr edges(graft_dtype dtype, graft_shape shape) {
  const int64_t count = graft_shape_count(&shape);
  scalar *elements = graft_program_take(program, (size_t)count, sizeof *elements);
  for (int64_t i = 0; i < count; i++) elements[i] = scalar_of_bits(dtype, draw_edge());
  return input_of(g, dtype, &shape, elements);
}

static graft_expr integer(graft_dtype dtype, int64_t value, bool is_literal) {
  return graft_build_number(program, dtype, (graft_value){.kind = GRAFT_KIND_INT, .integer = value},
                            is_literal);
}

/* A value of which the range analysis knows more, or less. */
static graft_expr draw_leaf(graft_dtype dtype, graft_shape shape) {
  graft_expr value;
  const int64_t first = (int64_t)draw_edge();
  switch (draw(g, 6)) {
    case 0: value = integer(dtype, first, one_in(g, 2)); break;
    case 1: value = integer(dtype, first % 70, one_in(g, 2)); break;
    case 2:
      value = graft_build_iota(program, &shape, 0, first / 2, (int64_t)draw_edge() / 512);
      break;
    case 3: value = edges(dtype, shape); break;
    default:
      value = edges(DRAW_FROM(g, graft_dtype, GRAFT_DTYPE_INT32, GRAFT_DTYPE_UINT32,
                              GRAFT_DTYPE_INT16, GRAFT_DTYPE_UINT8, GRAFT_DTYPE_BOOL),
                    shape);
  }
  return graft_build_expand(program, graft_build_convert(program, value, dtype), &shape);
}

static bool takes_integers(graft_primitive primitive) {
  return graft_primitive_pattern(primitive, GRAFT_DTYPE_INT64);
}

/* ------------------------------------------------------------------------ Tests */

static void computes_each_primitive_on_edge_values(void) {
  for (graft_primitive primitive = GRAFT_PRIMITIVE_add; primitive <= GRAFT_PRIMITIVE_le;
       primitive++)
    for (size_t i = 0; i < 2 && takes_integers(primitive); i++) {
      start(first_seed + primitive);
      graft_expr left = edges(wide_dtypes[i], (graft_shape){2, {60, 1}});
      graft_expr right = edges(wide_dtypes[i], (graft_shape){2, {1, 40}});
      output(graft_build_apply(program, primitive, left, right));
      expect_same_meaning();
    }
}

static void shifts_by_every_count(void) {
  for (size_t i = 0; i < 2; i++) {
    start(first_seed);
    graft_expr value = edges(wide_dtypes[i], (graft_shape){2, {20, 1}});
    graft_expr counts = graft_build_iota(program, &(graft_shape){2, {1, 70}}, 1, -2, 1);
    counts = graft_build_convert(program, counts, wide_dtypes[i]);
    output(APPLY(shift_left, value, counts));
    output(APPLY(shift_right, value, counts));
    for (int64_t count = 0; count <= 64; count += 4) {
      output(APPLY(shift_left, value, integer(wide_dtypes[i], count, true)));
      output(APPLY(shift_right, value, integer(wide_dtypes[i], count, true)));
    }
    expect_same_meaning();
  }
}

/* Each has a tie after its 24 or 53 leading bits, or is one away from that. */
static void rounds_to_floats_once(void) {
  enum { COUNT = 1500 };
  for (size_t i = 0; i < 2; i++) {
    start(first_seed);
    scalar ties[COUNT];
    for (size_t n = 0; n < COUNT; n++) {
      const int digits = n % 4 ? 24 : 53;
      const uint64_t leading =
          UINT64_C(1) << digits | (draw_edge() << 1 | 1) << (64 - digits) >> (64 - digits);
      ties[n] = (leading << draw(g, 64 - digits)) + (uint64_t)draw(g, 3) - 1;
      if (one_in(g, 2)) ties[n] = -ties[n];
    }
    const graft_shape shape = {1, {COUNT}};
    const graft_expr values[] = {input_of(g, wide_dtypes[i], &shape, ties),
                                 edges(wide_dtypes[i], shape)};
    for (size_t n = 0; n < 2; n++)
      for (graft_dtype to = GRAFT_DTYPE_BOOL; to <= GRAFT_DTYPE_FLOAT64; to++)
        output(graft_build_convert(program, values[n], to));
    expect_same_meaning();
  }
}

static void truncates_floats_of_any_size(void) {
  static const double specials[] = {NAN,    INFINITY, 0,      0.5,    1,      1.5,   0x1p31,
                                    0x1p32, 0x1p33,   0x1p62, 0x1p63, 0x1p64, 1e-40, 1e30};
  enum { COUNT = 600 };
  for (graft_dtype from = GRAFT_DTYPE_FLOAT32; from <= GRAFT_DTYPE_FLOAT64; from++) {
    start(first_seed);
    scalar reals[COUNT];
    for (size_t n = 0; n < COUNT; n++) {
      const bool is_special = n / 4 < GRAFT_COUNT_OF(specials);
      const double real =
          is_special ? specials[n / 4] : (double)draw_edge() / (1 + (double)(n % 3));
      reals[n] = scalar_of_real(from, n % 2 ? -real : real);
      if (n & 2) reals[n] = scalar_apply(GRAFT_PRIMITIVE_nextafter, from, reals[n], 0);
    }
    graft_expr value = input_of(g, from, &(graft_shape){1, {COUNT}}, reals);
    const graft_dtype targets[] = {GRAFT_DTYPE_INT64, GRAFT_DTYPE_UINT64, GRAFT_DTYPE_UINT32,
                                   GRAFT_DTYPE_UINT16, GRAFT_DTYPE_UINT8};
    for (size_t i = 0; i < GRAFT_COUNT_OF(targets); i++)
      output(graft_build_convert(program, value, targets[i]));
    expect_same_meaning();
  }
}

/* Some are out of range, and some of those only by their high limb. */
static graft_expr draw_indices(graft_shape shape, int64_t size) {
  graft_expr high = whole_input(g, GRAFT_DTYPE_INT64, &shape, -4, 9);
  high = APPLY(div, high, integer(GRAFT_DTYPE_INT64, 4, true));
  high = APPLY(shift_left, high, integer(GRAFT_DTYPE_INT64, 31 + draw(g, 2), true));
  return APPLY(add, high, whole_input(g, GRAFT_DTYPE_INT64, &shape, -1, size + 1));
}

static graft_expr draw_step(graft_expr x, graft_expr y) {
  const graft_shape shape = x->shape;
  const graft_primitive combiner = combiners[draw(g, 4)];
  const int32_t dim = draw(g, 2);
  graft_expr indices[] = {graft_build_iota(program, &shape, 0, 0, 1),
                          graft_build_iota(program, &shape, 1, 0, 1)};
  const int32_t kind = draw(g, 16);
  if (kind < 3) indices[dim] = draw_indices(shape, shape.sizes[dim]);
  if (kind == 0) return graft_build_gather(program, x, indices);
  if (kind == 1) return graft_build_scatter(program, combiner, x, indices, y);
  if (kind == 2) return graft_build_scatter(program, GRAFT_PRIMITIVE_select, x, indices, y);
  if (kind == 3) return graft_build_reduce(program, combiner, x, 1 + (graft_dims)draw(g, 3));
  if (kind == 4) return graft_build_argsort(program, x, dim, one_in(g, 2));
  if (kind == 5) {
    graft_expr both = graft_build_concatenate(program, (graft_expr[]){x, y}, 2, dim);
    return graft_build_sort(program, both, dim, shape.sizes[dim], one_in(g, 2)).values;
  }
  if (kind == 6) return graft_build_select(program, APPLY(lt, x, y), y, x);
  if (kind == 7) return graft_build_convert(program, x, draw_dtype(g));
  graft_primitive primitive;
  do {
    primitive = GRAFT_PRIMITIVE_add +
                (graft_primitive)draw(g, GRAFT_PRIMITIVE_le - GRAFT_PRIMITIVE_add + 1);
  } while (!takes_integers(primitive));
  return graft_build_apply(program, primitive, x, y);
}

static void keeps_the_meaning_of_integer_programs(void) {
  for (uint64_t seed = first_seed; seed < first_seed + 4 * seed_count; seed++) {
    start(seed);
    graft_shape shape = {2, {1 + draw(g, 7)}};
    shape.sizes[1] = 1 + draw(g, 5);
    const graft_dtype dtype = wide_dtypes[one_in(g, 3)];
    graft_expr x = draw_leaf(dtype, shape);
    for (int32_t step = 0; step < 4; step++) {
      graft_expr y = draw_leaf(dtype, shape);
      x = one_in(g, 2) ? draw_step(x, y) : draw_step(y, x);
      x = graft_build_expand(program, graft_build_convert(program, x, dtype), &shape);
      output(x);
    }
    expect_same_meaning();
  }
}

static void keeps_the_meaning_of_any_program(void) {
  for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++) {
    generator_make(g, seed, NULL, capabilities(seed));
    expect_same_meaning();
  }
}

static void combines_every_way(void) {
  for (size_t i = 0; i < 2 * GRAFT_COUNT_OF(combiners); i++) {
    start(first_seed + i);
    const graft_dtype dtype = wide_dtypes[i % 2];
    const graft_shape shape = {2, {37, 6}};
    graft_expr terms = exact_terms(g, combiners[i / 2], edges(dtype, shape), 1);
    for (graft_dims mask = 1; mask < 4; mask++)
      output(graft_build_reduce(program, combiners[i / 2], terms, mask));
    graft_expr base = edges(dtype, (graft_shape){2, {3, 9}}), indices[2];
    for (int32_t d = 0; d < 2; d++) indices[d] = draw_indices(shape, base->shape.sizes[d]);
    output(graft_build_scatter(program, combiners[i / 2], base, indices, terms));
    expect_same_meaning();
  }
}

/* Two digits of 16 bits would wrap. */
static void keeps_the_carries_of_a_long_sum(void) {
  start(first_seed);
  graft_expr terms = graft_build_iota(program, &(graft_shape){1, {70000}}, 0, -1, INT64_C(1) << 32);
  output(graft_build_reduce(program, GRAFT_PRIMITIVE_add, terms, 1));
  expect_same_meaning();
}

static void draws_the_same_bits(void) {
  start(first_seed);
  output(graft_build_random(program, edges(GRAFT_DTYPE_INT64, (graft_shape){1, {50}})));
  output(graft_build_random(program, graft_build_positions(program, &(graft_shape){2, {3, 4}})));
  expect_same_meaning();
}

static void writes_tensors_of_the_highest_rank(void) {
  start(first_seed);
  const graft_shape shape = {GRAFT_MAX_RANK, {2, 1, 1, 1, 1, 3, 1, 1, 1, 1, 1, 2}};
  output(APPLY(neg, edges(GRAFT_DTYPE_INT64, shape), NULL));
  expect_same_meaning();
}

static void keeps_a_check_whose_value_is_folded_away(void) {
  start(first_seed);
  graft_expr x = edges(GRAFT_DTYPE_INT32, (graft_shape){1, {5}});
  x = graft_build_convert(program, graft_build_check(program, x, APPLY(ne, x, x), "never"),
                          GRAFT_DTYPE_INT64);
  output(APPLY(mul, x, integer(GRAFT_DTYPE_INT64, 0, true)));
  GRAFT_EXPECT(expect_same_meaning());
}

/* source[(iota * step + shift) / 2 % size], for launch arguments. The text goes to free(). */
static char *print_indexing(int64_t step, int64_t shift, int32_t *out_count) {
  start(0);
  const graft_shape shape = {1, {100}};
  graft_expr source = whole_input(g, GRAFT_DTYPE_FLOAT32, &shape, 0, 9);
  graft_expr index = graft_build_positions(program, &shape);
  index = APPLY(mul, index, graft_build_size(program, step));
  index = APPLY(add, index, graft_build_size(program, shift));
  index = APPLY(div, index, graft_build_size(program, 2));
  index = APPLY(rem, index, graft_build_size(program, 100));
  output(graft_build_gather(program, source, &index));
  *out_count = narrow();

  for (graft_node *node = program->first; node; node = node->next)
    if (node->primitive == GRAFT_PRIMITIVE_parameter) node->bits = 0;
  char *text;
  size_t size_bytes;
  FILE *file = open_memstream(&text, &size_bytes);
  graft_program_print(program, file);
  GRAFT_EXPECT(!fclose(file));
  generator_release(g);
  return text;
}

static void keeps_indices_to_one_limb_whatever_their_small_numbers(void) {
  static const int64_t numbers[][2] = {{0, 0}, {1, -1}, {-7, 1000}, {100000, -2000000000}};
  int32_t count;
  char *first = print_indexing(3, 5, &count);
  GRAFT_EXPECT(count == 6); /* Four for the index, the gather and the output. */
  for (size_t i = 0; i < GRAFT_COUNT_OF(numbers); i++) {
    char *other = print_indexing(numbers[i][0], numbers[i][1], &count);
    GRAFT_EXPECT(!strcmp(first, other));
    free(other);
  }
  free(first);
  free(print_indexing(INT32_MAX, 0, &count));
  GRAFT_EXPECT(count > 100);
}

static void refuses_what_an_int32_cannot_number(void) {
  start(0);
  graft_expr one = whole_input(g, GRAFT_DTYPE_FLOAT32, &(graft_shape){1, {1}}, 0, 9);
  graft_expr many = graft_build_expand(program, one, &(graft_shape){1, {INT64_C(1) << 31}});
  graft_expr index = graft_build_size(program, 1);
  output(graft_build_gather(program, many, &index));
  EXPECT_STATUS(graft_passes_prepare_translation(program, NULL), GRAFT_CODE_INVALID,
                "2147483648 elements");
  generator_release(g);
}

/* Pairs are sorted, and multiplied by a scatter, with the instruction argsort. */
static void gives_no_argsort_to_a_plugin_that_lists_only_sort(void) {
  graft_capabilities without = capabilities(1);
  graft_listing listing = *without.listing;
  listing.dtypes[GRAFT_PRIMITIVE_argsort] = 0;
  without.listing = &listing;
  const graft_shape shape = {1, {5}};

  generator_start(g, first_seed, without);
  output(graft_build_sort(program, edges(GRAFT_DTYPE_INT64, shape), 0, 5, false).values);
  expect_same_meaning();

  generator_start(g, first_seed, without);
  graft_expr x = edges(GRAFT_DTYPE_INT64, shape), index = draw_indices(shape, 5);
  output(graft_build_scatter(program, GRAFT_PRIMITIVE_mul, x, &index, x));
  GRAFT_EXPECT(graft_passes_prepare_translation(program, NULL) == GRAFT_DECLINED);
  GRAFT_EXPECT(strstr(program->failure, "does not list argsort"));
  generator_release(g);
}

int main(int argc, char **argv) {
  if (argc > 1) first_seed = strtoull(argv[1], NULL, 10);
  if (argc > 2) seed_count = strtoull(argv[2], NULL, 10);
  GRAFT_RUN(computes_each_primitive_on_edge_values);
  GRAFT_RUN(shifts_by_every_count);
  GRAFT_RUN(rounds_to_floats_once);
  GRAFT_RUN(truncates_floats_of_any_size);
  GRAFT_RUN(combines_every_way);
  GRAFT_RUN(keeps_the_carries_of_a_long_sum);
  GRAFT_RUN(draws_the_same_bits);
  GRAFT_RUN(writes_tensors_of_the_highest_rank);
  GRAFT_RUN(keeps_a_check_whose_value_is_folded_away);
  GRAFT_RUN(keeps_indices_to_one_limb_whatever_their_small_numbers);
  GRAFT_RUN(refuses_what_an_int32_cannot_number);
  GRAFT_RUN(gives_no_argsort_to_a_plugin_that_lists_only_sort);
  GRAFT_RUN(keeps_the_meaning_of_integer_programs);
  GRAFT_RUN(keeps_the_meaning_of_any_program);
  return 0;
}
