/* Chooses a contraction's blocks and tiles from a target's description. */
#include <math.h>

#include "compiler/schedule/contraction.h"
#include "compiler/schedule/integers.h"

#define BATCH GRAFT_AXIS_BATCH
#define ROW GRAFT_AXIS_ROW
#define COLUMN GRAFT_AXIS_COLUMN
#define DEPTH GRAFT_AXIS_DEPTH

static int64_t count_blocks(const graft_contraction *plan, graft_axis axis) {
  return divide_up(plan->axes[axis].size, plan->block[axis]);
}

int64_t graft_contraction_count_groups(const graft_contraction *plan) {
  return plan->axes[BATCH].size * count_blocks(plan, ROW) * count_blocks(plan, COLUMN);
}

static int32_t element_bytes_of(const graft_contraction *plan) {
  return (int32_t)graft_dtype_size_bytes(plan->result.value->dtype);
}

/* ------------------------------------------------------------------------ Groups of one lane
 * The choices are made by a model of their cost, in cycles of a core that starts two multiply-adds
 * of vectors in each. */

#define VECTOR_MOVE_CYCLES 2.0
#define SCALAR_MOVE_CYCLES 1.2
#define IN_PLACE_CYCLES 0.125
#define RUN_CYCLES 8.0
#define LINE_CYCLES 60.0     /* Until the prefetcher follows a factor along a new line. */
#define TRANSPOSE_CYCLES 0.3 /* For an element. */
#define TILE_CYCLES 2.0      /* To start and end a tile, for each register. */
#define WAKE_CYCLES 40000.0  /* Until a second thread joins in. */

/* The cycles to move one element, when the matrix is traversed in its current orientation. */
static double move_cycles(const graft_contraction *plan, const graft_matrix *matrix) {
  const int64_t run = least(matrix->run_length, plan->max_block[matrix->along]);
  const int32_t width = plan->vector_width;
  const bool has_vectors = matrix->is_contiguous && run >= width;
  return (has_vectors ? VECTOR_MOVE_CYCLES / width : SCALAR_MOVE_CYCLES) + RUN_CYCLES / (double)run;
}

/* Orients the matrix in the cheaper way, and returns its cycles for an element. Going along another
 * axis than `unturned` takes a transposition, unless that is GRAFT_AXIS_COUNT. */
static double orient_cheaply(graft_contraction *plan, const graft_domain *domain,
                             graft_matrix *matrix, graft_axis unturned) {
  const graft_axis axes[] = {matrix->along, matrix->across};
  double cycles[2];
  for (int32_t i = 0; i < 2; i++) {
    graft_matrix_orient(matrix, plan, domain, axes[i]);
    const bool turns = unturned != GRAFT_AXIS_COUNT && axes[i] != unturned;
    cycles[i] = move_cycles(plan, matrix) + (turns ? TRANSPOSE_CYCLES : 0);
  }
  graft_matrix_orient(matrix, plan, domain, axes[cycles[1] < cycles[0]]);
  return fmin(cycles[0], cycles[1]);
}

/* A tile reads the left factor one element at a time, so any layout will do in which it uses up the
 * cache lines that it touches. */
static bool reads_left_in_place(const graft_contraction *plan, const graft_domain *domain) {
  enum { MAX_STEP = 4 };
  if (plan->is_depthwise) return true;
  if (!plan->left.is_plain) return false;
  const graft_axis_loops *depth = &plan->axes[DEPTH];
  const int32_t access = __builtin_ctz(plan->left.accesses);
  const int64_t step = graft_axis_stride(depth, domain, access, depth->rank - 1);
  return step >= -MAX_STEP && step <= MAX_STEP;
}

static void choose_registers(graft_contraction *plan, const graft_target *target) {
  plan->vector_width =
      target->vector_bytes ? (int32_t)target->vector_bytes / element_bytes_of(plan) : 1;
  while (plan->is_depthwise && plan->axes[COLUMN].size % plan->vector_width)
    plan->vector_width /= 2;
  plan->tile_rows = target->vector_bytes ? 6 : 4;
  plan->tile_vectors = target->vector_bytes && target->vector_registers < 32 ? 2 : 4;
}

