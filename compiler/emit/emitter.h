/* What the parts of the emitter share: emit.c prints statements, and expression.c the rest. */
#ifndef GRAFT_EMIT_EMITTER_H
#define GRAFT_EMIT_EMITTER_H

#include "compiler/emit/emit.h"
#include "compiler/emit/support.h"
#include "compiler/emit/support_pairs.h"
#include "compiler/emit/vectors.h"

typedef struct graft_emitter {
  const graft_dialect *dialect;
  FILE *file; /* No other thread has it. */
  graft_vector_uses vectors;
  uint32_t support; /* The GRAFT_SUPPORT_ functions that have been called so far. */
  bool is_batched;
  bool has_group_variable; /* `group` is declared, and stands for the dialect's index. */
  uint32_t fragment_ops;   /* A bit for each that has been used so far. */
  bool lacks_int64;        /* See graft_kir_kernel. */
  graft_pair_uses pair_uses;
} graft_emitter;

/* Whether such an element is a graft_pair. */
static inline bool graft_emit_is_pair(const graft_emitter *emitter, graft_dtype dtype) {
  return emitter->lacks_int64 && dtype != GRAFT_DTYPE_FLOAT64 && graft_dtype_size_bytes(dtype) == 8;
}

static inline const char *graft_emit_type_name(const graft_emitter *emitter, graft_dtype dtype) {
  return graft_emit_is_pair(emitter, dtype) ? "graft_pair" : graft_support_type(dtype);
}

/* An entry point counts groups in these two types. With pairs, a launch has fewer than 2^31. */
static inline const char *graft_emit_group_type(const graft_emitter *emitter) {
  return emitter->lacks_int64 ? "unsigned" : "graft_uint64";
}

static inline const char *graft_emit_range_type(const graft_emitter *emitter) {
  return emitter->lacks_int64 ? "int" : "graft_int64";
}

/* Follows a word that is known to fit 32 bits. */
static inline const char *graft_emit_low_half(const graft_emitter *emitter) {
  return emitter->lacks_int64 ? ".low" : "";
}

static inline void graft_emit_text(graft_emitter *emitter, const char *text) {
  while (*text) putc_unlocked(*text++, emitter->file);
}

/* Not negative. */
void graft_emit_number(graft_emitter *emitter, int64_t number);

void graft_emit_scalar_argument(graft_emitter *emitter, int32_t scalar_arg);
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

/* Prints a range entry from its parameters up to its copy of the words. */
void graft_emit_range_parameters(graft_emitter *emitter);

/* In batch.c. These print the entry point from its parameters up to the kernel's prologue. The
 * second leaves a loop over the groups open. */
void graft_emit_batched_grid_entry(graft_emitter *emitter, const graft_kir_kernel *kernel);
void graft_emit_batched_range_entry(graft_emitter *emitter, const graft_kir_kernel *kernel);

/* ------------------------------------------------------------------------ pairs.c
 * Only for a kernel that `lacks_int64`, but for graft_emit_near_index. */

/* Prints the expression and returns true, if it would otherwise need a 64-bit integer. */
bool graft_emit_pair_expr(graft_emitter *emitter, graft_kir_value expr);

/* One that is no pair, and whose `integer` does not fit an int. */
void graft_emit_wide_constant(graft_emitter *emitter, graft_kir_value constant);

/* An index, of any dtype, into private or workgroup memory. */
void graft_emit_near_index(graft_emitter *emitter, graft_kir_value index);

/* The address of that element of global memory, for an index that is a pair. With a NULL index, it
 * is where the memory starts in its buffer. */
void graft_emit_far_address(graft_emitter *emitter, const graft_kir_variable *memory,
                            graft_kir_value index);

void graft_emit_pair_atomic_add(graft_emitter *emitter, const graft_kir_statement *add);

#endif
