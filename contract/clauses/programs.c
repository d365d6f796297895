/* Clauses about the kernels of step 4, on sources that are written here in the target's dialect. */
#include <stdio.h>

#include "contract/clauses/clauses.h"
#include "contract/fixture/pattern.h"
#include "contract/fixture/target.h"

enum { MAX_BUFFERS = 3, MAX_WORDS = 512, SOURCE_BYTES = 8192, GUARD_ELEMENTS = 8 };

typedef struct setup {
  stream stream;
  graft_target target;
} setup;

/* Its body sees the buffers b0, b1, ... of 64-bit integers, `words`, `group`, `lane`, and `item`,
 * which numbers all lanes of the launch whatever GRAFT_LANES is. Macros spell the dialect. */
typedef struct kernel_text {
  int buffer_count, word_count;
  const char *body;
} kernel_text;

static setup start(fixture *fx) {
  const stream s = stream_start(fx, 0);
  return (setup){s, target_describe(fx, s.device)};
}

/* ------------------------------------------------------------------------ Compiling */

static void write_entry(FILE *file, const graft_dialect *dialect, int buffer_count) {
  fprintf(file, "%s void " GRAFT_PROGRAM_ENTRY "(", dialect->kernel);
  if (*dialect->group_index) {
    for (int i = 0; i < buffer_count; i++) fprintf(file, "GLOBAL graft_uint64 *b%d, ", i);
    fprintf(file, "const graft_words words) {\n  {\n  const graft_uint64 group = %s;\n",
            dialect->group_index);
    return;
  }
  fputs(
      "void *const *buffers, const void *given, graft_int64 first, graft_int64 end) {\n"
      "  const graft_words words = *(const graft_words *)given;\n",
      file);
  for (int i = 0; i < buffer_count; i++)
    fprintf(file, "  graft_uint64 *b%d = (graft_uint64 *)buffers[%d];\n", i, i);
  fputs("  for (graft_int64 group = first; group < end; group++) {\n", file);
}

static const char *write_source(fixture *fx, const setup *env, kernel_text text) {
  const graft_dialect *dialect = env->target.dialect;
  const size_t size_bytes = strlen(dialect->prelude) + SOURCE_BYTES;
  char *source = fixture_heap(fx, size_bytes);
  FILE *file = fmemopen(source, size_bytes, "w");
  if (!file) fixture_broken(fx, "the checker is out of memory");
  fprintf(file, "%s\ntypedef %s graft_int64;\ntypedef unsigned %s graft_uint64;\n",
          dialect->prelude, dialect->int64, dialect->int64);
  fprintf(file, "typedef struct { graft_uint64 at[%d]; } graft_words;\n", text.word_count);
  fprintf(file, "#ifndef GRAFT_LANES\n#define GRAFT_LANES %u\n#endif\n", env->target.lanes);
  fprintf(file, "#define GLOBAL %s\n#define BARRIER %s\n#define SWAP32 %s\n#define SWAP64 %s\n",
          dialect->global, dialect->barrier, dialect->compare_and_swap32,
          dialect->compare_and_swap64);
  fputs("typedef union { float value; unsigned bits; } graft_float;\n", file);
  write_entry(file, dialect, text.buffer_count);
  fprintf(file, "  const graft_uint64 lane = %s, item = group * GRAFT_LANES + lane;\n%s\n  }\n}\n",
          env->target.lanes > 1 ? dialect->lane_index : "0", text.body);
  fclose(file);
  return source;
}

static void release_kernel(fixture *fx, void *owner, void *kernel) {
  CALL_VOID(fx, programs, release, owner, kernel);
}

static void *hold_kernel(fixture *fx, const setup *env, void *kernel) {
  fixture_hold(
      fx, (fixture_holding){
              .release = release_kernel, .device = env->stream.device->impl, .object = kernel});
  return kernel;
}

static graft_code attempt_compile(fixture *fx, const setup *env, kernel_text text,
                                  const char *label, void **out_kernel) {
  const graft_compilation request = {sizeof request, env->stream.device->impl,
                                     write_source(fx, env, text), label};
  return fx->tables.programs.build
             ? ATTEMPT(fx, programs, build, &request, out_kernel)
             : ATTEMPT(fx, programs, compile, request.device, request.source, out_kernel);
}

