/* Seeded random programs give the same results in the interpreter, before and after each pass,
 * and in generated kernels under both schedules. docs/internals/interpreter.md says how to run
 * more, and how to read a failure.
 *
 * Usage: [RANDOM_LACKS_INT64=1] random_test [first seed] [count] [recipe] */
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "compiler/exec/compiler.h"
#include "compiler/exec/executable.h"
#include "compiler/passes/pass.h"
#include "runtime/base/settings.h"
#include "runtime/device/state.h"
#include "tests/compiler/random/generator.h"
#include "tests/compiler/random/simulator.h"
#include "tests/runtime/support/fixture.h"

/* Each build takes other seeds. There are no threads here for TSan to watch. */
#if defined(__SANITIZE_THREAD__)
enum { FIRST_SEED = 2000, SEED_COUNT = 6 };
#elif defined(__SANITIZE_ADDRESS__)
enum { FIRST_SEED = 1000, SEED_COUNT = 40 };
#else
enum { FIRST_SEED = 0, SEED_COUNT = 240 };
#endif

enum { BATCH_SEEDS = 120, BATCHED_RUNS = 3 };

/* One seed's program on one device. */
typedef struct trial {
  uint64_t seed;
  int32_t device_index;
  generator generator;
  graft_executable *executable;
  char *expected[GENERATOR_MAX_BUFFERS];
  bool fails_check;
  bool is_batched; /* It runs several times in one launch, as the ops of an optimizer do. */
} trial;

static graft_backend *backend;
static const char *family;
static FILE *log_file;
static bool lacks_int64;

/* ------------------------------------------------------------------------ Failures */

static char context[256];

static void name_context(const trial *t) {
  snprintf(context, sizeof context,
           "on the simulated %s. To see it: GRAFT_PRINT_PROGRAMS=1 %srandom_test %" PRIu64
           " 1 %s\n",
           simulator_device_name(t->device_index), lacks_int64 ? "RANDOM_LACKS_INT64=1 " : "",
           t->seed, family ? family : "");
}

static void report_context(int signal_number) {
  if (write(STDERR_FILENO, context, strlen(context)) < 0) _exit(1);
}

static void catch_failures(void) {
  static const int signals[] = {SIGABRT, SIGSEGV, SIGILL, SIGTRAP, SIGFPE, SIGBUS};
  const struct sigaction action = {.sa_handler = report_context, .sa_flags = (int)SA_RESETHAND};
  for (size_t i = 0; i < GRAFT_COUNT_OF(signals); i++) sigaction(signals[i], &action, NULL);
}

/* ------------------------------------------------------------------------ Trials */

/* False if the pass has nothing to do. */
static bool try_pass(trial *t, graft_program *program, const char *name,
                     graft_status (*pass)(graft_rewrite *rewrite)) {
  graft_program next = *program;
  next.first = next.last = NULL;
  next.node_count = 0;
  graft_rewrite rewrite = {
      .from = program,
      .is_used = graft_program_find_used(program),
      .implementers = &(graft_implementers){.context = NULL},
      .to = &next,
      .values = graft_program_take(program, (size_t)program->node_count, sizeof(graft_expr)),
  };
  EXPECT_OK(pass(&rewrite));
  if (next.failure) fprintf(stderr, "%s: %s\n", name, next.failure);
  GRAFT_EXPECT(!next.failure);
  if (!next.first) return false;
  *program = next;
  fprintf(log_file, "/* With no templates, after %s */\n", name);
  graft_program_print(program, log_file);

  char *found[GENERATOR_MAX_BUFFERS];
  GRAFT_EXPECT(generator_interpret(&t->generator, program, found) == t->fails_check);
  for (int32_t i = 0; i < t->generator.buffer_count; i++)
    generator_expect_contents(&t->generator, i, found[i], t->expected[i], name);
  return true;
}

