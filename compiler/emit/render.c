/* Rendering: a kernel's frame, and what both kinds of loops need. A row is gone through once for
 * each level of reductions, and perhaps once more for the stores along it. */
#include <stdlib.h>

#include "compiler/emit/renderer.h"

/* ------------------------------------------------------------------------ Passes */

static int32_t walk_of(const graft_space *space, const graft_node *node) {
  int32_t walk = space->walk_count - 1;
  while (walk >= 0 && space->walks[walk].node != node) walk--;
  return walk;
}

static void add_total(graft_renderer *renderer, const graft_node *total, int32_t number) {
  renderer->overflows |= number >= GRAFT_MAX_REDUCTIONS ||
                         renderer->passes[number].total_count == GRAFT_MAX_REDUCTIONS;
  if (renderer->overflows) return;
  graft_pass *pass = &renderer->passes[number];
  pass->totals[pass->total_count++] = total;
  if (number >= renderer->pass_count) renderer->pass_count = number + 1;
}

static const graft_note *study(graft_renderer *renderer, const graft_node *node,
                               graft_dims inner_loops) {
  graft_note *note = &renderer->notes[node->id];
  if (note->kernel == renderer->step->number + 1) return note;
  *note = (graft_note){renderer->step->number + 1, walk_of(&renderer->space, node),
                       .first_word = GRAFT_NO_WORD};
  for (int32_t loop = 0; note->walk >= 0 && loop < renderer->space.loops.rank; loop++)
    note->varies |=
        inner_loops >> loop & 1 && renderer->walk_words[note->walk].strides[loop] != GRAFT_NO_WORD;
  for (int32_t i = graft_node_first_aligned(node); note->walk < 0 && i < node->operand_count; i++) {
    const graft_note *operand = study(renderer, node->operands[i], inner_loops);
    note->varies |= operand->varies;
    if (operand->pass > note->pass) note->pass = operand->pass;
  }
  if (note->walk < 0 && node->primitive == GRAFT_PRIMITIVE_reduce) {
    add_total(renderer, node, note->pass++);
    note->varies = inner_loops & ((1U << renderer->space.outer_rank) - 1);
    note->held = renderer->variable_count++;
  }
  return note;
}

void graft_renderer_plan(graft_renderer *renderer, graft_dims exact_loops, graft_dims inner_loops) {
  const graft_step *step = renderer->step;
  graft_renderer_declare_walks(renderer, exact_loops);
  for (size_t i = 0; i <= GRAFT_MAX_REDUCTIONS; i++)
    renderer->passes[i].stores = 0, renderer->passes[i].total_count = 0;
  renderer->pass_count = 0;
  renderer->row_stores = 0;
  for (int32_t i = 0; i < step->store_count; i++)
    study(renderer, step->stores[i].value, inner_loops);

  const int32_t level_count = renderer->pass_count;
  for (int32_t i = 0; i < step->store_count && !renderer->overflows; i++) {
    const graft_node *value = step->stores[i].value;
    if (graft_renderer_is_of_row(renderer, step->stores[i].scatters ? value->operands[1] : value)) {
      renderer->row_stores |= 1U << i;
      continue;
    }
    /* An output that lies on an input has to wait until that has been read for the last time. */
    int32_t pass =
        renderer->program->has_own_outputs ? renderer->notes[value->id].pass : level_count;
    renderer->passes[pass].stores |= 1U << i;
    if (pass == level_count) renderer->pass_count = level_count + 1;
  }
}

static void hoist(graft_renderer *renderer, const graft_node *node, int32_t stamp) {
  const graft_note *note = &renderer->notes[node->id];
  if (renderer->seen_in[node->id] == stamp) return;
  renderer->seen_in[node->id] = stamp;
  if (!note->varies && (node->primitive != GRAFT_PRIMITIVE_scatter || note->walk >= 0))
    graft_renderer_value(renderer, node);
  else if (note->walk < 0 && !note->held_at)
    for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
      hoist(renderer, node->operands[i], stamp);
}

void graft_renderer_hoist(graft_renderer *renderer, const graft_pass *pass) {
  int32_t stamp = -++renderer->scope_count;
  for (int32_t i = 0; i < pass->total_count; i++)
    hoist(renderer, pass->totals[i]->operands[0], stamp);
  for (int32_t i = 0; i < renderer->step->store_count; i++)
    if (pass->stores >> i & 1) hoist(renderer, renderer->step->stores[i].value, stamp);
}

/* All values first, since a store may replace what a later value reads. */
void graft_renderer_stores(graft_renderer *renderer, uint32_t stores) {
  const graft_step *step = renderer->step;
  for (int32_t i = 0; i < step->store_count; i++)
    if (stores >> i & 1 && !step->stores[i].scatters)
      graft_renderer_value(renderer, step->stores[i].value);
  for (int32_t i = 0; i < step->store_count; i++)
    if (stores >> i & 1) graft_renderer_store(renderer, i);
}

bool graft_renderer_is_compensated(const graft_node *total) {
  return total->combiner == GRAFT_PRIMITIVE_add && graft_dtype_is_floating(total->dtype);
}

