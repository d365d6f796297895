/* Lowering: the values of nodes, and the loads and stores at their ends. */
#include <assert.h>
#include <stdlib.h>

#include "compiler/kernel/lowerer.h"

graft_kir_value graft_lower_get(graft_lowerer *lowerer, const graft_kir_variable *variable) {
  if (!graft_kir_is_memory(variable)) return graft_kir_read(&lowerer->builder, variable);
  return graft_kir_load(&lowerer->builder, variable, lowerer->position);
}

void graft_lower_set(graft_lowerer *lowerer, const graft_kir_variable *variable,
                     graft_kir_value value) {
  if (graft_kir_is_memory(variable))
    graft_kir_store(&lowerer->builder, variable, lowerer->position, value);
  else
    graft_kir_assign(&lowerer->builder, variable, value);
}

/* ------------------------------------------------------------------------ Arithmetic */

/* Floats are passed as their bits, since no literal is exact in every dialect and locale. */
static graft_dtype carrier_dtype(graft_dtype dtype) {
  return graft_dtype_family(dtype) == GRAFT_FAMILY_REAL ? graft_kir_bits_dtype(dtype) : dtype;
}

graft_kir_value graft_lower_bits(graft_lowerer *lowerer, graft_dtype dtype, uint64_t bits) {
  graft_kir_builder *kir = &lowerer->builder;
  return graft_kir_bitcast(kir, graft_kir_constant(kir, carrier_dtype(dtype), (int64_t)bits),
                           dtype);
}

/* GRAFT_KIR_FUNCTION_COUNT if Graft has none for the primitive. */
static graft_kir_function own_function(graft_primitive primitive) {
  switch (primitive) {
    case GRAFT_PRIMITIVE_exp: return GRAFT_KIR_EXP;
    case GRAFT_PRIMITIVE_log: return GRAFT_KIR_LOG;
    case GRAFT_PRIMITIVE_tanh: return GRAFT_KIR_TANH;
    case GRAFT_PRIMITIVE_erf: return GRAFT_KIR_ERF;
    default: return GRAFT_KIR_FUNCTION_COUNT;
  }
}

/* A library's erf or tanh may stop just short of 1, as libclc's erf does. GELU multiplies that gap
 * by its input, so gelu(-1e12) would be -30,000. Past `limit`, even a double rounds to 1. */
static graft_kir_value saturate(graft_kir_builder *kir, graft_kir_value x, int64_t limit,
                                graft_kir_value result) {
  const graft_dtype dtype = x->type.dtype;
  graft_kir_value is_low = graft_kir_less(kir, x, graft_kir_constant(kir, dtype, -limit));
  graft_kir_value is_high = graft_kir_less(kir, graft_kir_constant(kir, dtype, limit), x);
  result = graft_kir_select(kir, is_low, graft_kir_constant(kir, dtype, -1), result);
  return graft_kir_select(kir, is_high, graft_kir_constant(kir, dtype, 1), result);
}

static graft_kir_value lower_arithmetic(graft_lowerer *lowerer, graft_primitive primitive,
                                        const graft_kir_value *in) {
  assert(in[0]);
  graft_kir_builder *kir = &lowerer->builder;
  const bool is_float32 = in[0]->type.dtype == GRAFT_DTYPE_FLOAT32;
  const bool corrects = is_float32 && lowerer->schedule->corrects_division;
  const graft_kir_function own = own_function(primitive);
  if (is_float32 && lowerer->schedule->has_own_maths && own != GRAFT_KIR_FUNCTION_COUNT)
    return graft_kir_call(kir, own, in);
  if (corrects && primitive == GRAFT_PRIMITIVE_div)
    return graft_kir_call(kir, GRAFT_KIR_DIVIDE, in);

  graft_kir_value result = graft_kir_apply(kir, primitive, in[0], in[1]);
  if (corrects && primitive == GRAFT_PRIMITIVE_sqrt)
    return graft_kir_call(kir, GRAFT_KIR_CORRECT_SQRT, (graft_kir_value[]){in[0], result});
  if (primitive == GRAFT_PRIMITIVE_erf) return saturate(kir, in[0], 6, result);
  if (primitive == GRAFT_PRIMITIVE_tanh) return saturate(kir, in[0], 20, result);
  return result;
}

/* ------------------------------------------------------------------------ Memory */

