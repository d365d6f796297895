#include "runtime/dispatch/routes.h"

#include "runtime/device/state.h"
#include "runtime/dispatch/compiler_hooks.h"
#include "runtime/dispatch/op_record.h"

typedef enum graft_fallback_policy {
  GRAFT_FALLBACK_ALLOW,
  GRAFT_FALLBACK_WARN, /* Once for each op. */
  GRAFT_FALLBACK_ERROR,
} graft_fallback_policy;

struct graft_routes {
  _Atomic(graft_fallback_policy) fallback_policy;
  bool programs_are_for_graphs;
};

static const char *const policy_names[] = {"allow", "warn", "error"};

graft_status graft_op_admit_fallback(graft_op *op) {
  graft_fallback_policy policy = op->backend->routes->fallback_policy;
  if (policy == GRAFT_FALLBACK_ALLOW) return NULL;
  if (policy == GRAFT_FALLBACK_WARN && atomic_exchange(&op->has_warned, true)) return NULL;
  graft_status status = graft_status_make(
      GRAFT_CODE_FAILED, "%s falls back to the host, as %s has no kernel %s (GRAFT_FALLBACK=%s)",
      graft_op_name(op), graft_backend_name(op->backend),
      graft_op_has_kernels(op) ? "that takes these arguments" : "for it", policy_names[policy]);
  if (policy == GRAFT_FALLBACK_ERROR) return status;
  op->backend->frontend->warn(graft_status_message(status));
  graft_status_free(status);
  return NULL;
}

void graft_op_count(graft_op *op, graft_route route) { graft_tally_count(&op->tally, route); }

graft_status graft_op_stop_meter(graft_op *op, const graft_meter_reading *start, graft_route route,
                                 graft_stream *stream) {
  return graft_meter_stop(start, &op->tally, route, stream);
}

const char *graft_route_name(graft_route route) {
  static const char *const names[GRAFT_ROUTE_COUNT] = {"kernel",   "program", "transfer",
                                                       "fallback", "rule",    "borrowed"};
  return names[route];
}

void graft_routes_visit(graft_backend *backend,
                        void (*visit)(void *context, const char *op, graft_route route,
                                      uint64_t count),
                        void *context) {
  for (graft_op *op = graft_op_newest(backend); op; op = op->next)
    for (graft_route route = 0; route < GRAFT_ROUTE_COUNT; route++) {
      uint64_t count = op->tally.counts[route];
      if (count) visit(context, graft_op_name(op), route, count);
    }
}

void graft_routes_visit_costs(graft_backend *backend,
                              void (*visit)(void *context, const char *op, graft_route route,
                                            const graft_cost *cost),
                              void *context) {
  for (graft_op *op = graft_op_newest(backend); op; op = op->next)
    for (graft_route route = 0; route < GRAFT_ROUTE_COUNT; route++) {
      const graft_cost cost = {op->tally.costs[route].count, op->tally.costs[route].nanoseconds,
                               op->tally.costs[route].moved_bytes};
      if (cost.count) visit(context, graft_op_name(op), route, &cost);
    }
}

void graft_routes_reset(graft_backend *backend) {
  for (graft_op *op = graft_op_newest(backend); op; op = op->next)
    for (graft_route route = 0; route < GRAFT_ROUTE_COUNT; route++) op->tally.counts[route] = 0;
}

bool graft_routes_allow_fallback(const graft_backend *backend) {
  return backend->routes->fallback_policy == GRAFT_FALLBACK_ALLOW;
}

const char *graft_routes_policy(const graft_backend *backend) {
  return policy_names[backend->routes->fallback_policy];
}

graft_status graft_routes_set_policy(graft_backend *backend, const char *name,
                                     const char **out_previous) {
  for (graft_fallback_policy policy = 0; policy < GRAFT_COUNT_OF(policy_names); policy++) {
    if (strcmp(name, policy_names[policy]) != 0) continue;
    *out_previous = policy_names[atomic_exchange(&backend->routes->fallback_policy, policy)];
    for (graft_op *op = graft_op_newest(backend); op; op = op->next) op->has_warned = false;
    return backend->frontend ? backend->compiler_hooks->add_entries(backend) : NULL;
  }
  return graft_status_make(GRAFT_CODE_INVALID,
                           "'%s' is not a fallback policy; use allow, warn or error", name);
}

void graft_routes_ask_plugin(graft_backend *backend) {
  graft_program_ops *ops = &backend->tables.programs;
  graft_program_use use =
      ops->use ? ops->use(backend->tables.plugin.context) : GRAFT_PROGRAMS_FOR_ALL;
  backend->routes->programs_are_for_graphs = use == GRAFT_PROGRAMS_FOR_GRAPHS;
  if (use == GRAFT_PROGRAMS_FOR_NONE) *ops = (graft_program_ops){0};
}

bool graft_routes_prefer_fallback(const graft_backend *backend) {
  return backend->routes->programs_are_for_graphs && graft_routes_allow_fallback(backend);
}

graft_status graft_routes_create(graft_routes **out_routes) {
  *out_routes = graft_heap_zeroed(sizeof **out_routes);
  return *out_routes ? NULL : graft_status_no_memory();
}

void graft_routes_release(graft_routes *routes) { free(routes); }
