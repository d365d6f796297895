/* What each instruction needs, so that its true elements are those that it had without padding. */
#include <math.h>
#include <string.h>

#include "compiler/buckets/bucketer.h"
#include "compiler/ir/listing.h"
#include "runtime/base/dtype.h"
#include "runtime/base/status.h"

/* How a storage is written. If the place of one output varies, they all go into a vector of the
 * storage's length, which one output writes at the end. */
typedef struct storage_plan {
  enum { AS_IT_IS, PACKED, SCATTERED } method;
  int32_t outputs_left;
  graft_dtype dtype; /* Of its first output. */
  bool has_one_dtype;
  int32_t contents; /* If it is SCATTERED: the vector so far, or -1. */
} storage_plan;

typedef struct rewriter {
  graft_bucketer builder;
  const graft_bound_program *from;
  const graft_variation *variations;
  graft_padded_value *values; /* By instruction of `from`. */
  storage_plan *plans;
} rewriter;

/* An instruction of `from`, on its way to the new program. */
typedef struct step {
  const graft_instruction *old;
  const void *attributes;
  graft_variation variation;
  graft_padded_shape shape;
  graft_shape padded;
  int32_t *operands; /* In the new program. */
} step;

static graft_primitive primitive_of(const graft_instruction *instruction) {
  if (!strcmp(instruction->primitive, "matmul")) return GRAFT_PRIMITIVE_dot;
  return graft_primitive_find(instruction->primitive);
}

static step step_at(const rewriter *state, int32_t number) {
  step found = {.old = &state->from->instructions[number],
                .attributes = state->from->attributes[number]};
  if (state->variations) found.variation = state->variations[number];
  found.shape = (graft_padded_shape){graft_instruction_shape(found.old), found.variation.sizes};
  found.padded = graft_padded_sizes(&found.shape);
  return found;
}

static const graft_padded_value *operand_of(const rewriter *state, const step *next, int32_t i) {
  return &state->values[next->old->operands[i]];
}

/* The instruction as it was, but for its sizes and operands. */
static int32_t add_padded(rewriter *state, const step *next) {
  graft_instruction like = *next->old;
  like.operands = next->operands;
  const int32_t number = graft_bucketer_copy(&state->builder, like, &next->padded);
  if (!state->builder.status) state->builder.to.attributes[number] = next->attributes;
  return number;
}

/* ------------------------------------------------------------------------ Strided accesses */

/* The stride along a size of 1 means nothing, but often varies. */
static graft_strided_access access_of(const step *next) {
  graft_strided_access access = {.shape = next->shape,
                                 .offset = {next->old->offset, next->variation.offset},
                                 .start_word = next->old->word};
  for (int32_t d = 0; d < next->old->rank; d++)
    if (next->old->sizes[d] > 1)
      access.strides[d] = (graft_extent){next->old->strides[d], next->variation.strides >> d & 1};
  return access;
}

static bool is_fixed(const step *next) {
  return !next->variation.sizes && !next->variation.strides && !next->variation.offset;
}

static int32_t add_with_layout(rewriter *state, const step *next, const graft_layout *layout) {
  graft_instruction like = *next->old;
  like.operands = next->operands;
  like.strides = layout->strides;
  return graft_bucketer_copy(&state->builder, like, &next->padded);
}

static int64_t length_of(const rewriter *state, int32_t storage, graft_dtype dtype) {
  return (int64_t)(state->from->storages[storage].size_bytes / graft_dtype_size_bytes(dtype));
}

/* An input or an output of all of a storage. */
static int32_t add_whole(rewriter *state, graft_primitive primitive, int32_t storage,
                         graft_dtype dtype, int32_t operand) {
  const graft_shape all = {1, {length_of(state, storage, dtype)}};
  const int32_t number = graft_bucketer_add_strided(&state->builder, primitive, dtype, &all,
                                                    operand, &(graft_layout){.strides = {1}});
  graft_bucketer_at(&state->builder, number)->storage = storage;
  return number;
}

static int32_t add_input(rewriter *state, const step *next) {
  const graft_instruction *old = next->old;
  const graft_strided_access access = access_of(next);
  const int64_t reach = graft_access_reach(&access);
  const bool fits =
      old->word < 0 && reach >= 0 && reach <= length_of(state, old->storage, old->dtype);
  graft_layout layout;
  if (graft_access_fixed_layout(&access, &layout) && (fits || is_fixed(next)))
    return add_with_layout(state, next, &layout);
  const int32_t all = add_whole(state, GRAFT_PRIMITIVE_input, old->storage, old->dtype, 0);
  return graft_bucketer_read(&state->builder, all, &access);
}

