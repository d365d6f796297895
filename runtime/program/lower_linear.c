/* Lowerings of products and linear algebra. */
#include "lowering.h"

const graft_lowering graft_linear_lowerings[] = {
    GRAFT_LOWER("mm bmm", WIDE, NUMBERS, "matmul(self, mat2)"),
    GRAFT_LOWER("mv", WIDE, NUMBERS,
                "_ = require(rank(self) == 2 & rank(vec) == 1); matmul(self, reshape(vec, "
                "[numel(vec), 1]))"),
    GRAFT_LOWER("dot", WIDE, NUMBERS,
                "_ = require(shape(self) == shape(tensor) & dtype_of(self) == dtype_of(tensor)); "
                "sum(self * tensor, 0)"),
    GRAFT_LOWER("addmm", WIDE, FLOATS, "added_to(self, matmul(mat1, mat2), beta, alpha)"),
    GRAFT_LOWER("baddbmm", WIDE, FLOATS, "added_to(self, matmul(batch1, batch2), beta, alpha)"),
    GRAFT_LOWER("addmv", WIDE, FLOATS,
                "added_to(reshape(self, [-1, 1]), sum(mat * vec, 1), beta, alpha)"),
    {0},
};
