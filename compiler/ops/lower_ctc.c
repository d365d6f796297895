/* Lowerings of the CTC loss, after Graves et al. (2006). Tensors are [times, batch, states], where
 * the states are a target's labels with a blank around each. Each time takes a launch. */
#include "compiler/ops/lowering.h"

const graft_lowering graft_ctc_lowerings[] = {
    GRAFT_MACRO(
        "ctc_states()"
        " batch = size(log_probs, 1);"
        " _ = require(rank(log_probs) == 3 & numel(log_probs) > 0 & is_index(targets));"
        " _ = require(blank >= 0 & blank < size(log_probs, 2));"
        " _ = require(len(input_lengths) == batch & len(target_lengths) == batch);"
        " _ = each(input_lengths, 'require(it > 0 & it <= size(log_probs, 0))');"
        " _ = each(target_lengths, 'require(it >= 0)');"
        " longest = most_of(target_lengths);"
        " fits = rank(targets) == 2 ? size(targets, 0) == batch & size(targets, 1) >= longest"
        " : own_shape(targets) == [fold(target_lengths, 0, 'so_far + it')];"
        " _ = require(fits & longest > 0);"
        " blank(log_probs, [size(log_probs, 0), batch, 2 * longest + 1])"),
    GRAFT_MACRO("by_sequence(numbers)"
                " items = each(numbers, 'blank(int64, [1, 1, 1]) + it');"
                " stored(concatenate(items[0], 1, items))"),
    GRAFT_MACRO("ctc_labels(lengths)"
                " s = iota(states, 2);"
                " at = rank(targets) == 2 ? [iota(states, 1), s / 2]"
                " : [scan(lengths, 1, 'add') - lengths + s / 2];"
                " label = where(s % 2 == 1 & s < 2 * lengths, gather(targets, at), blank);"
                " stored(below(label, size(log_probs, 2)))"),
    /* Gives the lengths of the inputs and targets, the labels, where the states exist, and their
     * log-probabilities. */
    GRAFT_MACRO("ctc_lattice()"
                " times = by_sequence(input_lengths);"
                " lengths = by_sequence(target_lengths);"
                " labels = ctc_labels(lengths);"
                " exists = iota(states, 0) < times & iota(states, 2) <= 2 * lengths;"
                " emitted = gather(log_probs, [iota(states, 0), iota(states, 1), labels]);"
                " times, lengths, labels, exists, stored(where(exists, emitted, -inf))"),
    GRAFT_MACRO("ctc_neighbour(row, distance)"
                " s = iota(row, 2) - distance;"
                " where(s >= 0 & s < size(row, 2), gather(row, replacing(row, 2, s)), -inf)"),
    /* A path stays, moves on by one state, or skips the blank between different labels. */
    GRAFT_MACRO("ctc_advanced(row, t)"
                " moved = ctc_neighbour(row, direction);"
                " skipped = where(may_skip, ctc_neighbour(row, 2 * direction), -inf);"
                " most = max(max(row, moved), skipped);"
                " top = where(most == -inf, 0, most);"
                " arrived = log(exp(row - top) + exp(moved - top) + exp(skipped - top)) + top;"
                " stored(where(narrow(begins, 0, t, 1), 0, arrived) + narrow(emitted, 0, t, 1))"),
    /* The log-probabilities of the paths from `starts` to each state, forwards or backwards. */
    GRAFT_MACRO("ctc_paths(starts, direction)"
                " labels = lattice[2];"
                " emitted = lattice[4];"
                " begins = stored(expand(starts, shape(states)));"
                " two_back = replacing(labels, 2, iota(labels, 2) - 2 * direction);"
                " may_skip = stored(labels != gather(labels, two_back));"
                " last = size(states, 0) - 1;"
                " rows = [stored(narrow(states, 0, 0, 1) - inf)];"
                " for t in direction > 0 ? from_to(0, last) : from_to(last, 0) {"
                "   rows = rows + [ctc_advanced(rows[-1], t)];"
                " }"
                " paths = stored(concatenate(states, 0, but_first(rows)));"
                " direction > 0 ? paths : flip(paths, 0)"),

    GRAFT_LOWER_SHAPED("_ctc_loss", RAW, REALS,
                       "states = ctc_states();"
                       " blank(states, [size(states, 1)]), transpose(states, 0, 1)",
                       "_ = zero_infinity;"
                       " states = ctc_states();"
                       " lattice = ctc_lattice();"
                       " alpha = ctc_paths(iota(states, 0) == 0 & iota(states, 2) < 2, 1);"
                       " end = [lattice[0] - 1, iota(states, 1)];"
                       " on_blank = gather(alpha, end + [2 * lattice[1]]);"
                       " on_label = gather(alpha, end + [2 * lattice[1] - 1]);"
                       " -logaddexp(on_blank, where(lattice[1] > 0, on_label, -inf)),"
                       " transpose(alpha, 0, 1)"),
    GRAFT_LOWER_SHAPED(
        "_ctc_loss_backward", RAW, REALS,
        "states = ctc_states();"
        " _ = require(are_all([grad, neg_log_likelihood, log_alpha], log_probs));"
        " _ = require(shape(log_alpha) == shape(transpose(states, 0, 1)));"
        " log_probs",
        "states = ctc_states();"
        " lattice = ctc_lattice();"
        " t = iota(states, 0);"
        " beta = ctc_paths(t == lattice[0] - 1 & iota(states, 2) >= 2 * lattice[1] - 1, -1);"
        " loss = along(states, 1, neg_log_likelihood);"
        " through = transpose(log_alpha, 0, 1) + beta - lattice[4];"
        " shares = where(lattice[3], exp(through + loss), 0);"
        " at = each([t, iota(states, 1), lattice[2]], 'expand(it, shape(states))');"
        " slope = exp(log_probs) - scatter(out, at, shares, 'add');"
        " g = where(abs(loss - log_probs) < inf, slope, nan) * along(states, 1, grad);"
        " where(t >= lattice[0] | zero_infinity & loss == inf, 0, g)"),
    {0},
};
