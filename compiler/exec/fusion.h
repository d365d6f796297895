/* Fuses consecutive ops of a graph into one program. */
#ifndef GRAFT_PROGRAM_FUSION_H
#define GRAFT_PROGRAM_FUSION_H

#include "compiler/exec/executable.h"
#include "compiler/graph.h"

/* What the fusions of one graph share. */
typedef struct graft_fuser graft_fuser;

typedef struct graft_fusion {
  graft_executable *executable;
  int32_t binding_count;
  struct graft_fusion_binding {
    int32_t buffer; /* Or -1 if the binding is unused. */
    bool is_new, is_written;
  } * bindings;
} graft_fusion;

/* It lives in the arena, and so do the fusions' bindings. NULL if the heap is exhausted. */
graft_fuser *graft_fuser_create(const graft_graph *graph, bool is_deterministic,
                                graft_arena *arena);

/* Counts the nodes of the op's program alone. Declines if the op cannot be lowered, or with
 * `must_be_plain`, if the CPU's own kernel is likely to be faster. */
graft_status graft_fusion_measure(graft_fuser *fuser, size_t op_index, bool must_be_plain,
                                  int32_t *out_node_count);

/* The ops are on one device, and graft_fusion_measure has accepted each. Ops with effects, which
 * are copies, come last. No two of them write the same buffer, and none reads a buffer that one
 * writes. The caller still has to build the executable. */
graft_status graft_fusion_create(graft_fuser *fuser, const size_t *op_indices, size_t count,
                                 graft_fusion *out_fusion);

#endif