/* In memory any byte but 0 is true, and the arithmetic of bools counts on 1. */
graft_kir_value graft_lower_load(graft_kir_builder *kir, const graft_kir_variable *memory,
                                 graft_kir_value index) {
  graft_kir_value element = graft_kir_load(kir, memory, index);
  if (memory->type.dtype != GRAFT_DTYPE_BOOL) return element;
  return graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, element);
}

static graft_kir_value lower_strided_load(graft_lowerer *lowerer, int32_t access) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_lowered_access *lowered = &lowerer->accesses[access];
  graft_kir_value offset = graft_lower_offset(lowerer, access);
  if (lowered->memory) return graft_lower_load(kir, lowered->memory, offset);
  return graft_kir_add(kir, lowered->start, graft_kir_convert(kir, offset, GRAFT_DTYPE_INT64));
}

static void declare_numbers(graft_lowerer *lowerer, const char *name, graft_dtype dtype,
                            const int64_t *numbers, int32_t count, graft_kir_value *out_values) {
  for (int32_t i = 0; i < count; i++) {
    const graft_scalar_arg scalar_arg = {.value = (uint64_t)numbers[i]};
    out_values[i] = graft_lower_argument(lowerer, name, dtype, scalar_arg);
  }
}

/* The comparison is unsigned, so that one test rejects negative indices too. */
static graft_kir_value are_in_range(graft_kir_builder *kir, const graft_kir_value *indices,
                                    const graft_kir_value *sizes, int32_t rank) {
  assert(rank > 0);
  graft_kir_value all = NULL;
  for (int32_t d = 0; d < rank; d++) {
    graft_kir_value index = graft_kir_convert(kir, indices[d], GRAFT_DTYPE_UINT64);
    graft_kir_value is_in_range = graft_kir_less(kir, index, sizes[d]);
    all = all ? graft_kir_and(kir, all, is_in_range) : is_in_range;
  }
  return all;
}

/* Of the strides and the offsets of a gather or a scatter. */
static graft_dtype offset_dtype(const graft_lowerer *lowerer, const graft_shape *shape,
                                const graft_layout *layout) {
  double reach = 0;
  for (int32_t d = 0; d < shape->rank; d++)
    reach += (double)(shape->sizes[d] - 1) * (double)llabs(layout->strides[d]);
  return lowerer->lacks_int64 && reach <= INT32_MAX ? GRAFT_DTYPE_INT32 : GRAFT_DTYPE_INT64;
}

/* For indices that are in range, which are therefore not cut. */
static graft_kir_value indexed_offset(graft_kir_builder *kir, const graft_kir_value *indices,
                                      const graft_kir_value *strides, int32_t rank) {
  graft_kir_value sum = NULL;
  for (int32_t d = 0; d < rank; d++) {
    graft_kir_value index = graft_kir_convert(kir, indices[d], strides[d]->type.dtype);
    graft_kir_value term = graft_kir_mul(kir, index, strides[d]);
    sum = sum ? graft_kir_add(kir, sum, term) : term;
  }
  return sum;
}

/* ------------------------------------------------------------------------ A node's own arguments
 */

static int32_t count_arguments(const graft_node *node) {
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_parameter:
    case GRAFT_PRIMITIVE_check: return 1;
    case GRAFT_PRIMITIVE_random: return 2;
    case GRAFT_PRIMITIVE_gather: return 2 * node->operands[0]->shape.rank;
    default: return 0;
  }
}

/* The sizes of its source, and then the strides. */
static void declare_gather(graft_lowerer *lowerer, const graft_node *source,
                           graft_lowered_node *state) {
  const int32_t rank = source->shape.rank;
  graft_place place;
  graft_partition_locate(lowerer->analysis->partition, lowerer->region, source, &place);
  declare_numbers(lowerer, "size", GRAFT_DTYPE_UINT64, source->shape.sizes, rank, state->arguments);
  state->memory = graft_lower_memory(lowerer, &place, source->dtype);
  const graft_dtype dtype = offset_dtype(lowerer, &source->shape, &place.layout);
  /* Where neighbours gather neighbours, as in padding, a known stride makes that one vector load.
   */
  for (int32_t d = 0; d < rank; d++) {
    const int64_t *stride = &place.layout.strides[d];
    if (*stride == 1 && source->shape.sizes[d] > 1 && lowerer->schedule->tile.is_vectorized)
      state->arguments[rank + d] = graft_kir_constant(&lowerer->builder, dtype, 1);
    else
      declare_numbers(lowerer, "stride", dtype, stride, 1, &state->arguments[rank + d]);
  }
}

