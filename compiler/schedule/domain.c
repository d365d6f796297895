#include "compiler/schedule/domain.h"

#include <stdlib.h>

typedef struct collector {
  const graft_partition *partition;
  const graft_region *region;
  int32_t *seen_in;
  graft_domain *domain;
} collector;

static bool add_access(graft_domain *domain, const graft_node *node, const graft_shape *shape,
                       graft_place place) {
  if (domain->access_count == GRAFT_MAX_ACCESSES) return false;
  for (int32_t d = 0; d < GRAFT_MAX_RANK; d++)
    if (d >= shape->rank || shape->sizes[d] == 1) place.layout.strides[d] = 0;
  domain->accesses[domain->access_count++] = (graft_strided_access){node, place};
  return true;
}

static bool collect(const collector *from, const graft_node *node);

static bool collect_operands(const collector *from, const graft_node *node) {
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
    if (!collect(from, node->operands[i])) return false;
  return true;
}

static bool collect(const collector *from, const graft_node *node) {
  if (from->seen_in[node->id] == from->region->number + 1) return true;
  from->seen_in[node->id] = from->region->number + 1;
  graft_place place = {-1, node->layout};
  if (node->primitive == GRAFT_PRIMITIVE_iota ||
      graft_partition_locate(from->partition, from->region, node, &place))
    return add_access(from->domain, node, &node->shape, place);
  return collect_operands(from, node);
}

/* Whether the loop for `dim` should enclose that for `other`. Reduced dimensions go innermost.
 * Otherwise the first memory access with different strides for the two decides. */
static bool belongs_outside(const graft_domain *domain, const graft_region *region, int32_t dim,
                            int32_t other) {
  const graft_dims mask = region->mask;
  if ((mask >> dim & 1) != (mask >> other & 1)) return mask >> other & 1;
  if (region->stores[0].is_ordered && mask >> dim & 1) return false;
  for (int32_t i = 0; i < domain->access_count; i++) {
    const graft_strided_access *access = &domain->accesses[i];
    int64_t a = llabs(access->place.layout.strides[dim]),
            b = llabs(access->place.layout.strides[other]);
    if (access->place.buffer_index >= 0 && a && b && a != b) return a > b;
  }
  return false;
}

static int32_t order_dims(const graft_domain *domain, const graft_region *region,
                          int32_t *out_order) {
  int32_t count = 0;
  for (int32_t dim = 0; dim < region->shape.rank; dim++) {
    if (region->shape.sizes[dim] == 1) continue;
    int32_t at = count++;
    for (; at && belongs_outside(domain, region, dim, out_order[at - 1]); at--)
      out_order[at] = out_order[at - 1];
    out_order[at] = dim;
  }
  return count;
}

static bool can_merge(const graft_domain *domain, int32_t outer, int32_t inner,
                      int64_t inner_size) {
  for (int32_t i = 0; i < domain->access_count; i++) {
    const int64_t *strides = domain->accesses[i].place.layout.strides;
    if (strides[outer] != strides[inner] * inner_size) return false;
  }
  return true;
}

static void make_loops(graft_domain *domain, const graft_region *region) {
  int32_t order[GRAFT_MAX_RANK], innermost[GRAFT_MAX_RANK] = {0},
                                 count = order_dims(domain, region, order);
  graft_shape *loops = &domain->loops;
  for (int32_t i = 0; i < count; i++) {
    int64_t size = region->shape.sizes[order[i]];
    bool is_along_row = region->mask >> order[i] & 1;
    if (!i || is_along_row != (region->mask >> order[i - 1] & 1) ||
        !can_merge(domain, order[i - 1], order[i], size))
      loops->sizes[loops->rank++] = 1;
    loops->sizes[loops->rank - 1] *= size;
    innermost[loops->rank - 1] = order[i];
    if (is_along_row) {
      domain->row_length *= size;
    } else {
      domain->row_count *= size;
      domain->outer_rank = loops->rank;
    }
  }
  for (int32_t i = 0; i < domain->access_count; i++) {
    graft_strided_access *access = &domain->accesses[i];
    const graft_layout by_dim = access->place.layout;
    for (int32_t d = 0; d < loops->rank; d++)
      access->place.layout.strides[d] = by_dim.strides[innermost[d]];
  }
}

static bool is_wide(const graft_domain *domain) {
  const double limit = INT32_MAX / 2; /* Loops count a little past their ends. */
  bool found = (double)domain->row_count > limit || (double)domain->row_length > limit;
  for (int32_t i = 0; i < domain->access_count; i++) {
    const graft_strided_access *access = &domain->accesses[i];
    double reach = 0;
    for (int32_t d = 0; d < domain->loops.rank; d++)
      reach += (double)domain->loops.sizes[d] * (double)llabs(access->place.layout.strides[d]);
    found |= reach > limit;
  }
  return found;
}

bool graft_domain_make(const graft_partition *partition, const graft_region *region,
                       int32_t *seen_in, graft_domain *out_domain) {
  out_domain->loops.rank = out_domain->outer_rank = out_domain->access_count = 0;
  out_domain->row_count = out_domain->row_length = 1;
  const graft_kernel_store *end = region->stores + region->store_count;
  for (const graft_kernel_store *store = region->stores; store < end; store++)
    add_access(out_domain, store->value, store->scatters ? &(graft_shape){0} : &store->value->shape,
               store->place);
  const collector from = {partition, region, seen_in, out_domain};
  for (const graft_kernel_store *store = region->stores; store < end; store++)
    if (store->scatters ? !collect_operands(&from, store->value) : !collect(&from, store->value))
      return false;
  make_loops(out_domain, region);
  out_domain->is_wide = is_wide(out_domain);
  return true;
}

int32_t graft_domain_count_contiguous(const graft_domain *domain, int32_t other, int32_t loop) {
  int32_t count = 0;
  for (int32_t i = 0; i < domain->access_count; i++) {
    const graft_strided_access *access = &domain->accesses[i];
    const int64_t *strides = access->place.layout.strides;
    count += !graft_strided_access_is_iota(access) && strides[other] && strides[loop] == 1;
  }
  return count;
}

void graft_domain_move_loop(graft_domain *domain, int32_t from, int32_t to) {
  for (int32_t list = -1; list < domain->access_count; list++) {
    int64_t *numbers = list < 0 ? domain->loops.sizes : domain->accesses[list].place.layout.strides;
    int64_t moved = numbers[from];
    for (int32_t at = from, direction = to > from ? 1 : -1; at != to; at += direction)
      numbers[at] = numbers[at + direction];
    numbers[to] = moved;
  }
}

bool graft_domain_add_loop(graft_domain *domain, bool is_along_row) {
  int32_t added = domain->loops.rank;
  if (added == GRAFT_MAX_RANK) return false;
  domain->loops.sizes[domain->loops.rank++] = 1;
  for (int32_t i = 0; i < domain->access_count; i++)
    domain->accesses[i].place.layout.strides[added] = 1;
  graft_domain_move_loop(domain, added, is_along_row ? domain->outer_rank : 0);
  domain->outer_rank += !is_along_row;
  return true;
}
