#include "runtime/collectives/header.h"

#include <inttypes.h>

#include "runtime/collectives/validate.h"

#define MISMATCH(...) graft_status_make(GRAFT_CODE_FAILED, __VA_ARGS__)

static uint64_t scramble(uint64_t bits) {
  bits = (bits ^ bits >> 32) * UINT64_C(0x9E3779B97F4A7C15);
  return bits ^ bits >> 29;
}

static uint64_t digest(int32_t sender, int32_t receiver, uint64_t size_bytes) {
  const uint64_t route = scramble((uint64_t)sender << 32 | (uint32_t)receiver);
  return scramble(scramble(route + size_bytes));
}

static uint64_t share_bytes(const graft_view *views, size_t count, int32_t rank, int32_t size) {
  return (uint64_t)graft_views_share(views, count, rank, size) * views->tensor.element_size_bytes;
}

static uint64_t digest_shares(const graft_collective *c, int32_t own, int32_t size) {
  uint64_t sum = 0;
  for (int32_t rank = 0; rank < size; rank++) {
    const uint64_t sent_bytes = share_bytes(c->inputs, c->input_count, rank, size);
    if (c->pattern == GRAFT_REDUCE_SCATTER) {
      sum += digest(0, rank, sent_bytes);
    } else {
      sum += digest(own, rank, sent_bytes);
      sum -= digest(rank, own, share_bytes(c->outputs, c->output_count, rank, size));
    }
  }
  return sum;
}

graft_header graft_header_of(const graft_group *group, const graft_request *request) {
  const graft_collective *c = &request->collective;
  graft_header header = {
      .pattern = c->pattern == GRAFT_RECEIVE ? GRAFT_SEND : (int32_t)c->pattern,
      .root = c->pattern == GRAFT_BROADCAST ? c->peer : 0,
      .tag = c->tag,
      .origin = request->origin,
      .is_early = request->is_early,
      .is_late = request->is_late,
  };
  const graft_view *views = c->input_count ? c->inputs : c->outputs;
  const size_t count = c->input_count ? c->input_count : c->output_count;
  for (size_t i = 0; i < count && c->pattern != GRAFT_ALL_TO_ALL; i++)
    header.size_bytes += graft_view_size_bytes(&views[i]);
  if (c->pattern == GRAFT_REDUCE_SCATTER || c->pattern == GRAFT_ALL_TO_ALL)
    header.shares = digest_shares(c, group->ranks.rank, group->ranks.size);
  if (graft_pattern_reduces(c->pattern)) {
    header.dtype = views->tensor.dtype;
    header.reduction = c->reduction;
    header.is_average = c->is_average;
  }
  return header;
}

static const char *describe(int32_t pattern) {
  switch (pattern) {
    case GRAFT_ALL_REDUCE: return "all_reduce or reduce";
    case GRAFT_REDUCE_SCATTER: return "reduce_scatter";
    case GRAFT_ALL_GATHER: return "all_gather";
    case GRAFT_BROADCAST: return "broadcast";
    case GRAFT_ALL_TO_ALL: return "all_to_all, gather, scatter or an uneven all_gather";
    default: return "barrier";
  }
}

/* A rank that starts a collective while an earlier callback has yet to run may be ahead of that
 * callback's collective, which another rank has started already. */
static graft_status compare_order(const graft_header *first, const graft_header *other,
                                  int32_t rank) {
  const bool may_be_swapped =
      first->origin != other->origin && (first->is_early || other->is_early);
  if (!may_be_swapped && first->is_late == other->is_late) return NULL;
  return MISMATCH(
      "ranks 0 and %d differ on the order of collectives, since a future's callback races with "
      "other calls on this group; wait for that future first, or give the callback a group of its "
      "own",
      rank);
}

static graft_status compare_calls(const graft_header *first, const graft_header *other,
                                  int32_t rank) {
  if (first->pattern != other->pattern)
    return MISMATCH("rank 0 has called %s, and rank %d %s", describe(first->pattern), rank,
                    describe(other->pattern));
  if (first->dtype != other->dtype) return MISMATCH("ranks 0 and %d give different dtypes", rank);
  if (first->size_bytes != other->size_bytes)
    return MISMATCH("the sizes differ: rank 0 gives %" PRIu64 " bytes, and rank %d gives %" PRIu64,
                    first->size_bytes, rank, other->size_bytes);
  if (first->pattern == GRAFT_REDUCE_SCATTER && first->shares != other->shares)
    return MISMATCH("the sizes differ: ranks 0 and %d divide their inputs differently", rank);
  if (first->reduction != other->reduction || first->is_average != other->is_average)
    return MISMATCH("ranks 0 and %d ask for different reductions", rank);
  if (first->root != other->root)
    return MISMATCH("the source is rank %d for rank 0, and rank %d for rank %d", first->root,
                    other->root, rank);
  return NULL;
}

graft_status graft_headers_compare(const graft_header *headers, int32_t count) {
  uint64_t balance = headers[0].shares;
  for (int32_t rank = 1; rank < count; rank++) {
    GRAFT_TRY(compare_order(&headers[0], &headers[rank], rank));
    GRAFT_TRY(compare_calls(&headers[0], &headers[rank], rank));
    balance += headers[rank].shares;
  }
  if (headers[0].pattern != GRAFT_ALL_TO_ALL || !balance) return NULL;
  return MISMATCH("the sizes differ: some rank is sent more or less than it expects");
}

graft_status graft_header_match(const graft_header *sent, const graft_header *expected,
                                int32_t sender) {
  if (sent->tag != expected->tag)
    return MISMATCH("rank %d has sent the tag %d, which cannot be told from %d; use smaller tags",
                    sender, sent->tag, expected->tag);
  if (sent->size_bytes == expected->size_bytes) return NULL;
  return MISMATCH("the sizes differ: rank %d has sent %" PRIu64
                  " bytes, and this tensor has %" PRIu64,
                  sender, sent->size_bytes, expected->size_bytes);
}
