/* One launch of an FFT. A group loads a tile of signals, side by side as its columns, transforms
 * them in place, and stores them. With one lane, the tile is private and as wide as a vector. With
 * several, it is in workgroup memory, and the lanes share its points and butterflies.
 *
 * All that a pass says is a scalar argument, so one kernel serves every transform of a dtype. */
#ifndef GRAFT_TEMPLATES_FFT_TILE_H
#define GRAFT_TEMPLATES_FFT_TILE_H

#include "compiler/templates/matrix/element.h"

enum {
  GRAFT_FFT_MAX_RADIX = 31, /* Also in fft.formula. */
  GRAFT_FFT_RADIX_BITS = 5,
  GRAFT_FFT_MAX_LOOPS = GRAFT_MAX_RANK + 1,
};

enum { GRAFT_FFT_SOURCE, GRAFT_FFT_SINK };

/* Where a pass loads or stores. Offsets and strides count real numbers. */
typedef struct graft_fft_side {
  graft_place place;
  int64_t count, stride; /* Of a signal's points. */
  bool is_complex;
} graft_fft_side;

typedef struct graft_fft_loop {
  int64_t size;
  int64_t strides[2]; /* By side. */
  bool turns;         /* Whether its coordinate is the k of the pass's twiddle factors. */
} graft_fft_loop;

typedef struct graft_fft_pass {
  graft_dtype dtype; /* Of the parts. */
  int64_t length;
  graft_fft_side sides[2];
  graft_fft_loop loops[GRAFT_FFT_MAX_LOOPS]; /* Over the signals. Columns go along the first. */
  int32_t loop_count;
  int64_t period; /* If not 0, point j is first multiplied by exp(-2 pi i j k / period). */
  bool is_inverse;
  double scale;
} graft_fft_pass;

/* What a target's tiles hold. */
typedef struct graft_fft_room {
  int32_t width;                   /* Of a vector, or 1. */
  int32_t max_length, plane_count; /* The second counts real parts, with their padding. */
} graft_fft_room;

graft_fft_room graft_fft_find_room(const graft_target *target, graft_dtype dtype);
graft_status graft_fft_add_pass(graft_template *context, const graft_fft_pass *pass);

/* ------------------------------------------------------------------------ Within the kernel */

typedef struct graft_fft_tile {
  graft_template *context;
  const graft_fft_pass *pass;
  bool has_lanes;
  int32_t width;

  /* Point j of column c has its real part at j * pitch + c, and its other `imaginary` later. */
  const graft_kir_variable *points;
  int32_t imaginary;
  graft_kir_value length, pitch, column_bits;
  graft_kir_value used; /* How many columns have a signal. */

  const graft_kir_variable *roots;  /* exp(-2 pi i j / length), as pairs. */
  const graft_kir_variable *places; /* By frequency: the point at which the butterflies leave it. */
} graft_fft_tile;

typedef struct graft_fft_point {
  graft_kir_value row, column;
} graft_fft_point;

/* Each opens one loop that the lanes share. The second is over so many rows of the tile, and gives
 * a vector's first column. */
graft_kir_value graft_fft_open_each(const graft_fft_tile *tile, graft_kir_value count);
graft_fft_point graft_fft_open_rows(const graft_fft_tile *tile, graft_kir_value count);

/* Of the real part in `points`. */
graft_kir_value graft_fft_index(const graft_fft_tile *tile, graft_fft_point point);

/* A vector of each part, from that index on. */
graft_element graft_fft_get(const graft_fft_tile *tile, graft_kir_value index);
void graft_fft_set(const graft_fft_tile *tile, graft_kir_value index, graft_element value);

/* A scalar argument of the pass's dtype. */
graft_kir_value graft_fft_real(const graft_fft_tile *tile, const char *name, double number);

void graft_fft_sync(const graft_fft_tile *tile);

/* moves.c. `start` is the offset of the first column's signal. */
void graft_fft_move(const graft_fft_tile *tile, int32_t side, graft_kir_value start);

/* butterflies.c. The first fills `roots` and `places`. The second multiplies by the pass's twiddle
 * factors, where `turn` is the first column's k. The third transforms each column. */
void graft_fft_fill_tables(const graft_fft_tile *tile);
void graft_fft_twiddle(const graft_fft_tile *tile, graft_kir_value turn);
void graft_fft_run_butterflies(const graft_fft_tile *tile);

#endif
