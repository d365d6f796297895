/* Lowerings of softmax with its gradients, and of the layers that are built on it. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_layer_lowerings[] = {
    GRAFT_MACRO("softmax(x, d) e = exp(x - amax(x, d)); e * (1 / sum(e, d))"),
    GRAFT_LOWER("_softmax", WIDE, FLOATS, "softmax(self, dim)"),
    GRAFT_LOWER("_log_softmax", WIDE, FLOATS,
                "x = self - amax(self, dim); x - log(sum(exp(x), dim))"),
    GRAFT_LOWER("_softmax_backward_data", WIDE, FLOATS,
                "output * (grad_output - sum(grad_output * output, dim))"),
    GRAFT_LOWER("_log_softmax_backward_data", WIDE, FLOATS,
                "grad_output - exp(output) * sum(grad_output, dim)"),

    GRAFT_LOWER_SHAPED("_masked_softmax", RAW, FLOATS,
                       "_ = require(dtype_of(mask) == bool & given(mask_type)); self",
                       "x = widen(self);"
                       " is_whole = shape(mask) == shape(x) & mask_type >= 0 & mask_type <= 2;"
                       " scores = is_whole ? where(mask, -inf, x) : hidden_scores(x);"
                       " softmax(scores, given(dim) ? dim : -1)"),
    GRAFT_LOWER_SHAPED("_masked_softmax_backward", RAW, FLOATS,
                       "_ = require(dtype_of(mask) == bool & shape(mask) == shape(output));"
                       " _ = require(shape(grad_output) == shape(output));"
                       " _ = require(dtype_of(grad_output) == dtype_of(output));"
                       " grad_output",
                       "g = where(mask, 0, widen(grad_output) * output);"
                       " where(mask, 0, g - output * sum(g, given(dim) ? dim : -1))"),

    /* What torch.nn's attention and encoder layers call when they need no gradient. */
    GRAFT_MACRO("layer_matmul(a, b) matmul(narrow_factor(a, out), narrow_factor(b, out))"),
    GRAFT_MACRO("projected(x, w, b)"
                " _ = require(rank(w) == 2 & shape(b) == [size(w, 0)]);"
                " rows = reshape(widen(x), [count(x, [0, 1]), size(x, 2)]);"
                " y = layer_matmul(rows, transpose(widen(w), 0, 1));"
                " reshape(y, but_last(shape(x), 1) + shape(b)) + b"),
    /* `third` is 0, 1 and 2 for queries, keys and values. */
    GRAFT_MACRO("in_heads(x, third)"
                " w = narrow(qkv_weight, 0, third * embed_dim, embed_dim);"
                " y = projected(x, w, narrow(qkv_bias, 0, third * embed_dim, embed_dim));"
                " split = reshape(y, but_last(shape(x), 1) + [heads, embed_dim / heads]);"
                " reshape(transpose(split, 1, 2), [size(x, 0) * heads, size(x, 1), -1])"),
    /* By PyTorch's number for its type, a mask hides pairs of places, a batch's keys, or scores. */
    GRAFT_MACRO("hidden_scores(scores)"
                " _ = require(rank(scores) == 4);"
                " dims = rank(mask) == 4 ? [0, 1, 2, 3] : mask_type == 0 ? [2, 3] : [0, 3];"
                " _ = require(mask_type == 0 | mask_type == 1 | mask_type == 2 & rank(mask) == 4);"
                " _ = require(shape(mask) == each(dims, 'size(scores, it)'));"
                " where(along(scores, dims, truth(mask)), -inf, scores)"),
    GRAFT_MACRO("attended(query, key, value, heads)"
                " _ = [mask_type, require(rank(query) == 3 & numel(query) > 0)];"
                " _ = require(shape(key) == shape(query) & shape(value) == shape(query));"
                " _ = require(size(query, 2) == embed_dim & heads > 0 & embed_dim % heads == 0);"
                " _ = require(size(qkv_weight, 0) == 3 * embed_dim);"
                " _ = require(numel(qkv_bias) == 3 * embed_dim);"
                " n = size(query, 1);"
                " q = in_heads(query, 0) * pow(embed_dim / heads, -0.5);"
                " products = layer_matmul(q, transpose(in_heads(key, 1), 1, 2));"
                " scores = reshape(products, [size(query, 0), heads, n, n]);"
                " weights = softmax(given(mask) ? hidden_scores(scores) : scores, 3);"
                " mixed = layer_matmul(reshape(weights, shape(products)), in_heads(value, 2));"
                " joined = transpose(reshape(mixed, [size(query, 0), heads, n, -1]), 1, 2);"
                " projected(reshape(joined, shape(query)), proj_weight, proj_bias), weights"),
    GRAFT_LOWER_SHAPED(
        "_native_multi_head_attention", RAW, FLOATS,
        "others = [key, value, qkv_weight, qkv_bias, proj_weight, proj_bias];"
        " _ = require(are_all(others, query));"
        " _ = require(shape(proj_weight) == [embed_dim, embed_dim]);"
        " n = size(query, 1);"
        " sizes = [size(query, 0)] + (average_attn_weights ? [] : [num_head]) + [n, n];"
        " query, need_weights ? blank(query, sizes) : none",
        "_ = need_weights;"
        " values = attended(query, key, value, num_head);"
        " values[0], average_attn_weights ? mean(values[1], 1) : values[1]"),
    GRAFT_MACRO("layer_normalized(x, weight, bias)"
                " both = moments(x, 2, 0);"
                " affine((x - both[1]) / deviation(both, eps), 2)"),
    GRAFT_MACRO("fed_forward(x)"
                " h = projected(x, ffn_weight_1, ffn_bias_1);"
                " active = use_gelu ? 0.5 * h * (1 + erf(h * pow(2, -0.5))) : max(h, 0);"
                " projected(active, ffn_weight_2, ffn_bias_2)"),
    GRAFT_LOWER("_transformer_encoder_layer_fwd", WIDE, FLOATS,
                "a = norm_first ? layer_normalized(src, norm_weight_1, norm_bias_1) : src;"
                " b = src + attended(a, a, a, num_heads)[0];"
                " c = norm_first ? b : layer_normalized(b, norm_weight_1, norm_bias_1);"
                " d = norm_first ? layer_normalized(c, norm_weight_2, norm_bias_2) : c;"
                " e = c + fed_forward(d);"
                " norm_first ? e : layer_normalized(e, norm_weight_2, norm_bias_2)"),
    {0},
};