static void declare_check(graft_lowerer *lowerer, const graft_node *check,
                          graft_lowered_node *state) {
  graft_lowered_region *out = lowerer->out;
  if (out->check_count < GRAFT_MAX_SCALAR_ARGS) out->checks[out->check_count++] = check;
  const graft_place flag = {.buffer_index = lowerer->analysis->partition->buffer_count};
  const graft_scalar_arg token = {.value = (uint64_t)lowerer->check_count++,
                                  .kind = GRAFT_SCALAR_ARG_ASSERT_TOKEN};
  state->memory = graft_lower_memory(lowerer, &flag, GRAFT_DTYPE_UINT64);
  state->arguments[0] = graft_lower_argument(lowerer, "token", GRAFT_DTYPE_UINT64, token);
}

/* A kernel has one seed and one offset, so that its compiler sees which Philox calls are equal. */
static graft_kir_value draw_argument(graft_lowerer *lowerer, const char *name,
                                     graft_scalar_arg wanted) {
  const graft_lowered_region *out = lowerer->out;
  for (const graft_kir_statement *each = out->kernel.prologue; each; each = each->next) {
    const graft_kir_variable *variable = each->variable;
    if (variable->storage == GRAFT_KIR_ARGUMENT && variable->scalar_arg < GRAFT_MAX_SCALAR_ARGS &&
        out->scalar_args[variable->scalar_arg].kind == wanted.kind)
      return graft_kir_read(&lowerer->builder, variable);
  }
  return graft_lower_argument(lowerer, name, GRAFT_DTYPE_UINT64, wanted);
}

/* Does nothing the second time. False if there is no memory. */
static bool declare_arguments(graft_lowerer *lowerer, const graft_node *node) {
  graft_lowered_node *state = graft_lower_node(lowerer, node);
  const int32_t count = count_arguments(node);
  if (state->arguments || !count) return true;
  state->arguments = GRAFT_ARENA_NEW(lowerer->builder.arena, graft_kir_value, count);
  if (!state->arguments) {
    lowerer->builder.is_out_of_memory = true;
    return false;
  }
  if (node->primitive == GRAFT_PRIMITIVE_gather) {
    declare_gather(lowerer, node->operands[0], state);
  } else if (node->primitive == GRAFT_PRIMITIVE_check) {
    declare_check(lowerer, node, state);
  } else if (node->primitive == GRAFT_PRIMITIVE_random) {
    const graft_scalar_arg seed = {.kind = GRAFT_SCALAR_ARG_SEED};
    const graft_scalar_arg offset = {.kind = GRAFT_SCALAR_ARG_OFFSET};
    state->arguments[0] = draw_argument(lowerer, "seed", seed);
    state->arguments[1] = draw_argument(lowerer, "offset", offset);
  } else {
    const graft_scalar_arg bits = {.value = node->bits};
    state->arguments[0] =
        graft_lower_argument(lowerer, "parameter", carrier_dtype(node->dtype), bits);
  }
  return true;
}

/* ------------------------------------------------------------------------ Values */

static graft_kir_value lower_gather(graft_kir_builder *kir, const graft_node *node,
                                    const graft_lowered_node *state,
                                    const graft_kir_value *indices) {
  const int32_t rank = node->operands[0]->shape.rank;
  graft_kir_value is_in_range = are_in_range(kir, indices, state->arguments, rank);
  graft_kir_value offset = indexed_offset(kir, indices, state->arguments + rank, rank);
  graft_kir_value element = graft_lower_load(kir, state->memory, offset);
  return graft_kir_select(kir, is_in_range, element, graft_kir_constant(kir, node->dtype, 0));
}

static void lower_device_assert(graft_lowerer *lowerer, const graft_lowered_node *state,
                                graft_kir_value condition) {
  graft_kir_builder *kir = &lowerer->builder;
  graft_kir_value fails = graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, condition);
  if (lowerer->is_active) fails = graft_kir_and(kir, lowerer->is_active, fails);
  graft_kir_open_if(kir, fails);
  graft_kir_store(kir, state->memory, graft_kir_number(kir, 0), state->arguments[0]);
  graft_kir_close(kir);
}

