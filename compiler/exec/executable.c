#include "compiler/exec/executable.h"

#include "compiler/emit/codegen.h"
#include "compiler/exec/batch.h"
#include "compiler/exec/compiler.h"
#include "compiler/exec/device_assert.h"
#include "compiler/exec/eager.h"
#include "compiler/exec/library.h"
#include "compiler/exec/looped.h"
#include "compiler/exec/translated.h"
#include "compiler/ir/high_level.h"
#include "compiler/ir/listing.h"
#include "compiler/ir/loop.h"
#include "compiler/passes/passes.h"
#include "compiler/schedule/batching.h"
#include "runtime/base/settings.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/scratch.h"

/* A kernel, or else a call of the plugin's library. */
typedef struct launch {
  graft_source *code;
  uint64_t group_count, launch_groups; /* In all, and of one of the launches that they take. */
  atomic_uint_fast64_t *tuning_count;
  int32_t buffer_count, scalar_arg_count, batch_size;
  int32_t *buffer_indices;
  graft_scalar_arg *scalar_args;
  const graft_library_plan *library;
  const graft_region *region; /* Only while the executable is being made. */
  bool has_checks;
  bool joins_next; /* The next launch is independent of it, and of the same batch. */
} launch;

typedef struct temporary {
  uint64_t size_bytes;
  int32_t last_launch;
} temporary;

struct graft_executable {
  atomic_size_t references;
  graft_translated *translated; /* For a device that translates. There are no launches then. */
  graft_looped *looped;         /* For a program that has loops. Nor are there then. */
  graft_primitive_set whole_ops;
  bool is_batched, has_exact_products;
  int32_t bound_count, buffer_count, launch_count;
  launch *launches;
  temporary *temporaries; /* By buffer. The last is the device-side asserts' flag. */
  graft_assert_messages messages;
  graft_arena arena;
};

/* ------------------------------------------------------------------------ Making */

/* Copies `items`, or makes zeros for NULL. If it is inlined, GCC 12 warns of an impossible
 * overflow. */
__attribute__((noinline)) static void *copy_to_arena(graft_executable *executable,
                                                     const void *items, int32_t count,
                                                     size_t size_bytes) {
  void *kept = graft_arena_take(&executable->arena, (size_t)count * size_bytes);
  if (!kept) return NULL;
  return items ? memcpy(kept, items, (size_t)count * size_bytes)
               : memset(kept, 0, (size_t)count * size_bytes);
}

/* What the launches of the regions are added with. */
typedef struct launch_list {
  graft_executable *executable;
  graft_compiler *compiler;
  int32_t capacity;
  const graft_region *region;
  const char *origin; /* Of that region. */
  FILE *messages;
} launch_list;

/* NULL if there is no memory. */
static launch *append_launch(launch_list *list) {
  graft_executable *executable = list->executable;
  if (executable->launch_count == list->capacity) { /* A template has taken several. */
    launch *longer = copy_to_arena(executable, NULL, 2 * list->capacity, sizeof *longer);
    if (!longer) return NULL;
    executable->launches =
        memcpy(longer, executable->launches, (size_t)list->capacity * sizeof *longer);
    list->capacity *= 2;
  }
  return &executable->launches[executable->launch_count++];
}

static graft_status add_library_call(launch_list *list, const graft_partition *partition,
                                     const graft_region *region) {
  graft_executable *executable = list->executable;
  launch *out = append_launch(list);
  if (!out) return graft_status_no_memory();
  const int32_t count = region->op->operand_count + region->op->result_count;
  *out = (launch){.region = region,
                  .buffer_count = count,
                  .buffer_indices = copy_to_arena(executable, NULL, count, sizeof(int32_t))};
  if (!out->buffer_indices) return graft_status_no_memory();
  out->library =
      graft_library_plan_create(partition, region, &executable->arena, out->buffer_indices);
  return out->library ? NULL : graft_status_no_memory();
}

