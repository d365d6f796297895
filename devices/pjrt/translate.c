/* Turns a program into one StableHLO function from storages, as vectors, to their next contents. */
#include <stdlib.h>
#include <string.h>

#include "pjrt/arithmetic.h"
#include "pjrt/ops/ops.h"
#include "pjrt/pjrt.h"
#include "pjrt/strided.h"
#include "pjrt/subnormals.h"
#include "pjrt/usage.h"

typedef struct translator {
  hlo code;
  const graft_translation *program;
  hlo_value *values;         /* By instruction. */
  hlo_value *indices;        /* Likewise, of a sort or a topk. */
  hlo_value *before, *after; /* By storage. One that is no argument has no type in either. */
  hlo_value *scratch;        /* For the operands of one instruction, or for the results. */
  hlo_value *arguments;
  hlo_value words;
  pjrt_usage *uses; /* By instruction. */
} translator;

static hlo_shape shape_of(const graft_instruction *step) {
  hlo_shape shape = {step->rank, {0}};
  for (int32_t d = 0; d < step->rank; d++) shape.sizes[d] = step->sizes[d];
  return shape;
}

static hlo_value like_storage(const graft_span *storage) {
  const pjrt_type *type = pjrt_type_stored(storage->dtype);
  return (hlo_value){type, HLO_VECTOR((int64_t)(storage->size_bytes / type->size_bytes)), 0};
}

/* Each word comes as two int32, the low half first. */
static hlo_value word(translator *state, int32_t number, const pjrt_type *type) {
  hlo *code = &state->code;
  const int64_t count = type->size_bytes > pjrt_i32.size_bytes ? 2 : 1;
  const hlo_value halves = hlo_window(code, state->words, 2 * (int64_t)number, count);
  const hlo_value value = type->size_bytes < pjrt_i32.size_bytes ? hlo_convert(code, halves, type)
                                                                 : hlo_bitcast(code, halves, type);
  return hlo_reshape(code, value, HLO_SCALAR);
}

static hlo_layout layout_of(translator *state, const graft_instruction *step) {
  hlo_layout layout = {.shape = shape_of(step), .offset = step->offset};
  for (int32_t d = 0; d < step->rank; d++) layout.strides[d] = step->strides[d];
  if (step->word < 0) return layout;
  const uint64_t length = state->program->storages[step->storage].size_bytes /
                          pjrt_type_stored(step->dtype)->size_bytes;
  layout.start = word(state, step->word, pjrt_type_index((int64_t)length));
  return layout;
}

/* ------------------------------------------------------------------ Storages */

/* Its bytes as elements of that type, as far as they make whole ones. */
static hlo_value as_elements(hlo *code, hlo_value storage, const pjrt_type *type) {
  if (storage.type == type) return storage;
  const int64_t length = storage.shape.sizes[0];
  return hlo_bitcast(code, hlo_window(code, storage, 0, length - length % type->size_bytes), type);
}

static hlo_value input(translator *state, const graft_instruction *step) {
  hlo *code = &state->code;
  const hlo_layout layout = layout_of(state, step);
  const hlo_value all =
      as_elements(code, state->before[step->storage], pjrt_type_stored(step->dtype));
  return hlo_convert(code, hlo_read(code, all, &layout), pjrt_type_computed(step->dtype));
}

static void output(translator *state, const graft_instruction *step, hlo_value values) {
  hlo *code = &state->code;
  hlo_value *storage = &state->after[step->storage];
  if (!storage->type) /* All of it is written, but perhaps not at once. */
    *storage = hlo_number_like(code, like_storage(&state->program->storages[step->storage]), 0);
  const pjrt_type *type = pjrt_type_stored(step->dtype);
  const hlo_layout layout = layout_of(state, step);
  values = hlo_broadcast(code, hlo_convert(code, values, type), layout.shape);
  hlo_value written = hlo_write(code, as_elements(code, *storage, type), &layout, values);
  written = hlo_bitcast(code, written, storage->type);
  if (written.shape.sizes[0] < storage->shape.sizes[0])
    written = hlo_update(code, *storage, written, hlo_constant(code, &pjrt_i32, HLO_SCALAR, 0));
  *storage = written;
}

