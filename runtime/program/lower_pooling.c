/* Lowerings of pooling, and of its gradients. */
#include "lowering.h"

const graft_lowering graft_pooling_lowerings[] = {
    /* Pooling over the last k dimensions. Of equals the first wins, and of NaNs the last. */
    GRAFT_MACRO("max_pool(k) at = windows(self, out, k, kernel_size, stride, padding, dilation);"
                " dims = range(rank(self) - k, rank(self)); here = inside(self, at); place = "
                "position_of(self, "
                "at, k);"
                " v = where(here, gather(self, at), -inf); best = amax(v, dims); nan_at = "
                "amax(where(is_nan(v), place, -1), dims);"
                " best, where(nan_at >= 0, nan_at, amin(where(here & v == best, place, "
                "numel(self)), dims))"),
    GRAFT_MACRO(
        "max_unpool(k) n = count(self, range(rank(self) - k, rank(self))); flat = "
        "reshape(zeros(self), "
        "[-1, n]);"
        " scatter_along(flat, 1, reshape(indices, [size(flat, 0), -1]), reshape(grad_output, "
        "[size(flat, 0), -1]), 'add')"),

    GRAFT_LOWER("max_pool2d_with_indices", WIDE, FLOATS, "max_pool(2)"),
    GRAFT_LOWER("max_pool2d_with_indices_backward", WIDE, FLOATS,
                "_ = [kernel_size, stride, padding, dilation]; max_unpool(2)"),
    {0},
};
