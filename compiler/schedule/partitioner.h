/* What the parts of fusion share. partition.c goes through a program's outputs, partition_values.c
 * stores each value that they need, partition_regions.c chooses the kernel of each store, and
 * partition_loads.c follows which kernels load from each buffer. */
#ifndef GRAFT_SCHEDULE_PARTITIONER_H
#define GRAFT_SCHEDULE_PARTITIONER_H

#include "compiler/schedule/partition.h"

enum { GRAFT_MAX_FUSED_ACCESSES = 36 };

/* Fusion is greedy, and starts from the outputs. To store a value, graft_fuse_visit goes through
 * its operands and decides for each whether to compute it in the same kernel or to materialize it
 * first. The store then joins an existing region if one fits, and otherwise starts a new one. */
typedef struct graft_partitioner {
  graft_program *program;
  graft_partition *partition;
  bool fuses;
  graft_region **regions;
  const graft_node **destinations; /* By node: the output that it can be stored straight into. */
  int32_t *visited_by;             /* By node: the analysis that saw it last. */
  const bool *is_nested;           /* By node. See graft_fuse_find_nested. */
  int32_t *readers;                /* By buffer: one more than the last region that reads it. */
  int32_t analysis_count, first_fusible;
  /* By rank: the number of the last region of one element, plus one. */
  int32_t scalar_regions[GRAFT_MAX_RANK + 1];
  bool keeps_scalars_apart; /* Unrelated single numbers do not share those regions. */
  struct buffer_use *uses;  /* By buffer, from the first output that overwrites. */
} graft_partitioner;

/* What a value needs of the kernel that computes it. */
typedef struct graft_fusion_analysis {
  int32_t number;
  const graft_shape *own_shape;
  graft_shape shape;
  graft_dims mask;
  int32_t last_awaited; /* The last region that has to end first. */
  /* The last region that produces an operand. The value may share that region. */
  int32_t last_used;
  int32_t access_count, scalar_arg_count, reduction_count;
  /* The buffers of which it reads at least as many elements as it has. */
  int32_t buffer_indices[GRAFT_MAX_FUSED_ACCESSES], buffer_count;
  const graft_node *first_reduction, *contraction;
  const graft_kernel_store *second_store; /* One that has to be in the same kernel, or NULL. */
} graft_fusion_analysis;

static inline int32_t max_of(int32_t a, int32_t b) { return a > b ? a : b; }

static inline graft_kernel_store store_of(const graft_node *output) {
  return (graft_kernel_store){.value = output->operands[0],
                              .place = {output->buffer_index, output->layout}};
}

/* ------------------------------------------------------------------------ partition_regions.c */

graft_fusion_analysis graft_fuse_begin_analysis(graft_partitioner *state, const graft_shape *shape);

/* Adds a value to the analysis, and materializes those operands that its kernel will not compute.
 * At a `depth` of 0, the kernel computes the value itself. */
void graft_fuse_visit(graft_partitioner *state, graft_fusion_analysis *found,
                      const graft_node *node, int32_t depth);

/* NULL if the program has failed. */
graft_region *graft_fuse_add_region(graft_partitioner *state, const graft_shape *shape);

/* Returns the number of its region. */
int32_t graft_fuse_add_store(graft_partitioner *state, const graft_fusion_analysis *found,
                             graft_kernel_store store, bool may_fuse);

/* ------------------------------------------------------------------------ partition_values.c */

/* An upper bound, with the temporaries. */
size_t graft_fuse_count_buffers(const graft_program *program);

/* By node: whether it is a concatenation whose only use is as a part of another. Its own parts then
 * go straight to their final places. */
const bool *graft_fuse_find_nested(graft_program *program, const bool *is_used);

/* Whether the node is an input that the place holds. */
bool graft_fuse_is_already_at(const graft_node *node, const graft_place *place);

/* These two return the number of the last region that writes to the place, or -1. */
int32_t graft_fuse_compute_into(graft_partitioner *state, const graft_node *value,
                                const graft_place *place);
int32_t graft_fuse_store_scatter(graft_partitioner *state, const graft_node *node,
                                 const graft_place *place);

/* Stores the node in its destination or in a temporary, unless that has been done. */
void graft_fuse_materialize(graft_partitioner *state, const graft_node *node);

/* ------------------------------------------------------------------------ partition_loads.c */

/* Whether a kernel would load an input after an earlier one has written over it. */
bool graft_fuse_loads_too_late(graft_partitioner *state);

/* For an output that has `overwrites`. */
void graft_fuse_store_over_input(graft_partitioner *state, const graft_node *output);

/* A materialized value whose users all came into its own kernel needs no memory after all. */
void graft_fuse_drop_unread_stores(graft_partitioner *state);

#endif
