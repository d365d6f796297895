/* Divides a graph into fusions and calls, and finds where each buffer is last needed. */
#include "compiler/exec/replay.h"
#include "compiler/ops/lowering.h"
#include "compiler/programs.h"
#include "runtime/device/state.h"
#include "runtime/dispatch/op_record.h"

/* The limit on the sum of a fusion's ops' own node counts. Views multiply nodes, so a fusion may
 * still turn out too long, and is then split in half. */
enum { MAX_FUSION_NODES = GRAFT_MAX_NODES / 4 };

typedef struct planner {
  graft_replay *replay;
  graft_replay_tasks *tasks;
  size_t *order, placed_count; /* The ops of the tasks so far. */

  size_t *open, open_count; /* The ops of the fusion that is still growing. */
  int32_t open_nodes;
  size_t fusion_number;
  size_t *made_in, *overwritten_in; /* By buffer: the number of a fusion. */
  bool overwrites;
} planner;

bool graft_op_is_fusible(const graft_op *op) {
  bool is_in_place;
  return op->backend->tables.programs.version && !graft_op_is_claimed(op) &&
         graft_lowering_for_graph(&op->schema, &is_in_place);
}

static void add_task(planner *state, const size_t *op_indices, size_t count, graft_fusion fusion) {
  size_t *placed = memcpy(state->order + state->placed_count, op_indices, count * sizeof *placed);
  state->placed_count += count;
  state->tasks->items[state->tasks->count++] =
      (graft_replay_task){.op_indices = placed, .op_count = count, .fusion = fusion};
}

static void note_fused(graft_replay *replay, const graft_op *op) {
  size_t kind = 0;
  while (kind < replay->fused_kind_count && replay->fused_ops[kind] != op) kind++;
  replay->fused_ops[kind] = op;
  replay->fused_kind_count += kind == replay->fused_kind_count;
  replay->fused_count++;
}

static graft_status add_fusion(planner *state, const size_t *op_indices, size_t count);

static graft_status add_pieces(planner *state, const size_t *op_indices, size_t count) {
  if (count == 1) {
    add_task(state, op_indices, 1, (graft_fusion){0});
    return NULL;
  }
  GRAFT_TRY(add_fusion(state, op_indices, count / 2));
  return add_fusion(state, op_indices + count / 2, count - count / 2);
}

static graft_status add_fusion(planner *state, const size_t *op_indices, size_t count) {
  graft_fusion fusion;
  graft_status status = graft_fusion_create(state->replay->fuser, op_indices, count, &fusion);
  if (status == GRAFT_DECLINED) return add_pieces(state, op_indices, count);
  if (!status) add_task(state, op_indices, count, fusion);
  return status;
}

static graft_status close_fusion(planner *state) {
  size_t count = state->open_count;
  state->open_count = 0;
  state->open_nodes = 0;
  state->overwrites = false;
  state->fusion_number++;
  return count ? add_fusion(state, state->open, count) : NULL;
}

static bool needs_open_fusion(const planner *state, const graft_graph_op *op) {
  for (size_t i = 0; i < op->read_count; i++)
    if (state->made_in[op->reads[i].buffer] == state->fusion_number) return true;
  return op->has_effects || state->overwrites;
}

/* A copy_ can join the open fusion if that fusion computes its source and not its destination. */
static bool can_overwrite(const planner *state, const graft_graph_op *copy) {
  const graft_graph_view *to = &copy->reads[0], *from = &copy->reads[1];
  return state->made_in[from->buffer] == state->fusion_number &&
         state->made_in[to->buffer] != state->fusion_number &&
         state->overwritten_in[to->buffer] != state->fusion_number &&
         graft_view_is_dense(&to->geometry);
}

static bool is_borrowed(const graft_op *op) {
  const graft_binding_list *bindings = op->bindings;
  for (size_t i = 0; i < bindings->count; i++)
    if (bindings->items[i]->entry->source.route == GRAFT_ROUTE_BORROWED) return true;
  return false;
}

/* A borrowed product gives way to Graft's tiles only where those are at their best. The CPU's
 * library has instructions for other dtypes, and kernels that do not pack thin matrices. */
static bool is_faster_borrowed(const graft_graph_op *op) {
  enum { MIN_SIDE = 8 };
  static const char *const products[] = {"aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm"};
  bool is_product = false;
  for (size_t i = 0; i < GRAFT_COUNT_OF(products); i++)
    is_product |= !strcmp(graft_op_name(op->op), products[i]);
  if (!is_product || !is_borrowed(op->op)) return false;
  const graft_tensor *result = &op->makes->geometry.tensor;
  return result->dtype != GRAFT_DTYPE_FLOAT32 || result->sizes[result->rank - 1] < MIN_SIDE ||
         result->sizes[result->rank - 2] < MIN_SIDE;
}

