/* Rendering: groups of lanes, as on a GPU. Each lane takes one row, or some lanes share one. */
#include "compiler/emit/renderer.h"

enum {
  BLOCK_LENGTH = 32,       /* Of the terms that are added plainly, between compensated additions. */
  TERMS_FOR_EACH_LANE = 4, /* Fewer are not worth sharing a row for. */
};

/* Lanes side by side should read memory side by side. */
static uint32_t choose_row_lanes(const graft_renderer *renderer) {
  const graft_space *space = &renderer->space;
  const graft_target *target = renderer->target;
  bool rows_are_contiguous = false;
  for (const graft_walk *walk = space->walks; walk < space->walks + space->walk_count; walk++)
    rows_are_contiguous |=
        walk->place.slot >= 0 && walk->place.layout.strides[space->loops.rank - 1] == 1;
  uint32_t lanes = 1;
  while (lanes < target->lanes && (int64_t)lanes * TERMS_FOR_EACH_LANE < space->row_length &&
         (rows_are_contiguous ||
          space->row_count * lanes < (int64_t)target->busy_groups * target->lanes))
    lanes *= 2;
  return lanes;
}

static void write_exchange(graft_renderer *renderer, const graft_node *total) {
  const graft_dialect *dialect = renderer->target->dialect;
  int32_t n = renderer->notes[total->id].held;
  char ours[16], theirs[32];
  snprintf(ours, sizeof ours, "h%d", n);
  snprintf(theirs, sizeof theirs, "all%d[lane + gap]", n);
  fprintf(renderer->head, "  %s %s all%d[GRAFT_LANES];\n", dialect->shared,
          graft_support_type(total->dtype), n);
  LINE("all%d[lane] = %s;", n, ours);
  LINE("for (graft_index gap = row_lanes / 2; gap; gap /= 2) {");
  LINE("%s;", dialect->barrier);
  LINE("if (row_lane < gap) {");
  graft_renderer_join(renderer, total->combiner, total->dtype, ours, theirs);
  LINE("all%d[lane] = %s;", n, ours);
  LINE("}");
  LINE("}");
  LINE("%s;", dialect->barrier);
  LINE("%s = all%d[lane - row_lane];", ours, n);
}

static void write_pass(graft_renderer *renderer, const graft_pass *pass) {
  for (int32_t i = 0; i < pass->total_count; i++) {
    const char *type = graft_support_type(pass->totals[i]->dtype);
    int32_t n = renderer->notes[pass->totals[i]->id].held;
    if (graft_renderer_is_compensated(pass->totals[i])) LINE("%s part%d = 0;", type, n);
    LINE("%s h%d = ", type, n);
    graft_renderer_neutral(renderer, pass->totals[i]);
  }
  graft_renderer_hoist(renderer, pass);
  LINE("for (graft_index at = is_active ? row_lane : row_length; at < row_length;) {");
  LINE("for (int left = %d; left && at < row_length; left--, at += row_lanes) {", BLOCK_LENGTH);
  graft_renderer_coordinates(renderer, "at", renderer->space.outer_rank,
                             renderer->space.loops.rank);
  graft_renderer_terms(renderer, pass, "");
  graft_renderer_stores(renderer, pass->stores);
  LINE("}");
  for (int32_t i = 0; i < pass->total_count; i++)
    if (graft_renderer_is_compensated(pass->totals[i]))
      graft_renderer_compensate(renderer, pass->totals[i], "");
  LINE("}");
  for (int32_t i = 0; i < pass->total_count; i++) {
    write_exchange(renderer, pass->totals[i]);
    renderer->notes[pass->totals[i]->id].held_at = "";
  }
}

/* Every lane has to reach each barrier, so those with no row stay, and go through no elements. */
static void write_shared_rows(graft_renderer *renderer, uint32_t row_lanes) {
  const graft_space *space = &renderer->space;
  graft_renderer_declare_size(renderer, "row_length", space->row_length);
  graft_renderer_declare_size(renderer, "most_row_lanes", row_lanes);
  graft_renderer_declare_loops(renderer, space->outer_rank, space->loops.rank);
  LINE(
      "const graft_index row_lanes = most_row_lanes < GRAFT_LANES ? most_row_lanes : GRAFT_LANES;");
  LINE("const graft_index row_lane = lane & (row_lanes - 1);");
  LINE("const graft_index row = group * (GRAFT_LANES / row_lanes) + lane / row_lanes;");
  LINE("const int is_active = row < row_count;");
  renderer->has_idle_lanes = true;
  graft_renderer_coordinates(renderer, "is_active ? row : 0", 0, space->outer_rank);
  for (int32_t i = 0; i < renderer->pass_count; i++) write_pass(renderer, &renderer->passes[i]);
  LINE("if (is_active && !row_lane) {");
}

void graft_renderer_declare_lanes(graft_renderer *renderer) {
  const graft_target *target = renderer->target;
  /* A plugin that lowers GRAFT_LANES may launch as many groups as there are lanes here in all. */
  renderer->space.is_wide |= renderer->out->group_count > INT32_MAX / target->lanes;
  fprintf(renderer->head, "#ifndef GRAFT_LANES\n#define GRAFT_LANES %u\n#endif\n", target->lanes);
  LINE("const graft_index lane = (graft_index)%s;", target->dialect->lane_index);
}

void graft_render_lanes(graft_renderer *renderer) {
  const graft_space *space = &renderer->space;
  const graft_target *target = renderer->target;
  graft_dims all = (1U << space->loops.rank) - 1, outer = (1U << space->outer_rank) - 1;
  graft_renderer_plan(renderer, (all + 1) >> 1 | (outer + 1) >> 1, all & ~outer);
  graft_renderer_declare_size(renderer, "row_count", space->row_count);
  graft_renderer_declare_loops(renderer, 0, space->outer_rank);
  uint32_t row_lanes = renderer->pass_count ? choose_row_lanes(renderer) : 1;
  uint64_t group_rows = target->lanes / row_lanes;
  renderer->out->group_count = ((uint64_t)space->row_count + group_rows - 1) / group_rows;
  if (renderer->overflows) return;
  graft_renderer_declare_lanes(renderer);
  if (renderer->pass_count) {
    write_shared_rows(renderer, row_lanes);
  } else {
    LINE("const graft_index row = group * GRAFT_LANES + lane;");
    LINE("if (row < row_count) {");
    graft_renderer_coordinates(renderer, "row", 0, space->outer_rank);
  }
  graft_renderer_stores(renderer, renderer->row_stores);
}
