#include "runtime/memory/free_list.h"

#include "tests/runtime/support/fixture.h"

enum { NODE_COUNT = 200 };

/* Returns how many searches found something. */
static int compare_with_brute_force(int lowest_level, int level_count) {
  graft_free_list list = {0};
  graft_free_node nodes[NODE_COUNT];
  bool is_listed[NODE_COUNT] = {0};
  int found_count = 0;
  for (int sublevel = 0; sublevel < 5000; sublevel++) {
    uint64_t base = UINT64_C(1) << ((uint64_t)lowest_level + fixture_below((uint64_t)level_count));
    uint64_t size_bytes = base + fixture_below(fixture_one_in(2) ? base : base / 16);

    uint64_t best_bytes = 0;
    for (size_t i = 0; i < NODE_COUNT; i++)
      if (is_listed[i] && nodes[i].size_bytes >= size_bytes &&
          (!best_bytes || nodes[i].size_bytes < best_bytes))
        best_bytes = nodes[i].size_bytes;
    graft_free_node *found = graft_free_list_find(&list, size_bytes);
    GRAFT_EXPECT(!found == !best_bytes);
    if (found) {
      found_count++;
      GRAFT_EXPECT(is_listed[found - nodes] && found->size_bytes >= size_bytes);
      /* Only a crowded bin may cost a search the very best fit. */
      size_t crowd = 0;
      for (size_t i = 0; i < NODE_COUNT; i++)
        crowd += is_listed[i] && nodes[i].size_bytes > best_bytes - best_bytes / 16 &&
                 nodes[i].size_bytes - best_bytes / 16 <= best_bytes;
      GRAFT_EXPECT(found->size_bytes == best_bytes || crowd > 16);
    }

    size_t i = fixture_below(NODE_COUNT);
    if (is_listed[i]) {
      graft_free_list_remove(&list, &nodes[i]);
    } else {
      nodes[i].size_bytes = size_bytes;
      graft_free_list_add(&list, &nodes[i]);
    }
    is_listed[i] = !is_listed[i];
  }
  return found_count;
}

static void finds_the_best_fit(void) {
  fixture_seed(1);
  GRAFT_EXPECT(compare_with_brute_force(4, 60));
  GRAFT_EXPECT(compare_with_brute_force(4, 2));
  GRAFT_EXPECT(compare_with_brute_force(20, 1));
}

static void finds_the_only_fit_at_the_end_of_a_crowded_bin(void) {
  graft_free_list list = {0};
  graft_free_node nodes[NODE_COUNT];
  for (size_t i = 0; i < NODE_COUNT; i++) {
    nodes[i].size_bytes = MIB + !i;
    graft_free_list_add(&list, &nodes[i]);
  }
  GRAFT_EXPECT(graft_free_list_find(&list, MIB + 1) == &nodes[0]);
}

int main(void) {
  GRAFT_RUN(finds_the_best_fit);
  GRAFT_RUN(finds_the_only_fit_at_the_end_of_a_crowded_bin);
}
