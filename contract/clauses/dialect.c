/* Clauses about what a target and its dialect may offer for speed. Graft's kernels rely on each
 * offer with no check of their own, so a wrong one would give wrong numbers. */
#include "contract/clauses/clauses.h"
#include "contract/fixture/sources.h"
#include "devices/common/halves.h"

static uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static float float_of(uint64_t bits) {
  float value;
  memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof value);
  return value;
}

/* One group runs the kernel, whose only buffer is `out`. */
static void run_group(fixture *fx, const setup *env, kernel_text text, const numbers *out) {
  text.buffer_count = text.word_count = 1;
  kernel_launch(fx, env, kernel_compile(fx, env, text), BUFFERS(out), &(uint64_t){1}, 1, 1);
}

/* Applies `statements` to each input, which they see as the floats `a` and `b` of its
 * low and high half. They leave the result in `c`. Returns the results' bits. */
static const uint64_t *map(fixture *fx, const setup *env, const char *functions,
                           const char *statements, numbers inputs, size_t count) {
  const char *body =
      source_format(fx,
                    "for (graft_number i = item; i < N(words.at[0]); i += N(words.at[1])) {\n"
                    "  graft_float a, b, c;\n"
                    "  a.bits = (unsigned)N(b1[i]);\n"
                    "  b.bits = HIGH(b1[i]);\n"
                    "  %s\n"
                    "  N(b0[i]) = c.bits;\n"
                    "}",
                    statements);
  const kernel_text text = {2, 2, .body = body, .functions = functions};
  const numbers out = numbers_make(fx, env, count);
  const uint64_t words[] = {count, env->target.lanes};
  numbers_upload(fx, env, inputs);
  kernel_launch(fx, env, kernel_compile(fx, env, text), BUFFERS(&out, &inputs), words, 2, 1);
  numbers_download(fx, env, out);
  return out.expected;
}

/* ------------------------------------------------------------------------ Arithmetic */

/* Whether `exact` is below the float `ulps` and a half after `seen`, and above that before it. With
 * `power` 2, it is compared with their squares. Doubles hold all of that exactly. */
static bool is_within(uint64_t seen, double factor, int power, double exact, uint32_t ulps) {
  const double low = ((double)float_of(seen - ulps) + float_of(seen - ulps - 1)) / 2;
  const double high = ((double)float_of(seen + ulps) + float_of(seen + ulps + 1)) / 2;
  return low * (power == 2 ? low : factor) <= exact && exact <= high * (power == 2 ? high : factor);
}

void clause_dialect_division(fixture *fx) {
  enum { COUNT = 2048, ONE = 0x3f800000 };
  const setup env = setup_start(fx);
  const graft_dialect *dialect = env.target.dialect;
  const uint32_t ulps = dialect->flags & GRAFT_DIALECT_APPROXIMATE_DIVISION ? 8 : 0;
  const numbers inputs = numbers_make(fx, &env, COUNT);
  for (uint64_t i = 0; i < COUNT; i++) {
    const uint64_t bits = (i + 1) * UINT64_C(0x9E3779B97F4A7C15);
    inputs.expected[i] = (ONE + (bits >> 40)) | (ONE + (bits >> 16 & 0xffffff)) << 32;
  }
  const char *root = source_format(fx, "c.value = sqrt%s(a.value);", dialect->float_suffix);
  for (int power = 1; power <= 2; power++) {
    fixture_doing(fx, "float32 %s that may be %u units in the last place off",
                  power == 1 ? "quotients" : "square roots", ulps);
    const uint64_t *seen =
        map(fx, &env, NULL, power == 1 ? "c.value = a.value / b.value;" : root, inputs, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
      const float a = float_of(inputs.expected[i]), b = float_of(inputs.expected[i] >> 32);
      if (!is_within(seen[i], b, power, a, ulps))
        fixture_broken(fx, "the result for %a is %a", a, float_of(seen[i]));
    }
  }
}

/* What a conversion returns here if the dialect's statements do not. */
enum { LEFT_TO_HOST = 0x4b7fffff };

static bool is_nan(uint64_t bits) { return (bits & 0x7fffffff) > 0x7f800000; }

