/* Kernel entries for the mock. Each checks what the ABI promises an entry with its flags. */
#ifndef GRAFT_TESTS_MOCK_KERNELS_H
#define GRAFT_TESTS_MOCK_KERNELS_H

#include <graft/plugin.h>

#define ADD "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor"
#define ADD_IN_PLACE \
  "aten::add_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1) -> Tensor(a!)"
#define ADD_OUT \
  "aten::add.out(Tensor self, Tensor other, *, Scalar alpha=1, Tensor(a!) out) -> Tensor(a!)"

/* Reverses the elements in row-major order, so it goes wrong if it writes over its input. */
#define REVERSE "aten::reverse(Tensor self) -> Tensor"
#define REVERSE_IN_PLACE "aten::reverse_(Tensor(a!) self) -> Tensor(a!)"
#define REVERSE_OUT "aten::reverse.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)"

#define COPY "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)"

/* `schema` is one of the above that is not an out= form, and for REVERSE not in-place either. With
 * GRAFT_KERNEL_SIZES_RESULTS, the result is like the first argument. */
graft_kernel mock_kernel_for(const char *schema, uint32_t flags);

#endif
