/* Fusion: decides which values go through memory, and groups the rest into kernels. */
#ifndef GRAFT_PROGRAM_SCHEDULE_H
#define GRAFT_PROGRAM_SCHEDULE_H

#include "compiler/ir/program.h"

enum { GRAFT_MAX_STORES = 16, GRAFT_MAX_REDUCTIONS = 16 };

/* Slots past the program's own are temporary. */
typedef struct graft_place {
  int32_t slot;
  graft_layout layout;
} graft_place;

typedef struct graft_kernel_store {
  const graft_node *value;
  graft_place place;
  bool scatters;   /* The value is a scatter, and the place holds its base. */
  bool is_ordered; /* One lane scatters each row, in row-major order. */
} graft_kernel_store;

/* A matmul, or one kernel. A kernel covers `shape`, row by row, where a row is all that lies along
 * the dimensions in `mask`. Its reductions are all of rows, and each of its stores has that shape
 * or one element for each row. */
typedef struct graft_step {
  struct graft_step *next;
  int32_t number;
  bool is_matmul;
  const char *origin; /* Of its first reduction, or else of its last store. */
  graft_shape shape;
  graft_dims mask;
  graft_kernel_store stores[GRAFT_MAX_STORES];
  int32_t store_count;
  int32_t walk_count, word_count, reduction_count; /* At most; the words are besides the walks'. */
} graft_step;

typedef struct graft_residence {
  bool is_stored;
  int32_t step; /* The last that writes it. */
  graft_place place;
} graft_residence;

typedef struct graft_schedule {
  graft_step *first;
  int32_t step_count, slot_count;
  graft_residence *residences; /* By node. */
  uint64_t *temporary_bytes;   /* By slot. */
} graft_schedule;

/* Without `fuses`, every primitive is a kernel. The result lives as long as the program. */
graft_status graft_schedule_make(graft_program *program, bool fuses, graft_schedule *out_schedule);

/* Whether that step reads the node from memory, and if so, where. */
bool graft_schedule_locate(const graft_schedule *schedule, const graft_step *step,
                           const graft_node *node, graft_place *out_place);

#endif
