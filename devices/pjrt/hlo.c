#include "pjrt/hlo.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

int64_t hlo_count(const hlo_shape *shape) {
  int64_t count = 1;
  for (int32_t d = 0; d < shape->rank; d++) count *= shape->sizes[d];
  return count;
}

static bool is_same_shape(const hlo_shape *a, const hlo_shape *b) {
  return a->rank == b->rank && !memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof *a->sizes);
}

hlo_text hlo_array(const int64_t *items, int32_t count) {
  hlo_text made = {"array<i64"};
  size_t length = strlen(made.text);
  for (int32_t i = 0; i < count; i++)
    length += (size_t)snprintf(made.text + length, sizeof made.text - length, "%c %" PRId64,
                               i ? ',' : ':', items[i]);
  made.text[length] = '>';
  return made;
}

hlo_text hlo_pairs(const int64_t *firsts, const int64_t *seconds, int32_t count) {
  hlo_text made = {"dense<["};
  size_t length = strlen(made.text);
  for (int32_t i = 0; i < count; i++)
    length +=
        (size_t)snprintf(made.text + length, sizeof made.text - length,
                         "%s[%" PRId64 ", %" PRId64 "]", i ? ", " : "", firsts[i], seconds[i]);
  snprintf(made.text + length, sizeof made.text - length, "]> : tensor<%dx2xi64>", count);
  return made;
}

static void write_type(hlo *code, const hlo_value *value) {
  fputs("tensor<", code->file);
  for (int32_t d = 0; d < value->shape.rank; d++)
    fprintf(code->file, "%" PRId64 "x", value->shape.sizes[d]);
  fprintf(code->file, "%s>", value->type->name);
}

static void write_types(hlo *code, const hlo_value *values, int32_t count) {
  fputc('(', code->file);
  for (int32_t i = 0; i < count; i++) {
    if (i) fputs(", ", code->file);
    write_type(code, &values[i]);
  }
  fputc(')', code->file);
}

static void write_call(hlo *code, const char *op, const hlo_value *operands, int32_t count) {
  fprintf(code->file, "\"%s%s\"(", strchr(op, '.') ? "" : "stablehlo.", op);
  for (int32_t i = 0; i < count; i++) fprintf(code->file, "%s%%%d", i ? ", " : "", operands[i].id);
  fputc(')', code->file);
}

static void write_return(hlo *code, const char *op, const hlo_value *values, int32_t count) {
  fputs("  ", code->file);
  write_call(code, op, values, count);
  fputs(" : ", code->file);
  write_types(code, values, count);
  fputs(" -> ()\n", code->file);
}

static void write_parameter(hlo *code, const hlo_value *value) {
  fprintf(code->file, "%%%d: ", value->id);
  write_type(code, value);
}

static hlo_value declare(hlo *code, const pjrt_type *type, hlo_shape shape) {
  const hlo_value value = {type, shape, code->value_count++};
  write_parameter(code, &value);
  return value;
}

/* ------------------------------------------------------------------ The function */

graft_status hlo_open(hlo *code) {
  *code = (hlo){0};
  code->file = open_memstream(&code->text, &code->length);
  if (!code->file) return PJRT_NO_MEMORY;
  fputs("func.func @main(", code->file);
  return NULL;
}

hlo_value hlo_argument(hlo *code, const pjrt_type *type, int64_t length, int32_t donated_to) {
  if (code->value_count) fputs(", ", code->file);
  const hlo_value value = declare(code, type, HLO_VECTOR(length));
  if (donated_to >= 0) fprintf(code->file, " {tf.aliasing_output = %d : i32}", donated_to);
  return value;
}

void hlo_start_body(hlo *code, const hlo_value *like_results, int32_t count) {
  fputs(") -> ", code->file);
  write_types(code, like_results, count);
  fputs(" {\n", code->file);
}

char *hlo_close(hlo *code, const hlo_value *results, int32_t count) {
  write_return(code, "func.return", results, count);
  fputs("}\n", code->file);
  if (!(ferror(code->file) | fclose(code->file))) return code->text;
  free(code->text);
  return NULL;
}

/* ------------------------------------------------------------------ Any op */

static void start_op(hlo *code, const char *op, hlo_value *result, const hlo_value *operands,
                     int32_t count) {
  result->id = code->value_count++;
  fprintf(code->file, "  %%%d = ", result->id);
  write_call(code, op, operands, count);
}

static void end_op(hlo *code, const hlo_value *result, const hlo_value *operands, int32_t count) {
  fputs(" : ", code->file);
  write_types(code, operands, count);
  fputs(" -> ", code->file);
  write_type(code, result);
  fputc('\n', code->file);
}

