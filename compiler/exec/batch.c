#include "compiler/exec/batch.h"

#include <assert.h>

#include "compiler/exec/eager.h"
#include "compiler/kernel/kir.h"
#include "runtime/device/loss.h"
#include "runtime/device/state.h"
#include "runtime/device/stream.h"

/* The runs of one kernel that have yet to be launched. */
typedef struct graft_open_launch {
  struct graft_open_launch *next;
  graft_launch request; /* Its groups are those of the runs so far. */
  size_t run_count, batch_size;
  void *handles[GRAFT_MAX_SCALAR_ARGS];
  uint64_t words[GRAFT_MAX_SCALAR_ARGS];
} open_launch;

static open_launch *find_launch(graft_launch_batch *batch, const graft_launch *run,
                                size_t batch_size) {
  open_launch *found = batch->launches;
  while (found && found->request.kernel != run->kernel) found = found->next;
  if (found) return found;
  found = GRAFT_ARENA_NEW(batch->arena, open_launch, 1);
  if (!found) return NULL;
  found->next = batch->launches;
  found->request = *run;
  found->request.handles = found->handles;
  found->request.handle_count = batch_size * run->handle_count;
  found->request.words = found->words;
  found->request.word_count = batch_size * (1 + run->word_count);
  found->request.group_count = 0;
  found->run_count = 0;
  found->batch_size = batch_size;
  assert(found->request.handle_count + found->request.word_count <= GRAFT_MAX_SCALAR_ARGS);
  return batch->launches = found;
}

/* Fills the batch's unused slots. They start past the last group, so no group selects them, and
 * they repeat the first run's handles. */
static void pad(open_launch *open) {
  const size_t run_handles = open->request.handle_count / open->batch_size;
  const size_t run_words = open->request.word_count / open->batch_size;
  for (size_t i = open->run_count * run_handles; i < open->request.handle_count; i++)
    open->handles[i] = open->handles[i % run_handles];
  for (size_t i = open->run_count * run_words; i < open->request.word_count; i++)
    open->words[i] = open->request.group_count;
}

static graft_status launch(graft_stream *stream, open_launch *open) {
  if (!open->run_count) return NULL;
  pad(open);
  graft_backend *backend = stream->device->backend;
  graft_status status =
      GRAFT_DEVICE_CALL(stream->device, backend->tables.programs.launch(&open->request));
  graft_stream_note_work(stream);
  open->run_count = 0;
  open->request.group_count = 0;
  if (!status) atomic_fetch_add_explicit(&backend->programs->launch_count, 1, memory_order_relaxed);
  return graft_status_note(status, "launching a program");
}

graft_status graft_launch_batch_add(graft_launch_batch *batch, const graft_launch *run,
                                    int32_t batch_size, uint64_t max_groups) {
  open_launch *open = find_launch(batch, run, (size_t)batch_size);
  if (!open) return graft_status_no_memory();
  if (open->run_count == open->batch_size ||
      open->request.group_count + run->group_count > max_groups)
    GRAFT_TRY(launch(batch->stream, open));

  void **handles = open->handles + open->run_count * run->handle_count;
  for (size_t i = 0; i < run->handle_count; i++) handles[i] = run->handles[i];
  uint64_t *words = open->words + open->run_count * (1 + run->word_count);
  words[0] = open->request.group_count;
  memcpy(words + 1, run->words, run->word_count * sizeof *words);
  open->request.group_count += run->group_count;
  open->run_count++;
  return NULL;
}

graft_status graft_launch_batch_flush(graft_launch_batch *batch) {
  for (open_launch *open = batch->launches; open; open = open->next)
    GRAFT_TRY(launch(batch->stream, open));
  return NULL;
}
