/* A program as the instructions of graft/program.h, whose storages are still its slots. */
#ifndef GRAFT_PROGRAM_EXPORT_H
#define GRAFT_PROGRAM_EXPORT_H

#include "compiler/ir/assert_messages.h"
#include "compiler/ir/program.h"
#include "compiler/kernel/scalar_arg.h"

typedef struct graft_slot_use {
  graft_access access; /* 0 if it is unused. REPLACE if an output covers all of `reach_bytes`. */
  graft_dtype dtype;
  uint64_t reach_bytes; /* From its start. */
} graft_slot_use;

typedef struct graft_export {
  graft_instruction *instructions;
  graft_word *words;
  graft_slot_use *slots;
  int32_t instruction_count, word_count, slot_count;

  /* If there are any, the last slot is one uint64 more than the program has. It is given the number
   * of a check that failed, or one that no check has. */
  graft_complaints complaints;
} graft_export;

/* All of the result is in `arena`, but for the complaints' texts, which go to free(). */
graft_status graft_export_make(graft_program *program, graft_arena *arena, graft_export *out);

#endif