/* Divides the target's private memory among the kernel's arrays. */
static void choose_arrays(graft_contraction *plan, const graft_domain *domain,
                          const graft_target *target) {
  const int64_t bytes = (int64_t)least((int64_t)target->private_bytes, 1 << 22);
  const int32_t element_bytes = element_bytes_of(plan);
  const int32_t elements = (int32_t)(bytes / element_bytes);
  const bool is_large = elements >= 128 << 10;
  const int32_t side = elements >= 32 << 10 ? 256 : 64;
  plan->max_block[ROW] = is_large ? 1024 : side;
  plan->max_block[COLUMN] = is_large ? 512 : side;
  plan->max_block[DEPTH] = is_large ? 384 : side;
  const int32_t strip_rows = is_large ? 48 : 24;
  plan->staging_elements = strip_rows * (plan->max_block[DEPTH] + plan->vector_width);

  /* With no strip to hold, longer lines fit, and the prefetcher follows those better. */
  if (reads_left_in_place(plan, domain))
    plan->max_block[DEPTH] = plan->max_block[ROW];
  else
    plan->strip_rows = strip_rows;

  /* Each access has a table of offsets for at most two axes. */
  const int64_t table_bytes =
      (int64_t)(domain->is_wide ? 8 : 4) * domain->access_count * 2 * plan->max_block[ROW];
  const int64_t left_over = elements - plan->staging_elements - table_bytes / element_bytes;
  plan->block_elements = (int32_t)(left_over / 2);
}

/* The size of each of that many blocks, or of more if they would exceed `most`. */
static int64_t even_block(int64_t size, int64_t count, int64_t most, int64_t multiple) {
  most -= most % multiple;
  const int64_t fewest = divide_up(size, most);
  return round_up(divide_up(size, count > fewest ? count : fewest), multiple);
}

typedef struct element_cycles {
  double left, right, result;
} element_cycles;

static double block_cycles(const graft_contraction *plan, element_cycles moves) {
  const double rows = (double)plan->block[ROW], columns = (double)plan->block[COLUMN];
  const double depth = (double)plan->axes[DEPTH].size;
  const int64_t vectors = plan->block[COLUMN] / plan->vector_width;

  /* A tile of one vector waits for its loads. */
  const double steps = 0.5 * (double)vectors + (vectors % 2 ? 0.2 : 0);
  const double tiles = TILE_CYCLES * (double)vectors * (double)count_blocks(plan, DEPTH);
  const double depth_blocks = (double)count_blocks(plan, DEPTH);
  const double lines = (plan->left.along == DEPTH ? rows * depth_blocks : depth) / plan->tile_rows +
                       (plan->right.along == DEPTH ? columns * depth_blocks : depth);
  return rows * (steps * depth + tiles) + LINE_CYCLES * lines + moves.left * rows * depth +
         moves.right * columns * depth + moves.result * rows * columns;
}

static double total_cycles(const graft_contraction *plan, const graft_target *target,
                           element_cycles moves) {
  const int64_t groups = graft_contraction_count_groups(plan);
  const double rounds = (double)divide_up(groups, target->busy_groups);
  return rounds * block_cycles(plan, moves) + (groups > 1 ? WAKE_CYCLES : 0);
}

/* Sets the columns, and returns how many lines of them the arrays hold. */
static int64_t set_columns(graft_contraction *plan, int64_t most) {
  const int32_t width = plan->vector_width;
  plan->block[COLUMN] = least(most, round_up(plan->axes[COLUMN].size, width));
  plan->pitch =
      plan->block[COLUMN] + (plan->block[COLUMN] > (int64_t)plan->tile_vectors * width ? width : 0);
  return plan->block_elements / plan->pitch - width; /* A transposition ends on a whole vector. */
}

