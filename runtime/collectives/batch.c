#include "runtime/collectives/batch.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/collectives/state.h"
#include "runtime/collectives/validate.h"
#include "runtime/device/capture.h"
#include "runtime/device/event.h"
#include "runtime/dispatch/op.h"

#define INVALID(...) graft_status_make(GRAFT_CODE_INVALID, __VA_ARGS__)

static const struct {
  const char *name;
  graft_pattern pattern;
} verbs[] = {
    [GRAFT_VERB_ALL_REDUCE] = {"all_reduce", GRAFT_ALL_REDUCE},
    [GRAFT_VERB_REDUCE] = {"reduce", GRAFT_ALL_REDUCE},
    [GRAFT_VERB_BROADCAST] = {"broadcast", GRAFT_BROADCAST},
    [GRAFT_VERB_ALL_GATHER] = {"all_gather", GRAFT_ALL_GATHER},
    [GRAFT_VERB_ALL_GATHER_EVEN] = {"all_gather", GRAFT_ALL_GATHER},
    [GRAFT_VERB_ALL_GATHER_FLAT] = {"all_gather", GRAFT_ALL_GATHER},
    [GRAFT_VERB_GATHER] = {"gather", GRAFT_ALL_TO_ALL},
    [GRAFT_VERB_GATHER_FLAT] = {"gather", GRAFT_ALL_TO_ALL},
    [GRAFT_VERB_SCATTER] = {"scatter", GRAFT_ALL_TO_ALL},
    [GRAFT_VERB_REDUCE_SCATTER] = {"reduce_scatter", GRAFT_REDUCE_SCATTER},
    [GRAFT_VERB_REDUCE_SCATTER_FLAT] = {"reduce_scatter", GRAFT_REDUCE_SCATTER},
    [GRAFT_VERB_ALL_TO_ALL] = {"all_to_all", GRAFT_ALL_TO_ALL},
    [GRAFT_VERB_ALL_TO_ALL_FLAT] = {"all_to_all", GRAFT_ALL_TO_ALL},
    [GRAFT_VERB_SEND] = {"send", GRAFT_SEND},
    [GRAFT_VERB_RECEIVE] = {"recv", GRAFT_RECEIVE},
    [GRAFT_VERB_RECEIVE_FROM_ANY] = {"recv", GRAFT_RECEIVE},
    [GRAFT_VERB_BARRIER] = {"barrier", GRAFT_BARRIER},
};

const char *graft_verb_name(graft_verb verb) { return verbs[verb].name; }

/* ------------------------------------------------------------------------ From verbs to patterns
 */

/* The inputs or the outputs of a collective. */
typedef struct side {
  const graft_view **views;
  size_t *count;
} side;

static const char *place_of(const graft_stream *stream) {
  return stream ? stream->device->name : "cpu";
}

static graft_status choose_stream(graft_collective *c) {
  for (size_t i = 0; i < c->input_count + c->output_count; i++) {
    const graft_view *view = i < c->input_count ? &c->inputs[i] : &c->outputs[i - c->input_count];
    if (i && view->stream != c->stream)
      return INVALID("the tensors of a collective must be on one device, but there are %s and %s",
                     place_of(c->stream), place_of(view->stream));
    c->stream = view->stream;
    if (c->stream && graft_capture_records(c->stream))
      return INVALID("a collective cannot be captured");
  }
  return NULL;
}

static graft_status check_list(side list, int32_t size) {
  if (*list.count == (size_t)size) return NULL;
  return INVALID("expected a list of %d, one for each rank, but got %zu", size, *list.count);
}

static graft_status check_even_list(side list, const graft_view *model, int32_t size) {
  const int64_t wanted = model->tensor.element_count;
  for (size_t i = 0; i < *list.count; i++)
    if ((*list.views)[i].tensor.element_count != wanted)
      return INVALID("each tensor of the list must have %" PRId64 " elements", wanted);
  return check_list(list, size);
}

static graft_status check_divisible(side whole, int32_t size) {
  const graft_tensor *tensor = &(*whole.views)->tensor;
  if (*whole.count != 1 || (tensor->rank && tensor->sizes[0] % size == 0)) return NULL;
  return INVALID("a tensor of %" PRId64
                 " rows cannot be divided along its first dimension among %d ranks",
                 tensor->rank ? tensor->sizes[0] : 0, size);
}