static graft_kir_value compute(graft_lowerer *lowerer, const graft_node *node) {
  assert(node->primitive != GRAFT_PRIMITIVE_reduce && !graft_node_is_standalone(node));
  graft_kir_builder *kir = &lowerer->builder;
  graft_kir_value in[1 + GRAFT_MAX_RANK] = {NULL};
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
    in[i] = graft_lower_value(lowerer, node->operands[i]);
  if (!declare_arguments(lowerer, node)) return graft_kir_constant(kir, node->dtype, 0);

  const graft_lowered_node *state = graft_lower_node(lowerer, node);
  const graft_kir_value *arguments = state->arguments;
  switch (node->primitive) {
    case GRAFT_PRIMITIVE_constant: return graft_lower_bits(lowerer, node->dtype, node->bits);
    case GRAFT_PRIMITIVE_parameter: return graft_kir_bitcast(kir, arguments[0], node->dtype);
    case GRAFT_PRIMITIVE_convert: return graft_kir_convert(kir, in[0], node->dtype);
    case GRAFT_PRIMITIVE_select: return graft_kir_select(kir, in[0], in[1], in[2]);
    case GRAFT_PRIMITIVE_materialize: return in[0];
    case GRAFT_PRIMITIVE_check: lower_device_assert(lowerer, state, in[1]); return in[0];
    case GRAFT_PRIMITIVE_gather: return lower_gather(kir, node, state, in + 1);
    case GRAFT_PRIMITIVE_random: {
      graft_kir_value counter = graft_kir_convert(kir, in[0], GRAFT_DTYPE_UINT64);
      const graft_kir_value operands[] = {arguments[0], arguments[1], counter};
      return graft_kir_call(kir, GRAFT_KIR_RANDOM, operands);
    }
    default: return lower_arithmetic(lowerer, node->primitive, in);
  }
}

/* A function of math.h other than sqrt costs more than a store and a load, so later sweeps get its
 * result from an array. */
static void cache_if_costly(graft_lowerer *lowerer, const graft_node *node) {
  graft_lowered_node *state = graft_lower_node(lowerer, node);
  if (!lowerer->free_cache_count || !state->varies || node->primitive <= GRAFT_PRIMITIVE_sqrt)
    return;
  lowerer->free_cache_count--;
  state->saved = graft_kir_kernel_array(&lowerer->builder, GRAFT_KIR_PRIVATE, "cache", node->dtype,
                                        lowerer->schedule->along.cache_length);
  graft_lower_set(lowerer, state->saved, state->value);
}

graft_kir_value graft_lower_value(graft_lowerer *lowerer, const graft_node *node) {
  graft_kir_builder *kir = &lowerer->builder;
  graft_lowered_node *state = graft_lower_node(lowerer, node);
  if (graft_kir_scope_is_open(kir, state->scope)) return state->value;

  const int32_t access = lowerer->analysis->facts[node->id].access;
  graft_kir_value value;
  if (state->saved)
    value = graft_lower_get(lowerer, state->saved);
  else if (access >= 0)
    value = lower_strided_load(lowerer, access);
  else
    value = compute(lowerer, node);
  state->value = graft_kir_let(kir, "v", value);
  state->scope = graft_kir_current_scope(kir);
  if (!state->saved && access < 0) cache_if_costly(lowerer, node);
  return state->value;
}

/* ------------------------------------------------------------------------ Stores */

/* The first round guesses that the element is zero, which spares a read that is not atomic. */
static void combine_atomically(graft_kir_builder *kir, graft_primitive combiner,
                               const graft_kir_variable *memory, graft_kir_value offset,
                               graft_kir_value update) {
  const graft_dtype dtype = memory->type.dtype;
  const graft_dtype bits = graft_kir_bits_dtype(dtype);
  const graft_kir_variable *guess =
      graft_kir_mutable(kir, "expected", graft_kir_constant(kir, bits, 0));
  graft_kir_value expected = graft_kir_read(kir, guess);

  graft_kir_open_while(kir, graft_kir_constant(kir, GRAFT_DTYPE_BOOL, 1));
  graft_kir_value old = graft_kir_let(kir, "old", graft_kir_bitcast(kir, expected, dtype));
  graft_kir_value combined = graft_kir_apply(kir, combiner, old, update);
  graft_kir_value desired = graft_kir_let(kir, "desired", graft_kir_bitcast(kir, combined, bits));
  graft_kir_value seen = graft_kir_compare_and_swap(kir, memory, offset, expected, desired);
  graft_kir_open_if(kir, graft_kir_apply(kir, GRAFT_PRIMITIVE_eq, seen, expected));
  graft_kir_break(kir);
  graft_kir_close(kir);
  graft_kir_assign(kir, guess, seen);
  graft_kir_close(kir);
}

/* A GPU's atomic add of floats takes subnormals for 0. That changes nothing if the update is at
 * least 2^-100: a subnormal is then lost in the rounding, and no sum is one. */
