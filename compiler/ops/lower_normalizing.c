/* Lowerings of normalisation layers, and of their gradients. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_normalizing_lowerings[] = {
    /* Parameters have one dtype: the input's, or float32 beside 16 bits, as under autocast. */
    GRAFT_MACRO("are_all(list, like)"
                " fold(list, 1, 'given(it) ? so_far & dtype_of(it) == dtype_of(like) : so_far')"),
    GRAFT_MACRO("input_for(parameters, sizes)"
                " _ = each(parameters, 'given(it) ? require(own_shape(it) == sizes) : none');"
                " _ = require(are_all(parameters, input) | are_all(parameters, widen(input)));"
                " widen(input)"),
    GRAFT_MACRO("affine(x, dims)"
                " y = given(weight) ? x * along(x, dims, weight) : x;"
                " given(bias) ? y + along(x, dims, bias) : y"),
    GRAFT_MACRO("normalized_gradient(g, unit, dims)"
                " g - mean(g, dims) - unit * mean(g * unit, dims)"),

    GRAFT_MACRO("layer_dims() range(rank(input) - len(normalized_shape), rank(input))"),
    GRAFT_LOWER_SHAPED("native_layer_norm", RAW, FLOATS,
                       "k = len(normalized_shape);"
                       " _ = require(k > 0 & last_items(own_shape(input), k) == normalized_shape);"
                       " statistic = sum(widen(input), layer_dims());"
                       " input, statistic, statistic",
                       "x = input_for([weight, bias], normalized_shape);"
                       " dims = layer_dims();"
                       " both = moments(x, dims, 0);"
                       " m = count(x, dims) ? both[1] : out1;"
                       " r = 1 / deviation(both, eps);"
                       " affine((x - m) * r, dims), m, r"),
    GRAFT_MACRO("of_each_row(statistic) lead ? along(input, lead, statistic) : statistic"),
    GRAFT_LOWER("native_layer_norm_backward", MIXED, FLOATS,
                "_ = bias;"
                " dims = layer_dims();"
                " lead = range(0, dims[0]);"
                " r = of_each_row(rstd);"
                " unit = (input - of_each_row(mean)) * r;"
                " g = given(weight) ? grad_out * along(input, dims, weight) : grad_out;"
                " r * normalized_gradient(g, unit, dims),"
                " sum_if_any(grad_out * unit, lead),"
                " sum_if_any(grad_out, lead)"),

    GRAFT_MACRO("in_groups(x)"
                " _ = require(group > 0 & C % group == 0 & C * HxW > 0);"
                " reshape(x, [N, group, C / group, HxW])"),
    GRAFT_LOWER("native_group_norm", RAW, FLOATS,
                "x = in_groups(input_for([weight, bias], [C]));"
                " both = moments(x, [2, 3], 0);"
                " r = 1 / deviation(both, eps);"
                " affine((x - both[1]) * r, [1, 2]), both[1], r"),
    GRAFT_LOWER(
        "native_group_norm_backward", MIXED, FLOATS,
        "x = in_groups(input);"
        " dy = in_groups(grad_out);"
        " r = along(x, [0, 1], rstd);"
        " unit = (x - along(x, [0, 1], mean)) * r;"
        " g = given(weight) ? dy * along(x, [1, 2], weight) : dy;"
        " r * normalized_gradient(g, unit, [2, 3]), sum(dy * unit, [0, 3]), sum(dy, [0, 3])"),

    GRAFT_MACRO(
        "blend(running, x)"
        " given(running) ? (1 - momentum) * widen(along(x, 1, running)) + momentum * x : none"),
    GRAFT_MACRO("batch_normalized(running_mean, running_var, training)"
                " _ = require(numel(input) > 0 & rank(input) > 1);"
                " _ = [momentum, require(given(running_mean) == given(running_var))];"
                " x = input_for([weight, bias, running_mean, running_var], [size(input, 1)]);"
                " dims = others(x, 1);"
                " n = count(x, dims);"
                " both = training ? moments(x, dims, 0) : none;"
                " m = training ? both[1] : widen(along(x, 1, running_mean));"
                " v = training ? both[0] : widen(along(x, 1, running_var));"
                " r = 1 / (training ? deviation(both, eps) : sqrt(v + eps));"
                " r = training & eps == 0 ? where(v == 0, 0, r) : r;"
                " affine((x - m) * r, 1), m, r,"
                " training ? blend(running_mean, m) : none,"
                " training ? blend(running_var, v * (n / (n - 1.0))) : none"),
    GRAFT_MACRO("batch_normalized_with_update(training)"
                " values = batch_normalized(running_mean, running_var, training);"
                " running_mean := values[3];"
                " running_var := values[4];"
                " part(values, 0, 3)"),
    GRAFT_LOWER("native_batch_norm _native_batch_norm_legit", RAW, FLOATS,
                "batch_normalized_with_update(training)"),
    GRAFT_LOWER("_batch_norm_with_update", RAW, FLOATS, "batch_normalized_with_update(1)"),
    GRAFT_LOWER("_native_batch_norm_legit.no_stats", RAW, FLOATS,
                "batch_normalized(none, none, training)"),
    GRAFT_LOWER_SHAPED("batch_norm_update_stats", RAW, REALS,
                       "_ = require(numel(input) > 0 & rank(input) > 1);"
                       " statistic = blank(input, [size(input, 1)]);"
                       " statistic, statistic",
                       "x = input_for([running_mean, running_var], [size(input, 1)]);"
                       " dims = others(x, 1);"
                       " n = count(x, dims);"
                       " both = moments(x, dims, 0);"
                       " v = both[0];"
                       " m = both[1];"
                       " _ = momentum;"
                       " running_mean := blend(running_mean, m);"
                       " running_var := blend(running_var, v * (n / (n - 1.0)));"
                       " m, v"),
    GRAFT_MACRO("batch_norm_gradients(train, save_invstd)"
                " _ = [require(numel(input)), running_mean, running_var, save_mean, eps];"
                " dims = others(input, 1);"
                " m = along(input, 1, train ? save_mean : running_mean);"
                " r = along(input, 1, train ? save_invstd : 1 / sqrt(running_var + eps));"
                " unit = (input - m) * r;"
                " g = train ? normalized_gradient(grad_out, unit, dims) : grad_out;"
                " g * (given(weight) ? r * along(input, 1, weight) : r),"
                " sum(grad_out * unit, dims),"
                " sum(grad_out, dims)"),
    GRAFT_LOWER("native_batch_norm_backward", MIXED, FLOATS,
                "batch_norm_gradients(train, save_invstd)"),
    GRAFT_LOWER("batch_norm_backward", MIXED, FLOATS,
                "_ = reserve; batch_norm_gradients(update, save_var)"),

    GRAFT_LOWER_SHAPED("_weight_norm_interface", RAW, FLOATS,
                       "_ = require((dim == 0 | dim == rank(v) - 1) & numel(v) > 0);"
                       " _ = require(dtype_of(g) == dtype_of(v));"
                       " v, blank(widen(g), own_shape(g))",
                       "x = widen(v);"
                       " norm = sqrt(sum_if_any(x * x, others(x, dim)));"
                       " x * (along(x, dim, g) / norm), norm"),
    GRAFT_LOWER_SHAPED("_weight_norm_interface_backward", RAW, FLOATS,
                       "_ = require(dim == 0 | dim == rank(saved_v) - 1);"
                       " _ = require(shape(grad_w) == shape(saved_v));"
                       " saved_v, saved_g",
                       "v = widen(saved_v);"
                       " norm = along(v, dim, saved_norms);"
                       " grad_g = sum_if_any(grad_w * v, others(v, dim)) / norm;"
                       " along(v, dim, saved_g) / norm * (grad_w - v * (grad_g / norm)), grad_g"),
    {0},
};