hlo_value hlo_plain_op(hlo *code, const char *op, hlo_value like, const hlo_value *operands,
                       int32_t count) {
  start_op(code, op, &like, operands, count);
  end_op(code, &like, operands, count);
  return like;
}

hlo_value hlo_op(hlo *code, const char *op, hlo_value like, const hlo_value *operands,
                 int32_t count, const char *attributes, ...) {
  start_op(code, op, &like, operands, count);
  fputs(" {", code->file);
  va_list values;
  va_start(values, attributes);
  vfprintf(code->file, attributes, values);
  va_end(values);
  fputc('}', code->file);
  end_op(code, &like, operands, count);
  return like;
}

static hlo_value custom_call(hlo *code, const char *target, const hlo_value *operand) {
  return hlo_op(code, "custom_call", (hlo_value){.type = &pjrt_i32}, operand, operand != NULL,
                "call_target_name = \"%s\", api_version = 4 : i32, has_side_effect = true", target);
}

/* XLA orders ops only by the buffers that they use. So the second function is not inlined, and has
 * a second custom call, which reads the result of the first. */
void hlo_start_with_custom_call(hlo *code, const char *target, const hlo_value *arguments,
                                int32_t count, const hlo_value *like_results,
                                int32_t result_count) {
  const hlo_value done = custom_call(code, target, NULL);
  fprintf(code->file, "  %%results:%d = \"func.call\"(%%%d", result_count, done.id);
  for (int32_t i = 0; i < count; i++) fprintf(code->file, ", %%%d", arguments[i].id);
  fputs(") {callee = @rest, mhlo.frontend_attributes = {inlineable = \"false\"}} : (", code->file);
  write_type(code, &done);
  for (int32_t i = 0; i < count; i++) {
    fputs(", ", code->file);
    write_type(code, &arguments[i]);
  }
  fputs(") -> ", code->file);
  write_types(code, like_results, result_count);

  fputs("\n  \"func.return\"(", code->file);
  for (int32_t i = 0; i < result_count; i++)
    fprintf(code->file, "%s%%results#%d", i ? ", " : "", i);
  fputs(") : ", code->file);
  write_types(code, like_results, result_count);
  fputs(" -> ()\n}\nfunc.func private @rest(", code->file);
  write_parameter(code, &done);
  for (int32_t i = 0; i < count; i++) {
    fputs(", ", code->file);
    write_parameter(code, &arguments[i]);
  }
  hlo_start_body(code, like_results, result_count);
  custom_call(code, target, &done);
}

hlo_nest hlo_begin_nest(hlo *code, const char *op, const hlo_value *operands, int32_t count,
                        hlo_value *results, int32_t result_count) {
  for (int32_t i = 0; i < result_count; i++) {
    results[i].id = code->value_count++;
    fprintf(code->file, "%s%%%d", i ? ", " : "  ", results[i].id);
  }
  fputs(" = ", code->file);
  write_call(code, op, operands, count);
  return (hlo_nest){operands, results, count, result_count, 0};
}

void hlo_begin_region(hlo *code, hlo_nest *nest, hlo_value *arguments, int32_t count) {
  code->constant_count = 0;
  fputs(nest->region_count++ ? ", { ^bb0(" : " ({ ^bb0(", code->file);
  for (int32_t i = 0; i < count; i++) {
    if (i) fputs(", ", code->file);
    arguments[i] = declare(code, arguments[i].type, arguments[i].shape);
  }
  fputs("):\n", code->file);
}

void hlo_end_region(hlo *code, const hlo_value *returned, int32_t count) {
  code->constant_count = 0;
  write_return(code, "return", returned, count);
  fputs("  }", code->file);
}

void hlo_end_nest(hlo *code, const hlo_nest *nest, const char *attributes) {
  fprintf(code->file, "%s {%s} : ", nest->region_count ? ")" : "", attributes);
  write_types(code, nest->operands, nest->operand_count);
  fputs(" -> ", code->file);
  write_types(code, nest->results, nest->result_count);
  fputc('\n', code->file);
}

hlo_value hlo_combining_op(hlo *code, const char *op, hlo_value like, const hlo_value *operands,
                           int32_t count, const char *combiner_op, const char *attributes) {
  hlo_nest nest = hlo_begin_nest(code, op, operands, count, &like, 1);
  hlo_value pair[] = {{.type = like.type}, {.type = like.type}};
  hlo_begin_region(code, &nest, pair, 2);
  const hlo_value joined = combiner_op ? hlo_binary(code, combiner_op, pair[0], pair[1]) : pair[1];
  hlo_end_region(code, &joined, 1);
  hlo_end_nest(code, &nest, attributes);
  return like;
}

hlo_value hlo_iota(hlo *code, const pjrt_type *type, hlo_shape shape, int32_t dim) {
  return hlo_op(code, "iota", (hlo_value){type, shape, 0}, NULL, 0, "iota_dimension = %d : i64",
                dim);
}

