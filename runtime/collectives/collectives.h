/* State that all of a backend's process groups share, mainly which table of collectives is in
 * force. */
#ifndef GRAFT_COLLECTIVES_H
#define GRAFT_COLLECTIVES_H

#include "runtime/base/types.h"

typedef struct graft_collectives graft_collectives;

/* Copies an add-on's table, which is then in force for new groups. */
graft_status graft_collectives_add(graft_backend *backend, const graft_collective_ops *table,
                                   uint64_t owner);
void graft_collectives_remove(graft_backend *backend, uint64_t owner);

/* The collectives in force, all zero if there are none. Returns their owner, or 0. */
GRAFT_API uint64_t graft_collectives_current(graft_backend *backend,
                                             graft_collective_ops *out_table);

graft_status graft_collectives_create(graft_collectives **out_collectives);
void graft_collectives_release(graft_collectives *collectives);

#endif
