#include "compiler/exec/looped.h"

#include <stdatomic.h>
#include <string.h>

#include "compiler/passes/outline.h"
#include "runtime/base/status.h"
#include "runtime/copy/copy.h"
#include "runtime/memory/allocator.h"

/* What is kept of a graft_block. */
typedef struct step {
  graft_executable *executable; /* NULL if the block stores nothing. */
  struct step *body, *next;
  int64_t most_turns;
  int32_t condition, first_carried, carried_count;
} step;

struct graft_looped {
  step *first;
  int32_t bound_count, buffer_count;
  graft_outlined_buffer *buffers;
  graft_executable **executables; /* Those of all steps. */
  size_t executable_count;
  atomic_bool is_declined; /* So that the blocks before the declined one do not run again. */
};

/* ------------------------------------------------------------------------ Making */

typedef struct maker {
  graft_looped *looped;
  graft_device *device;
  graft_program *whole;
  bool fuses;
  FILE *log;
  graft_arena *arena;
} maker;

static size_t count_blocks(const graft_block *first) {
  size_t count = 0;
  for (const graft_block *block = first; block; block = block->next)
    count += 1 + count_blocks(block->body);
  return count;
}

static graft_status add_executable(const maker *state, graft_program *program, step *out_step) {
  if (state->log) {
    fputs("/* A block */\n", state->log);
    graft_program_print(program, state->log);
  }
  graft_status status = graft_executable_create(state->device, program, state->fuses, state->log,
                                                &out_step->executable);
  if (program->failure) graft_program_fail(state->whole, program->failure);
  if (!status) state->looped->executables[state->looped->executable_count++] = out_step->executable;
  return status;
}

static graft_status add_steps(const maker *state, graft_block *first, step **link) {
  for (graft_block *block = first; block; block = block->next) {
    step *added = *link = GRAFT_ARENA_NEW(state->arena, step, 1);
    if (!added) return graft_status_no_memory();
    *added = (step){.most_turns = block->most_turns,
                    .condition = block->condition,
                    .first_carried = block->first_carried,
                    .carried_count = block->carried_count};
    if (block->has_outputs) GRAFT_TRY(add_executable(state, &block->program, added));
    GRAFT_TRY(add_steps(state, block->body, &added->body));
    link = &added->next;
  }
  return NULL;
}

graft_status graft_looped_create(graft_device *device, graft_program *program, bool fuses,
                                 FILE *log, graft_arena *arena, graft_looped **out_looped) {
  graft_outline outline;
  GRAFT_TRY(graft_outline_make(program, &outline));
  graft_looped *looped = *out_looped = GRAFT_ARENA_NEW(arena, graft_looped, 1);
  if (!looped) return graft_status_no_memory();
  *looped = (graft_looped){
      .bound_count = program->buffer_count,
      .buffer_count = outline.buffer_count,
      .buffers = GRAFT_ARENA_NEW(arena, graft_outlined_buffer, outline.buffer_count),
      .executables = GRAFT_ARENA_NEW(arena, graft_executable *, count_blocks(outline.first))};
  if (!looped->buffers || !looped->executables) return graft_status_no_memory();
  memcpy(looped->buffers, outline.buffers, (size_t)outline.buffer_count * sizeof *outline.buffers);
  const maker state = {looped, device, program, fuses, log, arena};
  return add_steps(&state, outline.first, &looped->first);
}

void graft_looped_release(graft_looped *looped) {
  for (size_t i = 0; looped && i < looped->executable_count; i++)
    graft_executable_release(looped->executables[i]);
}

graft_status graft_looped_build(graft_device *device, const graft_looped *looped) {
  return graft_executables_build(device, looped->executables, looped->executable_count);
}

/* ------------------------------------------------------------------------ Running */

typedef struct runner {
  const graft_looped *looped;
  graft_run run;     /* With the temporaries among its tensors. */
  graft_view *views; /* By buffer. Only the temporaries are used. */
} runner;

static graft_status read_condition(const runner *state, int32_t buffer_index, bool *out_holds) {
  int64_t size;
  uint8_t byte = 0;
  graft_view host = graft_view_flat(1, GRAFT_DTYPE_BOOL, &size), device = host;
  host.tensor.address = &byte;
  device.stream = state->run.stream;
  graft_view_place(&device, state->views[buffer_index].buffer, 0);
  GRAFT_TRY(graft_copy_for_op(&host, &device));
  *out_holds = byte;
  return NULL;
}

static graft_status run_step(const runner *state, const step *next) {
  if (next->executable) GRAFT_TRY(graft_executable_run(next->executable, &state->run));
  bool goes_on = true;
  for (int64_t turn = 0; goes_on && turn < next->most_turns; turn++) {
    for (const step *inner = next->body; inner; inner = inner->next)
      GRAFT_TRY(run_step(state, inner));
    graft_view *pair = &state->views[next->first_carried];
    for (int32_t i = 0; i < next->carried_count; i++, pair += 2) {
      const graft_view old = pair[0];
      pair[0] = pair[1];
      pair[1] = old;
    }
    if (next->condition >= 0) GRAFT_TRY(read_condition(state, next->condition, &goes_on));
  }
  return NULL;
}

static graft_status allocate_temporaries(const runner *state, int32_t number) {
  const graft_looped *looped = state->looped;
  for (int32_t i = looped->bound_count; i < looped->buffer_count; i++) {
    if (looped->buffers[i].first_block != number) continue;
    graft_buffer *buffer;
    GRAFT_TRY(graft_buffer_allocate(state->run.stream, looped->buffers[i].size_bytes, &buffer));
    graft_view_place(&state->views[i], buffer, 0);
  }
  return NULL;
}

/* Those that no block after that one needs. */
static void release_temporaries(const runner *state, int32_t number) {
  const graft_looped *looped = state->looped;
  for (int32_t i = looped->bound_count; i < looped->buffer_count; i++) {
    if (looped->buffers[i].last_block > number) continue;
    graft_buffer_release(state->views[i].buffer);
    state->views[i].buffer = NULL;
  }
}

static graft_status run_steps(const runner *state) {
  int32_t number = 0;
  for (const step *next = state->looped->first; next; next = next->next, number++) {
    GRAFT_TRY(allocate_temporaries(state, number));
    GRAFT_TRY(run_step(state, next));
    release_temporaries(state, number);
  }
  return NULL;
}

graft_status graft_looped_run(graft_looped *looped, const graft_run *run) {
  if (looped->is_declined) return GRAFT_DECLINED;
  graft_arena arena;
  graft_arena_init(&arena);
  runner state = {looped, *run, GRAFT_ARENA_NEW(&arena, graft_view, looped->buffer_count)};
  const graft_tensor **tensors =
      GRAFT_ARENA_NEW(&arena, const graft_tensor *, looped->buffer_count);
  graft_status status;
  if (state.views && tensors) {
    for (int32_t i = 0; i < looped->buffer_count; i++) {
      state.views[i] = (graft_view){.stream = run->stream};
      tensors[i] = i < looped->bound_count ? run->tensors[i] : &state.views[i].tensor;
    }
    state.run.tensors = tensors;
    status = run_steps(&state);
    if (status == GRAFT_DECLINED) looped->is_declined = true;
    release_temporaries(&state, INT32_MAX);
  } else {
    status = graft_status_no_memory();
  }
  graft_arena_release(&arena);
  return status;
}
