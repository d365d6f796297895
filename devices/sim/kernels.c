#include "sim/kernels.h"

#include "sim/sim.h"

static const graft_kernel rows[] = {
    {
        .schema = "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
        .run = sim_kernel_add,
        .dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32),
        .flags = GRAFT_KERNEL_TAKES_NUMBERS,
    },
    {
        .schema = "aten::mul.Tensor(Tensor self, Tensor other) -> Tensor",
        .run = sim_kernel_mul,
        .dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32),
        .flags = GRAFT_KERNEL_TAKES_NUMBERS,
    },
    {
        .schema = "aten::mm(Tensor self, Tensor mat2) -> Tensor",
        .run = sim_kernel_mm,
        .dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32),
        .flags = GRAFT_KERNEL_TAKES_STRIDES,
    },
    {
        .schema = "aten::fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)",
        .run = sim_kernel_fill,
        .flags = GRAFT_KERNEL_TAKES_STRIDES,
    },
    {
        .schema = "aten::zero_(Tensor(a!) self) -> Tensor(a!)",
        .run = sim_kernel_zero,
        .flags = GRAFT_KERNEL_TAKES_STRIDES,
    },
    {
        .schema = "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
        .run = sim_kernel_copy,
        .flags = GRAFT_KERNEL_TAKES_STRIDES,
    },
    {
        .schema = "aten::index_select(Tensor self, int dim, Tensor index) -> Tensor",
        .run = sim_kernel_index_select,
        .dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64),
    },
    {
        .schema = "aten::nonzero(Tensor self) -> Tensor",
        .run = sim_kernel_nonzero,
        .dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_BOOL) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_INT64),
        .flags = GRAFT_KERNEL_SIZES_RESULTS,
    },
};

const graft_kernel_ops sim_kernels = GRAFT_KERNEL_OPS(rows);
