/* Builtins that index, and those that work out coordinates: a list of one index for each dimension.
 */
#include "compiler/lang/builtin.h"

#define APPLY(primitive, left, right) \
  graft_build_apply(program, GRAFT_PRIMITIVE_##primitive, left, right)

static graft_term as_coordinates(graft_formula *formula, const graft_expr *indices, int32_t rank,
                                 const graft_shape *shape) {
  graft_term *items, list = graft_term_list(formula, rank, &items);
  for (int32_t d = 0; items && d < rank; d++)
    items[d] = graft_term_of_tensor(graft_build_expand(formula->program, indices[d], shape));
  return list;
}

GRAFT_BUILTIN(gather) {
  return graft_term_of_tensor(graft_build_gather(formula->program, in[0].tensor, in[1].indices));
}

/* (base, coordinates, updates, combiner). Devices accumulate only in 32 bits and more. */
GRAFT_BUILTIN(scatter) {
  graft_dtype dtype = in[0].tensor->dtype, wide = dtype;
  if (in[3].combiner != GRAFT_PRIMITIVE_select && graft_dtype_family(dtype) == GRAFT_FAMILY_OPAQUE)
    return graft_term_fail(formula, "8-bit floats have no arithmetic");
  if (in[3].combiner != GRAFT_PRIMITIVE_select) wide = graft_dtype_widen(dtype);
  if (in[3].combiner != GRAFT_PRIMITIVE_select && graft_dtype_size_bytes(wide) < 4)
    wide = GRAFT_DTYPE_INT32;
  graft_program *program = formula->program;
  graft_expr base = graft_build_convert(program, in[0].tensor, wide);
  graft_expr updates =
      graft_build_convert(program, graft_term_as_tensor(formula, in[2].term, dtype), wide);
  graft_expr combined = graft_build_scatter(program, in[3].combiner, base, in[1].indices, updates);
  return graft_term_of_tensor(graft_build_convert(program, combined, dtype));
}

GRAFT_BUILTIN(inside) {
  graft_program *program = formula->program;
  graft_expr all = graft_term_as_tensor(formula, graft_term_of_bool(true), GRAFT_DTYPE_BOOL);
  for (int32_t d = 0; d < in[0].tensor->shape.rank; d++) {
    graft_expr index = graft_build_convert(program, in[1].indices[d], GRAFT_DTYPE_UINT64);
    graft_expr size = graft_term_as_tensor(
        formula, graft_term_of_integer(in[0].tensor->shape.sizes[d]), GRAFT_DTYPE_UINT64);
    all = APPLY(bit_and, all, APPLY(lt, index, size));
  }
  return graft_term_of_tensor(all);
}

/* (like, coordinates, k): the row-major position in the last k dimensions. */
GRAFT_BUILTIN(position_of) {
  graft_program *program = formula->program;
  const graft_shape *shape = &in[0].tensor->shape;
  if (in[2].integer < 1 || in[2].integer > shape->rank)
    return graft_term_fail(formula, "a rank is out of range");
  int32_t first = shape->rank - (int32_t)in[2].integer;
  graft_expr position = in[1].indices[first];
  for (int32_t d = first + 1; d < shape->rank; d++)
    position = APPLY(add, APPLY(mul, position, graft_build_size(program, shape->sizes[d])),
                     in[1].indices[d]);
  return graft_term_of_tensor(position);
}

/* (like, dim, index): the coordinates of `like`, with `index` in place of that along `dim`. */
GRAFT_BUILTIN(replacing) {
  graft_shape shape = graft_shape_reduced(&in[0].tensor->shape, 1U << in[1].dim);
  if (!graft_shape_broadcast(&shape, &in[2].tensor->shape))
    return graft_term_fail(formula, "the index does not broadcast");
  graft_expr indices[GRAFT_MAX_RANK];
  for (int32_t d = 0; d < shape.rank; d++)
    indices[d] =
        d == in[1].dim ? in[2].tensor : graft_build_iota(formula->program, &shape, d, 0, 1);
  return as_coordinates(formula, indices, shape.rank, &shape);
}

/* (a, dim, b): whether each size of `a` is at most that of `b`, apart from dimension `dim`. */
GRAFT_BUILTIN(fits_within) {
  const graft_shape *small = &in[0].tensor->shape, *large = &in[2].tensor->shape;
  bool fits = small->rank == large->rank;
  for (int32_t d = 0; fits && d < small->rank; d++)
    fits = d == in[1].dim || small->sizes[d] <= large->sizes[d];
  return graft_term_of_bool(fits);
}

/* (value, like): the slice of `value` that starts at index 0 and has the shape of `like`. */
GRAFT_BUILTIN(corner) {
  graft_expr value = in[0].tensor;
  const graft_shape *shape = &in[1].tensor->shape;
  if (shape->rank != value->shape.rank) return graft_term_fail(formula, "the ranks differ");
  for (int32_t d = 0; d < shape->rank; d++)
    value = graft_build_slice(formula->program, value, d, 0, shape->sizes[d], 1);
  return graft_term_of_tensor(value);
}

static graft_expr integer_index(graft_formula *formula, graft_term given) {
  graft_dtype dtype = graft_term_common_dtype(formula, given, given);
  if (dtype != GRAFT_DTYPE_INT64 && dtype != GRAFT_DTYPE_INT32)
    return graft_program_fail(formula->program, "an index is a mask");
  return graft_term_as_tensor(formula, given, GRAFT_DTYPE_INT64);
}

static graft_expr checked_index(graft_program *program, graft_expr index, int64_t size) {
  graft_expr limit = graft_build_size(program, size), zero = graft_build_size(program, 0);
  index = graft_build_select(program, APPLY(lt, index, zero), APPLY(add, index, limit), index);
  return graft_build_check(program, index,
                           APPLY(bit_and, APPLY(le, zero, index), APPLY(lt, index, limit)),
                           "an index is out of range");
}

/* The shape that the given indices broadcast to, and how many plain dimensions come before it. */
static graft_shape index_shape(graft_program *program, graft_expr *indices, int32_t rank,
                               int32_t *out_lead) {
  graft_shape shape = {0};
  int32_t runs = 0;
  for (int32_t d = rank - 1; d >= 0; d--) {
    if (!indices[d]) continue;
    while (shape.rank < indices[d]->shape.rank) shape.sizes[shape.rank++] = 1;
    runs += !d || !indices[d - 1];
    *out_lead = runs == 1 ? d : 0;
  }
  for (int32_t d = 0; d < rank; d++) {
    graft_expr raised = indices[d] ? graft_build_raise_rank(program, indices[d], shape.rank) : NULL;
    if (raised && !graft_shape_broadcast(&shape, &raised->shape))
      graft_program_fail(program, "the indices do not broadcast");
  }
  return shape;
}

/* (tensor, indices): as NumPy's advanced indexing, where none stands for a whole dimension. */
GRAFT_BUILTIN(indexing) {
  graft_program *program = formula->program;
  const graft_shape *indexed = &in[0].tensor->shape;
  const graft_term list = in[1].term;
  graft_expr indices[GRAFT_MAX_RANK] = {0};
  int32_t lead = 0, plain_count = indexed->rank;
  if (list.count > indexed->rank) return graft_term_fail(formula, "there are too many indices");
  for (int32_t d = 0; d < list.count; d++) {
    if (list.items[d].kind == GRAFT_TERM_NONE) continue;
    indices[d] = integer_index(formula, list.items[d]);
    plain_count--;
  }
  const graft_shape middle = index_shape(program, indices, indexed->rank, &lead);
  graft_shape shape = {.rank = plain_count + middle.rank};
  if (program->failure || shape.rank > GRAFT_MAX_RANK || plain_count == indexed->rank)
    return graft_term_fail(formula, "the indices do not fit");

  for (int32_t d = 0; d < middle.rank; d++) shape.sizes[lead + d] = middle.sizes[d];
  int32_t places[GRAFT_MAX_RANK] = {0};
  for (int32_t d = 0, plain = 0; d < indexed->rank; d++) {
    if (indices[d]) continue;
    places[d] = plain + (plain < lead ? 0 : middle.rank);
    shape.sizes[places[d]] = indexed->sizes[d];
    plain++;
  }
  for (int32_t d = 0; d < indexed->rank; d++) {
    if (indices[d]) {
      graft_shape placed = indices[d]->shape;
      for (int32_t after = lead; after < plain_count; after++) placed.sizes[placed.rank++] = 1;
      /* Views come before the check, since a view of it would read the index several times. */
      graft_expr index = graft_build_reshape(program, indices[d], &placed);
      index = graft_build_expand(program, index, &shape);
      indices[d] = checked_index(program, index, indexed->sizes[d]);
    } else {
      indices[d] = graft_build_iota(program, &shape, places[d], 0, 1);
    }
  }
  return as_coordinates(formula, indices, indexed->rank, &shape);
}

/* A list of one number stands for that number in every dimension. */
static int64_t setting(graft_program *program, const graft_shape *list, int32_t d, int32_t count,
                       int64_t least) {
  int64_t value = list->sizes[list->rank == 1 ? 0 : d];
  if ((list->rank != 1 && list->rank != count) || value < least || value > INT32_MAX)
    graft_program_fail(program, "a window is malformed");
  return value;
}

/* (tensor, places, k, kernel, stride, padding, dilation): the coordinates in `tensor` of a window
 * at each of the places in the last k dimensions of `places`. They have the shape [the tensor's
 * other sizes, the window's, the places']. Those in the padding are out of range. */
GRAFT_BUILTIN(windows) {
  graft_program *program = formula->program;
  const graft_shape *places = &in[1].tensor->shape;
  graft_shape shape = in[0].tensor->shape;
  int32_t count = (int32_t)in[2].integer, rank = shape.rank, lead = rank - count;
  if (lead < 0 || count < 1 || places->rank != rank || rank + count > GRAFT_MAX_RANK)
    return graft_term_fail(formula, "a window has the wrong rank");
  shape.rank += count;
  for (int32_t d = 0; d < count; d++) {
    shape.sizes[lead + d] = setting(program, &in[3].list, d, count, 1);
    shape.sizes[rank + d] = places->sizes[lead + d];
  }
  graft_expr indices[GRAFT_MAX_RANK];
  for (int32_t d = 0; d < lead; d++) indices[d] = graft_build_iota(program, &shape, d, 0, 1);
  for (int32_t d = 0; d < count; d++) {
    graft_node index = {
        .primitive = GRAFT_PRIMITIVE_iota, .dtype = GRAFT_DTYPE_INT64, .shape = shape};
    index.layout.strides[rank + d] =
        setting(program, in[4].list.rank ? &in[4].list : &in[3].list, d, count, 1);
    index.layout.offset = -setting(program, &in[5].list, d, count, 0);
    index.layout.strides[lead + d] = setting(program, &in[6].list, d, count, 1);
    indices[lead + d] = graft_program_add(program, &index);
  }
  return as_coordinates(formula, indices, rank, &shape);
}
