/* What makes a request well formed, as far as one rank can tell. */
#ifndef GRAFT_GROUP_VALIDATE_H
#define GRAFT_GROUP_VALIDATE_H

#include "runtime/collectives/state.h"

graft_status graft_collective_check(const graft_group *group, const graft_collective *collective);

int64_t graft_views_element_count(const graft_view *views, size_t count);

/* The elements for one rank, of views that are by rank. */
int64_t graft_views_share(const graft_view *views, size_t count, int32_t rank, int32_t size);

/* Whether all ranks have equal shares. */
bool graft_views_are_even(const graft_view *views, size_t count);

#endif
