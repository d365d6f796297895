/* Lowering: a lane that takes a chunk of several elements of the last loop.
 *
 * The chunk of each contiguous access goes through a private array, by one wide load or store if
 * it is whole and aligned. Only the launch knows a tensor's alignment, so the kernel asks. The body
 * is built once, in an unrolled loop over those arrays, which then become registers. */
#include <string.h>

#include "compiler/kernel/lowerer.h"

typedef struct chunk {
  graft_lowerer *lowerer;
  int32_t loop, length;
  graft_kir_value first;    /* The coordinate of its first element. */
  graft_kir_value is_whole; /* All its elements exist, and are adjacent. */
  const graft_kir_variable *arrays[GRAFT_MAX_ACCESSES];
} chunk;

void graft_lower_chunk_sizes(graft_lowerer *lowerer) {
  const graft_schedule *schedule = lowerer->schedule;
  const graft_shape *loops = &schedule->domain.loops;
  const bool is_interleaved = schedule->chunk.is_interleaved;
  lowerer->chunk.loop_size = graft_lower_size(lowerer, "size", schedule->chunk.loop_size);
  lowerer->chunk.spacing =
      graft_lower_size(lowerer, "spacing", is_interleaved ? 1 : schedule->chunk.length);
  lowerer->chunk.step =
      graft_lower_size(lowerer, "step", is_interleaved ? loops->sizes[loops->rank - 1] : 1);
}

static graft_kir_value is_within_loop(const chunk *own, graft_kir_value first,
                                      graft_kir_value last) {
  graft_kir_builder *kir = &own->lowerer->builder;
  graft_kir_value fits = graft_kir_less(kir, last, own->lowerer->chunk.loop_size);
  if (!own->loop) return fits;
  return graft_kir_and(kir, graft_kir_less(kir, graft_kir_number(kir, -1), first), fits);
}

/* Opens two blocks, and sets the coordinate. Returns the element's place in the arrays. */
static graft_kir_value open_elements(const chunk *own) {
  graft_lowerer *lowerer = own->lowerer;
  graft_kir_builder *kir = &lowerer->builder;
  graft_kir_value i = graft_kir_counter(kir, "i", lowerer->schedule->index_dtype);
  graft_kir_value has_next = graft_kir_less(kir, i, graft_kir_number(kir, own->length));
  graft_kir_value next = graft_kir_add(kir, i, graft_kir_number(kir, 1));
  graft_kir_open_for(kir, i, graft_kir_number(kir, 0), has_next, next)->vectorization =
      GRAFT_KIR_UNROLLED;
  graft_kir_value at = graft_kir_add(kir, own->first, graft_kir_mul(kir, i, lowerer->chunk.step));
  lowerer->coordinates[own->loop] = graft_kir_let(kir, "c", at);
  at = lowerer->coordinates[own->loop];
  graft_kir_open_if(kir, is_within_loop(own, at, at));
  return i;
}

static void close_elements(const chunk *own) {
  graft_kir_close(&own->lowerer->builder);
  graft_kir_close(&own->lowerer->builder);
  own->lowerer->coordinates[own->loop] = own->first;
}

/* Between an access's memory and its array. */
static void move_chunk(const chunk *own, int32_t access, bool is_store) {
  graft_lowerer *lowerer = own->lowerer;
  graft_kir_builder *kir = &lowerer->builder;
  const graft_kir_variable *memory = lowerer->accesses[access].memory, *array = own->arrays[access];
  const graft_kir_variable *to = is_store ? memory : array, *from = is_store ? array : memory;
  graft_kir_value start = graft_kir_let(kir, "start", graft_lower_offset(lowerer, access));
  graft_kir_value is_aligned = graft_kir_is_aligned(kir, memory, start, array->alignment_bytes);
  graft_kir_value is_wide =
      graft_kir_let(kir, "is_wide", graft_kir_and(kir, own->is_whole, is_aligned));

  graft_kir_open_if(kir, is_wide);
  graft_kir_value zero = graft_kir_number(kir, 0);
  graft_kir_copy(kir, to, is_store ? start : zero, from, is_store ? zero : start, own->length);
  graft_kir_close(kir);

  graft_kir_open_if(kir, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, is_wide));
  graft_kir_value i = open_elements(own);
  graft_kir_value offset = graft_kir_add(kir, start, graft_kir_mul(kir, i, lowerer->chunk.step));
  graft_kir_store(kir, to, is_store ? offset : i, graft_kir_load(kir, from, is_store ? i : offset));
  close_elements(own);
  graft_kir_close(kir);
}

