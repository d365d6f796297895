/* Step 2: streams, events, pinned memory and peer copies. */
#include <math.h>

#include "nv/nv.h"

/* It takes turns with CUDA's default stream, where other libraries use our tensors unless told. */
static graft_status create(void *device, bool urgent, void **out_stream) {
  int lowest = 0, highest = 0;
  CUstream stream = NULL;
  graft_status status = NV_CHECKED(device, CtxGetStreamPriorityRange, &lowest, &highest);
  if (!status)
    status = NV_CHECKED(device, StreamCreateWithPriority, &stream, CU_STREAM_DEFAULT,
                        urgent ? highest : lowest);
  *out_stream = stream;
  return status;
}

static void release(void *device, void *stream) { (void)NV_CALL(device, StreamDestroy_v2, stream); }

static graft_status synchronize(void *device, void *stream) {
  return NV_CHECKED(device, StreamSynchronize, stream);
}

static void *native_handle(void *device, void *stream) { return stream; }

static void event_release(void *device, void *event) {
  (void)NV_CALL(device, EventDestroy_v2, event);
}

static graft_status event_record(void *device, void *stream, bool timed, void **out_event) {
  CUevent event = NULL;
  graft_status status =
      NV_CHECKED(device, EventCreate, &event, timed ? 0 : CU_EVENT_DISABLE_TIMING);
  if (!status) status = NV_CHECKED(device, EventRecord, event, stream);
  if (status && event) event_release(device, event);
  *out_event = status ? NULL : event;
  return status;
}

static graft_status event_query(void *opened, void *event, bool *out_complete) {
  const nv_device *device = opened;
  const CUresult result = NV_CALL(device, EventQuery, event);
  *out_complete = result != CUDA_ERROR_NOT_READY;
  return *out_complete ? nv_check(device->index, result, "cuEventQuery") : NULL;
}

static graft_status event_synchronize(void *device, void *event) {
  return NV_CHECKED(device, EventSynchronize, event);
}

static graft_status wait_for(void *device, void *stream, void *event_device, void *event) {
  return NV_CHECKED(device, StreamWaitEvent, stream, event, 0);
}

static graft_status event_elapsed(void *device, void *start, void *end, int64_t *out_nanoseconds) {
  float milliseconds = 0;
  graft_status status = NV_CHECKED(device, EventElapsedTime, &milliseconds, start, end);
  *out_nanoseconds = llround(milliseconds * 1e6);
  return status;
}

static graft_status pinned_allocate(void *device, uint64_t size_bytes, void **out_address) {
  return NV_CHECKED(device, MemHostAlloc, out_address, size_bytes, CU_MEMHOSTALLOC_PORTABLE);
}

static void pinned_free(void *device, void *address) {
  (void)NV_CALL(device, MemFreeHost, address);
}

static graft_status peer_copy(void *opened, void *stream, const graft_span *dst, void *src_device,
                              const graft_span *src) {
  nv_device *device = opened;
  const nv_device *peer = src_device;
  /* Where this fails, the driver copies through the host. */
  if (!atomic_exchange(&device->has_met_peer[peer->index], true))
    (void)NV_CALL(device, CtxEnablePeerAccess, peer->context, 0);
  return NV_CHECKED(device, MemcpyPeerAsync, nv_address(dst), device->context, nv_address(src),
                    peer->context, dst->size_bytes, stream);
}

const graft_stream_ops nv_stream_ops = {
    .struct_size = sizeof nv_stream_ops,
    .create = create,
    .release = release,
    .synchronize = synchronize,
    .event_record = event_record,
    .event_release = event_release,
    .event_query = event_query,
    .event_synchronize = event_synchronize,
    .wait = wait_for,
    .event_elapsed = event_elapsed,
    .pinned_allocate = pinned_allocate,
    .pinned_free = pinned_free,
    .peer_copy = peer_copy,
    .native_handle = native_handle,
};