/* At most `room`, and no more than is wanted unless that is less than `multiple`. */
static int64_t limit_of(int64_t room, int32_t wanted, int32_t multiple) {
  return wanted > 0 ? least(room, round_up(wanted, multiple)) : room;
}

/* Tries each width of a block, with as many rows as fit and with fewer, for idle threads. */
static double choose_blocks(graft_contraction *plan, const graft_target *target,
                            element_cycles moves, graft_tiling wanted) {
  const int32_t width = plan->vector_width, tile_rows = plan->tile_rows;
  const int32_t tile_columns = plan->tile_vectors * width;
  const int64_t rows = plan->axes[ROW].size, depth = plan->axes[DEPTH].size;
  const int64_t widest = limit_of(plan->max_block[COLUMN], wanted.columns, width);
  graft_contraction candidate = *plan;
  double best = INFINITY;
  for (int64_t most = width; most <= widest; most += least(most, tile_columns)) {
    const int64_t lines = set_columns(&candidate, most);
    if (lines < width + tile_rows) break;
    if (wanted.columns > 0) best = INFINITY;
    const int64_t deepest = limit_of(least(lines, plan->max_block[DEPTH]), wanted.depth, width);
    candidate.block[DEPTH] = even_block(depth, 1, deepest, width);
    const int64_t tallest = limit_of(least(lines, plan->max_block[ROW]), wanted.rows, tile_rows);
    const int64_t fewest = divide_up(rows, tallest - tallest % tile_rows);
    const int64_t most_added = wanted.rows > 0 ? 0 : target->busy_groups;
    for (int64_t added = 0; added <= most_added; added += 1 + added / 8) {
      candidate.block[ROW] = even_block(rows, fewest + added, tallest, tile_rows);
      const double cycles = total_cycles(&candidate, target, moves);
      if (cycles >= best) continue;
      best = cycles;
      *plan = candidate;
    }
    if (most >= plan->axes[COLUMN].size) break;
  }
  return best;
}

static double tile_for_one_lane(graft_contraction *plan, const graft_domain *domain,
                                const graft_target *target, graft_tiling wanted) {
  choose_registers(plan, target);
  choose_arrays(plan, domain, target);
  element_cycles moves = {
      .left = orient_cheaply(plan, domain, &plan->left, GRAFT_AXIS_COUNT),
      .right = orient_cheaply(plan, domain, &plan->right, COLUMN),
      .result = orient_cheaply(plan, domain, &plan->result, COLUMN),
  };
  if (!plan->strip_rows) moves.left = IN_PLACE_CYCLES;
  return choose_blocks(plan, target, moves, wanted);
}

static void choose_for_one_lane(graft_contraction *plan, const graft_domain *domain,
                                const graft_target *target, graft_tiling wanted) {
  /* Offsets are worked out once for each run, so loops that go round once cost nothing. */
  for (graft_axis axis = 0; axis < GRAFT_AXIS_COUNT; axis++)
    graft_axis_pad(&plan->axes[axis], axis == BATCH ? 2 : 3);
  graft_contraction transposed = graft_contraction_transposed(plan);
  const double cycles = tile_for_one_lane(plan, domain, target, wanted);
  if (plan->is_depthwise || wanted.vector_factor == 2) return;
  if (tile_for_one_lane(&transposed, domain, target, wanted) < cycles || wanted.vector_factor == 1)
    *plan = transposed;
}

/* ------------------------------------------------------------------------ Groups of lanes */

/* Lanes side by side take elements side by side along the matrix's `along`. */
static void orient_for_coalescing(graft_contraction *plan, const graft_domain *domain,
                                  graft_matrix *matrix) {
  graft_matrix other = *matrix;
  graft_matrix_orient(matrix, plan, domain, matrix->along);
  graft_matrix_orient(&other, plan, domain, matrix->across);
  if (other.is_contiguous && (!matrix->is_contiguous || other.run_length > matrix->run_length))
    *matrix = other;
}