static int32_t add_iota(rewriter *state, const step *next) {
  const graft_strided_access access = access_of(next);
  graft_layout layout;
  if (graft_access_fixed_layout(&access, &layout)) return add_with_layout(state, next, &layout);
  return graft_bucketer_expand(&state->builder, graft_bucketer_positions(&state->builder, &access),
                               &next->padded);
}

/* ------------------------------------------------------------------------ Outputs */

static void plan_output(rewriter *state, const step *next) {
  const graft_instruction *old = next->old;
  storage_plan *plan = &state->plans[old->storage];
  if (!plan->outputs_left++)
    *plan = (storage_plan){
        .outputs_left = 1, .dtype = old->dtype, .has_one_dtype = true, .contents = -1};
  plan->has_one_dtype &= old->dtype == plan->dtype;
  if (is_fixed(next) && plan->method == AS_IT_IS) return;

  /* An output writes no element twice, so one with that many elements leaves no gaps. */
  const uint64_t size_bytes =
      (uint64_t)graft_shape_count(&next->shape.exact) * graft_dtype_size_bytes(old->dtype);
  const bool fills = size_bytes == state->from->used_bytes[old->storage] && !old->offset;
  plan->method = fills && plan->outputs_left == 1 ? PACKED : SCATTERED;
}

/* A plugin may drop a storage's old buffer only if an output covers it, slack included. */
static void settle_access(rewriter *state, int32_t number) {
  graft_span *storage = &state->from->storages[number];
  const storage_plan *plan = &state->plans[number];
  if (!plan->outputs_left) return;
  if (plan->method == SCATTERED) storage->access = GRAFT_ACCESS_READ | GRAFT_ACCESS_WRITE;
  if (plan->method != AS_IT_IS || storage->size_bytes == state->from->used_bytes[number]) return;
  if (storage->access & GRAFT_ACCESS_READ) storage->access &= ~(graft_access)GRAFT_ACCESS_REPLACE;
  if (!(storage->access & GRAFT_ACCESS_REPLACE)) return;
  const graft_shape all = {1, {length_of(state, number, plan->dtype)}};
  add_whole(
      state, GRAFT_PRIMITIVE_output, number, plan->dtype,
      graft_bucketer_add(&state->builder, GRAFT_PRIMITIVE_constant, plan->dtype, &all, NULL, 0));
}

/* A scatter leaves out the updates whose index this has put out of range. */
static int32_t drop_padding(rewriter *state, int32_t index, const graft_padded_shape *shape) {
  graft_bucketer *builder = &state->builder;
  if (!shape->varying) return index;
  const int32_t nowhere =
      graft_bucketer_index(builder, (graft_extent){.value = -1}, shape->exact.rank);
  return graft_bucketer_mask(builder, &(graft_padded_value){index, *shape}, ~0U, nowhere);
}

/* Bools are scattered as bytes, since reading a byte as a bool would change it to 0 or 1. */
static int32_t as_bytes(rewriter *state, int32_t bools) {
  graft_bucketer *builder = &state->builder;
  const graft_shape shape = graft_instruction_shape(graft_bucketer_at(builder, bools));
  const int32_t one = graft_bucketer_constant(builder, GRAFT_DTYPE_UINT8, shape.rank, 1);
  const int32_t zero = graft_bucketer_constant(builder, GRAFT_DTYPE_UINT8, shape.rank, 0);
  return graft_bucketer_add(builder, GRAFT_PRIMITIVE_select, GRAFT_DTYPE_UINT8, &shape,
                            (int32_t[]){bools, one, zero}, 3);
}

static int32_t scatter_output(rewriter *state, const step *next) {
  graft_bucketer *builder = &state->builder;
  const int32_t storage = next->old->storage;
  storage_plan *plan = &state->plans[storage];
  if (!plan->has_one_dtype) return graft_bucketer_decline(builder);
  int32_t updates = next->operands[0];
  graft_dtype dtype = plan->dtype;
  if (dtype == GRAFT_DTYPE_BOOL) {
    dtype = state->from->storages[storage].dtype = GRAFT_DTYPE_UINT8;
    updates = as_bytes(state, updates);
  }
  if (plan->contents < 0)
    plan->contents = add_whole(state, GRAFT_PRIMITIVE_input, storage, dtype, 0);
  const graft_strided_access access = access_of(next);
  const int32_t index =
      drop_padding(state, graft_bucketer_positions(builder, &access), &next->shape);
  const graft_shape all = {1, {length_of(state, storage, dtype)}};
  plan->contents = graft_bucketer_add(builder, GRAFT_PRIMITIVE_scatter, dtype, &all,
                                      (int32_t[]){plan->contents, updates, index}, 3);
  graft_bucketer_at(builder, plan->contents)->combiner = "select";
  if (--plan->outputs_left) return 0;
  return add_whole(state, GRAFT_PRIMITIVE_output, storage, dtype, plan->contents);
}

