/* The fused ops that PyTorch calls only on a device that asks for them: attention, RMSNorm and
 * whole recurrent layers. On any other device it decomposes them above autograd. */
#ifndef GRAFT_ROUTER_FUSED_OPS_H
#define GRAFT_ROUTER_FUSED_OPS_H

#include "runtime/dispatch/op.h"

/* Of a call whose query, key and value have rank 4 and fit together. */
typedef struct graft_attention_call {
  graft_dtype dtype;
  bool is_plain;       /* See GRAFT_KERNEL_TAKES_ANY_ATTENTION. The CPU's fused op takes these. */
  bool is_transformed; /* By forward-mode AD or torch.func, which have no rule for the fused op. */
} graft_attention_call;

typedef enum graft_attention_op {
  GRAFT_ATTENTION_UNFUSED,      /* PyTorch's decomposition. */
  GRAFT_ATTENTION_OVERRIDEABLE, /* For the plugin's kernel, or else the formula. */
  GRAFT_ATTENTION_FOR_CPU,      /* For the CPU's fused kernel. */
} graft_attention_op;

/* Which op scaled_dot_product_attention is to call. The first two are the records of those ops. */
GRAFT_API graft_attention_op graft_attention_choose(const graft_op *overrideable,
                                                    const graft_op *for_cpu,
                                                    graft_attention_call call);

/* PyTorch decomposes the op above autograd, but its gradient stays right if a kernel takes it. */
GRAFT_API bool graft_op_may_stay_whole(const char *full_name);

/* One of those. PyTorch has no derivative for it, so the frontend has to supply one. */
GRAFT_API bool graft_op_is_recurrent_layer(const char *full_name);

#endif