static graft_status keep_kernel(const launch_list *list, const graft_generated *kernel,
                                launch *out) {
  graft_executable *executable = list->executable;
  *out = (launch){.region = list->region,
                  .has_checks = kernel->check_count,
                  .group_count = kernel->group_count,
                  .launch_groups = kernel->launch_groups,
                  .tuning_count = kernel->tuning_count,
                  .buffer_count = kernel->buffer_count,
                  .scalar_arg_count = kernel->scalar_arg_count,
                  .batch_size = kernel->batch_size,
                  .buffer_indices = copy_to_arena(executable, kernel->buffer_indices,
                                                  kernel->buffer_count, sizeof(int32_t)),
                  .scalar_args = copy_to_arena(executable, kernel->scalar_args,
                                               kernel->scalar_arg_count, sizeof(graft_scalar_arg))};
  if (!out->buffer_indices || !out->scalar_args) return graft_status_no_memory();
  return graft_compiler_find(list->compiler, kernel->source, list->origin, &out->code);
}

static graft_status add_kernel(void *context, const graft_generated *kernel) {
  launch_list *list = context;
  for (int32_t i = 0; i < kernel->check_count; i++)
    graft_assert_messages_write(list->messages, kernel->checks[i]->origin,
                                kernel->checks[i]->message);
  launch *out = append_launch(list);
  return out ? keep_kernel(list, kernel, out) : graft_status_no_memory();
}

static void enter_region(launch_list *list, const graft_program *program,
                         const graft_region *region) {
  list->region = region;
  list->origin = region->origin ? region->origin : program->name ? program->name : "a program";
}

static graft_status add_launches(launch_list *list, graft_program *program,
                                 graft_partition *partition, FILE *log) {
  graft_codegen *codegen =
      graft_codegen_create(program, partition, graft_compiler_target(list->compiler));
  if (!codegen) return graft_status_no_memory();
  if (list->executable->is_batched) graft_codegen_batch(codegen);
  for (const graft_region *region = partition->first; region; region = region->next) {
    enter_region(list, program, region);
    if (region->op && region->op->implementation != GRAFT_IMPLEMENTATION_TEMPLATE)
      GRAFT_TRY(add_library_call(list, partition, region));
    else
      GRAFT_TRY(graft_codegen_run(codegen, region, log, (graft_kernel_sink){add_kernel, list}));
  }
  return NULL;
}

/* Puts the launches of each batch side by side. */
static graft_status order_by_batch(graft_executable *executable, graft_program *program,
                                   const graft_partition *partition) {
  const int32_t count = executable->launch_count;
  launch *given = graft_program_take(program, (size_t)count, sizeof *given);
  graft_batch_candidate *candidates =
      graft_program_take(program, (size_t)count, sizeof *candidates);
  int32_t *ends = graft_program_take(program, (size_t)count, sizeof *ends); /* By batch. */
  for (int32_t i = 0; !program->failure && i < count; i++) {
    const launch *each = memcpy(&given[i], &executable->launches[i], sizeof *given);
    const bool runs_alone = each->region->op || each->has_checks;
    candidates[i] = (graft_batch_candidate){.region = each->region,
                                            .kernel = runs_alone ? NULL : each->code,
                                            .buffer_indices = each->buffer_indices,
                                            .buffer_count = each->buffer_count};
  }
  const int32_t *batches = graft_batching_choose(program, partition, candidates, count);
  if (!batches) return graft_program_status(program);

  for (int32_t i = 0; i < count; i++) ends[batches[i]]++;
  for (int32_t batch = 1; batch < count; batch++) ends[batch] += ends[batch - 1];
  for (int32_t i = count - 1; i >= 0; i--) executable->launches[--ends[batches[i]]] = given[i];
  for (int32_t i = 0; i < count; i++) executable->launches[i].joins_next = true;
  for (int32_t batch = 1; batch < count; batch++)
    executable->launches[ends[batch] - 1].joins_next = false;
  executable->launches[count - 1].joins_next = false;
  return NULL;
}

typedef struct replacement {
  const launch_list *list;
  launch *old;
} replacement;

static graft_status replace_kernel(void *context, const graft_generated *kernel) {
  const replacement *own = context;
  if (kernel->batch_size < 2) return NULL;
  const bool joins_next = own->old->joins_next;
  GRAFT_TRY(keep_kernel(own->list, kernel, own->old));
  own->old->joins_next = joins_next;
  return NULL;
}

/* Only the sources show which kernels are equal. So those that share a batch are generated a second
 * time, as batched kernels. One whose arguments leave no room for a second run stays as it is. */
