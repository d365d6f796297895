/* What is legal in a program. Later stages take all of it for granted. */
#include "compiler/ir/verify.h"

#include "compiler/ir/high_level.h"
#include "compiler/ir/loop.h"

static const char *verify_covers(const graft_shape *shape, const graft_node *const *operands,
                                 int32_t count) {
  graft_shape broadcast = graft_shape_reduced(shape, ~0U);
  for (int32_t i = 0; i < count; i++)
    REQUIRE(graft_shape_broadcast(&broadcast, &operands[i]->shape),
            "the operands do not broadcast");
  REQUIRE(graft_shape_equal(&broadcast, shape), "its shape is not that of its operands");
  return NULL;
}

static bool is_convertible(graft_dtype from, graft_dtype to) {
  graft_family a = graft_dtype_family(from), b = graft_dtype_family(to);
  if (a == GRAFT_FAMILY_OPAQUE) return to == GRAFT_DTYPE_FLOAT32;
  if (b == GRAFT_FAMILY_OPAQUE) return a == GRAFT_FAMILY_REAL;
  if (a == GRAFT_FAMILY_COMPLEX || b == GRAFT_FAMILY_COMPLEX) return a == b;
  if (a == GRAFT_FAMILY_HALF) return to == GRAFT_DTYPE_FLOAT32;
  return b != GRAFT_FAMILY_HALF || from == GRAFT_DTYPE_FLOAT32;
}

static bool is_part_of(graft_dtype part, graft_dtype whole) {
  return graft_dtype_is_complex(whole) && graft_dtype_real(whole) == part;
}

static bool has_elementwise_dtypes(const graft_node *node) {
  const graft_node *const *in = node->operands;
  int32_t count = node->operand_count;
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_convert: return count == 1 && is_convertible(in[0]->dtype, node->dtype);
    case GRAFT_PRIMITIVE_materialize: return count == 1 && in[0]->dtype == node->dtype;
    case GRAFT_PRIMITIVE_select:
      return count == 3 && in[0]->dtype == GRAFT_DTYPE_BOOL && in[1]->dtype == node->dtype &&
             in[2]->dtype == node->dtype;
    case GRAFT_PRIMITIVE_check:
      return count == 2 && in[0]->dtype == node->dtype && in[1]->dtype == GRAFT_DTYPE_BOOL;
    case GRAFT_PRIMITIVE_random:
      return count == 1 && in[0]->dtype == GRAFT_DTYPE_INT64 && node->dtype == GRAFT_DTYPE_UINT64;
    case GRAFT_PRIMITIVE_real:
    case GRAFT_PRIMITIVE_imag: return count == 1 && is_part_of(node->dtype, in[0]->dtype);
    case GRAFT_PRIMITIVE_complex:
      return count == 2 && is_part_of(in[0]->dtype, node->dtype) && in[1]->dtype == in[0]->dtype;
    default:
      return count == graft_primitive_arity(node->primitive) &&
             in[count - 1]->dtype == in[0]->dtype &&
             node->dtype == graft_primitive_result(node->primitive, in[0]->dtype);
  }
}

static const char *verify_view(const graft_node *node) {
  int64_t lowest = node->layout.offset, highest = lowest;
  for (int32_t d = 0; d < node->shape.rank; d++) {
    int64_t reach = (node->shape.sizes[d] - 1) * node->layout.strides[d];
    if (reach < 0)
      lowest += reach;
    else
      highest += reach;
  }
  const graft_node *whole = node->operands[0];
  REQUIRE(graft_dtype_real(whole->dtype) == graft_dtype_real(node->dtype),
          "its dtype is not its operand's");
  const int64_t count =
      graft_dtype_recount(graft_shape_count(&whole->shape), whole->dtype, node->dtype);
  bool is_inside = lowest >= 0 && highest < count;
  REQUIRE(is_inside || !graft_shape_count(&node->shape), "a view reaches outside its operand");
  return NULL;
}

