/* Lowerings of reductions, scans and sorts. */
#include "lowering.h"

const graft_lowering graft_reducing_lowerings[] = {
    GRAFT_LOWER("sum.dim_IntList", RESULT, VALUES, "sum(self, dim)"),
    GRAFT_LOWER("mean.dim", RESULT, FLOATS, "mean(self, dim)"),
    GRAFT_LOWER("prod", RESULT, VALUES, "reduce(self, none, 'mul')"),
    GRAFT_LOWER("prod.dim_int", RESULT, VALUES, "reduce(self, dim, 'mul')"),
    GRAFT_LOWER("amax", RESULT, VALUES, "amax(self, dim)"),
    GRAFT_LOWER("amin", RESULT, VALUES, "amin(self, dim)"),
    GRAFT_LOWER("max", RESULT, VALUES, "amax(self, none)"),
    GRAFT_LOWER("min", RESULT, VALUES, "amin(self, none)"),
    GRAFT_LOWER("aminmax", RESULT, VALUES, "amin(self, dim), amax(self, dim)"),
    GRAFT_LOWER("max.dim", WIDE, VALUES, "with_first(self, dim, amax(self, dim))"),
    GRAFT_LOWER("min.dim", WIDE, VALUES, "with_first(self, dim, amin(self, dim))"),
    GRAFT_LOWER("argmax", WIDE, NUMBERS, "first_of(self, dim, amax(self, dim))"),
    GRAFT_LOWER("argmin", WIDE, NUMBERS, "first_of(self, dim, amin(self, dim))"),
    GRAFT_LOWER("any", WIDE, VALUES, "any(self, none)"),
    GRAFT_LOWER("all", WIDE, VALUES, "all(self, none)"),
    GRAFT_LOWER("any.dim any.dims", WIDE, VALUES, "dim == [] ? truth(self) : any(self, dim)"),
    GRAFT_LOWER("all.dim all.dims", WIDE, VALUES, "dim == [] ? truth(self) : all(self, dim)"),
    GRAFT_LOWER("var.correction", WIDE, FLOATS, "variance(self, dim, mean(self, dim), correction)"),
    GRAFT_LOWER("std.correction", WIDE, FLOATS,
                "sqrt(variance(self, dim, mean(self, dim), correction))"),
    GRAFT_LOWER("var_mean.correction", WIDE, FLOATS,
                "m = mean(self, dim); variance(self, dim, m, correction), m"),
    GRAFT_LOWER("std_mean.correction", WIDE, FLOATS,
                "m = mean(self, dim); sqrt(variance(self, dim, m, correction)), m"),
    GRAFT_LOWER("linalg_vector_norm", RESULT, FLOATS,
                "x = abs(self); ord == 2 ? sqrt(sum(x * x, dim)) : ord == 1 ? sum(x, dim) : ord == "
                "0 ? sum(cast(x != 0, x), dim)"
                " : ord == inf ? amax(x, dim) : ord == -inf ? amin(x, dim) : pow(sum(pow(x, ord), "
                "dim), 1.0 / ord)"),
    GRAFT_LOWER("isin.Tensor_Tensor", COMMON, NUMBERS,
                "_ = assume_unique; found = any(reshape(elements, [-1, 1]) == "
                "reshape(test_elements, [1, -1]), 1);"
                " invert ? !found : found"),

    GRAFT_LOWER("cumsum", RESULT, NUMBERS, "scan(self, dim, 'add')"),
    GRAFT_LOWER("cumprod", RESULT, NUMBERS, "scan(self, dim, 'mul')"),
    GRAFT_LOWER(
        "sort.stable", WIDE, VALUES,
        "_ = stable; order = argsort(self, dim, descending); take_along(self, dim, order), order"),
    GRAFT_LOWER("topk", WIDE, NUMBERS,
                "_ = sorted; order = narrow(argsort(self, dim, largest), dim, 0, k); "
                "take_along(self, dim, order), order"),

    {0},
};