/* With no kernel templates, so that each op's expansion is tried too. */
static void try_passes(trial *t) {
  graft_program program = t->generator.program;
  program.capabilities.has_claims = false;
  do try_pass(t, &program, "share", graft_pass_share);
  while (try_pass(t, &program, "select", graft_pass_select) &&
         try_pass(t, &program, "expand", graft_pass_expand));
  try_pass(t, &program, "complex", graft_pass_complex);
  try_pass(t, &program, "epilogues", graft_pass_epilogues);
}

static graft_device *device_of(const trial *t) {
  graft_device *device;
  EXPECT_OK(graft_device_get(backend, t->device_index, &device));
  return device;
}

static bool is_batchable(const graft_program *program) {
  for (const graft_node *node = program->first; node; node = node->next)
    if (graft_primitive_is_high_level(node->primitive) ||
        node->primitive == GRAFT_PRIMITIVE_check || node->primitive == GRAFT_PRIMITIVE_loop)
      return false;
  return true;
}

static void prepare(trial *t) {
  name_context(t);
  graft_device *device = device_of(t);
  graft_program *program = &t->generator.program;
  generator_make(&t->generator, t->seed, family, graft_compiler_capabilities(device->compiler));
  fprintf(log_file, "/* Seed %" PRIu64 " on the simulated %s */\n", t->seed,
          simulator_device_name(t->device_index));
  graft_program_print(program, log_file);
  t->fails_check = generator_interpret(&t->generator, program, t->expected);
  if (t->device_index < SIMULATOR_VARIANTS && !lacks_int64) try_passes(t);

  const bool fuses = t->seed % 16 != 15;
  t->is_batched = t->seed % 16 == 7 && program->buffer_count < 8 && is_batchable(program);
  if (t->is_batched)
    EXPECT_OK(graft_executable_create_batched(device, program, log_file, &t->executable));
  else
    EXPECT_OK(graft_executable_create(device, program, fuses, log_file, &t->executable));
  EXPECT_OK(graft_executables_build(device, &t->executable, 1));
}

/* The memory of one run. */
typedef struct placement {
  graft_view views[GENERATOR_MAX_BUFFERS];
  const graft_tensor *tensors[GENERATOR_MAX_BUFFERS];
} placement;

static graft_run place(const trial *t, placement *out) {
  const generator *g = &t->generator;
  graft_stream *stream;
  EXPECT_OK(graft_stream_get(device_of(t), 0, &stream));
  for (int32_t i = 0; i < g->buffer_count; i++) {
    const generated_buffer *given = &g->buffers[i];
    graft_view *view = &out->views[i];
    graft_buffer *buffer;
    EXPECT_OK(graft_buffer_allocate(stream, generated_size_bytes(given), &buffer));
    *view = (graft_view){.stream = stream};
    graft_view_place(view, buffer, (uint64_t)given->start * graft_dtype_size_bytes(given->dtype));
    memcpy(view->tensor.handle, given->contents, generated_size_bytes(given));
    out->tensors[i] = &view->tensor;
  }
  return (graft_run){
      .stream = stream,
      .name = "a random program",
      .tensors = out->tensors,
      .seed = g->interpreter.seed,
      .offset = g->interpreter.offset,
      .settings = graft_settings_get(g->program.is_deterministic, GRAFT_PRECISION_HIGHEST),
  };
}

static void run(trial *t) {
  name_context(t);
  const size_t count = t->is_batched ? BATCHED_RUNS : 1;
  placement placements[BATCHED_RUNS];
  graft_executable *executables[BATCHED_RUNS];
  graft_run runs[BATCHED_RUNS];
  for (size_t i = 0; i < count; i++) {
    executables[i] = t->executable;
    runs[i] = place(t, &placements[i]);
  }
  graft_status status = t->is_batched ? graft_executables_run_batched(executables, runs, count)
                                      : graft_executable_run(t->executable, runs);
  if (t->fails_check)
    EXPECT_STATUS(status, GRAFT_CODE_INVALID, "a random check");
  else
    EXPECT_OK(status);
  for (size_t i = 0; i < count; i++)
    for (int32_t index = 0; index < t->generator.buffer_count; index++) {
      const graft_view *view = &placements[i].views[index];
      generator_expect_contents(&t->generator, index, view->tensor.handle, t->expected[index],
                                "the kernels");
      graft_buffer_release(view->buffer);
    }
  graft_executable_release(t->executable);
  generator_release(&t->generator);
}

