/* Device memory as the frontend names it: by a pointer into a buffer's range of addresses. */
#ifndef GRAFT_POINTERS_H
#define GRAFT_POINTERS_H

#include "runtime/memory/view.h"

/* Gives the calling thread's current stream on the device. It is passed a NULL context. */
typedef graft_status (*graft_stream_finder)(void *context, graft_device *device,
                                            graft_stream **out_stream);

/* To the first element of a view that has a buffer. */
GRAFT_API void *graft_view_pointer(const graft_view *view);

/* Puts the view's first element at `pointer`, and the view on the current stream of that device. */
GRAFT_API graft_status graft_view_place_at(graft_backend *backend, graft_view *view,
                                           const void *pointer, graft_stream_finder find_stream);

/* graft_copy, of bytes. */
GRAFT_API graft_status graft_copy_pointers(graft_backend *backend, void *dst, const void *src,
                                           uint64_t size_bytes, graft_stream_finder find_stream);

#endif
