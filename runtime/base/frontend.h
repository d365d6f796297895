/* The frontend is the framework above the runtime: the bridge to PyTorch, or a test's double. These
 * are the functions that the runtime needs from it. */
#ifndef GRAFT_FRONTEND_TABLE_H
#define GRAFT_FRONTEND_TABLE_H

#include "runtime/base/arena.h"
#include "runtime/base/types.h"

/* An operand, as type promotion sees it. */
typedef struct graft_promoted {
  graft_dtype dtype;
  bool is_number; /* A Python number, and no tensor. */
  bool has_dimensions;
} graft_promoted;

typedef struct graft_frontend {
  /* Copies between host views of equal sizes, whatever their strides, dtypes and pending signs. */
  graft_status (*convert)(const graft_view *dst, const graft_view *src);

  /* The schema of an op named as "aten::add.Tensor", in the arena; NULL if there is no such op. */
  graft_status (*find_schema)(const char *name, graft_arena *arena, const char **out_schema);

  /* Applies the shape function of op `name` to the invocation's inputs, and describes each new
   * tensor in `results` by a view with no memory. Declines if there is no rule. */
  graft_status (*infer)(graft_invocation *invocation, const char *name, graft_value *results);

  void (*warn)(const char *message);

  /* graft_host.parallel_for. Optional. */
  void (*parallel_for)(uint64_t count, void (*body)(void *context, uint64_t first, uint64_t end),
                       void *context);

  /* Optional. Autograd's threads do work for the thread that called backward(). Given the number of
   * the current thread, this returns the number of the thread that it works for, or else
   * `thread`. */
  uint64_t (*find_caller)(uint64_t thread);

  /* As torch.result_type, or GRAFT_DTYPE_UNKNOWN where that raises. Only programs need it. */
  graft_dtype (*result_type)(const graft_promoted *operands, size_t count);
} graft_frontend;

#endif
