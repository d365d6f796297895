#include "runtime/router/router.h"

#include <assert.h>

#include "runtime/copy/shared_uses.h"
#include "runtime/device/capture.h"
#include "runtime/device/races.h"
#include "runtime/device/state.h"
#include "runtime/router/call.h"

_Static_assert(GRAFT_OP_RULE_BITS == GRAFT_OP_FIRST_RULE_BIT * ((2 << GRAFT_STEP_DEVICE_RULES) - 1),
               "a bit for each stage of rules");

static void *context_of(const graft_routed_call *call) { return call->invocation.frontend_data; }

static uint32_t state_of(const graft_routed_call *call) {
  return graft_op_state(call->invocation.op);
}

/* ------------------------------------------------------------------------ Which steps an op has */

static uint32_t bit_if(bool condition, graft_step step) { return condition ? 1u << step : 0; }

static bool runs_single_ops_as_programs(const graft_backend *backend) {
  return backend->tables.programs.version && !graft_routes_prefer_fallback(backend);
}

static uint32_t rule_steps(const graft_op *op, uint32_t state) {
  uint32_t steps = (state & GRAFT_OP_RULE_BITS) / GRAFT_OP_FIRST_RULE_BIT;
  steps &= ~bit_if(!graft_meter_is_watching(), GRAFT_STEP_TRACE_RULES);
  steps &= ~bit_if(!graft_races_are_watched(op->backend), GRAFT_STEP_STREAM_CHECK_RULES);
  if (!(state & GRAFT_OP_OVERRIDES)) return steps;
  return steps | bit_if(state & GRAFT_OP_HAS_RULE_ENTRIES, GRAFT_STEP_RULE_ENTRIES) |
         bit_if(true, GRAFT_STEP_OVERRIDDEN_KERNEL);
}

/* A bit for each step. */
static uint32_t steps_of(const graft_op *op, uint32_t state) {
  uint32_t steps = bit_if(op->facts.reads_number, GRAFT_STEP_FETCH_NUMBER) |
                   bit_if(state & GRAFT_OP_HAS_KERNELS, GRAFT_STEP_ENTRIES) |
                   bit_if(state & GRAFT_OP_DECOMPOSES, GRAFT_STEP_DECOMPOSITION) |
                   bit_if(state & GRAFT_OP_HAS_COMPOSITE, GRAFT_STEP_COMPOSITE) |
                   bit_if(true, GRAFT_STEP_FALLBACK);
  if (state & (GRAFT_OP_RULE_BITS | GRAFT_OP_OVERRIDES)) steps |= rule_steps(op, state);
  const bool decomposes = state & GRAFT_OP_DECOMPOSES_TO_PROGRAMS;
  if ((decomposes || op->facts.splits_lists) && runs_single_ops_as_programs(op->backend))
    steps |= bit_if(op->facts.splits_lists, GRAFT_STEP_ITEM_BY_ITEM) |
             bit_if(decomposes, GRAFT_STEP_DECOMPOSITION);
  return steps;
}

/* ------------------------------------------------------------------------ What the steps share */

static graft_status run_in_frontend(graft_routed_call *call, graft_step step) {
  graft_status status = call->frontend->run_step(context_of(call), step);
  graft_call_forget_tensors(call);
  return status;
}

/* Comes before each step of the usual route, except a composite kernel: that takes tensors of any
 * device, and the ops that it calls are checked one by one. */
static graft_status check_call(graft_routed_call *call) {
  const graft_op *op = call->invocation.op;
  const bool is_first = !call->has_checked_devices;
  GRAFT_TRY(graft_call_check_devices(call));
  if (is_first && op->facts.nondeterminism && graft_op_is_nondeterministic(op, call->args.values))
    return call->frontend->alert(op);
  return NULL;
}

/* One draw serves whichever step takes the call. */
static graft_status draw(graft_routed_call *call) {
  if (call->has_drawn || !graft_op_draws(call->invocation.op, call->args.values)) return NULL;
  call->has_drawn = true;
  return call->frontend->draw(context_of(call), &call->invocation);
}

static graft_status stop_meter(graft_routed_call *call, const graft_meter_reading *start,
                               graft_route route) {
  graft_stream *stream = call->invocation.stream;
  return start->is_taken && stream ? graft_op_stop_meter(call->invocation.op, start, route, stream)
                                   : NULL;
}

