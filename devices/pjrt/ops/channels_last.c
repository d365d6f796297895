/* XLA's CPU plugin convolves with the channels last, but leaves the ops between two convolutions in
 * the order of their dimensions. Each of those would then read its operands through a transpose. So
 * this rewrites the instructions that follow a convolution to have their channels last too.
 *
 * Each value may get two forms: the plain one, and the turned one, whose dimension 1 comes last. */
#include <stdlib.h>
#include <string.h>

#include "pjrt/ops/ops.h"
#include "pjrt/pjrt.h"

typedef enum form { PLAIN, TURNED, FORM_COUNT } form;

typedef struct value {
  int32_t numbers[FORM_COUNT]; /* In the new program, or -1. */
  form native;                 /* That in which it is computed. */
} value;

/* What a new instruction points to. */
typedef struct details {
  int64_t sizes[GRAFT_PROGRAM_MAX_RANK], strides[GRAFT_PROGRAM_MAX_RANK];
  int32_t viewed;
  union {
    graft_padding padding;
    graft_windows windows;
  };
} details;

typedef struct turner {
  const graft_translation *from;
  value *values;
  graft_instruction *instructions;
  const void **attributes;
  details *details;
  int32_t count, *spare_operands;
} turner;

/* Which plain dimension is dimension `d` of that form. */
static int32_t plain_dim(form in, int32_t rank, int32_t d) {
  return in == PLAIN || d == 0 ? d : d == rank - 1 ? 1 : d + 1;
}

/* By plain dimension, in the row-major order of that form. */
static void find_strides(const graft_instruction *step, form in, int64_t *out_strides) {
  int64_t stride = 1;
  for (int32_t d = step->rank - 1; d >= 0; d--) {
    out_strides[plain_dim(in, step->rank, d)] = stride;
    stride *= step->sizes[plain_dim(in, step->rank, d)];
  }
}

/* Adds `step`, whose lists are still by plain dimension, in that form. */
static int32_t add(turner *state, graft_instruction step, form in) {
  details *own = &state->details[state->count];
  const uint32_t dims = step.dims;
  step.dims = 0;
  for (int32_t d = 0; d < step.rank; d++) {
    const int32_t from = plain_dim(in, step.rank, d);
    own->sizes[d] = step.sizes[from];
    if (step.strides) own->strides[d] = step.strides[from];
    step.dims |= (dims >> from & 1) << d;
  }
  step.sizes = own->sizes;
  if (step.strides) step.strides = own->strides;
  state->instructions[state->count] = step;
  return state->count++;
}

static int32_t add_view(turner *state, graft_instruction view, int32_t viewed, form in) {
  state->details[state->count].viewed = viewed;
  view.operands = &state->details[state->count].viewed;
  return add(state, view, in);
}

/* ------------------------------------------------------------------ Views */

static bool only_reshapes(const graft_instruction *step) {
  if (!IS("view") || step->offset) return false;
  int64_t strides[GRAFT_PROGRAM_MAX_RANK];
  find_strides(step, PLAIN, strides);
  for (int32_t d = 0; d < step->rank; d++)
    if (step->sizes[d] > 1 && step->strides[d] != strides[d]) return false;
  return true;
}

/* The value whose elements a view counts. */
static int32_t source_of(const turner *state, const graft_instruction *view) {
  const graft_instruction *all = state->from->instructions;
  int32_t source = *view->operands;
  while (only_reshapes(&all[source])) source = *all[source].operands;
  return source;
}

/* Restates a view for the turned form of its source. That works if no step along the view carries
 * from one dimension of the source into another. */
static bool restate(const graft_instruction *view, const graft_instruction *source,
                    int64_t *out_offset, int64_t *out_strides) {
  int64_t plain[GRAFT_PROGRAM_MAX_RANK], turned[GRAFT_PROGRAM_MAX_RANK];
  find_strides(source, PLAIN, plain);
  find_strides(source, TURNED, turned);
  *out_offset = 0;
  memset(out_strides, 0, (size_t)view->rank * sizeof *out_strides);
  for (int32_t k = 0; k < source->rank; k++) {
    int64_t highest = view->offset / plain[k] % source->sizes[k];
    *out_offset += highest * turned[k];
    for (int32_t d = 0; d < view->rank; d++) {
      if (view->sizes[d] == 1) continue;
      if (view->strides[d] < 0) return false;
      const int64_t step = view->strides[d] / plain[k] % source->sizes[k];
      out_strides[d] += step * turned[k];
      highest += step * (view->sizes[d] - 1);
    }
    if (highest >= source->sizes[k]) return false;
  }
  return true;
}

/* Whether the two forms differ in memory. */
static bool has_planes(const graft_instruction *step) {
  int64_t plane = 1;
  for (int32_t d = 2; d < step->rank; d++) plane *= step->sizes[d];
  return plane > 1 && step->sizes[1] > 1;
}

static bool lies_turned(const graft_instruction *step) {
  if (!has_planes(step) || step->strides[1] != 1) return false;
  for (int32_t d = 2; d < step->rank; d++)
    if (step->sizes[d] > 1 && step->strides[d] > 1) return true;
  return false;
}

/* Changes a view to read the turned form of its source, where that is the native one. Returns the
 * form that it reads. `strides` is room for the new ones. */
static form redirect(const turner *state, graft_instruction *view, int64_t *strides) {
  const int32_t source = source_of(state, view);
  int64_t offset;
  if (state->values[source].native == PLAIN ||
      !restate(view, &state->from->instructions[source], &offset, strides))
    return PLAIN;
  view->offset = offset;
  view->strides = strides;
  return TURNED;
}

