/* Puts the buffers of an exported program in the storages of one run. */
#ifndef GRAFT_PROGRAM_PLACEMENT_H
#define GRAFT_PROGRAM_PLACEMENT_H

#include "compiler/buckets/bucketing.h"
#include "compiler/emit/export.h"
#include "compiler/exec/run.h"

/* All that a source depends on of where a buffer is. It is zeroed if the buffer is unused. Places
 * are compared as bytes. */
typedef struct graft_storage_place {
  uint64_t allocation_bytes;
  int32_t storage;
  int32_t start_word;  /* -1 if the buffer is known to start where its storage does. */
  int64_t reaches_all; /* Of the storage but its slack. */
} graft_storage_place;

typedef struct graft_placement {
  graft_storage_place *places; /* By buffer. */

  /* GRAFT_ACCESS_REPLACE takes no account of slack here. See graft_bucket_program. */
  graft_span *storages;
  uint64_t *used_bytes;
  size_t storage_count;

  uint64_t *words;
  size_t word_count;
} graft_placement;

/* `views` is by buffer, and has the assert flag. A buffer that leaves out some of its storage gets
 * a word for its start, so that one kernel serves every start. But if the run `is_padded`, one
 * that starts at 0 gets none, since it can then be read without a gather. */
graft_status graft_placement_make(const graft_export *program, const graft_run *run,
                                  const graft_view *const *views, bool is_padded,
                                  graft_arena *arena, graft_placement *out);

/* The program's instructions in those storages, of which it gets copies with no handles. */
graft_status graft_placement_bind(const graft_placement *placement, const graft_export *program,
                                  graft_arena *arena, graft_bound_program *out);

#endif
