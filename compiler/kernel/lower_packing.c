/* Lowering: moving parts of a contraction's matrices to and from private memory, run by run. */
#include "compiler/kernel/tiler.h"

/* The runs that meet a range. The first starts at `start`, which may be before the range does. */
typedef struct runs {
  graft_tiled_range range;
  graft_kir_value start, length;
} runs;

static runs find_runs(const graft_tiler *tiler, graft_axis axis, graft_tiled_range range,
                      graft_kir_value length) {
  graft_kir_builder *kir = tiler->kir;
  graft_kir_value position = graft_kir_add(kir, tiler->axes[axis].first, range.first);
  graft_kir_value start = graft_kir_sub(kir, range.first, graft_kir_rem(kir, position, length));
  return (runs){range, graft_kir_let(kir, "start", start), length};
}

/* Opens a loop over the runs, and returns the part of each that is in the range. */
static graft_tiled_range open_runs(graft_kir_builder *kir, const runs *all) {
  graft_kir_value start = graft_kir_counter(kir, "run", all->start->type.dtype);
  graft_kir_value next = graft_kir_add(kir, start, all->length);
  graft_kir_open_for(kir, start, all->start, graft_kir_less(kir, start, all->range.end), next);
  graft_kir_value is_cut = graft_kir_less(kir, start, all->range.first);
  graft_kir_value first =
      graft_kir_let(kir, "from", graft_kir_select(kir, is_cut, all->range.first, start));
  graft_kir_value end = graft_kir_let(kir, "to", graft_kir_least(kir, next, all->range.end));
  return (graft_tiled_range){first, end};
}

/* Opens a loop from 0 up to `count`, and returns its counter. */
static graft_kir_value open_elements(const graft_tiler *tiler, graft_kir_value count,
                                     bool is_vectorized) {
  graft_kir_builder *kir = tiler->kir;
  graft_kir_value i = graft_kir_counter(kir, "i", count->type.dtype);
  graft_kir_statement *loop =
      graft_kir_open_for(kir, i, graft_kir_number(kir, 0), graft_kir_less(kir, i, count),
                         graft_kir_add(kir, i, graft_kir_number(kir, 1)));
  is_vectorized &= tiler->lowerer->schedule->tile.is_vectorized;
  loop->vectorization = is_vectorized ? GRAFT_KIR_VECTOR : GRAFT_KIR_SCALAR;
  return i;
}

void graft_tiler_fill_tables(const graft_tiler *tiler, graft_axis axis) {
  graft_kir_builder *kir = tiler->kir;
  const graft_tiled_axis *lowered = &tiler->axes[axis];
  const int32_t last = tiler->plan->axes[axis].rank - 1;
  const graft_tiled_range block = {graft_kir_number(kir, 0), lowered->count};
  const runs all = find_runs(tiler, axis, block, lowered->loop_sizes[last]);
  const graft_tiled_range run = open_runs(kir, &all);
  graft_kir_value offsets[GRAFT_MAX_CONTRACTION_ACCESSES];
  graft_tiler_offsets(tiler, axis, graft_kir_add(kir, lowered->first, run.first), offsets);

  graft_kir_value i = open_elements(tiler, graft_kir_sub(kir, run.end, run.first), false);
  for (int32_t access = 0; access < tiler->domain->access_count; access++) {
    if (!lowered->tables[access]) continue;
    graft_kir_value step = graft_kir_mul(kir, i, lowered->strides[access][last]);
    graft_kir_store(kir, lowered->tables[access], graft_kir_add(kir, run.first, i),
                    graft_kir_add(kir, offsets[access], step));
  }
  graft_kir_close(kir);
  graft_kir_close(kir);
}

/* One run of one line of a matrix. */
typedef struct segment {
  const graft_matrix *matrix;
  graft_kir_value count;
  graft_kir_value packed_start;
  graft_kir_value starts[GRAFT_MAX_CONTRACTION_ACCESSES]; /* By access. */
} segment;

/* Opens two loops, over the lines and over the runs of each. */
static segment open_segments(const graft_tiler *tiler, const graft_matrix *matrix,
                             graft_tiled_range along, graft_tiled_range across,
                             graft_kir_value pitch) {
  graft_kir_builder *kir = tiler->kir;
  graft_kir_value length = graft_lower_size(tiler->lowerer, "run_length", matrix->run_length);
  const runs all = find_runs(tiler, matrix->along, along, length);
  graft_kir_value line = graft_kir_open_range(kir, "line", across.first, across.end, 1);
  const graft_tiled_range run = open_runs(kir, &all);

  segment opened = {.matrix = matrix};
  opened.count = graft_kir_let(kir, "count", graft_kir_sub(kir, run.end, run.first));
  graft_kir_value above = graft_kir_mul(kir, graft_kir_sub(kir, line, across.first), pitch);
  graft_kir_value before = graft_kir_sub(kir, run.first, along.first);
  opened.packed_start = graft_kir_let(kir, "packed", graft_kir_add(kir, above, before));
  graft_tiler_locate(tiler, matrix, run.first, line);
  for (int32_t i = 0; i < tiler->domain->access_count; i++)
    opened.starts[i] = tiler->lowerer->accesses[i].offset;
  return opened;
}

