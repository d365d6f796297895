#include "compiler/ir/listing.h"

#include <string.h>

#define HALVES (GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT16) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16))
#define BIT(primitive) ((graft_primitive_set)1 << (primitive))

_Static_assert(GRAFT_PRIMITIVE_convert < 62, "the high-level ops fit in a set, beside a flag");

graft_primitive graft_primitive_find(const char *name) {
  graft_primitive primitive = 0;
  while (primitive < GRAFT_PRIMITIVE_COUNT && strcmp(graft_primitive_name(primitive), name) != 0)
    primitive++;
  return primitive;
}

static void read_default(const graft_target *target, graft_listing *out_listing) {
  for (graft_primitive primitive = 0; primitive < GRAFT_PRIMITIVE_COUNT; primitive++)
    if (!graft_primitive_is_high_level(primitive)) out_listing->dtypes[primitive] = UINT64_MAX;
  /* A graph compiler would take seconds over a sorting network, and has a sort of its own. */
  out_listing->dtypes[GRAFT_PRIMITIVE_argsort] = ~HALVES;
  out_listing->matmul_dtypes = target->matmul_dtypes;
}

void graft_listing_read(const graft_target *target, graft_listing *out_listing) {
  *out_listing = (graft_listing){0};
  if (!target->primitives) read_default(target, out_listing);
  for (const graft_listed_primitive *row = target->primitives; row && row->name; row++) {
    const graft_primitive primitive = graft_primitive_find(row->name);
    if (primitive < GRAFT_PRIMITIVE_COUNT) out_listing->dtypes[primitive] |= row->dtypes;
    if (strcmp(row->name, "matmul") != 0) continue;
    out_listing->matmul_dtypes |= row->dtypes & ~HALVES;
    out_listing->narrow_matmul_dtypes |= row->dtypes & HALVES;
  }
}

void graft_listing_drop_indices(graft_listing *listing) {
  static const graft_primitive with_indices[] = {GRAFT_PRIMITIVE_iota, GRAFT_PRIMITIVE_gather,
                                                 GRAFT_PRIMITIVE_scatter, GRAFT_PRIMITIVE_argsort};
  for (size_t i = 0; i < sizeof with_indices / sizeof *with_indices; i++)
    listing->dtypes[with_indices[i]] = 0;
}

bool graft_capabilities_list(const graft_capabilities *capabilities, graft_primitive primitive,
                             graft_dtype dtype) {
  if (graft_primitive_is_high_level(primitive)) {
    if (capabilities->withdrawn_ops & BIT(primitive)) return false;
    if (capabilities->lacks_int64 && (dtype == GRAFT_DTYPE_INT64 || dtype == GRAFT_DTYPE_UINT64)) {
      /* A later pass sorts pairs of int32 by two argsorts. It can narrow no other op. */
      const bool sorts = primitive == GRAFT_PRIMITIVE_argsort ||
                         primitive == GRAFT_PRIMITIVE_sort || primitive == GRAFT_PRIMITIVE_topk;
      dtype = GRAFT_DTYPE_INT32;
      if (!sorts || !graft_capabilities_list(capabilities, GRAFT_PRIMITIVE_argsort, dtype))
        return false;
    }
  }
  return capabilities->listing && capabilities->listing->dtypes[primitive] & GRAFT_DTYPE_BIT(dtype);
}

graft_primitive_set graft_program_whole_ops(graft_program *program) {
  const bool *is_used = program->capabilities.translates ? graft_program_find_used(program) : NULL;
  graft_primitive_set found = 0;
  for (const graft_node *node = program->first; is_used && node; node = node->next) {
    const bool is_narrow_product = node->implementation == GRAFT_IMPLEMENTATION_MATMUL &&
                                   GRAFT_DTYPE_BIT(node->operands[0]->dtype) & HALVES;
    if (is_used[node->id] &&
        (is_narrow_product || node->implementation == GRAFT_IMPLEMENTATION_INSTRUCTION))
      found |= BIT(node->primitive);
  }
  return found;
}

void graft_capabilities_withdraw(graft_capabilities *capabilities, graft_primitive_set whole_ops) {
  capabilities->withdrawn_ops |= whole_ops;
  if (whole_ops & BIT(GRAFT_PRIMITIVE_dot)) capabilities->narrow_matmul_dtypes = 0;
}
