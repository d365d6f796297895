/* Device memory behind opaque handles, and pinned host memory. */
#ifndef GRAFT_DEVICES_SIM_MEMORY_H
#define GRAFT_DEVICES_SIM_MEMORY_H

#include "sim/sim.h"

typedef struct sim_allocation sim_allocation;

/* The bytes that a span or tensor claims to cover. Nothing about it has been checked. */
typedef struct sim_extent {
  sim_device *device;
  void *handle;
  uint64_t offset_bytes;
  uint64_t size_bytes;
  uint32_t element_size_bytes;
} sim_extent;

/* Checks that the extent is whole elements of a live allocation of its device, and finds its bytes.
 * Ownership: they stay mapped, even if freed, until `*out_allocation` goes to sim_memory_drop.
 * Failure: GRAFT_CODE_INVALID, in a message that has `name`. */
graft_status sim_memory_hold(const sim_extent *extent, const char *name,
                             sim_allocation **out_allocation, char **out_data);

/* The extent of a whole allocation. A bad handle is reported later, by sim_memory_hold. */
sim_extent sim_memory_whole(sim_device *device, void *handle);

/* Fills memory with garbage, unless the option `poison` is off. */
void sim_memory_poison(void *data, uint64_t size_bytes);

/* Accepts NULL. */
void sim_memory_drop(sim_allocation *allocation);

/* Slots of the plugin's tables. */
graft_status sim_memory_allocate(void *device, uint64_t size_bytes, void **out_handle);
void sim_memory_free(void *device, void *handle);
void *sim_memory_address(void *device, void *handle);
graft_status sim_memory_query(void *device, uint64_t *out_free_bytes, uint64_t *out_total_bytes);
graft_status sim_memory_pinned_allocate(void *device, uint64_t size_bytes, void **out_address);
void sim_memory_pinned_free(void *device, void *address);

#endif