static void expect_widening(fixture *fx, const setup *env) {
  enum { STEP = 7, COUNT = 65536 / STEP };
  fixture_doing(fx, "from_float16");
  const char *function =
      source_format(fx, "%s float convert(unsigned bits) {\n{\n%s\n}\nreturn 16777215.f;\n}",
                    env->target.dialect->function, env->target.dialect->from_float16);
  const numbers inputs = numbers_make(fx, env, COUNT);
  for (uint64_t i = 0; i < COUNT; i++) inputs.expected[i] = i ? i * STEP : 0xfc00;
  const uint64_t *seen = map(fx, env, function, "c.value = convert(a.bits);", inputs, COUNT);
  for (size_t i = 0; i < COUNT; i++) {
    const uint16_t half = (uint16_t)inputs.expected[i];
    const uint32_t wanted = bits_of(halves_widen(half, GRAFT_DTYPE_FLOAT16));
    if (seen[i] != wanted && seen[i] != LEFT_TO_HOST && !(is_nan(seen[i]) && is_nan(wanted)))
      fixture_broken(fx, "the bits %#x give %a, not %a", half, float_of(seen[i]), float_of(wanted));
  }
}

/* The inputs lie halfway between two results, and just to either side of that. */
static void expect_narrowing(fixture *fx, const setup *env, const char *name, graft_dtype dtype,
                             const char *statements) {
  enum { STEP = 23, COUNT = 3 * (65535 / STEP) };
  fixture_doing(fx, "%s", name);
  const char *function =
      source_format(fx, "%s unsigned convert(float real) {\n{\n%s\n}\nreturn %du;\n}",
                    env->target.dialect->function, statements, LEFT_TO_HOST);
  const numbers inputs = numbers_make(fx, env, COUNT);
  for (uint32_t i = 0; i < COUNT; i++) {
    const uint16_t below = (uint16_t)(i / 3 * STEP);
    const double sum = (double)halves_widen(below, dtype) + halves_widen(below + 1U, dtype);
    inputs.expected[i] = bits_of((float)(sum / 2)) + i % 3 - 1;
  }
  const uint64_t *seen = map(fx, env, function, "c.bits = convert(a.value);", inputs, COUNT);
  for (size_t i = 0; i < COUNT; i++) {
    const float real = float_of(inputs.expected[i]);
    const uint16_t wanted = halves_round(real, dtype);
    const bool is_right = is_nan(inputs.expected[i])
                              ? is_nan(bits_of(halves_widen((uint16_t)seen[i], dtype)))
                              : seen[i] == wanted;
    if (!is_right && seen[i] != LEFT_TO_HOST)
      fixture_broken(fx, "%a gives the bits %#" PRIx64 ", not %#x", real, seen[i], wanted);
  }
}

void clause_dialect_conversions(fixture *fx) {
  const setup env = setup_start(fx);
  const graft_dialect *dialect = env.target.dialect;
  if (!*dialect->from_float16 && !*dialect->to_float16 && !*dialect->to_bfloat16)
    fixture_not_applicable(fx, "the dialect has no conversions of its own");
  if (*dialect->from_float16) expect_widening(fx, &env);
  if (*dialect->to_float16)
    expect_narrowing(fx, &env, "to_float16", GRAFT_DTYPE_FLOAT16, dialect->to_float16);
  if (*dialect->to_bfloat16)
    expect_narrowing(fx, &env, "to_bfloat16", GRAFT_DTYPE_BFLOAT16, dialect->to_bfloat16);
}

/* Of scalars, or with vector_bytes, of vectors that lie at an odd offset. */
void clause_dialect_multiply_add(fixture *fx) {
  const setup env = setup_start(fx);
  const uint32_t vector_bytes = env.target.vector_bytes,
                 width = vector_bytes ? vector_bytes / 4 : 1;
  fixture_doing(fx, "fast_multiply_add of %u floats", width);
  const char *attribute =
      source_format(fx, "__attribute__((vector_size(%u), aligned(4), may_alias))", vector_bytes);
  const char *function = source_format(fx,
                                       "typedef float floats %s;\n"
                                       "%s floats multiply_add(floats a, floats b, floats c) {\n"
                                       "typedef float graft_element;\n{\n%s\n}\n}",
                                       vector_bytes ? attribute : "", env.target.dialect->function,
                                       env.target.dialect->fast_multiply_add);
  const char *body = source_format(
      fx,
      "float own[20];\n"
      "for (int i = 0; i < 20; i++) own[i] = (float)(i + (int)N(words.at[0]));\n"
      "*(floats *)(own + 1) = multiply_add(*(floats *)(own + 1), *(floats *)(own + 2),\n"
      "                                    *(floats *)(own + 3));\n"
      "for (int i = 0; item == 0 && i < %u; i++) N(b0[i]) = (graft_number)own[i + 1];",
      width);
  const numbers out = numbers_make(fx, &env, width);
  run_group(fx, &env, (kernel_text){.body = body, .functions = function}, &out);
  for (uint64_t i = 0; i < width; i++) out.expected[i] = (i + 2) * (i + 3) + i + 4;
  numbers_expect(fx, &env, out);
}

