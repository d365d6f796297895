/* What is known of PyTorch's ops by their names alone, such as "aten::add.Tensor". */
#ifndef GRAFT_OP_FACTS_H
#define GRAFT_OP_FACTS_H

#include <stdbool.h>
#include "runtime/base/export.h"

/* PyTorch calls it composite, but on other devices it leads nowhere or reads memory directly. */
GRAFT_API bool graft_op_is_host_only(const char *full_name);

/* Its composite kernel takes a more exact way on the CPU than on other devices. */
GRAFT_API bool graft_op_has_hidden_cpu_kernel(const char *full_name);

/* It lacks the `pointwise` tag that its other forms have. */
GRAFT_API bool graft_op_is_untagged_elementwise(const char *full_name);

/* Its CPU kernel only calls other ops, and so serves any device as a composite kernel would. */
GRAFT_API bool graft_op_has_portable_cpu_kernel(const char *full_name);

/* The place of its tensor of probabilities, or -1. The CPU's kernel draws in that tensor's
 * precision, so in float32 it takes no chance to be less than 2^-24. */
GRAFT_API int graft_op_probabilities_index(const char *full_name);

#endif