void graft_renderer_terms(graft_renderer *renderer, const graft_pass *pass, const char *at) {
  for (int32_t i = 0; i < pass->total_count; i++) {
    const graft_node *total = pass->totals[i];
    char into[32], term[16];
    snprintf(term, sizeof term, "v%d", graft_renderer_value(renderer, total->operands[0]));
    snprintf(into, sizeof into, "%s%d%s", graft_renderer_is_compensated(total) ? "part" : "h",
             renderer->notes[total->id].held, at);
    graft_renderer_join(renderer, total->combiner, total->dtype, into, term);
  }
}

void graft_renderer_compensate(graft_renderer *renderer, const graft_node *total, const char *at) {
  int32_t n = renderer->notes[total->id].held;
  LINE("const %s sum%d = h%d%s + part%d%s;", graft_support_type(total->dtype), n, n, at, n, at);
  LINE("part%d%s = sum%d - sum%d == 0 ? part%d%s - (sum%d - h%d%s) : 0;", n, at, n, n, n, at, n, n,
       at);
  LINE("h%d%s = sum%d;", n, at, n);
}

/* ------------------------------------------------------------------------ Coordinates */

void graft_renderer_declare_size(graft_renderer *renderer, const char *name, int64_t size) {
  int32_t word =
      graft_renderer_word(renderer, "graft_index", (graft_word){.value = (uint64_t)size});
  fprintf(renderer->head, "  const graft_index %s = w%d;\n", name, word);
}

void graft_renderer_declare_loops(graft_renderer *renderer, int32_t first, int32_t end) {
  for (int32_t loop = first + 1; loop < end; loop++) {
    char name[16];
    snprintf(name, sizeof name, "size%d", loop);
    graft_renderer_declare_size(renderer, name, renderer->space.loops.sizes[loop]);
  }
}

void graft_renderer_coordinates(graft_renderer *renderer, const char *position, int32_t first,
                                int32_t end) {
  if (first >= end) return;
  LINE("graft_index c%d = %s;", first, position);
  for (int32_t loop = end - 1; loop > first; loop--) {
    LINE("const graft_index c%d = c%d %% size%d;", loop, first, loop);
    LINE("c%d /= size%d;", first, loop);
  }
}

/* ------------------------------------------------------------------------ The frame */

/* Once the groups have been counted, and as the last of the head. */
static void declare_group(graft_renderer *renderer) {
  const graft_target *target = renderer->target;
  const char *group_index = target->dialect->group_index;
  graft_rendering *out = renderer->out;
  out->most_groups = target->most_groups ? target->most_groups : UINT64_MAX;
  if (out->group_count <= out->most_groups) {
    if (*group_index)
      fprintf(renderer->head, "  const graft_index group = (graft_index)%s;\n", group_index);
    return;
  }
  const int32_t word = graft_renderer_word(renderer, "graft_index", (graft_word){0});
  if (!*group_index) {
    fprintf(renderer->head, "  first += w%d;\n  end += w%d;\n", word, word);
    return;
  }
  fprintf(renderer->head, "  const graft_index group = (graft_index)%s + w%d", group_index, word);
  /* With fewer lanes, the plugin has made more groups of each earlier launch too. */
  if (target->lanes > 1) fprintf(renderer->head, " * (%u / GRAFT_LANES)", target->lanes);
  fputs(";\n", renderer->head);
}

static void write_work(graft_renderer *renderer) {
  if (!*renderer->target->dialect->group_index)
    LINE("for (graft_index group = (graft_index)first; group < end; group++) {");
  if (renderer->step->stores[0].is_ordered)
    graft_render_ordered(renderer);
  else if (renderer->target->lanes > 1)
    graft_render_lanes(renderer);
  else
    graft_render_loops(renderer);
  while (renderer->depth) LINE("}");
  declare_group(renderer);
}

static void write_signature(const graft_renderer *renderer, FILE *file) {
  const graft_dialect *dialect = renderer->target->dialect;
  const graft_rendering *out = renderer->out;
  graft_support_write(dialect, renderer->support, file);
  fprintf(file, "typedef %s graft_index;\n", renderer->space.is_wide ? "graft_int64" : "int");
  fprintf(file, "typedef struct { graft_uint64 at[%d]; } graft_words;\n\n", out->word_count);
  fprintf(file, "%s void " GRAFT_PROGRAM_ENTRY "(", dialect->kernel);
  if (*dialect->group_index) {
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
  out->slot_count = out->word_count = 0;
  if (!graft_space_make(renderer->schedule, step, renderer->seen_in, &renderer->space))
    return GRAFT_DECLINED;
  renderer->step = step;
  renderer->out = out;
  renderer->depth = 1;
  renderer->variable_count = 0;
  renderer->support = 0;
  renderer->has_idle_lanes = false;
  renderer->spare_row_count = 0;
  renderer->next_old_word = GRAFT_NO_WORD;
  renderer->scopes[1] = ++renderer->scope_count;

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
                                      const graft_target *target, FILE *complaints) {
  size_t count = (size_t)program->node_count;
  graft_renderer *renderer = graft_program_take(program, 1, sizeof *renderer);
  if (!renderer) return NULL;
  renderer->program = program;
  renderer->schedule = schedule;
  renderer->target = target;
  renderer->seen_in = graft_program_take(program, count, sizeof(int32_t));
  renderer->notes = graft_program_take(program, count, sizeof(graft_note));
  renderer->complaints = complaints;
  return program->failure ? NULL : renderer;
}
