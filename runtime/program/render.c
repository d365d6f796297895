/* Rendering: a kernel's loops. Each lane takes one row, or some lanes share one. A row is gone
 * through once for each reduction, and once more for the stores along it. */
#include <stdlib.h>

#include "renderer.h"

#define LINE(...) graft_renderer_line(renderer, __VA_ARGS__)

enum {
  BLOCK_LENGTH = 32,       /* Of the terms that are added plainly, between compensated additions. */
  TERMS_FOR_EACH_LANE = 4, /* Fewer are not worth sharing a row for. */
  ROWS_THAT_FILL_A_DEVICE = 4096,
};

static bool shares_rows(const graft_renderer *renderer) {
  return renderer->space.row_length > 1 && renderer->target->row_lanes > 1;
}

/* Lanes side by side should read memory side by side. */
static uint32_t choose_row_lanes(const graft_renderer *renderer) {
  const graft_space *space = &renderer->space;
  bool rows_are_contiguous = false;
  for (const graft_walk *walk = space->walks; walk < space->walks + space->walk_count; walk++)
    rows_are_contiguous |=
        walk->place.slot >= 0 && walk->place.layout.strides[space->loops.rank - 1] == 1;
  uint32_t lanes = 1;
  while (lanes < renderer->target->row_lanes &&
         (int64_t)lanes * TERMS_FOR_EACH_LANE < space->row_length &&
         (rows_are_contiguous || space->row_count * lanes < ROWS_THAT_FILL_A_DEVICE))
    lanes *= 2;
  return lanes;
}

static void write_coordinates(graft_renderer *renderer, const char *position, int32_t first,
                              int32_t end) {
  if (first == end) return;
  LINE("graft_index c%d = %s;", first, position);
  for (int32_t loop = end - 1; loop > first; loop--) {
    LINE("const graft_index c%d = c%d %% size%d;", loop, first, loop);
    LINE("c%d /= size%d;", first, loop);
  }
}

static void enter_element(graft_renderer *renderer) {
  renderer->scope = ++renderer->scope_count;
  write_coordinates(renderer, "at", renderer->space.outer_rank, renderer->space.loops.rank);
}

static void leave_scope(graft_renderer *renderer) {
  renderer->scope = renderer->row_scope;
  LINE("}");
}

static void write_join(graft_renderer *renderer, const graft_node *node, const char *into,
                       const char *other) {
  LINE("%s = ", into);
  fprintf(renderer->body, "(%s)(", graft_support_type(node->dtype));
  graft_renderer_apply(renderer, node->combiner, node->dtype, into, other);
  fputs(");\n", renderer->body);
}

/* Kahan's summation over blocks, whose error does not grow with the length of the row. */
static void write_accurate_sum(graft_renderer *renderer, const graft_node *node,
                               const char *total) {
  const char *type = graft_support_type(node->dtype);
  LINE("%s lost_%s = 0;", type, total);
  LINE("for (graft_index at = row_lane; at < row_length;) {");
  LINE("%s block = lost_%s;", type, total);
  LINE("for (int left = %d; left && at < row_length; left--, at += row_lanes) {", BLOCK_LENGTH);
  enter_element(renderer);
  LINE("block += v%d;", graft_renderer_value(renderer, node->operands[0]));
  leave_scope(renderer);
  LINE("const %s sum = %s + block;", type, total);
  LINE("lost_%s = sum - sum == 0 ? block - (sum - %s) : 0;", total, total);
  LINE("%s = sum;", total);
  LINE("}");
}

static void write_exchange(graft_renderer *renderer, const graft_node *node, const char *total) {
  const graft_dialect *dialect = renderer->target->dialect;
  char theirs[64];
  snprintf(theirs, sizeof theirs, "all_%s[lane + gap]", total);
  fprintf(renderer->head, "  %s %s all_%s[%u];\n", dialect->shared, graft_support_type(node->dtype),
          total, renderer->target->lanes);
  LINE("all_%s[lane] = %s;", total, total);
  LINE("for (graft_index gap = row_lanes / 2; gap; gap /= 2) {");
  LINE("%s;", dialect->barrier);
  LINE("if (row_lane < gap) {");
  write_join(renderer, node, total, theirs);
  LINE("all_%s[lane] = %s;", total, total);
  LINE("}");
  LINE("}");
  LINE("%s;", dialect->barrier);
  LINE("%s = all_%s[lane - row_lane];", total, total);
}

