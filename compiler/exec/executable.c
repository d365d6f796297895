#include "compiler/exec/executable.h"

#include "compiler/emit/codegen.h"
#include "compiler/exec/device_assert.h"
#include "compiler/exec/compiler.h"
#include "compiler/exec/eager.h"
#include "compiler/exec/translated.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/scratch.h"

typedef struct matrices {
  graft_dtype dtype;
  int64_t offset, sizes[3], strides[3];
} matrices;

/* A kernel, or else a product into the first of three slots. */
typedef struct launch {
  graft_source *code;
  uint64_t group_count, launch_groups; /* In all, and of one of the launches that they take. */
  int32_t slot_count, word_count;
  int32_t *slots;
  graft_word *words;
  matrices *factors;
} launch;

typedef struct temporary {
  uint64_t size_bytes;
  int32_t last_launch;
} temporary;

struct graft_executable {
  atomic_size_t references;
  graft_whole *whole; /* For a device that translates. There are no launches then. */
  int32_t bound_count, slot_count, launch_count;
  launch *launches;
  temporary *temporaries; /* By slot. The last is the alarm's. */
  graft_complaints complaints;
  graft_arena arena;
};

/* ------------------------------------------------------------------------ Making */

/* Inlined, it has GCC 12 warn of an overflow that cannot happen. */
__attribute__((noinline)) static void *keep(graft_executable *executable, const void *items,
                                            int32_t count, size_t size_bytes) {
  void *kept = graft_arena_take(&executable->arena, (size_t)count * size_bytes);
  if (!kept) return NULL;
  return items ? memcpy(kept, items, (size_t)count * size_bytes)
               : memset(kept, 0, (size_t)count * size_bytes);
}

/* The stride of a dimension of size 1 can be anything, so it is made what a BLAS expects. */
static matrices matrices_at(const graft_node *node, const graft_layout *layout) {
  const int64_t *sizes = node->shape.sizes, *strides = layout->strides;
  matrices made = {node->dtype,
                   layout->offset,
                   {sizes[0], sizes[1], sizes[2]},
                   {sizes[0] == 1 ? 0 : strides[0]}};
  bool is_row_major =
      (sizes[2] == 1 || strides[2] == 1) && (sizes[1] == 1 || strides[1] >= sizes[2]);
  int32_t unit = is_row_major ? 2 : 1, other = 3 - unit;
  made.strides[unit] = 1;
  made.strides[other] = sizes[other] == 1 ? sizes[unit] : strides[other];
  return made;
}

static graft_status add_matmul(graft_executable *executable, const graft_partition *partition,
                               const graft_step *step, launch *out) {
  const graft_node *product = step->stores[0].value;
  *out = (launch){.slot_count = 3,
                  .slots = keep(executable, NULL, 3, sizeof(int32_t)),
                  .factors = keep(executable, NULL, 3, sizeof(matrices))};
  if (!out->slots || !out->factors) return graft_status_no_memory();
  graft_place place = step->stores[0].place;
  for (int32_t i = 0; i < 3; i++) {
    const graft_node *node = i ? product->operands[i - 1] : product;
    if (i) graft_partition_locate(partition, step, node, &place);
    out->slots[i] = place.slot;
    out->factors[i] = matrices_at(node, &place.layout);
  }
  return NULL;
}

static graft_status add_kernel(graft_executable *executable, graft_compiler *compiler,
                               const graft_generated *kernel, const char *origin, launch *out) {
  *out = (launch){.group_count = kernel->group_count,
                  .launch_groups = kernel->launch_groups,
                  .slot_count = kernel->slot_count,
                  .word_count = kernel->word_count,
                  .slots = keep(executable, kernel->slots, kernel->slot_count, sizeof(int32_t)),
                  .words = keep(executable, kernel->words, kernel->word_count, sizeof(graft_word))};
  if (!out->slots || !out->words) return graft_status_no_memory();
  return graft_compiler_find(compiler, kernel->source, origin, &out->code);
}

