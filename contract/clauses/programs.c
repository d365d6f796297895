/* Clauses about compiling and launching the kernels of step 4. */
#include <stdio.h>

#include "contract/clauses/clauses.h"
#include "contract/fixture/sources.h"

static const kernel_text counting = {1, 1, .body = "N(b0[item]) += N(words.at[0]) + item;"};

static void expect_counting(fixture *fx, const setup *env, void *kernel) {
  const uint64_t group_count = groups_within_limit(env, 5), first = 7;
  const numbers out = numbers_make(fx, env, group_count * env->target.lanes);
  kernel_launch(fx, env, kernel, BUFFERS(&out), &first, 1, group_count);
  for (uint64_t i = 0; i < group_count * env->target.lanes; i++) out.expected[i] = first + i;
  numbers_expect(fx, env, out);
}

void clause_programs_launch(fixture *fx) {
  const setup env = setup_start(fx);
  fixture_doing(fx, "a kernel in which each lane adds its number to an element");
  expect_counting(fx, &env, kernel_compile(fx, &env, counting));

  const uint32_t room = env.target.argument_bytes / 8;
  const int word_count = (int)(room < MAX_WORDS ? room : MAX_WORDS) - MAX_BUFFERS;
  fixture_doing(fx, "launches in a row with %d words, and one allocation as two buffers",
                word_count);
  const kernel_text text = {
      MAX_BUFFERS, word_count,
      .body =
          "if (item == 0) {\n"
          "  for (int i = 0; i < (int)(sizeof words / 8); i++)\n"
          "    N(b0[i]) = N(b0[i]) * 3 + (N(words.at[i]) ^ HIGH(words.at[i]));\n"
          "  N(b2[1]) = N(b1[0]) + N(b0[0]);\n"
          "}"};
  void *kernel = kernel_compile(fx, &env, text);
  const numbers out = numbers_make(fx, &env, (size_t)word_count), pair = numbers_make(fx, &env, 2);
  for (uint64_t round = 1; round <= 3; round++) {
    uint64_t words[MAX_WORDS];
    for (int i = 0; i < word_count; i++) {
      words[i] = UINT64_C(0x9E3779B97F4A7C15) * (round * MAX_WORDS + (uint64_t)i);
      out.expected[i] = out.expected[i] * 3 + (words[i] ^ words[i] >> 32);
    }
    kernel_launch(fx, &env, kernel, BUFFERS(&out, &pair, &pair), words, (size_t)word_count, 1);
  }
  pair.expected[1] = out.expected[0];
  numbers_expect(fx, &env, out);
  numbers_expect(fx, &env, pair);
}

void clause_programs_max_groups(fixture *fx) {
  enum { PAST_16_BITS = 65537, STEP = 256 };
  const setup env = setup_start(fx);
  const uint64_t group_count = groups_within_limit(&env, PAST_16_BITS);
  fixture_doing(fx, "a launch of %" PRIu64 " groups, which marks every 256th from the last",
                group_count);
  const uint64_t words[] = {group_count * env.target.lanes - 1,
                            (uint64_t)STEP * env.target.lanes - 1,
                            (uint64_t)__builtin_ctzll((uint64_t)STEP * env.target.lanes)};
  const kernel_text text = {
      1, 3,
      .body =
          "const graft_number back = N(words.at[0]) - item;\n"
          "if ((back & N(words.at[1])) == 0) N(b0[back >> N(words.at[2])]) += 1;"};
  const uint64_t mark_count = (group_count + STEP - 1) / STEP;
  const numbers out = numbers_make(fx, &env, mark_count);
  kernel_launch(fx, &env, kernel_compile(fx, &env, text), BUFFERS(&out), words,
                GRAFT_COUNT_OF(words), group_count);
  for (uint64_t i = 0; i < mark_count; i++) out.expected[i] = 1;
  numbers_expect(fx, &env, out);
}

