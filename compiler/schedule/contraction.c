/* Recognises a contraction, and sorts its loops into axes. */
#include "compiler/schedule/contraction.h"

#include <assert.h>

enum {
  MIN_PRODUCTS = 4096,       /* In total. Smaller ones use the generic reduction kernel. */
  MIN_MATRIX_PRODUCTS = 256, /* Of one matrix of a batch. Fewer take less time than packing. */
  MAX_VISITS = 256,
};

/* ------------------------------------------------------------------------ Axes */

int64_t graft_axis_loop_size(const graft_axis_loops *axis, const graft_domain *domain,
                             int32_t loop) {
  return axis->loops[loop] < 0 ? 1 : domain->loops.sizes[axis->loops[loop]];
}

int64_t graft_axis_stride(const graft_axis_loops *axis, const graft_domain *domain, int32_t access,
                          int32_t loop) {
  if (axis->loops[loop] < 0) return 0;
  return domain->accesses[access].place.layout.strides[axis->loops[loop]];
}

bool graft_axis_moves(const graft_axis_loops *axis, const graft_domain *domain, int32_t access) {
  for (int32_t loop = 0; loop < axis->rank; loop++)
    if (graft_axis_stride(axis, domain, access, loop)) return true;
  return false;
}

void graft_axis_pad(graft_axis_loops *axis, int32_t rank) {
  const int32_t added = rank - axis->rank;
  if (added <= 0) return;
  for (int32_t loop = rank - 1; loop >= 0; loop--)
    axis->loops[loop] = loop < added ? -1 : axis->loops[loop - added];
  axis->rank = rank;
}

/* ------------------------------------------------------------------------ Matrices */

static bool continues_run(const graft_matrix *matrix, const graft_axis_loops *axis,
                          const graft_domain *domain, int32_t loop) {
  for (int32_t i = 0; i < domain->access_count; i++) {
    const int64_t step = graft_axis_stride(axis, domain, i, axis->rank - 1);
    if (matrix->accesses >> i & 1 &&
        graft_axis_stride(axis, domain, i, loop) != step * matrix->run_length)
      return false;
  }
  return true;
}

void graft_matrix_orient(graft_matrix *matrix, const graft_contraction *contraction,
                         const graft_domain *domain, graft_axis along) {
  if (along != matrix->along) {
    assert(along == matrix->across);
    matrix->across = matrix->along;
    matrix->along = along;
  }
  const graft_axis_loops *axis = &contraction->axes[along];
  matrix->run_length = 1;
  for (int32_t loop = axis->rank - 1; loop >= 0 && continues_run(matrix, axis, domain, loop);
       loop--)
    matrix->run_length *= graft_axis_loop_size(axis, domain, loop);

  matrix->is_contiguous = true;
  for (int32_t i = 0; i < domain->access_count; i++) {
    const int64_t step = graft_axis_stride(axis, domain, i, axis->rank - 1);
    if (matrix->accesses >> i & 1 && step != 0 && step != 1) matrix->is_contiguous = false;
  }
}

static graft_axis transposed_axis(graft_axis axis) {
  if (axis == GRAFT_AXIS_ROW) return GRAFT_AXIS_COLUMN;
  return axis == GRAFT_AXIS_COLUMN ? GRAFT_AXIS_ROW : axis;
}

static graft_matrix transposed_matrix(graft_matrix matrix) {
  matrix.along = transposed_axis(matrix.along);
  matrix.across = transposed_axis(matrix.across);
  return matrix;
}

graft_contraction graft_contraction_transposed(const graft_contraction *contraction) {
  graft_contraction transposed = *contraction;
  transposed.axes[GRAFT_AXIS_ROW] = contraction->axes[GRAFT_AXIS_COLUMN];
  transposed.axes[GRAFT_AXIS_COLUMN] = contraction->axes[GRAFT_AXIS_ROW];
  transposed.left = transposed_matrix(contraction->right);
  transposed.right = transposed_matrix(contraction->left);
  transposed.result = transposed_matrix(contraction->result);
  return transposed;
}

/* ------------------------------------------------------------------------ Recognising */

/* Adds the accesses under the node, down to the sum. False if that takes too long, as it may where
 * many paths lead to one node. */
static bool collect_accesses(const graft_analysis *analysis, const graft_node *node,
                             int32_t *visits, uint32_t *accesses) {
  if (++*visits > MAX_VISITS) return false;
  if (graft_analysis_is_access(analysis, node)) {
    *accesses |= 1U << analysis->facts[node->id].access;
    return true;
  }
  if (node->primitive == GRAFT_PRIMITIVE_reduce) return true;
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
    if (!collect_accesses(analysis, node->operands[i], visits, accesses)) return false;
  return true;
}

static bool find_factor(const graft_analysis *analysis, const graft_node *value, graft_axis axis,
                        graft_matrix *out_factor) {
  *out_factor = (graft_matrix){
      .value = value,
      .along = GRAFT_AXIS_DEPTH,
      .across = axis,
      .is_plain = graft_analysis_is_access(analysis, value),
  };
  int32_t visits = 0;
  return collect_accesses(analysis, value, &visits, &out_factor->accesses);
}

