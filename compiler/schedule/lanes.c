/* The heuristics for groups of several lanes. A GPU fetches memory in sectors, so their aim is that
 * adjacent lanes access adjacent elements. */
#include "compiler/schedule/lanes.h"
#include "compiler/schedule/integers.h"

enum {
  SECTOR_BYTES = 32,
  USUAL_SUBGROUP_LANES = 32,

  MIN_LANE_TERMS = 4,  /* Fewer are not worth a barrier. */
  MAX_LANE_TERMS = 32, /* With more, a row is shared by more than a subgroup. */

  MIN_CHUNKED_LOOP = 32,
  MAX_CHUNK_LENGTH = 8,

  TILE_LENGTH = 32,
  MAX_STAGED_BYTES = 16, /* For each element of a tile. Every GPU has the 17 KiB that this takes. */
};

static int32_t element_bytes(const graft_strided_access *access) {
  return (int32_t)graft_dtype_size_bytes(access->node->dtype);
}

static bool is_contiguous(const graft_strided_access *access, int32_t loop) {
  return !graft_strided_access_is_iota(access) && access->place.layout.strides[loop] == 1;
}

/* The loop then counts pieces of that length. The last may be short, and the first may start up to
 * `max_shift` elements early. */
static void cut_loop(graft_domain *domain, int32_t loop, int64_t length, int64_t max_shift) {
  int64_t *total = loop < domain->outer_rank ? &domain->row_count : &domain->row_length;
  int64_t *size = &domain->loops.sizes[loop];
  *total /= *size;
  *size = divide_up(*size + max_shift, length);
  *total *= *size;
}

/* ------------------------------------------------------------------------ Chunks */

typedef enum row_alignment {
  ROWS_ALIGNED, /* Each starts at a multiple of the chunk's length, in tensors that do. */
  ROWS_SHIFTED, /* Some do not, but each is off by the same in all tensors. */
  ROWS_DIFFER,
} row_alignment;

static row_alignment find_row_alignment(const graft_domain *domain, int64_t length) {
  const int32_t last = domain->loops.rank - 1;
  const graft_layout *first = NULL;
  row_alignment found = ROWS_ALIGNED;
  for (int32_t i = 0; i < domain->access_count; i++) {
    const graft_layout *layout = &domain->accesses[i].place.layout;
    if (!is_contiguous(&domain->accesses[i], last)) continue;
    if (!first) first = layout;
    if (layout->offset % length) return ROWS_DIFFER;
    for (int32_t loop = 0; loop < last; loop++) {
      if ((layout->strides[loop] - first->strides[loop]) % length) return ROWS_DIFFER;
      if (layout->strides[loop] % length) found = ROWS_SHIFTED;
    }
  }
  return found;
}

/* A batched kernel serves tensors of all sizes, and together they are large. */
static bool are_chunks_worthwhile(const graft_target *target, const graft_analysis *analysis) {
  const graft_domain *domain = &analysis->domain;
  if (analysis->region->stores[0].scatters) return false;
  if (analysis->is_batched && domain->loops.rank == 1) return true;
  return !graft_domain_is_tiny(domain) &&
         domain->loops.sizes[domain->loops.rank - 1] >= MIN_CHUNKED_LOOP &&
         domain->row_count * domain->row_length >= (int64_t)target->busy_groups * target->lanes;
}

static void choose_chunks(const graft_target *target, const graft_analysis *analysis,
                          graft_schedule *schedule) {
  graft_domain *domain = &schedule->domain;
  const int32_t last = domain->loops.rank - 1;
  if (last < 0 || !are_chunks_worthwhile(target, analysis)) return;
  int32_t widest = 0;
  for (int32_t i = 0; i < domain->access_count; i++)
    if (is_contiguous(&domain->accesses[i], last) && element_bytes(&domain->accesses[i]) > widest)
      widest = element_bytes(&domain->accesses[i]);
  const int32_t length = widest ? (int32_t)target->access_bytes / widest : 0;
  if (length < 2) return;

  schedule->chunk.length = length < MAX_CHUNK_LENGTH ? length : MAX_CHUNK_LENGTH;
  schedule->chunk.loop_size = domain->loops.sizes[last];
  const row_alignment rows = find_row_alignment(domain, schedule->chunk.length);
  schedule->chunk.is_interleaved = rows == ROWS_DIFFER;
  schedule->block_length /= schedule->chunk.length;
  schedule->inner_loops |= 1U << last;
  cut_loop(domain, last, schedule->chunk.length,
           rows == ROWS_SHIFTED ? schedule->chunk.length - 1 : 0);
}

/* ------------------------------------------------------------------------ Transposes */

/* The loop, other than the last, along which a load is contiguous, or -1. */
static int32_t find_transposed_loop(const graft_analysis *analysis, const graft_domain *domain) {
  const int32_t last = domain->loops.rank - 1;
  for (int32_t i = analysis->region->store_count; i < domain->access_count; i++) {
    const int64_t stride = domain->accesses[i].place.layout.strides[last];
    for (int32_t loop = 0; loop < last && stride != 0 && stride != 1; loop++)
      if (is_contiguous(&domain->accesses[i], loop) && domain->loops.sizes[loop] >= TILE_LENGTH / 2)
        return loop;
  }
  return -1;
}

