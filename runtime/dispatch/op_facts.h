/* What is known of PyTorch's ops by their names alone, such as "aten::add.Tensor". */
#ifndef GRAFT_OP_FACTS_H
#define GRAFT_OP_FACTS_H

#include <stdbool.h>
#include "runtime/base/export.h"

/* PyTorch registers the op as composite, but off the CPU that kernel raises or dereferences data
 * pointers. */
GRAFT_API bool graft_op_is_host_only(const char *full_name);

/* The op's composite kernel is more accurate on the CPU than on other devices. */
GRAFT_API bool graft_op_has_hidden_cpu_kernel(const char *full_name);

/* It lacks the `pointwise` tag that its other forms have. */
GRAFT_API bool graft_op_is_untagged_elementwise(const char *full_name);

/* Its CPU kernel only calls other ops, and so serves any device as a composite kernel would. */
GRAFT_API bool graft_op_has_portable_cpu_kernel(const char *full_name);

/* The index of the op's tensor of probabilities, or -1. The CPU's kernel draws in that tensor's
 * precision, so in float32 a probability below 2^-24 would be rounded up. */
GRAFT_API int graft_op_probabilities_index(const char *full_name);

#endif
