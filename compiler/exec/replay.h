/* The plan of a graph: replay_plan.c makes it, and replay.c follows it. */
#ifndef GRAFT_PROGRAM_REPLAY_H
#define GRAFT_PROGRAM_REPLAY_H

#include "compiler/exec/fusion.h"

/* A fusion, or else a call of its one op. */
typedef struct graft_replay_stage {
  const size_t *op_indices;
  size_t op_count;
  graft_fusion fusion;
  const int32_t *dropped; /* The cells that nothing later needs. */
  size_t dropped_count;
} graft_replay_stage;

struct graft_replay {
  graft_backend *backend;
  const graft_graph *graph;
  graft_replay_stage *stages;
  size_t stage_count;

  /* What the plan rests on. */
  const graft_op **fused_ops; /* Each once. */
  size_t fused_kind_count, fused_count;
  bool leaves_to_host, is_deterministic;

  graft_arena arena;
};

#endif