/* Runs `compute` as one piece of work, in sight of the stream checker. */
static inline graft_status as_work(graft_routed_call *call, bool is_on_cpu,
                                   graft_status (*compute)(graft_routed_call *call)) {
  const bool is_checked = graft_races_are_checked(call->invocation.op->backend);
  const bool waits = is_checked && graft_call_waits(call);
  if (is_checked) GRAFT_TRY(graft_call_note_args(call));
  graft_call_work work;
  graft_status status = graft_call_begin_work(call, is_on_cpu, &work);
  if (!status) status = compute(call);
  graft_call_end_work(call, &work, !status);
  return status || !is_checked ? status : graft_call_note_results(call, waits);
}

/* ------------------------------------------------------------------------ Rules */

static graft_status try_rules(graft_routed_call *call, graft_step step) {
  graft_op *op = call->invocation.op;
  const bool is_route = step == GRAFT_STEP_DEVICE_RULES;
  const graft_meter_reading start = is_route ? graft_meter_start() : (graft_meter_reading){0};
  /* A rule for an op that changes a few elements may well write them all back. */
  const bool is_work = is_route && op->is_pytorchs_own && op->facts.writes_args;
  if (is_work || start.is_taken) graft_call_try_args(call);

  graft_call_work work = {.has_begun = false};
  graft_status status =
      is_work && call->args.stream ? graft_call_begin_work(call, false, &work) : NULL;
  bool was_taken = false;
  if (!status) status = call->frontend->run_rules(context_of(call), step, &was_taken);
  graft_call_forget_tensors(call);
  graft_call_end_work(call, &work, false);
  if (status || !was_taken) return status;

  GRAFT_TRY(graft_call_correct_layouts(call, true));
  if (!is_route) return NULL;
  graft_op_count(op, GRAFT_ROUTE_RULE);
  return stop_meter(call, &start, GRAFT_ROUTE_RULE);
}

/* ------------------------------------------------------------------------ The CPU's kernel */

static graft_status run_on_cpu(graft_routed_call *call, graft_route route) {
  graft_op *op = call->invocation.op;
  /* Without a kernel for the CPU, the frontend's error says more than the policy's. */
  if (route == GRAFT_ROUTE_FALLBACK && !graft_routes_allow_fallback(op->backend) &&
      call->frontend->has_cpu_kernel(context_of(call)))
    GRAFT_TRY(graft_op_admit_fallback(op));
  const graft_meter_reading start = graft_meter_start();
  graft_status status = call->frontend->run_on_cpu(context_of(call), route);
  graft_call_forget_tensors(call);
  GRAFT_TRY(status);
  GRAFT_TRY(graft_call_correct_layouts(call, false));
  graft_op_count(op, route);
  return stop_meter(call, &start, route);
}

static graft_status compute_by_fallback(graft_routed_call *call) {
  return run_on_cpu(call, GRAFT_ROUTE_FALLBACK);
}

static graft_status fall_back(graft_routed_call *call) {
  GRAFT_TRY(check_call(call));
  if (call->invocation.op->facts.takes_generator) GRAFT_TRY(draw(call));
  return as_work(call, true, compute_by_fallback);
}

/* ------------------------------------------------------------------------ Kernel entries */

static graft_products products_of(const graft_routed_call *call) {
  const graft_op *op = call->invocation.op;
  if (op->traits & GRAFT_OP_ELEMENTWISE) return (graft_products){0};
  graft_products products = {.are_possible = true, .in_convolution = op->facts.convolves};
  GRAFT_EACH_USE(use, &call->args.tensors) {
    products.of_float16 |= use->view.tensor.dtype == GRAFT_DTYPE_FLOAT16;
  }
  return products;
}

/* Declines if no entry may be offered the arguments. */
static graft_status prepare_entries(graft_routed_call *call, graft_step step) {
  graft_invocation *invocation = &call->invocation;
  if (call->args.is_unfaithful ||
      graft_op_names_other_device(invocation->op, call->args.values, invocation->stream->device))
    return GRAFT_DECLINED;
  invocation->is_for_rules_only = step == GRAFT_STEP_RULE_ENTRIES;
  invocation->route = GRAFT_ROUTE_KERNEL;
  call->frontend->configure(context_of(call), products_of(call), invocation);
  return NULL;
}

static bool resizes_an_argument(const graft_schema *schema, const graft_value *results) {
  for (size_t i = 0; i < schema->result_count; i++)
    if (schema->results[i].is_mutable && results[i].kind != GRAFT_KIND_NONE) return true;
  return false;
}