static bool is_contiguous(const chunk *own, int32_t access) {
  const graft_lowered_access *lowered = &own->lowerer->accesses[access];
  return lowered->memory && graft_kir_is_constant(lowered->strides[own->loop], 1);
}

/* False if the access is not contiguous, and so goes straight to its memory. */
static bool add_array(chunk *own, int32_t access) {
  const graft_lowered_access *lowered = &own->lowerer->accesses[access];
  if (!is_contiguous(own, access)) return false;
  own->arrays[access] = graft_kir_vector_array(
      &own->lowerer->builder, "chunk", lowered->memory->type.dtype, own->length, own->length);
  return true;
}

static void load_chunks(graft_lowerer *lowerer, const graft_node *node, const void *context) {
  if (!graft_lower_is_first_visit(lowerer, node) || graft_lower_node(lowerer, node)->saved) return;
  chunk *own = *(chunk *const *)context;
  const int32_t access = lowerer->analysis->facts[node->id].access;
  if (access >= 0) {
    if (add_array(own, access)) move_chunk(own, access, false);
    return;
  }
  for (int32_t i = graft_node_first_aligned(node); i < node->operand_count; i++)
    load_chunks(lowerer, node->operands[i], context);
}

/* The sweep's work on each element, with the arrays in place of memory. */
static void lower_elements(const chunk *own, const graft_sweep *sweep) {
  graft_lowerer *lowerer = own->lowerer;
  graft_lowered_access in_memory[GRAFT_MAX_ACCESSES];
  memcpy(in_memory, lowerer->accesses, sizeof in_memory);
  graft_kir_value i = open_elements(own);
  for (int32_t access = 0; access < GRAFT_MAX_ACCESSES; access++)
    if (own->arrays[access])
      lowerer->accesses[access] =
          (graft_lowered_access){.memory = own->arrays[access], .offset = i};
  graft_lower_terms(lowerer, sweep);
  graft_lower_stores(lowerer, sweep->stores);
  close_elements(own);
  memcpy(lowerer->accesses, in_memory, sizeof in_memory);
}

/* The coordinate of the chunk's first element. Where a row does not start at a multiple of the
 * length, its chunks start that much earlier, so that they are aligned all the same. */
static graft_kir_value find_first(const chunk *own, graft_kir_value is_adjacent) {
  graft_lowerer *lowerer = own->lowerer;
  graft_kir_builder *kir = &lowerer->builder;
  graft_kir_value first =
      graft_kir_mul(kir, lowerer->coordinates[own->loop], lowerer->chunk.spacing);
  const int32_t access_count = lowerer->schedule->domain.access_count;
  int32_t access = 0;
  while (access < access_count && !is_contiguous(own, access)) access++;
  if (!own->loop || access == access_count) return first;
  graft_kir_value zero = lowerer->coordinates[own->loop] = graft_kir_number(kir, 0);
  graft_kir_value shift =
      graft_kir_index(kir, GRAFT_PRIMITIVE_bit_and, graft_lower_offset(lowerer, access),
                      graft_kir_number(kir, own->length - 1));
  return graft_kir_sub(kir, first, graft_kir_select(kir, is_adjacent, shift, zero));
}

void graft_lower_chunk(graft_lowerer *lowerer, const graft_sweep *sweep) {
  graft_kir_builder *kir = &lowerer->builder;
  chunk own = {
      .lowerer = lowerer,
      .loop = lowerer->schedule->domain.loops.rank - 1,
      .length = lowerer->schedule->chunk.length,
  };
  graft_kir_value is_adjacent =
      graft_kir_apply(kir, GRAFT_PRIMITIVE_eq, lowerer->chunk.step, graft_kir_number(kir, 1));
  own.first = graft_kir_let(kir, "first", find_first(&own, is_adjacent));
  lowerer->coordinates[own.loop] = own.first;
  graft_kir_value fits =
      is_within_loop(&own, own.first, graft_kir_plus(kir, own.first, own.length - 1));
  own.is_whole = graft_kir_let(kir, "is_whole", graft_kir_and(kir, is_adjacent, fits));

  graft_lower_visit_roots(lowerer, sweep, load_chunks, &(chunk *){&own});
  const int32_t store_count = lowerer->region->store_count;
  for (int32_t store = 0; store < store_count; store++)
    if (sweep->stores >> store & 1) add_array(&own, store);
  lower_elements(&own, sweep);
  for (int32_t store = 0; store < store_count; store++)
    if (own.arrays[store]) move_chunk(&own, store, true);
}
