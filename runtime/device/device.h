/* The devices of a backend. Each opens at its first use. */
#ifndef GRAFT_DEVICE_H
#define GRAFT_DEVICE_H

#include "runtime/base/types.h"

/* Fails if there is no such device. Opens nothing. */
GRAFT_API graft_status graft_device_check_index(const graft_backend *backend, int64_t index);

/* Opens the device if need be, and lends it for the backend's life. */
GRAFT_API graft_status graft_device_get(graft_backend *backend, int64_t index,
                                        graft_device **out_device);

GRAFT_API bool graft_device_is_open(const graft_backend *backend, int64_t index);

GRAFT_API int32_t graft_device_index(const graft_device *device);

/* With the defaults filled in. Its missing_dtypes leave out those that Graft stands in for. */
GRAFT_API const graft_device_info *graft_device_get_info(const graft_device *device);

/* Whether tensors of that dtype may be on the device, even if only the fallback computes them. */
GRAFT_API bool graft_device_holds(const graft_device *device, graft_dtype dtype);

/* What the driver has left; memory that Graft has cached counts as used. */
GRAFT_API graft_status graft_device_query_memory(graft_device *device, uint64_t *out_free_bytes,
                                                 uint64_t *out_total_bytes);

/* As graft_stream_synchronize and graft_stream_drain, for all of the device's streams. */
GRAFT_API graft_status graft_device_synchronize(graft_device *device);
graft_status graft_device_drain(graft_device *device);

#endif
