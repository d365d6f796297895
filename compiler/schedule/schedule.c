/* The heuristics that choose a schedule from a target's description. */
#include "compiler/schedule/schedule.h"

#include <assert.h>
#include <inttypes.h>

#include "compiler/schedule/integers.h"
#include "compiler/schedule/lanes.h"

enum {
  BLOCK_LENGTH = 32,
  VECTOR_BLOCK_LENGTH = 512, /* Each element of the vector takes only a share of these. */

  MIN_VECTOR = 8,
  USUAL_OUTER_RANK = 4,
  USUAL_ROW_RANK = 2,
  MAX_ACCESSES_PADDED = 8,

  MIN_GROUP_ELEMENTS = 16384, /* A smaller group takes less time than waking a thread. */
  GROUPS_PER_THREAD = 8,
  COLUMN_MULTIPLE = 16,
  MAX_ACCUMULATORS_ACROSS = 2048,
  TRANSPOSED_COLUMNS = 16,
  /* Multiples of this stride map to one cache set, so a strip gets half as many columns. */
  SAME_SET_STRIDE = 1024,

  /* An ACROSS kernel interleaves this many positions along the rows, which helps the prefetcher. */
  BUNDLE_STEPS = 8,
  BUNDLE_COLUMNS = 64,
  UNROLLED_STEPS = 4, /* A plain reduction unrolls this many positions instead. */

  MAX_CACHED_VALUES = 4,
  MAX_CACHED_ROW = 4096,
};

static graft_dims first_loops(int32_t count) { return (1U << count) - 1; }

/* ------------------------------------------------------------------------ Groups of one lane */

/* If some access has a long stride from column to column, the loop in which it is contiguous is
 * moved next to the columns' loop. Returns that stride, or 0. */
static int64_t arrange_transposition(graft_domain *domain) {
  if (domain->row_length != 1 || graft_domain_is_tiny(domain)) return 0;
  const int32_t column = domain->outer_rank - 1;
  for (int32_t i = 0; i < domain->access_count; i++) {
    const int64_t *strides = domain->accesses[i].place.layout.strides;
    if (graft_strided_access_is_iota(&domain->accesses[i])) continue;
    for (int32_t loop = 0; loop < column; loop++) {
      if (strides[column] <= MIN_VECTOR) break;
      if (strides[loop] != 1 || domain->loops.sizes[loop] <= 1) continue;
      graft_domain_move_loop(domain, loop, column - 1);
      return strides[column];
    }
  }
  return 0;
}

/* Adds loops of size 1. They cost little, and let one kernel serve several ranks. A batched kernel
 * goes without, since their strides would take the room of other runs. */
static void pad_loops(graft_domain *domain) {
  while (domain->outer_rank < USUAL_OUTER_RANK)
    if (!graft_domain_add_loop(domain, false)) break;
  if (domain->row_length > 1 && domain->loops.rank - domain->outer_rank < USUAL_ROW_RANK)
    graft_domain_add_loop(domain, true);
}

static bool should_go_across(const graft_domain *domain) {
  const int32_t column = domain->outer_rank - 1;
  const int32_t last = domain->loops.rank - 1;
  if (last == column) return true;
  if (graft_domain_is_tiny(domain) || domain->loops.sizes[column] < MIN_VECTOR) return false;
  return domain->loops.sizes[last] < MIN_VECTOR ||
         graft_domain_count_contiguous(domain, last, column) >
             graft_domain_count_contiguous(domain, column, last);
}

static bool has_only_unit_strides(const graft_analysis *analysis, const graft_domain *domain,
                                  int32_t loop) {
  for (int32_t i = 0; i < domain->access_count; i++) {
    const graft_strided_access *access = &domain->accesses[i];
    if (loop >= domain->outer_rank && graft_analysis_is_per_row(analysis, access->node)) continue;
    if (access->place.layout.strides[loop] != 1) return false;
  }
  return true;
}