/* ------------------------------------------------------------------------ Memory */

void clause_dialect_private_bytes(fixture *fx) {
  enum { STEP = 256 };
  const setup env = setup_start(fx);
  if (env.target.lanes > 1) fixture_not_applicable(fx, "a group has several lanes");
  const uint64_t count = env.target.private_bytes / sizeof(uint64_t) / STEP;
  fixture_doing(fx, "a kernel with a local array of %" PRIu64 " bytes", env.target.private_bytes);
  /* From the end, so that a stack which is too small meets its guard. */
  const char *body = source_format(fx,
                                   "volatile graft_word own[%" PRIu64
                                   "][%d];\n"
                                   "const int count = (int)(sizeof own / sizeof *own);\n"
                                   "for (int i = count; i--;) N(own[i][0]) = N(words.at[0]);\n"
                                   "for (int i = 0; i < count; i++) N(b0[0]) += N(own[i][0]);",
                                   count, STEP);
  const numbers out = numbers_make(fx, &env, 1);
  run_group(fx, &env, (kernel_text){.body = body}, &out);
  out.expected[0] = count;
  numbers_expect(fx, &env, out);
}

void clause_dialect_access_bytes(fixture *fx) {
  const setup env = setup_start(fx);
  const uint64_t access_bytes = env.target.access_bytes, length = access_bytes / sizeof(uint64_t);
  if (!access_bytes) fixture_not_applicable(fx, "the target has no access_bytes");
  fixture_doing(fx, "lanes that each find an aligned chunk, and copy it at once");
  const char *type = source_format(fx,
                                   "typedef struct __attribute__((aligned(%" PRIu64
                                   "))) { graft_word at[%" PRIu64 "]; } chunk;",
                                   access_bytes, length);
  const char *body = source_format(
      fx,
      "GLOBAL graft_word *own = b0 + 6 * item;\n"
      "own += (graft_number)%s %% sizeof(chunk) != 0;\n"
      "chunk copy = *(GLOBAL chunk *)own;\n"
      "for (int i = 0; i < (int)(sizeof copy / 8); i++) N(copy.at[i]) += N(words.at[0]);\n"
      "*(GLOBAL chunk *)own = copy;\n"
      "N(b0[6 * item + 5]) = N(own[0]) + N(own[1]) + N(own[2]);\n"
      "N(own[0]) = N(own[1]) = 0;",
      env.lacks_int64 ? "((GLOBAL char *)own - (GLOBAL char *)0)" : "own");
  const numbers out = numbers_make(fx, &env, (size_t)6 * env.target.lanes);
  run_group(fx, &env, (kernel_text){.body = body, .functions = type}, &out);
  for (size_t i = 0; i < env.target.lanes; i++) out.expected[6 * i + 5] = length;
  numbers_expect(fx, &env, out);
}

void clause_dialect_atomic_add(fixture *fx) {
  const setup env = setup_start(fx);
  const char *add = env.target.dialect->atomic_add;
  if (!*add) fixture_not_applicable(fx, "the dialect has no atomic_add");
  fixture_doing(fx, "lanes that count themselves with atomic_add, in a float and in both integers");
  const char *body = source_format(fx,
                                   "%s((GLOBAL float *)b0, 0.5f);\n"
                                   "%s((GLOBAL unsigned *)(b0 + 1), 3u);\n"
                                   "%s((GLOBAL graft_number *)(b0 + 2), N(words.at[0]));",
                                   add, add, add);
  const uint64_t group_count = groups_within_limit(&env, 4), step = UINT64_C(0x1c0000001);
  const uint32_t count = (uint32_t)group_count * env.target.lanes;
  const numbers out = numbers_make(fx, &env, 3);
  kernel_launch(fx, &env, kernel_compile(fx, &env, (kernel_text){1, 1, .body = body}),
                BUFFERS(&out), &step, 1, group_count);
  memcpy(&out.expected[0], &(float){0.5F * (float)count}, sizeof(float));
  memcpy(&out.expected[1], &(uint32_t){3 * count}, sizeof(uint32_t));
  out.expected[2] = step * count;
  numbers_expect(fx, &env, out);
}