static graft_status compute_by_entries(graft_routed_call *call) {
  graft_invocation *invocation = &call->invocation;
  const graft_op *op = invocation->op;
  const graft_meter_reading start = graft_meter_start();
  graft_value *results = GRAFT_ARENA_NEW(invocation->arena, graft_value, op->schema.result_count);
  if (!results) return graft_status_no_memory();
  graft_status status = graft_kernel_run(invocation, results);
  if (status == GRAFT_DECLINED && invocation->route == GRAFT_ROUTE_BORROWED)
    return run_on_cpu(call, GRAFT_ROUTE_BORROWED);
  GRAFT_TRY(status);

  status = call->frontend->take_results(context_of(call), results);
  if (op->facts.writes_args && resizes_an_argument(&op->schema, results))
    graft_call_forget_tensors(call);
  else if (!status && graft_device_is_async(invocation->stream->device))
    status = graft_call_set_results(call, results);
  return status ? status : stop_meter(call, &start, invocation->route);
}

/* Whether the lists of tensors that are not empty have one length, of at least two. */
static bool has_several_items(const graft_routed_call *call) {
  const graft_value *args = call->args.values;
  for (size_t i = 1; i < call->invocation.op->schema.arg_count; i++)
    if (args[i].kind == GRAFT_KIND_LIST && args[i].count && args[i].count != args[0].count)
      return false;
  return args[0].count >= 2;
}

/* A call that changes device goes to the composite kernel, since no entry handles that. */
static bool skips_entries(const graft_routed_call *call) {
  return (state_of(call) & GRAFT_OP_HAS_COMPOSITE) && graft_call_changes_device(call);
}

static graft_status try_entries(graft_routed_call *call, graft_step step) {
  GRAFT_TRY(graft_call_describe(call));
  if (skips_entries(call)) return GRAFT_DECLINED;
  GRAFT_TRY(step == GRAFT_STEP_ENTRIES ? check_call(call) : graft_call_check_devices(call));
  GRAFT_TRY(prepare_entries(call, step));
  /* A decomposition draws for itself. Its numbers must not depend on whether the op has an entry
   * that is not in use, such as a program while the fallback is preferred. */
  if (call->invocation.op->facts.is_random) {
    if (!graft_kernel_has_candidate(&call->invocation)) return GRAFT_DECLINED;
    GRAFT_TRY(draw(call));
  }
  return as_work(call, false, compute_by_entries);
}

/* ------------------------------------------------------------------------ The order */

static graft_status try_fetching_number(graft_routed_call *call) {
  GRAFT_TRY(graft_call_describe(call));
  const graft_value *first = call->args.values;
  const graft_value *last = first + call->invocation.op->schema.arg_count - 1;
  if (first->kind != GRAFT_KIND_TENSOR || last->kind != GRAFT_KIND_TENSOR) return GRAFT_DECLINED;
  const graft_view *number = graft_view_of(last);
  if (!number->stream || number->tensor.rank || number->stream == graft_view_of(first)->stream)
    return GRAFT_DECLINED;
  return run_in_frontend(call, GRAFT_STEP_FETCH_NUMBER);
}

static graft_status run_as_other_ops(graft_routed_call *call, graft_step step) {
  GRAFT_TRY(run_in_frontend(call, step));
  return graft_call_correct_layouts(call, false);
}

static graft_status try_step(graft_routed_call *call, graft_step step) {
  switch (step) {
    case GRAFT_STEP_RULE_ENTRIES:
    case GRAFT_STEP_ENTRIES: return try_entries(call, step);
    case GRAFT_STEP_OVERRIDDEN_KERNEL: return run_in_frontend(call, step);
    case GRAFT_STEP_FETCH_NUMBER: return try_fetching_number(call);
    case GRAFT_STEP_ITEM_BY_ITEM:
      GRAFT_TRY(graft_call_describe(call));
      return has_several_items(call) ? run_in_frontend(call, step) : GRAFT_DECLINED;
    case GRAFT_STEP_DECOMPOSITION: GRAFT_TRY(check_call(call)); return run_as_other_ops(call, step);
    case GRAFT_STEP_COMPOSITE: return run_as_other_ops(call, step);
    case GRAFT_STEP_FALLBACK: return fall_back(call);
    default: return try_rules(call, step);
  }
}

static graft_status try_steps(graft_routed_call *call, graft_step first) {
  const uint32_t state = state_of(call);
  if (first == GRAFT_STEP_DISPATCHED)
    first = state & GRAFT_OP_OVERRIDES ? GRAFT_STEP_FETCH_NUMBER : GRAFT_STEP_TRACE_RULES;
  graft_status status = GRAFT_DECLINED;
  for (uint32_t steps = steps_of(call->invocation.op, state) >> first << first;
       status == GRAFT_DECLINED; steps &= steps - 1) {
    assert(steps); /* The fallback never declines. */
    status = try_step(call, (graft_step)__builtin_ctz(steps));
  }
  return status;
}

/* ------------------------------------------------------------------------ Around all steps */