static bool only_copies(const graft_analysis *analysis) {
  const graft_region *region = analysis->region;
  return region->store_count == 1 && graft_analysis_is_access(analysis, region->stores[0].value);
}

static int64_t count_groups(const graft_target *target, const graft_domain *domain, int64_t most) {
  const int64_t busy = target->busy_groups;
  int64_t groups = least(domain->row_count * domain->row_length / MIN_GROUP_ELEMENTS, most);
  if (groups > busy) groups -= groups % busy;
  return groups ? groups : 1;
}

/* For a copy whose loops `arrange_transposition` has ordered. False if it has no vectors. */
static bool choose_squares(const graft_target *target, graft_schedule *schedule) {
  enum { MIN_WIDTH = 4 };
  graft_domain *domain = &schedule->domain;
  const graft_strided_access *store = &domain->accesses[0], *load = &domain->accesses[1];
  const graft_dtype dtype = store->node->dtype;
  const int32_t column = domain->loops.rank - 1;
  const int64_t lines = domain->loops.sizes[column - 1], columns = domain->loops.sizes[column];
  const bool has_vectors =
      dtype == GRAFT_DTYPE_FLOAT32 || dtype == GRAFT_DTYPE_FLOAT64 || dtype == GRAFT_DTYPE_INT32;
  if (!has_vectors || store->place.layout.strides[column] != 1 ||
      load->place.layout.strides[column - 1] != 1 || graft_strided_access_is_iota(load))
    return false;
  int32_t width = (int32_t)(target->vector_bytes / graft_dtype_size_bytes(dtype));
  while (width > least(lines, columns)) width /= 2;
  if (width < MIN_WIDTH) return false;

  const int64_t down = divide_up(lines, GRAFT_STRIP_LINES);
  const int64_t strips = domain->row_count / (lines * columns) * down * divide_up(columns, width);
  const int64_t groups = count_groups(target, domain, target->busy_groups * GROUPS_PER_THREAD);
  schedule->kind = GRAFT_SCHEDULE_SQUARES;
  schedule->squares.width = width;
  schedule->squares.strips_down = down;
  schedule->squares.strip_count = strips;
  schedule->squares.group_strips = divide_up(strips, groups);
  schedule->group_count = (uint64_t)divide_up(strips, schedule->squares.group_strips);
  pad_loops(domain);
  return true;
}

static void choose_tile(const graft_target *target, const graft_analysis *analysis,
                        graft_schedule *schedule) {
  const graft_domain *domain = &schedule->domain;
  const int64_t columns = domain->loops.sizes[domain->outer_rank - 1];
  const int64_t lines = domain->row_count / columns;
  const bool is_across = schedule->kind == GRAFT_SCHEDULE_ACROSS;
  const bool has_arrays = is_across && analysis->sweep_count;

  const int64_t busy = target->busy_groups;
  const int64_t groups = count_groups(target, domain, has_arrays ? busy : busy * GROUPS_PER_THREAD);

  int64_t tile_lines = divide_up(lines, groups);
  if (schedule->tile.strip_columns) tile_lines = least(tile_lines, GRAFT_STRIP_LINES);
  int64_t tile_columns = divide_up(columns, divide_up(groups, lines));
  if (is_across) tile_columns = divide_up(tile_columns, COLUMN_MULTIPLE) * COLUMN_MULTIPLE;
  if (has_arrays) tile_columns = least(tile_columns, MAX_ACCUMULATORS_ACROSS);

  schedule->tile.lines = tile_lines;
  schedule->tile.columns = tile_columns;
  schedule->group_count =
      (uint64_t)(divide_up(lines, tile_lines) * divide_up(columns, tile_columns));
}

static void choose_along(graft_schedule *schedule) {
  if (schedule->tile.is_vectorized) schedule->block_length = VECTOR_BLOCK_LENGTH;
  if (schedule->domain.row_length > MAX_CACHED_ROW) return;
  schedule->along.cache_count = MAX_CACHED_VALUES;
  schedule->along.cache_length = MAX_CACHED_ROW;
}

