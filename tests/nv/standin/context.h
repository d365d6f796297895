/* The stand-in's two devices, each with its primary context, and the checks that start each call.
 */
#ifndef STANDIN_CONTEXT_H
#define STANDIN_CONTEXT_H

#include <stdatomic.h>
#include <stdbool.h>

/* The functions that NVIDIA's header declares are the library's exports. */
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

enum { DEVICE_COUNT = 2 };

#define TRY(call)                            \
  do {                                       \
    const CUresult tried = (call);           \
    if (tried != CUDA_SUCCESS) return tried; \
  } while (0)

struct CUctx_st {
  atomic_int retain_count;
  _Atomic CUresult error;   /* Sticky, until the last release. */
  atomic_bool reaches_peer; /* Whether its kernels may use the other device's memory. */
  size_t used_bytes;        /* memory.c's */
  size_t queued_count;      /* stream.c's */
};

/* With STANDIN_DRY=1, no work runs and no memory is backed. Reads give made-up values. */
extern bool is_dry;

/* Fails before cuInit, after a fork, with no current context, or if that has a sticky error.
 * `out_current` may be NULL. */
CUresult context_enter(CUcontext *out_current);
bool context_is_active(CUcontext context);

/* Sets the sticky error and prints the reason, unless there is one already. */
void context_fail(CUcontext context, CUresult error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
