/* Streams. Every device has them; without step 2 they are only names, as work is never pending. */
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

/* Whether a reserved stream is not known to be idle. Its work may wait for a rank that waits for
 * this one, and any stream may wait for that work. So a wait that the program has not asked for
 * might never end. */
bool graft_streams_await_other_ranks(const graft_device *device);

GRAFT_API graft_device *graft_stream_device(const graft_stream *stream);
GRAFT_API int32_t graft_stream_id(const graft_stream *stream);

/* A wait that the program asked for, and so may rely on. Reports failures of queued work. */
GRAFT_API graft_status graft_stream_synchronize(graft_stream *stream);

/* A wait for the runtime's own ends. Free if nothing was queued since the last one. */
GRAFT_API graft_status graft_stream_drain(graft_stream *stream);

GRAFT_API graft_status graft_stream_query(graft_stream *stream, bool *out_idle);

/* Returns a failure of this thread's finished work, without waiting for the rest. */
graft_status graft_stream_report(graft_stream *stream);

/* Orders later work on `stream` after all that is now queued on `earlier`. */
GRAFT_API graft_status graft_stream_follow(graft_stream *stream, graft_stream *earlier);

/* Follows each plugin call that queued work, or may have. */
void graft_stream_note_work(graft_stream *stream);

/* A ticket that covers all that is queued now. Another library may have queued work unseen on a
 * stream whose handle it has, so that stream's ticket is always one that has not finished. */
uint64_t graft_stream_ticket(graft_stream *stream);

/* The first `ticket` calls that queued work are known to have finished. */
void graft_stream_note_finished(graft_stream *stream, uint64_t ticket);

/* The stream has been made to wait for the first `ticket` calls of `other`. */
void graft_stream_note_wait(graft_stream *stream, const graft_stream *other, uint64_t ticket);

/* Whether its later work is known to come after the first `ticket` calls of `other`, which is of
 * the same device. */
bool graft_stream_comes_after(const graft_stream *stream, const graft_stream *other,
                              uint64_t ticket);

/* Follows each wait for the stream, and comes before graft_failures_take. Finds the failures of
 * what has finished, and names the device in the wait's own `status`. */
graft_status graft_stream_end_wait(graft_stream *stream, graft_status status, bool may_block);

#endif