/* ------------------------------------------------------------------ Forms */

/* These read no value, or only say where its elements are, so either form is made directly. */
static bool is_leaf(const graft_instruction *step) { return !step->operand_count || IS("view"); }

static int32_t add_other_form(turner *state, int32_t number, form in);

static int32_t in_form(turner *state, int32_t number, form in) {
  int32_t *made = &state->values[number].numbers[in];
  if (*made < 0) *made = add_other_form(state, number, in);
  return *made;
}

static int32_t add_other_form(turner *state, int32_t number, form in) {
  graft_instruction step = state->from->instructions[number];
  int64_t strides[GRAFT_PROGRAM_MAX_RANK];
  if (!step.operand_count) return add(state, step, in);
  if (is_leaf(&step)) {
    const int32_t source = source_of(state, &step);
    const int32_t viewed = in_form(state, source, redirect(state, &step, strides));
    return add_view(state, step, viewed, in);
  }
  const form other = in == PLAIN ? TURNED : PLAIN;
  find_strides(&step, other, strides);
  const graft_instruction transpose = {.primitive = "view",
                                       .dtype = step.dtype,
                                       .rank = step.rank,
                                       .sizes = step.sizes,
                                       .operand_count = 1,
                                       .strides = strides,
                                       .storage = -1,
                                       .word = -1};
  return add_view(state, transpose, state->values[number].numbers[other], in);
}

static bool can_turn(const graft_instruction *step, const void *attributes) {
  if (IS("reduce_window")) /* The channels need a place in its lists. */
    return step->rank == 4 && ((const graft_windows *)attributes)->window[1] &&
           !((const graft_windows *)attributes)->window[2];
  return IS("pad") ||
         !(pjrt_ops_find(step->primitive) || IS("result") || IS("gather") || IS("scatter"));
}

static form choose_form(const turner *state, const graft_instruction *step,
                        const void *attributes) {
  if (step->rank < 3) return PLAIN;
  if (is_leaf(step)) {
    graft_instruction leaf = *step;
    int64_t strides[GRAFT_PROGRAM_MAX_RANK];
    if (IS("view")) redirect(state, &leaf, strides);
    return (IS("view") || IS("input")) && lies_turned(&leaf) ? TURNED : PLAIN;
  }
  for (int32_t i = 0; can_turn(step, attributes) && i < step->operand_count; i++)
    if (state->values[step->operands[i]].native == TURNED &&
        has_planes(&state->from->instructions[step->operands[i]]))
      return TURNED;
  return PLAIN;
}

static const void *turn_attributes(const graft_instruction *step, const void *attributes,
                                   details *out) {
  if (IS("pad")) {
    const graft_padding *padding = attributes;
    out->padding = *padding;
    for (int32_t d = 0; d < step->rank; d++)
      out->padding.before[d] = padding->before[plain_dim(TURNED, step->rank, d)];
    return &out->padding;
  }
  if (!IS("reduce_window")) return attributes;
  out->windows = *(const graft_windows *)attributes;
  out->windows.window[2] = out->windows.stride[2] = out->windows.dilation[2] = 1;
  return &out->windows;
}

static bool gives_images(const graft_instruction *step) {
  return IS("conv") || IS("conv_input_gradient");
}

static void rewrite(turner *state, int32_t number) {
  graft_instruction step = state->from->instructions[number];
  const void *attributes = state->from->attributes[number];
  const form in = choose_form(state, &step, attributes);
  value *own = &state->values[number];
  *own = (value){{-1, -1}, gives_images(&step) ? TURNED : in};
  if (is_leaf(&step)) return;
  for (int32_t i = 0; i < step.operand_count; i++) {
    const bool is_filler = !state->from->instructions[step.operands[i]].rank;
    state->spare_operands[i] = in_form(state, step.operands[i], is_filler ? PLAIN : in);
  }
  step.operands = state->spare_operands;
  state->spare_operands += step.operand_count;
  state->attributes[state->count] =
      in == TURNED ? turn_attributes(&step, attributes, &state->details[state->count]) : attributes;
  own->numbers[in] = add(state, step, in);
}

static graft_status translate_turned(const graft_translation *program, size_t operand_count) {
  const size_t most = FORM_COUNT * program->instruction_count;
  int32_t *operands = calloc(operand_count, sizeof *operands);
  turner state = {.from = program,
                  .values = calloc(program->instruction_count, sizeof(value)),
                  .instructions = calloc(most, sizeof(graft_instruction)),
                  .attributes = calloc(most, sizeof(void *)),
                  .details = calloc(most, sizeof(details)),
                  .spare_operands = operands};
  graft_status status;
  if (operands && state.values && state.instructions && state.attributes && state.details) {
    for (size_t i = 0; i < program->instruction_count; i++) rewrite(&state, (int32_t)i);
    graft_translation turned = *program;
    turned.instructions = state.instructions;
    turned.instruction_count = (size_t)state.count;
    turned.attributes = state.attributes;
    status = pjrt_translate(&turned);
  } else {
    status = PJRT_NO_MEMORY;
  }
  free(state.details);
  free((void *)state.attributes);
  free(state.instructions);
  free(state.values);
  free(operands);
  return status;
}

graft_status pjrt_translate_channels_last(const graft_translation *program) {
  size_t operand_count = 0;
  bool convolves = false;
  for (size_t i = 0; i < program->instruction_count; i++) {
    operand_count += (size_t)program->instructions[i].operand_count;
    convolves |= gives_images(&program->instructions[i]);
  }
  return pjrt.is_xla_cpu && convolves && operand_count ? translate_turned(program, operand_count)
                                                       : pjrt_translate(program);
}
