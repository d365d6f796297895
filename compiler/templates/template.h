/* Kernel templates: Graft's own kernels for high-level ops, written in kernel IR. A template may
 * take several launches, with scratch memory between them. Its op's operands are in memory, at any
 * strides, and sizes and strides are scalar arguments, as in any other kernel. */
#ifndef GRAFT_TEMPLATES_TEMPLATE_H
#define GRAFT_TEMPLATES_TEMPLATE_H

#include "compiler/ir/high_level.h"
#include "compiler/kernel/lowerer.h"

/* The making of one op's kernels. */
typedef struct graft_template {
  /* The caller of graft_template_run sets these. */
  const graft_target *target;
  graft_partition *partition; /* Receives the sizes of the scratch buffers. */
  graft_lowerer *lowerer;
  graft_lowered_region *lowered; /* Receives each kernel in turn. */
  graft_status (*emit)(void *context, const struct graft_template *state); /* For each kernel. */
  void *context;

  const graft_node *op;
  graft_place operands[GRAFT_MAX_OPERANDS], results[GRAFT_MAX_RESULTS];
  graft_dtype index_dtype;           /* Wide enough for four times the extent of any of those. */
  int32_t next_scratch, end_scratch; /* The region's buffers that are still free. */

  /* Of the kernel that is being built. */
  const char *name; /* For readers. */
  graft_kir_builder *kir;
  graft_schedule schedule; /* Only its lanes, groups and index dtype count. */
  graft_arena arena;
} graft_template;

/* Whether the op has a template on that target. */
bool graft_template_exists(const graft_target *target, const graft_node *op);

/* For a region whose op has one. */
graft_status graft_template_run(graft_template *state, const graft_region *region);

/* ------------------------------------------------------------------------ For templates */

/* Memory that lasts from its first launch to its last. An op may take GRAFT_MAX_SCRATCH. */
graft_place graft_template_scratch(graft_template *state, graft_dtype dtype, int64_t count);

/* Starts a kernel whose groups work together, and returns the group's number. The plugin may lower
 * the lanes, so the kernel has to work with any GRAFT_KIR_LANE_COUNT. */
graft_kir_value graft_template_begin_groups(graft_template *state, const char *name,
                                            int64_t group_count);

/* Starts a kernel of independent tasks, and returns the task's number. With several lanes, each
 * lane has one task. With one, graft_template_count_groups groups each go through a range of tasks.
 */
graft_kir_value graft_template_begin_tasks(graft_template *state, const char *name,
                                           int64_t task_count, int64_t task_elements);
int64_t graft_template_count_groups(const graft_template *state, int64_t task_count,
                                    int64_t task_elements);

/* A scalar argument of the index dtype. */
static inline graft_kir_value graft_template_size(graft_template *state, const char *name,
                                                  int64_t size) {
  return graft_lower_size(state->lowerer, name, size);
}

/* Ends the kernel, in which blocks may still be open, and adds its launch. */
graft_status graft_template_launch(graft_template *state);

static inline int64_t graft_template_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

static inline int64_t graft_template_clamp(int64_t value, int64_t low, int64_t high) {
  return value > high ? high : value < low ? low : value;
}

#endif
