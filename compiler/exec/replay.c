/* Runs a graph by its plan. */
#include "compiler/exec/replay.h"

#include "runtime/device/meter.h"
#include "runtime/device/state.h"
#include "runtime/device/timeline.h"
#include "runtime/memory/race_uses.h"

static const char name[] = "a compiled graph";

static graft_status find_tensors(const graft_fusion *fusion, const graft_frame *frame,
                                 graft_stream *stream, graft_arena *arena,
                                 const graft_tensor ***out_tensors) {
  graft_view *views = GRAFT_ARENA_NEW(arena, graft_view, fusion->binding_count);
  *out_tensors = GRAFT_ARENA_NEW(arena, const graft_tensor *, fusion->binding_count);
  if (!views || !*out_tensors) return graft_status_no_memory();
  bool is_checked = graft_races_are_checked(stream->device->backend);
  for (int32_t i = 0; i < fusion->binding_count; i++) {
    if (fusion->bindings[i].buffer < 0) continue;
    bool is_written = fusion->bindings[i].is_written;
    GRAFT_TRY(frame->find_buffer(frame->context, fusion->bindings[i].buffer,
                                 fusion->bindings[i].is_new, stream, &views[i]));
    (*out_tensors)[i] = &views[i].tensor;
    if (is_checked)
      GRAFT_TRY(graft_races_note_use(&views[i], is_written ? GRAFT_ACCESS_WRITE : GRAFT_ACCESS_READ,
                                     name));
  }
  return NULL;
}

static graft_status launch(const graft_executable *executable, const graft_run *run) {
  graft_device *device = run->stream->device;
  struct graft_timeline_entry *entry = graft_timeline_begin(run->stream);
  graft_status status = graft_executable_run(executable, run);
  graft_timeline_end(entry, GRAFT_ROUTE_PROGRAM, status ? NULL : name);
  if (status == GRAFT_DECLINED) return status;
  return graft_status_note(status, "%s on %s", name, device->name);
}

static graft_status run_fusion(const graft_graph *graph, const graft_replay_task *task,
                               const graft_frame *frame) {
  const graft_graph_op *last = &graph->ops[task->op_indices[task->op_count - 1]];
  const graft_meter_reading start = graft_meter_start();
  graft_run run = {.name = name, .settings = frame->settings};
  GRAFT_TRY(frame->find_stream(frame->context, last->device, &run.stream));
  graft_arena arena;
  graft_arena_init(&arena);
  const graft_tensor **tensors;
  graft_status status = find_tensors(&task->fusion, frame, run.stream, &arena, &tensors);
  run.tensors = tensors;
  if (!status) status = launch(task->fusion.executable, &run);
  graft_arena_release(&arena);
  GRAFT_TRY(status);
  for (size_t i = 0; i < task->op_count; i++)
    graft_op_count(graph->ops[task->op_indices[i]].op, GRAFT_ROUTE_PROGRAM);
  return start.is_taken ? graft_op_stop_meter(last->op, &start, GRAFT_ROUTE_PROGRAM, run.stream)
                        : NULL;
}

static graft_status run_tasks(graft_replay *replay, const graft_replay_tasks *tasks,
                              const graft_frame *frame);

static graft_status run_task(graft_replay *replay, graft_replay_task *task,
                             const graft_frame *frame) {
  if (!task->fusion.executable) return frame->call(frame->context, task->op_indices[0]);
  if (!task->pieces) {
    graft_status status = run_fusion(replay->graph, task, frame);
    if (status != GRAFT_DECLINED) return status;
    GRAFT_TRY(graft_replay_split(replay, task));
  }
  return run_tasks(replay, task->pieces, frame);
}

static graft_status run_tasks(graft_replay *replay, const graft_replay_tasks *tasks,
                              const graft_frame *frame) {
  for (graft_replay_task *task = tasks->items; task < tasks->items + tasks->count; task++) {
    GRAFT_TRY(run_task(replay, task, frame));
    for (size_t i = 0; i < task->dropped_count; i++) frame->drop(frame->context, task->dropped[i]);
  }
  return NULL;
}

graft_status graft_replay_run(graft_replay *replay, const graft_frame *frame) {
  return run_tasks(replay, &replay->tasks, frame);
}
