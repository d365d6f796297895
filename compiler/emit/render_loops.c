/* Rendering: groups of one lane, as on a CPU.
 *
 * The innermost of the loops over rows counts columns, and the others together count lines. A group
 * takes a tile of those. Its vector loop runs along each row in turn, or else across the columns,
 * with an array for each total. */
#include "compiler/emit/renderer.h"

enum {
  TINY_ELEMENTS = 4096, /* Fewer are not worth a kernel for their own pattern of strides. */
  SHORTEST_VECTOR = 8,
  USUAL_OUTER_RANK = 4,
  USUAL_ROW_RANK = 2,
  MOST_WALKS_PADDED = 8,

  LEAST_GROUP_ELEMENTS = 16384, /* Fewer take less time than waking a thread. */
  GROUPS_FOR_EACH_THREAD = 8,
  MOST_TOTALS_ACROSS = 2048,
  TRANSPOSED_LINES = 256,
  TRANSPOSED_COLUMNS = 16,
  SAME_SET_LEAP = 1024, /* Such leaps fall in one set of a cache, which holds half as many. */

  /* Going across, it reads from so many steps along the rows by turns, for the prefetcher. */
  BUNDLED_STEPS = 8,
  BUNDLED_COLUMNS = 64,
  UNROLLED_STEPS = 4, /* Or from so many at once, if it has nothing else to do. */

  /* Of the terms that one number takes plainly, between compensated additions. */
  BLOCK_LENGTH = 32,
  VECTOR_BLOCK_LENGTH = 512,

  MOST_HELD_ROWS = 4,
};

#define EACH_COLUMN "for (graft_index at = 0; at < to - from; at++) {"

typedef struct nest {
  int32_t column, last; /* Loops. */
  bool is_across, is_vectorised;
  int64_t leap; /* From column to column, if it transposes. Else 0. */
} nest;

static int64_t divided_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* ------------------------------------------------------------------------ Choosing */

static bool is_tiny(const graft_space *space) {
  return space->row_count * space->row_length < TINY_ELEMENTS;
}

/* Among the walks through memory that move with the loop `moving`, how many step by 1 in `loop`. */
static int32_t count_contiguous(const graft_space *space, int32_t moving, int32_t loop) {
  int32_t count = 0;
  for (const graft_walk *walk = space->walks; walk < space->walks + space->walk_count; walk++)
    count += walk->place.slot >= 0 && walk->place.layout.strides[moving] &&
             walk->place.layout.strides[loop] == 1;
  return count;
}

static bool should_go_across(const graft_space *space, int32_t column, int32_t last) {
  if (last == column) return true;
  if (is_tiny(space) || space->loops.sizes[column] < SHORTEST_VECTOR) return false;
  return space->loops.sizes[last] < SHORTEST_VECTOR ||
         count_contiguous(space, last, column) > count_contiguous(space, last, last);
}

/* If some walk leaps from column to column, the loop in which it is contiguous comes next.
 * Returns that leap, or 0. */
static int64_t arrange_transposition(graft_space *space, int32_t column) {
  for (const graft_walk *walk = space->walks; walk < space->walks + space->walk_count; walk++)
    for (int32_t loop = 0; loop < column; loop++)
      if (walk->place.slot >= 0 && walk->place.layout.strides[column] > SHORTEST_VECTOR &&
          walk->place.layout.strides[loop] == 1 && space->loops.sizes[loop] > 1) {
        graft_space_move_loop(space, loop, column - 1);
        return walk->place.layout.strides[column];
      }
  return 0;
}

static bool has_only_unit_strides(const graft_renderer *renderer, const nest *loops) {
  const graft_space *space = &renderer->space;
  for (int32_t i = 0; i < space->walk_count; i++) {
    const graft_walk *walk = &space->walks[i];
    const graft_node *node = walk->node ? walk->node : renderer->step->stores[i].value;
    if ((loops->is_across || !graft_renderer_is_of_row(renderer, node)) &&
        walk->place.layout.strides[loops->is_across ? loops->column : loops->last] != 1)
      return false;
  }
  return true;
}