static void *compile_as(fixture *fx, const setup *env, kernel_text text, const char *label) {
  void *kernel = NULL;
  fixture_require(fx, attempt_compile(fx, env, text, label, &kernel));
  return hold_kernel(fx, env, kernel);
}

static void *compile(fixture *fx, const setup *env, kernel_text text) {
  return compile_as(fx, env, text, "graft_contract_0a1b2c");
}

/* ------------------------------------------------------------------------ Running */

/* Integers on the device, and on the host what they ought to be. Both start as zeros. */
typedef struct numbers {
  buffer buffer;
  uint64_t *expected;
} numbers;

static numbers numbers_make(fixture *fx, const setup *env, size_t count) {
  const size_t size_bytes = (count + GUARD_ELEMENTS) * sizeof(uint64_t);
  const numbers made = {buffer_allocate(fx, env->stream.device, size_bytes),
                        fixture_heap(fx, size_bytes)};
  buffer_queue_write(fx, env->stream, made.buffer, fixture_heap(fx, size_bytes));
  return made;
}

static void numbers_expect(fixture *fx, const setup *env, numbers n) {
  const uint8_t *bytes = pattern_download(fx, env->stream, n.buffer);
  for (size_t i = 0; i < n.buffer.size_bytes / sizeof(uint64_t); i++) {
    uint64_t seen;
    memcpy(&seen, bytes + i * sizeof seen, sizeof seen);
    if (seen != n.expected[i])
      fixture_broken(fx, "element %zu of the result is %#" PRIx64 ", not %#" PRIx64, i, seen,
                     n.expected[i]);
  }
}

static uint64_t within_limit(const setup *env, uint64_t group_count) {
  const uint64_t most = env->target.most_groups;
  return most && most < group_count ? most : group_count;
}

/* `buffers` ends with NULL. */
static void launch(fixture *fx, const setup *env, void *kernel, const numbers *const *buffers,
                   const uint64_t *words, size_t word_count, uint64_t group_count) {
  void *handles[MAX_BUFFERS];
  uint64_t lent[MAX_WORDS];
  graft_launch request = {.struct_size = sizeof request,
                          .device = env->stream.device->impl,
                          .stream = env->stream.impl,
                          .kernel = kernel,
                          .name = "contract",
                          .handles = handles,
                          .words = memcpy(lent, words, word_count * sizeof *words),
                          .word_count = word_count,
                          .group_count = group_count};
  while (*buffers) handles[request.handle_count++] = (*buffers++)->buffer.handle;
  CALL(fx, programs, launch, &request);
  /* The arguments are valid only until the call returns. Clearing them exposes queued work that
   * kept a pointer. */
  explicit_bzero(lent, sizeof lent);
  explicit_bzero(handles, sizeof handles);
}

#define BUFFERS(...) ((const numbers *const[]){__VA_ARGS__, NULL})

static const kernel_text counting = {1, 1, "b0[item] += words.at[0] + item;"};

static void expect_counting(fixture *fx, const setup *env, void *kernel) {
  const uint64_t group_count = within_limit(env, 5), first = 7;
  const numbers out = numbers_make(fx, env, group_count * env->target.lanes);
  launch(fx, env, kernel, BUFFERS(&out), &first, 1, group_count);
  for (uint64_t i = 0; i < group_count * env->target.lanes; i++) out.expected[i] = first + i;
  numbers_expect(fx, env, out);
}

/* ------------------------------------------------------------------------ Clauses */

void clause_programs_launch(fixture *fx) {
  const setup env = start(fx);
  fixture_doing(fx, "a kernel in which each lane adds its number to an element");
  expect_counting(fx, &env, compile(fx, &env, counting));

  const uint32_t room = env.target.argument_bytes / 8;
  const int word_count = (int)(room < MAX_WORDS ? room : MAX_WORDS) - MAX_BUFFERS;
  fixture_doing(fx, "launches in a row with %d words, and one allocation as two buffers",
                word_count);
  const kernel_text text = {MAX_BUFFERS, word_count,
                            "if (item == 0) {\n"
                            "  for (int i = 0; i < (int)(sizeof words / 8); i++)\n"
                            "    b0[i] = b0[i] * 3 + words.at[i];\n"
                            "  b2[1] = b1[0] + b0[0];\n"
                            "}"};
  void *kernel = compile(fx, &env, text);
  const numbers out = numbers_make(fx, &env, (size_t)word_count), pair = numbers_make(fx, &env, 2);
  for (uint64_t round = 1; round <= 3; round++) {
    uint64_t words[MAX_WORDS];
    for (int i = 0; i < word_count; i++) {
      words[i] = UINT64_C(0x9E3779B97F4A7C15) * (round * MAX_WORDS + (uint64_t)i);
      out.expected[i] = out.expected[i] * 3 + words[i];
    }
    launch(fx, &env, kernel, BUFFERS(&out, &pair, &pair), words, (size_t)word_count, 1);
  }
  pair.expected[1] = out.expected[0];
  numbers_expect(fx, &env, out);
  numbers_expect(fx, &env, pair);
}

