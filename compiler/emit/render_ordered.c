/* Rendering: a scatter whose result must not depend on timing.
 *
 * Only the updates of one row can meet in an element. So a lane takes a tile of whole rows, and
 * goes along them in order. On a CPU the tile is wide, so that each step reads side by side. */
#include "compiler/emit/renderer.h"

void graft_render_ordered(graft_renderer *renderer) {
  const graft_space *space = &renderer->space;
  const graft_target *target = renderer->target;
  const graft_dims all = (1U << space->loops.rank) - 1;
  graft_renderer_plan(renderer, 0, all);
  if (renderer->overflows) return;
  const int64_t tile_rows =
      target->lanes > 1 ? 1 : (space->row_count + target->busy_groups - 1) / target->busy_groups;
  const int64_t group_rows = tile_rows * target->lanes;
  renderer->out->group_count = (uint64_t)((space->row_count + group_rows - 1) / group_rows);

  graft_renderer_declare_size(renderer, "row_count", space->row_count);
  graft_renderer_declare_size(renderer, "row_length", space->row_length);
  graft_renderer_declare_size(renderer, "tile_rows", tile_rows);
  graft_renderer_declare_loops(renderer, 0, space->outer_rank);
  graft_renderer_declare_loops(renderer, space->outer_rank, space->loops.rank);
  if (target->lanes > 1) {
    graft_renderer_declare_lanes(renderer);
    LINE("const graft_index top = group * GRAFT_LANES + lane;");
  } else {
    LINE("const graft_index top = group * tile_rows;");
  }
  LINE("for (graft_index at = 0; at < row_length && top < row_count; at++) {");
  graft_renderer_coordinates(renderer, "at", space->outer_rank, space->loops.rank);
  LINE("for (graft_index row = top; row < top + tile_rows && row < row_count; row++) {");
  graft_renderer_coordinates(renderer, "row", 0, space->outer_rank);
  graft_renderer_store(renderer, 0);
}