static nest choose_nest(graft_renderer *renderer) {
  graft_space *space = &renderer->space;
  const int64_t leap = space->row_length == 1 && !is_tiny(space)
                           ? arrange_transposition(space, space->outer_rank - 1)
                           : 0;
  /* Loops that go round once cost little, and let one kernel serve several ranks. */
  bool pads = space->walk_count <= MOST_WALKS_PADDED && !leap;
  while (space->outer_rank < (pads ? USUAL_OUTER_RANK : 1) && graft_space_add_loop(space, false)) {
  }
  if (pads && space->row_length > 1 && space->loops.rank - space->outer_rank < USUAL_ROW_RANK)
    graft_space_add_loop(space, true);
  renderer->overflows |= !space->outer_rank;

  nest made = {space->outer_rank - 1, space->loops.rank - 1, .is_across = true, .leap = leap};
  if (renderer->overflows) return made;
  made.is_across = should_go_across(space, made.column, made.last);
  made.is_vectorised = !is_tiny(space) || has_only_unit_strides(renderer, &made);
  return made;
}

/* Opens a loop over strips of the tile's columns. */
static void enter_strip(graft_renderer *renderer, int width) {
  LINE("for (graft_index left = from; left < to; left += %d) {", width);
  LINE("const graft_index right = to - left < %d ? to : left + %d;", width, width);
}

/* Opens the loop over a tile's lines. */
static void enter_tile(graft_renderer *renderer, const nest *loops) {
  const graft_space *space = &renderer->space;
  const int64_t columns = space->loops.sizes[loops->column], lines = space->row_count / columns;
  const int64_t busy = renderer->target->busy_groups;
  const bool has_arrays = loops->is_across && renderer->pass_count;
  int64_t wanted = least(space->row_count * space->row_length / LEAST_GROUP_ELEMENTS,
                         has_arrays ? busy : busy * GROUPS_FOR_EACH_THREAD);
  wanted = wanted > busy ? wanted - wanted % busy : wanted ? wanted : 1;
  int64_t tile_lines = divided_up(lines, wanted);
  int64_t tile_columns = divided_up(columns, divided_up(wanted, lines));
  if (loops->is_across) tile_columns = divided_up(tile_columns, 16) * 16;
  if (has_arrays) tile_columns = least(tile_columns, MOST_TOTALS_ACROSS);
  if (loops->leap) tile_lines = least(tile_lines, TRANSPOSED_LINES);
  renderer->out->group_count =
      (uint64_t)(divided_up(lines, tile_lines) * divided_up(columns, tile_columns));

  graft_renderer_declare_size(renderer, "lines", lines);
  graft_renderer_declare_size(renderer, "columns", columns);
  graft_renderer_declare_size(renderer, "tile_lines", tile_lines);
  graft_renderer_declare_size(renderer, "tile_columns", tile_columns);
  graft_renderer_declare_loops(renderer, 0, loops->column);
  LINE("const graft_index tiles = (columns + tile_columns - 1) / tile_columns;");
  LINE("const graft_index top = group / tiles * tile_lines, from = group %% tiles * tile_columns;");
  LINE("const graft_index to = columns - from < tile_columns ? columns : from + tile_columns;");
  if (loops->leap)
    enter_strip(renderer, TRANSPOSED_COLUMNS / (loops->leap % SAME_SET_LEAP ? 1 : 2));
  else
    LINE("const graft_index left = from, right = to;");
  LINE("for (graft_index line = top; line < lines && line < top + tile_lines; line++) {");
  graft_renderer_coordinates(renderer, "line", 0, loops->column);
}

/* ------------------------------------------------------------------------ Writing */

static bool is_only_read(const graft_renderer *renderer, const graft_node *node) {
  return renderer->notes[node->id].walk >= 0;
}

/* Gathering a vector from leaps costs more than moving the elements one by one. */
static bool only_transposes(const graft_renderer *renderer, const nest *loops) {
  return loops->leap && renderer->step->store_count == 1 &&
         is_only_read(renderer, renderer->step->stores[0].value);
}

static bool asks_for_vectors(const graft_renderer *renderer, const nest *loops) {
  return loops->is_vectorised && !only_transposes(renderer, loops) &&
         *renderer->target->dialect->vector_loop && !renderer->step->stores[0].scatters;
}

