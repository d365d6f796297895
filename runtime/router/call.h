/* One call on its way through the router. Internal. */
#ifndef GRAFT_ROUTER_CALL_H
#define GRAFT_ROUTER_CALL_H

#include "runtime/dispatch/op_record.h"
#include "runtime/router/router.h"

typedef struct graft_routed_call {
  graft_invocation invocation;
  const graft_router_frontend *frontend;

  /* The views borrow from the frontend's tensors. So each of these is zero until it is needed, and
   * again once a step may have resized or replaced a tensor. */
  graft_described args, results;

  bool has_checked_devices, has_drawn, has_noted_args;
} graft_routed_call;

/* Describes the arguments, unless they are described. */
graft_status graft_call_describe(graft_routed_call *call);

/* The same for bookkeeping that can do without, and for the results. False on any failure. */
bool graft_call_try_args(graft_routed_call *call);
bool graft_call_try_results(graft_routed_call *call);

/* Follows each step that the frontend has run. */
void graft_call_forget_tensors(graft_routed_call *call);

/* Describes the results of graft_kernel_run without asking the frontend. */
graft_status graft_call_set_results(graft_routed_call *call, const graft_value *results);

/* Describes the arguments, and follows CUDA: all tensors are on one device, but a number or an
 * index may come from the CPU. */
graft_status graft_call_check_devices(graft_routed_call *call);

/* These three need the arguments described. */

/* Whether a Device among them is not that of all the tensors, as in x.to(device). */
bool graft_call_changes_device(const graft_routed_call *call);

/* No device can give the program a number, or a size that depends on data, without waiting. */
bool graft_call_waits(const graft_routed_call *call);

/* Tells the stream checker, once, what the call reads and writes. */
graft_status graft_call_note_args(graft_routed_call *call);

/* Tells it of the results, and of a wait. */
graft_status graft_call_note_results(graft_routed_call *call, bool has_waited);

/* The call as a piece of work (memory/work.h), which is left out where it would do nothing. */
typedef struct graft_call_work {
  bool has_begun, writes_later;
  graft_work work;
} graft_call_work;

/* The arguments are described. Ending has to follow, also if this fails. */
graft_status graft_call_begin_work(graft_routed_call *call, bool is_on_cpu,
                                   graft_call_work *out_work);
void graft_call_end_work(graft_routed_call *call, graft_call_work *work, bool has_results);

/* Copies the results that have another layout than the op's (dispatch/layout.h). For those of
 * PyTorch's own kernels, it never runs a shape function that is Python. */
graft_status graft_call_correct_layouts(graft_routed_call *call, bool are_from_rule);

#endif