/* Of a reduction or a scatter. Complex numbers can only be added. */
static bool combines_by_parts(const graft_node *node) {
  return graft_primitive_combines(node->combiner, node->dtype) &&
         (node->combiner == GRAFT_PRIMITIVE_add || !graft_dtype_is_complex(node->dtype));
}

static const char *verify_reduce(const graft_node *node) {
  graft_shape reduced = graft_shape_reduced(&node->operands[0]->shape, node->mask);
  REQUIRE(node->mask && !(node->mask >> reduced.rank) && graft_shape_equal(&reduced, &node->shape),
          "a reduction has the wrong dimensions");
  REQUIRE(graft_shape_count(&node->operands[0]->shape), "a reduction has no elements");
  REQUIRE(combines_by_parts(node), "it cannot reduce that way");
  return NULL;
}

static const char *verify_result(const graft_node *node) {
  const graft_node *op = node->operands[0];
  REQUIRE(node->result_index >= 1 && node->result_index < op->result_count,
          "its op has no such result");
  REQUIRE(graft_shape_count(&node->shape), "a result has no elements");
  return NULL;
}

static const char *verify_concatenate(const graft_node *node) {
  REQUIRE(graft_node_is_along_one_dimension(node), "it must be along one dimension");
  graft_shape across = graft_shape_reduced(&node->shape, node->mask);
  int64_t length = node->shape.sizes[__builtin_ctz(node->mask)];
  for (int32_t i = 0; i < node->operand_count; i++) {
    const graft_node *part = node->operands[i];
    graft_shape its = graft_shape_reduced(&part->shape, node->mask);
    REQUIRE(part->dtype == node->dtype && graft_shape_equal(&its, &across), "the parts do not fit");
    length -= part->shape.sizes[__builtin_ctz(node->mask)];
  }
  REQUIRE(!length, "the parts do not add up");
  return NULL;
}

/* The pass `int64` makes them int32. */
static bool is_index_dtype(graft_dtype dtype, const graft_capabilities *capabilities) {
  return dtype == GRAFT_DTYPE_INT64 ||
         (dtype == GRAFT_DTYPE_INT32 && capabilities->lacks_int64 && capabilities->translates);
}

static const char *verify_indices(const graft_node *node, int32_t first,
                                  const graft_capabilities *capabilities) {
  REQUIRE(
      node->operand_count == first + node->operands[0]->shape.rank && node->operand_count > first,
      "it needs an index for each dimension");
  for (int32_t i = first; i < node->operand_count; i++)
    REQUIRE(is_index_dtype(node->operands[i]->dtype, capabilities), "an index is not an int64");
  REQUIRE(graft_shape_count(&node->operands[0]->shape), "it indexes a tensor with no elements");
  return NULL;
}

static const char *verify_gather(const graft_node *node, const graft_capabilities *capabilities) {
  REQUIRE(graft_node_is_in_memory(node->operands[0]), "its source is not in memory");
  const char *fault = verify_indices(node, 1, capabilities);
  return fault ? fault : verify_covers(&node->shape, node->operands + 1, node->operand_count - 1);
}

static const char *verify_scatter(const graft_node *node, const graft_capabilities *capabilities) {
  const char *fault = verify_indices(node, 2, capabilities);
  if (fault) return fault;
  const graft_node *updates = node->operands[1];
  REQUIRE(
      updates->dtype == node->dtype && graft_shape_equal(&node->operands[0]->shape, &node->shape),
      "its operands do not fit it");
  uint32_t size_bytes = graft_dtype_size_bytes(graft_dtype_real(node->dtype));
  bool swaps =
      size_bytes == 4 ? capabilities->has_cas32 : size_bytes == 8 && capabilities->has_cas64;
  REQUIRE(node->combiner == GRAFT_PRIMITIVE_select || (swaps && combines_by_parts(node)),
          "the device cannot accumulate that dtype");
  return verify_covers(&updates->shape, node->operands + 1, node->operand_count - 1);
}

