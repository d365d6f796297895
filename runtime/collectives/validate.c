#include "runtime/collectives/validate.h"

#include <inttypes.h>

#define INVALID(...) graft_status_make(GRAFT_CODE_INVALID, __VA_ARGS__)

int64_t graft_views_element_count(const graft_view *views, size_t count) {
  int64_t total = 0;
  for (size_t i = 0; i < count; i++) total += views[i].tensor.element_count;
  return total;
}

int64_t graft_views_share(const graft_view *views, size_t count, int32_t rank, int32_t size) {
  return count == 1 ? views->tensor.element_count / size : views[rank].tensor.element_count;
}

bool graft_views_are_even(const graft_view *views, size_t count) {
  for (size_t i = 1; i < count; i++)
    if (views[i].tensor.element_count != views[0].tensor.element_count) return false;
  return true;
}

static graft_status check_by_rank(const graft_view *views, size_t count, int32_t size,
                                  const char *side) {
  if (count != 1 && count != (size_t)size)
    return INVALID("it has %zu %ss, and the group has %d ranks", count, side, size);
  if (count == 1 && views->tensor.element_count % size)
    return INVALID("its %s has %" PRId64 " elements, which %d ranks cannot share evenly", side,
                   views->tensor.element_count, size);
  return NULL;
}

static graft_status check_share(int64_t share, int64_t needed) {
  if (share == needed) return NULL;
  return INVALID("this rank's part has %" PRId64 " elements in the input, and %" PRId64
                 " in the output",
                 share, needed);
}

static graft_status check_sizes(const graft_collective *c, int32_t rank, int32_t size) {
  const bool divides_inputs = c->pattern == GRAFT_REDUCE_SCATTER || c->pattern == GRAFT_ALL_TO_ALL;
  const bool divides_outputs = c->pattern == GRAFT_ALL_GATHER || c->pattern == GRAFT_ALL_TO_ALL;
  if (!divides_inputs && !divides_outputs) return NULL;
  if (divides_inputs) GRAFT_TRY(check_by_rank(c->inputs, c->input_count, size, "input"));
  if (divides_outputs) GRAFT_TRY(check_by_rank(c->outputs, c->output_count, size, "output"));
  return check_share(divides_inputs ? graft_views_share(c->inputs, c->input_count, rank, size)
                                    : graft_views_element_count(c->inputs, c->input_count),
                     divides_outputs ? graft_views_share(c->outputs, c->output_count, rank, size)
                                     : graft_views_element_count(c->outputs, c->output_count));
}

static graft_status check_reduction(const graft_collective *c, graft_dtype dtype) {
  const bool is_complex = dtype >= GRAFT_DTYPE_COMPLEX32 && dtype <= GRAFT_DTYPE_COMPLEX128;
  const bool is_integral = dtype >= GRAFT_DTYPE_BOOL && dtype <= GRAFT_DTYPE_INT64;
  const bool compares = graft_reduction_compares(c->reduction);
  if (dtype == GRAFT_DTYPE_UNKNOWN) return INVALID("this dtype can be moved, but not reduced");
  if (is_complex && c->reduction != GRAFT_REDUCTION_SUM)
    return INVALID("complex numbers can only be summed or averaged");
  if (!is_integral && c->reduction >= GRAFT_REDUCTION_AND)
    return INVALID("a bitwise reduction needs integers or bools");
  if (is_integral && c->factor != 1) return INVALID("a pre-multiplied sum needs floating point");
  if (dtype == GRAFT_DTYPE_BOOL && c->is_average) return INVALID("bools cannot be averaged");
  if (dtype == GRAFT_DTYPE_UINT64 && (compares || c->is_average))
    return INVALID("uint64 has no MIN, MAX or AVG; use int64");
  return NULL;
}

static graft_status check_peer(const graft_group *group, const graft_collective *c) {
  const bool is_message = graft_pattern_is_message(c->pattern);
  if (is_message && c->tag < 0) return INVALID("the tag %d is negative", c->tag);
  if (c->pattern == GRAFT_RECEIVE && c->peer == GRAFT_ANY_PEER) {
    if (c->tag || !c->stream || !group->ops.broadcast) return NULL;
    return INVALID(
        "the device's own collectives carry messages of tag 0, and have to know the sender; "
        "name it, or give both ends another tag");
  }
  if (c->peer < 0 || c->peer >= group->ranks.size)
    return INVALID("there is no rank %d in a group of %d", c->peer, group->ranks.size);
  return NULL;
}

graft_status graft_collective_check(const graft_group *group, const graft_collective *c) {
  GRAFT_TRY(check_peer(group, c));
  if (c->pattern == GRAFT_BARRIER) return NULL;
  if (!c->input_count && !c->output_count) return INVALID("it has no tensor");
  const graft_view *first = c->input_count ? c->inputs : c->outputs;
  for (size_t i = 0; i < c->input_count + c->output_count; i++) {
    const graft_view *view = i < c->input_count ? &c->inputs[i] : &c->outputs[i - c->input_count];
    if (view->tensor.dtype != first->tensor.dtype || view->foreign_dtype != first->foreign_dtype)
      return INVALID("its tensors must have one dtype");
    if (i >= c->input_count && view->tensor.element_count && graft_view_repeats(view))
      return INVALID("it would write to an expanded tensor; clone that first");
  }
  GRAFT_TRY(check_sizes(c, group->ranks.rank, group->ranks.size));
  return graft_pattern_reduces(c->pattern) ? check_reduction(c, first->tensor.dtype) : NULL;
}
