#include "pjrt/usage.h"

#include <stdlib.h>
#include <string.h>

#include "pjrt/pjrt.h"

static bool is_sum(const graft_instruction *step) { return IS("add") || IS("sub"); }

static bool moves_values(const graft_instruction *step) {
  return IS("view") || IS("neg") || IS("select") || IS("concatenate") || IS("gather") ||
         IS("pad") || IS("complex") || IS("real") || IS("imag");
}

static int64_t count_of(const graft_instruction *step) {
  int64_t count = 1;
  for (int32_t d = 0; d < step->rank; d++) count *= step->sizes[d];
  return count;
}

/* XLA computes a value again for each consumer, and may fuse a product with an addition in one of
 * those alone. Then x - max(x) is not 0 anywhere, and no x equals max(x). Much ends in a product:
 * most functions, a sum of equal terms, a window of one product. XLA also turns a + scatter(0, b)
 * into scatter(a, b), which loses small updates. A matmul or convolution of several terms stays
 * whole in XLA, and a guard on it would cost a pass through memory. */
static bool may_fuse(const graft_translation *program, const graft_instruction *step) {
  if (!step->operand_count || is_sum(step) || moves_values(step) || IS("convert")) return false;
  const graft_instruction *first = &program->instructions[*step->operands];
  if (IS("matmul")) return first->sizes[first->rank - 1] == 1;
  if (!IS("conv") && !IS("conv_input_gradient") && !IS("conv_weight_gradient")) return true;
  const int64_t factor_count = count_of(&program->instructions[step->operands[1]]);
  return factor_count && count_of(step) / factor_count == count_of(first); /* An outer product. */
}

pjrt_usage *pjrt_usage_find(const graft_translation *program) {
  pjrt_usage *uses = calloc(program->instruction_count + 1, sizeof *uses);
  for (size_t i = program->instruction_count; uses && i--;) {
    const graft_instruction *step = &program->instructions[i];
    if (IS("output") && pjrt_is_argument(&program->storages[step->storage]))
      uses[*step->operands].is_update = true;
    if (is_sum(step) || (moves_values(step) && uses[i].is_addend))
      for (int32_t k = 0; k < step->operand_count; k++) uses[step->operands[k]].is_addend = true;
    if (IS("reduce") || (IS("view") && uses[i].is_reduced)) uses[*step->operands].is_reduced = true;
    uses[i].may_fuse =
        (uses[i].is_addend && may_fuse(program, step)) || (uses[i].is_reduced && IS("reduce"));
  }
  return uses;
}
