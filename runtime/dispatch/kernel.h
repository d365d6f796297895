/* Runs an op on the plugin's kernels. */
#ifndef GRAFT_KERNEL_H
#define GRAFT_KERNEL_H

#include "runtime/dispatch/op.h"
#include "runtime/memory/view.h"

struct graft_invocation {
  graft_op *op;
  graft_stream *stream;
  graft_arena *arena;

  /* As the op's schema lists them. Each tensor is a graft_view, on the host or on `stream`. */
  const graft_value *args;

  uint64_t seed, offset;
  int64_t shape_context; /* What else the shape function depends on, such as the default dtype. */
  void *frontend_data;
  graft_dtype default_dtype;

  bool is_for_rules_only; /* Only entries of GRAFT_PRECEDENCE_RULE are tried. */
  graft_route route;      /* Set to that of the entry that takes the call. */

  const graft_settings *settings; /* NULL stands for PyTorch's defaults. */
};

/* Tries the op's entries in turn, and declines if none takes the call. It also does, with a route
 * of GRAFT_ROUTE_BORROWED, if the frontend is to run the CPU's kernel.
 *
 * `results` has room for the schema's results. A tensor among them is a view in the arena whose
 * buffer, if it has elements, the caller now owns. A result that went straight into the caller's
 * in-place or out= tensor is NONE; one for an out= tensor of other sizes is returned as new. */
GRAFT_API graft_status graft_kernel_run(graft_invocation *invocation, graft_value *results);

/* Whether graft_kernel_run would offer the call to some entry. */
bool graft_kernel_has_candidate(const graft_invocation *invocation);

/* Visits, in order, the entries that graft_kernel_run would offer the call to. It applies the shape
 * function, but allocates nothing, copies nothing and runs no entry. */
GRAFT_API graft_status graft_kernel_dry_run(graft_invocation *invocation,
                                            void (*visit)(void *context, size_t entry_index),
                                            void *context);

/* Tries the entries of aten::copy_ that take these simplified views as they are. Counts nothing. */
graft_status graft_kernel_copy(const graft_view *dst, const graft_view *src, graft_arena *arena,
                               graft_route *out_route);

/* For the runtime's own entries: where a call came from. */
const graft_invocation *graft_kernel_invocation(const graft_call *call);
const struct graft_binding *graft_kernel_binding(const graft_call *call);

/* graft_host.allocate_result */
graft_status graft_kernel_allocate_result(graft_call *call, size_t index, graft_dtype dtype,
                                          int32_t rank, const int64_t *sizes,
                                          const graft_tensor **out_tensor);

/* The same for a result with the dtype, the sizes and the order of dimensions of a dense view. */
graft_status graft_kernel_allocate_like(graft_call *call, size_t index, const graft_view *like,
                                        const graft_tensor **out_tensor);

#endif
