/* A segment is one allocation of the plugin, and a buffer is a block of a segment. Internal. */
#ifndef GRAFT_SEGMENT_H
#define GRAFT_SEGMENT_H

#include <stdatomic.h>

#include "runtime/base/range_index.h"
#include "runtime/device/deferred.h"
#include "runtime/memory/free_list.h"
#include "runtime/memory/memory_stats.h"
#include "runtime/memory/writers.h"

typedef enum graft_buffer_state {
  GRAFT_BUFFER_FREE,
  GRAFT_BUFFER_LIVE,
  GRAFT_BUFFER_WAITING, /* Released, but not yet in a free list. */
} graft_buffer_state;

/* The first field of state that a higher layer attaches to a buffer. It is released with the
 * buffer. */
typedef struct graft_attachment {
  void (*release)(struct graft_attachment *attachment);
} graft_attachment;

struct graft_buffer {
  graft_free_node node; /* Holds its size. */
  struct graft_segment *segment;
  graft_buffer *before, *after; /* Its neighbours in the segment. */
  uint64_t offset_bytes;
  uint64_t requested_bytes;
  graft_buffer_state state;
  atomic_int holds; /* References beyond the first. */

  graft_stream **users; /* Besides the segment's own stream. */
  size_t user_count;
  graft_deferred deferred;

  struct graft_use_list *uses;     /* The stream checker's. */
  graft_attachment *_Atomic share; /* NULL unless it has been shared with a process. */
  atomic_bool is_lent;             /* To another library, whose writes no lock keeps out. */

  /* On a device with streams: the work that its contents stem from, and the streams that have
   * written to it. */
  graft_history history;
  graft_writer writer;
};

typedef struct graft_segment {
  graft_range range;
  bool has_made_up_address; /* The range is reserved and unreadable. */
  void *handle;

  /* Its blocks are reused only on this stream, whose order makes that safe with no wait. */
  graft_stream *stream;
  graft_pool pool;
  bool is_pooled;
  uint64_t idle_since; /* The cache's count of misses when it last became wholly free. */
  graft_buffer first;  /* A merge keeps the left block, so this one always exists. */

  /* For memory that the host allocated and the plugin wrapped. */
  void (*release_host_memory)(void *owner);
  void *owner;

  struct graft_segment *previous, *next;
  graft_deferred deferred;
} graft_segment;

/* Both give a segment of one free block. */
graft_status graft_segment_allocate(graft_stream *stream, uint64_t size_bytes,
                                    graft_segment **out_segment);
/* May decline. */
graft_status graft_segment_wrap(graft_stream *stream, void *address, uint64_t size_bytes,
                                graft_segment **out_segment);

/* No queued work may still be using the segment. */
void graft_segment_release(graft_segment *segment);

#endif