/* Points the matrix's accesses at element `i` of the segment. */
static void step_to(const graft_tiler *tiler, const segment *part, graft_kir_value i) {
  graft_kir_builder *kir = tiler->kir;
  const graft_matrix *matrix = part->matrix;
  const graft_axis_loops *loops = &tiler->plan->axes[matrix->along];
  for (int32_t access = 0; access < tiler->domain->access_count; access++) {
    graft_kir_value stride = tiler->axes[matrix->along].strides[access][loops->rank - 1];
    if (!(matrix->accesses >> access & 1) || !stride) continue;
    if (matrix->is_contiguous && !graft_axis_stride(loops, tiler->domain, access, loops->rank - 1))
      continue;
    graft_kir_value step = matrix->is_contiguous ? i : graft_kir_mul(kir, i, stride);
    tiler->lowerer->accesses[access].offset = graft_kir_add(kir, part->starts[access], step);
  }
}

static void pack_elements(const graft_tiler *tiler, const segment *part, graft_packed packed,
                          bool is_vectorized) {
  graft_kir_builder *kir = tiler->kir;
  graft_kir_value i = open_elements(tiler, part->count, is_vectorized);
  step_to(tiler, part, i);
  graft_kir_value value = graft_lower_value(tiler->lowerer, part->matrix->value);
  graft_kir_store(kir, packed.array, graft_kir_add(kir, part->packed_start, i), value);
  graft_kir_close(kir);
}

/* The last vector overlaps the one before it, so that no element is left to move by itself. */
static void pack_vectors(const graft_tiler *tiler, const segment *part, graft_packed packed) {
  graft_kir_builder *kir = tiler->kir;
  const int32_t width = tiler->plan->vector_width;
  const int32_t access = __builtin_ctz(part->matrix->accesses);
  graft_kir_value last =
      graft_kir_let(kir, "last", graft_kir_sub(kir, part->count, graft_kir_number(kir, width)));
  graft_kir_value zero = graft_kir_number(kir, 0);

  graft_kir_open_if(kir, graft_kir_less(kir, last, zero));
  pack_elements(tiler, part, packed, false);
  graft_kir_close(kir);

  graft_kir_open_if(kir, graft_kir_apply(kir, GRAFT_PRIMITIVE_le, zero, last));
  graft_kir_value i = graft_kir_open_range(kir, "i", zero, part->count, width);
  i = graft_kir_let(kir, "i", graft_kir_least(kir, i, last));
  graft_kir_value vector =
      graft_kir_load_vector(kir, tiler->lowerer->accesses[access].memory,
                            graft_kir_add(kir, part->starts[access], i), width);
  graft_kir_store(kir, packed.array, graft_kir_add(kir, part->packed_start, i), vector);
  graft_kir_close(kir);
  graft_kir_close(kir);
}

static bool is_copied_by_vectors(const graft_tiler *tiler, const graft_matrix *factor) {
  if (!factor->is_plain || tiler->plan->vector_width == 1) return false;
  const graft_axis_loops *loops = &tiler->plan->axes[factor->along];
  const int32_t access = __builtin_ctz(factor->accesses);
  return graft_axis_stride(loops, tiler->domain, access, loops->rank - 1) == 1;
}

void graft_tiler_pack(const graft_tiler *tiler, const graft_matrix *factor, graft_tiled_range along,
                      graft_tiled_range across, graft_packed packed) {
  const segment part = open_segments(tiler, factor, along, across, packed.pitch);
  if (is_copied_by_vectors(tiler, factor))
    pack_vectors(tiler, &part, packed);
  else
    pack_elements(tiler, &part, packed, factor->is_contiguous);
  graft_kir_close(tiler->kir);
  graft_kir_close(tiler->kir);
}

void graft_tiler_unpack(const graft_tiler *tiler, graft_tiled_range along, graft_tiled_range across,
                        graft_packed packed) {
  graft_kir_builder *kir = tiler->kir;
  const graft_matrix *result = &tiler->plan->result;
  const segment part = open_segments(tiler, result, along, across, packed.pitch);
  graft_kir_value i = open_elements(tiler, part.count, result->is_contiguous);
  step_to(tiler, &part, i);
  graft_kir_value at = graft_kir_add(kir, part.packed_start, i);
  graft_tiler_finish(tiler, graft_kir_load(kir, packed.array, at));
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_kir_close(kir);
}
