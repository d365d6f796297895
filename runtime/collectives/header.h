/* The description of a request that ranks exchange first, so that mismatched calls raise an error
 * instead of hanging or giving garbage. */
#ifndef GRAFT_GROUP_HEADER_H
#define GRAFT_GROUP_HEADER_H

#include "runtime/collectives/state.h"

/* It has no padding, and its size keeps a payload behind it aligned. */
typedef struct graft_header {
  uint64_t size_bytes; /* Must be equal on all ranks. 0 in an ALL_TO_ALL. */

  /* A digest of the sizes by rank. Those of a REDUCE_SCATTER are equal on all ranks. Those of an
   * ALL_TO_ALL add what is sent and subtract what is received, and so sum to 0. */
  uint64_t shares;

  int32_t pattern; /* SEND for both ends of a message. */
  int32_t root, tag;
  int32_t dtype, reduction, is_average; /* 0 unless it reduces: other data is only bytes. */
  uint32_t origin, is_early, is_late;   /* The request's. */

  /* For the transport: the size of the data, and if that does not follow the header, its tag. */
  int32_t payload_tag;
  uint64_t payload_bytes;
} graft_header;

_Static_assert(sizeof(graft_header) == 64, "no padding");

graft_header graft_header_of(const graft_group *group, const graft_request *request);

/* `headers` has one for each rank, in rank order. Every rank gets the same result. */
graft_status graft_headers_compare(const graft_header *headers, int32_t count);

/* For the receiver of a message. */
graft_status graft_header_match(const graft_header *sent, const graft_header *expected,
                                int32_t sender);

#endif