void clause_programs_most_groups(fixture *fx) {
  enum { PAST_16_BITS = 65537, STEP = 256 };
  const setup env = start(fx);
  const uint64_t group_count = within_limit(&env, PAST_16_BITS);
  fixture_doing(fx, "a launch of %" PRIu64 " groups, which marks every 256th from the last",
                group_count);
  const uint64_t words[] = {group_count * env.target.lanes - 1,
                            (uint64_t)STEP * env.target.lanes - 1,
                            (uint64_t)__builtin_ctzll((uint64_t)STEP * env.target.lanes)};
  const kernel_text text = {1, 3,
                            "const graft_uint64 back = words.at[0] - item;\n"
                            "if ((back & words.at[1]) == 0) b0[back >> words.at[2]] += 1;"};
  const uint64_t mark_count = (group_count + STEP - 1) / STEP;
  const numbers out = numbers_make(fx, &env, mark_count);
  launch(fx, &env, compile(fx, &env, text), BUFFERS(&out), words, GRAFT_COUNT_OF(words),
         group_count);
  for (uint64_t i = 0; i < mark_count; i++) out.expected[i] = 1;
  numbers_expect(fx, &env, out);
}

void clause_programs_lanes(fixture *fx) {
  const setup env = start(fx);
  if (env.target.lanes == 1) fixture_not_applicable(fx, "a group has one lane");
  fixture_doing(fx, "a kernel whose lanes exchange their numbers in shared memory");
  /* OpenCL wants a shared array outside all blocks, as Graft's own sources have it. */
  char body[512];
  snprintf(body, sizeof body,
           "}\n%s graft_uint64 all[GRAFT_LANES];\n"
           "{\nconst graft_uint64 lane = %s, start = (graft_uint64)%s * GRAFT_LANES;\n"
           "all[lane] = start + lane;\n"
           "BARRIER;\n"
           "const graft_uint64 mirrored = all[GRAFT_LANES - 1 - lane];\n"
           "BARRIER;\n"
           "all[lane] = mirrored + words.at[0];\n"
           "BARRIER;\n"
           "b0[start + lane] = all[GRAFT_LANES - 1 - lane];",
           env.target.dialect->shared, env.target.dialect->lane_index,
           env.target.dialect->group_index);
  expect_counting(fx, &env, compile(fx, &env, (kernel_text){1, 1, body}));
}

/* Each lane counts itself in the first element, and fails to change the second. */
static void expect_swaps(fixture *fx, const setup *env, int bits, const char *type) {
  fixture_doing(fx, "lanes that count themselves with compare_and_swap%d", bits);
  char body[512];
  snprintf(body, sizeof body,
           "GLOBAL %s *count = (GLOBAL %s *)b0, *other = (GLOBAL %s *)(b0 + 1);\n"
           "%s guess = SWAP%d(other, (%s)words.at[0], (%s)1), seen;\n"
           "while ((seen = SWAP%d(count, guess, guess + (%s)words.at[0])) != guess) guess = seen;",
           type, type, type, type, bits, type, type, bits, type);
  const uint64_t group_count = within_limit(env, 4), step = bits == 64 ? UINT64_C(3) << 32 : 3;
  const numbers out = numbers_make(fx, env, 2);
  launch(fx, env, compile(fx, env, (kernel_text){1, 1, body}), BUFFERS(&out), &step, 1,
         group_count);
  const uint64_t total = step * group_count * env->target.lanes;
  if (bits == 64)
    out.expected[0] = total;
  else
    memcpy(out.expected, &(uint32_t){(uint32_t)total}, sizeof(uint32_t));
  numbers_expect(fx, env, out);
}

