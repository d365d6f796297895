/* One call on its way through the router. Internal. */
#ifndef GRAFT_ROUTER_CALL_H
#define GRAFT_ROUTER_CALL_H

#include "runtime/dispatch/op_record.h"
#include "runtime/router/router.h"

typedef struct graft_routed_call {
  graft_invocation invocation;
  const graft_router_frontend *frontend;

  /* The views borrow from the frontend's tensors. So these are filled in lazily, and cleared after
   * a step that may have resized or replaced a tensor. */
  graft_described args, results;

  bool has_checked_devices, has_drawn, has_noted_args;
} graft_routed_call;

/* Describes the arguments, unless they are described. */
graft_status graft_call_describe(graft_routed_call *call);

/* Describe the arguments or the results for optional bookkeeping. False on any failure. */
bool graft_call_try_args(graft_routed_call *call);
bool graft_call_try_results(graft_routed_call *call);

/* Call this after each step that the frontend has run. */
void graft_call_forget_tensors(graft_routed_call *call);

/* Describes the results of graft_kernel_run without asking the frontend. */
graft_status graft_call_set_results(graft_routed_call *call, const graft_value *results);

/* Describes the arguments, and follows CUDA: all tensors are on one device, but a number or an
 * index may come from the CPU. */
graft_status graft_call_check_devices(graft_routed_call *call);

/* These three need the arguments described. */

/* Whether a Device among them is not that of all the tensors, as in x.to(device). */
bool graft_call_changes_device(const graft_routed_call *call);

/* Whether the call synchronizes: it returns a number, or a result whose size depends on data. */
bool graft_call_waits(const graft_routed_call *call);

/* Tells the stream checker, once, what the call reads and writes. */
graft_status graft_call_note_args(graft_routed_call *call);

/* Tells the stream checker about the results, and about a wait. */
graft_status graft_call_note_results(graft_routed_call *call, bool has_waited);

/* The call as a piece of work (memory/work.h), which is left out where it would do nothing. */
typedef struct graft_call_work {
  bool has_begun, writes_later;
  graft_work work;
} graft_call_work;

/* The arguments must be described. graft_call_end_work has to follow, even if this fails. */
graft_status graft_call_begin_work(graft_routed_call *call, bool is_on_cpu,
                                   graft_call_work *out_work);
void graft_call_end_work(graft_routed_call *call, graft_call_work *work, bool has_results);

/* Copies the results whose layout is not the op's (dispatch/layout.h). For results of PyTorch's own
 * kernels, this never runs a Python shape function. */
graft_status graft_call_correct_layouts(graft_routed_call *call, bool are_from_rule);

#endif
