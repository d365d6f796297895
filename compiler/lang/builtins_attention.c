/* The builtins that build attention and its gradient. Each gives a list of its op's results. */
#include "compiler/ir/attention.h"
#include "compiler/lang/builtin.h"

static double real_of(graft_formula *formula, graft_term term) {
  if (term.kind != GRAFT_TERM_NUMBER) graft_term_fail(formula, "a number was expected");
  if (term.number.kind == GRAFT_KIND_INT) return (double)term.number.integer;
  return term.number.kind == GRAFT_KIND_FLOAT ? term.number.real : 0;
}

/* NULL for `none`, and past the end of the list. */
static graft_expr tensor_at(graft_formula *formula, graft_term list, int32_t index) {
  if (index >= list.count || list.items[index].kind == GRAFT_TERM_NONE) return NULL;
  if (list.items[index].kind == GRAFT_TERM_TENSOR) return list.items[index].tensor;
  graft_term_fail(formula, "a tensor was expected");
  return NULL;
}

/* `in` starts with ([query, key, value, bias or none], [seed, offset], scale, dropout_p,
 * is_causal). Without dropout, the seed and offset are ignored. */
static graft_term build(graft_formula *formula, const graft_argument *in, graft_term saved,
                        bool wants_grad_scores) {
  const graft_attention attributes = {.scale = real_of(formula, in[2].term),
                                      .dropout_p = real_of(formula, in[3].term),
                                      .is_causal = in[4].integer};
  const graft_term state = attributes.dropout_p != 0 ? in[1].term : (graft_term){0};
  const graft_attention_operands operands = {
      .query = tensor_at(formula, in[0].term, 0),
      .key = tensor_at(formula, in[0].term, 1),
      .value = tensor_at(formula, in[0].term, 2),
      .bias = tensor_at(formula, in[0].term, 3),
      .grad_output = tensor_at(formula, saved, 0),
      .output = tensor_at(formula, saved, 1),
      .logsumexp = tensor_at(formula, saved, 2),
      .seed = tensor_at(formula, state, 0),
      .offset = tensor_at(formula, state, 1),
  };
  const bool has_saved = operands.grad_output && operands.output && operands.logsumexp;
  if (!operands.query || !operands.key || !operands.value || (saved.count && !has_saved))
    return graft_term_fail(formula, "a tensor was expected");

  graft_expr results[GRAFT_MAX_RESULTS];
  const int32_t count =
      graft_build_attention(formula->program, operands, attributes, wants_grad_scores, results);
  graft_term *items, list = graft_term_list(formula, count, &items);
  for (int32_t i = 0; items && i < count; i++) items[i] = graft_term_of_tensor(results[i]);
  return list;
}

GRAFT_BUILTIN(attention) { return build(formula, in, (graft_term){0}, false); }

/* (..., [grad_output, output, logsumexp], whether the scores' gradient is a fourth result) */
GRAFT_BUILTIN(attention_backward) { return build(formula, in, in[5].term, in[6].integer); }
