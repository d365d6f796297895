/* Which runs are padded, and what that saves, on a plugin that translates and interprets. */
#include <math.h>

#include "compiler/exec/compiler.h"
#include "compiler/exec/executable.h"
#include "compiler/ir/build.h"
#include "runtime/base/settings.h"
#include "runtime/device/state.h"
#include "runtime/memory/size_classes.h"
#include "tests/runtime/support/fixture.h"

/* ------------------------------------------------------------------------ The plugin
 * It is `interpreting`, with two devices, and with the storages' lengths in its sources. */

static const graft_plugin *interpreting;
static bool declines_gathers;
static bool is_dry;            /* Nothing is computed, which spares a test of many runs the time. */
static size_t last_word_count; /* An exact program of these tests has no words. */

static graft_status translate(const graft_translation *program) {
  for (size_t i = 0; declines_gathers && i < program->instruction_count; i++)
    if (!strcmp(program->instructions[i].primitive, "gather")) return GRAFT_DECLINED;
  GRAFT_TRY(interpreting->programs->translate(program));
  for (size_t i = 0; i < program->storage_count; i++) {
    char text[32];
    const int length = snprintf(text, sizeof text, " %zu", (size_t)program->storages[i].size_bytes);
    program->write(program->file, text, (size_t)length);
  }
  return NULL;
}

static graft_status launch(const graft_launch *request) {
  last_word_count = request->word_count;
  return is_dry ? NULL : interpreting->programs->launch(request);
}

static graft_status probe(void *context, const graft_option *options, size_t option_count,
                          int32_t *out_device_count) {
  *out_device_count = 2;
  return NULL;
}

static const graft_plugin *entry(const graft_host *host) {
  static graft_program_ops programs;
  static graft_plugin plugin;
  interpreting = graft_plugin_entry(host);
  programs = *interpreting->programs;
  programs.translate = translate;
  programs.launch = launch;
  plugin = *interpreting;
  plugin.probe = probe;
  plugin.programs = &programs;
  return &plugin;
}

/* ------------------------------------------------------------------------ One op */

enum { ROWS = 3, MAX_LENGTH = 205 };

static graft_executable *executables[MAX_LENGTH];

static uint64_t compiled_count(void) { return graft_programs_get_stats(fixture.backend).compiled; }

/* [ROWS, length], which counts up from `first`. */
static graft_view make_rows(int64_t length, float first) {
  graft_view view = {.stream = fixture.streams[0]};
  graft_view_place(&view, fixture_allocate(view.stream, (uint64_t)(ROWS * length) * sizeof first),
                   0);
  for (int64_t i = 0; i < ROWS * length; i++) ((float *)view.tensor.handle)[i] = first + (float)i;
  return view;
}

static graft_node node_of(graft_primitive primitive, int32_t buffer_index, int64_t length) {
  return (graft_node){.primitive = primitive,
                      .dtype = GRAFT_DTYPE_FLOAT32,
                      .shape = {2, {ROWS, length}},
                      .layout.strides = {length, 1},
                      .buffer_index = buffer_index};
}

static graft_executable *executable_for(int64_t length) {
  if (executables[length]) return executables[length];
  graft_arena arena;
  graft_arena_init(&arena);
  graft_program program = {
      &arena, .capabilities = graft_compiler_capabilities(fixture.devices[0]->compiler)};
  const graft_node input = node_of(GRAFT_PRIMITIVE_input, 0, length);
  graft_expr parts[] = {graft_program_add(&program, &input), NULL};
  parts[1] = graft_build_reduce(&program, GRAFT_PRIMITIVE_add, parts[0], 2);
  graft_build_output(&program, node_of(GRAFT_PRIMITIVE_output, 1, length + 1),
                     graft_build_concatenate(&program, parts, 2, 1));
  EXPECT_OK(
      graft_executable_create(fixture.devices[0], &program, true, NULL, &executables[length]));
  graft_arena_release(&arena);
  return executables[length];
}

/* Appends each row's sum to it, and consumes the rows. Returns whether that was padded. */
static bool append_sums(graft_view rows, int64_t length) {
  const graft_view longer = make_rows(length + 1, NAN);
  const graft_run run = {.stream = rows.stream,
                         .name = "append_sums",
                         .tensors = (const graft_tensor *[]){&rows.tensor, &longer.tensor},
                         .settings = graft_settings_get(false, GRAFT_PRECISION_HIGHEST)};
  EXPECT_OK(graft_executable_run(executable_for(length), &run));
  const float *given = rows.tensor.handle, *found = longer.tensor.handle;
  for (int64_t row = 0; !is_dry && row < ROWS; row++) {
    float sum = 0;
    for (int64_t i = 0; i < length; i++) {
      GRAFT_EXPECT(*found++ == *given);
      sum += *given++;
    }
    GRAFT_EXPECT(*found++ == sum);
  }
  graft_buffer_release(rows.buffer);
  graft_buffer_release(longer.buffer);
  return last_word_count;
}

static bool run_length(int64_t length) { return append_sums(make_rows(length, 1), length); }

/* Each length comes once for each layer. */
static void generate(int64_t first, int64_t end, int layer_count) {
  for (int64_t length = first; length < end; length++)
    for (int layer = 0; layer < layer_count; layer++) run_length(length);
}

static uint64_t allocation_for(int64_t length) {
  const graft_view rows = make_rows(length, 0);
  const uint64_t size_bytes = graft_buffer_allocation_bytes(rows.buffer);
  graft_buffer_release(rows.buffer);
  return size_bytes;
}

static bool is_exact(int64_t length) {
  return !run_length(length) && allocation_for(length) == (uint64_t)(ROWS * length) * sizeof(float);
}

