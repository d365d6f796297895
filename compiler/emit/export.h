/* A program as the instructions of graft/program.h, whose storages are still its buffers. */
#ifndef GRAFT_PROGRAM_EXPORT_H
#define GRAFT_PROGRAM_EXPORT_H

#include "compiler/ir/assert_messages.h"
#include "compiler/ir/program.h"
#include "compiler/kernel/scalar_arg.h"

typedef struct graft_buffer_use {
  graft_access access; /* 0 if it is unused. REPLACE if an output covers all of `reach_bytes`. */
  graft_dtype dtype;
  uint64_t reach_bytes; /* From its start. */
} graft_buffer_use;

typedef struct graft_export {
  graft_instruction *instructions;
  const void **attributes; /* By instruction. */
  graft_scalar_arg *scalar_args;
  graft_buffer_use *buffers;
  int32_t instruction_count, scalar_arg_count, buffer_count;

  /* If there are messages, the program has one extra buffer, which is the last: a uint64 that
   * receives the number of a failed check, or UINT32_MAX if none failed. */
  graft_assert_messages messages;
} graft_export;

/* All of the result is in `arena`, but for the messages' texts, which go to free(). */
graft_status graft_export_make(graft_program *program, graft_arena *arena, graft_export *out);

#endif
