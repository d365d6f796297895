/* Clauses about the kernels of step 4, on sources that are written here in the target's dialect. */
#include <stdio.h>

#include "contract/clauses/clauses.h"
#include "contract/fixture/pattern.h"
#include "contract/fixture/target.h"

enum { MOST_BUFFERS = 3, MOST_WORDS = 512, SOURCE_BYTES = 8192, GUARD_ELEMENTS = 8 };

typedef struct fixture {
  stream stream;
  graft_target target;
} fixture;

/* Its body sees the buffers b0, b1, ... of 64-bit integers, `words`, `group`, `lane`, and `item`,
 * which numbers all lanes of the launch whatever GRAFT_LANES is. Macros spell the dialect. */
typedef struct kernel_text {
  int buffer_count, word_count;
  const char *body;
} kernel_text;

static fixture start(rig *r) {
  const stream s = stream_start(r, 0);
  return (fixture){s, target_describe(r, s.device)};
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

static const char *write_source(rig *r, const fixture *f, kernel_text text) {
  const graft_dialect *dialect = f->target.dialect;
  const size_t size_bytes = strlen(dialect->prelude) + SOURCE_BYTES;
  char *source = rig_heap(r, size_bytes);
  FILE *file = fmemopen(source, size_bytes, "w");
  if (!file) rig_broken(r, "the checker is out of memory");
  fprintf(file, "%s\ntypedef %s graft_int64;\ntypedef unsigned %s graft_uint64;\n",
          dialect->prelude, dialect->int64, dialect->int64);
  fprintf(file, "typedef struct { graft_uint64 at[%d]; } graft_words;\n", text.word_count);
  fprintf(file, "#ifndef GRAFT_LANES\n#define GRAFT_LANES %u\n#endif\n", f->target.lanes);
  fprintf(file, "#define GLOBAL %s\n#define BARRIER %s\n#define SWAP32 %s\n#define SWAP64 %s\n",
          dialect->global, dialect->barrier, dialect->compare_and_swap32,
          dialect->compare_and_swap64);
  fputs("typedef union { float value; unsigned bits; } graft_float;\n", file);
  write_entry(file, dialect, text.buffer_count);
  fprintf(file, "  const graft_uint64 lane = %s, item = group * GRAFT_LANES + lane;\n%s\n  }\n}\n",
          f->target.lanes > 1 ? dialect->lane_index : "0", text.body);
  fclose(file);
  return source;
}

static void release_kernel(rig *r, void *owner, void *kernel) {
  CALL_VOID(r, programs, release, owner, kernel);
}

static void *hold_kernel(rig *r, const fixture *f, void *kernel) {
  rig_hold(r, (rig_holding){
                  .release = release_kernel, .device = f->stream.device->impl, .object = kernel});
  return kernel;
}

static graft_code attempt_compile(rig *r, const fixture *f, kernel_text text, const char *label,
                                  void **out_kernel) {
  const graft_compilation request = {sizeof request, f->stream.device->impl,
                                     write_source(r, f, text), label};
  return r->tables.programs.build
             ? ATTEMPT(r, programs, build, &request, out_kernel)
             : ATTEMPT(r, programs, compile, request.device, request.source, out_kernel);
}

static void *compile_as(rig *r, const fixture *f, kernel_text text, const char *label) {
  void *kernel = NULL;
  rig_require(r, attempt_compile(r, f, text, label, &kernel));
  return hold_kernel(r, f, kernel);
}

static void *compile(rig *r, const fixture *f, kernel_text text) {
  return compile_as(r, f, text, "graft_contract_0a1b2c");
}

/* ------------------------------------------------------------------------ Running */

/* Integers on the device, and on the host what they ought to be. Both start as zeros. */
typedef struct numbers {
  buffer buffer;
  uint64_t *expected;
} numbers;

static numbers numbers_make(rig *r, const fixture *f, size_t count) {
  const size_t size_bytes = (count + GUARD_ELEMENTS) * sizeof(uint64_t);
  const numbers made = {buffer_allocate(r, f->stream.device, size_bytes), rig_heap(r, size_bytes)};
  buffer_queue_write(r, f->stream, made.buffer, rig_heap(r, size_bytes));
  return made;
}

static void numbers_expect(rig *r, const fixture *f, numbers n) {
  const uint8_t *bytes = pattern_download(r, f->stream, n.buffer);
  for (size_t i = 0; i < n.buffer.size_bytes / sizeof(uint64_t); i++) {
    uint64_t seen;
    memcpy(&seen, bytes + i * sizeof seen, sizeof seen);
    if (seen != n.expected[i])
      rig_broken(r, "element %zu of the result is %#" PRIx64 ", not %#" PRIx64, i, seen,
                 n.expected[i]);
  }
}

static uint64_t within_limit(const fixture *f, uint64_t group_count) {
  const uint64_t most = f->target.most_groups;
  return most && most < group_count ? most : group_count;
}

/* `buffers` ends with NULL. */
static void launch(rig *r, const fixture *f, void *kernel, const numbers *const *buffers,
                   const uint64_t *words, size_t word_count, uint64_t group_count) {
  void *handles[MOST_BUFFERS];
  uint64_t lent[MOST_WORDS];
  graft_launch request = {.struct_size = sizeof request,
                          .device = f->stream.device->impl,
                          .stream = f->stream.impl,
                          .kernel = kernel,
                          .name = "contract",
                          .handles = handles,
                          .words = memcpy(lent, words, word_count * sizeof *words),
                          .word_count = word_count,
                          .group_count = group_count};
  while (*buffers) handles[request.handle_count++] = (*buffers++)->buffer.handle;
  CALL(r, programs, launch, &request);
  /* The arguments are gone once the call returns, so queued work that kept a pointer must show. */
  explicit_bzero(lent, sizeof lent);
  explicit_bzero(handles, sizeof handles);
}

#define BUFFERS(...) ((const numbers *const[]){__VA_ARGS__, NULL})

static const kernel_text counting = {1, 1, "b0[item] += words.at[0] + item;"};

static void expect_counting(rig *r, const fixture *f, void *kernel) {
  const uint64_t group_count = within_limit(f, 5), first = 7;
  const numbers out = numbers_make(r, f, group_count * f->target.lanes);
  launch(r, f, kernel, BUFFERS(&out), &first, 1, group_count);
  for (uint64_t i = 0; i < group_count * f->target.lanes; i++) out.expected[i] = first + i;
  numbers_expect(r, f, out);
}

/* ------------------------------------------------------------------------ Clauses */

void clause_programs_launch(rig *r) {
  const fixture f = start(r);
  rig_doing(r, "a kernel in which each lane adds its number to an element");
  expect_counting(r, &f, compile(r, &f, counting));

  const uint32_t room = f.target.argument_bytes / 8;
  const int word_count = (int)(room < MOST_WORDS ? room : MOST_WORDS) - MOST_BUFFERS;
  rig_doing(r, "launches in a row with %d words, and one allocation as two buffers", word_count);
  const kernel_text text = {MOST_BUFFERS, word_count,
                            "if (item == 0) {\n"
                            "  for (int i = 0; i < (int)(sizeof words / 8); i++)\n"
                            "    b0[i] = b0[i] * 3 + words.at[i];\n"
                            "  b2[1] = b1[0] + b0[0];\n"
                            "}"};
  void *kernel = compile(r, &f, text);
  const numbers out = numbers_make(r, &f, (size_t)word_count), pair = numbers_make(r, &f, 2);
  for (uint64_t round = 1; round <= 3; round++) {
    uint64_t words[MOST_WORDS];
    for (int i = 0; i < word_count; i++) {
      words[i] = UINT64_C(0x9E3779B97F4A7C15) * (round * MOST_WORDS + (uint64_t)i);
      out.expected[i] = out.expected[i] * 3 + words[i];
    }
    launch(r, &f, kernel, BUFFERS(&out, &pair, &pair), words, (size_t)word_count, 1);
  }
  pair.expected[1] = out.expected[0];
  numbers_expect(r, &f, out);
  numbers_expect(r, &f, pair);
}

void clause_programs_most_groups(rig *r) {
  enum { PAST_16_BITS = 65537, STEP = 256 };
  const fixture f = start(r);
  const uint64_t group_count = within_limit(&f, PAST_16_BITS);
  rig_doing(r, "a launch of %" PRIu64 " groups, which marks every 256th from the last",
            group_count);
  const uint64_t words[] = {group_count * f.target.lanes - 1, (uint64_t)STEP * f.target.lanes - 1,
                            (uint64_t)__builtin_ctzll((uint64_t)STEP * f.target.lanes)};
  const kernel_text text = {1, 3,
                            "const graft_uint64 back = words.at[0] - item;\n"
                            "if ((back & words.at[1]) == 0) b0[back >> words.at[2]] += 1;"};
  const uint64_t mark_count = (group_count + STEP - 1) / STEP;
  const numbers out = numbers_make(r, &f, mark_count);
  launch(r, &f, compile(r, &f, text), BUFFERS(&out), words, GRAFT_COUNT_OF(words), group_count);
  for (uint64_t i = 0; i < mark_count; i++) out.expected[i] = 1;
  numbers_expect(r, &f, out);
}

void clause_programs_lanes(rig *r) {
  const fixture f = start(r);
  if (f.target.lanes == 1) rig_not_applicable(r, "a group has one lane");
  rig_doing(r, "a kernel whose lanes exchange their numbers in shared memory");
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
           f.target.dialect->shared, f.target.dialect->lane_index, f.target.dialect->group_index);
  expect_counting(r, &f, compile(r, &f, (kernel_text){1, 1, body}));
}