/* The loops of a side come in the result's order. But along a long depth a factor is read more
 * often than the result is written, so the loop in which the factor is contiguous goes innermost.
 * That is the input's channels, in the gradient of a convolution's weight. */
static void order_side_for(graft_contraction *plan, const graft_domain *domain,
                           const graft_matrix *factor) {
  enum { MIN_DEPTH = 128, MIN_RUN = 8 };
  if (!factor->accesses || plan->axes[DEPTH].size < MIN_DEPTH) return;
  graft_axis_loops *side = &plan->axes[factor->across];
  for (int32_t loop = 0; loop < side->rank - 1; loop++) {
    if (graft_axis_stride(side, domain, __builtin_ctz(factor->accesses), loop) != 1 ||
        graft_axis_loop_size(side, domain, loop) < MIN_RUN)
      continue;
    const int32_t contiguous = side->loops[loop];
    side->loops[loop] = side->loops[loop + 1];
    side->loops[loop + 1] = contiguous;
  }
}

static void set_tile(graft_contraction *plan, const graft_target *target, int32_t side) {
  const int32_t lane_columns = 1 << (__builtin_ctz(target->lanes) + 1) / 2;
  plan->tile_rows = plan->tile_vectors = side;
  plan->block[COLUMN] = (int64_t)lane_columns * side;
  plan->block[ROW] = (int64_t)target->lanes / lane_columns * side;
}

static double padded_elements(const graft_contraction *plan) {
  return (double)graft_contraction_count_groups(plan) *
         (double)(plan->block[ROW] * plan->block[COLUMN]);
}

static void choose_for_lanes(graft_contraction *plan, const graft_domain *domain,
                             const graft_target *target, int32_t wanted_rows) {
  enum { SMALL_TILE = 4, LARGE_TILE = 8, MAX_LANES_FOR_LARGE = 256, DEPTH_BYTES = 64 };
  order_side_for(plan, domain, &plan->left);
  order_side_for(plan, domain, &plan->right);
  for (graft_axis axis = 0; axis < GRAFT_AXIS_COUNT; axis++)
    if (axis == BATCH || plan->axes[axis].rank > 1)
      graft_axis_pad(&plan->axes[axis], axis == BATCH ? 2 : 3);
  orient_for_coalescing(plan, domain, &plan->result);
  if (plan->result.along == ROW) *plan = graft_contraction_transposed(plan);
  orient_for_coalescing(plan, domain, &plan->left);
  orient_for_coalescing(plan, domain, &plan->right);
  if (graft_contraction_takes_fragments(plan, target)) {
    graft_contraction_choose_fragments(plan, domain, target, wanted_rows);
    return;
  }

  /* A large tile loads half as much for each product, if there are enough to fill the device. */
  graft_contraction large = *plan;
  set_tile(plan, target, SMALL_TILE);
  set_tile(&large, target, LARGE_TILE);
  const bool is_faster = 2 * graft_contraction_count_groups(&large) >= target->busy_groups &&
                         padded_elements(&large) < 1.25 * padded_elements(plan);
  if (element_bytes_of(plan) == 4 && target->lanes <= MAX_LANES_FOR_LARGE &&
      (wanted_rows > 0 ? large.block[ROW] <= wanted_rows : is_faster))
    *plan = large;

  /* Both factors' blocks then take at most 16 KiB of workgroup memory. */
  const bool is_wide = plan->block[COLUMN] > 64;
  plan->block[DEPTH] = DEPTH_BYTES / element_bytes_of(plan) / (is_wide ? 2 : 1);
}

uint64_t graft_contraction_tile(graft_contraction *contraction, const graft_domain *domain,
                                const graft_target *target, graft_tiling wanted) {
  if (target->lanes > 1)
    choose_for_lanes(contraction, domain, target, wanted.rows);
  else
    choose_for_one_lane(contraction, domain, target, wanted);
  return (uint64_t)graft_contraction_count_groups(contraction);
}
