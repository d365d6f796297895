#include "compiler/schedule/analysis.h"

#include <assert.h>

graft_analysis *graft_analysis_create(graft_program *program, const graft_partition *partition) {
  const size_t node_count = (size_t)program->node_count;
  graft_analysis *analysis = graft_program_take(program, 1, sizeof *analysis);
  if (!analysis) return NULL;
  analysis->program = program;
  analysis->partition = partition;
  analysis->seen_in = graft_program_take(program, node_count, sizeof(int32_t));
  analysis->facts = graft_program_take(program, node_count, sizeof(graft_node_facts));
  return program->failure ? NULL : analysis;
}

bool graft_analysis_is_per_row(const graft_analysis *analysis, const graft_node *node) {
  const graft_shape rows = graft_shape_reduced(&node->shape, analysis->region->mask);
  return graft_shape_equal(&rows, &node->shape);
}

static int32_t find_load(const graft_analysis *analysis, const graft_node *node) {
  for (int32_t i = analysis->region->store_count; i < analysis->domain.access_count; i++)
    if (analysis->domain.accesses[i].node == node) return i;
  return -1;
}

static bool add_reduction(graft_analysis *analysis, const graft_node *reduction, int32_t level) {
  if (level >= GRAFT_MAX_REDUCTIONS) return false;
  graft_sweep *sweep = &analysis->sweeps[level];
  if (sweep->reduction_count == GRAFT_MAX_REDUCTIONS) return false;
  sweep->reductions[sweep->reduction_count++] = reduction;
  if (level >= analysis->sweep_count) analysis->sweep_count = level + 1;
  return true;
}

/* Fills in the facts of the node and of all that it needs, and puts each reduction in the first
 * sweep that can have it. */
static bool visit(graft_analysis *analysis, const graft_node *node) {
  graft_node_facts *facts = &analysis->facts[node->id];
  const int32_t stamp = analysis->region->number + 1;
  if (facts->stamp == stamp) return true;
  *facts = (graft_node_facts){.stamp = stamp, .access = find_load(analysis, node)};
  if (facts->access >= 0) return true;

  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++) {
    if (!visit(analysis, node->operands[i])) return false;
    const int32_t level = analysis->facts[node->operands[i]->id].level;
    if (level > facts->level) facts->level = level;
  }
  if (node->primitive != GRAFT_PRIMITIVE_reduce) return true;
  facts->level++;
  return add_reduction(analysis, node, facts->level - 1);
}

static void place_stores(graft_analysis *analysis) {
  const graft_region *region = analysis->region;
  const int32_t last_level = analysis->sweep_count;
  for (int32_t i = 0; i < region->store_count; i++) {
    const graft_node *value = region->stores[i].value;
    const graft_node *elements = region->stores[i].scatters ? value->operands[1] : value;
    if (graft_analysis_is_per_row(analysis, elements)) {
      analysis->row_stores |= 1U << i;
      continue;
    }
    /* An output that may alias an input is stored only after that input's last read. */
    const int32_t level =
        analysis->program->has_own_outputs ? analysis->facts[value->id].level : last_level;
    analysis->sweeps[level].stores |= 1U << i;
    if (level == last_level) analysis->sweep_count = last_level + 1;
  }
}

bool graft_analysis_run(graft_analysis *analysis, const graft_region *region) {
  assert(!region->op && region->store_count > 0);
  analysis->region = region;
  analysis->sweep_count = 0;
  analysis->row_stores = 0;
  for (int32_t i = 0; i <= GRAFT_MAX_REDUCTIONS; i++) {
    analysis->sweeps[i].reduction_count = 0;
    analysis->sweeps[i].stores = 0;
  }
  if (!graft_domain_make(analysis->partition, region, analysis->seen_in, &analysis->domain))
    return false;
  for (int32_t i = 0; i < region->store_count; i++)
    if (!visit(analysis, region->stores[i].value)) return false;
  place_stores(analysis);
  return true;
}