static const graft_uses *uses_for_sharing(graft_routed_call *call) {
  graft_call_try_args(call);
  GRAFT_EACH_USE(use, &call->args.tensors) {
    const bool may_change = graft_op_may_change(call->invocation.op, use->index);
    use->access = may_change ? GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE : GRAFT_ACCESS_READ;
  }
  return &call->args.tensors;
}

/* One of PyTorch's composite kernels only calls ops, which are recorded one by one. Another
 * library's may do more. */
static bool is_recorded_whole(graft_routed_call *call) {
  const uint32_t state = state_of(call);
  const bool is_only_ops = call->invocation.op->is_pytorchs_own &&
                           (state & GRAFT_OP_HAS_COMPOSITE) && !(state & GRAFT_OP_OVERRIDES);
  if (is_only_ops && state == GRAFT_OP_HAS_COMPOSITE) return false;
  const bool is_described = graft_call_try_args(call);
  if (is_only_ops && is_described && graft_call_changes_device(call)) return false;
  return call->invocation.stream && graft_capture_records(call->invocation.stream);
}

static graft_status route(graft_routed_call *call, graft_step first) {
  if (graft_capture_is_active() && is_recorded_whole(call)) {
    if (graft_call_waits(call)) return graft_capture_refusal(graft_op_name(call->invocation.op));
    return call->frontend->record(context_of(call), first);
  }
  graft_shared_uses shared = {0};
  const bool is_shared = graft_sharing_is_used();
  graft_status status = NULL;
  if (is_shared)
    status = graft_shared_uses_enter(&shared, uses_for_sharing(call), call->invocation.arena);
  if (!status) status = try_steps(call, first);
  if (!is_shared && !graft_sharing_is_used()) return status;
  return graft_shared_uses_leave(&shared, uses_for_sharing(call), status);
}

graft_status graft_router_run(const graft_router_frontend *frontend, graft_op *op, graft_step first,
                              void *call) {
  graft_arena arena;
  graft_arena_init(&arena);
  graft_routed_call routed = {.invocation = {.op = op, .arena = &arena, .frontend_data = call},
                              .frontend = frontend};
  graft_status status = route(&routed, first);
  graft_arena_release(&arena);
  return status;
}

/* ------------------------------------------------------------------------ Explaining */

typedef struct visitor {
  void (*visit)(void *context, graft_step step, size_t entry_index);
  void *context;
  graft_step step;
} visitor;

static void visit_entry(void *context, size_t entry_index) {
  const visitor *given = context;
  given->visit(given->context, given->step, entry_index);
}

static graft_status visit_entries(graft_routed_call *call, visitor *given) {
  GRAFT_TRY(graft_call_describe(call));
  if ((state_of(call) & GRAFT_OP_HAS_COMPOSITE) && graft_call_changes_device(call)) return NULL;
  GRAFT_TRY(graft_call_check_devices(call));
  if (prepare_entries(call, given->step) == GRAFT_DECLINED) return NULL;
  return graft_kernel_dry_run(&call->invocation, visit_entry, given);
}

static graft_status visit_steps(graft_routed_call *call, uint32_t state, visitor *given) {
  for (uint32_t steps = steps_of(call->invocation.op, state); steps; steps &= steps - 1) {
    const graft_step step = given->step = (graft_step)__builtin_ctz(steps);
    if (step == GRAFT_STEP_RULE_ENTRIES || step == GRAFT_STEP_ENTRIES)
      GRAFT_TRY(visit_entries(call, given));
    else if (step != GRAFT_STEP_FETCH_NUMBER && step != GRAFT_STEP_ITEM_BY_ITEM)
      given->visit(given->context, step, 0); /* Those two only lead back to the later steps. */
    if (step == GRAFT_STEP_OVERRIDDEN_KERNEL || step == GRAFT_STEP_COMPOSITE ||
        (step == GRAFT_STEP_DECOMPOSITION && (state & GRAFT_OP_DECOMPOSES)))
      break;
  }
  return NULL;
}

graft_status graft_router_dry_run(const graft_router_frontend *frontend, graft_op *op,
                                  bool overrides, void *call,
                                  void (*visit)(void *context, graft_step step, size_t entry_index),
                                  void *context) {
  graft_arena arena;
  graft_arena_init(&arena);
  graft_routed_call routed = {.invocation = {.op = op, .arena = &arena, .frontend_data = call},
                              .frontend = frontend};
  const uint32_t state = graft_op_state(op) & ~(overrides ? 0U : GRAFT_OP_OVERRIDES);
  graft_status status = visit_steps(&routed, state, &(visitor){.visit = visit, .context = context});
  graft_arena_release(&arena);
  return status;
}
