/* What the files that verify nodes share. */
#ifndef GRAFT_IR_VERIFY_H
#define GRAFT_IR_VERIFY_H

#include "compiler/ir/program.h"

#define REQUIRE(condition, fault) \
  if (!(condition)) return (fault)

static inline bool graft_primitive_combines(graft_primitive combiner, graft_dtype dtype) {
  return (combiner == GRAFT_PRIMITIVE_add || combiner == GRAFT_PRIMITIVE_mul ||
          combiner == GRAFT_PRIMITIVE_max || combiner == GRAFT_PRIMITIVE_min) &&
         graft_primitive_result(combiner, dtype);
}

static inline bool graft_node_is_along_one_dimension(const graft_node *node) {
  return __builtin_popcount(node->mask) == 1 && !(node->mask >> node->shape.rank);
}

#endif
