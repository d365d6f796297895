/* The routes that calls took, and the policy on falling back. */
#ifndef GRAFT_ROUTES_H
#define GRAFT_ROUTES_H

#include "runtime/base/types.h"

typedef enum graft_route {
  GRAFT_ROUTE_KERNEL,   /* Computed by the plugin. */
  GRAFT_ROUTE_PROGRAM,  /* Computed by the device, from source that the runtime wrote. */
  GRAFT_ROUTE_TRANSFER, /* Only moved, by the plugin's copy functions. */
  GRAFT_ROUTE_FALLBACK, /* Computed on the host. */
  GRAFT_ROUTE_RULE, /* Taken by a rule in Python. The ops that it calls have their own routes. */
  GRAFT_ROUTE_BORROWED, /* By the CPU's kernel in the device's memory, at the plugin's wish. */
  GRAFT_ROUTE_COUNT,
} graft_route;

typedef enum graft_fallback_policy {
  GRAFT_FALLBACK_ALLOW,
  GRAFT_FALLBACK_WARN, /* Once for each op. */
  GRAFT_FALLBACK_ERROR,
} graft_fallback_policy;

/* Applies the policy before a fallback: fails, warns or does nothing. */
graft_status graft_op_admit_fallback(graft_op *op);

void graft_op_count(graft_op *op, graft_route route);

const char *graft_route_name(graft_route route);

/* Calls `visit` for each op and route with a count. Ops that share a name are visited apart. */
void graft_routes_visit(graft_backend *backend,
                        void (*visit)(void *context, const char *op, graft_route route,
                                      uint64_t count),
                        void *context);
void graft_routes_reset(graft_backend *backend);

const char *graft_routes_policy(const graft_backend *backend);
bool graft_routes_allow_fallback(const graft_backend *backend); /* And silently. */

/* `name` is allow, warn or error. Each op may then warn again. Gives the name of the old policy. */
graft_status graft_routes_set_policy(graft_backend *backend, const char *name,
                                     const char **out_previous);

#endif
