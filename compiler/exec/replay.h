/* The plan of a graph: replay_plan.c makes it, and replay.c follows it. */
#ifndef GRAFT_PROGRAM_REPLAY_H
#define GRAFT_PROGRAM_REPLAY_H

#include <pthread.h>
#include <stdatomic.h>

#include "compiler/exec/fusion.h"

/* A fusion, or else a call of its one op. */
typedef struct graft_replay_task {
  const size_t *op_indices;
  size_t op_count;
  graft_fusion fusion;
  const int32_t *dropped; /* The buffers that nothing later needs. */
  size_t dropped_count;

  /* What runs in its place, once the plugin has declined the fusion. */
  _Atomic(struct graft_replay_tasks *) pieces;
} graft_replay_task;

typedef struct graft_replay_tasks {
  graft_replay_task *items;
  size_t count;
} graft_replay_tasks;

struct graft_replay {
  graft_backend *backend;
  const graft_graph *graph;
  graft_replay_tasks tasks;

  /* What the plan rests on. */
  const graft_op **fused_ops; /* Each once. */
  size_t fused_kind_count, fused_count;
  bool prefers_fallback, is_deterministic;

  pthread_mutex_t mutex; /* Guards the rest, which runs need in order to split a task. */
  graft_fuser *fuser;
  graft_arena arena;
};

/* Gives the task its pieces, unless it has them: its two halves, or a call of its one op.
 * Threads: any. */
graft_status graft_replay_split(graft_replay *replay, graft_replay_task *task);

#endif
