/* The order of routes: where a call of an op goes, and what is checked and noted on its way.
 *
 * The arguments and results stay the frontend's. The router asks for them as C values only when it
 * needs them, runs kernel entries itself, and has the frontend run each other step. */
#ifndef GRAFT_ROUTER_H
#define GRAFT_ROUTER_H

#include "runtime/base/settings.h"
#include "runtime/dispatch/kernel.h"
#include "runtime/memory/uses.h"
#include "runtime/router/fused_ops.h"

/* A call goes to the first of these that the op has, and that does not decline it. */
typedef enum graft_step {
  /* A call from the frontend's dispatcher. It starts at the first step. But if the op has an
   * override, the call comes from the overridden kernel, and the rules have already run. */
  GRAFT_STEP_DISPATCHED = -1,

  /* Rules in Python. If a stage's rules decline, the stage itself continues with the next step. */
  GRAFT_STEP_TRACE_RULES,
  GRAFT_STEP_STREAM_CHECK_RULES,
  GRAFT_STEP_DEVICE_RULES,

  /* Only where Graft overrides another library's kernel for the device. */
  GRAFT_STEP_RULE_ENTRIES,
  GRAFT_STEP_OVERRIDDEN_KERNEL,

  /* The usual route starts here. If the op reads its last argument as a number, and that is on
   * another device, the frontend calls the op again with the number on the CPU. */
  GRAFT_STEP_FETCH_NUMBER,
  GRAFT_STEP_ENTRIES,       /* The plugin's and add-ons' kernels, and then the op's formula. */
  GRAFT_STEP_ITEM_BY_ITEM,  /* One call on the usual route for each item of the lists. */
  GRAFT_STEP_DECOMPOSITION, /* Graft's own. If it declines, it continues the route itself. */
  GRAFT_STEP_COMPOSITE,     /* The op's own kernel for all devices. */
  GRAFT_STEP_FALLBACK,
} graft_step;

/* A call's arguments or results in C. It starts zeroed, and all of it lives in the arena. */
typedef struct graft_described {
  /* The `integer` of a DEVICE is its index, or -1 for a device of another type. */
  const graft_value *values;

  /* Every tensor, even those inside an OPAQUE container, each on its device's current stream. */
  graft_uses tensors;

  graft_stream *stream; /* Of the first of our devices among them, or NULL. */
  bool is_unfaithful;   /* Some value has no exact form in C, so no entry may be offered it. */
} graft_described;

/* `call` is what graft_router_run was given. */
typedef struct graft_router_frontend {
  /* A result that is one of the arguments is NONE. If a tensor cannot be described, such as one
   * whose storage has been freed, it fails, or with `may_decline`, declines. */
  graft_status (*describe)(void *call, bool of_results, bool may_decline, graft_arena *arena,
                           graft_described *out_described);

  /* Sets `settings`, `default_dtype` and `shape_context`. */
  void (*configure)(void *call, graft_products products, graft_invocation *invocation);

  /* Takes the call's seed and offset from its generator. */
  graft_status (*draw)(void *call, graft_invocation *invocation);

  /* Owns the results of graft_kernel_run from then on, even if it fails or declines. */
  graft_status (*take_results)(void *call, const graft_value *results);

  /* These run a step and store its results. The first two may decline. */
  graft_status (*run_rules)(void *call, graft_step step, bool *out_was_taken);
  graft_status (*run_step)(void *call, graft_step step);
  graft_status (*run_on_cpu)(void *call, graft_route route);

  bool (*has_cpu_kernel)(void *call);

  /* Gives a result these strides. Without `needs_copy`, they name the same elements. */
  graft_status (*restride)(void *call, size_t index, const int64_t *strides, bool needs_copy);

  /* Routes the call again with the capture paused, and adds it to the captured graph. */
  graft_status (*record)(void *call, graft_step first);

  /* In deterministic mode, raises or warns that the op has no deterministic form. */
  graft_status (*alert)(const graft_op *op);
} graft_router_frontend;

/* Never declines. `call` also becomes the `frontend_data` of graft_frontend.infer. */
GRAFT_API graft_status graft_router_run(const graft_router_frontend *frontend, graft_op *op,
                                        graft_step first, void *call);

/* Visits, in order, the steps that graft_router_run would try, and runs none. A step of entries is
 * visited for each entry that would be offered the call. `overrides` is whether an overridden
 * kernel is still there. */
GRAFT_API graft_status graft_router_dry_run(
    const graft_router_frontend *frontend, graft_op *op, bool overrides, void *call,
    void (*visit)(void *context, graft_step step, size_t entry_index), void *context);

#endif
