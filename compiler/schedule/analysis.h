/* What a kernel has to do, whatever its schedule: its iteration domain, and its sweeps. */
#ifndef GRAFT_SCHEDULE_ANALYSIS_H
#define GRAFT_SCHEDULE_ANALYSIS_H

#include "compiler/schedule/domain.h"

/* One traversal of a row. A reduction that needs another's result comes in a later sweep, so
 * softmax has three: for the maximum, for the sum, and for the stores. */
typedef struct graft_sweep {
  const graft_node *reductions[GRAFT_MAX_REDUCTIONS];
  int32_t reduction_count;
  uint32_t stores; /* A bit for each of the region's. */
} graft_sweep;

typedef struct graft_node_facts {
  /* The region's number plus one. If it is any other value, the other fields are stale. */
  int32_t stamp;
  int32_t access; /* Its place in graft_domain.accesses, or -1 if the kernel computes it. */
  int32_t level;  /* How many sweeps must finish before its value is known. */
} graft_node_facts;

/* One analysis is reused for all regions of a partition, so that analysing a region takes no time
 * for the nodes of other regions. */
typedef struct graft_analysis {
  const graft_program *program;
  const graft_partition *partition;
  int32_t *seen_in;        /* By node, for graft_domain_make. */
  graft_node_facts *facts; /* By node. */
  bool is_batched;         /* Each kernel is to take several runs to a launch. */

  /* The rest is of the region that was analysed last. */
  const graft_region *region;
  graft_domain domain;
  graft_sweep sweeps[GRAFT_MAX_REDUCTIONS + 1];
  int32_t sweep_count;
  uint32_t row_stores; /* A bit for each store with one element for each row. They come last. */
} graft_analysis;

/* Lives as long as the program. NULL if there is no memory. */
graft_analysis *graft_analysis_create(graft_program *program, const graft_partition *partition);

/* Takes each region at most once. False if it has too many accesses or reductions for a kernel. */
bool graft_analysis_run(graft_analysis *analysis, const graft_region *region);

/* Whether the node has one element for each row. */
bool graft_analysis_is_per_row(const graft_analysis *analysis, const graft_node *node);

/* Whether it is a strided load or an iota, so that the kernel does not look at its operands. */
static inline bool graft_analysis_is_access(const graft_analysis *analysis,
                                            const graft_node *node) {
  return analysis->facts[node->id].access >= 0;
}

#endif