static void write_reduction(graft_renderer *renderer, const graft_node *node) {
  char total[16], term[16];
  graft_variable variable = {renderer->variable_count++, renderer->row_scope};
  snprintf(total, sizeof total, "v%d", variable.number);
  LINE("%s %s = ", graft_support_type(node->dtype), total);
  fprintf(renderer->body, "(%s)", graft_support_type(node->dtype));
  graft_renderer_neutral(renderer, node->combiner, node->dtype);
  fputs(";\n", renderer->body);
  if (node->combiner == GRAFT_PRIMITIVE_add && graft_dtype_is_floating(node->dtype)) {
    write_accurate_sum(renderer, node, total);
  } else {
    LINE("for (graft_index at = row_lane; at < row_length; at += row_lanes) {");
    enter_element(renderer);
    snprintf(term, sizeof term, "v%d", graft_renderer_value(renderer, node->operands[0]));
    write_join(renderer, node, total, term);
    leave_scope(renderer);
  }
  if (shares_rows(renderer)) write_exchange(renderer, node, total);
  renderer->variables[node->id] = variable;
}

static bool is_of_row(const graft_renderer *renderer, const graft_node *node) {
  graft_shape rows = graft_shape_reduced(&node->shape, renderer->step->mask);
  return graft_shape_equal(&rows, &node->shape);
}

/* Writes the reductions under a node, and what a loop along the row would only repeat. */
static void prepare(graft_renderer *renderer, const graft_node *node) {
  graft_place place;
  if (renderer->prepared_in[node->id] == renderer->row_scope ||
      graft_schedule_locate(renderer->schedule, renderer->step, node, &place))
    return;
  renderer->prepared_in[node->id] = renderer->row_scope;
  int32_t first =
      node->primitive == GRAFT_PRIMITIVE_gather || node->primitive == GRAFT_PRIMITIVE_scatter;
  for (int32_t i = first; i < node->operand_count; i++) {
    prepare(renderer, node->operands[i]);
    if (!is_of_row(renderer, node) && is_of_row(renderer, node->operands[i]))
      graft_renderer_value(renderer, node->operands[i]);
  }
  if (node->primitive == GRAFT_PRIMITIVE_reduce) write_reduction(renderer, node);
}

static bool stores_along_row(const graft_renderer *renderer, const graft_store *store) {
  return !is_of_row(renderer, store->scatters ? store->value->operands[1] : store->value);
}

static void write_stores(graft_renderer *renderer, bool along_row) {
  const graft_step *step = renderer->step;
  bool is_open = false;
  for (int32_t i = 0; i < step->store_count; i++) {
    if (stores_along_row(renderer, &step->stores[i]) != along_row) continue;
    if (!is_open && along_row) {
      LINE("for (graft_index at = row_lane; %sat < row_length; at += row_lanes) {",
           shares_rows(renderer) ? "is_active && " : "");
      enter_element(renderer);
    } else if (!is_open) {
      LINE("%s{", shares_rows(renderer) ? "if (is_active && !row_lane) " : "");
      renderer->scope = ++renderer->scope_count;
    }
    is_open = true;
    graft_renderer_store(renderer, i);
  }
  if (is_open) leave_scope(renderer);
}

static void declare_size(graft_renderer *renderer, const char *name, int32_t number, int64_t size) {
  int32_t word = graft_renderer_index_word(renderer, size);
  fprintf(renderer->head, "  const graft_index %s%.0d = w%d;\n", name, number, word);
}

/* Opens the blocks in which `row` is a row, and `row_lane` one of its `row_lanes`. */
static void enter_row(graft_renderer *renderer) {
  const graft_target *target = renderer->target;
  uint32_t row_lanes = shares_rows(renderer) ? choose_row_lanes(renderer) : 1;
  uint64_t group_rows = target->lanes / row_lanes;
  renderer->out->group_count = ((uint64_t)renderer->space.row_count + group_rows - 1) / group_rows;
  if (*target->dialect->lane_index) {
    LINE("const graft_index group = (graft_index)%s, lane = (graft_index)%s;",
         target->dialect->group_index, target->dialect->lane_index);
  } else {
    LINE("for (graft_index group = (graft_index)first; group < end; group++) {");
    LINE("for (graft_index lane = 0; lane < %u && group * %u + lane < row_count; lane++) {",
         target->lanes, target->lanes);
  }
  if (shares_rows(renderer)) {
    declare_size(renderer, "row_lanes", 0, row_lanes);
    LINE("const graft_index row_lane = lane & (row_lanes - 1);");
    LINE("const graft_index wanted = group * (%u / row_lanes) + lane / row_lanes;", target->lanes);
    /* Every lane has to reach each barrier, so those with no row go through the last one. */
    LINE("const int is_active = wanted < row_count;");
    LINE("const graft_index row = is_active ? wanted : row_count - 1;");
    LINE("{");
  } else {
    if (renderer->space.row_length > 1) LINE("const graft_index row_lane = 0, row_lanes = 1;");
    LINE("const graft_index row = group * %u + lane;", target->lanes);
    LINE("if (row < row_count) {");
  }
  renderer->scope = renderer->row_scope = ++renderer->scope_count;
  write_coordinates(renderer, "row", 0, renderer->space.outer_rank);
}

