/* Lowering: a kernel's arguments, its strided accesses and its coordinates. */
#include <assert.h>
#include <string.h>

#include "compiler/kernel/lowerer.h"
#include "runtime/base/status.h"

/* ------------------------------------------------------------------------ Arguments */

/* A kernel with too many arguments is still built to its end, and declined afterwards. */
static bool has_room_for_scalar_arg(const graft_lowerer *lowerer) {
  return lowerer->out->kernel.scalar_arg_count < GRAFT_MAX_SCALAR_ARGS;
}

static void bind_next_scalar_arg(graft_lowerer *lowerer, graft_scalar_arg scalar_arg) {
  if (has_room_for_scalar_arg(lowerer))
    lowerer->out->scalar_args[lowerer->out->kernel.scalar_arg_count] = scalar_arg;
}

graft_kir_value graft_lower_argument(graft_lowerer *lowerer, const char *name, graft_dtype dtype,
                                     graft_scalar_arg scalar_arg) {
  bind_next_scalar_arg(lowerer, scalar_arg);
  return graft_kir_argument(&lowerer->builder, name, dtype);
}

graft_kir_value graft_lower_size(graft_lowerer *lowerer, const char *name, int64_t size) {
  const graft_scalar_arg scalar_arg = {.value = (uint64_t)size};
  return graft_lower_argument(lowerer, name, lowerer->schedule->index_dtype, scalar_arg);
}

static int32_t add_buffer(graft_lowerer *lowerer, int32_t buffer_index, graft_dtype dtype) {
  if (!has_room_for_scalar_arg(lowerer)) return 0;
  const int32_t buffer = graft_kir_add_buffer(&lowerer->builder, dtype);
  lowerer->out->buffer_indices[buffer] = buffer_index;
  return buffer;
}

static int32_t find_buffer(graft_lowerer *lowerer, int32_t buffer_index, graft_dtype dtype) {
  const graft_lowered_region *out = lowerer->out;
  for (int32_t i = 0; i < out->kernel.buffer_count; i++)
    if (out->buffer_indices[i] == buffer_index && out->kernel.buffer_dtypes[i] == dtype) return i;
  return add_buffer(lowerer, buffer_index, dtype);
}

static const graft_kir_variable *declare_memory(graft_lowerer *lowerer, const graft_place *place,
                                                graft_dtype dtype, int32_t buffer) {
  const graft_scalar_arg start = {
      .value = (uint64_t)place->layout.offset,
      .kind = GRAFT_SCALAR_ARG_START,
      .buffer_index = place->buffer_index,
      .element_bytes = graft_dtype_size_bytes(dtype),
  };
  bind_next_scalar_arg(lowerer, start);
  return graft_kir_global(&lowerer->builder, "p", dtype, buffer);
}

const graft_kir_variable *graft_lower_memory(graft_lowerer *lowerer, const graft_place *place,
                                             graft_dtype dtype) {
  return declare_memory(lowerer, place, dtype, find_buffer(lowerer, place->buffer_index, dtype));
}

const graft_kir_variable *graft_lower_separate_memory(graft_lowerer *lowerer,
                                                      const graft_place *place, graft_dtype dtype) {
  return declare_memory(lowerer, place, dtype, add_buffer(lowerer, place->buffer_index, dtype));
}

/* ------------------------------------------------------------------------ Strided accesses */

static graft_kir_value lower_stride(graft_lowerer *lowerer, int32_t loop, int64_t stride) {
  const bool is_specialized = lowerer->schedule->specialized_loops >> loop & 1;
  if (is_specialized && stride == 0) return NULL;
  if (is_specialized && stride == 1) return graft_kir_number(&lowerer->builder, 1);
  return graft_lower_size(lowerer, "stride", stride);
}

/* How many loops, from the outermost, an access can move with. */
static int32_t count_moving_loops(const graft_lowerer *lowerer, int32_t access) {
  const graft_domain *domain = &lowerer->schedule->domain;
  if (lowerer->schedule->kind == GRAFT_SCHEDULE_TILED) return 0;
  if (access < lowerer->region->store_count && lowerer->region->stores[access].scatters) return 0;
  if (graft_analysis_is_per_row(lowerer->analysis, domain->accesses[access].node))
    return domain->outer_rank;
  return domain->loops.rank;
}

static void lower_accesses(graft_lowerer *lowerer) {
  const graft_domain *domain = &lowerer->schedule->domain;
  for (int32_t i = 0; i < domain->access_count; i++) {
    const graft_strided_access *access = &domain->accesses[i];
    const graft_layout *layout = &access->place.layout;
    graft_lowered_access *lowered = &lowerer->accesses[i];
    *lowered = (graft_lowered_access){.memory = NULL};
    if (graft_strided_access_is_iota(access)) {
      const graft_scalar_arg start = {.value = (uint64_t)layout->offset};
      lowered->start = graft_lower_argument(lowerer, "start", GRAFT_DTYPE_INT64, start);
    } else {
      lowered->memory = graft_lower_memory(lowerer, &access->place, access->node->dtype);
    }
    const int32_t loop_count = count_moving_loops(lowerer, i);
    for (int32_t loop = 0; loop < loop_count; loop++)
      lowered->strides[loop] = lower_stride(lowerer, loop, layout->strides[loop]);
  }
}

