/* Streams. Every device has them. If the plugin has none, they are only names, as no work is ever
 * pending. */
#ifndef GRAFT_STREAM_H
#define GRAFT_STREAM_H

#include "runtime/base/types.h"

/* Lends stream `id` for the backend's life. 0 is the default stream. Fails on a lost device. */
GRAFT_API graft_status graft_stream_get(graft_device *device, int64_t id,
                                        graft_stream **out_stream);

/* graft_device_get and then graft_stream_get, in one call, since every op needs both. */
GRAFT_API graft_status graft_stream_find(graft_backend *backend, int64_t device_index, int64_t id,
                                         graft_stream **out_stream);

/* The id of another stream. PyTorch never says when it is done with one, so ids come round again
 * after GRAFT_STREAMS_PER_PRIORITY calls, as CUDA's do. */
GRAFT_API int32_t graft_stream_next_id(graft_device *device, bool urgent);

/* The id of a stream that is handed to nobody else until it is given back. 0 on a device with no
 * step 2, whose streams hold no work. */
graft_status graft_stream_reserve(graft_device *device, int32_t *out_id);
void graft_stream_unreserve(graft_device *device, int32_t id);

/* Whether a collective may still be queued. It may be waiting for a rank that is waiting for this
 * one, and any stream may be waiting for it. While this is true, a wait that the program did not
 * ask for could deadlock. */
bool graft_streams_await_other_ranks(const graft_device *device);

GRAFT_API graft_device *graft_stream_device(const graft_stream *stream);
GRAFT_API int32_t graft_stream_id(const graft_stream *stream);

/* A wait that the program asked for, and so may rely on. Reports failures of queued work. */
GRAFT_API graft_status graft_stream_synchronize(graft_stream *stream);

/* A wait that the runtime needs itself, which gives no order in the stream checker. It costs
 * nothing if no work was queued since the last wait. */
GRAFT_API graft_status graft_stream_drain(graft_stream *stream);

GRAFT_API graft_status graft_stream_query(graft_stream *stream, bool *out_idle);

/* Returns a failure of this thread's finished work, without waiting for the rest. */
graft_status graft_stream_report(graft_stream *stream);

/* Orders later work on `stream` after all that is now queued on `earlier`. */
GRAFT_API graft_status graft_stream_follow(graft_stream *stream, graft_stream *earlier);

/* Call after each plugin call that queued work, or may have. */
void graft_stream_note_work(graft_stream *stream);

/* A ticket (see state.h) for all that is queued now. If another library has the stream's native
 * handle, it may have queued work unseen, so the result is always a new, unfinished ticket. */
uint64_t graft_stream_ticket(graft_stream *stream);

/* The first `ticket` calls that queued work are known to have finished. */
void graft_stream_note_finished(graft_stream *stream, uint64_t ticket);

/* The stream has been made to wait for the first `ticket` calls of `other`. */
void graft_stream_note_wait(graft_stream *stream, const graft_stream *other, uint64_t ticket);

/* Whether its later work is known to come after the first `ticket` calls of `other`, which is of
 * the same device. */
bool graft_stream_comes_after(const graft_stream *stream, const graft_stream *other,
                              uint64_t ticket);

/* Call after each wait for the stream, and before graft_failures_take. Collects the failures of
 * finished work, and adds the device's name to the wait's `status`. */
graft_status graft_stream_end_wait(graft_stream *stream, graft_status status, bool may_block);

#endif