void clause_programs_lanes(fixture *fx) {
  const setup env = setup_start(fx);
  if (env.target.lanes == 1) fixture_not_applicable(fx, "a group has one lane");
  fixture_doing(fx, "a kernel whose lanes exchange their numbers in shared memory");
  const kernel_text text = {1, 1,
                            .body =
                                "all[lane] = item;\n"
                                "BARRIER;\n"
                                "const graft_number mirrored = all[GRAFT_LANES - 1 - lane];\n"
                                "BARRIER;\n"
                                "all[lane] = mirrored + N(words.at[0]);\n"
                                "BARRIER;\n"
                                "N(b0[item]) = all[GRAFT_LANES - 1 - lane];",
                            .arrays = "SHARED graft_number all[GRAFT_LANES];"};
  expect_counting(fx, &env, kernel_compile(fx, &env, text));
}

/* Each lane counts itself in the first element, and fails to change the second. */
static void expect_swaps(fixture *fx, const setup *env, int bits, const char *type) {
  fixture_doing(fx, "lanes that count themselves with compare_and_swap%d", bits);
  char body[512];
  snprintf(
      body, sizeof body,
      "GLOBAL %s *count = (GLOBAL %s *)b0, *other = (GLOBAL %s *)(b0 + 1);\n"
      "%s guess = SWAP%d(other, (%s)N(words.at[0]), (%s)1), seen;\n"
      "while ((seen = SWAP%d(count, guess, guess + (%s)N(words.at[0]))) != guess) guess = seen;",
      type, type, type, type, bits, type, type, bits, type);
  const uint64_t group_count = groups_within_limit(env, 4),
                 step = bits == 64 ? UINT64_C(3) << 32 : 3;
  const numbers out = numbers_make(fx, env, 2);
  kernel_launch(fx, env, kernel_compile(fx, env, (kernel_text){1, 1, .body = body}), BUFFERS(&out),
                &step, 1, group_count);
  const uint64_t total = step * group_count * env->target.lanes;
  if (bits == 64)
    out.expected[0] = total;
  else
    memcpy(out.expected, &(uint32_t){(uint32_t)total}, sizeof(uint32_t));
  numbers_expect(fx, env, out);
}

void clause_programs_swaps(fixture *fx) {
  const setup env = setup_start(fx);
  const graft_dialect *dialect = env.target.dialect;
  const bool swaps64 = *dialect->compare_and_swap64 && !env.lacks_int64;
  if (!*dialect->compare_and_swap32 && !swaps64)
    fixture_not_applicable(fx, "the dialect has no compare and swap");
  if (*dialect->compare_and_swap32) expect_swaps(fx, &env, 32, "unsigned");
  if (swaps64) expect_swaps(fx, &env, 64, "graft_number");
}

void clause_programs_arithmetic(fixture *fx) {
  /* The bits of floats. NEAR_ONE is 1 + 2^-12, whose square loses 2^-24 when it is rounded. */
  enum { ONE = 0x3f800000, NEAR_ONE = 0x3f800800, SQUARE = 0x3f801000, LARGE = 0x4e800000 };
  static const struct {
    const char *expression;
    uint32_t x, y, result;
  } cases[] = {
      {"x * x - y", NEAR_ONE, SQUARE, 0},             /* No fused multiply-add. */
      {"(x + y) - y", ONE, LARGE, 0},                 /* No regrouping. */
      {"x != x ? y : 0.f", 0x7fc00000, ONE, ONE},     /* NaN */
      {"x - x == 0 ? 0.f : y", 0x7f800000, ONE, ONE}, /* Infinity */
      {"x + 0.f", 0x80000000, 0, 0},                  /* -0 + 0 is +0. */
  };
  enum { CASE_COUNT = GRAFT_COUNT_OF(cases) };
  const setup env = setup_start(fx);
  char body[2048] = "";
  uint64_t words[2 * CASE_COUNT];
  for (size_t i = 0; i < CASE_COUNT; i++) {
    words[2 * i] = cases[i].x;
    words[2 * i + 1] = cases[i].y;
    snprintf(body + strlen(body), sizeof body - strlen(body),
             "if (item == 0) {\n"
             "  graft_float a, b;\n"
             "  a.bits = (unsigned)N(words.at[%zu]);\n"
             "  b.bits = (unsigned)N(words.at[%zu]);\n"
             "  const float x = a.value, y = b.value;\n"
             "  a.value = %s;\n"
             "  N(b0[%zu]) = (graft_number)a.bits + 1;\n"
             "}\n",
             2 * i, 2 * i + 1, cases[i].expression, i);
  }
  fixture_doing(fx, "float32 arithmetic that a compiler must not simplify");
  const numbers out = numbers_make(fx, &env, CASE_COUNT);
  void *kernel = kernel_compile(fx, &env, (kernel_text){1, 2 * CASE_COUNT, .body = body});
  kernel_launch(fx, &env, kernel, BUFFERS(&out), words, GRAFT_COUNT_OF(words), 1);
  numbers_download(fx, &env, out);
  for (size_t i = 0; i < CASE_COUNT; i++)
    if (out.expected[i] - 1 != cases[i].result) /* The kernel adds 1, to show that it wrote. */
      fixture_broken(fx, "`%s` of the bits %#x and %#x has the bits %#" PRIx64 ", not %#x",
                     cases[i].expression, cases[i].x, cases[i].y, out.expected[i] - 1,
                     cases[i].result);
}

