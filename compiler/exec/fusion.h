/* A run of a graph's ops, as one program. */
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

/* How many nodes the op's program has by itself. Declines if it has none, or with `must_be_plain`,
 * if it has one that the CPU's own kernel is likely to beat. */
graft_status graft_fusion_measure(graft_fuser *fuser, size_t op_index, bool must_be_plain,
                                  int32_t *out_node_count);

/* Of ops on one device that have been measured. Copies with effects come last, and each is to a
 * buffer of its own, from one that no copy is to. Its executable is yet to be built. */
graft_status graft_fusion_create(graft_fuser *fuser, const size_t *op_indices, size_t count,
                                 graft_fusion *out_fusion);

#endif
