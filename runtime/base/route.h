/* The ways in which a call can be served. dispatch/routes.h counts them. */
#ifndef GRAFT_ROUTE_H
#define GRAFT_ROUTE_H

typedef enum graft_route {
  GRAFT_ROUTE_KERNEL,   /* Computed by the plugin. */
  GRAFT_ROUTE_PROGRAM,  /* Computed by the device, from source that the runtime wrote. */
  GRAFT_ROUTE_TRANSFER, /* Only moved, by the plugin's copy functions. */
  GRAFT_ROUTE_FALLBACK, /* Computed on the host. */
  GRAFT_ROUTE_RULE, /* Taken by a rule in Python. The ops that it calls have their own routes. */
  GRAFT_ROUTE_BORROWED, /* By the CPU's kernel in the device's memory, at the plugin's wish. */
  GRAFT_ROUTE_COUNT,
} graft_route;

#endif