/* ------------------------------------------------------------------ Whole tensors */

/* The dimensions in `mask` are dropped. */
static hlo_value reduce(hlo *code, hlo_value terms, uint32_t mask, const char *combiner) {
  hlo_value like = {.type = terms.type};
  int64_t dims[HLO_MAX_RANK];
  int32_t count = 0;
  for (int32_t d = 0; d < terms.shape.rank; d++)
    if (mask >> d & 1)
      dims[count++] = d;
    else
      like.shape.sizes[like.shape.rank++] = terms.shape.sizes[d];
  char attributes[sizeof(hlo_text) + sizeof "dimensions = "];
  snprintf(attributes, sizeof attributes, "dimensions = %s", hlo_array(dims, count).text);
  const hlo_value start = hlo_identity(code, combiner, terms.type);
  return hlo_combining_op(code, "reduce", like, HLO_OPERANDS(terms, start),
                          hlo_combiner(combiner, terms.type), attributes);
}

/* XLA's CPU plugin goes down one column at a time, unless the columns are so short that it unrolls
 * them and takes a vector of them. So a first stage adds up a few slabs of rows. */
static hlo_value reduction(hlo *code, const graft_instruction *step, hlo_value terms) {
  enum { SLABS = 8, MIN_ROWS = 64, MIN_COLUMNS = 8 };
  const hlo_shape shape = shape_of(step);
  const int64_t columns = hlo_count(&shape), rows = hlo_count(&terms.shape) / columns;
  int64_t leading = 1;
  for (int32_t d = 0; d < shape.rank && shape.sizes[d] == 1; d++) leading *= terms.shape.sizes[d];
  const bool sums_columns = leading == rows && rows >= MIN_ROWS && columns >= MIN_COLUMNS &&
                            terms.type->family == PJRT_FLOAT && !strcmp(step->combiner, "add");
  if (!pjrt.is_xla_cpu || !sums_columns || rows % SLABS)
    return hlo_reshape(code, reduce(code, terms, step->dims, step->combiner), shape);
  const hlo_value slabs = hlo_reshape(code, terms, (hlo_shape){3, {SLABS, rows / SLABS, columns}});
  const hlo_value slab = hlo_barrier(code, reduce(code, slabs, 1, "add"));
  return hlo_reshape(code, reduce(code, slab, 1, "add"), shape);
}

/* Row-major positions in `indexed`, or -1 where an index is out of range. */
static hlo_value positions_in(hlo *code, const hlo_shape *indexed, const hlo_value *indices,
                              hlo_shape shape) {
  hlo_value positions = hlo_constant(code, pjrt_type_index(hlo_count(indexed)), shape, 0);
  hlo_value are_inside = hlo_constant(code, &pjrt_i1, shape, 1);
  for (int32_t d = 0; d < indexed->rank; d++) {
    const hlo_value index = hlo_broadcast(code, indices[d], shape);
    const hlo_value size = hlo_constant(code, index.type, shape, (uint64_t)indexed->sizes[d]);
    positions = hlo_binary(code, "multiply", positions, hlo_convert(code, size, positions.type));
    positions = hlo_binary(code, "add", positions, hlo_convert(code, index, positions.type));
    const hlo_value is_low = hlo_compare(code, "LT", index, size);
    const hlo_value is_high = hlo_compare(code, "GE", index, hlo_number_like(code, index, 0));
    are_inside = hlo_binary(code, "and", are_inside, hlo_binary(code, "and", is_low, is_high));
  }
  return hlo_select(code, are_inside, positions, hlo_number_like(code, positions, -1));
}

