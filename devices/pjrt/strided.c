/* Strided reads and writes become slices, reshapes and transposes where possible, since a compiler
 * optimises those. Gathers and scatters are only for elements that interleave or are far apart. */
#include "pjrt/strided.h"

#include <inttypes.h>

/* With more gaps than this for each element, a scatter is cheaper than rewriting the span. */
enum { MAX_GAPS_REWRITTEN = 16 };

/* A normalized layout: only the dimensions that move, with positive strides, largest first. */
typedef struct normal_layout {
  hlo_layout layout;
  int32_t dims[HLO_MAX_RANK];        /* Where each came from. */
  int64_t extents[HLO_MAX_RANK + 1]; /* The span of this and the later dimensions. */
  int64_t reversed[HLO_MAX_RANK];    /* The dimensions, as given, whose strides were negative. */
  int32_t reversed_count;
  bool is_nested; /* Each stride passes all that the later dimensions span. */
} normal_layout;

static normal_layout normalize(const hlo_layout *given) {
  normal_layout made = {.layout = {.offset = given->offset, .start = given->start},
                        .is_nested = true};
  hlo_layout *layout = &made.layout;
  for (int32_t d = 0; d < given->shape.rank; d++) {
    int64_t size = given->shape.sizes[d], stride = size > 1 ? given->strides[d] : 0;
    if (!stride) continue;
    if (stride < 0) {
      layout->offset += (size - 1) * stride;
      stride = -stride;
      made.reversed[made.reversed_count++] = d;
    }
    int32_t at = layout->shape.rank++;
    for (; at && layout->strides[at - 1] < stride; at--) {
      layout->strides[at] = layout->strides[at - 1];
      layout->shape.sizes[at] = layout->shape.sizes[at - 1];
      made.dims[at] = made.dims[at - 1];
    }
    layout->strides[at] = stride;
    layout->shape.sizes[at] = size;
    made.dims[at] = d;
  }
  made.extents[layout->shape.rank] = 1;
  for (int32_t d = layout->shape.rank - 1; d >= 0; d--) {
    made.is_nested &= layout->strides[d] >= made.extents[d + 1];
    made.extents[d] = made.extents[d + 1] + (layout->shape.sizes[d] - 1) * layout->strides[d];
  }
  return made;
}

static const pjrt_type *index_type(hlo_value vector) {
  return pjrt_type_index(vector.shape.sizes[0]);
}

static hlo_value first_position(hlo *code, const hlo_layout *layout, const pjrt_type *type) {
  const hlo_value offset = hlo_constant(code, type, HLO_SCALAR, (uint64_t)layout->offset);
  if (!layout->start.type) return offset;
  return hlo_binary(code, "add", hlo_convert(code, layout->start, type), offset);
}

hlo_value hlo_positions(hlo *code, const hlo_layout *layout, const pjrt_type *type) {
  hlo_value positions = hlo_broadcast(code, first_position(code, layout, type), layout->shape);
  for (int32_t d = 0; d < layout->shape.rank; d++) {
    if (layout->shape.sizes[d] == 1 || !layout->strides[d]) continue;
    const hlo_value steps = hlo_iota(code, type, layout->shape, d);
    const hlo_value stride = hlo_constant(code, type, layout->shape, (uint64_t)layout->strides[d]);
    positions = hlo_binary(code, "add", positions, hlo_binary(code, "multiply", steps, stride));
  }
  return positions;
}

hlo_value hlo_gather(hlo *code, hlo_value vector, hlo_value positions) {
  return hlo_op(code, "gather", (hlo_value){vector.type, positions.shape, 0},
                HLO_OPERANDS(vector, positions),
                "dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], "
                "start_index_map = [0], index_vector_dim = %d>, slice_sizes = array<i64: 1>",
                positions.shape.rank);
}

hlo_value hlo_scatter(hlo *code, hlo_value vector, hlo_value positions, hlo_value updates,
                      const char *combiner_op) {
  const int64_t count = hlo_count(&positions.shape);
  positions = hlo_reshape(code, positions, (hlo_shape){2, {count, 1}});
  updates = hlo_reshape(code, updates, (hlo_shape){2, {count, hlo_count(&updates.shape) / count}});
  return hlo_combining_op(
      code, "scatter", vector, HLO_OPERANDS(vector, positions, updates), combiner_op,
      "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], "
      "scatter_dims_to_operand_dims = [0], index_vector_dim = 1>");
}

static hlo_value reverse(hlo *code, hlo_value value, const normal_layout *normal) {
  return hlo_reverse(code, value, normal->reversed, normal->reversed_count);
}

/* The position of a normalized dimension in the original order. */
static int32_t given_place(const normal_layout *normal, int32_t d) {
  int32_t place = 0;
  for (int32_t other = 0; other < normal->layout.shape.rank; other++)
    place += normal->dims[other] < normal->dims[d];
  return place;
}