/* The extreme of floats is taken of integers in the same order, since compilers vectorise that. */
static bool is_ranked(const graft_node *total) {
  return graft_dtype_is_floating(total->dtype) &&
         (total->combiner == GRAFT_PRIMITIVE_max || total->combiner == GRAFT_PRIMITIVE_min);
}

static graft_dtype dtype_of_part(const graft_node *total) {
  if (!is_ranked(total)) return total->dtype;
  return total->dtype == GRAFT_DTYPE_FLOAT32 ? GRAFT_DTYPE_INT32 : GRAFT_DTYPE_INT64;
}

static void open_vector_loop(graft_renderer *renderer, const nest *loops, const graft_pass *pass) {
  const graft_dialect *dialect = renderer->target->dialect;
  if (asks_for_vectors(renderer, loops)) {
    fputs(dialect->vector_loop, renderer->body);
    for (int32_t i = 0; !loops->is_across && *dialect->vector_total && i < pass->total_count; i++) {
      graft_primitive combiner = pass->totals[i]->combiner;
      bool is_bool = pass->totals[i]->dtype == GRAFT_DTYPE_BOOL;
      fprintf(renderer->body, "%s(%s:part%d)", dialect->vector_total,
              combiner == GRAFT_PRIMITIVE_add   ? (is_bool ? "|" : "+")
              : combiner == GRAFT_PRIMITIVE_mul ? (is_bool ? "&" : "*")
                                                : graft_primitive_name(combiner),
              renderer->notes[pass->totals[i]->id].held);
    }
    fputc('\n', renderer->body);
  }
  /* LLVM 15 ends a loop of 16 or more elements a step with a narrower one, in which it may count
   * from the start again (llvm-project issue 59459). */
  fprintf(renderer->body, "#if __clang_major__ == 15\n#pragma clang loop %s\n#endif\n",
          asks_for_vectors(renderer, loops) ? "vectorize_width(8)" : "vectorize(disable)");
  int32_t n = loops->is_across ? loops->column : loops->last;
  LINE("for (graft_index c%d = %s; c%d < %s; c%d++) {", n, loops->is_across ? "left" : "start", n,
       loops->is_across ? "right" : "stop", n);
}

static void write_pass_along(graft_renderer *renderer, const nest *loops, const graft_pass *pass) {
  bool has_sum = false;
  for (int32_t i = 0; i < pass->total_count; i++) {
    const graft_node *total = pass->totals[i];
    int32_t n = renderer->notes[total->id].held;
    has_sum |= graft_renderer_is_compensated(total);
    LINE("%s h%d = ", graft_support_type(total->dtype), n);
    graft_renderer_neutral(renderer, total);
    if (is_ranked(total))
      LINE("%s part%d = graft_rank%u(h%d, 0);", graft_support_type(dtype_of_part(total)), n,
           8 * graft_dtype_size_bytes(total->dtype), n);
    else
      LINE("%s part%d = h%d;", graft_support_type(total->dtype), n, n);
  }
  int length = asks_for_vectors(renderer, loops) ? VECTOR_BLOCK_LENGTH : BLOCK_LENGTH;
  LINE("for (graft_index piece = 0; piece < pieces; piece++) {");
  graft_renderer_coordinates(renderer, "piece", loops->column + 1, loops->last);
  if (has_sum) {
    LINE("for (graft_index start = 0; start < length; start += %d) {", length);
    LINE("const graft_index stop = length - start < %d ? length : start + %d;", length, length);
  } else {
    LINE("{");
    LINE("const graft_index start = 0, stop = length;");
  }
  graft_renderer_hoist(renderer, pass);
  open_vector_loop(renderer, loops, pass);
  if (renderer->pass_count > 1) LINE("const graft_index at = piece * length + c%d;", loops->last);
  for (int32_t i = 0; i < pass->total_count; i++) {
    const graft_node *total = pass->totals[i];
    int32_t term = graft_renderer_value(renderer, total->operands[0]);
    if (is_ranked(total)) {
      renderer->support |=
          total->dtype == GRAFT_DTYPE_FLOAT32 ? GRAFT_SUPPORT_RANK32 : GRAFT_SUPPORT_RANK64;
      LINE("const %s v%d = graft_rank%u(v%d, %d);", graft_support_type(dtype_of_part(total)),
           renderer->variable_count, 8 * graft_dtype_size_bytes(total->dtype), term,
           total->combiner == GRAFT_PRIMITIVE_min);
      term = renderer->variable_count++;
    }
    char into[16], other[16];
    snprintf(into, sizeof into, "part%d", renderer->notes[total->id].held);
    snprintf(other, sizeof other, "v%d", term);
    graft_renderer_join(renderer, total->combiner, dtype_of_part(total), into, other);
  }
  graft_renderer_stores(renderer, pass->stores);
  LINE("}");
  for (int32_t i = 0; i < pass->total_count; i++)
    if (graft_renderer_is_compensated(pass->totals[i]))
      graft_renderer_compensate(renderer, pass->totals[i], "");
  LINE("}");
  LINE("}");
  for (int32_t i = 0; i < pass->total_count; i++) {
    const graft_node *total = pass->totals[i];
    graft_note *note = &renderer->notes[total->id];
    if (is_ranked(total))
      LINE("h%d = graft_unrank%u(part%d);", note->held, 8 * graft_dtype_size_bytes(total->dtype),
           note->held);
    else if (!graft_renderer_is_compensated(total))
      LINE("h%d = part%d;", note->held, note->held);
    note->held_at = "";
  }
}

