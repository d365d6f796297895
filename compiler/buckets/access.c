/* Strided accesses whose sizes are padded. One stays a view while its strides and offset are fixed,
 * since a graph compiler does far better with that, and otherwise becomes a gather. */
#include <stdlib.h>

#include "compiler/buckets/bucketer.h"

#define APPLY(primitive, left, right) \
  graft_bucketer_apply(state, GRAFT_PRIMITIVE_##primitive, left, right)

bool graft_access_fixed_layout(const graft_strided_access *access, graft_layout *out_layout) {
  *out_layout = (graft_layout){.offset = access->offset.value};
  bool varies = access->offset.varies;
  for (int32_t d = 0; d < access->shape.exact.rank; d++) {
    out_layout->strides[d] = access->strides[d].value;
    varies |= access->strides[d].varies;
  }
  return !varies;
}

int64_t graft_access_reach(const graft_strided_access *access) {
  const graft_shape padded = graft_padded_sizes(&access->shape);
  int64_t lowest = access->offset.value, highest = lowest;
  for (int32_t d = 0; d < padded.rank; d++) {
    const int64_t span = (padded.sizes[d] - 1) * access->strides[d].value;
    *(span < 0 ? &lowest : &highest) += span;
  }
  return lowest < 0 ? -1 : highest + 1;
}

/* `sum` plus `index` times `factor`. */
static int32_t add_term(graft_bucketer *state, int32_t sum, int32_t index, graft_extent factor) {
  if (factor.varies || factor.value != 1)
    index = APPLY(mul, index,
                  graft_bucketer_index(state, factor, graft_bucketer_at(state, index)->rank));
  return APPLY(add, sum, index);
}

static int32_t add_steps(graft_bucketer *state, int32_t sum, const graft_strided_access *access,
                         graft_dims dims) {
  const graft_shape padded = graft_padded_sizes(&access->shape);
  for (int32_t d = 0; d < padded.rank; d++)
    if (dims >> d & 1 && access->strides[d].value)
      sum = add_term(state, sum, graft_bucketer_iota(state, &padded, d), access->strides[d]);
  return sum;
}

int32_t graft_bucketer_positions(graft_bucketer *state, const graft_strided_access *access) {
  const int32_t rank = access->shape.exact.rank;
  int32_t first = graft_bucketer_index(state, access->offset, rank);
  if (access->start_word >= 0)
    first = APPLY(add, first, graft_bucketer_index_from_word(state, access->start_word, rank));
  return add_steps(state, first, access, ~0U);
}

static int64_t count_at(graft_bucketer *state, int32_t number) {
  const graft_shape shape = graft_instruction_shape(graft_bucketer_at(state, number));
  return graft_shape_count(&shape);
}

/* A position in the padding may be out of range, which a gather allows. */
static int32_t gather(graft_bucketer *state, int32_t source, int32_t positions,
                      const graft_padded_shape *shape) {
  const int32_t operands[] = {graft_bucketer_flatten(state, source, count_at(state, source)),
                              positions};
  const graft_shape moving = graft_instruction_shape(graft_bucketer_at(state, positions));
  const graft_shape padded = graft_padded_sizes(shape);
  const int32_t found = graft_bucketer_add(
      state, GRAFT_PRIMITIVE_gather, graft_bucketer_at(state, source)->dtype, &moving, operands, 2);
  return graft_bucketer_expand(state, found, &padded);
}

int32_t graft_bucketer_read(graft_bucketer *state, int32_t source,
                            const graft_strided_access *access) {
  graft_layout layout;
  const int64_t reach = graft_access_reach(access);
  if (!graft_access_fixed_layout(access, &layout) || access->start_word >= 0 || reach < 0)
    return gather(state, source, graft_bucketer_positions(state, access), &access->shape);
  if (reach > count_at(state, source)) source = graft_bucketer_flatten(state, source, reach);
  const graft_shape padded = graft_padded_sizes(&access->shape);
  return graft_bucketer_add_strided(state, GRAFT_PRIMITIVE_view,
                                    graft_bucketer_at(state, source)->dtype, &padded, source,
                                    &layout);
}

/* ------------------------------------------------------------------------ Views of padded values
 *
 * A row-major position among the true elements is a mixed-radix number. It has a digit for each
 * varying dimension together with the fixed ones inside it, and one for the dimensions outside all
 * of those. Padding changes only the weights of the digits. */

typedef struct radix {
  int32_t count;
  int64_t weights[GRAFT_MAX_RANK + 1], padded_weights[GRAFT_MAX_RANK + 1]; /* The lowest first. */
  int64_t block; /* The elements inside the innermost varying dimension. */
} radix;

static radix radix_of(const graft_padded_shape *shape) {
  const graft_shape padded = graft_padded_sizes(shape);
  const int64_t count = graft_shape_count(&shape->exact);
  radix found = {.count = 1, .weights = {1}, .padded_weights = {1}};
  int64_t weight = 1, padded_weight = 1;
  for (int32_t d = padded.rank - 1; d >= 0; d--) {
    const bool varies = shape->varying >> d & 1;
    if (varies && !found.block) found.block = weight;
    weight *= shape->exact.sizes[d];
    padded_weight *= padded.sizes[d];
    if (!varies || weight == count) continue;
    found.weights[found.count] = weight;
    found.padded_weights[found.count++] = padded_weight;
  }
  return found;
}

/* It has the sign of the number. The highest digit has no bound. */
static int64_t digit_of(const radix *system, int64_t number, int32_t place) {
  if (place + 1 < system->count) number %= system->weights[place + 1];
  return number / system->weights[place];
}

static int64_t with_padded_weights(const radix *system, int64_t number) {
  int64_t padded = 0;
  for (int32_t place = 0; place < system->count; place++)
    padded += digit_of(system, number, place) * system->padded_weights[place];
  return padded;
}

/* Whether a step of the access can carry from one digit to the next, or borrow from it. */
static bool carries(const radix *system, const graft_strided_access *access) {
  const graft_shape *shape = &access->shape.exact;
  for (int32_t place = 0; place + 1 < system->count; place++) {
    int64_t lowest = digit_of(system, access->offset.value, place), highest = lowest;
    for (int32_t d = 0; d < shape->rank; d++) {
      const int64_t span =
          (shape->sizes[d] - 1) * digit_of(system, access->strides[d].value, place);
      *(span < 0 ? &lowest : &highest) += span;
    }
    if (lowest < 0 || highest >= system->weights[place + 1] / system->weights[place]) return true;
  }
  return false;
}

/* Guesses whether the digits of a stride vary. Those of most do not, since the stride varies only
 * with the weights. A wrong guess costs compiles or speed, and never changes a result. */
static bool digits_vary(const radix *system, const graft_strided_access *access, int32_t dim) {
  const graft_extent stride = access->strides[dim];
  if (!stride.varies) return llabs(stride.value) >= system->weights[1];
  if (digit_of(system, stride.value, 0)) return true;
  for (int32_t place = 1; place < system->count; place++)
    for (int32_t d = 0; d < access->shape.exact.rank; d++) {
      const int64_t inner = llabs(digit_of(system, access->strides[d].value, place));
      if (access->shape.varying >> d & 1 && inner &&
          inner < llabs(digit_of(system, stride.value, place)))
        return true;
    }
  return false;
}

/* The dimensions whose steps never leave a block, and so change no digit but the lowest. */
static graft_dims dims_within_block(const radix *system, const graft_strided_access *access) {
  graft_dims found = 0;
  int64_t highest = access->offset.value % system->block;
  for (int32_t d = 0; d < access->shape.exact.rank; d++) {
    const int64_t stride = access->strides[d].value;
    if (stride % system->block == 0) continue;
    if (stride < 0) return 0;
    found |= 1U << d;
    highest += (access->shape.exact.sizes[d] - 1) * stride;
  }
  return highest < system->block ? found : 0;
}

/* Adds to each position the padding that lies before it, which takes a division for each digit. */
static int32_t padded_positions(graft_bucketer *state, const radix *system,
                                const graft_strided_access *access) {
  const int32_t rank = access->shape.exact.rank;
  const graft_dims inner = dims_within_block(system, access);
  const int32_t outer =
      add_steps(state, graft_bucketer_index(state, access->offset, rank), access, ~inner);
  int32_t sum = outer;
  for (int32_t place = 1; place < system->count; place++) {
    const graft_extent weight = {system->weights[place], true};
    const int64_t base = weight.value / system->weights[place - 1];
    const graft_extent gap = {
        system->padded_weights[place] - base * system->padded_weights[place - 1], true};
    sum = add_term(state, sum, APPLY(div, outer, graft_bucketer_index(state, weight, rank)), gap);
  }
  return add_steps(state, sum, access, inner);
}

int32_t graft_bucketer_view(graft_bucketer *state, const graft_padded_value *source,
                            const graft_strided_access *access) {
  const radix system = radix_of(&source->shape);
  if (system.count == 1) return graft_bucketer_read(state, source->number, access);
  if (carries(&system, access))
    return gather(state, source->number, padded_positions(state, &system, access), &access->shape);

  graft_strided_access moved = *access;
  moved.offset.value = with_padded_weights(&system, access->offset.value);
  moved.offset.varies |= access->offset.value >= system.weights[1];
  for (int32_t d = 0; d < access->shape.exact.rank; d++)
    moved.strides[d] = (graft_extent){with_padded_weights(&system, access->strides[d].value),
                                      digits_vary(&system, access, d)};
  return graft_bucketer_read(state, source->number, &moved);
}

/* ------------------------------------------------------------------------ Packing */

/* Transposes the value, so that the access's strides descend. */
static graft_padded_value in_memory_order(graft_bucketer *state, int32_t value,
                                          const graft_strided_access *access) {
  const graft_shape *exact = &access->shape.exact;
  const graft_shape padded = graft_padded_sizes(&access->shape);
  const graft_layout row_major = graft_layout_row_major(&padded);
  graft_padded_value sorted = {.number = value};
  graft_strided_access transposing = {.start_word = -1};
  for (int32_t d = 0; d < exact->rank; d++) {
    if (exact->sizes[d] == 1) continue;
    int32_t place = 0;
    for (int32_t other = 0; other < exact->rank; other++)
      place += access->strides[other].value > access->strides[d].value;
    sorted.shape.exact.rank++;
    sorted.shape.exact.sizes[place] = exact->sizes[d];
    sorted.shape.varying |= (access->shape.varying >> d & 1) << place;
    transposing.strides[place].value = row_major.strides[d];
  }
  transposing.shape = sorted.shape;
  sorted.number = graft_bucketer_read(state, value, &transposing);
  return sorted;
}

int32_t graft_bucketer_pack(graft_bucketer *state, int32_t value,
                            const graft_strided_access *access, int64_t count) {
  graft_padded_value sorted = in_memory_order(state, value, access);
  const radix system = radix_of(&sorted.shape);
  if (system.count > 1) {
    const graft_strided_access blocks = {
        .shape.exact = {2, {(count - 1) / system.block + 1, system.block}},
        .strides = {{.value = system.block}, {.value = 1}},
        .start_word = -1};
    sorted.number = graft_bucketer_view(state, &sorted, &blocks);
  }
  const int32_t vector = graft_bucketer_flatten(state, sorted.number, count);
  const int32_t zero = graft_bucketer_constant(state, graft_bucketer_at(state, value)->dtype, 1, 0);
  const int32_t position = graft_bucketer_iota(state, &(graft_shape){1, {count}}, 0);
  return graft_bucketer_select_below(state, position, graft_shape_count(&access->shape.exact),
                                     vector, zero);
}
