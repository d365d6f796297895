/* Reserved, unreadable address ranges. They give a data pointer to device memory that has no
 * address. Internal. */
#ifndef GRAFT_ADDRESSES_H
#define GRAFT_ADDRESSES_H

#include <stdint.h>

/* NULL if there is no room. */
void *graft_addresses_reserve(uint64_t size_bytes);
void graft_addresses_release(void *first, uint64_t size_bytes);

#endif
