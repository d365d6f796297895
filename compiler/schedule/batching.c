/* One pass, from the last launch to the first. A launch is put off until the next batch of its
 * kernel, if nothing in between has to follow it. Batches are numbered backwards until the end. */
#include "compiler/schedule/batching.h"

/* A launch that is put off keeps its temporaries for longer. Kernels that move more than this take
 * longer than their launches do, and so gain little. */
enum { MAX_BATCH_TEMPORARY_BYTES = 16 << 20 };

/* A kernel's earliest batch so far. */
typedef struct open_batch {
  const void *kernel;
  int32_t number;
  uint64_t temporary_bytes;
} open_batch;

/* One more than the number of the earliest batch so far that does that to a buffer, or 0. */
typedef struct next_uses {
  int32_t read, write;
} next_uses;

typedef struct batcher {
  const graft_partition *partition;
  next_uses *uses; /* By buffer. */
  open_batch *open;
  int32_t open_count, batch_count;
} batcher;

static bool writes(const batcher *state, const graft_region *region, int32_t buffer_index) {
  for (int32_t i = 0; i < region->store_count; i++)
    if (region->stores[i].place.buffer_index == buffer_index) return true;
  /* An op's scratch belongs to no store, so all that an op touches counts, except its operands. */
  for (int32_t i = 0; region->op && i < region->op->operand_count; i++) {
    graft_place operand;
    if (graft_partition_locate(state->partition, region, region->op->operands[i], &operand) &&
        operand.buffer_index == buffer_index)
      return false;
  }
  return region->op || buffer_index == state->partition->buffer_count;
}

/* The lowest number that the launch's batch may have. */
static int32_t find_bound(const batcher *state, const graft_batch_candidate *launch) {
  int32_t bound = 0;
  for (int32_t i = 0; i < launch->buffer_count; i++) {
    const next_uses *next = &state->uses[launch->buffer_indices[i]];
    if (next->write > bound) bound = next->write;
    if (next->read > bound && writes(state, launch->region, launch->buffer_indices[i]))
      bound = next->read;
  }
  return bound;
}

static uint64_t count_temporary_bytes(const batcher *state, const graft_batch_candidate *launch) {
  uint64_t size_bytes = 0;
  for (int32_t i = 0; i < launch->buffer_count; i++)
    size_bytes += state->partition->temporary_bytes[launch->buffer_indices[i]];
  return size_bytes;
}

static int32_t choose_batch(batcher *state, const graft_batch_candidate *launch) {
  if (!launch->kernel) return state->batch_count++;
  open_batch *batch = state->open;
  while (batch < state->open + state->open_count && batch->kernel != launch->kernel) batch++;
  const bool is_first = batch == state->open + state->open_count;
  state->open_count += is_first;

  const uint64_t size_bytes = count_temporary_bytes(state, launch);
  if (is_first || batch->number < find_bound(state, launch) ||
      batch->temporary_bytes + size_bytes > MAX_BATCH_TEMPORARY_BYTES)
    *batch = (open_batch){.kernel = launch->kernel, .number = state->batch_count++};
  batch->temporary_bytes += size_bytes;
  return batch->number;
}

static void note_uses(batcher *state, const graft_batch_candidate *launch, int32_t batch) {
  for (int32_t i = 0; i < launch->buffer_count; i++) {
    next_uses *next = &state->uses[launch->buffer_indices[i]];
    const bool is_written = writes(state, launch->region, launch->buffer_indices[i]);
    int32_t *use = is_written ? &next->write : &next->read;
    if (*use <= batch) *use = batch + 1;
  }
}

const int32_t *graft_batching_choose(graft_program *program, const graft_partition *partition,
                                     const graft_batch_candidate *launches, int32_t count) {
  int32_t *batches = graft_program_take(program, (size_t)count, sizeof *batches);
  batcher state = {
      .partition = partition,
      .uses = graft_program_take(program, (size_t)partition->buffer_count + 1, sizeof(next_uses)),
      .open = graft_program_take(program, (size_t)count, sizeof(open_batch)),
  };
  if (program->failure) return NULL;
  for (int32_t i = count - 1; i >= 0; i--) {
    batches[i] = choose_batch(&state, &launches[i]);
    note_uses(&state, &launches[i], batches[i]);
  }
  for (int32_t i = 0; i < count; i++) batches[i] = state.batch_count - 1 - batches[i];
  return batches;
}