static void write_rows_along(graft_renderer *renderer, const nest *loops) {
  const graft_space *space = &renderer->space;
  int32_t n = loops->column;
  graft_renderer_declare_size(renderer, "length", space->loops.sizes[loops->last]);
  graft_renderer_declare_size(renderer, "pieces",
                              space->row_length / space->loops.sizes[loops->last]);
  graft_renderer_declare_loops(renderer, n + 1, loops->last);
  LINE("for (graft_index c%d = left; c%d < right; c%d++) {", n, n, n);
  if (space->row_length <= GRAFT_LONGEST_HELD_ROW) renderer->spare_row_count = MOST_HELD_ROWS;
  for (int32_t i = 0; i < renderer->pass_count; i++) {
    if (i == renderer->pass_count - 1) renderer->spare_row_count = 0;
    write_pass_along(renderer, loops, &renderer->passes[i]);
  }
  graft_renderer_stores(renderer, renderer->row_stores);
}

static void write_terms_across(graft_renderer *renderer, const nest *loops,
                               const graft_pass *pass) {
  LINE("const graft_index at = c%d - from;", loops->column);
  graft_renderer_terms(renderer, pass, "[at]");
}

/* Leaves `bundle` at the first step that it has not taken. */
static void write_unrolled_steps(graft_renderer *renderer, const nest *loops,
                                 const graft_pass *pass) {
  LINE("for (; stop - bundle >= %d; bundle += %d) {", UNROLLED_STEPS, UNROLLED_STEPS);
  open_vector_loop(renderer, loops, pass);
  for (int step = 0; step < UNROLLED_STEPS; step++) {
    LINE("{");
    LINE("const graft_index step = bundle + %d;", step);
    graft_renderer_coordinates(renderer, "step", loops->column + 1, loops->last + 1);
    write_terms_across(renderer, loops, pass);
    LINE("}");
  }
  LINE("}");
  LINE("}");
}

/* What follows from a row's totals alone, such as a reciprocal deviation, goes into an array too.
 * Otherwise each step along the rows would compute it again. */
static void hold_row_values(graft_renderer *renderer, const nest *loops, const graft_node *node,
                            int32_t stamp) {
  graft_note *note = &renderer->notes[node->id];
  if (!note->pass || note->held_at || renderer->seen_in[node->id] == stamp) return;
  renderer->seen_in[node->id] = stamp;
  if (node->primitive == GRAFT_PRIMITIVE_scatter || !graft_renderer_is_of_row(renderer, node)) {
    for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
      hold_row_values(renderer, loops, node->operands[i], stamp);
    return;
  }
  const int32_t held = renderer->variable_count++;
  LINE("%s h%d[%d];", graft_support_type(node->dtype), held, MOST_TOTALS_ACROSS);
  LINE(EACH_COLUMN);
  LINE("const graft_index c%d = from + at;", loops->column);
  const int32_t value = graft_renderer_value(renderer, node);
  LINE("h%d[at] = v%d;", held, value);
  LINE("}");
  note->held = held;
  note->held_at = "[at]";
}