static int32_t add_output(rewriter *state, const step *next) {
  const graft_instruction *old = next->old;
  const storage_plan *plan = &state->plans[old->storage];
  if (plan->method == SCATTERED) return scatter_output(state, next);
  const graft_strided_access access = access_of(next);
  graft_layout layout;
  if (plan->method == AS_IT_IS && graft_access_fixed_layout(&access, &layout))
    return add_with_layout(state, next, &layout);
  const int32_t packed = graft_bucketer_pack(&state->builder, next->operands[0], &access,
                                             length_of(state, old->storage, old->dtype));
  return add_whole(state, GRAFT_PRIMITIVE_output, old->storage, old->dtype, packed);
}

/* ------------------------------------------------------------------------ Masks */

static uint64_t bits_of(graft_dtype dtype, graft_value number) {
  if (!graft_dtype_is_floating(dtype)) return (uint64_t)number.integer;
  return graft_real_bits(dtype, graft_number_part(&number, 0));
}

static graft_value identity_of(const char *combiner, graft_dtype dtype) {
  if (!strcmp(combiner, "max")) return graft_dtype_lowest(dtype);
  if (!strcmp(combiner, "min")) return graft_dtype_highest(dtype);
  if (!strcmp(combiner, "add") && graft_dtype_is_floating(dtype))
    return (graft_value){.kind = GRAFT_KIND_FLOAT, .real = -0.0};
  return (graft_value){.kind = GRAFT_KIND_INT, .integer = !strcmp(combiner, "mul")};
}

/* Selecting, unlike multiplying by 0, also keeps out a NaN or an infinity. */
static void mask_operand(rewriter *state, step *next, int32_t i, graft_dims dims,
                         graft_value filler) {
  const graft_padded_value *operand = operand_of(state, next, i);
  if (!(dims & operand->shape.varying)) return;
  graft_bucketer *builder = &state->builder;
  const graft_dtype dtype = graft_bucketer_at(builder, operand->number)->dtype;
  const uint64_t bits = bits_of(dtype, filler);
  if (bits && graft_dtype_family(dtype) == GRAFT_FAMILY_HALF) graft_bucketer_decline(builder);
  const int32_t number = graft_bucketer_constant(builder, dtype, operand->shape.exact.rank, bits);
  next->operands[i] = graft_bucketer_mask(builder, operand, dims, number);
}

/* The sort is stable, so padding that is as late in the order as any key ends up last. */
static void mask_keys(rewriter *state, step *next, graft_primitive primitive) {
  const graft_padded_value *keys = operand_of(state, next, 0);
  const graft_dtype dtype = graft_bucketer_at(&state->builder, keys->number)->dtype;
  const int32_t dim = __builtin_ctz(next->old->dims);
  if (primitive == GRAFT_PRIMITIVE_topk &&
      next->padded.sizes[dim] > graft_padded_sizes(&keys->shape).sizes[dim])
    graft_bucketer_decline(&state->builder);
  if (state->builder.status) return;
  const bool ends_in_nan = graft_dtype_is_floating(dtype) && !strcmp(next->old->combiner, "min");
  mask_operand(state, next, 0, next->old->dims,
               ends_in_nan ? (graft_value){.kind = GRAFT_KIND_FLOAT, .real = NAN}
                           : identity_of(next->old->combiner, dtype));
}

/* An index into the padding has to give 0, like any other that is out of range. */
static void bound_indices(rewriter *state, step *next) {
  const graft_padded_shape *source = &operand_of(state, next, 0)->shape;
  for (int32_t d = 0; d < source->exact.rank; d++) {
    if (!(source->varying >> d & 1)) continue;
    int32_t *index = &next->operands[1 + d];
    const int32_t nowhere =
        graft_bucketer_index(&state->builder, (graft_extent){.value = -1}, next->old->rank);
    *index = graft_bucketer_select_below(&state->builder, *index, source->exact.sizes[d], *index,
                                         nowhere);
  }
}

static void mask_with_filler(rewriter *state, step *next) {
  const graft_padded_value *operand = operand_of(state, next, 0);
  if (!operand->shape.varying) return;
  const graft_shape ones = graft_shape_reduced(&next->padded, ~0U);
  const int32_t filler = graft_bucketer_expand(&state->builder, next->operands[1], &ones);
  next->operands[0] = graft_bucketer_mask(&state->builder, operand, ~0U, filler);
}

