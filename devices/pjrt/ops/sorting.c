/* Sorts. Some libraries sort only by a plain comparison, and XLA's total order would put -0 before
 * 0 and order NaNs by their signs. So the keys become integers, which are sorted by `<`. */
#include <inttypes.h>
#include <string.h>

#include "pjrt/arithmetic.h"
#include "pjrt/ops/ops.h"
#include "pjrt/pjrt.h"
#include "pjrt/strided.h"

static hlo_value constant_like(hlo *code, hlo_value like, uint64_t bits) {
  return hlo_constant(code, like.type, like.shape, bits);
}

static hlo_value is_negative(hlo *code, hlo_value integer) {
  return hlo_compare(code, "LT", integer, constant_like(code, integer, 0));
}

static hlo_value rank_of_float(hlo *code, hlo_value value) {
  const bool is_single = value.type == &pjrt_f32;
  const hlo_value bits = hlo_bitcast(code, value, is_single ? &pjrt_i32 : &pjrt_i64);
  const hlo_value highest = constant_like(code, bits, is_single ? INT32_MAX : INT64_MAX);
  const hlo_value infinity =
      constant_like(code, bits, is_single ? UINT64_C(0xff) << 23 : UINT64_C(0x7ff) << 52);
  const hlo_value size = hlo_binary(code, "and", bits, highest);
  const hlo_value opposite = hlo_unary(code, "negate", size);
  const hlo_value rank = hlo_select(code, is_negative(code, bits), opposite, size);
  return hlo_select(code, hlo_compare(code, "GT", size, infinity), highest, rank);
}

/* Integers that rise as the keys should come. */
static hlo_value ranks_of(hlo *code, const hlo_whole_op *op) {
  hlo_value keys = op->in[0];
  if (pjrt_type_half(op->operand_dtype))
    keys = hlo_conversion(code, keys, op->operand_dtype, GRAFT_DTYPE_FLOAT32);
  if (keys.type->family == PJRT_FLOAT) keys = rank_of_float(code, keys);
  if (keys.type->size_bytes < pjrt_i32.size_bytes) keys = hlo_convert(code, keys, &pjrt_i32);
  return strcmp(op->step->combiner, "max") != 0 ? keys : hlo_unary(code, "not", keys);
}

static hlo_value places(hlo *code, hlo_shape shape, int32_t dim) {
  return hlo_iota(code, pjrt_type_index(shape.sizes[dim]), shape, dim);
}

enum { RANKS, INDICES, KEYS, COLUMN_COUNT };

/* Sorts the first `count` of those. */
static void sort_columns(hlo *code, const hlo_whole_op *op, int32_t count, hlo_value *out_columns) {
  const int32_t dim = __builtin_ctz(op->step->dims);
  hlo_value given[COLUMN_COUNT], pairs[2 * COLUMN_COUNT];
  given[RANKS] = ranks_of(code, op);
  given[INDICES] = places(code, op->in->shape, dim);
  given[KEYS] = op->in[0];
  for (int32_t i = 0; i < 2 * count; i++) pairs[i] = (hlo_value){.type = given[i / 2].type};
  memcpy(out_columns, given, sizeof given);
  hlo_nest sort = hlo_begin_nest(code, "sort", given, count, out_columns, count);
  hlo_begin_region(code, &sort, pairs, 2 * count);
  hlo_end_region(code, HLO_OPERANDS(hlo_compare(code, "LT", pairs[0], pairs[1])));
  char attributes[64];
  snprintf(attributes, sizeof attributes, "dimension = %d : i64, is_stable = true", dim);
  hlo_end_nest(code, &sort, attributes);
}

hlo_value hlo_argsort(hlo *code, const hlo_whole_op *op) {
  hlo_value columns[COLUMN_COUNT];
  sort_columns(code, op, INDICES + 1, columns);
  return hlo_convert(code, columns[INDICES], op->like.type);
}

hlo_value hlo_sort(hlo *code, const hlo_whole_op *op) {
  hlo_value columns[COLUMN_COUNT];
  sort_columns(code, op, COLUMN_COUNT, columns);
  *op->out_indices = hlo_slice(code, columns[INDICES], NULL, NULL, op->like.shape);
  return hlo_slice(code, columns[KEYS], NULL, NULL, op->like.shape);
}

/* The int32 places of the k lowest ranks in each row. XLA's kernel for that takes the highest
 * float32s, in the total order of their bits. */
static hlo_value places_of_lowest(hlo *code, hlo_value ranks, int64_t k) {
  const hlo_value reversed = hlo_unary(code, "not", ranks);
  const hlo_value turned = hlo_binary(code, "xor", reversed, constant_like(code, ranks, INT32_MAX));
  const hlo_value bits = hlo_select(code, is_negative(code, reversed), turned, reversed);
  const hlo_value floats = hlo_bitcast(code, bits, &pjrt_f32);
  const hlo_shape shape = {2, {ranks.shape.sizes[0], k}};
  hlo_value results[] = {{&pjrt_f32, shape, 0}, {&pjrt_i32, shape, 0}};
  hlo_nest top = hlo_begin_nest(code, "chlo.top_k", &floats, 1, results, 2);
  char attributes[64];
  snprintf(attributes, sizeof attributes, "k = %" PRId64 " : i64", k);
  hlo_end_nest(code, &top, attributes);
  return results[1];
}

/* Other libraries may order NaNs or ties as they like in a top_k, so those sort the whole row. */
hlo_value hlo_topk(hlo *code, const hlo_whole_op *op) {
  const hlo_value keys = op->in[0];
  const int32_t dim = __builtin_ctz(op->step->dims);
  const int64_t count = hlo_count(&keys.shape), length = keys.shape.sizes[dim];
  int64_t inner = 1;
  for (int32_t d = dim + 1; d < keys.shape.rank; d++) inner *= keys.shape.sizes[d];
  const bool has_int32_ranks =
      keys.type->size_bytes <= pjrt_i32.size_bytes && keys.type != &pjrt_ui32;
  if (!pjrt.is_xla_cpu || !has_int32_ranks || inner > 1 || count > INT32_MAX)
    return hlo_sort(code, op);

  const hlo_value rows =
      hlo_reshape(code, ranks_of(code, op), (hlo_shape){2, {count / length, length}});
  const hlo_value found = places_of_lowest(code, rows, op->like.shape.sizes[dim]);
  const hlo_value row = places(code, found.shape, 0);
  const hlo_value starts =
      hlo_binary(code, "multiply", row, constant_like(code, row, (uint64_t)length));
  const hlo_value positions = hlo_binary(code, "add", starts, found);
  *op->out_indices = hlo_reshape(code, found, op->like.shape);
  return hlo_reshape(code, hlo_gather(code, hlo_flatten(code, keys), positions), op->like.shape);
}
