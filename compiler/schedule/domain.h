/* The iteration domain of a kernel: its region's dimensions, reordered for memory and merged where
 * they can be. */
#ifndef GRAFT_SCHEDULE_DOMAIN_H
#define GRAFT_SCHEDULE_DOMAIN_H

#include "compiler/schedule/partition.h"

/* More would not fit in any device's arguments. */
enum { GRAFT_MAX_ACCESSES = 48 };

/* A load, a store or an iota: anything whose index is linear in the loops' coordinates. */
typedef struct graft_strided_access {
  const graft_node *node; /* What is loaded or stored. */
  graft_place place;      /* Its strides are by loop. An iota has the buffer index -1. */
} graft_strided_access;

typedef struct graft_domain {
  /* The loops over rows, and then the loops within a row, each outermost first. */
  graft_shape loops;
  int32_t outer_rank;
  int64_t row_count, row_length;
  bool is_wide; /* Whether some index does not fit in 32 bits. */
  int32_t access_count;
  graft_strided_access accesses[GRAFT_MAX_ACCESSES]; /* The region's stores come first, in order. */
} graft_domain;

/* `seen_in` has a number for each node, of which none is yet this region's number plus one. Returns
 * false if the region has too many accesses. */
bool graft_domain_make(const graft_partition *partition, const graft_region *region,
                       int32_t *seen_in, graft_domain *out_domain);

/* Whether it has too few elements to be worth a kernel for its own pattern of strides. */
static inline bool graft_domain_is_tiny(const graft_domain *domain) {
  return domain->row_count * domain->row_length < 4096;
}

/* Among the accesses to memory that move with both loops, how many step by 1 in `loop`. The others,
 * such as the vector that a matrix is multiplied by, stay in the cache. */
int32_t graft_domain_count_contiguous(const graft_domain *domain, int32_t other, int32_t loop);

void graft_domain_move_loop(graft_domain *domain, int32_t from, int32_t to);

/* Adds a loop of size 1, with strides of 1, as the outermost of its kind. False if there is no
 * room. */
bool graft_domain_add_loop(graft_domain *domain, bool is_along_row);

static inline bool graft_strided_access_is_iota(const graft_strided_access *access) {
  return access->place.buffer_index < 0;
}

#endif