/* ------------------------------------------------------------------------ Concatenating */

/* A part that grows, and one more element, as in a cache of keys. This needs no gather. */
static int32_t append_one(rewriter *state, const step *next, int32_t dim) {
  graft_bucketer *builder = &state->builder;
  const graft_padded_value *first = operand_of(state, next, 0);
  const graft_shape own = graft_padded_sizes(&first->shape);
  const graft_layout layout = graft_layout_row_major(&own);
  graft_strided_access resizing = {.shape = next->shape, .start_word = -1};
  for (int32_t d = 0; d < own.rank; d++) resizing.strides[d].value = layout.strides[d];
  const int32_t resized = graft_shape_equal(&own, &next->padded)
                              ? first->number
                              : graft_bucketer_read(builder, first->number, &resizing);
  return graft_bucketer_select_below(builder, graft_bucketer_iota(builder, &next->padded, dim),
                                     first->shape.exact.sizes[dim], resized, next->operands[1]);
}

/* Joins the padded parts, and then gathers around the padding between them. */
static int32_t add_concatenate(rewriter *state, const step *next) {
  graft_bucketer *builder = &state->builder;
  const graft_instruction *old = next->old;
  const int32_t dim = __builtin_ctz(old->dims);
  graft_dims varying = next->shape.varying;
  for (int32_t i = 0; i < old->operand_count; i++)
    varying |= operand_of(state, next, i)->shape.varying;
  if (!(varying & old->dims)) return add_padded(state, next);
  if (old->operand_count == 2 && operand_of(state, next, 1)->shape.exact.sizes[dim] == 1)
    return append_one(state, next, dim);

  int32_t operands[1 + GRAFT_MAX_RANK] = {0};
  for (int32_t d = 0; d < old->rank; d++)
    operands[1 + d] = graft_bucketer_iota(builder, &next->padded, d);
  const int32_t position = operands[1 + dim];
  step joined = *next;
  int64_t end = joined.padded.sizes[dim] = 0;
  for (int32_t i = 0; i < old->operand_count; i++) {
    const graft_padded_shape *part = &operand_of(state, next, i)->shape;
    end += part->exact.sizes[dim];
    joined.padded.sizes[dim] += graft_padded_sizes(part).sizes[dim];
    if (!(part->varying & old->dims) || i + 1 == old->operand_count) continue;
    const graft_extent gaps = {joined.padded.sizes[dim] - end, true};
    const int32_t later = graft_bucketer_apply(builder, GRAFT_PRIMITIVE_add, position,
                                               graft_bucketer_index(builder, gaps, old->rank));
    operands[1 + dim] =
        graft_bucketer_select_below(builder, position, end, operands[1 + dim], later);
  }
  operands[0] = add_padded(state, &joined);
  return graft_bucketer_add(builder, GRAFT_PRIMITIVE_gather, old->dtype, &next->padded, operands,
                            1 + old->rank);
}

/* ------------------------------------------------------------------------ Instructions */

/* Whether the instruction and its first operand vary only along `dims`, and the others not at all.
 */
static bool varies_only_along(const rewriter *state, const step *next, graft_dims dims) {
  for (int32_t i = 0; i < next->old->operand_count; i++)
    if (operand_of(state, next, i)->shape.varying & ~(i ? 0 : dims)) return false;
  return !(next->shape.varying & ~dims);
}

/* The dimensions along which a whole op computes each element by itself, if bucketing knows any. */
static graft_dims batch_dims(const step *next, graft_primitive primitive) {
  switch (primitive) {
    case GRAFT_PRIMITIVE_conv:
    case GRAFT_PRIMITIVE_conv_input_gradient: return 1;
    case GRAFT_PRIMITIVE_fft: return ~(1U << ((const graft_fft *)next->attributes)->dim);
    case GRAFT_PRIMITIVE_reduce_window: {
      const graft_windows *windows = next->attributes;
      int32_t count = next->old->rank;
      for (size_t i = 0; i < sizeof windows->window / sizeof *windows->window; i++)
        count -= windows->window[i] != 0;
      return (1U << count) - 1;
    }
    default: return 0;
  }
}

static int32_t add_number(rewriter *state, const step *next) {
  if (!next->variation.bits) return add_padded(state, next);
  const int32_t word = graft_bucketer_word(&state->builder, next->old->bits);
  const int32_t number = graft_bucketer_add(&state->builder, GRAFT_PRIMITIVE_parameter,
                                            next->old->dtype, &next->padded, NULL, 0);
  graft_bucketer_at(&state->builder, number)->word = word;
  return number;
}