enum { NO_RANK = -1, EACH_RANK = -2 };

/* Makes the side a list in which one rank, none or each has `view`, and the others have nothing. */
static graft_status list_for(int32_t owner, const graft_view *view, int32_t size,
                             graft_arena *arena, side out_list) {
  graft_view *views = GRAFT_ARENA_NEW(arena, graft_view, size);
  if (!views) return graft_status_no_memory();
  const graft_view nothing = {.tensor = {.dtype = view->tensor.dtype,
                                         .element_size_bytes = view->tensor.element_size_bytes},
                              .foreign_dtype = view->foreign_dtype};
  for (int32_t rank = 0; rank < size; rank++)
    views[rank] = owner == rank || owner == EACH_RANK ? *view : nothing;
  *out_list.views = views;
  *out_list.count = (size_t)size;
  return NULL;
}

/* A gather or a scatter is an all-to-all in which only the root has a list, and each rank has one
 * view for the root. */
static graft_status exchange_with_root(const graft_meeting *ranks, int32_t root, side own,
                                       side list, bool is_flat, graft_arena *arena) {
  if (root < 0 || root >= ranks->size)
    return INVALID("there is no rank %d in a group of %d", root, ranks->size);
  const graft_view *view = *own.views;
  if (root != ranks->rank)
    GRAFT_TRY(list_for(NO_RANK, view, ranks->size, arena, list));
  else if (!is_flat)
    GRAFT_TRY(check_even_list(list, view, ranks->size));
  return list_for(root, view, ranks->size, arena, own);
}

static void work_in_place(graft_collective *c, bool reads, bool writes) {
  c->inputs = c->outputs;
  c->input_count = reads ? c->output_count : 0;
  if (!writes) c->output_count = 0;
}

static graft_status arrange(const graft_meeting *ranks, graft_verb verb, graft_arena *arena,
                            graft_collective *c) {
  const side inputs = {&c->inputs, &c->input_count}, outputs = {&c->outputs, &c->output_count};
  const bool is_root = c->peer == ranks->rank;
  c->pattern = verbs[verb].pattern;
  switch (verb) {
    case GRAFT_VERB_ALL_REDUCE: work_in_place(c, true, true); return NULL;
    case GRAFT_VERB_REDUCE: work_in_place(c, true, is_root); return NULL;
    case GRAFT_VERB_BROADCAST: work_in_place(c, is_root, !is_root); return NULL;
    case GRAFT_VERB_ALL_GATHER:
      GRAFT_TRY(check_list(outputs, ranks->size));
      if (graft_views_are_even(c->outputs, c->output_count)) return NULL;
      c->pattern = GRAFT_ALL_TO_ALL;
      return list_for(EACH_RANK, c->inputs, ranks->size, arena, inputs);
    case GRAFT_VERB_ALL_GATHER_EVEN: return check_even_list(outputs, c->inputs, ranks->size);
    case GRAFT_VERB_GATHER:
      return exchange_with_root(ranks, c->peer, inputs, outputs, false, arena);
    case GRAFT_VERB_GATHER_FLAT:
      return exchange_with_root(ranks, c->peer, inputs, outputs, true, arena);
    case GRAFT_VERB_SCATTER:
      return exchange_with_root(ranks, c->peer, outputs, inputs, false, arena);
    case GRAFT_VERB_REDUCE_SCATTER: return check_list(inputs, ranks->size);
    case GRAFT_VERB_ALL_TO_ALL:
      GRAFT_TRY(check_list(inputs, ranks->size));
      return check_list(outputs, ranks->size);
    case GRAFT_VERB_ALL_TO_ALL_FLAT:
      GRAFT_TRY(check_divisible(inputs, ranks->size));
      return check_divisible(outputs, ranks->size);
    case GRAFT_VERB_RECEIVE:
      return c->peer == GRAFT_ANY_PEER ? INVALID("there is no rank %d", c->peer) : NULL;
    case GRAFT_VERB_RECEIVE_FROM_ANY: c->peer = GRAFT_ANY_PEER; return NULL;
    default: return NULL;
  }
}

