/* A plugin's objects, used as a correct host would use them. The rig holds each one. */
#ifndef CONTRACT_OBJECTS_H
#define CONTRACT_OBJECTS_H

#include "rig.h"

enum {
  GUARD_BYTES = 64,   /* On either side of host memory. */
  SMALL_BYTES = 4096, /* A device that cannot give this much is of no use. */
};

typedef struct device {
  int32_t index;
  void *impl;
  graft_device_info info; /* With its defaults filled in. */
} device;

/* `impl` is NULL for a plugin with no streams. */
typedef struct stream {
  const device *device;
  void *impl;
} stream;

typedef struct buffer {
  void *handle;
  size_t size_bytes;
} buffer;

typedef enum host_kind { PAGEABLE, PINNED } host_kind;

const device *device_open(rig *r, int32_t index);

static inline bool device_has(const device *d, uint32_t flag) { return d->info.flags & flag; }

/* The alignment of storages in an allocation, as the host would choose it. */
size_t device_alignment(const device *d);

stream stream_create(rig *r, const device *d, bool urgent);

/* Opens a device, and makes one stream on it. */
stream stream_start(rig *r, int32_t device_index);

void stream_synchronize(rig *r, stream s);

void *event_record(rig *r, stream s, bool timed);

/* Orders `s` after an event of `origin`, as the host does if the plugin declines. */
void event_await(rig *r, stream s, const device *origin, void *event);

/* False if the device is too small. */
bool buffer_try_allocate(rig *r, const device *d, size_t size_bytes, buffer *out_buffer);

/* The clause does not apply to a device that is too small. */
buffer buffer_allocate(rig *r, const device *d, size_t size_bytes);

/* On a GRAFT_DEVICE_HOST_VISIBLE device. */
uint8_t *buffer_address(rig *r, const device *d, buffer b);

/* Bytes of UINT8. Writing all of a buffer replaces it. */
graft_span buffer_part(buffer b, size_t offset_bytes, size_t size_bytes, graft_access access);

/* These queue a transfer of the whole buffer. */
void buffer_queue_write(rig *r, stream s, buffer b, const uint8_t *source);
void buffer_queue_read(rig *r, stream s, uint8_t *destination, buffer b);

/* Zeroed, and between guards. PINNED is ordinary memory for a plugin that pins none. */
uint8_t *host_allocate(rig *r, const device *d, host_kind kind, size_t size_bytes);

#endif