/* ------------------------------------------------------------------------ Tests */

static void stop(void) {
  for (size_t length = 0; length < MAX_LENGTH; length++) {
    graft_executable_release(executables[length]);
    executables[length] = NULL;
  }
  declines_gathers = is_dry = false;
  fixture_stop();
}

static void a_growing_size_compiles_seldom(void) {
  fixture_start_plugin(entry, "");
  generate(5, MAX_LENGTH, 2);
  GRAFT_EXPECT(compiled_count() <= 30 && !fixture.warnings);
  stop();
}

static void a_long_burst_of_one_size_is_not_steady(void) {
  fixture_start_plugin(entry, "");
  is_dry = true;
  generate(33, 42, 60);
  const uint64_t before = compiled_count();
  generate(44, 50, 60);
  GRAFT_EXPECT(compiled_count() <= before + 1);
  stop();
}

static void the_lengths_of_a_long_text_do_not_become_steady(void) {
  fixture_start_plugin(entry, "");
  is_dry = true;
  generate(2, 112, 1);
  generate(2, 112, 1);
  const uint64_t before = compiled_count();
  for (int text = 0; text < 17; text++) generate(2, 112, 1);
  GRAFT_EXPECT(compiled_count() == before);
  stop();
}

static void the_sizes_of_a_few_layers_are_never_padded(void) {
  static const int64_t lengths[] = {3, 16, 24, 32, 40, 48, 96, 200};
  fixture_start_plugin(entry, "");
  for (int step = 0; step < 3; step++)
    for (size_t i = 0; i < GRAFT_COUNT_OF(lengths); i++) GRAFT_EXPECT(is_exact(lengths[i]));
  GRAFT_EXPECT(compiled_count() == GRAFT_COUNT_OF(lengths));
  stop();
}

static void the_sizes_of_many_layers_become_exact_again(void) {
  fixture_start_plugin(entry, "");
  generate(30, 50, 2);
  GRAFT_EXPECT(run_length(49));
  is_dry = true;
  for (int step = 0; step < 17; step++) generate(30, 50, 2);
  for (int64_t length = 30; length < 50; length++) GRAFT_EXPECT(is_exact(length));
  stop();
}

static void a_size_that_stops_changing_becomes_exact_again(void) {
  fixture_start_plugin(entry, "");
  generate(30, 50, 2);
  GRAFT_EXPECT(!is_exact(50));
  generate(50, 51, 100);
  GRAFT_EXPECT(is_exact(50) && !is_exact(53));
  stop();
}

static void slack_is_bounded_counted_and_given_up_when_memory_is_short(void) {
  fixture_start_plugin(entry, "");
  graft_device *device = fixture.devices[0];
  graft_size_classes *classes = graft_allocator_size_classes(device);
  for (uint64_t size_bytes = 300; size_bytes < UINT64_C(1) << 40; size_bytes += size_bytes / 7) {
    graft_size_classes_round_near(classes, size_bytes);
    const uint64_t slack_bytes = graft_size_classes_choose(classes, size_bytes) - size_bytes;
    GRAFT_EXPECT(slack_bytes < (size_bytes > MIB ? size_bytes / 4 : size_bytes));
  }

  int64_t size;
  graft_view all = graft_view_flat(3000, GRAFT_DTYPE_UINT8, &size);
  graft_view_place(&all, fixture_allocate(fixture.streams[0], 3000), 0);
  GRAFT_EXPECT(graft_buffer_size_bytes(all.buffer) == 3000 && !graft_view_fills_buffer(&all));
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_REQUESTED_BYTES) == 3000);
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_ALLOCATED_BYTES) == 4096);
  GRAFT_EXPECT(fixture_gauge(0, GRAFT_GAUGE_RESERVED_BYTES) == 4096);
  graft_buffer_release(all.buffer);

  graft_allocator_set_limit(device, 4000);
  GRAFT_EXPECT(allocation_for(250) == 3000);
  stop();
}

static void a_plugin_that_declines_gets_exact_programs_and_one_warning(void) {
  fixture_start_plugin(entry, "");
  declines_gathers = true;
  for (int64_t length = 70; length < 200; length++) {
    GRAFT_EXPECT(!run_length(length));
    GRAFT_EXPECT(fixture.warnings == (compiled_count() >= 64));
  }
  GRAFT_EXPECT(fixture.warnings == 1);
  stop();
}

static void storages_that_were_allocated_earlier_get_the_warning(void) {
  fixture_start_plugin(entry, "");
  graft_view all[70];
  for (int64_t i = 0; i < 70; i++) all[i] = make_rows(70 + i, 1);
  for (int64_t i = 0; i < 70; i++) append_sums(all[i], 70 + i);
  GRAFT_EXPECT(fixture.warnings == 1);
  stop();
}

int main(void) {
  GRAFT_RUN(a_growing_size_compiles_seldom);
  GRAFT_RUN(a_long_burst_of_one_size_is_not_steady);
  GRAFT_RUN(the_lengths_of_a_long_text_do_not_become_steady);
  GRAFT_RUN(the_sizes_of_a_few_layers_are_never_padded);
  GRAFT_RUN(the_sizes_of_many_layers_become_exact_again);
  GRAFT_RUN(a_size_that_stops_changing_becomes_exact_again);
  GRAFT_RUN(slack_is_bounded_counted_and_given_up_when_memory_is_short);
  GRAFT_RUN(a_plugin_that_declines_gets_exact_programs_and_one_warning);
  GRAFT_RUN(storages_that_were_allocated_earlier_get_the_warning);
  return 0;
}