static graft_status add_launches(graft_executable *executable, graft_compiler *compiler,
                                 graft_program *program, const graft_partition *partition,
                                 FILE *complaints, FILE *log) {
  graft_codegen *codegen =
      graft_codegen_create(program, partition, graft_compiler_target(compiler));
  if (!codegen) return graft_status_no_memory();
  for (const graft_step *step = partition->first; step; step = step->next) {
    launch *added = &executable->launches[step->number];
    if (step->is_matmul) {
      GRAFT_TRY(add_matmul(executable, partition, step, added));
    } else {
      graft_generated kernel;
      GRAFT_TRY(graft_codegen_run(codegen, step, log, &kernel));
      for (int32_t i = 0; i < kernel.check_count; i++)
        graft_complaints_write(complaints, kernel.checks[i]->origin, kernel.checks[i]->complaint);
      const char *origin = step->origin ? step->origin : program->name;
      graft_status status =
          add_kernel(executable, compiler, &kernel, origin ? origin : "a program", added);
      free(kernel.source);
      GRAFT_TRY(status);
    }
    for (int32_t i = 0; i < added->slot_count; i++)
      executable->temporaries[added->slots[i]].last_launch = step->number;
  }
  return NULL;
}

static graft_status add_steps(graft_executable *executable, graft_device *device,
                              graft_program *program, bool fuses, FILE *log) {
  graft_partition partition;
  GRAFT_TRY(graft_partition_make(program, fuses, &partition));
  executable->bound_count = program->slot_count;
  executable->slot_count = partition.slot_count + 1;
  executable->launch_count = partition.step_count;
  FILE *complaints =
      open_memstream(&executable->complaints.texts, &executable->complaints.size_bytes);
  executable->launches = keep(executable, NULL, partition.step_count, sizeof(launch));
  temporary *temporaries = executable->temporaries =
      keep(executable, NULL, executable->slot_count, sizeof(temporary));
  graft_status status =
      executable->launches && temporaries && complaints
          ? add_launches(executable, device->compiler, program, &partition, complaints, log)
          : graft_status_no_memory();
  if (complaints && fclose(complaints) && !status) status = graft_status_no_memory();
  GRAFT_TRY(status);
  for (int32_t slot = 0; slot < partition.slot_count; slot++)
    temporaries[slot].size_bytes = partition.temporary_bytes[slot];
  temporaries[partition.slot_count] = (temporary){sizeof(uint64_t), partition.step_count};
  return NULL;
}

graft_status graft_executable_create(graft_device *device, graft_program *program, bool fuses,
                                     FILE *log, graft_executable **out_executable) {
  *out_executable = NULL;
  graft_executable *executable = graft_heap_zeroed(sizeof *executable);
  if (!executable) return graft_status_no_memory();
  atomic_init(&executable->references, 1);
  graft_arena_init(&executable->arena);
  graft_status status = program->abilities.translates
                            ? graft_whole_create(program, &executable->arena, &executable->whole)
                            : add_steps(executable, device, program, fuses, log);
  if (status)
    graft_executable_release(executable);
  else
    *out_executable = executable;
  return status;
}

