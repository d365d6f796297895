/* Chooses the blocks of a contraction that matrix fragments can take. */
#include "compiler/schedule/contraction.h"

#define ROW GRAFT_AXIS_ROW
#define COLUMN GRAFT_AXIS_COLUMN
#define DEPTH GRAFT_AXIS_DEPTH

enum {
  BLOCK_DEPTH = 32,
  CHUNK_BYTES = 16,
  WORKGROUP_BYTES = 48 << 10, /* See graft_target.fragment_dtypes. */
  SPARE_SUMS = 8,             /* After each line of sums, so that four lines use different banks. */
};

static bool is_widened(const graft_matrix *factor, graft_dtype dtype) {
  return !factor->is_plain && factor->value->primitive == GRAFT_PRIMITIVE_convert &&
         factor->value->operands[0]->dtype == dtype;
}

bool graft_contraction_takes_fragments(const graft_contraction *plan, const graft_target *target) {
  if (plan->left.value->primitive != GRAFT_PRIMITIVE_convert) return false;
  const graft_dtype dtype = plan->left.value->operands[0]->dtype;
  return target->fragment_dtypes & GRAFT_DTYPE_BIT(dtype) && is_widened(&plan->left, dtype) &&
         is_widened(&plan->right, dtype);
}

/* ------------------------------------------------------------------------ Chunks */

/* Whether, in that access, each chunk is whole and lies a multiple of its length from the first. */
static bool has_aligned_chunks(const graft_contraction *plan, const graft_domain *domain,
                               const graft_matrix *matrix, int32_t access) {
  if (matrix->run_length % matrix->chunk_length) return false;
  for (graft_axis axis = 0; axis < GRAFT_AXIS_COUNT; axis++) {
    const graft_axis_loops *loops = &plan->axes[axis];
    int64_t run = axis == matrix->along ? matrix->run_length : 1;
    for (int32_t loop = loops->rank - 1; loop >= 0; loop--) {
      if (run > 1)
        run /= graft_axis_loop_size(loops, domain, loop);
      else if (graft_axis_stride(loops, domain, access, loop) % matrix->chunk_length)
        return false;
    }
  }
  return true;
}

static void choose_chunks(const graft_contraction *plan, const graft_domain *domain,
                          graft_matrix *matrix, int32_t element_bytes) {
  const graft_axis_loops *along = &plan->axes[matrix->along];
  matrix->chunk_length = CHUNK_BYTES / element_bytes;
  if (!matrix->is_contiguous) return;
  uint32_t chunked = 0;
  bool is_aligned = true;
  for (int32_t i = 0; i < domain->access_count; i++) {
    const graft_strided_access *access = &domain->accesses[i];
    if (!(matrix->accesses >> i & 1) || !graft_axis_stride(along, domain, i, along->rank - 1))
      continue;
    if (graft_strided_access_is_iota(access) ||
        (int32_t)graft_dtype_size_bytes(access->node->dtype) > element_bytes)
      return;
    chunked |= 1U << i;
    is_aligned &= has_aligned_chunks(plan, domain, matrix, i);
  }
  matrix->chunked_accesses = chunked;
  matrix->is_aligned = is_aligned;
}

/* Chunks go to workgroup memory as they are, so the factor must be just a load. */
static void choose_factor_chunks(const graft_contraction *plan, const graft_domain *domain,
                                 graft_matrix *factor) {
  if (factor->accesses &&
      domain->accesses[__builtin_ctz(factor->accesses)].node == factor->value->operands[0])
    choose_chunks(plan, domain, factor, 2);
}

/* ------------------------------------------------------------------------ Blocks */

static int64_t count_workgroup_bytes(const graft_contraction *plan, const graft_domain *domain,
                                     const graft_target *target) {
  const int64_t *block = plan->block;
  const bool is_wide =
      domain->is_wide || graft_contraction_count_groups(plan) > INT32_MAX / target->lanes;
  int64_t offsets = 0;
  for (graft_axis axis = ROW; axis < GRAFT_AXIS_COUNT; axis++)
    for (int32_t i = 0; i < domain->access_count; i++)
      if (graft_axis_moves(&plan->axes[axis], domain, i))
        offsets += axis == DEPTH ? 2 * block[axis] : block[axis];
  const int64_t factors = 2 * (block[ROW] + block[COLUMN]) * block[DEPTH];
  const int64_t sums = block[ROW] / plan->part_rows * 8 * plan->pitch;
  return 2 * factors + 4 * sums + (is_wide ? 8 : 4) * offsets;
}

static void set_part(graft_contraction *plan, const graft_target *target, int32_t rows,
                     int32_t columns) {
  const int32_t parts = (int32_t)target->lanes / GRAFT_FRAGMENT_LANES;
  const int32_t parts_down = parts >= 4 ? 2 : 1;
  plan->part_rows = rows;
  plan->part_columns = columns;
  plan->block[ROW] = (int64_t)parts_down * rows;
  plan->block[COLUMN] = (int64_t)parts / parts_down * columns;
  plan->block[DEPTH] = BLOCK_DEPTH;
  plan->pitch = plan->block[COLUMN] + SPARE_SUMS;
}

/* A model of the time, which no device has calibrated: a group pays for its products and for its
 * loads, and a quarter of the target's busy groups run at once. */
static double estimate_time(const graft_contraction *plan, const graft_target *target) {
  enum { PRODUCTS_PER_LOAD = 64 };
  const int64_t *block = plan->block;
  const int64_t at_once = (target->busy_groups + 3) / 4;
  const int64_t waves = (graft_contraction_count_groups(plan) + at_once - 1) / at_once;
  return (double)waves *
         (double)(block[ROW] * block[COLUMN] + PRODUCTS_PER_LOAD * (block[ROW] + block[COLUMN]));
}

void graft_contraction_choose_fragments(graft_contraction *plan, const graft_domain *domain,
                                        const graft_target *target, int32_t wanted_rows) {
  plan->has_fragments = true;
  plan->fragment_dtype = plan->left.value->operands[0]->dtype;
  choose_factor_chunks(plan, domain, &plan->left);
  choose_factor_chunks(plan, domain, &plan->right);
  choose_chunks(plan, domain, &plan->result, 4);

  set_part(plan, target, 32, 16);
  graft_contraction candidate = *plan;
  for (int32_t rows = 32; rows <= 64; rows *= 2) {
    for (int32_t columns = 16; columns <= 32; columns *= 2) {
      set_part(&candidate, target, rows, columns);
      const bool is_better = wanted_rows > 0
                                 ? candidate.block[ROW] <= wanted_rows
                                 : estimate_time(&candidate, target) < estimate_time(plan, target);
      if (is_better && count_workgroup_bytes(&candidate, domain, target) <= WORKGROUP_BYTES)
        *plan = candidate;
    }
  }
}