static graft_status batch_launches(launch_list *list, graft_program *program,
                                   graft_partition *partition, FILE *log) {
  graft_executable *executable = list->executable;
  GRAFT_TRY(order_by_batch(executable, program, partition));
  graft_codegen *codegen =
      graft_codegen_create(program, partition, graft_compiler_target(list->compiler));
  if (!codegen) return graft_status_no_memory();
  graft_codegen_batch(codegen);
  for (int32_t number = 0; number < executable->launch_count; number++) {
    launch *each = &executable->launches[number];
    if (!each->joins_next && !(number && each[-1].joins_next)) continue;
    enter_region(list, program, each->region);
    const graft_kernel_sink sink = {replace_kernel, &(replacement){list, each}};
    graft_status status = graft_codegen_run(codegen, each->region, log, sink);
    if (status != GRAFT_DECLINED) GRAFT_TRY(status);
  }
  return NULL;
}

static void plan_temporaries(graft_executable *executable, const graft_partition *partition) {
  temporary *temporaries = executable->temporaries;
  for (int32_t index = 0; index < partition->buffer_count; index++)
    temporaries[index].size_bytes = partition->temporary_bytes[index];
  for (int32_t number = 0; number < executable->launch_count; number++) {
    const launch *each = &executable->launches[number];
    for (int32_t i = 0; i < each->buffer_count; i++)
      temporaries[each->buffer_indices[i]].last_launch = number;
  }
  temporaries[partition->buffer_count] = (temporary){sizeof(uint64_t), executable->launch_count};
}

static graft_status add_regions(graft_executable *executable, graft_device *device,
                                graft_program *program, bool fuses, FILE *log) {
  graft_partition partition;
  GRAFT_TRY(graft_partition_make(program, fuses, &partition));
  executable->bound_count = program->buffer_count;
  executable->buffer_count = partition.buffer_count + 1;
  executable->launches = copy_to_arena(executable, NULL, partition.region_count, sizeof(launch));
  executable->temporaries =
      copy_to_arena(executable, NULL, executable->buffer_count, sizeof(temporary));
  launch_list list = {
      .executable = executable,
      .compiler = device->compiler,
      .capacity = partition.region_count,
      .messages = open_memstream(&executable->messages.texts, &executable->messages.size_bytes),
  };
  graft_status status = executable->launches && executable->temporaries && list.messages
                            ? add_launches(&list, program, &partition, log)
                            : graft_status_no_memory();
  if (!status && graft_program_batches_launches(program) && executable->launch_count > 1)
    status = batch_launches(&list, program, &partition, log);
  if (list.messages && fclose(list.messages) && !status) status = graft_status_no_memory();
  if (!status) plan_temporaries(executable, &partition);
  return status;
}

static bool has_template(void *context, const graft_node *op) {
  const graft_device *device = context;
  return graft_template_exists(graft_compiler_target(device->compiler), op);
}

static graft_status offer_to_plugin(void *device, const graft_program *program,
                                    const graft_node *op) {
  return graft_library_offer(device, program, op);
}

static graft_view host_scalar(void *address, graft_dtype dtype) {
  return (graft_view){.tensor = {.address = address,
                                 .element_count = 1,
                                 .element_size_bytes = graft_dtype_size_bytes(dtype),
                                 .dtype = dtype}};
}

static graft_status round_to_float8(void *context, graft_dtype dtype, double real,
                                    uint8_t *out_code) {
  const graft_device *device = context;
  const graft_view to = host_scalar(out_code, dtype),
                   from = host_scalar(&real, GRAFT_DTYPE_FLOAT64);
  return device->backend->frontend->convert(&to, &from);
}

graft_status graft_executable_run_passes(graft_device *device, graft_program *program, FILE *log) {
  const graft_implementers implementers = {.context = device,
                                           .claim = offer_to_plugin,
                                           .has_template = has_template,
                                           .round_to_float8 = round_to_float8};
  return graft_passes_run(program, &implementers, log);
}

