/* The layout of a group, for the files of this folder. */
#ifndef GRAFT_GROUP_STATE_H
#define GRAFT_GROUP_STATE_H

#include <sys/types.h>

#include "runtime/collectives/batch.h"
#include "runtime/collectives/group.h"
#include "runtime/device/failures.h"
#include "runtime/device/state.h"

/* A view of the group's store that prefixes every key, like c10d's PrefixStore. */
typedef struct graft_prefix_store {
  graft_store store;
  graft_group *group;
  char prefix[48];
} graft_prefix_store;

/* A route to other ranks that has a stream, and perhaps a communicator of the plugin. There is one
 * for collectives, one for each peer and direction, and one for the messages that only the
 * transport can match: those with a tag, from any peer, or to the rank itself. */
typedef struct graft_channel {
  int32_t shared;       /* The id of its stream on any device. 0 before the first use. */
  graft_device *device; /* Of the communicator. */
  int32_t reserved;     /* The id of its stream there, or 0 if that can be shared. */
  bool has_connected;   /* Also set if `connect` declined. */
  atomic_bool has_communicator;
  atomic_bool declines_headers; /* See comparison.h. */
  void *communicator;
  graft_prefix_store store;
} graft_channel;

enum { GRAFT_COLLECTIVE_CHANNEL, GRAFT_TAGGED_CHANNEL, GRAFT_FIRST_PEER_CHANNEL };

/* Requests that must run one at a time, in order. A group has one queue for its collectives, and
 * one for each peer, direction and tag of messages. A queue exists only while it has work. */
typedef struct graft_request_queue {
  struct graft_request_queue *next;
  graft_pattern pattern; /* SEND, RECEIVE, or BARRIER for the collectives. */
  int32_t peer, tag;
  graft_request *first, *last;
  bool is_running;
} graft_request_queue;

struct graft_request {
  graft_collective collective;
  graft_request *next;
  const graft_group *group; /* Never dereferenced: the group may be gone. */
  graft_channel *channel;
  graft_stream *stream; /* The channel's, on the device of the views. */
  graft_event *start, *end;
  graft_failure_watch input_failures;
  uint64_t *clock; /* The stream checker's, from when it was submitted. */
  int32_t sender;
  size_t held_inputs, held_outputs; /* The views whose buffers it holds. */
  /* `is_counted`: it is in its device's graft_backlog. `was_declined`: by the plugin. */
  bool is_counted, was_declined;
  bool has_begun, is_compared;

  /* `position` is where the request stands in program order, and `turn` orders it in its queue. The
   * turn is later only if the group could not hold the position open (see group.h). */
  uint64_t position, turn;
  uint32_t origin; /* Of the callback that started it, or 0. */
  bool is_early;   /* It began while something with an earlier position had yet to run. */
  bool is_late;    /* It began after a collective with a later position. */

  pthread_mutex_t mutex;
  pthread_cond_t issued;
  bool is_issued;
  graft_status failure;
  graft_arena arena;
};

struct graft_group {
  graft_backend *backend;
  graft_meeting ranks;
  const graft_transport *transport;
  void *context;
  graft_collective_ops ops; /* All zero without step 5. */
  pid_t process;
  graft_channel *channels;
  atomic_uint large_messages; /* Sent over the transport. */
  atomic_uint_fast64_t monitored_barriers;
  _Atomic(graft_op *) verb_ops[GRAFT_VERB_BARRIER + 1]; /* Each is found at its first use. */

  pthread_mutex_t communicators_mutex; /* Keeps aborting apart from connecting and disconnecting. */
  bool has_aborted_communicators;

  pthread_mutex_t mutex; /* Guards the rest, and the channels. */
  pthread_cond_t has_work, has_changed;
  graft_status failure;
  graft_request_queue *queues;
  struct graft_local_message *mailbox; /* See mailbox.h. */
  struct graft_worker_task *holds;     /* The threads that are in the callbacks of collectives. */
  uint64_t latest_position;            /* Among the collectives that have begun. */
  size_t waiting_queues, idle_threads, thread_count;
  pthread_t *threads;
  bool is_closing, threads_must_end;

  /* See watchdog.h. */
  struct graft_watch *watches;
  pthread_cond_t has_watch;
  int64_t next_look_ms;
  bool has_watchdog;
  pthread_t watchdog;
};

static inline size_t graft_group_channel_count(const graft_group *group) {
  return GRAFT_FIRST_PEER_CHANNEL + 2 * (size_t)group->ranks.size;
}

static inline bool graft_pattern_is_message(graft_pattern pattern) {
  return pattern == GRAFT_SEND || pattern == GRAFT_RECEIVE;
}

static inline bool graft_pattern_reduces(graft_pattern pattern) {
  return pattern == GRAFT_ALL_REDUCE || pattern == GRAFT_REDUCE_SCATTER;
}

static inline bool graft_reduction_compares(graft_reduction reduction) {
  return reduction == GRAFT_REDUCTION_MIN || reduction == GRAFT_REDUCTION_MAX;
}

/* A copy of the reason why the group is broken, or NULL. */
graft_status graft_group_failure(graft_group *group);

/* The requests on one device that synchronizing that device has to wait for. See request.c. */
typedef struct graft_backlog {
  size_t unissued_requests;
  graft_status unseen_failure;
  const graft_group *unseen_in; /* NULL if several groups have failed. Only to compare. */
} graft_backlog;

struct graft_collectives {
  struct graft_added_collectives *added; /* The newest first. Under the kernel table's lock. */
  graft_status (*_Atomic joined)(const graft_meeting *job); /* The last to succeed. */
  graft_backlog backlogs[GRAFT_MAX_DEVICES];
};

#endif