/* ------------------------------------------------------------------------ Lanes */

void clause_dialect_global_barrier(fixture *fx) {
  const setup env = setup_start(fx);
  const char *barrier = env.target.dialect->global_barrier;
  if (env.target.lanes == 1 || !*barrier)
    fixture_not_applicable(fx, "a group has one lane, or the dialect has no global_barrier");
  fixture_doing(fx, "a kernel whose lanes exchange their numbers in device memory");
  const char *body =
      source_format(fx,
                    "N(b0[item]) = item + N(words.at[0]);\n%s;\n"
                    "const graft_number seen = N(b0[item ^ (GRAFT_LANES - 1)]);\n%s;\n"
                    "N(b0[item ^ (GRAFT_LANES - 1)]) = 2 * seen;",
                    barrier, barrier);
  const numbers out = numbers_make(fx, &env, env.target.lanes);
  run_group(fx, &env, (kernel_text){.body = body}, &out);
  for (uint64_t i = 0; i < env.target.lanes; i++) out.expected[i] = 2 * (i + 1);
  numbers_expect(fx, &env, out);
}

void clause_dialect_exchange(fixture *fx) {
  const setup env = setup_start(fx);
  const uint64_t count = env.target.subgroup_lanes;
  if (!count) fixture_not_applicable(fx, "the target has no subgroup_lanes");
  fixture_doing(fx, "subgroup_exchange with each mask below %" PRIu64, count);
  const char *function =
      source_format(fx, "%s unsigned exchange(unsigned bits, int mask) {\n%s\n}",
                    env.target.dialect->function, env.target.dialect->subgroup_exchange);
  const char *body = source_format(fx,
                                   "for (int mask = 1; mask < %" PRIu64
                                   "; mask++) {\n"
                                   "  const unsigned theirs = exchange(~(unsigned)item, mask);\n"
                                   "  N(b0[item]) = 3 * N(b0[item]) + theirs;\n"
                                   "}",
                                   count);
  const numbers out = numbers_make(fx, &env, env.target.lanes);
  run_group(fx, &env, (kernel_text){.body = body, .functions = function}, &out);
  for (uint32_t i = 0; i < env.target.lanes; i++)
    for (uint32_t mask = 1; mask < count; mask++)
      out.expected[i] = 3 * out.expected[i] + (uint32_t) ~(i ^ mask);
  numbers_expect(fx, &env, out);
}

/* ------------------------------------------------------------------------ Matrix fragments
 * In each square of 8 by 8, lane 4 * g + t has the elements [g][2 * t] and [g][2 * t + 1]. */

static setup start_fragments(fixture *fx) {
  const setup env = setup_start(fx);
  if (!env.target.fragment_dtypes) fixture_not_applicable(fx, "the target has no fragment_dtypes");
  return env;
}

static void expect_loads(fixture *fx, const setup *env, bool is_transposed) {
  const graft_dialect *dialect = env->target.dialect;
  fixture_doing(fx, is_transposed ? "load_transposed_fragments" : "load_fragments");
  const kernel_text text = {
      .functions = source_format(
          fx, "#define LOAD(out, row) %s",
          is_transposed ? dialect->load_transposed_fragments : dialect->load_fragments),
      .arrays = "SHARED unsigned short tile[GRAFT_LANES * 8] __attribute__((aligned(16)));",
      .body =
          "for (int i = 0; i < 8; i++) tile[lane * 8 + i] = (unsigned short)(lane * 8 + i);\n"
          "BARRIER;\n"
          "unsigned loaded[4];\n"
          "LOAD((&loaded[0]), (&tile[lane * 8]));\n"
          "for (int i = 0; i < 4; i++) N(b0[4 * lane + i]) = loaded[i];",
  };
  const numbers out = numbers_make(fx, env, (size_t)4 * env->target.lanes);
  run_group(fx, env, text, &out);
  for (uint64_t lane = 0; lane < env->target.lanes; lane++)
    for (uint64_t square = 0; square < 4; square++) {
      const uint64_t g = lane % GRAFT_FRAGMENT_LANES / 4, t = lane % 4;
      const uint64_t start = (lane / GRAFT_FRAGMENT_LANES * 4 + square) * 64;
      const uint64_t first = start + (is_transposed ? 16 * t + g : 8 * g + 2 * t);
      out.expected[4 * lane + square] = first | (first + (is_transposed ? 8 : 1)) << 16;
    }
  numbers_expect(fx, env, out);
}