static graft_status create(graft_device *device, graft_program *program, bool fuses,
                           bool is_batched, FILE *log, graft_executable **out_executable) {
  *out_executable = NULL;
  GRAFT_TRY(graft_executable_run_passes(device, program, log));
  const graft_primitive_set whole_ops = graft_program_whole_ops(program);
  GRAFT_TRY(graft_passes_prepare_translation(program, log));
  graft_executable *executable = graft_heap_zeroed(sizeof *executable);
  if (!executable) return graft_status_no_memory();
  atomic_init(&executable->references, 1);
  graft_arena_init(&executable->arena);
  executable->whole_ops = whole_ops;
  executable->is_batched = is_batched;
  executable->has_exact_products = program->has_exact_products;
  graft_arena *arena = &executable->arena;
  graft_status status;
  if (graft_program_has_loops(program))
    status = is_batched
                 ? GRAFT_DECLINED
                 : graft_looped_create(device, program, fuses, log, arena, &executable->looped);
  else if (program->capabilities.translates)
    status = graft_translated_create(program, arena, &executable->translated);
  else
    status = add_regions(executable, device, program, fuses, log);
  if (status)
    graft_executable_release(executable);
  else
    *out_executable = executable;
  return status;
}

graft_status graft_executable_create(graft_device *device, graft_program *program, bool fuses,
                                     FILE *log, graft_executable **out_executable) {
  return create(device, program, fuses, false, log, out_executable);
}

graft_status graft_executable_create_batched(graft_device *device, graft_program *program,
                                             FILE *log, graft_executable **out_executable) {
  return create(device, program, true, true, log, out_executable);
}

graft_status graft_executables_build(graft_device *device, graft_executable *const *executables,
                                     size_t count) {
  for (size_t i = 0; i < count; i++)
    if (executables[i]->looped) GRAFT_TRY(graft_looped_build(device, executables[i]->looped));
  size_t most = 1, code_count = 0;
  for (size_t i = 0; i < count; i++) most += (size_t)executables[i]->launch_count;
  graft_source **codes = graft_heap_resize(NULL, most * sizeof(graft_source *));
  if (!codes) return graft_status_no_memory();
  for (size_t i = 0; i < count; i++)
    for (int32_t number = 0; number < executables[i]->launch_count; number++)
      if (executables[i]->launches[number].code)
        codes[code_count++] = executables[i]->launches[number].code;
  graft_status status = graft_compiler_build(device->compiler, codes, code_count);
  free(codes);
  return status;
}

graft_primitive_set graft_executable_whole_ops(const graft_executable *executable) {
  return executable->whole_ops;
}

graft_executable *graft_executable_retain(graft_executable *executable) {
  executable->references++;
  return executable;
}

void graft_executable_release(graft_executable *executable) {
  if (!executable || --executable->references) return;
  graft_translated_release(executable->translated);
  graft_looped_release(executable->looped);
  graft_arena_release(&executable->arena);
  free(executable->messages.texts);
  free(executable);
}

/* ------------------------------------------------------------------------ Running */

typedef struct run_state {
  const graft_executable *executable;
  const graft_run *run;
  graft_view *temporaries; /* From the first buffer that is not bound. */
  uint64_t token;
  graft_launch_batch *batch; /* Takes the batched kernels. */
} run_state;

static const graft_tensor *memory_of(const run_state *state, int32_t buffer_index) {
  int32_t bound_count = state->executable->bound_count;
  return buffer_index < bound_count ? state->run->tensors[buffer_index]
                                    : &state->temporaries[buffer_index - bound_count].tensor;
}

static graft_status allocate_temporary(const run_state *state, int32_t buffer_index) {
  if (buffer_index < state->executable->bound_count) return NULL;
  graft_view *view = &state->temporaries[buffer_index - state->executable->bound_count];
  if (view->buffer) return NULL;
  graft_buffer *buffer;
  GRAFT_TRY(graft_buffer_allocate(
      state->run->stream, state->executable->temporaries[buffer_index].size_bytes, &buffer));
  graft_view_place(view, buffer, 0);
  return NULL;
}

static void release_temporary(const run_state *state, int32_t buffer_index) {
  if (buffer_index < state->executable->bound_count) return;
  graft_view *view = &state->temporaries[buffer_index - state->executable->bound_count];
  graft_buffer_release(view->buffer);
  view->buffer = NULL;
}

static graft_status submit(const run_state *state, const launch *next,
                           const graft_launch *request) {
  const graft_device *device = state->run->stream->device;
  if (!next->batch_size) return device->backend->tables.programs.launch(request);

  /* A plugin that lowers GRAFT_LANES may launch as many groups as there are lanes in all. */
  const uint64_t countable = INT32_MAX / graft_compiler_target(device->compiler)->lanes;
  const uint64_t max_groups = next->launch_groups < countable ? next->launch_groups : countable;
  return graft_launch_batch_add(state->batch, request, next->batch_size, max_groups);
}

