/* Chooses between the kernels of fused attention, and the expansion. */
#include "compiler/templates/attention.h"

#include "compiler/templates/attention/kernel.h"

/* With fewer queries or keys, most of a panel would be idle, and the expansion's scores are small.
 */
enum { MIN_POSITIONS = 24 };

/* A library multiplies faster than panels in memory do. Beside one, those take only the calls whose
 * scores would need this much memory. */
static const double MIN_SCORE_BYTES_BESIDE_MATMUL = 1 << 30;

static bool has_few_queries(const graft_node *op) {
  return graft_attention_operands_of(op).query->shape.sizes[POSITION] < MIN_POSITIONS;
}

bool graft_template_accepts_attention(const graft_target *target, const graft_node *op) {
  const graft_attention_operands in = graft_attention_operands_of(op);
  const int64_t *sizes = in.query->shape.sizes, key_count = in.key->shape.sizes[POSITION];
  const bool wants_grad_scores = op->result_count == 4;
  if (graft_dtype_widen(op->dtype) != GRAFT_DTYPE_FLOAT32 || wants_grad_scores) return false;
  /* Decoding keeps one kernel as its cache grows. */
  if (key_count < MIN_POSITIONS && sizes[POSITION] > 1) return false;
  if (has_few_queries(op)) return graft_attention_can_split_keys(target, op);

  const double score_bytes =
      (double)(sizes[BATCH] * sizes[HEAD] * sizes[POSITION]) * (double)key_count * sizeof(float);
  const bool has_matmul =
      target->matmul_dtypes & GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) ||
      (target->narrow_matmul_dtypes | target->fragment_dtypes) & GRAFT_DTYPE_BIT(op->dtype);
  graft_panel_sizes chosen;
  const graft_panel_counts counts =
      in.grad_output ? graft_attention_by_key_counts : graft_attention_forward_counts;
  return graft_panel_choose_sizes(target, op->dtype, widest_head(&in), counts, &chosen) &&
         (chosen.in_registers || !has_matmul || score_bytes >= MIN_SCORE_BYTES_BESIDE_MATMUL);
}

graft_status graft_template_attention(graft_template *state) {
  return has_few_queries(state->op) ? graft_attention_split_keys(state)
                                    : graft_attention_forward(state);
}
