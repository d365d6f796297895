/* Seeded random programs give the same results, by the interpreter, with any of their sizes padded
 * and any of their strides as words. The slack of each storage holds NaNs.
 *
 * Usage: bucketing_test [first seed] [count] [recipe] */
#include "compiler/buckets/bucketing.h"

#include <inttypes.h>
#include <math.h>

#include "compiler/exec/compiler.h"
#include "compiler/exec/executable.h"
#include "compiler/exec/placement.h"
#include "compiler/ir/listing.h"
#include "compiler/ir/loop.h"
#include "compiler/passes/passes.h"
#include "runtime/base/settings.h"
#include "runtime/device/state.h"
#include "runtime/memory/size_classes.h"
#include "tests/compiler/random/generator.h"
#include "tests/compiler/random/guarded.h"
#include "tests/runtime/support/fixture.h"

#if defined(__SANITIZE_THREAD__)
enum { FIRST_SEED = 2000, SEED_COUNT = 3 };
#elif defined(__SANITIZE_ADDRESS__)
enum { FIRST_SEED = 1000, SEED_COUNT = 15 };
#else
enum { FIRST_SEED = 0, SEED_COUNT = 100 };
#endif

/* Of all a program's instructions together. Larger ones take long, and show nothing more. */
enum { MAX_ELEMENTS = 150000 };

static graft_stream *stream; /* Of the plugin `interpreting`. */
static uint64_t padded_count;
static graft_listing with_whole_ops;

typedef struct trial {
  generator generator;
  graft_export program;
  graft_view views[GENERATOR_MAX_BUFFERS + 1]; /* With the assert flag. */
} trial;

/* What the recipes seldom make: views that just do or do not step over the end of a row, in either
 * direction, and a sort of NaNs and infinities. */
static void add_edges(generator *g) {
  graft_program *program = &g->program;
  const graft_shape shape = {3, {3, 5, 3}};
  scalar keys[3 * 5 * 3];
  for (size_t i = 0; i < GRAFT_COUNT_OF(keys); i++)
    keys[i] =
        scalar_of_real(GRAFT_DTYPE_FLOAT32, DRAW_FROM(g, double, NAN, INFINITY, -INFINITY, 1));
  graft_expr input = input_of(g, GRAFT_DTYPE_FLOAT32, &shape, keys);
  add_output(g, graft_build_argsort(program, input, 1, one_in(g, 2)), (tolerance){0, 0});

  /* In row-major order, the padding of a row would be the same as the start of the next. */
  graft_expr positions = graft_program_add(program, &(graft_node){.primitive = GRAFT_PRIMITIVE_iota,
                                                                  .dtype = GRAFT_DTYPE_INT64,
                                                                  .shape = shape,
                                                                  .layout.strides = {1, 10, 100}});
  graft_node view = {.primitive = GRAFT_PRIMITIVE_view,
                     .dtype = positions->dtype,
                     .shape = {2, {2, 3}},
                     .operand_count = 1,
                     .operands = &positions};
  for (int i = 0; i < 4; i++) {
    view.layout.offset = 17 + draw(g, 11);
    view.layout.strides[0] = DRAW_FROM(g, int64_t, -15, -3, 1, 3, 4, 15);
    view.layout.strides[1] = DRAW_FROM(g, int64_t, -1, 0, 1);
    add_output(g, graft_program_add(program, &view), (tolerance){0, 0});
  }
}

/* False if the program is not one to try. */
static bool export_program(trial *t, char **out_expected, bool *out_fails_check) {
  generator *g = &t->generator;
  graft_program program = g->program;
  const graft_implementers none = {0};
  EXPECT_OK(graft_passes_run(&program, &none, NULL));
  if (graft_program_has_loops(&program)) return false;
  const graft_status status = graft_passes_prepare_translation(&program, NULL);
  if (status == GRAFT_DECLINED && program.capabilities.lacks_int64) return false;
  EXPECT_OK(status);
  EXPECT_OK(graft_export_make(&program, &g->arena, &t->program));
  int64_t element_count = 0;
  for (const graft_node *node = program.first; node; node = node->next)
    element_count += graft_shape_count(&node->shape);
  if (element_count > MAX_ELEMENTS) return false;
  *out_fails_check = generator_interpret(g, &g->program, out_expected);
  return true;
}