graft_kir_value graft_lower_offset(graft_lowerer *lowerer, int32_t access) {
  graft_kir_builder *kir = &lowerer->builder;
  graft_kir_value sum = lowerer->accesses[access].offset;
  for (int32_t loop = 0; loop < lowerer->schedule->domain.loops.rank; loop++) {
    graft_kir_value stride = lowerer->accesses[access].strides[loop];
    if (!stride) continue;
    graft_kir_value term = lowerer->coordinates[loop];
    assert(term);
    if (!graft_kir_is_constant(stride, 1)) term = graft_kir_mul(kir, term, stride);
    sum = sum ? graft_kir_add(kir, sum, term) : term;
  }
  return sum ? sum : graft_kir_number(kir, 0);
}

/* Clears the state of the node and of all that it needs. Returns whether it varies. */
static bool prepare_node(graft_lowerer *lowerer, const graft_node *node) {
  const graft_schedule *schedule = lowerer->schedule;
  graft_lowered_node *state = graft_lower_node(lowerer, node);
  const int32_t stamp = lowerer->region->number + 1;
  if (state->stamp == stamp) return state->varies;
  *state = (graft_lowered_node){.stamp = stamp};

  const int32_t access = lowerer->analysis->facts[node->id].access;
  if (access >= 0) {
    for (int32_t loop = 0; loop < schedule->domain.loops.rank; loop++)
      if (schedule->inner_loops >> loop & 1 && lowerer->accesses[access].strides[loop])
        state->varies = true;
    return state->varies;
  }
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
    state->varies |= prepare_node(lowerer, node->operands[i]);
  if (node->primitive == GRAFT_PRIMITIVE_reduce) {
    const graft_dims outer_loops = (1U << schedule->domain.outer_rank) - 1;
    state->varies = schedule->inner_loops & outer_loops;
  }
  return state->varies;
}

/* ------------------------------------------------------------------------ Coordinates */

/* 2^(bits + shift) / divisor, rounded up, by long division. With 2^shift no less than the divisor,
 * the rounding cannot carry the quotient of a dividend below 2^bits to the next integer. */
static uint64_t scaled_reciprocal(uint64_t divisor, uint64_t bits, uint64_t shift) {
  uint64_t quotient = 1 / divisor, rest = 1 % divisor;
  for (uint64_t i = 0; i < bits + shift; i++) {
    rest *= 2;
    quotient = 2 * quotient + (rest >= divisor);
    if (rest >= divisor) rest -= divisor;
  }
  return quotient + (rest != 0);
}

/* One word holds the factor, and above it the shift. No launch could finish 2^56 positions. */
graft_kir_value graft_lower_reciprocal(graft_lowerer *lowerer, int64_t divisor) {
  const graft_schedule *schedule = lowerer->schedule;
  if (schedule->lanes == 1 || lowerer->lacks_int64) return NULL;
  const bool is_wide = schedule->index_dtype != GRAFT_DTYPE_INT32;
  assert(divisor > 0 && (is_wide || divisor <= INT32_MAX));
  uint64_t shift = 0;
  while (UINT64_C(1) << shift < (uint64_t)divisor) shift++;
  const uint64_t factor = scaled_reciprocal((uint64_t)divisor, is_wide ? 56 : 31, shift);
  const graft_scalar_arg both = {.value = shift << (is_wide ? 58 : 32) | factor};
  return graft_lower_argument(lowerer, "reciprocal", GRAFT_DTYPE_UINT64, both);
}

graft_kir_value graft_lower_divide(graft_lowerer *lowerer, graft_kir_value dividend,
                                   graft_kir_value divisor, graft_kir_value reciprocal,
                                   graft_kir_value *out_remainder) {
  graft_kir_builder *kir = &lowerer->builder;
  if (!reciprocal) {
    if (out_remainder)
      *out_remainder = graft_kir_let(kir, "c", graft_kir_rem(kir, dividend, divisor));
    return graft_kir_let(kir, "c", graft_kir_div(kir, dividend, divisor));
  }
  const graft_kir_value operands[] = {dividend, reciprocal};
  const graft_kir_function function =
      dividend->type.dtype == GRAFT_DTYPE_INT32 ? GRAFT_KIR_QUOTIENT : GRAFT_KIR_WIDE_QUOTIENT;
  graft_kir_value quotient = graft_kir_let(kir, "c", graft_kir_call(kir, function, operands));
  graft_kir_value remainder = graft_kir_sub(kir, dividend, graft_kir_mul(kir, quotient, divisor));
  if (out_remainder) *out_remainder = graft_kir_let(kir, "c", remainder);
  return quotient;
}