static void add_natively(graft_lowerer *lowerer, const graft_kir_variable *memory,
                         graft_kir_value offset, graft_kir_value update) {
  graft_kir_builder *kir = &lowerer->builder;
  if (memory->type.dtype != GRAFT_DTYPE_FLOAT32) {
    graft_kir_atomic_add(kir, memory, offset, update);
    return;
  }
  graft_kir_value size = graft_kir_apply(kir, GRAFT_PRIMITIVE_abs, update, NULL);
  graft_kir_value least = graft_lower_bits(lowerer, GRAFT_DTYPE_FLOAT32, (127 - 100) << 23);
  graft_kir_value is_tiny = graft_kir_let(kir, "is_tiny", graft_kir_less(kir, size, least));
  graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, is_tiny));
  graft_kir_atomic_add(kir, memory, offset, update);
  graft_kir_close(kir);

  /* Zeros are common in gradients, and change only a -0. */
  graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, update));
  graft_kir_value negative_zero = graft_kir_constant(kir, GRAFT_DTYPE_UINT32, INT64_C(1) << 31);
  graft_kir_compare_and_swap(kir, memory, offset, negative_zero,
                             graft_kir_bitcast(kir, update, GRAFT_DTYPE_UINT32));
  graft_kir_close(kir);

  graft_kir_open_if(
      kir, graft_kir_and(kir, is_tiny, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, update)));
  combine_atomically(kir, GRAFT_PRIMITIVE_add, memory, offset, update);
  graft_kir_close(kir);
}

/* An integer's sum can be made one half at a time. For all else, partition_values.c has seen to it
 * that only one lane updates the element. */
static void combine_in_halves(graft_kir_builder *kir, graft_primitive combiner,
                              const graft_kir_variable *memory, graft_kir_value offset,
                              graft_kir_value update) {
  if (combiner == GRAFT_PRIMITIVE_add && graft_dtype_is_integer(memory->type.dtype)) {
    graft_kir_atomic_add(kir, memory, offset, update);
    return;
  }
  graft_kir_value old = graft_kir_let(kir, "old", graft_kir_load(kir, memory, offset));
  graft_kir_store(kir, memory, offset, graft_kir_apply(kir, combiner, old, update));
}

static void lower_scatter(graft_lowerer *lowerer, const graft_kernel_store *store,
                          const graft_kir_variable *memory) {
  graft_kir_builder *kir = &lowerer->builder;
  const graft_node *node = store->value;
  const int32_t rank = node->shape.rank;
  graft_kir_value indices[GRAFT_MAX_RANK] = {NULL};
  graft_kir_value sizes[GRAFT_MAX_RANK] = {NULL};
  graft_kir_value strides[GRAFT_MAX_RANK] = {NULL};
  graft_kir_value update = graft_lower_value(lowerer, node->operands[1]);
  for (int32_t d = 0; d < rank; d++) indices[d] = graft_lower_value(lowerer, node->operands[2 + d]);
  declare_numbers(lowerer, "size", GRAFT_DTYPE_UINT64, node->shape.sizes, rank, sizes);
  const graft_layout *layout = &store->place.layout;
  declare_numbers(lowerer, "stride", offset_dtype(lowerer, &node->shape, layout), layout->strides,
                  rank, strides);

  graft_kir_open_if(kir, are_in_range(kir, indices, sizes, rank));
  graft_kir_value offset =
      graft_kir_let(kir, "element", indexed_offset(kir, indices, strides, rank));
  if (node->combiner == GRAFT_PRIMITIVE_select)
    graft_kir_store(kir, memory, offset, update);
  else if (lowerer->lacks_int64 && graft_dtype_size_bytes(node->dtype) == 8)
    combine_in_halves(kir, node->combiner, memory, offset, update);
  else if (node->combiner == GRAFT_PRIMITIVE_add && lowerer->schedule->has_atomic_add &&
           graft_kir_adds_atomically(node->dtype))
    add_natively(lowerer, memory, offset, update);
  else
    combine_atomically(kir, node->combiner, memory, offset, update);
  graft_kir_close(kir);
}

void graft_lower_store(graft_lowerer *lowerer, int32_t store) {
  const graft_kernel_store *stored = &lowerer->region->stores[store];
  const graft_kir_variable *memory = lowerer->accesses[store].memory;
  if (stored->scatters) {
    lower_scatter(lowerer, stored, memory);
    return;
  }
  graft_kir_value value = graft_lower_value(lowerer, stored->value);
  graft_kir_store(&lowerer->builder, memory, graft_lower_offset(lowerer, store), value);
}
