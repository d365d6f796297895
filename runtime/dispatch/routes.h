/* The routes that calls took, and the policy on falling back. */
#ifndef GRAFT_ROUTES_H
#define GRAFT_ROUTES_H

#include "runtime/base/route.h"
#include "runtime/base/types.h"
#include "runtime/device/meter.h"

/* Applies the policy before a fallback: fails, warns or does nothing. */
graft_status graft_op_admit_fallback(graft_op *op);

void graft_op_count(graft_op *op, graft_route route);

/* graft_meter_stop, for the costs of this op. */
graft_status graft_op_stop_meter(graft_op *op, const graft_meter_reading *start, graft_route route,
                                 graft_stream *stream);

GRAFT_API const char *graft_route_name(graft_route route);

/* Calls `visit` for each op and route with a count. Ops that share a name are visited apart. */
GRAFT_API void graft_routes_visit(graft_backend *backend,
                                  void (*visit)(void *context, const char *op, graft_route route,
                                                uint64_t count),
                                  void *context);
GRAFT_API void graft_routes_reset(graft_backend *backend);

/* Calls `visit` for each op and route that was measured. */
GRAFT_API void graft_routes_visit_costs(graft_backend *backend,
                                        void (*visit)(void *context, const char *op,
                                                      graft_route route, const graft_cost *cost),
                                        void *context);

GRAFT_API const char *graft_routes_policy(const graft_backend *backend);
bool graft_routes_allow_fallback(const graft_backend *backend); /* And silently. */

/* `name` is allow, warn or error. Each op may then warn again. Gives the name of the old policy. */
GRAFT_API graft_status graft_routes_set_policy(graft_backend *backend, const char *name,
                                               const char **out_previous);

/* Once, after `probe` unless that is late. A plugin that wants programs for nothing has no step 4
 * from then on. */
void graft_routes_ask_plugin(graft_backend *backend);

/* Whether the plugin has said GRAFT_PROGRAMS_FOR_GRAPHS, and the fallback policy now lets single
 * ops go to the host for that reason. */
GRAFT_API bool graft_routes_prefer_fallback(const graft_backend *backend);

typedef struct graft_routes graft_routes;
graft_status graft_routes_create(graft_routes **out_routes);
void graft_routes_release(graft_routes *routes);

#endif