static void choose_across(const graft_analysis *analysis, graft_schedule *schedule) {
  schedule->across.array_length = MAX_ACCUMULATORS_ACROSS;
  schedule->across.bundle_steps = BUNDLE_STEPS;
  schedule->across.bundle_columns = BUNDLE_COLUMNS;
  schedule->across.unrolled_steps = UNROLLED_STEPS;
  for (int32_t i = 0; i < analysis->sweep_count; i++) {
    const graft_sweep *sweep = &analysis->sweeps[i];
    if (sweep->reduction_count == 1 && !sweep->stores &&
        graft_analysis_is_access(analysis, sweep->reductions[0]->operands[0]))
      schedule->across.unrolled_sweeps |= 1U << i;
  }
}

static bool choose_loops(const graft_target *target, const graft_analysis *analysis,
                         graft_schedule *schedule) {
  graft_domain *domain = &schedule->domain;
  const int64_t transposed_stride = arrange_transposition(domain);
  const bool only_transposes = transposed_stride && only_copies(analysis);
  if (only_transposes && choose_squares(target, schedule)) return true;
  if (transposed_stride)
    schedule->tile.strip_columns =
        transposed_stride % SAME_SET_STRIDE ? TRANSPOSED_COLUMNS : TRANSPOSED_COLUMNS / 2;
  else if (domain->access_count <= MAX_ACCESSES_PADDED && !analysis->is_batched)
    pad_loops(domain);
  if (domain->outer_rank == 0 && !graft_domain_add_loop(domain, false)) return false;

  const bool is_across = should_go_across(domain);
  const int32_t inner_loop = is_across ? domain->outer_rank - 1 : domain->loops.rank - 1;
  schedule->kind = is_across ? GRAFT_SCHEDULE_ACROSS : GRAFT_SCHEDULE_ALONG;
  schedule->inner_loops = 1U << inner_loop;
  if (!graft_domain_is_tiny(domain) || analysis->is_batched ||
      has_only_unit_strides(analysis, domain, inner_loop))
    schedule->specialized_loops = schedule->inner_loops;

  /* Gathering a vector from long strides costs more than moving the elements one by one. */
  schedule->tile.is_vectorized = schedule->specialized_loops && *target->dialect->vector_loop &&
                                 !only_transposes && !analysis->region->stores[0].scatters;
  choose_tile(target, analysis, schedule);
  if (is_across)
    choose_across(analysis, schedule);
  else
    choose_along(schedule);
  return true;
}

/* ------------------------------------------------------------------------ Ordered scatters */

/* On a CPU a lane takes many rows, so that each step along the rows reads adjacent memory. */
static void choose_ordered(const graft_target *target, graft_schedule *schedule) {
  const graft_domain *domain = &schedule->domain;
  schedule->kind = GRAFT_SCHEDULE_ORDERED;
  schedule->inner_loops = first_loops(domain->loops.rank);
  schedule->lane_rows = target->lanes > 1 ? 1 : divide_up(domain->row_count, target->busy_groups);
  const int64_t group_rows = schedule->lane_rows * target->lanes;
  schedule->group_count = (uint64_t)divide_up(domain->row_count, group_rows);
}

/* ------------------------------------------------------------------------ Contractions */

static void choose_tiled(const graft_target *target, const graft_analysis *analysis,
                         graft_schedule *schedule) {
  schedule->kind = GRAFT_SCHEDULE_TILED;
  schedule->tile.is_vectorized = *target->dialect->vector_loop;
  graft_contraction *plan = &schedule->contraction;
  const graft_tiling wanted = graft_tunables_look_up(analysis, plan, &schedule->tuning_count);
  schedule->group_count = graft_contraction_tile(plan, &schedule->domain, target, wanted);
}

