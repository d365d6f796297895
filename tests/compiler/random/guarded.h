/* Device memory in which a stray access shows. Each allocation has guard bytes on both sides, which
 * are checked when it is freed, and an unmapped page right at one end. A handle is an address. */
#ifndef GRAFT_TESTS_GUARDED_H
#define GRAFT_TESTS_GUARDED_H

#include <graft/plugin.h>

enum { GUARDED_POISON = 0xFF }; /* Fills new memory. NaN, in every floating dtype. */

extern const graft_memory_ops guarded_memory;

/* For graft_plugin.open. Each tensor then has an allocation of its own. */
graft_status guarded_open(void *context, int32_t index, graft_device_info *info, void **out_device);

#endif