static bool find_result(const graft_analysis *analysis, const graft_node *sum,
                        graft_matrix *out_result) {
  *out_result = (graft_matrix){.value = sum, .along = GRAFT_AXIS_COLUMN, .across = GRAFT_AXIS_ROW};
  int32_t visits = 0;
  for (int32_t i = 0; i < analysis->region->store_count; i++) {
    const graft_kernel_store *store = &analysis->region->stores[i];
    out_result->accesses |= 1U << i;
    if (store->scatters ||
        !collect_accesses(analysis, store->value, &visits, &out_result->accesses))
      return false;
  }
  return true;
}

static bool moves_in_loop(const graft_matrix *matrix, const graft_domain *domain, int32_t loop) {
  for (int32_t i = 0; i < domain->access_count; i++)
    if (matrix->accesses >> i & 1 && domain->accesses[i].place.layout.strides[loop]) return true;
  return false;
}

static graft_axis axis_of_loop(const graft_contraction *contraction, const graft_domain *domain,
                               int32_t loop) {
  if (loop >= domain->outer_rank) return GRAFT_AXIS_DEPTH;
  const bool moves_left = moves_in_loop(&contraction->left, domain, loop);
  if (moves_left == moves_in_loop(&contraction->right, domain, loop)) return GRAFT_AXIS_BATCH;
  return moves_left ? GRAFT_AXIS_ROW : GRAFT_AXIS_COLUMN;
}

/* Makes the columns of the loop of the batch in which the left factor is contiguous. Its size has
 * to be a whole number of vectors, since that factor is read in place. */
static bool make_depthwise(graft_contraction *contraction, const graft_domain *domain,
                           const graft_target *target) {
  enum { MIN_WIDTH = 4 };
  if (!contraction->axes[GRAFT_AXIS_ROW].rank)
    *contraction = graft_contraction_transposed(contraction);
  if (!target->vector_bytes || !contraction->left.is_plain) return false;
  const int32_t access = __builtin_ctz(contraction->left.accesses);
  graft_axis_loops *batch = &contraction->axes[GRAFT_AXIS_BATCH];
  int32_t loop = 0;
  while (loop < batch->rank && graft_axis_stride(batch, domain, access, loop) != 1) loop++;
  if (loop == batch->rank) return false;

  const int64_t size = graft_axis_loop_size(batch, domain, loop);
  contraction->axes[GRAFT_AXIS_COLUMN] =
      (graft_axis_loops){.rank = 1, .loops = {batch->loops[loop]}, .size = size};
  contraction->is_depthwise = true;
  batch->size /= size;
  for (batch->rank--; loop < batch->rank; loop++) batch->loops[loop] = batch->loops[loop + 1];
  return size % MIN_WIDTH == 0;
}

/* Returns the region's only reduction, if that is a sum of products and every store depends on
 * it. */
static const graft_node *find_sum(const graft_analysis *analysis, const graft_target *target) {
  const graft_sweep *sweep = &analysis->sweeps[0];
  if (analysis->sweep_count != 1 || sweep->reduction_count != 1 || sweep->stores) return NULL;
  const graft_node *sum = sweep->reductions[0];
  const bool fits = graft_tiles_have_room(target->argument_bytes / 8, analysis->domain.access_count,
                                          analysis->region->scalar_arg_count);
  return fits && graft_node_sums_products(sum) &&
                 !graft_analysis_is_access(analysis, sum->operands[0])
             ? sum
             : NULL;
}

bool graft_contraction_find(const graft_analysis *analysis, const graft_target *target,
                            graft_contraction *out_contraction) {
  const graft_domain *domain = &analysis->domain;
  const graft_node *sum = find_sum(analysis, target);
  if (!sum) return false;
  const graft_node *const *factors = sum->operands[0]->operands;
  graft_contraction found = {.vector_width = 1};
  if (!find_factor(analysis, factors[0], GRAFT_AXIS_ROW, &found.left) ||
      !find_factor(analysis, factors[1], GRAFT_AXIS_COLUMN, &found.right) ||
      !find_result(analysis, sum, &found.result))
    return false;

  for (graft_axis axis = 0; axis < GRAFT_AXIS_COUNT; axis++) found.axes[axis].size = 1;
  for (int32_t loop = 0; loop < domain->loops.rank; loop++) {
    graft_axis_loops *axis = &found.axes[axis_of_loop(&found, domain, loop)];
    axis->loops[axis->rank++] = loop;
    axis->size *= domain->loops.sizes[loop];
  }
  const bool has_rows = found.axes[GRAFT_AXIS_ROW].rank;
  const bool has_columns = found.axes[GRAFT_AXIS_COLUMN].rank;
  if (!has_rows && !has_columns) return false;
  if (has_rows != has_columns && !make_depthwise(&found, domain, target)) return false;

  const int64_t products = domain->row_count * domain->row_length;
  *out_contraction = found;
  return found.axes[GRAFT_AXIS_DEPTH].rank && products >= MIN_PRODUCTS &&
         products / found.axes[GRAFT_AXIS_BATCH].size >= MIN_MATRIX_PRODUCTS;
}
