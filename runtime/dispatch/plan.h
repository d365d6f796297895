/* A plan is the geometry of an op's results. Shape functions are slow, so plans are cached by the
 * signature of the call, in a table of fixed size. Internal. */
#ifndef GRAFT_PLAN_H
#define GRAFT_PLAN_H

#include "runtime/dispatch/binding.h"
#include "runtime/dispatch/kernel.h"

/* Fills `results` as graft_frontend.infer does, with views in the invocation's arena. */
graft_status graft_plan_get(graft_invocation *invocation, const graft_binding *binding,
                            graft_value *results);

/* Gives the op's layout to a contiguous result that the kernel has sized. It needs no shape
 * function where all is row-major. */
graft_status graft_plan_restride(graft_invocation *invocation, const graft_binding *binding,
                                 size_t index, graft_view *result);

#endif