static int32_t add_step(rewriter *state, step *next) {
  const graft_instruction *old = next->old;
  const graft_primitive primitive = primitive_of(old);
  const graft_value zero = {.kind = GRAFT_KIND_INT};
  switch (primitive) {
    case GRAFT_PRIMITIVE_input: return add_input(state, next);
    case GRAFT_PRIMITIVE_output: return add_output(state, next);
    case GRAFT_PRIMITIVE_iota: return add_iota(state, next);
    case GRAFT_PRIMITIVE_view: {
      const graft_strided_access access = access_of(next);
      return graft_bucketer_view(&state->builder, operand_of(state, next, 0), &access);
    }
    case GRAFT_PRIMITIVE_constant:
    case GRAFT_PRIMITIVE_parameter: return add_number(state, next);
    case GRAFT_PRIMITIVE_concatenate: return add_concatenate(state, next);
    case GRAFT_PRIMITIVE_reduce:
      mask_operand(state, next, 0, old->dims, identity_of(old->combiner, old->dtype));
      break;
    case GRAFT_PRIMITIVE_dot:
      mask_operand(state, next, 0, 1U << 2, zero);
      mask_operand(state, next, 1, 1U << 1, zero);
      break;
    case GRAFT_PRIMITIVE_argsort:
    case GRAFT_PRIMITIVE_sort:
    case GRAFT_PRIMITIVE_topk: mask_keys(state, next, primitive); break;
    case GRAFT_PRIMITIVE_gather: bound_indices(state, next); break;
    case GRAFT_PRIMITIVE_scatter: /* An update that lands in the base's padding does no harm. */
      next->operands[2] =
          drop_padding(state, next->operands[2], &operand_of(state, next, 1)->shape);
      break;
    case GRAFT_PRIMITIVE_pad: mask_with_filler(state, next); break;
    case GRAFT_PRIMITIVE_scan: /* The padding comes after all true elements. */
    case GRAFT_PRIMITIVE_result: break;
    default:
      if (!(graft_primitive_is_elementwise(primitive) && primitive < GRAFT_PRIMITIVE_COUNT) &&
          !varies_only_along(state, next, batch_dims(next, primitive)))
        return graft_bucketer_decline(&state->builder);
  }
  return add_padded(state, next);
}

static graft_status rewrite(rewriter *state, graft_arena *arena) {
  const graft_bound_program *from = state->from;
  for (int32_t number = 0; number < from->instruction_count; number++) {
    if (strcmp(from->instructions[number].primitive, "output") != 0) continue;
    const step next = step_at(state, number);
    plan_output(state, &next);
  }
  for (size_t number = 0; number < from->storage_count; number++)
    settle_access(state, (int32_t)number);
  for (int32_t number = 0; number < from->instruction_count; number++) {
    GRAFT_TRY(state->builder.status);
    step next = step_at(state, number);
    next.operands = GRAFT_ARENA_NEW(arena, int32_t, next.old->operand_count);
    if (!next.operands) return graft_status_no_memory();
    for (int32_t i = 0; i < next.old->operand_count; i++)
      next.operands[i] = operand_of(state, &next, i)->number;
    state->values[number] = (graft_padded_value){add_step(state, &next), next.shape};
  }
  return state->builder.status;
}

graft_status graft_bucket_program(graft_bound_program *program, const graft_variation *variations,
                                  const graft_capabilities *capabilities, graft_arena *arena) {
  rewriter state = {
      .builder = {.to = {.storages = program->storages,
                         .used_bytes = program->used_bytes,
                         .storage_count = program->storage_count,
                         .word_count = program->word_count},
                  .capabilities = capabilities,
                  .index_dtype = capabilities->lacks_int64 ? GRAFT_DTYPE_INT32 : GRAFT_DTYPE_INT64,
                  .max_count = capabilities->lacks_int64 && variations ? INT32_MAX : INT64_MAX,
                  .arena = arena},
      .from = program,
      .variations = variations,
      .values = GRAFT_ARENA_NEW(arena, graft_padded_value, program->instruction_count),
      .plans = GRAFT_ARENA_NEW(arena, storage_plan, program->storage_count)};
  if (!state.values || !state.plans) return graft_status_no_memory();
  memset(state.plans, 0, program->storage_count * sizeof *state.plans);
  GRAFT_TRY(rewrite(&state, arena));
  *program = state.builder.to;
  return NULL;
}