/* ------------------------------------------------------------------ Elements */

static hlo_value scalar_constant(hlo *code, const pjrt_type *type, uint64_t bits) {
  const uint32_t spare_bits = 64 - 8 * type->size_bytes;
  bits <<= spare_bits;
  char number[24];
  if (type->family == PJRT_BOOL)
    snprintf(number, sizeof number, "%s", bits ? "true" : "false");
  else if (type->family == PJRT_SIGNED)
    snprintf(number, sizeof number, "%" PRId64, (int64_t)bits >> spare_bits);
  else
    snprintf(number, sizeof number, "0x%" PRIX64, bits >> spare_bits);
  return hlo_op(code, "constant", (hlo_value){.type = type}, NULL, 0,
                "value = dense<%s> : tensor<%s>", number, type->name);
}

hlo_value hlo_constant(hlo *code, const pjrt_type *type, hlo_shape shape, uint64_t bits) {
  for (size_t i = 0; i < code->constant_count && i < HLO_RECENT_CONSTANTS; i++) {
    const struct hlo_known_constant *known = &code->constants[i];
    if (known->bits == bits && known->value.type == type &&
        is_same_shape(&known->value.shape, &shape))
      return known->value;
  }
  const hlo_value value = hlo_broadcast(code, scalar_constant(code, type, bits), shape);
  code->constants[code->constant_count++ % HLO_RECENT_CONSTANTS] =
      (struct hlo_known_constant){value, bits};
  return value;
}

hlo_value hlo_number_like(hlo *code, hlo_value like, double number) {
  uint64_t bits = 0;
  if (like.type == &pjrt_f32) {
    uint32_t narrow;
    memcpy(&narrow, &(float){(float)number}, sizeof narrow);
    bits = narrow;
  } else if (like.type->family == PJRT_FLOAT) {
    memcpy(&bits, &number, sizeof bits);
  } else {
    bits = (uint64_t)(int64_t)number;
  }
  return hlo_constant(code, like.type, like.shape, bits);
}

hlo_value hlo_unary(hlo *code, const char *op, hlo_value operand) {
  return hlo_plain_op(code, op, operand, &operand, 1);
}

hlo_value hlo_binary(hlo *code, const char *op, hlo_value left, hlo_value right) {
  return hlo_plain_op(code, op, left, HLO_OPERANDS(left, right));
}

/* The type is optional, but without it constants are folded as if they were unsigned. */
hlo_value hlo_compare(hlo *code, const char *direction, hlo_value left, hlo_value right) {
  const pjrt_family family = left.type->family;
  return hlo_op(code, "compare", (hlo_value){&pjrt_i1, left.shape, 0}, HLO_OPERANDS(left, right),
                "comparison_direction = #stablehlo<comparison_direction %s>, "
                "compare_type = #stablehlo<comparison_type %s>",
                direction,
                family == PJRT_FLOAT    ? "FLOAT"
                : family == PJRT_SIGNED ? "SIGNED"
                                        : "UNSIGNED");
}

hlo_value hlo_select(hlo *code, hlo_value condition, hlo_value then, hlo_value otherwise) {
  return hlo_plain_op(code, "select", then, HLO_OPERANDS(condition, then, otherwise));
}

hlo_value hlo_convert(hlo *code, hlo_value value, const pjrt_type *type) {
  if (value.type == type) return value;
  if (type == &pjrt_i1) return hlo_compare(code, "NE", value, hlo_number_like(code, value, 0));
  return hlo_plain_op(code, "convert", (hlo_value){type, value.shape, 0}, &value, 1);
}

hlo_value hlo_is_finite(hlo *code, hlo_value value) {
  return hlo_plain_op(code, "is_finite", (hlo_value){&pjrt_i1, value.shape, 0}, &value, 1);
}

hlo_value hlo_all(hlo *code, hlo_value conditions) {
  const hlo_value vector = hlo_flatten(code, conditions);
  const hlo_value start = hlo_constant(code, &pjrt_i1, HLO_SCALAR, 1);
  return hlo_combining_op(code, "reduce", start, HLO_OPERANDS(vector, start), "and",
                          "dimensions = array<i64: 0>");
}

hlo_value hlo_bitcast(hlo *code, hlo_value value, const pjrt_type *type) {
  if (value.type == type) return value;
  const int64_t from = value.type->size_bytes, to = type->size_bytes;
  const int64_t count = hlo_count(&value.shape);
  hlo_value like = {type, value.shape, 0};
  if (from < to) {
    like.shape = HLO_VECTOR(count * from / to);
    value = hlo_reshape(code, value, (hlo_shape){2, {count * from / to, to / from}});
  } else if (from > to) {
    like.shape = (hlo_shape){2, {count, from / to}};
  }
  value = hlo_plain_op(code, "bitcast_convert", like, &value, 1);
  return from > to ? hlo_flatten(code, value) : value;
}