const char *graft_node_verify(const graft_node *node, const graft_capabilities *capabilities) {
  REQUIRE(node->primitive < GRAFT_PRIMITIVE_COUNT, "there is no such primitive");
  REQUIRE(node->shape.rank >= 0 && node->shape.rank <= GRAFT_MAX_RANK &&
              graft_shape_count(&node->shape) >= 0,
          "its shape is out of range");
  REQUIRE(graft_dtype_family(node->dtype) &&
              !(capabilities->missing_dtypes & GRAFT_DTYPE_BIT(node->dtype)),
          "the device has no programs of that dtype");
  int32_t count = node->operand_count;
  for (int32_t i = 0; i < count; i++)
    REQUIRE(node->operands[i] && node->operands[i]->primitive != GRAFT_PRIMITIVE_output,
            "an operand has no value");

  if (graft_primitive_is_elementwise(node->primitive)) {
    REQUIRE(has_elementwise_dtypes(node), "a primitive does not take those dtypes");
    return verify_covers(&node->shape, node->operands, count);
  }
  const char *const wrong_count = "it has the wrong number of operands";
  if (graft_primitive_is_high_level(node->primitive)) return graft_high_level_verify(node);
  if (graft_primitive_is_of_loop(node->primitive)) return graft_loop_verify(node);
  if (node->primitive == GRAFT_PRIMITIVE_result)
    return count == 1 ? verify_result(node) : wrong_count;
  if (node->primitive == GRAFT_PRIMITIVE_view) return count == 1 ? verify_view(node) : wrong_count;
  REQUIRE(!count || node->operands[0]->dtype == node->dtype, "its dtype is not its operand's");
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_reduce: return count == 1 ? verify_reduce(node) : wrong_count;
    case GRAFT_PRIMITIVE_concatenate: return count ? verify_concatenate(node) : wrong_count;
    case GRAFT_PRIMITIVE_gather: return count ? verify_gather(node, capabilities) : wrong_count;
    case GRAFT_PRIMITIVE_scatter: return count ? verify_scatter(node, capabilities) : wrong_count;
    case GRAFT_PRIMITIVE_output:
      return count == 1 ? verify_covers(&node->shape, node->operands, 1) : wrong_count;
    case GRAFT_PRIMITIVE_iota:
      REQUIRE(is_index_dtype(node->dtype, capabilities), "an iota is an int64");
      break;
    default: break;
  }
  return count ? wrong_count : NULL;
}

const char *graft_program_verify(graft_program *program) {
  const graft_node **nodes =
      graft_program_take(program, (size_t)program->node_count, sizeof(graft_node *));
  if (!nodes) return NULL;
  int32_t count = 0;
  const graft_node *op = NULL; /* One whose next result has to come now. */
  for (const graft_node *node = program->first; node; node = node->next) {
    REQUIRE(node->id == count && count < program->node_count,
            "its nodes are not numbered in order");
    nodes[count++] = node;
    const char *fault = graft_node_verify(node, &program->capabilities);
    if (fault) return fault;
    for (int32_t i = 0; i < node->operand_count; i++)
      REQUIRE(node->operands[i]->id < node->id && nodes[node->operands[i]->id] == node->operands[i],
              "an operand is not an earlier node");
    const bool is_result = node->primitive == GRAFT_PRIMITIVE_result;
    const bool is_due =
        op && is_result && node->operands[0] == op && node->id == op->id + node->result_index;
    REQUIRE(is_due || (!op && !is_result), "an op is not followed by its results");
    if (is_due && node->result_index + 1 == op->result_count) op = NULL;
    if (node->result_count > 1) op = node;
  }
  REQUIRE(!op, "an op is not followed by its results");
  REQUIRE(count == program->node_count, "its nodes are not numbered in order");
  return NULL;
}