static graft_status launch_kernel(const run_state *state, const launch *next) {
  void *handles[GRAFT_MAX_SCALAR_ARGS];
  uint64_t scalar_args[GRAFT_MAX_SCALAR_ARGS];
  for (int32_t i = 0; i < next->buffer_count; i++)
    handles[i] = memory_of(state, next->buffer_indices[i])->handle;
  for (int32_t i = 0; i < next->scalar_arg_count; i++) {
    const graft_scalar_arg *scalar_arg = &next->scalar_args[i];
    const graft_tensor *memory = scalar_arg->kind == GRAFT_SCALAR_ARG_START
                                     ? memory_of(state, scalar_arg->buffer_index)
                                     : NULL;
    scalar_args[i] = graft_scalar_arg_value(scalar_arg, state->run, memory, state->token);
  }
  const graft_stream *stream = state->run->stream;
  graft_launch request = {sizeof request,
                          stream->device->impl,
                          stream->impl,
                          graft_source_kernel(next->code),
                          state->run->name,
                          handles,
                          (size_t)next->buffer_count,
                          scalar_args,
                          (size_t)next->scalar_arg_count,
                          next->group_count,
                          .storages = NULL};
  if (next->tuning_count) ++*next->tuning_count;
  if (next->group_count <= next->launch_groups) return submit(state, next, &request);

  for (uint64_t first = 0; first < next->group_count; first += request.group_count) {
    const uint64_t left = next->group_count - first;
    request.group_count = left < next->launch_groups ? left : next->launch_groups;
    scalar_args[0] = first;
    GRAFT_TRY(submit(state, next, &request));
  }
  return NULL;
}

static graft_status call_library(const run_state *state, const launch *next,
                                 graft_scratch *scratch) {
  const graft_tensor *memories[GRAFT_MAX_OPERANDS + GRAFT_MAX_RESULTS];
  for (int32_t i = 0; i < next->buffer_count; i++)
    memories[i] = memory_of(state, next->buffer_indices[i]);
  return graft_library_plan_run(next->library, state->run, memories, scratch);
}

static graft_status run_launch(const run_state *state, int32_t number) {
  const launch *next = &state->executable->launches[number];
  for (int32_t i = 0; i < next->buffer_count; i++)
    GRAFT_TRY(allocate_temporary(state, next->buffer_indices[i]));
  if (next->batch_size) return launch_kernel(state, next);

  graft_stream *stream = state->run->stream;
  graft_scratch scratch = {.stream = stream};
  graft_status status =
      GRAFT_DEVICE_CALL(stream->device, next->library ? call_library(state, next, &scratch)
                                                      : launch_kernel(state, next));
  graft_stream_note_work(stream);
  graft_scratch_release(&scratch);
  if (status) return graft_status_note(status, "launching a program"); /* Too late to decline. */
  atomic_fetch_add_explicit(&stream->device->backend->programs->launch_count, 1,
                            memory_order_relaxed);
  return NULL;
}

/* Those that nothing needs after that launch, which has been queued. */
static void release_dead_temporaries(const run_state *state, int32_t number) {
  const launch *done = &state->executable->launches[number];
  for (int32_t i = 0; i < done->buffer_count; i++)
    if (state->executable->temporaries[done->buffer_indices[i]].last_launch == number)
      release_temporary(state, done->buffer_indices[i]);
}

/* Runs the launch at `*cursor` and the rest of its batch, and leaves the cursor after them. */
static graft_status run_batch(const run_state *state, int32_t *cursor) {
  const int32_t first = *cursor;
  do {
    GRAFT_TRY(run_launch(state, *cursor));
  } while (state->executable->launches[(*cursor)++].joins_next);
  if (state->batch->launches) GRAFT_TRY(graft_launch_batch_flush(state->batch));
  for (int32_t number = first; number < *cursor; number++) release_dead_temporaries(state, number);
  return NULL;
}

