/* Lowerings of attention for a device whose library multiplies 16-bit floats as they are. The
 * bridge defines both ops, and calls them from PyTorch's fused ones.
 *
 * As in flash attention, the scores and their softmax are float32, the weights and the gradient of
 * the scores are rounded before their products, and backward computes the weights again from each
 * row's logsumexp. Arguments are [batch, head, position, width], and results of that rank have the
 * position before the head. */
#include "compiler/ops/lowering.h"
#include "compiler/programs.h"

const graft_lowering graft_attention_lowerings[] = {
    /* The query heads that share a key head become rows of one matrix. */
    GRAFT_MACRO("by_key_head(x) reshape(widen(x), [count(key, [0, 1]), -1, size(x, 3)])"),
    GRAFT_MACRO("heads_like(x, like) reshape(x, but_last(shape(like), 1) + [-1])"),
    GRAFT_MACRO("heads_inside(x) transpose(x, 1, 2)"),
    GRAFT_MACRO("attention_scores(q, k)"
                " s = heads_like(matmul(q, transpose(k, 1, 2)), query) * scale;"
                " biased = given(bias) ? s + widen(expand(bias, shape(s))) : s;"
                " is_causal ? where(iota(s, 3) > iota(s, 2), -inf, biased) : biased"),
    /* Backward has to repeat the draw with no wait, so it stays on the device, where `random`
     * cannot take it. This is SplitMix64 from a start that the draw decides. Its constants are
     * negated. */
    GRAFT_MACRO("stirred(z, by) z ^ shift_right(z, by)"),
    GRAFT_MACRO("undropped(x)"
                " start = seed * -2685821657736338717 + offset * -6364136223846793005;"
                " a = cast(start + (positions(x, none) + 1) * -7046029254386353131, uint64);"
                " b = stirred(a, 30) * cast(-4658895280553007687, uint64);"
                " c = stirred(b, 27) * cast(-7723592293110705685, uint64);"
                " drawn = cast(shift_right(stirred(c, 31), 2), int64);"
                " where(drawn < cast(dropout_p * pow(2.0, 62), int64), 0, x)"),
    GRAFT_MACRO("dropped_out(x) _ = [seed, offset]; dropout_p == 0 ? x : undropped(x)"),
    GRAFT_MACRO("dropout_gain() dropout_p == 1 ? 0.0 : 1 / (1 - dropout_p)"),

    /* In this order, one kernel makes the logsumexp, the factors and the weights. A row that is all
     * hidden gives zeros. */
    GRAFT_LOWER_SHAPED(
        GRAFT_ATTENTION_SCHEMA, RAW, FLOATS,
        "_ = require(multiplies(query));"
        " blank(widen(query), but_last(shape(query), 1)),"
        " heads_inside(blank(query, but_last(shape(query), 1) + [size(value, 3)]))",
        "s = attention_scores(by_key_head(query), by_key_head(key));"
        " highest = amax(s, 3);"
        " top = where(highest == -inf, 0, highest);"
        " e = exp(s - top);"
        " added = sum(e, 3);"
        " total = where(added == 0, 1, added);"
        " factors = stored(dropout_gain() / total);"
        " weights = by_key_head(stored(cast(dropped_out(e), query)));"
        " top + log(total),"
        " heads_inside(factors * heads_like(matmul(weights, by_key_head(value)), query))"),

    /* A row's weights sum to 1, unless the keys are one block of several, as under context
     * parallelism. But a large logsumexp has lost its last digits: where a mask adds -1e9 to a
     * whole row, each weight comes back as 1. So a sum that rounding may explain is made 1 again.
     */
    GRAFT_MACRO("has_all_keys(share, lse) share > 0.9999 * exp(abs(lse) * -pow(2.0, -23))"),
    /* Of a row of the weights' gradient. It follows from the output too, but that has been rounded,
     * and much of this cancels. So the output serves only for a block of keys. */
    GRAFT_MACRO("weighted_mean(w, x, share, is_whole)"
                " from_output = stored(sum(widen(grad_out) * widen(output), 3));"
                " where(is_whole, sum(w * x, 3) / share, from_output)"),
    /* As two parts of one tensor, the gradient of the scores and the weights share a kernel. */
    GRAFT_LOWER_SHAPED(
        GRAFT_ATTENTION_BACKWARD_SCHEMA, RAW, FLOATS,
        "_ = require(multiplies(query) & are_all([grad_out, output], query));"
        " sizes = but_last(shape(query), 1);"
        " _ = require(shape(output) == sizes + [size(value, 3)] & shape(logsumexp) == sizes);"
        " _ = require(shape(grad_out) == shape(output));"
        " heads_inside(query), heads_inside(key), heads_inside(value),"
        " for_bias ? blank(widen(query), sizes + [size(key, 2)]) : none",
        "_ = for_bias;"
        " q = by_key_head(query);"
        " k = by_key_head(key);"
        " g = by_key_head(grad_out);"
        " lse = heads_like(logsumexp, query);"
        " e = exp(attention_scores(q, k) - lse);"
        " share = sum(e, 3);"
        " is_whole = has_all_keys(share, lse);"
        " w = e * where(is_whole, 1 / share, 1);"
        " grad_w = heads_like(matmul(g, transpose(by_key_head(value), 1, 2)), query);"
        " grad_kept = dropped_out(grad_w) * dropout_gain();"
        " grad_s = w * (grad_kept - weighted_mean(e, grad_kept, share, is_whole));"
        " both = concatenate(query, 0, [grad_s, dropped_out(w)]);"
        " ds = by_key_head(narrow(both, 0, 0, size(query, 0)));"
        " weights = by_key_head(narrow(both, 0, size(query, 0), size(query, 0)));"
        " heads_inside(heads_like(matmul(ds, k), query) * scale),"
        " heads_inside(heads_like(matmul(transpose(ds, 1, 2), q), key) * scale),"
        " heads_inside(scaled(heads_like(matmul(transpose(weights, 1, 2), g), key), "
        "dropout_gain())),"
        " grad_s"),
    {0},
};
