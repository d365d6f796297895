/* Plans for the commonest call: an elementwise op on row-major tensors of one shape. Internal.
 *
 * Its result has that shape too, whatever the sizes are. So the shape function only decides a
 * dtype, and a plan fits in one word with its key. Such a word needs no lock, and serves all sizes.
 */
#ifndef GRAFT_UNIFORM_PLANS_H
#define GRAFT_UNIFORM_PLANS_H

#include <stdatomic.h>

#include "runtime/dispatch/kernel.h"

/* Those of one binding. All zero is empty. */
typedef struct graft_uniform_plans {
  atomic_uint_fast64_t words[8];
} graft_uniform_plans;

typedef struct graft_uniform_call {
  const graft_tensor *shape; /* One of its tensors, or NULL if the call is not uniform. */
  uint64_t key;
} graft_uniform_call;

/* For an op with one result. Only the first `input_count` arguments count. */
graft_uniform_call graft_uniform_call_of(const graft_invocation *invocation, size_t input_count);

/* The dtype of the result, or GRAFT_DTYPE_UNKNOWN on a miss. */
graft_dtype graft_uniform_plans_find(graft_uniform_plans *plans, graft_uniform_call call);

/* Keeps what the shape function has said, unless the result is laid out otherwise than the inputs.
 */
void graft_uniform_plans_add(graft_uniform_plans *plans, graft_uniform_call call,
                             const graft_value *result);

#endif