/* ------------------------------------------------------------------ Shapes */

hlo_value hlo_reshape(hlo *code, hlo_value value, hlo_shape shape) {
  if (is_same_shape(&value.shape, &shape)) return value;
  return hlo_plain_op(code, "reshape", (hlo_value){value.type, shape, 0}, &value, 1);
}

hlo_value hlo_flatten(hlo *code, hlo_value value) {
  return hlo_reshape(code, value, HLO_VECTOR(hlo_count(&value.shape)));
}

hlo_value hlo_broadcast(hlo *code, hlo_value value, hlo_shape shape) {
  if (is_same_shape(&value.shape, &shape)) return value;
  int64_t dims[HLO_MAX_RANK];
  for (int32_t d = 0; d < HLO_MAX_RANK; d++) dims[d] = d;
  return hlo_op(code, "broadcast_in_dim", (hlo_value){value.type, shape, 0}, &value, 1,
                "broadcast_dimensions = %s", hlo_array(dims, value.shape.rank).text);
}

hlo_value hlo_transpose(hlo *code, hlo_value value, const int64_t *order) {
  hlo_value like = value;
  bool moves = false;
  for (int32_t d = 0; d < value.shape.rank; d++) {
    like.shape.sizes[d] = value.shape.sizes[order[d]];
    moves |= order[d] != d;
  }
  if (!moves) return value;
  return hlo_op(code, "transpose", like, &value, 1, "permutation = %s",
                hlo_array(order, value.shape.rank).text);
}

hlo_value hlo_reverse(hlo *code, hlo_value value, const int64_t *dims, int32_t count) {
  if (!count) return value;
  return hlo_op(code, "reverse", value, &value, 1, "dimensions = %s", hlo_array(dims, count).text);
}

static const int64_t zeros[HLO_MAX_RANK];

hlo_value hlo_slice(hlo *code, hlo_value value, const int64_t *starts, const int64_t *steps,
                    hlo_shape shape) {
  if (is_same_shape(&value.shape, &shape)) return value;
  if (!starts) starts = zeros;
  int64_t strides[HLO_MAX_RANK] = {0}, ends[HLO_MAX_RANK] = {0};
  for (int32_t d = 0; d < shape.rank; d++) {
    strides[d] = steps ? steps[d] : 1;
    ends[d] = starts[d] + (shape.sizes[d] - 1) * strides[d] + 1;
  }
  return hlo_op(code, "slice", (hlo_value){value.type, shape, 0}, &value, 1,
                "start_indices = %s, limit_indices = %s, strides = %s",
                hlo_array(starts, shape.rank).text, hlo_array(ends, shape.rank).text,
                hlo_array(strides, shape.rank).text);
}

hlo_value hlo_pad(hlo *code, hlo_value value, hlo_value filler, const int64_t *before,
                  hlo_shape shape) {
  if (!before) before = zeros;
  int64_t after[HLO_MAX_RANK] = {0};
  bool pads = false, keeps_any = true;
  for (int32_t d = 0; d < shape.rank; d++) {
    after[d] = shape.sizes[d] - value.shape.sizes[d] - before[d];
    pads |= before[d] || after[d];
    keeps_any &= before[d] < shape.sizes[d] && after[d] < shape.sizes[d];
  }
  if (!pads) return value;
  if (!keeps_any) return hlo_broadcast(code, filler, shape);
  return hlo_op(code, "pad", (hlo_value){value.type, shape, 0}, HLO_OPERANDS(value, filler),
                "edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s",
                hlo_array(before, shape.rank).text, hlo_array(after, shape.rank).text,
                hlo_array(zeros, shape.rank).text);
}

hlo_value hlo_window(hlo *code, hlo_value value, int64_t first, int64_t length) {
  const int32_t last = value.shape.rank - 1;
  const int64_t available = value.shape.sizes[last] - first;
  int64_t starts[HLO_MAX_RANK] = {0};
  hlo_shape shape = value.shape;
  starts[last] = first;
  shape.sizes[last] = length < available ? length : available;
  value = hlo_slice(code, value, starts, NULL, shape);
  if (length <= available) return value;
  shape.sizes[last] = length;
  return hlo_pad(code, value, hlo_constant(code, value.type, HLO_SCALAR, 0), NULL, shape);
}

hlo_value hlo_update(hlo *code, hlo_value vector, hlo_value part, hlo_value start) {
  return hlo_plain_op(code, "dynamic_update_slice", vector, HLO_OPERANDS(vector, part, start));
}
