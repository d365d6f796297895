/* Vector types and their functions, in GCC's vector extensions. A source defines those it uses. */
#ifndef GRAFT_EMIT_VECTORS_H
#define GRAFT_EMIT_VECTORS_H

#include "compiler/kernel/kir.h"

typedef enum graft_vector_part {
  GRAFT_VECTOR_TYPE,
  GRAFT_VECTOR_MULTIPLY_ADD, /* A scalar type has only this one. */
  GRAFT_VECTOR_SPLAT,
  GRAFT_VECTOR_LOW, /* The two halves of GRAFT_KIR_INTERLEAVE. */
  GRAFT_VECTOR_HIGH,
} graft_vector_part;

enum { GRAFT_VECTOR_DTYPE_COUNT = 3, GRAFT_VECTOR_WIDTH_COUNT = 32 };

/* A bit for each part, by dtype and by the logarithm of the width. It starts zeroed. */
typedef struct graft_vector_uses {
  uint8_t parts[GRAFT_VECTOR_DTYPE_COUNT][GRAFT_VECTOR_WIDTH_COUNT];
} graft_vector_uses;

/* Prints the part's name, and notes that it has to be defined. */
void graft_vector_use(graft_vector_uses *uses, graft_kir_type type, graft_vector_part part,
                      FILE *file);

void graft_vector_define(const graft_vector_uses *uses, const graft_dialect *dialect, FILE *file);

#endif