static hlo_value gathering(hlo *code, hlo_value like, const hlo_value *in) {
  const hlo_value positions = positions_in(code, &in->shape, in + 1, like.shape);
  const hlo_value found = hlo_gather(code, hlo_flatten(code, *in), positions);
  const hlo_value are_inside =
      hlo_compare(code, "GE", positions, hlo_number_like(code, positions, 0));
  return hlo_select(code, are_inside, found, hlo_constant(code, like.type, like.shape, 0));
}

static hlo_value scattering(hlo *code, const char *combiner, const hlo_value *in) {
  const hlo_value positions = positions_in(code, &in->shape, in + 2, in[1].shape);
  const hlo_value scattered =
      hlo_scatter(code, hlo_flatten(code, *in), positions, in[1], hlo_combiner(combiner, in->type));
  return hlo_reshape(code, scattered, in->shape);
}

/* ------------------------------------------------------------------ The program */

/* XLA updates a donated vector in place only if the last op gives a vector too. */
static bool elementwise(translator *state, const graft_instruction *step, hlo_value *in,
                        hlo_value *out) {
  hlo *code = &state->code;
  const graft_instruction *all = state->program->instructions;
  for (int32_t i = 0; i < step->operand_count; i++) {
    in[i] = hlo_broadcast(code, in[i], shape_of(step));
    if (state->uses[step - all].is_update) in[i] = hlo_flatten(code, in[i]);
  }
  if (IS("convert"))
    *out = hlo_conversion(code, *in, all[*step->operands].dtype, step->dtype);
  else if (!step->operand_count || !hlo_arithmetic(code, step->primitive, in, out))
    return false;
  *out = hlo_reshape(code, *out, shape_of(step));
  return true;
}

static hlo_value rounded(hlo *code, hlo_value value, pjrt_usage use) {
  const hlo_value kept = hlo_rounded(code, use.is_update ? hlo_flatten(code, value) : value);
  return hlo_reshape(code, kept, value.shape);
}

static hlo_value whole_op(translator *state, const graft_instruction *step, const hlo_value *in,
                          hlo_value like) {
  const graft_translation *program = state->program;
  const ptrdiff_t number = step - program->instructions;
  const hlo_whole_op op = {.step = step,
                           .attributes = program->attributes[number],
                           .in = in,
                           .operand_dtype = program->instructions[*step->operands].dtype,
                           .like = like,
                           .precision = program->settings->matmul_precision,
                           .out_indices = &state->indices[number]};
  return pjrt_ops_find(step->primitive)(&state->code, &op);
}

static bool add_instruction(translator *state, const graft_instruction *step, hlo_value *out) {
  hlo *code = &state->code;
  hlo_value *in = state->scratch;
  for (int32_t i = 0; i < step->operand_count; i++) in[i] = state->values[step->operands[i]];
  const hlo_value like = {pjrt_type_computed(step->dtype), shape_of(step), 0};
  if (IS("input")) {
    *out = input(state, step);
  } else if (IS("output")) {
    output(state, step, *in);
  } else if (IS("view") || IS("iota")) {
    const hlo_layout layout = layout_of(state, step);
    *out = IS("iota") ? hlo_positions(code, &layout, like.type)
                      : hlo_read(code, hlo_flatten(code, *in), &layout);
  } else if (IS("constant")) {
    *out = hlo_constant(code, like.type, like.shape, step->bits);
  } else if (IS("parameter")) {
    *out = hlo_broadcast(code, word(state, step->word, like.type), like.shape);
  } else if (IS("reduce")) {
    *out = reduction(code, step, *in);
  } else if (IS("result")) {
    *out = hlo_convert(code, state->indices[*step->operands], like.type);
  } else if (IS("concatenate")) {
    *out = hlo_op(code, "concatenate", like, in, step->operand_count, "dimension = %d : i64",
                  __builtin_ctz(step->dims));
  } else if (IS("gather")) {
    *out = gathering(code, like, in);
  } else if (IS("scatter")) {
    *out = scattering(code, step->combiner, in);
  } else if (pjrt_ops_find(step->primitive)) {
    *out = whole_op(state, step, in, like);
  } else {
    return elementwise(state, step, in, out);
  }
  return true;
}

