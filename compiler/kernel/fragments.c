#include "compiler/kernel/fragments.h"

#include <assert.h>

enum { BANK_CHUNKS = 8 }; /* So many chunks cover all banks once. */

void graft_fragments_clear(graft_kir_builder *kir, const graft_kir_variable *array) {
  graft_kir_value i = graft_kir_open_unrolled(kir, "i", array->length);
  graft_kir_store(kir, array, i, graft_kir_constant(kir, array->type.dtype, 0));
  graft_kir_close(kir);
}

const graft_kir_variable *graft_chunks_of_zeros(graft_kir_builder *kir, int32_t count) {
  const graft_kir_variable *words = graft_kir_vector_array(
      kir, "chunks", GRAFT_DTYPE_UINT32, count * GRAFT_CHUNK_WORDS, GRAFT_CHUNK_WORDS);
  graft_fragments_clear(kir, words);
  return words;
}

graft_tile graft_tile_declare(graft_kir_builder *kir, const char *name, graft_dtype dtype,
                              int32_t line_count, int32_t line_length) {
  assert(line_length >= 16 && !(line_length & (line_length - 1)));
  const int32_t length = line_count * line_length;
  return (graft_tile){graft_kir_aligned_group_array(kir, name, dtype, length), line_length};
}

/* The permutation depends only on a line's place among 8, which `phase` has too. */
static graft_kir_value permuted_index(graft_kir_builder *kir, graft_tile tile, graft_kir_value line,
                                      graft_kir_value phase, graft_kir_value position) {
  const int32_t line_chunks = tile.line_length / GRAFT_CHUNK_LENGTH;
  graft_kir_value key = graft_kir_modulo(kir, phase, BANK_CHUNKS);
  if (line_chunks < BANK_CHUNKS) key = graft_kir_over(kir, key, BANK_CHUNKS / line_chunks);
  key = graft_kir_times(kir, key, GRAFT_CHUNK_LENGTH);
  return graft_kir_add(kir, graft_kir_times(kir, line, tile.line_length),
                       graft_kir_apply(kir, GRAFT_PRIMITIVE_bit_xor, position, key));
}

graft_kir_value graft_tile_index(graft_kir_builder *kir, graft_tile tile, graft_kir_value line,
                                 graft_kir_value position) {
  return permuted_index(kir, tile, line, line, position);
}

graft_kir_value graft_tile_index_after(graft_kir_builder *kir, graft_tile tile,
                                       graft_kir_value line, graft_kir_value phase,
                                       graft_kir_value position, graft_kir_value step) {
  enum { PERIOD = BANK_CHUNKS * GRAFT_CHUNK_LENGTH };
  position = graft_kir_add(kir, position, graft_kir_modulo(kir, step, PERIOD));
  return graft_kir_add(kir, permuted_index(kir, tile, line, phase, position),
                       graft_kir_times(kir, graft_kir_over(kir, step, PERIOD), PERIOD));
}

/* A load takes four quarters of 8 by 8, and each lane points at one line of one quarter. The second
 * quarter follows the first along the side of a left factor, and along the depth of a right one. */
static const graft_kir_variable *load(graft_kir_builder *kir, graft_tile_part part, int32_t length,
                                      int32_t depth, bool is_left) {
  graft_kir_value lane = graft_kir_builtin(kir, GRAFT_KIR_LANE_INDEX);
  const bool second_has_next_lines = is_left == part.is_along_depth;
  graft_kir_value lines = graft_kir_over(kir, lane, second_has_next_lines ? 8 : 16);
  graft_kir_value chunks = graft_kir_over(kir, lane, second_has_next_lines ? 16 : 8);
  lines = graft_kir_times(kir, graft_kir_modulo(kir, lines, 2), 8);
  lines = graft_kir_add(kir, lines, graft_kir_modulo(kir, lane, 8));
  chunks = graft_kir_times(kir, graft_kir_modulo(kir, chunks, 2), GRAFT_CHUNK_LENGTH);
  graft_kir_value first_line = graft_kir_let(kir, "line", graft_kir_add(kir, part.line, lines));
  graft_kir_value first = graft_kir_let(kir, "at", graft_kir_add(kir, part.position, chunks));

  const graft_kir_variable *fragments = graft_kir_array(
      kir, is_left ? "a" : "b", GRAFT_DTYPE_UINT32, length / 16 * GRAFT_CHUNK_WORDS);
  graft_kir_value i = graft_kir_open_unrolled(kir, "i", length / 16);
  graft_kir_value side = graft_kir_times(kir, i, 16), k = graft_kir_number(kir, depth);
  graft_kir_value line = graft_kir_add(kir, first_line, part.is_along_depth ? side : k);
  graft_kir_value step = part.is_along_depth ? k : side;
  graft_kir_value index = graft_tile_index_after(kir, part.tile, line, lane, first, step);
  graft_kir_fragments(kir, part.is_along_depth ? GRAFT_KIR_LOAD_PLAIN : GRAFT_KIR_LOAD_TRANSPOSED,
                      graft_kir_load(kir, fragments, graft_kir_times(kir, i, GRAFT_CHUNK_WORDS)),
                      graft_kir_load(kir, part.tile.memory, index), NULL);
  graft_kir_close(kir);
  return fragments;
}

const graft_kir_variable *graft_fragments_load_left(graft_kir_builder *kir, graft_tile_part part,
                                                    int32_t length, int32_t depth) {
  return load(kir, part, length, depth, true);
}

const graft_kir_variable *graft_fragments_load_right(graft_kir_builder *kir, graft_tile_part part,
                                                     int32_t length, int32_t depth) {
  return load(kir, part, length, depth, false);
}

const graft_kir_variable *graft_fragments_sums(graft_kir_builder *kir, const char *name,
                                               int32_t rows, int32_t columns) {
  const int32_t length = rows * columns / GRAFT_FRAGMENT_LANES;
  const graft_kir_variable *sums =
      graft_kir_vector_array(kir, name, GRAFT_DTYPE_FLOAT32, length, 2);
  graft_fragments_clear(kir, sums);
  return sums;
}

void graft_fragments_multiply(graft_kir_builder *kir, graft_dtype dtype,
                              const graft_kir_variable *sums, const graft_kir_variable *left,
                              const graft_kir_variable *right) {
  const int32_t right_count = right->length / 2;
  graft_kir_value i = graft_kir_open_unrolled(kir, "i", left->length / 4);
  graft_kir_value j = graft_kir_open_unrolled(kir, "j", right_count);
  graft_kir_value fragment = graft_kir_add(kir, graft_kir_times(kir, i, right_count), j);
  graft_kir_fragments(
      kir, dtype == GRAFT_DTYPE_FLOAT16 ? GRAFT_KIR_MULTIPLY_FLOAT16 : GRAFT_KIR_MULTIPLY_BFLOAT16,
      graft_kir_load(kir, sums, graft_kir_times(kir, fragment, 4)),
      graft_kir_load(kir, left, graft_kir_times(kir, i, 4)),
      graft_kir_load(kir, right, graft_kir_times(kir, j, 2)));
  graft_kir_close(kir);
  graft_kir_close(kir);
}