/* Equal sizes vary together, so that what has to match still does. */
static graft_variation *draw_variations(trial *t) {
  generator *g = &t->generator;
  const graft_export *program = &t->program;
  graft_variation *all = GRAFT_ARENA_NEW(&g->arena, graft_variation, program->instruction_count);
  GRAFT_EXPECT(all);
  const int32_t residues = one_in(g, 3) ? INT32_MAX : draw(g, INT32_MAX);
  const int32_t odds = DRAW_FROM(g, int32_t, 2, 6, 1000);
  for (int32_t number = 0; number < program->instruction_count; number++) {
    const graft_instruction *each = &program->instructions[number];
    graft_variation *own = memset(&all[number], 0, sizeof *own);
    for (int32_t d = 0; d < each->rank; d++) {
      if (each->sizes[d] < 2) continue;
      own->sizes |= (graft_dims)(residues >> each->sizes[d] % 31 & 1) << d;
      if (each->strides && each->strides[d] && one_in(g, odds)) own->strides |= 1U << d;
    }
    own->offset = each->strides && one_in(g, odds);
    own->bits = !strcmp(each->primitive, "constant") && graft_dtype_is_integer(each->dtype) &&
                one_in(g, odds);
  }
  return all;
}

static void place_buffers(trial *t) {
  const generator *g = &t->generator;
  for (int32_t i = 0; i < t->program.buffer_count; i++) {
    const generated_buffer *given = i < g->buffer_count ? &g->buffers[i] : NULL;
    const uint64_t size_bytes = given ? generated_size_bytes(given) : sizeof(uint64_t);
    t->views[i] = (graft_view){.stream = stream};
    graft_view_place(&t->views[i], fixture_allocate(stream, size_bytes),
                     given ? (uint64_t)given->start * graft_dtype_size_bytes(given->dtype) : 0);
    if (given) memcpy(t->views[i].tensor.handle, given->contents, size_bytes);
  }
}

static int64_t count_of(const graft_instruction *instruction) {
  int64_t count = 1;
  for (int32_t d = 0; d < instruction->rank; d++) count *= instruction->sizes[d];
  return count;
}

/* The interpreter would not notice these faults, but a graph compiler does. */
static void expect_legal(const graft_bound_program *program, const graft_instruction *each) {
  const graft_instruction *all = program->instructions;
  const bool is_view = !strcmp(each->primitive, "view");
  if (is_view || each->storage >= 0) {
    int64_t lowest = each->offset, highest = lowest;
    for (int32_t d = 0; d < each->rank; d++)
      *(each->strides[d] < 0 ? &lowest : &highest) += (each->sizes[d] - 1) * each->strides[d];
    const int64_t count = is_view ? count_of(&all[*each->operands])
                                  : (int64_t)(program->storages[each->storage].size_bytes /
                                              graft_dtype_size_bytes(each->dtype));
    GRAFT_EXPECT(lowest >= 0 && highest < count);
  }
  const bool is_select = !strcmp(each->primitive, "select");
  if (!is_select && strcmp(each->primitive, "add") != 0 && strcmp(each->primitive, "output") != 0)
    return;
  for (int32_t i = is_select; i < each->operand_count; i++) {
    const graft_instruction *operand = &all[each->operands[i]];
    GRAFT_EXPECT(operand->rank == each->rank && operand->dtype == each->dtype);
    for (int32_t d = 0; d < each->rank; d++)
      GRAFT_EXPECT(operand->sizes[d] == 1 || operand->sizes[d] == each->sizes[d]);
  }
}

static void write_source(void *file, const void *bytes, size_t size_bytes) {
  fwrite(bytes, 1, size_bytes, file);
}

static void launch(trial *t, const graft_bound_program *bound, const graft_placement *placement) {
  const graft_program_ops *plugin = &stream->device->backend->tables.programs;
  char *source;
  size_t size_bytes;
  FILE *file = open_memstream(&source, &size_bytes);
  GRAFT_EXPECT(file);
  EXPECT_OK(
      plugin->translate(&(graft_translation){.instructions = bound->instructions,
                                             .instruction_count = (size_t)bound->instruction_count,
                                             .storages = bound->storages,
                                             .storage_count = bound->storage_count,
                                             .write = write_source,
                                             .file = file,
                                             .attributes = bound->attributes}));
  GRAFT_EXPECT(!fclose(file));

  const size_t word_count = bound->word_count + bound->added_word_count;
  uint64_t *words = GRAFT_ARENA_NEW(&t->generator.arena, uint64_t, word_count);
  GRAFT_EXPECT(words);
  for (size_t i = 0; i < word_count; i++)
    words[i] =
        i < bound->word_count ? placement->words[i] : bound->added_words[i - bound->word_count];
  EXPECT_OK(plugin->launch(&(graft_launch){.kernel = source,
                                           .words = words,
                                           .word_count = word_count,
                                           .storages = placement->storages,
                                           .storage_count = placement->storage_count}));
  free(source);
}