static void write_pass_across(graft_renderer *renderer, const nest *loops, const graft_pass *pass) {
  const int32_t stamp = -++renderer->scope_count;
  for (int32_t i = 0; i < pass->total_count; i++)
    hold_row_values(renderer, loops, pass->totals[i]->operands[0], stamp);
  for (int32_t i = 0; i < renderer->step->store_count; i++)
    if (pass->stores >> i & 1)
      hold_row_values(renderer, loops, renderer->step->stores[i].value, stamp);
  for (int32_t i = 0; i < pass->total_count; i++) {
    const graft_node *total = pass->totals[i];
    int32_t n = renderer->notes[total->id].held;
    LINE("%s h%d[%d], part%d[%d];", graft_support_type(total->dtype), n, MOST_TOTALS_ACROSS, n,
         MOST_TOTALS_ACROSS);
    LINE(EACH_COLUMN);
    LINE("h%d[at] = part%d[at] = ", n, n);
    graft_renderer_neutral(renderer, total);
    LINE("}");
  }
  LINE("for (graft_index block = 0; block < length; block += %d) {", BLOCK_LENGTH);
  LINE("const graft_index stop = length - block < %d ? length : block + %d;", BLOCK_LENGTH,
       BLOCK_LENGTH);
  LINE("graft_index bundle = block;");
  if (pass->total_count == 1 && !pass->stores &&
      is_only_read(renderer, pass->totals[0]->operands[0]))
    write_unrolled_steps(renderer, loops, pass);
  LINE("for (; bundle < stop; bundle += %d) {", BUNDLED_STEPS);
  enter_strip(renderer, BUNDLED_COLUMNS);
  LINE("for (graft_index step = bundle; step < stop && step < bundle + %d; step++) {",
       BUNDLED_STEPS);
  graft_renderer_coordinates(renderer, "step", loops->column + 1, loops->last + 1);
  graft_renderer_hoist(renderer, pass);
  open_vector_loop(renderer, loops, pass);
  write_terms_across(renderer, loops, pass);
  graft_renderer_stores(renderer, pass->stores);
  for (int level = 0; level < 4; level++) LINE("}");
  for (int32_t i = 0; i < pass->total_count; i++) {
    renderer->notes[pass->totals[i]->id].held_at = "[at]";
    if (!graft_renderer_is_compensated(pass->totals[i])) continue;
    LINE(EACH_COLUMN);
    graft_renderer_compensate(renderer, pass->totals[i], "[at]");
    LINE("}");
  }
  LINE("}");
}

static void write_rows_across(graft_renderer *renderer, const nest *loops) {
  if (renderer->pass_count) {
    graft_renderer_declare_size(renderer, "length", renderer->space.row_length);
    graft_renderer_declare_loops(renderer, loops->column + 1, loops->last + 1);
  }
  for (int32_t i = 0; i < renderer->pass_count; i++)
    write_pass_across(renderer, loops, &renderer->passes[i]);
  if (!renderer->row_stores) return;
  const graft_pass last = {.stores = renderer->row_stores};
  graft_renderer_hoist(renderer, &last);
  open_vector_loop(renderer, loops, &last);
  if (renderer->pass_count) LINE("const graft_index at = c%d - from;", loops->column);
  graft_renderer_stores(renderer, renderer->row_stores);
}

void graft_render_loops(graft_renderer *renderer) {
  const nest loops = choose_nest(renderer);
  if (renderer->overflows) return;
  graft_dims vector_loop = 1U << (loops.is_across ? loops.column : loops.last);
  graft_renderer_plan(renderer, loops.is_vectorised ? vector_loop : 0, vector_loop);
  if (renderer->overflows) return;
  enter_tile(renderer, &loops);
  (loops.is_across ? write_rows_across : write_rows_along)(renderer, &loops);
}