static bool may_fuse(const planner *state, const graft_graph_op *op) {
  if (!op->op || !graft_op_is_fusible(op->op)) return false;
  return op->has_effects ? can_overwrite(state, op) : !is_faster_borrowed(op);
}

static graft_status place(planner *state, size_t index) {
  const graft_graph_op *ops = state->replay->graph->ops, *op = &ops[index];
  int32_t node_count = 0;
  graft_status status = may_fuse(state, op)
                            ? graft_fusion_measure(state->replay->fuser, index,
                                                   state->replay->prefers_fallback, &node_count)
                            : GRAFT_DECLINED;
  if (status == GRAFT_DECLINED) {
    /* An unfused op that does not depend on the open fusion runs before it, so that the fusion can
     * grow. */
    if (needs_open_fusion(state, op)) GRAFT_TRY(close_fusion(state));
    add_task(state, &index, 1, (graft_fusion){0});
    return NULL;
  }
  GRAFT_TRY(status);
  if (op->has_effects) {
    state->overwrites = true;
    state->overwritten_in[op->reads[0].buffer] = state->fusion_number;
  } else if (state->open_count && (state->overwrites || ops[state->open[0]].device != op->device ||
                                   state->open_nodes + node_count > MAX_FUSION_NODES)) {
    GRAFT_TRY(close_fusion(state));
  }
  state->open[state->open_count++] = index;
  state->open_nodes += node_count;
  for (size_t i = 0; i < op->make_count; i++)
    state->made_in[op->makes[i].buffer] = state->fusion_number;
  return NULL;
}

/* `is_needed` says which buffers outlive the tasks, and is overwritten. `next` has room for the
 * others. */
static void plan_drops(const graft_graph *graph, const graft_replay_tasks *tasks, bool *is_needed,
                       int32_t *next) {
  for (size_t number = tasks->count; number--;) {
    graft_replay_task *task = &tasks->items[number];
    task->dropped = next;
    for (size_t i = 0; i < task->op_count; i++) {
      const graft_graph_op *op = &graph->ops[task->op_indices[i]];
      for (size_t k = 0; k < op->read_count + op->make_count; k++) {
        int32_t buffer = (k < op->read_count ? op->reads[k] : op->makes[k - op->read_count]).buffer;
        if (!is_needed[buffer]) *next++ = buffer;
        is_needed[buffer] = true;
      }
    }
    task->dropped_count = (size_t)(next - task->dropped);
  }
}

static graft_status compile(graft_replay *replay) {
  const graft_replay_tasks *tasks = &replay->tasks;
  graft_executable **made = GRAFT_ARENA_NEW(&replay->arena, graft_executable *, tasks->count);
  if (!made) return graft_status_no_memory();
  for (int32_t index = 0; index < replay->backend->device_count; index++) {
    graft_device *device = &replay->backend->devices[index];
    size_t count = 0;
    for (const graft_replay_task *task = tasks->items; task < tasks->items + tasks->count; task++)
      if (task->fusion.executable && replay->graph->ops[task->op_indices[0]].device == device)
        made[count++] = task->fusion.executable;
    if (count)
      GRAFT_TRY(
          graft_status_note(graft_executables_build(device, made, count), "on %s", device->name));
  }
  return NULL;
}

