/* Divides a transform into passes whose signals fit a tile.
 *
 * A long one is a Stockham FFT with large radices. If the earlier passes' lengths multiply to
 * `done`, a pass of length r loads point j of signal (a, k) from (j * rest + a) * done + k, and
 * stores frequency q at (a * r + q) * done + k. So the result needs no reordering, and the last
 * pass, where `rest` is 1, works in place. */
#include "compiler/templates/fft/fft.h"

#include <math.h>

#include "compiler/templates/fft/tile.h"
#include "runtime/base/status.h"

enum {
  MAX_PASSES = 64,
  MAX_SPLIT_LENGTH = 1024, /* Of a pass among several, with one lane. */
  MIN_SPLIT_COLUMNS = 4,   /* With several lanes, so that a row of a tile fills a sector. */
};

static bool has_small_factors(int64_t length) {
  for (int64_t radix = 2; radix <= GRAFT_FFT_MAX_RADIX; radix++)
    while (length % radix == 0) length /= radix;
  return length == 1;
}

bool graft_template_accepts_fft(const graft_target *target, const graft_node *op) {
  const graft_fft *fft = op->attributes;
  const graft_fft_room room = graft_fft_find_room(target, graft_dtype_real(op->dtype));
  return has_small_factors(fft->length) &&
         (op->dtype == op->operands[0]->dtype || fft->length <= room.max_length);
}

/* A divisor that leaves few passes, of about equal lengths. */
static int64_t choose_length(int64_t rest, int64_t most) {
  int32_t pass_count = 1;
  for (int64_t left = rest; left > most; left = graft_template_divide_up(left, most)) pass_count++;
  int64_t chosen = 1;
  for (int64_t length = 2; length <= most && pow((double)chosen, pass_count) < (double)rest;
       length++)
    if (rest % length == 0) chosen = length;
  return chosen;
}

static int32_t choose_lengths(const graft_template *context, graft_fft_room room, int64_t rest,
                              int64_t *out_lengths) {
  int64_t most = room.max_length;
  if (rest > most)
    most = context->target->lanes > 1 ? most / MIN_SPLIT_COLUMNS
                                      : graft_template_clamp(most, 1, MAX_SPLIT_LENGTH);
  int32_t count = 0;
  do {
    out_lengths[count] = choose_length(rest, most);
    rest /= out_lengths[count++];
  } while (rest > 1);
  return count;
}

/* Merges the loop with the one before it, if the strides allow. */
static void add_loop(graft_fft_pass *pass, graft_fft_loop loop) {
  if (loop.size == 1) return;
  graft_fft_loop *inner = &pass->loops[pass->loop_count ? pass->loop_count - 1 : 0];
  bool continues = pass->loop_count && !inner->turns && !loop.turns;
  for (int32_t side = 0; side < 2; side++)
    continues &= loop.strides[side] == inner->strides[side] * inner->size;
  if (continues)
    inner->size *= loop.size;
  else
    pass->loops[pass->loop_count++] = loop;
}

/* Columns go along a loop that fills a tile, and best along one whose signals lie side by side. */
static void choose_columns(graft_fft_pass *pass) {
  enum { ENOUGH_COLUMNS = 16 };
  int64_t best = 0;
  for (int32_t i = 0; i < pass->loop_count; i++) {
    const graft_fft_loop loop = pass->loops[i];
    int64_t weight = 1;
    for (int32_t side = 0; side < 2; side++)
      weight += loop.strides[side] == 1 + pass->sides[side].is_complex;
    const int64_t merit = weight * graft_template_clamp(loop.size, 1, ENOUGH_COLUMNS);
    if (merit <= best) continue;
    best = merit;
    pass->loops[i] = pass->loops[0];
    pass->loops[0] = loop;
  }
}

static graft_fft_side whole_side(const graft_node *tensor, graft_place place, int64_t dim) {
  const bool is_complex = graft_dtype_is_complex(tensor->dtype);
  if (is_complex) place.layout = graft_layout_of_part(&place.layout, 0);
  return (graft_fft_side){.place = place,
                          .count = tensor->shape.sizes[dim],
                          .stride = place.layout.strides[dim],
                          .is_complex = is_complex};
}

static graft_fft_pass plan_pass(const graft_node *op, graft_fft_side source, graft_fft_side sink,
                                int64_t done, int64_t length) {
  const graft_fft *fft = op->attributes;
  const int64_t rest = fft->length / done / length;
  graft_fft_pass pass = {.dtype = graft_dtype_real(op->dtype),
                         .length = length,
                         .sides = {source, sink},
                         .period = done > 1 ? done * length : 0,
                         .is_inverse = fft->is_inverse,
                         .scale = rest == 1 ? fft->scale : 1};
  if (length < fft->length) {
    pass.sides[GRAFT_FFT_SOURCE].count = pass.sides[GRAFT_FFT_SINK].count = length;
    pass.sides[GRAFT_FFT_SOURCE].stride *= rest * done;
    pass.sides[GRAFT_FFT_SINK].stride *= done;
  }
  for (int32_t d = op->shape.rank - 1; d >= 0; d--) {
    if (d != fft->dim) {
      add_loop(&pass, (graft_fft_loop){.size = op->shape.sizes[d],
                                       .strides = {source.place.layout.strides[d],
                                                   sink.place.layout.strides[d]}});
      continue;
    }
    add_loop(&pass, (graft_fft_loop){
                        .size = done, .strides = {source.stride, sink.stride}, .turns = true});
    add_loop(&pass,
             (graft_fft_loop){.size = rest,
                              .strides = {source.stride * done, sink.stride * done * length}});
  }
  choose_columns(&pass);
  return pass;
}

graft_status graft_template_fft(graft_template *context) {
  const graft_node *op = context->op;
  const graft_fft *fft = op->attributes;
  const graft_fft_room room = graft_fft_find_room(context->target, graft_dtype_real(op->dtype));
  int64_t lengths[MAX_PASSES];
  const int32_t count = choose_lengths(context, room, fft->length, lengths);

  const graft_fft_side result = whole_side(op, context->results[0], fft->dim);
  graft_fft_side scratch = result;
  if (count > 2) {
    graft_place place = graft_template_scratch(context, op->dtype, graft_shape_count(&op->shape));
    place.layout = graft_layout_row_major(&op->shape);
    scratch = whole_side(op, place, fft->dim);
  }

  graft_fft_side source = whole_side(op->operands[0], context->operands[0], fft->dim);
  int64_t done = 1;
  for (int32_t i = 0; i < count; i++) {
    const int32_t later_count = count - 1 - i;
    const graft_fft_side sink = later_count > 1 && later_count % 2 == 0 ? scratch : result;
    const graft_fft_pass pass = plan_pass(op, source, sink, done, lengths[i]);
    GRAFT_TRY(graft_fft_add_pass(context, &pass));
    source = sink;
    done *= lengths[i];
  }
  return NULL;
}
