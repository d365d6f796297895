/* What the two halves of the emitter share: emit.c prints statements, and expression.c the rest. */
#ifndef GRAFT_EMIT_EMITTER_H
#define GRAFT_EMIT_EMITTER_H

#include "compiler/emit/emit.h"
#include "compiler/emit/support.h"
#include "compiler/emit/vectors.h"

typedef struct graft_emitter {
  const graft_dialect *dialect;
  FILE *file; /* No other thread has it. */
  graft_vector_uses vectors;
  uint32_t support; /* The GRAFT_SUPPORT_ functions that have been called so far. */
  bool is_batched;
  bool has_group_variable; /* `group` is declared, and stands for the dialect's index. */
  uint32_t fragment_ops;   /* A bit for each that has been used so far. */
} graft_emitter;

static inline void graft_emit_text(graft_emitter *emitter, const char *text) {
  while (*text) putc_unlocked(*text++, emitter->file);
}

/* Not negative. */
void graft_emit_number(graft_emitter *emitter, int64_t number);

void graft_emit_name(graft_emitter *emitter, const graft_kir_variable *variable);
void graft_emit_cast(graft_emitter *emitter, graft_dtype dtype);
void graft_emit_type(graft_emitter *emitter, graft_kir_type type);
void graft_emit_element(graft_emitter *emitter, const graft_kir_variable *memory,
                        graft_kir_value index);

/* That element, or the vector that starts there. */
void graft_emit_access(graft_emitter *emitter, const graft_kir_variable *memory,
                       graft_kir_value index, graft_kir_type type);

/* With no parentheses around it. */
void graft_emit_expr(graft_emitter *emitter, graft_kir_value expr);

/* In batch.c. These print the entry point from its parameters up to the kernel's prologue. The
 * second leaves a loop over the groups open. */
void graft_emit_batched_grid_entry(graft_emitter *emitter, const graft_kir_kernel *kernel);
void graft_emit_batched_range_entry(graft_emitter *emitter, const graft_kir_kernel *kernel);

#endif
