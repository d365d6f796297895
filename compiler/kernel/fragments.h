/* Matrices of 16-bit floats in workgroup memory, and their products by fragments.
 * graft_target.fragment_dtypes says which lane holds which element of a fragment. */
#ifndef GRAFT_KERNEL_FRAGMENTS_H
#define GRAFT_KERNEL_FRAGMENTS_H

#include "compiler/kernel/builder.h"

enum {
  GRAFT_CHUNK_LENGTH = 8, /* Elements that stay side by side in a tile. They take 16 bytes. */
  GRAFT_CHUNK_WORDS = 4,  /* The uint32 that hold a chunk, or a lane's share of a 16 by 16 part. */
};

/* A private array for so many chunks, as words, so that no compiler takes them apart. */
const graft_kir_variable *graft_chunks_of_zeros(graft_kir_builder *kir, int32_t count);

/* Lines of a power of two of elements, from 16 on. The chunks of each line are permuted, so that
 * neither 8 chunks in a row nor the same chunk of 8 lines share a bank. */
typedef struct graft_tile {
  const graft_kir_variable *memory;
  int32_t line_length;
} graft_tile;

graft_tile graft_tile_declare(graft_kir_builder *kir, const char *name, graft_dtype dtype,
                              int32_t line_count, int32_t line_length);

/* Of an element, in the tile's memory. */
graft_kir_value graft_tile_index(graft_kir_builder *kir, graft_tile tile, graft_kir_value line,
                                 graft_kir_value position);

/* Of the element at `position + step`, where `step` is constant once loops are unrolled, and
 * `phase` equals the line modulo 8. Many such indices then differ by constants, and share a
 * register. */
graft_kir_value graft_tile_index_after(graft_kir_builder *kir, graft_tile tile,
                                       graft_kir_value line, graft_kir_value phase,
                                       graft_kir_value position, graft_kir_value step);

/* Where a factor lies in a tile. Its side is the rows of a left factor, or a right one's columns.
 */
typedef struct graft_tile_part {
  graft_tile tile;
  bool is_along_depth;            /* Whether a line runs along the depth, or along the side. */
  graft_kir_value line, position; /* Of its first element. Multiples of 16. */
} graft_tile_part;

/* Declares a private array, and loads the fragments for `length` positions of the side and 16 of
 * the depth, from `depth` on. `length` and `depth` are multiples of 16. */
const graft_kir_variable *graft_fragments_load_left(graft_kir_builder *kir, graft_tile_part part,
                                                    int32_t length, int32_t depth);
const graft_kir_variable *graft_fragments_load_right(graft_kir_builder *kir, graft_tile_part part,
                                                     int32_t length, int32_t depth);

/* A private array of zeros, which holds a lane's share of so many rows and columns of sums. */
const graft_kir_variable *graft_fragments_sums(graft_kir_builder *kir, const char *name,
                                               int32_t rows, int32_t columns);

/* Makes all of a private array 0. */
void graft_fragments_clear(graft_kir_builder *kir, const graft_kir_variable *array);

/* Adds the product of all the fragments in `left` and in `right` to `sums`. The four sums of
 * fragment (i, j) are then at 4 * (i * the fragments in `right` + j). */
void graft_fragments_multiply(graft_kir_builder *kir, graft_dtype dtype,
                              const graft_kir_variable *sums, const graft_kir_variable *left,
                              const graft_kir_variable *right);

#endif