static bool computes_floats(const graft_translation *program) {
  const graft_instruction *end = program->instructions + program->instruction_count;
  for (const graft_instruction *step = program->instructions; step < end; step++) {
    const bool is_product = IS("matmul") || !strncmp(step->primitive, "conv_", 5) || IS("conv");
    if (is_product || pjrt_type_computed(step->dtype)->family == PJRT_FLOAT) return true;
  }
  return false;
}

static void declare_function(translator *state) {
  const graft_translation *program = state->program;
  int32_t count = 0, result_count = 0;
  for (size_t i = 0; i < program->storage_count; i++) {
    const graft_span *storage = &program->storages[i];
    const hlo_value like = like_storage(storage);
    const bool is_written = storage->access & GRAFT_ACCESS_WRITE;
    if (pjrt_is_argument(storage))
      state->arguments[count++] = state->before[i] = state->after[i] = hlo_argument(
          &state->code, like.type, like.shape.sizes[0], is_written ? result_count : -1);
    if (is_written) state->scratch[result_count++] = like;
  }
  if (program->word_count)
    state->arguments[count++] = state->words =
        hlo_argument(&state->code, &pjrt_i32, 2 * (int64_t)program->word_count, -1);
  hlo_start_body(&state->code, state->scratch, result_count);
  if (pjrt.is_xla_cpu && computes_floats(program))
    hlo_start_with_custom_call(&state->code, PJRT_KEEP_SUBNORMALS, state->arguments, count,
                               state->scratch, result_count);
}

static graft_status write_function(translator *state) {
  const graft_translation *program = state->program;
  PJRT_TRY(hlo_open(&state->code));
  declare_function(state);
  const char *unknown = NULL;
  for (size_t i = 0; !unknown && i < program->instruction_count; i++)
    if (!add_instruction(state, &program->instructions[i], &state->values[i]))
      unknown = program->instructions[i].primitive;
    else if (state->uses[i].may_fuse)
      state->values[i] = rounded(&state->code, state->values[i], state->uses[i]);
  int32_t result_count = 0;
  for (size_t i = 0; !unknown && i < program->storage_count; i++)
    if (program->storages[i].access & GRAFT_ACCESS_WRITE)
      state->scratch[result_count++] = state->after[i];
  char *text = hlo_close(&state->code, state->scratch, result_count);
  if (!text) return PJRT_NO_MEMORY;
  if (!unknown && program->settings->is_deterministic)
    program->write(program->file, PJRT_DETERMINISTIC, strlen(PJRT_DETERMINISTIC));
  if (!unknown) program->write(program->file, text, state->code.length);
  free(text);
  return unknown ? PJRT_FAIL(FAILED, "the primitive '%s' is unknown", unknown) : NULL;
}

graft_status pjrt_translate(const graft_translation *program) {
  size_t most = program->storage_count;
  for (size_t i = 0; i < program->instruction_count; i++)
    if ((size_t)program->instructions[i].operand_count > most)
      most = (size_t)program->instructions[i].operand_count;
  hlo_value *all =
      calloc(2 * program->instruction_count + 3 * program->storage_count + 1 + most, sizeof *all);
  if (!all) return PJRT_NO_MEMORY;
  translator state = {
      .program = program, .values = all, .indices = all + program->instruction_count};
  state.before = state.indices + program->instruction_count;
  state.after = state.before + program->storage_count;
  state.arguments = state.after + program->storage_count;
  state.scratch = state.arguments + program->storage_count + 1;
  state.uses = pjrt_usage_find(program);
  graft_status status = state.uses ? write_function(&state) : PJRT_NO_MEMORY;
  free(state.uses);
  free(all);
  return status;
}