void clause_dialect_fragment_loads(fixture *fx) {
  const setup env = start_fragments(fx);
  expect_loads(fx, &env, false);
  expect_loads(fx, &env, true);
}

/* An element of a factor: a small integer that differs between the subgroups too. */
static float factor_at(uint32_t lane, bool is_left, uint32_t side, uint32_t k) {
  const uint32_t number = ((lane / GRAFT_FRAGMENT_LANES * 2 + is_left) * 16 + side) * 16 + k;
  return (float)((number * 2654435761U >> 16) % 7) - 3;
}

static uint64_t pair_at(graft_dtype dtype, uint32_t lane, bool is_left, uint32_t side, uint32_t k) {
  return halves_round(factor_at(lane, is_left, side, k), dtype) |
         (uint32_t)halves_round(factor_at(lane, is_left, side, k + 1), dtype) << 16;
}

/* The sums start at a number that neither 16-bit float holds. */
static void expect_product(fixture *fx, const setup *env, graft_dtype dtype,
                           const char *statement) {
  enum { START = 70001 };
  fixture_doing(fx, "multiply_%s_fragments", dtype == GRAFT_DTYPE_FLOAT16 ? "float16" : "bfloat16");
  const uint32_t lanes = env->target.lanes;
  const numbers inputs = numbers_make(fx, env, (size_t)6 * lanes);
  const numbers out = numbers_make(fx, env, (size_t)4 * lanes);
  for (uint32_t lane = 0; lane < lanes; lane++) {
    const uint32_t g = lane % GRAFT_FRAGMENT_LANES / 4, t = lane % 4;
    for (uint32_t i = 0; i < 4; i++) {
      inputs.expected[6 * lane + i] = pair_at(dtype, lane, true, g + i % 2 * 8, 2 * t + i / 2 * 8);
      if (i < 2) inputs.expected[6 * lane + 4 + i] = pair_at(dtype, lane, false, g, 2 * t + i * 8);
      float sum = START;
      for (uint32_t k = 0; k < 16; k++)
        sum += factor_at(lane, true, g + i / 2 * 8, k) * factor_at(lane, false, 2 * t + i % 2, k);
      out.expected[4 * lane + i] = (uint64_t)sum;
    }
  }
  const kernel_text text = {
      .buffer_count = 2,
      .word_count = 1,
      .functions = source_format(fx, "#define MULTIPLY(c, a, b) %s", statement),
      .body =
          "unsigned pairs[6];\n"
          "float sums[4];\n"
          "for (int i = 0; i < 6; i++) pairs[i] = (unsigned)N(b1[6 * lane + i]);\n"
          "for (int i = 0; i < 4; i++) sums[i] = (float)(int)N(words.at[0]);\n"
          "MULTIPLY((&sums[0]), (&pairs[0]), (&pairs[4]));\n"
          "for (int i = 0; i < 4; i++) N(b0[4 * lane + i]) = (graft_number)(int)sums[i];",
  };
  numbers_upload(fx, env, inputs);
  kernel_launch(fx, env, kernel_compile(fx, env, text), BUFFERS(&out, &inputs), &(uint64_t){START},
                1, 1);
  numbers_expect(fx, env, out);
}

void clause_dialect_fragment_products(fixture *fx) {
  const setup env = start_fragments(fx);
  const graft_dialect *dialect = env.target.dialect;
  if (env.target.fragment_dtypes & GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT16))
    expect_product(fx, &env, GRAFT_DTYPE_FLOAT16, dialect->multiply_float16_fragments);
  if (env.target.fragment_dtypes & GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16))
    expect_product(fx, &env, GRAFT_DTYPE_BFLOAT16, dialect->multiply_bfloat16_fragments);
}
