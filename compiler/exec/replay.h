/* The plan of a graph: replay_plan.c makes it, and replay.c follows it. */
#ifndef GRAFT_PROGRAM_REPLAY_H
#define GRAFT_PROGRAM_REPLAY_H

#include "compiler/exec/fusion.h"

/* A fusion, or else a call of its one op. */
typedef struct graft_replay_task {
  const size_t *op_indices;
  size_t op_count;
  graft_fusion fusion;
  const int32_t *dropped; /* The buffers that nothing later needs. */
  size_t dropped_count;
} graft_replay_task;

struct graft_replay {
  graft_backend *backend;
  const graft_graph *graph;
  graft_replay_task *tasks;
  size_t task_count;

  /* What the plan rests on. */
  const graft_op **fused_ops; /* Each once. */
  size_t fused_kind_count, fused_count;
  bool prefers_fallback, is_deterministic;

  graft_arena arena;
};

#endif
