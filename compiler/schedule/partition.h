/* Fusion: partitions a program into steps. It decides which values go through memory, and groups
 * the rest into kernels. */
#ifndef GRAFT_SCHEDULE_PARTITION_H
#define GRAFT_SCHEDULE_PARTITION_H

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
  /* Upper bounds. The words are the scalar arguments besides those of the strided accesses. */
  int32_t access_count, word_count, reduction_count;
} graft_step;

typedef struct graft_residence {
  bool is_stored;
  int32_t step; /* The last that writes it. */
  graft_place place;
} graft_residence;

typedef struct graft_partition {
  graft_step *first;
  int32_t step_count, slot_count;
  graft_residence *residences; /* By node. */
  uint64_t *temporary_bytes;   /* By slot. */
} graft_partition;

/* Without `fuses`, every primitive is a kernel. The result lives as long as the program. */
graft_status graft_partition_make(graft_program *program, bool fuses,
                                  graft_partition *out_partition);

/* Whether that step reads the node from memory, and if so, where. */
bool graft_partition_locate(const graft_partition *partition, const graft_step *step,
                            const graft_node *node, graft_place *out_place);

#endif
