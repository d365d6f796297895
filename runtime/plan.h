/* A plan is the geometry of an op's results. Shape rules are slow, so plans are cached by the
 * signature of the call, in a table of fixed size. Internal. */
#ifndef GRAFT_PLAN_H
#define GRAFT_PLAN_H

#include "binding.h"
#include "kernel.h"

typedef struct graft_plan_cache graft_plan_cache;

/* Fills `results` as graft_frontend.infer does, with views in the invocation's arena. */
graft_status graft_plan_get(graft_invocation *invocation, const graft_binding *binding,
                            graft_value *results);

graft_status graft_plan_cache_create(graft_plan_cache **out_cache);
void graft_plan_cache_release(graft_plan_cache *cache);

#endif
