/* One run of a program, and the arguments of its kernels. */
#ifndef GRAFT_PROGRAM_RUN_H
#define GRAFT_PROGRAM_RUN_H

#include "compiler/kernel/scalar_arg.h"
#include "runtime/memory/view.h"

typedef struct graft_run {
  graft_stream *stream;
  const char *name; /* For messages. Borrowed for good. */

  /* By buffer. Each is a graft_view, of which only the memory counts. An output may be exactly an
   * input that only its own elements depend on, and otherwise overlaps nothing. */
  const graft_tensor *const *tensors;
  uint64_t seed, offset;
  const graft_settings *settings; /* From graft_settings_get. */
} graft_run;

/* `memory` is that of its buffer, if it has one. */
static inline uint64_t graft_scalar_arg_value(const graft_scalar_arg *scalar_arg,
                                              const graft_run *run, const graft_tensor *memory,
                                              uint64_t token) {
  switch (scalar_arg->kind) {
    case GRAFT_SCALAR_ARG_START:
      return scalar_arg->value + memory->offset_bytes / scalar_arg->element_bytes;
    case GRAFT_SCALAR_ARG_SEED: return run->seed >> scalar_arg->shift_bits;
    case GRAFT_SCALAR_ARG_OFFSET: return run->offset >> scalar_arg->shift_bits;
    case GRAFT_SCALAR_ARG_ASSERT_TOKEN: return scalar_arg->value + token;
    default: return scalar_arg->value;
  }
}

#endif