static bool choose_transposed(const graft_analysis *analysis, graft_schedule *schedule) {
  graft_domain *domain = &schedule->domain;
  const int32_t last = domain->loops.rank - 1;
  if (graft_domain_is_tiny(domain) || domain->loops.sizes[last] < TILE_LENGTH / 2 ||
      analysis->region->stores[0].scatters)
    return false;
  const int32_t loop = find_transposed_loop(analysis, domain);
  if (loop < 0) return false;
  graft_domain_move_loop(domain, loop, last - 1);

  int32_t staged_bytes = 0;
  for (int32_t i = analysis->region->store_count; i < domain->access_count; i++) {
    const graft_strided_access *access = &domain->accesses[i];
    const int64_t stride = access->place.layout.strides[last];
    if (!is_contiguous(access, last - 1) || stride == 0 || stride == 1) continue;
    staged_bytes += element_bytes(access);
    if (staged_bytes <= MAX_STAGED_BYTES) schedule->transposed.staged |= UINT64_C(1) << i;
  }
  schedule->kind = GRAFT_SCHEDULE_TRANSPOSED;
  schedule->specialized_loops = 3U << (last - 1);
  schedule->transposed.tile_length = TILE_LENGTH;
  schedule->transposed.lines = domain->loops.sizes[last - 1];
  schedule->transposed.columns = domain->loops.sizes[last];
  cut_loop(domain, last - 1, TILE_LENGTH, 0);
  cut_loop(domain, last, TILE_LENGTH, 0);
  schedule->group_count = (uint64_t)domain->row_count;
  return true;
}

/* ------------------------------------------------------------------------ Reductions */

/* As in the sums of a matrix's columns. */
static bool are_rows_adjacent(const graft_domain *domain) {
  const int32_t column = domain->outer_rank - 1, last = domain->loops.rank - 1;
  return column >= 0 && graft_domain_count_contiguous(domain, last, column) >
                            graft_domain_count_contiguous(domain, column, last);
}

/* Of one row. */
static int64_t count_terms(const graft_schedule *schedule) {
  return schedule->domain.row_length * (schedule->chunk.length ? schedule->chunk.length : 1);
}

static bool leaves_device_idle(const graft_target *target, const graft_schedule *schedule) {
  return schedule->domain.row_count * schedule->row_lanes <
         (int64_t)target->busy_groups * target->lanes;
}

/* Adjacent lanes take adjacent rows, and a group keeps enough of those to fill a sector. */
static void share_adjacent_rows(const graft_target *target, graft_schedule *schedule) {
  const graft_domain *domain = &schedule->domain;
  const int32_t column = domain->outer_rank - 1;
  int64_t min_rows = 1;
  for (int32_t i = 0; i < domain->access_count; i++) {
    const graft_strided_access *access = &domain->accesses[i];
    const int64_t filling = SECTOR_BYTES / element_bytes(access);
    if (is_contiguous(access, column) && filling > min_rows) min_rows = filling;
  }
  if (min_rows > domain->row_count) min_rows = domain->row_count;
  schedule->has_adjacent_rows = true;
  while (target->lanes / schedule->row_lanes >= 2 * min_rows &&
         (int64_t)schedule->row_lanes * MIN_LANE_TERMS < count_terms(schedule) &&
         schedule->row_lanes < domain->row_length && leaves_device_idle(target, schedule))
    schedule->row_lanes *= 2;
}

/* Adjacent lanes share a row. Within a subgroup that costs little, and beyond it a barrier. */
static void share_rows(const graft_target *target, graft_schedule *schedule) {
  const int64_t positions = schedule->domain.row_length;
  const int64_t terms = count_terms(schedule);
  for (uint32_t *lanes = &schedule->row_lanes; *lanes < target->lanes; *lanes *= 2) {
    if (*lanes >= positions) return;
    if (*lanes < target->subgroup_lanes) continue;
    if (terms <= (int64_t)*lanes * MIN_LANE_TERMS) return;
    const bool has_enough =
        *lanes >= USUAL_SUBGROUP_LANES && terms <= (int64_t)*lanes * MAX_LANE_TERMS;
    if (has_enough && !leaves_device_idle(target, schedule)) return;
  }
}

/* ------------------------------------------------------------------------ All of them */

void graft_schedule_choose_lanes(const graft_target *target, const graft_analysis *analysis,
                                 graft_schedule *schedule) {
  const graft_domain *domain = &schedule->domain;
  const bool is_elementwise = domain->row_length == 1;
  if (is_elementwise && !analysis->sweep_count && choose_transposed(analysis, schedule)) return;

  schedule->kind = GRAFT_SCHEDULE_LANES;
  schedule->inner_loops = (1U << domain->loops.rank) - (1U << domain->outer_rank);
  if (domain->outer_rank) schedule->specialized_loops |= 1U << (domain->outer_rank - 1);
  if (domain->loops.rank) schedule->specialized_loops |= 1U << (domain->loops.rank - 1);
  schedule->row_lanes = 1;
  if (!analysis->sweep_count) {
    if (is_elementwise) choose_chunks(target, analysis, schedule);
  } else if (!is_elementwise) {
    /* Beside adjacent rows, chunks serve what runs along them, as a product's vector does. */
    const bool is_adjacent = are_rows_adjacent(domain);
    choose_chunks(target, analysis, schedule);
    (is_adjacent ? share_adjacent_rows : share_rows)(target, schedule);
  }
  schedule->group_count =
      (uint64_t)divide_up(domain->row_count, target->lanes / schedule->row_lanes);
}

void graft_schedule_print_lanes(const graft_schedule *schedule, FILE *file) {
  if (schedule->kind == GRAFT_SCHEDULE_TRANSPOSED) {
    fprintf(file, " tile=%d", schedule->transposed.tile_length);
    return;
  }
  fprintf(file, " row_lanes=%u%s", schedule->row_lanes,
          schedule->has_adjacent_rows ? " adjacent_rows" : "");
  if (schedule->chunk.length)
    fprintf(file, " chunk=%d%s", schedule->chunk.length,
            schedule->chunk.is_interleaved ? " interleaved" : "");
}