static void write_work(graft_renderer *renderer) {
  const graft_space *space = &renderer->space;
  declare_size(renderer, "row_count", 0, space->row_count);
  if (space->row_length > 1) declare_size(renderer, "row_length", 0, space->row_length);
  for (int32_t loop = 1; loop < space->loops.rank; loop++)
    if (loop != space->outer_rank) declare_size(renderer, "size", loop, space->loops.sizes[loop]);
  graft_renderer_declare_walks(renderer);
  enter_row(renderer);
  for (int32_t i = 0; i < renderer->step->store_count; i++)
    prepare(renderer, renderer->step->stores[i].value);
  write_stores(renderer, true);
  write_stores(renderer, false);
  while (renderer->depth) LINE("}");
}

static void write_signature(const graft_renderer *renderer, FILE *file) {
  const graft_dialect *dialect = renderer->target->dialect;
  const graft_rendering *out = renderer->out;
  graft_support_write(dialect, renderer->support, file);
  fprintf(file, "typedef %s graft_index;\n", renderer->space.is_wide ? "graft_int64" : "int");
  fprintf(file, "typedef struct { graft_uint64 at[%d]; } graft_words;\n\n", out->word_count);
  fprintf(file, "%s void " GRAFT_PROGRAM_ENTRY "(", dialect->kernel);
  if (*dialect->lane_index) {
    for (int32_t i = 0; i < out->slot_count; i++)
      fprintf(file, "%s %s *b%d, ", dialect->global, graft_support_type(renderer->slot_dtypes[i]),
              i);
    fputs("const graft_words words) {\n", file);
    return;
  }
  fputs(
      "void *const *buffers, const void *given, graft_int64 first, graft_int64 end) {\n"
      "  const graft_words words = *(const graft_words *)given;\n",
      file);
  for (int32_t i = 0; i < out->slot_count; i++) {
    const char *type = graft_support_type(renderer->slot_dtypes[i]);
    fprintf(file, "  %s *const b%d = (%s *)buffers[%d];\n", type, i, type, i);
  }
}

/* Whether all of it was written. */
static bool close_text(FILE *file) {
  bool is_whole = file && !ferror(file);
  return file && !fclose(file) && is_whole;
}

graft_status graft_render(graft_renderer *renderer, const graft_step *step, graft_rendering *out) {
  out->source = NULL;
  out->complaint = NULL;
  out->slot_count = out->word_count = 0;
  if (!graft_space_make(renderer->schedule, step, renderer->seen_in, &renderer->space))
    return GRAFT_DECLINED;
  renderer->step = step;
  renderer->out = out;
  renderer->depth = 1;
  renderer->variable_count = 0;
  renderer->support = 0;

  char *head = NULL, *body = NULL;
  size_t sizes[3];
  renderer->head = open_memstream(&head, &sizes[0]);
  renderer->body = open_memstream(&body, &sizes[1]);
  if (renderer->head && renderer->body) write_work(renderer);
  bool is_whole = close_text(renderer->head);
  is_whole &= close_text(renderer->body);
  FILE *source = is_whole ? open_memstream(&out->source, &sizes[2]) : NULL;
  if (source) {
    write_signature(renderer, source);
    fprintf(source, "%s%s", head, body);
  }
  is_whole = close_text(source);
  free(head);
  free(body);
  uint32_t argument_bytes = 8 * (uint32_t)(out->slot_count + out->word_count);
  if (is_whole && !renderer->overflows && argument_bytes <= renderer->target->argument_bytes)
    return NULL;
  free(out->source);
  out->source = NULL;
  return is_whole ? GRAFT_DECLINED : graft_status_no_memory();
}

graft_renderer *graft_renderer_create(graft_program *program, const graft_schedule *schedule,
                                      const graft_target *target) {
  size_t count = (size_t)program->node_count;
  graft_renderer *renderer = graft_program_take(program, 1, sizeof *renderer);
  if (!renderer) return NULL;
  renderer->program = program;
  renderer->schedule = schedule;
  renderer->target = target;
  renderer->seen_in = graft_program_take(program, count, sizeof(int32_t));
  renderer->prepared_in = graft_program_take(program, count, sizeof(int32_t));
  renderer->variables = graft_program_take(program, count, sizeof(graft_variable));
  return program->failure ? NULL : renderer;
}