/* The slice from the layout's first element to its last. */
static hlo_value span_of(hlo *code, hlo_value vector, const normal_layout *normal) {
  const int64_t length = normal->extents[0];
  if (!normal->layout.start.type) return hlo_window(code, vector, normal->layout.offset, length);
  const hlo_value start = first_position(code, &normal->layout, index_type(vector));
  return hlo_op(code, "dynamic_slice", (hlo_value){vector.type, HLO_VECTOR(length), 0},
                HLO_OPERANDS(vector, start), "slice_sizes = array<i64: %" PRId64 ">", length);
}

/* For each dimension in turn, reshapes the rest into rows of its stride, and slices off the
 * unwanted part of each row. */
static hlo_value read_nested(hlo *code, hlo_value value, const normal_layout *normal) {
  const hlo_layout *layout = &normal->layout;
  int64_t offset = layout->offset;
  if (layout->start.type) {
    value = span_of(code, value, normal);
    offset = 0;
  }
  for (int32_t d = 0; d < layout->shape.rank; d++) {
    const int64_t size = layout->shape.sizes[d], stride = layout->strides[d];
    if (stride == 1) return hlo_window(code, value, offset, size);
    const int64_t within = offset % stride + normal->extents[d + 1] <= stride ? offset % stride : 0;
    value = hlo_window(code, value, offset - within, size * stride);
    hlo_shape rows = value.shape;
    rows.sizes[d] = size;
    rows.sizes[rows.rank++] = stride;
    value = hlo_reshape(code, value, rows);
    offset = within;
  }
  return hlo_reshape(code, hlo_window(code, value, offset, 1), layout->shape);
}

hlo_value hlo_read(hlo *code, hlo_value vector, const hlo_layout *layout) {
  const normal_layout normal = normalize(layout);
  if (!normal.is_nested)
    return hlo_gather(code, vector, hlo_positions(code, layout, index_type(vector)));
  int64_t order[HLO_MAX_RANK] = {0};
  hlo_shape moving = layout->shape;
  for (int32_t d = 0; d < moving.rank; d++) moving.sizes[d] = 1;
  for (int32_t d = 0; d < normal.layout.shape.rank; d++) {
    order[given_place(&normal, d)] = d;
    moving.sizes[normal.dims[d]] = normal.layout.shape.sizes[d];
  }
  hlo_value value = hlo_transpose(code, read_nested(code, vector, &normal), order);
  value = reverse(code, hlo_reshape(code, value, moving), &normal);
  return hlo_broadcast(code, value, layout->shape);
}

/* The inverse of read_nested. It pads the gaps with zeros. */
static hlo_value pad_gaps(hlo *code, hlo_value value, const normal_layout *normal) {
  hlo_shape rows = normal->layout.shape;
  rows.sizes[rows.rank++] = 1;
  value = hlo_reshape(code, value, rows);
  for (int32_t d = normal->layout.shape.rank - 1; d >= 0; d--) {
    value = hlo_window(code, value, 0, normal->layout.strides[d]);
    rows.rank--;
    rows.sizes[d] *= normal->layout.strides[d];
    value = hlo_window(code, hlo_reshape(code, value, rows), 0, normal->extents[d]);
  }
  return value;
}

static hlo_value write_runs(hlo *code, hlo_value vector, const normal_layout *normal,
                            hlo_value values) {
  hlo_layout starts = normal->layout;
  for (int64_t run = 1; starts.shape.rank && starts.strides[starts.shape.rank - 1] == run;)
    run *= starts.shape.sizes[--starts.shape.rank];
  return hlo_scatter(code, vector, hlo_positions(code, &starts, index_type(vector)), values, NULL);
}

hlo_value hlo_write(hlo *code, hlo_value vector, const hlo_layout *layout, hlo_value values) {
  const normal_layout normal = normalize(layout);
  const int64_t count = hlo_count(&normal.layout.shape), extent = normal.extents[0];
  int64_t order[HLO_MAX_RANK] = {0};
  hlo_shape moving = normal.layout.shape;
  for (int32_t d = 0; d < moving.rank; d++) {
    order[d] = given_place(&normal, d);
    moving.sizes[order[d]] = normal.layout.shape.sizes[d];
  }
  values = hlo_transpose(code, hlo_reshape(code, reverse(code, values, &normal), moving), order);
  if (!normal.is_nested || extent / MAX_GAPS_REWRITTEN > count)
    return write_runs(code, vector, &normal, values);

  if (extent == count) {
    values = hlo_flatten(code, values);
  } else {
    const hlo_value is_new = pad_gaps(code, hlo_constant(code, &pjrt_i1, values.shape, 1), &normal);
    const hlo_value old = span_of(code, vector, &normal);
    values = hlo_select(code, is_new, pad_gaps(code, values, &normal), old);
  }
  if (extent == vector.shape.sizes[0]) return values;
  return hlo_update(code, vector, values, first_position(code, &normal.layout, index_type(vector)));
}