void clause_programs_labels(fixture *fx) {
  const setup env = setup_start(fx);
  NEED(fx, programs, build);
  static const char *const labels[] = {
      "graft_add_3fa2c1", "graft_add_3fa2c1",
      "graft_a_label_that_has_all_of_the_sixty_three_characters_3fa2c1"};
  for (size_t i = 0; i < GRAFT_COUNT_OF(labels); i++) {
    fixture_doing(fx, "kernel %zu, with the label %s", i, labels[i]);
    /* Labels need not be unique, so two different kernels get the same label. */
    void *kernel = kernel_compile_as(
        fx, &env, i ? counting : (kernel_text){1, 1, .body = "N(b0[item]) = 1;"}, labels[i]);
    if (i) expect_counting(fx, &env, kernel);
  }
}

void clause_programs_bad_source(fixture *fx) {
  const setup env = setup_start(fx);
  fixture_doing(fx, "a source that uses a name which it does not declare");
  void *kernel = NULL;
  const kernel_text text = {1, 1, .body = "N(b0[item]) = never_declared;"};
  if (kernel_attempt(fx, &env, text, "graft_bad_0a1b2c", &kernel) == GRAFT_CODE_OK)
    fixture_broken(fx, "%s succeeded", fx->breadcrumb->function);
  fixture_doing(fx, "a good source after a bad one");
  expect_counting(fx, &env, kernel_compile(fx, &env, counting));
}

typedef struct saved_code {
  void *bytes;
  size_t size_bytes;
  int write_count;
} saved_code;

static void keep_code(void *file, const void *bytes, size_t size_bytes) {
  saved_code *code = file;
  if (code->write_count++) return;
  code->bytes = malloc(size_bytes);
  code->size_bytes = size_bytes;
  if (code->bytes) memcpy(code->bytes, bytes, size_bytes);
}

static void release_code(fixture *fx, void *owner, void *code) {
  free(((saved_code *)code)->bytes);
}

void clause_programs_save(fixture *fx) {
  saved_code *code = fixture_heap(fx, sizeof *code);
  fixture_hold(fx, (fixture_holding){.release = release_code, .object = code});
  const setup env = setup_start(fx);
  NEED(fx, programs, save);
  void *owner = env.stream.device->impl;
  const fixture_holding *mark = fx->holdings;
  if (ATTEMPT(fx, programs, save, owner, kernel_compile(fx, &env, counting), keep_code, code))
    fixture_not_applicable(fx, "programs.save gave no code");
  if (code->write_count != 1 || !code->bytes)
    fixture_broken(fx, "programs.save called `write` %d times, not once", code->write_count);
  fixture_unwind(fx, mark);

  fixture_doing(fx, "a kernel that was saved, released and loaded");
  void *kernel = NULL;
  if (ATTEMPT(fx, programs, load, owner, code->bytes, code->size_bytes, &kernel))
    fixture_not_applicable(fx, "programs.load did not take what was saved: %s", fx->failure);
  memset(code->bytes, 0, code->size_bytes); /* They were only lent. */
  expect_counting(fx, &env, kernel_hold(fx, &env, kernel));
}