/* Each lane counts itself in the first element, and fails to change the second. */
static void expect_swaps(rig *r, const fixture *f, int bits, const char *type) {
  rig_doing(r, "lanes that count themselves with compare_and_swap%d", bits);
  char body[512];
  snprintf(body, sizeof body,
           "GLOBAL %s *count = (GLOBAL %s *)b0, *other = (GLOBAL %s *)(b0 + 1);\n"
           "%s guess = SWAP%d(other, (%s)words.at[0], (%s)1), seen;\n"
           "while ((seen = SWAP%d(count, guess, guess + (%s)words.at[0])) != guess) guess = seen;",
           type, type, type, type, bits, type, type, bits, type);
  const uint64_t group_count = within_limit(f, 4), step = bits == 64 ? UINT64_C(3) << 32 : 3;
  const numbers out = numbers_make(r, f, 2);
  launch(r, f, compile(r, f, (kernel_text){1, 1, body}), BUFFERS(&out), &step, 1, group_count);
  const uint64_t total = step * group_count * f->target.lanes;
  if (bits == 64)
    out.expected[0] = total;
  else
    memcpy(out.expected, &(uint32_t){(uint32_t)total}, sizeof(uint32_t));
  numbers_expect(r, f, out);
}

void clause_programs_swaps(rig *r) {
  const fixture f = start(r);
  const graft_dialect *dialect = f.target.dialect;
  if (!*dialect->compare_and_swap32 && !*dialect->compare_and_swap64)
    rig_not_applicable(r, "the dialect has no compare and swap");
  if (*dialect->compare_and_swap32) expect_swaps(r, &f, 32, "unsigned");
  if (*dialect->compare_and_swap64) expect_swaps(r, &f, 64, "graft_uint64");
}