static graft_status plan(graft_replay *replay) {
  const graft_graph *graph = replay->graph;
  graft_arena *arena = &replay->arena;
  planner state = {replay,
                   &replay->tasks,
                   .order = GRAFT_ARENA_NEW(arena, size_t, graph->op_count),
                   .open = GRAFT_ARENA_NEW(arena, size_t, graph->op_count),
                   .fusion_number = 1,
                   .made_in = GRAFT_ARENA_NEW(arena, size_t, 2 * graph->buffer_count)};
  replay->fuser = graft_fuser_create(graph, replay->is_deterministic, arena);
  replay->tasks.items = GRAFT_ARENA_NEW(arena, graft_replay_task, graph->op_count);
  replay->fused_ops = GRAFT_ARENA_NEW(arena, const graft_op *, graph->op_count);
  bool *is_needed = GRAFT_ARENA_NEW(arena, bool, graph->buffer_count);
  int32_t *dropped = GRAFT_ARENA_NEW(arena, int32_t, graph->buffer_count);
  if (!replay->fuser || !state.order || !state.open || !state.made_in || !replay->tasks.items ||
      !replay->fused_ops || !is_needed || !dropped)
    return graft_status_no_memory();
  memset(state.made_in, 0, 2 * graph->buffer_count * sizeof *state.made_in);
  state.overwritten_in = state.made_in + graph->buffer_count;
  for (size_t index = 0; index < graph->op_count; index++) GRAFT_TRY(place(&state, index));
  GRAFT_TRY(close_fusion(&state));

  for (size_t number = 0; number < replay->tasks.count; number++) {
    const graft_replay_task *task = &replay->tasks.items[number];
    for (size_t i = 0; task->fusion.executable && i < task->op_count; i++)
      note_fused(replay, graph->ops[task->op_indices[i]].op);
  }
  for (size_t buffer = 0; buffer < graph->buffer_count; buffer++)
    is_needed[buffer] = graph->buffers[buffer].is_output;
  plan_drops(graph, &replay->tasks, is_needed, dropped);
  return compile(replay);
}

static void release_tasks(const graft_replay_tasks *tasks) {
  for (size_t i = 0; tasks && i < tasks->count; i++) {
    graft_executable_release(tasks->items[i].fusion.executable);
    release_tasks(tasks->items[i].pieces);
  }
}

/* Only a plugin that translates declines, so the pieces compile when they first run. */
static graft_status split(graft_replay *replay, graft_replay_task *task, bool *is_needed) {
  graft_arena *arena = &replay->arena;
  graft_replay_tasks *pieces = GRAFT_ARENA_NEW(arena, graft_replay_tasks, 1);
  graft_replay_task *items = GRAFT_ARENA_NEW(arena, graft_replay_task, task->op_count);
  int32_t *dropped = GRAFT_ARENA_NEW(arena, int32_t, task->dropped_count);
  planner state = {replay, pieces, .order = GRAFT_ARENA_NEW(arena, size_t, task->op_count)};
  if (!pieces || !items || !dropped || !state.order) return graft_status_no_memory();
  *pieces = (graft_replay_tasks){.items = items};
  graft_status status = add_pieces(&state, task->op_indices, task->op_count);
  if (status) {
    release_tasks(pieces);
    return status;
  }
  for (size_t buffer = 0; buffer < replay->graph->buffer_count; buffer++) is_needed[buffer] = true;
  for (size_t i = 0; i < task->dropped_count; i++) is_needed[task->dropped[i]] = false;
  plan_drops(replay->graph, pieces, is_needed, dropped);
  task->pieces = pieces;
  return NULL;
}

graft_status graft_replay_split(graft_replay *replay, graft_replay_task *task) {
  bool *is_needed = graft_heap_zeroed(replay->graph->buffer_count * sizeof *is_needed);
  if (!is_needed) return graft_status_no_memory();
  pthread_mutex_lock(&replay->mutex);
  graft_status status = task->pieces ? NULL : split(replay, task, is_needed);
  pthread_mutex_unlock(&replay->mutex);
  free(is_needed);
  return status;
}

graft_status graft_replay_create(graft_backend *backend, const graft_graph *graph,
                                 bool is_deterministic, graft_replay **out_replay) {
  *out_replay = NULL;
  graft_replay *replay = graft_heap_zeroed(sizeof *replay);
  if (!replay) return graft_status_no_memory();
  replay->backend = backend;
  replay->graph = graph;
  replay->is_deterministic = is_deterministic;
  replay->prefers_fallback = graft_routes_prefer_fallback(backend);
  pthread_mutex_init(&replay->mutex, NULL);
  graft_arena_init(&replay->arena);
  graft_status status = plan(replay);
  if (status)
    graft_replay_release(replay);
  else
    *out_replay = replay;
  return status;
}

void graft_replay_release(graft_replay *replay) {
  if (!replay) return;
  release_tasks(&replay->tasks);
  pthread_mutex_destroy(&replay->mutex);
  graft_arena_release(&replay->arena);
  free(replay);
}

bool graft_replay_is_current(const graft_replay *replay) {
  for (size_t i = 0; i < replay->fused_kind_count; i++)
    if (graft_op_is_claimed(replay->fused_ops[i])) return false;
  return replay->prefers_fallback == graft_routes_prefer_fallback(replay->backend);
}

size_t graft_replay_fused_count(const graft_replay *replay) { return replay->fused_count; }