/* Nothing of a storage that is replaced may survive, nor may anything get into its slack. */
static void expect_clean_slack(const graft_bound_program *bound, const graft_placement *placement) {
  for (size_t i = 0; i < bound->storage_count; i++) {
    const unsigned char *bytes = placement->storages[i].handle;
    const bool is_replaced = bound->storages[i].access & GRAFT_ACCESS_REPLACE;
    for (uint64_t at = bound->used_bytes[i]; at < bound->storages[i].size_bytes; at++)
      GRAFT_EXPECT(!bytes[at] || (!is_replaced && bytes[at] >= 0x7F));
  }
}

/* False if a whole op cannot be padded along those sizes. */
static bool run_padded(trial *t) {
  generator *g = &t->generator;
  const graft_view *views[GRAFT_COUNT_OF(t->views)];
  for (int32_t i = 0; i < t->program.buffer_count; i++) views[i] = &t->views[i];
  const graft_run run = {.seed = g->interpreter.seed, .offset = g->interpreter.offset};
  const graft_variation *variations = one_in(g, 10) ? NULL : draw_variations(t);
  graft_placement placement;
  graft_bound_program bound;
  EXPECT_OK(graft_placement_make(&t->program, &run, views, variations, &g->arena, &placement));
  EXPECT_OK(graft_placement_bind(&placement, &t->program, &g->arena, &bound));
  const graft_capabilities *capabilities = &g->program.capabilities;
  graft_status status = graft_bucket_program(&bound, variations, capabilities, &g->arena);
  if (status == GRAFT_DECLINED && variations && capabilities->listing == &with_whole_ops)
    return false;
  EXPECT_OK(status);
  for (int32_t i = 0; i < bound.instruction_count; i++) {
    expect_legal(&bound, &bound.instructions[i]);
    GRAFT_EXPECT(!g->program.capabilities.lacks_int64 ||
                 bound.instructions[i].dtype != GRAFT_DTYPE_INT64);
  }
  padded_count += bound.added_word_count > 0;
  launch(t, &bound, &placement);
  expect_clean_slack(&bound, &placement);
  return true;
}

static void try_seed(uint64_t seed, const char *family) {
  trial *t = calloc(1, sizeof *t);
  GRAFT_EXPECT(t);
  generator *g = &t->generator;
  graft_capabilities capabilities = graft_compiler_capabilities(stream->device->compiler);
  capabilities.lacks_int64 = seed % 4 == 3;
  if (seed % 3 == 1) capabilities.listing = &with_whole_ops;
  generator_make(g, seed, family, capabilities);
  if (g->buffer_count + 6 <= GENERATOR_MAX_BUFFERS) add_edges(g);
  char *expected[GENERATOR_MAX_BUFFERS], context[64];
  bool fails_check;
  if (export_program(t, expected, &fails_check)) {
    snprintf(context, sizeof context, "bucketing_test %" PRIu64 " 1 %s", seed,
             family ? family : "");
    place_buffers(t);
    const bool has_run = run_padded(t);
    for (int32_t i = 0; i < t->program.buffer_count; i++) {
      const void *found = t->views[i].tensor.handle;
      if (has_run && i < g->buffer_count)
        generator_expect_contents(g, i, found, expected[i], context);
      else if (has_run)
        GRAFT_EXPECT((*(const uint32_t *)found != UINT32_MAX) == fails_check);
      graft_buffer_release(t->views[i].buffer);
    }
  }
  free(t->program.messages.texts);
  generator_release(g);
  free(t);
}

int main(int argc, char **argv) {
  const uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : FIRST_SEED;
  const uint64_t count = argc > 2 ? strtoull(argv[2], NULL, 10) : SEED_COUNT;
  graft_backend *backend;
  graft_device *device;
  EXPECT_OK(graft_backend_create(graft_plugin_entry, "", graft_programs_hooks(), &backend));
  EXPECT_OK(graft_device_get(backend, 0, &device));
  EXPECT_OK(graft_stream_get(device, 0, &stream));
  for (uint64_t size_bytes = 1; size_bytes < MIB; size_bytes *= 2)
    graft_size_classes_round_near(graft_allocator_size_classes(device), size_bytes);

  with_whole_ops = *graft_compiler_capabilities(device->compiler).listing;
  static const char *const whole_ops[] = {
      "conv", "conv_input_gradient", "conv_weight_gradient", "reduce_window", "pad", "scan", "sort",
      "topk"};
  for (size_t i = 0; i < GRAFT_COUNT_OF(whole_ops); i++)
    with_whole_ops.dtypes[graft_primitive_find(whole_ops[i])] =
        GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT32) |
        GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64);

  for (uint64_t seed = first; seed < first + count; seed++)
    try_seed(seed, argc > 3 ? argv[3] : NULL);
  printf("%" PRIu64 " programs were padded\n", padded_count);
  GRAFT_EXPECT(argc > 1 || padded_count >= count / 3);
  graft_backend_release(backend);
  return 0;
}