/* Each seed goes to one device of each schedule. All are prepared before the first runs, so that a
 * device compiles their kernels at once. */
static void try_seeds(uint64_t first, size_t count) {
  trial *trials = calloc(2 * count, sizeof *trials);
  GRAFT_EXPECT(trials);
  for (size_t i = 0; i < 2 * count; i++) {
    trials[i].seed = first + i / 2;
    trials[i].device_index =
        (int32_t)(i % 2 * SIMULATOR_VARIANTS + trials[i].seed % SIMULATOR_VARIANTS);
    prepare(&trials[i]);
  }
  for (size_t i = 0; i < 2 * count; i++) run(&trials[i]);
  free(trials);
}

static void start_backend(bool without_int64) {
  lacks_int64 = without_int64;
  const char *options = lacks_int64 ? "lacks_int64=1" : "";
  EXPECT_OK(graft_backend_create(simulator_entry, options, graft_programs_hooks(), &backend));
}

static void try_without_int64(void) {
  start_backend(true);
  family = NULL;
  try_seeds(0, 24);
  family = "long_integers";
  try_seeds(0, 3);
  family = "wide_rows";
  try_seeds(0, 6);
  graft_backend_release(backend);
}

/* So that a change of the heuristics cannot leave a kind of kernel untried. */
static void expect_every_kind_of_kernel(const char *log) {
  static const char *const kinds[] = {
      "schedule along",  "schedule tiled",   "schedule across",
      "schedule lanes",  "schedule ordered", "vector for",
      "scalar for",      "compare_and_swap", "barrier",
      "first_group",     "private cache",    "schedule transposed",
      "adjacent_rows",   "chunk=4\n",        "interleaved",
      "graft_exchange",  "atomic_add",       "graft_quotient",
      "words.at[run",    "fragments=",       "graft_wide_quotient",
      "pair_atomic_add", "graft_pair_div(",  "pair_div_signed",
  };
  for (size_t i = 0; i < GRAFT_COUNT_OF(kinds); i++) {
    snprintf(context, sizeof context, "no kernel had '%s'\n", kinds[i]);
    GRAFT_EXPECT(strstr(log, kinds[i]));
  }
}

int main(int argc, char **argv) {
  const uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : FIRST_SEED;
  const uint64_t count = argc > 2 ? strtoull(argv[2], NULL, 10) : SEED_COUNT;
  family = argc > 3 ? argv[3] : NULL;
  const bool is_usual_run = argc == 1 && FIRST_SEED == 0;

  char *log = NULL;
  size_t log_bytes;
  if (is_usual_run)
    log_file = open_memstream(&log, &log_bytes);
  else
    log_file = getenv("GRAFT_PRINT_PROGRAMS") ? stderr : fopen("/dev/null", "w");
  GRAFT_EXPECT(log_file);
  catch_failures();

  start_backend(getenv("RANDOM_LACKS_INT64"));
  for (uint64_t done = 0; done < count; done += BATCH_SEEDS)
    try_seeds(first + done, count - done < BATCH_SEEDS ? count - done : BATCH_SEEDS);
  if (is_usual_run) {
    family = "wide_rows";
    try_seeds(0, 24);
    family = "complex_numbers";
    try_seeds(0, 10);
    family = "fft";
    try_seeds(0, 18);
    family = "loop";
    try_seeds(0, 6);
    family = "matrices";
    try_seeds(0, 6);
  }
  graft_backend_release(backend);
  if (is_usual_run) try_without_int64();

  GRAFT_EXPECT(!fclose(log_file));
  if (is_usual_run) expect_every_kind_of_kernel(log);
  free(log);
  return 0;
}