graft_status graft_executables_build(graft_device *device, graft_executable *const *executables,
                                     size_t count) {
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

graft_executable *graft_executable_retain(graft_executable *executable) {
  executable->references++;
  return executable;
}

void graft_executable_release(graft_executable *executable) {
  if (!executable || --executable->references) return;
  graft_whole_release(executable->whole);
  graft_arena_release(&executable->arena);
  free(executable->complaints.texts);
  free(executable);
}

/* ------------------------------------------------------------------------ Running */

typedef struct running {
  const graft_executable *executable;
  const graft_run *run;
  graft_view *temporaries; /* From the first slot that is not bound. */
  uint64_t token;
} running;

static const graft_tensor *memory_of(const running *state, int32_t slot) {
  int32_t bound_count = state->executable->bound_count;
  return slot < bound_count ? state->run->tensors[slot]
                            : &state->temporaries[slot - bound_count].tensor;
}

static graft_status provide(const running *state, int32_t slot) {
  if (slot < state->executable->bound_count) return NULL;
  graft_view *view = &state->temporaries[slot - state->executable->bound_count];
  if (view->buffer) return NULL;
  graft_buffer *buffer;
  GRAFT_TRY(graft_buffer_allocate(state->run->stream,
                                  state->executable->temporaries[slot].size_bytes, &buffer));
  graft_view_place(view, buffer, 0);
  return NULL;
}

static void give_back(const running *state, int32_t slot) {
  if (slot < state->executable->bound_count) return;
  graft_view *view = &state->temporaries[slot - state->executable->bound_count];
  graft_buffer_release(view->buffer);
  view->buffer = NULL;
}

static graft_status launch_kernel(const running *state, const launch *next) {
  void *handles[GRAFT_MAX_WORDS];
  uint64_t words[GRAFT_MAX_WORDS];
  for (int32_t i = 0; i < next->slot_count; i++)
    handles[i] = memory_of(state, next->slots[i])->handle;
  for (int32_t i = 0; i < next->word_count; i++) {
    const graft_word *word = &next->words[i];
    const graft_tensor *memory =
        word->kind == GRAFT_WORD_START ? memory_of(state, word->slot) : NULL;
    words[i] = graft_word_value(word, state->run, memory, state->token);
  }
  const graft_stream *stream = state->run->stream;
  graft_launch request = {sizeof request,
                          stream->device->impl,
                          stream->impl,
                          graft_source_kernel(next->code),
                          state->run->name,
                          handles,
                          (size_t)next->slot_count,
                          words,
                          (size_t)next->word_count,
                          next->group_count,
                          .storages = NULL};
  const graft_program_ops *ops = &stream->device->backend->tables.programs;
  if (next->group_count <= next->launch_groups) return ops->launch(&request);

  for (uint64_t first = 0; first < next->group_count; first += request.group_count) {
    const uint64_t left = next->group_count - first;
    request.group_count = left < next->launch_groups ? left : next->launch_groups;
    words[0] = first;
    GRAFT_TRY(ops->launch(&request));
  }
  return NULL;
}

static graft_status launch_matmul(const running *state, const launch *next,
                                  graft_scratch *scratch) {
  graft_tensor tensors[3];
  for (int32_t i = 0; i < 3; i++) {
    const matrices *factor = &next->factors[i];
    const graft_tensor *memory = memory_of(state, next->slots[i]);
    uint32_t element_bytes = graft_dtype_size_bytes(factor->dtype);
    int64_t offset_bytes = factor->offset * element_bytes;
    tensors[i] = (graft_tensor){memory->handle,
                                memory->offset_bytes + (uint64_t)offset_bytes,
                                memory->address ? (char *)memory->address + offset_bytes : NULL,
                                factor->sizes[0] * factor->sizes[1] * factor->sizes[2],
                                factor->sizes,
                                factor->strides,
                                3,
                                element_bytes,
                                factor->dtype,
                                i ? GRAFT_ACCESS_READ : GRAFT_ACCESS_WRITE};
  }
  const graft_stream *stream = state->run->stream;
  const graft_matmul request = {.struct_size = sizeof request,
                                .device = stream->device->impl,
                                .stream = stream->impl,
                                .out = &tensors[0],
                                .left = &tensors[1],
                                .right = &tensors[2],
                                .settings = state->run->settings,
                                .scratch = scratch};
  return stream->device->backend->tables.programs.matmul(&request);
}

static graft_status run_launches(const running *state) {
  const graft_executable *executable = state->executable;
  graft_stream *stream = state->run->stream;
  for (int32_t number = 0; number < executable->launch_count; number++) {
    const launch *next = &executable->launches[number];
    for (int32_t i = 0; i < next->slot_count; i++) GRAFT_TRY(provide(state, next->slots[i]));
    graft_scratch scratch = {.stream = stream};
    graft_status status =
        GRAFT_DEVICE_CALL(stream->device, next->factors ? launch_matmul(state, next, &scratch)
                                                        : launch_kernel(state, next));
    graft_stream_note_work(stream);
    graft_scratch_release(&scratch);
    if (status) return graft_status_note(status, "launching a program"); /* Too late to decline. */
    atomic_fetch_add_explicit(&stream->device->backend->programs->launch_count, 1,
                              memory_order_relaxed);
    for (int32_t i = 0; i < next->slot_count; i++)
      if (executable->temporaries[next->slots[i]].last_launch == number)
        give_back(state, next->slots[i]);
  }
  if (!executable->complaints.size_bytes) return NULL;
  return graft_alarm_watch(stream, memory_of(state, executable->slot_count - 1), state->token,
                           state->run->name, &executable->complaints);
}

graft_status graft_executable_run(const graft_executable *executable, const graft_run *run) {
  if (executable->whole) return graft_whole_run(executable->whole, run);
  size_t count = (size_t)(executable->slot_count - executable->bound_count);
  graft_arena arena;
  graft_arena_init(&arena);
  const running state = {executable, run, GRAFT_ARENA_NEW(&arena, graft_view, count),
                         executable->complaints.size_bytes ? graft_alarm_token() : 0};
  if (!state.temporaries) return graft_status_no_memory();
  for (size_t i = 0; i < count; i++) state.temporaries[i] = (graft_view){.stream = run->stream};
  graft_status status = run_launches(&state);
  for (size_t i = 0; i < count; i++) graft_buffer_release(state.temporaries[i].buffer);
  graft_arena_release(&arena);
  return status;
}
