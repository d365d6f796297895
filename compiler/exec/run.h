/* One run of a program, and the arguments of its kernels. */
#ifndef GRAFT_PROGRAM_RUN_H
#define GRAFT_PROGRAM_RUN_H

#include "compiler/kernel/scalar_arg.h"
#include "runtime/memory/view.h"

typedef struct graft_run {
  graft_stream *stream;
  const char *name; /* For messages. Borrowed for good. */

  /* By slot. Each is a graft_view, of which only the memory counts. An output may be exactly an
   * input that only its own elements depend on, and otherwise overlaps nothing. */
  const graft_tensor *const *tensors;
  uint64_t seed, offset;
  const graft_settings *settings; /* From graft_settings_get. */
} graft_run;

/* `memory` is that of its slot, if it has one. */
static inline uint64_t graft_word_value(const graft_word *word, const graft_run *run,
                                        const graft_tensor *memory, uint64_t token) {
  switch (word->kind) {
    case GRAFT_WORD_START: return word->value + memory->offset_bytes / word->element_bytes;
    case GRAFT_WORD_SEED: return run->seed;
    case GRAFT_WORD_OFFSET: return run->offset;
    case GRAFT_WORD_ALARM: return word->value + token;
    default: return word->value;
  }
}

#endif