static graft_status begin_run(const graft_executable *executable, const graft_run *run,
                              graft_arena *arena, run_state *out_state) {
  const size_t count = (size_t)(executable->buffer_count - executable->bound_count);
  graft_view *temporaries = GRAFT_ARENA_NEW(arena, graft_view, count);
  if (!temporaries) return graft_status_no_memory();
  for (size_t i = 0; i < count; i++) temporaries[i] = (graft_view){.stream = run->stream};
  *out_state = (run_state){
      .executable = executable,
      .run = run,
      .temporaries = temporaries,
      .token = executable->messages.size_bytes ? graft_device_assert_token() : 0,
  };
  return NULL;
}

/* Consumes the status of the run's launches. */
static graft_status end_run(const run_state *state, graft_status status) {
  const graft_executable *executable = state->executable;
  if (!status && executable->messages.size_bytes)
    status = graft_device_assert_watch(state->run->stream,
                                       memory_of(state, executable->buffer_count - 1), state->token,
                                       state->run->name, &executable->messages);
  for (int32_t i = executable->bound_count; i < executable->buffer_count; i++)
    release_temporary(state, i);
  return status;
}

graft_status graft_executable_run(const graft_executable *executable, const graft_run *run) {
  graft_run exact;
  if (executable->has_exact_products) {
    exact = *run;
    exact.settings = graft_settings_get(run->settings->is_deterministic, GRAFT_PRECISION_HIGHEST);
    run = &exact;
  }
  if (executable->translated) return graft_translated_run(executable->translated, run);
  if (executable->looped) return graft_looped_run(executable->looped, run);
  graft_arena arena;
  graft_arena_init(&arena);
  run_state state = {.executable = NULL};
  graft_status status = begin_run(executable, run, &arena, &state);
  graft_launch_batch batch = {.stream = run->stream, .arena = &arena};
  state.batch = &batch;
  for (int32_t cursor = 0; !status && cursor < executable->launch_count;)
    status = run_batch(&state, &cursor);
  if (state.executable) status = end_run(&state, status);
  graft_arena_release(&arena);
  return status;
}

/* ------------------------------------------------------------------------ Batches */

/* The runs that go side by side hold all their temporaries at once. */
enum { MAX_BATCH_TEMPORARY_BYTES = 64 << 20 };

/* How many of the first ones go side by side. At least one does. */
static size_t count_side_by_side(graft_executable *const *executables, size_t count) {
  uint64_t size_bytes = 0;
  size_t taken = 0;
  for (; taken < count && size_bytes < MAX_BATCH_TEMPORARY_BYTES; taken++)
    for (int32_t i = executables[taken]->bound_count; i < executables[taken]->buffer_count; i++)
      size_bytes += executables[taken]->temporaries[i].size_bytes;
  return taken;
}

/* The first launch of every run, then the second of every run, and so on. */
static graft_status launch_side_by_side(const run_state *states, size_t count) {
  for (int32_t number = 0, has_more = true; has_more; number++) {
    has_more = false;
    for (const run_state *state = states; state < states + count; state++) {
      if (number < state->executable->launch_count) GRAFT_TRY(run_launch(state, number));
      has_more |= number + 1 < state->executable->launch_count;
    }
    GRAFT_TRY(graft_launch_batch_flush(states->batch));
  }
  return NULL;
}

static graft_status run_side_by_side(graft_executable *const *executables, const graft_run *runs,
                                     size_t count) {
  graft_arena arena;
  graft_arena_init(&arena);
  graft_launch_batch batch = {.stream = runs->stream, .arena = &arena};
  run_state *states = GRAFT_ARENA_NEW(&arena, run_state, count);
  graft_status status = states ? NULL : graft_status_no_memory();
  size_t begun = 0;
  while (states && !status && begun < count) {
    status = begin_run(executables[begun], &runs[begun], &arena, &states[begun]);
    if (!status) states[begun++].batch = &batch;
  }
  if (begun && begun == count) status = launch_side_by_side(states, count);
  for (size_t i = 0; i < begun; i++) status = end_run(&states[i], status);
  graft_arena_release(&arena);
  return status;
}

graft_status graft_executables_run_batched(graft_executable *const *executables,
                                           const graft_run *runs, size_t count) {
  for (size_t first = 0, taken; first < count; first += taken) {
    taken = count_side_by_side(executables + first, count - first);
    GRAFT_TRY(run_side_by_side(executables + first, runs + first, taken));
  }
  return NULL;
}
