/* Fusion: partitions a program into regions. It decides which values go through memory, and groups
 * the rest into kernels. */
#ifndef GRAFT_SCHEDULE_PARTITION_H
#define GRAFT_SCHEDULE_PARTITION_H

#include "compiler/ir/program.h"

enum {
  GRAFT_MAX_STORES = 16,
  GRAFT_MAX_REDUCTIONS = 16,
  GRAFT_MAX_SCRATCH = 4,
  GRAFT_MAX_CONTRACTION_ACCESSES = 12
};

/* Buffers past the program's own are temporary. */
typedef struct graft_place {
  int32_t buffer_index;
  graft_layout layout;
} graft_place;

/* Where the real (0) or imaginary (1) parts of a complex place are, counted in parts. */
static inline graft_place graft_place_of_part(const graft_place *place, int32_t part) {
  return (graft_place){place->buffer_index, graft_layout_of_part(&place->layout, part)};
}

typedef struct graft_kernel_store {
  const graft_node *value;
  graft_place place;
  bool scatters;   /* The value is a scatter, and the place holds its base. */
  bool is_ordered; /* One lane scatters each row, in row-major order. */
} graft_kernel_store;

/* A high-level op, or one kernel. A kernel covers `shape`, row by row, where a row is all that lies
 * along the dimensions in `mask`. Its reductions are all of rows, and each of its stores has that
 * shape or one element for each row. */
typedef struct graft_region {
  struct graft_region *next;
  int32_t number;
  const graft_node *op;  /* NULL for a kernel. Otherwise the stores are its results. */
  int32_t first_scratch; /* Of a template: GRAFT_MAX_SCRATCH temporaries, which it gives sizes. */
  const char *origin;    /* Of its first reduction, or else of its last store. */
  graft_shape shape;
  graft_dims mask;
  const graft_node *contraction; /* If it has one, that is its only reduction. */
  graft_kernel_store stores[GRAFT_MAX_STORES];
  int32_t store_count;
  /* Upper bounds. `scalar_arg_count` leaves out the arguments of the strided accesses. */
  int32_t access_count, scalar_arg_count, reduction_count;
} graft_region;

/* Where a materialized node is stored. */
typedef struct graft_buffer_assignment {
  bool is_materialized;
  int32_t region; /* The last region that writes to it. */
  graft_place place;
} graft_buffer_assignment;

typedef struct graft_partition {
  graft_region *first;
  int32_t region_count, buffer_count;
  graft_buffer_assignment *assignments; /* By node. */
  uint64_t *temporary_bytes;            /* By buffer. */
} graft_partition;

/* Whether the arguments of a contraction's tiled kernel, whose axes are padded, would fit. */
static inline bool graft_tiles_have_room(uint32_t max_arguments, int32_t access_count,
                                         int32_t scalar_arg_count) {
  enum { OWN_ARGUMENTS = 28, ACCESS_ARGUMENTS = 10 };
  return access_count <= GRAFT_MAX_CONTRACTION_ACCESSES &&
         (uint32_t)(OWN_ARGUMENTS + ACCESS_ARGUMENTS * access_count + scalar_arg_count) <=
             max_arguments;
}

/* Without `fuses`, every primitive is a kernel. The result lives as long as the program. */
graft_status graft_partition_make(graft_program *program, bool fuses,
                                  graft_partition *out_partition);

/* Whether that region reads the node from memory, and if so, where. */
bool graft_partition_locate(const graft_partition *partition, const graft_region *region,
                            const graft_node *node, graft_place *out_place);

#endif