void clause_programs_arithmetic(rig *r) {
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
  const fixture f = start(r);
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
  rig_doing(r, "float32 arithmetic that a compiler must not simplify");
  const numbers out = numbers_make(r, &f, CASE_COUNT);
  void *kernel = compile(r, &f, (kernel_text){1, 2 * CASE_COUNT, body});
  launch(r, &f, kernel, BUFFERS(&out), words, GRAFT_COUNT_OF(words), 1);
  memcpy(out.expected, pattern_download(r, f.stream, out.buffer), out.buffer.size_bytes);
  for (size_t i = 0; i < CASE_COUNT; i++)
    if (out.expected[i] - 1 != cases[i].result) /* Less the 1 that tells that it was written. */
      rig_broken(r, "`%s` of the bits %#x and %#x has the bits %#" PRIx64 ", not %#x",
                 cases[i].expression, cases[i].x, cases[i].y, out.expected[i] - 1, cases[i].result);
}

void clause_programs_labels(rig *r) {
  const fixture f = start(r);
  NEED(r, programs, build);
  static const char *const labels[] = {
      "graft_add_3fa2c1", "graft_add_3fa2c1",
      "graft_a_label_that_has_all_of_the_sixty_three_characters_3fa2c1"};
  for (size_t i = 0; i < GRAFT_COUNT_OF(labels); i++) {
    rig_doing(r, "kernel %zu, with the label %s", i, labels[i]);
    /* Labels need not be unique, so the first is another kernel than the second. */
    void *kernel =
        compile_as(r, &f, i ? counting : (kernel_text){1, 1, "b0[item] = 1;"}, labels[i]);
    if (i) expect_counting(r, &f, kernel);
  }
}

void clause_programs_bad_source(rig *r) {
  const fixture f = start(r);
  rig_doing(r, "a source that uses a name which it does not declare");
  void *kernel = NULL;
  const kernel_text text = {1, 1, "b0[item] = never_declared;"};
  if (attempt_compile(r, &f, text, "graft_bad_0a1b2c", &kernel) == GRAFT_CODE_OK)
    rig_broken(r, "%s succeeded", r->trail->function);
  rig_doing(r, "a good source after a bad one");
  expect_counting(r, &f, compile(r, &f, counting));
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

static void release_code(rig *r, void *owner, void *code) { free(((saved_code *)code)->bytes); }

void clause_programs_save(rig *r) {
  saved_code *code = rig_heap(r, sizeof *code);
  rig_hold(r, (rig_holding){.release = release_code, .object = code});
  const fixture f = start(r);
  NEED(r, programs, save);
  void *owner = f.stream.device->impl;
  const rig_holding *mark = r->holdings;
  if (ATTEMPT(r, programs, save, owner, compile(r, &f, counting), keep_code, code))
    rig_not_applicable(r, "programs.save gave no code");
  if (code->write_count != 1 || !code->bytes)
    rig_broken(r, "programs.save called `write` %d times, not once", code->write_count);
  rig_unwind(r, mark);

  rig_doing(r, "a kernel that was saved, released and loaded");
  void *kernel = NULL;
  if (ATTEMPT(r, programs, load, owner, code->bytes, code->size_bytes, &kernel))
    rig_not_applicable(r, "programs.load did not take what was saved: %s", r->failure);
  memset(code->bytes, 0, code->size_bytes); /* They were only lent. */
  expect_counting(r, &f, hold_kernel(r, &f, kernel));
}