/* The op that stands for the verb in routes and errors. */
static graft_status find_op(graft_group *group, graft_verb verb, graft_op **out_op) {
  *out_op = group->verb_ops[verb];
  if (*out_op) return NULL;
  char schema[64];
  snprintf(schema, sizeof schema, "c10d::%s() -> ()", verbs[verb].name);
  GRAFT_TRY(graft_op_get(group->backend, schema, 0, out_op));
  group->verb_ops[verb] = *out_op;
  return NULL;
}

graft_status graft_batch_submit(graft_batch *batch, graft_group *group, graft_verb verb,
                                graft_collective collective) {
  if (!collective.op) GRAFT_TRY(find_op(group, verb, &collective.op));
  GRAFT_TRY(choose_stream(&collective));
  graft_request **requests =
      graft_heap_resize((void *)batch->requests, (batch->count + 1) * sizeof(graft_request *));
  if (!requests) return graft_status_no_memory();
  batch->requests = requests;

  graft_arena arena;
  graft_arena_init(&arena);
  graft_status status = arrange(&group->ranks, verb, &arena, &collective);
  if (!status) status = graft_group_submit(group, &collective, &requests[batch->count]);
  graft_arena_release(&arena);
  GRAFT_TRY(status);
  batch->count++;
  if (verb == GRAFT_VERB_BARRIER)
    batch->holds_host = true;
  else if (collective.stream)
    batch->device = collective.stream->device;
  return NULL;
}

void graft_batch_release(graft_batch *batch) {
  for (size_t i = 0; i < batch->count; i++) graft_request_release(batch->requests[i]);
  free((void *)batch->requests);
}

/* ------------------------------------------------------------------------ Waiting */

graft_status graft_batch_wait(const graft_batch *batch, int64_t timeout_ms,
                              graft_stream_finder find_stream) {
  for (size_t i = 0; i < batch->count; i++) {
    graft_request *request = batch->requests[i];
    graft_status status = graft_request_await(request, timeout_ms > 0 ? timeout_ms : 0);
    if (status == GRAFT_DECLINED)
      return graft_status_make(GRAFT_CODE_FAILED,
                               "%s timed out: it was not done after a wait of %" PRId64 " ms",
                               graft_op_name(request->collective.op), timeout_ms);
    GRAFT_TRY(status);
    if (!request->end) continue;
    graft_stream *current = NULL;
    if (!batch->holds_host) GRAFT_TRY(find_stream(NULL, request->stream->device, &current));
    GRAFT_TRY(current ? graft_event_block(request->end, current)
                      : graft_event_synchronize(request->end));
  }
  return NULL;
}

graft_status graft_batch_join(const graft_batch *batch, graft_stream **out_stream) {
  graft_stream *last = *out_stream = NULL;
  for (size_t i = 0; i < batch->count; i++) {
    GRAFT_TRY(graft_request_await(batch->requests[i], 0));
    if (batch->requests[i]->stream) last = batch->requests[i]->stream;
  }
  for (size_t i = 0; i < batch->count; i++) {
    const graft_request *request = batch->requests[i];
    if (request->stream && request->stream != last)
      GRAFT_TRY(graft_event_block(request->end, last));
  }
  *out_stream = last;
  return NULL;
}

graft_status graft_batch_find_sender(const graft_batch *batch, int32_t *out_sender) {
  if (batch->count != 1) return INVALID("only a single receive has a source");
  GRAFT_TRY(graft_request_await(batch->requests[0], 0));
  *out_sender = batch->requests[0]->sender;
  return NULL;
}

bool graft_batch_is_issued(const graft_batch *batch) {
  for (size_t i = 0; i < batch->count; i++)
    if (!graft_request_is_issued(batch->requests[i])) return false;
  return true;
}

graft_status graft_batch_query(const graft_batch *batch, bool *out_is_complete) {
  *out_is_complete = graft_batch_is_issued(batch);
  for (size_t i = 0; *out_is_complete && i < batch->count; i++)
    if (batch->requests[i]->end)
      GRAFT_TRY(graft_event_query(batch->requests[i]->end, out_is_complete));
  return NULL;
}

graft_status graft_batch_failure(const graft_batch *batch) {
  for (size_t i = 0; i < batch->count; i++)
    if (graft_request_is_issued(batch->requests[i]))
      GRAFT_TRY(graft_request_await(batch->requests[i], 0));
  return NULL;
}