static void print_contraction(const graft_contraction *plan, FILE *file) {
  static const char *const names[] = {"batch", "rows", "columns", "depth"};
  for (graft_axis axis = GRAFT_AXIS_ROW; axis < GRAFT_AXIS_COUNT; axis++)
    fprintf(file, " %s=%" PRId64 "/%" PRId64, names[axis], plan->axes[axis].size,
            plan->block[axis]);
  if (plan->has_fragments)
    fprintf(file, " fragments=%dx%d", plan->part_rows, plan->part_columns);
  else
    fprintf(file, " tile=%dx%d", plan->tile_rows, plan->tile_vectors * plan->vector_width);
  fprintf(file, " along=%s,%s,%s", names[plan->left.along], names[plan->right.along],
          names[plan->result.along]);
}

/* ------------------------------------------------------------------------ All of them */

bool graft_schedule_choose(const graft_target *target, const graft_analysis *analysis,
                           graft_schedule *out_schedule) {
  *out_schedule = (graft_schedule){
      .domain = analysis->domain,
      .block_length = BLOCK_LENGTH,
      .lanes = target->lanes,
      .launch_groups = target->max_groups ? target->max_groups : UINT64_MAX,
      .has_own_maths = *target->dialect->multiply_add != '\0',
      .corrects_division = target->dialect->flags & GRAFT_DIALECT_APPROXIMATE_DIVISION,
      .has_atomic_add = *target->dialect->atomic_add != '\0',
      .subgroup_lanes = target->subgroup_lanes,
  };
  if (analysis->region->stores[0].is_ordered)
    choose_ordered(target, out_schedule);
  else if (graft_contraction_find(analysis, target, &out_schedule->contraction))
    choose_tiled(target, analysis, out_schedule);
  else if (target->lanes > 1)
    graft_schedule_choose_lanes(target, analysis, out_schedule);
  else if (!choose_loops(target, analysis, out_schedule))
    return false;
  assert(out_schedule->group_count > 0);

  /* A plugin that lowers GRAFT_LANES may launch as many groups as there are lanes here in all. */
  const bool has_many_lanes =
      target->lanes > 1 && out_schedule->group_count > INT32_MAX / target->lanes;
  const bool is_wide = analysis->domain.is_wide || has_many_lanes;
  out_schedule->index_dtype = is_wide ? GRAFT_DTYPE_INT64 : GRAFT_DTYPE_INT32;
  return true;
}

void graft_schedule_print(const graft_schedule *schedule, FILE *file) {
  static const char *const kinds[] = {
      [GRAFT_SCHEDULE_ALONG] = "along",     [GRAFT_SCHEDULE_ACROSS] = "across",
      [GRAFT_SCHEDULE_LANES] = "lanes",     [GRAFT_SCHEDULE_ORDERED] = "ordered",
      [GRAFT_SCHEDULE_TILED] = "tiled",     [GRAFT_SCHEDULE_TRANSPOSED] = "transposed",
      [GRAFT_SCHEDULE_SQUARES] = "squares",
  };
  const graft_domain *domain = &schedule->domain;
  fprintf(file, "schedule %s: rows=%" PRId64 " row_length=%" PRId64 " groups=%" PRIu64 " lanes=%u",
          kinds[schedule->kind], domain->row_count, domain->row_length, schedule->group_count,
          schedule->lanes);
  if (schedule->kind == GRAFT_SCHEDULE_LANES || schedule->kind == GRAFT_SCHEDULE_TRANSPOSED)
    graft_schedule_print_lanes(schedule, file);
  else if (schedule->kind == GRAFT_SCHEDULE_TILED)
    print_contraction(&schedule->contraction, file);
  else if (schedule->kind == GRAFT_SCHEDULE_SQUARES)
    fprintf(file, " width=%d", schedule->squares.width);
  else if (schedule->kind == GRAFT_SCHEDULE_ORDERED)
    fprintf(file, " lane_rows=%" PRId64, schedule->lane_rows);
  else
    fprintf(file, " tile=%" PRId64 "x%" PRId64 "%s", schedule->tile.lines, schedule->tile.columns,
            schedule->tile.is_vectorized ? " vectorized" : "");
  fputc('\n', file);
}