void clause_programs_swaps(fixture *fx) {
  const setup env = start(fx);
  const graft_dialect *dialect = env.target.dialect;
  if (!*dialect->compare_and_swap32 && !*dialect->compare_and_swap64)
    fixture_not_applicable(fx, "the dialect has no compare and swap");
  if (*dialect->compare_and_swap32) expect_swaps(fx, &env, 32, "unsigned");
  if (*dialect->compare_and_swap64) expect_swaps(fx, &env, 64, "graft_uint64");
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
  const setup env = start(fx);
  char body[2048] = "";
  uint64_t words[2 * CASE_COUNT];
  for (size_t i = 0; i < CASE_COUNT; i++) {
    words[2 * i] = cases[i].x;
    words[2 * i + 1] = cases[i].y;
    snprintf(body + strlen(body), sizeof body - strlen(body),
             "if (item == 0) {\n"
             "  graft_float a, b;\n"
             "  a.bits = (unsigned)words.at[%zu];\n"
             "  b.bits = (unsigned)words.at[%zu];\n"
             "  const float x = a.value, y = b.value;\n"
             "  a.value = %s;\n"
             "  b0[%zu] = (graft_uint64)a.bits + 1;\n"
             "}\n",
             2 * i, 2 * i + 1, cases[i].expression, i);
  }
  fixture_doing(fx, "float32 arithmetic that a compiler must not simplify");
  const numbers out = numbers_make(fx, &env, CASE_COUNT);
  void *kernel = compile(fx, &env, (kernel_text){1, 2 * CASE_COUNT, body});
  launch(fx, &env, kernel, BUFFERS(&out), words, GRAFT_COUNT_OF(words), 1);
  memcpy(out.expected, pattern_download(fx, env.stream, out.buffer), out.buffer.size_bytes);
  for (size_t i = 0; i < CASE_COUNT; i++)
    if (out.expected[i] - 1 != cases[i].result) /* The kernel adds 1, to show that it wrote. */
      fixture_broken(fx, "`%s` of the bits %#x and %#x has the bits %#" PRIx64 ", not %#x",
                     cases[i].expression, cases[i].x, cases[i].y, out.expected[i] - 1,
                     cases[i].result);
}

void clause_programs_labels(fixture *fx) {
  const setup env = start(fx);
  NEED(fx, programs, build);
  static const char *const labels[] = {
      "graft_add_3fa2c1", "graft_add_3fa2c1",
      "graft_a_label_that_has_all_of_the_sixty_three_characters_3fa2c1"};
  for (size_t i = 0; i < GRAFT_COUNT_OF(labels); i++) {
    fixture_doing(fx, "kernel %zu, with the label %s", i, labels[i]);
    /* Labels need not be unique, so two different kernels get the same label. */
    void *kernel =
        compile_as(fx, &env, i ? counting : (kernel_text){1, 1, "b0[item] = 1;"}, labels[i]);
    if (i) expect_counting(fx, &env, kernel);
  }
}

void clause_programs_bad_source(fixture *fx) {
  const setup env = start(fx);
  fixture_doing(fx, "a source that uses a name which it does not declare");
  void *kernel = NULL;
  const kernel_text text = {1, 1, "b0[item] = never_declared;"};
  if (attempt_compile(fx, &env, text, "graft_bad_0a1b2c", &kernel) == GRAFT_CODE_OK)
    fixture_broken(fx, "%s succeeded", fx->breadcrumb->function);
  fixture_doing(fx, "a good source after a bad one");
  expect_counting(fx, &env, compile(fx, &env, counting));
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
  const setup env = start(fx);
  NEED(fx, programs, save);
  void *owner = env.stream.device->impl;
  const fixture_holding *mark = fx->holdings;
  if (ATTEMPT(fx, programs, save, owner, compile(fx, &env, counting), keep_code, code))
    fixture_not_applicable(fx, "programs.save gave no code");
  if (code->write_count != 1 || !code->bytes)
    fixture_broken(fx, "programs.save called `write` %d times, not once", code->write_count);
  fixture_unwind(fx, mark);

  fixture_doing(fx, "a kernel that was saved, released and loaded");
  void *kernel = NULL;
  if (ATTEMPT(fx, programs, load, owner, code->bytes, code->size_bytes, &kernel))
    fixture_not_applicable(fx, "programs.load did not take what was saved: %s", fx->failure);
  memset(code->bytes, 0, code->size_bytes); /* They were only lent. */
  expect_counting(fx, &env, hold_kernel(fx, &env, kernel));
}