void graft_lower_loop_sizes(graft_lowerer *lowerer, int32_t first, int32_t end) {
  const graft_shape *loops = &lowerer->schedule->domain.loops;
  for (int32_t loop = first + 1; loop < end; loop++) {
    lowerer->sizes[loop] = graft_lower_size(lowerer, "size", loops->sizes[loop]);
    lowerer->reciprocals[loop] = graft_lower_reciprocal(lowerer, loops->sizes[loop]);
  }
}

void graft_lower_coordinates(graft_lowerer *lowerer, graft_kir_value position, int32_t first,
                             int32_t end) {
  if (first >= end) return;
  for (int32_t loop = end - 1; loop > first; loop--)
    position = graft_lower_divide(lowerer, position, lowerer->sizes[loop],
                                  lowerer->reciprocals[loop], &lowerer->coordinates[loop]);
  lowerer->coordinates[first] = position;
}

/* ------------------------------------------------------------------------ Kernels */

graft_kir_value graft_lower_group_factor(graft_lowerer *lowerer) {
  graft_kir_builder *kir = &lowerer->builder;
  graft_kir_value lanes = graft_kir_builtin(kir, GRAFT_KIR_LANE_COUNT);
  return graft_kir_div(kir, graft_kir_number(kir, lowerer->schedule->lanes), lanes);
}

/* The group's number among those of all launches. */
static graft_kir_value lower_group(graft_lowerer *lowerer) {
  const graft_schedule *schedule = lowerer->schedule;
  graft_kir_builder *kir = &lowerer->builder;
  graft_kir_value group = graft_kir_builtin(kir, GRAFT_KIR_GROUP_INDEX);
  if (schedule->group_count <= schedule->launch_groups) return graft_kir_let(kir, "group", group);

  assert(lowerer->out->kernel.scalar_arg_count == 0);
  graft_kir_value first = graft_lower_size(lowerer, "first_group", 0);
  /* A plugin that has lowered GRAFT_LANES has also multiplied the groups of each earlier launch. */
  if (schedule->lanes > 1) first = graft_kir_mul(kir, first, graft_lower_group_factor(lowerer));
  return graft_kir_let(kir, "group", graft_kir_add(kir, group, first));
}

void graft_lower_begin(graft_lowerer *lowerer, const graft_schedule *schedule, graft_arena *arena,
                       graft_lowered_region *out_region) {
  lowerer->schedule = schedule;
  lowerer->out = out_region;
  lowerer->position = NULL;
  lowerer->is_active = NULL;
  lowerer->free_cache_count = 0;
  memset(lowerer->coordinates, 0, sizeof lowerer->coordinates);
  out_region->check_count = 0;
  graft_kir_begin(&lowerer->builder, arena, schedule->lanes, schedule->index_dtype,
                  &out_region->kernel);
  out_region->kernel.lacks_int64 = lowerer->lacks_int64;
  lowerer->group = lower_group(lowerer);
}

graft_status graft_lower_end(const graft_lowerer *lowerer) {
  if (lowerer->builder.is_out_of_memory) return graft_status_no_memory();
  return lowerer->out->kernel.scalar_arg_count > GRAFT_MAX_SCALAR_ARGS ? GRAFT_DECLINED : NULL;
}

graft_status graft_lower_region(graft_lowerer *lowerer, const graft_schedule *schedule,
                                graft_arena *arena, graft_lowered_region *out_region) {
  lowerer->region = lowerer->analysis->region;
  graft_lower_begin(lowerer, schedule, arena, out_region);
  lower_accesses(lowerer);
  for (int32_t i = 0; i < lowerer->region->store_count; i++)
    prepare_node(lowerer, lowerer->region->stores[i].value);
  switch (schedule->kind) {
    case GRAFT_SCHEDULE_ALONG:
    case GRAFT_SCHEDULE_ACROSS: graft_lower_loops(lowerer); break;
    case GRAFT_SCHEDULE_SQUARES: graft_lower_squares(lowerer); break;
    case GRAFT_SCHEDULE_LANES: graft_lower_lanes(lowerer); break;
    case GRAFT_SCHEDULE_TRANSPOSED: graft_lower_transposed(lowerer); break;
    case GRAFT_SCHEDULE_ORDERED: graft_lower_ordered(lowerer); break;
    case GRAFT_SCHEDULE_TILED:
      if (schedule->contraction.has_fragments)
        graft_lower_fragments(lowerer);
      else
        (schedule->lanes > 1 ? graft_lower_tiles : graft_lower_blocks)(lowerer);
      break;
  }
  return graft_lower_end(lowerer);
}

graft_lowerer *graft_lowerer_create(graft_program *program, const graft_analysis *analysis) {
  graft_lowerer *lowerer = graft_program_take(program, 1, sizeof *lowerer);
  if (!lowerer) return NULL;
  lowerer->analysis = analysis;
  lowerer->lacks_int64 = program->capabilities.lacks_int64;
  lowerer->nodes =
      graft_program_take(program, (size_t)program->node_count, sizeof(graft_lowered_node));
  return lowerer->nodes ? lowerer : NULL;
}
