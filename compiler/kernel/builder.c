#include "compiler/kernel/builder.h"

#include <assert.h>

void graft_kir_begin(graft_kir_builder *builder, graft_arena *arena, uint32_t lanes,
                     graft_dtype index_dtype, graft_kir_kernel *out_kernel) {
  *out_kernel = (graft_kir_kernel){.lanes = lanes, .index_dtype = index_dtype};
  *builder = (graft_kir_builder){
      .kernel = out_kernel,
      .arena = arena,
      .prologue_end = &out_kernel->prologue,
      .blocks = {{.end = &out_kernel->body, .serial = 1}},
      .block_count = 1,
  };
}

/* ------------------------------------------------------------------------ Allocating */

static void *take(graft_kir_builder *builder, size_t size_bytes, void *spare) {
  void *memory = builder->is_out_of_memory ? NULL : graft_arena_take(builder->arena, size_bytes);
  if (memory) return memory;
  builder->is_out_of_memory = true;
  return spare;
}

static graft_kir_variable *new_variable(graft_kir_builder *builder, graft_kir_storage storage,
                                        const char *name, graft_kir_type type) {
  graft_kir_variable *variable = take(builder, sizeof *variable, &builder->spare_variable);
  *variable = (graft_kir_variable){
      .storage = storage,
      .type = type,
      .id = builder->kernel->variable_count++,
      .name = name,
  };
  return variable;
}

/* Its operands are those before the first NULL. */
static graft_kir_value new_expr(graft_kir_builder *builder, graft_kir_expr expr) {
  while (expr.operand_count < GRAFT_KIR_MAX_OPERANDS && expr.operands[expr.operand_count])
    expr.operand_count++;
  graft_kir_expr *copy = take(builder, sizeof *copy, &builder->spare_expr);
  *copy = expr;
  return copy;
}

static graft_kir_statement *append_at(graft_kir_builder *builder, graft_kir_statement ***end,
                                      graft_kir_statement statement) {
  graft_kir_statement *copy = take(builder, sizeof *copy, &builder->spare_statement);
  *copy = statement;
  **end = copy;
  *end = &copy->next;
  return copy;
}

static graft_kir_statement *append(graft_kir_builder *builder, graft_kir_statement statement) {
  return append_at(builder, &builder->blocks[builder->depth].end, statement);
}

/* ------------------------------------------------------------------------ The prologue */

static graft_kir_variable *declare_in_prologue(graft_kir_builder *builder,
                                               graft_kir_storage storage, const char *name,
                                               graft_dtype dtype) {
  graft_kir_variable *variable =
      new_variable(builder, storage, name, (graft_kir_type){.dtype = dtype});
  append_at(builder, &builder->prologue_end,
            (graft_kir_statement){.kind = GRAFT_KIR_DECLARE, .variable = variable});
  return variable;
}

int32_t graft_kir_add_buffer(graft_kir_builder *builder, graft_dtype dtype) {
  graft_kir_kernel *kernel = builder->kernel;
  assert(kernel->buffer_count < GRAFT_MAX_SCALAR_ARGS);
  kernel->buffer_dtypes[kernel->buffer_count] = dtype;
  return kernel->buffer_count++;
}

graft_kir_value graft_kir_argument(graft_kir_builder *builder, const char *name,
                                   graft_dtype dtype) {
  graft_kir_variable *variable = declare_in_prologue(builder, GRAFT_KIR_ARGUMENT, name, dtype);
  variable->scalar_arg = builder->kernel->scalar_arg_count++;
  return graft_kir_read(builder, variable);
}

const graft_kir_variable *graft_kir_global(graft_kir_builder *builder, const char *name,
                                           graft_dtype dtype, int32_t buffer) {
  graft_kir_variable *variable = declare_in_prologue(builder, GRAFT_KIR_GLOBAL, name, dtype);
  variable->scalar_arg = builder->kernel->scalar_arg_count++;
  variable->buffer = buffer;
  return variable;
}

const graft_kir_variable *graft_kir_kernel_array(graft_kir_builder *builder,
                                                 graft_kir_storage storage, const char *name,
                                                 graft_dtype dtype, int32_t length) {
  graft_kir_variable *variable = declare_in_prologue(builder, storage, name, dtype);
  variable->length = length;
  return variable;
}

static graft_kir_variable *declare_group_array(graft_kir_builder *builder, const char *name,
                                               graft_dtype dtype, int32_t length) {
  graft_kir_variable *variable = declare_in_prologue(builder, GRAFT_KIR_WORKGROUP, name, dtype);
  variable->length = length;
  variable->is_for_group = true;
  return variable;
}

const graft_kir_variable *graft_kir_group_array(graft_kir_builder *builder, const char *name,
                                                graft_dtype dtype, int32_t length) {
  return declare_group_array(builder, name, dtype, length);
}

const graft_kir_variable *graft_kir_aligned_group_array(graft_kir_builder *builder,
                                                        const char *name, graft_dtype dtype,
                                                        int32_t length) {
  graft_kir_variable *variable = declare_group_array(builder, name, dtype, length);
  variable->alignment_bytes = 16;
  return variable;
}

/* ------------------------------------------------------------------------ Expressions */

graft_kir_value graft_kir_constant(graft_kir_builder *builder, graft_dtype dtype, int64_t integer) {
  return new_expr(
      builder,
      (graft_kir_expr){.op = GRAFT_KIR_CONSTANT, .type = {.dtype = dtype}, .integer = integer});
}

graft_kir_value graft_kir_number(graft_kir_builder *builder, int64_t integer) {
  return graft_kir_constant(builder, builder->kernel->index_dtype, integer);
}

graft_kir_value graft_kir_read(graft_kir_builder *builder, const graft_kir_variable *variable) {
  const graft_kir_expr read = {.op = GRAFT_KIR_READ, .type = variable->type, .variable = variable};
  return new_expr(builder, read);
}

graft_kir_value graft_kir_load(graft_kir_builder *builder, const graft_kir_variable *memory,
                               graft_kir_value index) {
  const graft_kir_expr load = {
      .op = GRAFT_KIR_LOAD, .type = memory->type, .operands = {index}, .variable = memory};
  return new_expr(builder, load);
}

graft_kir_value graft_kir_builtin(graft_kir_builder *builder, graft_kir_op op) {
  return new_expr(builder,
                  (graft_kir_expr){.op = op, .type = {.dtype = builder->kernel->index_dtype}});
}

graft_kir_value graft_kir_apply(graft_kir_builder *builder, graft_primitive primitive,
                                graft_kir_value left, graft_kir_value right) {
  graft_kir_expr expr = {
      .op = GRAFT_KIR_APPLY, .type = left->type, .operands = {left, right}, .primitive = primitive};
  if (graft_primitive_compares(primitive)) expr.type.dtype = GRAFT_DTYPE_BOOL;
  return new_expr(builder, expr);
}

graft_kir_value graft_kir_less(graft_kir_builder *builder, graft_kir_value left,
                               graft_kir_value right) {
  return graft_kir_apply(builder, GRAFT_PRIMITIVE_lt, left, right);
}

graft_kir_value graft_kir_compare_zero(graft_kir_builder *builder, graft_primitive comparison,
                                       graft_kir_value value) {
  graft_kir_value zero = graft_kir_constant(builder, value->type.dtype, 0);
  return graft_kir_apply(builder, comparison, value, zero);
}

graft_kir_value graft_kir_index(graft_kir_builder *builder, graft_primitive primitive,
                                graft_kir_value left, graft_kir_value right) {
  const graft_kir_expr expr = {
      .op = GRAFT_KIR_INDEX, .type = left->type, .operands = {left, right}, .primitive = primitive};
  return new_expr(builder, expr);
}

static graft_kir_value cast(graft_kir_builder *builder, graft_kir_op op, graft_kir_value value,
                            graft_dtype dtype) {
  if (value->type.dtype == dtype) return value;
  return new_expr(builder,
                  (graft_kir_expr){.op = op, .type = {.dtype = dtype}, .operands = {value}});
}

graft_kir_value graft_kir_convert(graft_kir_builder *builder, graft_kir_value value,
                                  graft_dtype dtype) {
  return cast(builder, GRAFT_KIR_CONVERT, value, dtype);
}

graft_kir_value graft_kir_bitcast(graft_kir_builder *builder, graft_kir_value value,
                                  graft_dtype dtype) {
  return cast(builder, GRAFT_KIR_BITCAST, value, dtype);
}

graft_kir_value graft_kir_call(graft_kir_builder *builder, graft_kir_function function,
                               const graft_kir_value *operands) {
  const graft_kir_signature *signature = &graft_kir_signatures[function];
  graft_kir_expr call = {
      .op = GRAFT_KIR_CALL, .type = {.dtype = signature->result}, .function = function};
  for (int32_t i = 0; i < signature->operand_count; i++) call.operands[i] = operands[i];
  return new_expr(builder, call);
}

graft_kir_value graft_kir_select(graft_kir_builder *builder, graft_kir_value condition,
                                 graft_kir_value then, graft_kir_value otherwise) {
  const graft_kir_expr select = {
      .op = GRAFT_KIR_SELECT, .type = then->type, .operands = {condition, then, otherwise}};
  return new_expr(builder, select);
}

graft_kir_value graft_kir_least(graft_kir_builder *builder, graft_kir_value a, graft_kir_value b) {
  return graft_kir_select(builder, graft_kir_less(builder, a, b), a, b);
}

graft_kir_value graft_kir_and(graft_kir_builder *builder, graft_kir_value left,
                              graft_kir_value right) {
  const graft_kir_expr both = {
      .op = GRAFT_KIR_AND, .type = {.dtype = GRAFT_DTYPE_BOOL}, .operands = {left, right}};
  return new_expr(builder, both);
}

/* ------------------------------------------------------------------------ Statements */

static const graft_kir_variable *declare(graft_kir_builder *builder,
                                         const graft_kir_variable *variable,
                                         graft_kir_value value) {
  append(builder,
         (graft_kir_statement){.kind = GRAFT_KIR_DECLARE, .variable = variable, .value = value});
  return variable;
}

graft_kir_value graft_kir_let(graft_kir_builder *builder, const char *name, graft_kir_value value) {
  graft_kir_variable *variable = new_variable(builder, GRAFT_KIR_IMMUTABLE, name, value->type);
  return graft_kir_read(builder, declare(builder, variable, value));
}

const graft_kir_variable *graft_kir_mutable(graft_kir_builder *builder, const char *name,
                                            graft_kir_value initial) {
  return declare(builder, new_variable(builder, GRAFT_KIR_MUTABLE, name, initial->type), initial);
}

const graft_kir_variable *graft_kir_array(graft_kir_builder *builder, const char *name,
                                          graft_dtype dtype, int32_t length) {
  graft_kir_variable *array =
      new_variable(builder, GRAFT_KIR_PRIVATE, name, (graft_kir_type){.dtype = dtype});
  array->length = length;
  return declare(builder, array, NULL);
}

void graft_kir_assign(graft_kir_builder *builder, const graft_kir_variable *variable,
                      graft_kir_value value) {
  append(builder,
         (graft_kir_statement){.kind = GRAFT_KIR_ASSIGN, .variable = variable, .value = value});
}

void graft_kir_store(graft_kir_builder *builder, const graft_kir_variable *memory,
                     graft_kir_value index, graft_kir_value value) {
  const graft_kir_statement store = {
      .kind = GRAFT_KIR_STORE, .variable = memory, .index = index, .value = value};
  append(builder, store);
}

graft_kir_value graft_kir_compare_and_swap(graft_kir_builder *builder,
                                           const graft_kir_variable *memory, graft_kir_value index,
                                           graft_kir_value expected, graft_kir_value desired) {
  const graft_kir_statement swap = {
      .kind = GRAFT_KIR_COMPARE_AND_SWAP,
      .variable = memory,
      .index = index,
      .expected = expected,
      .value = desired,
      .result = new_variable(builder, GRAFT_KIR_IMMUTABLE, "seen", expected->type),
  };
  append(builder, swap);
  return graft_kir_read(builder, swap.result);
}

void graft_kir_atomic_add(graft_kir_builder *builder, const graft_kir_variable *memory,
                          graft_kir_value index, graft_kir_value value) {
  const graft_kir_statement add = {
      .kind = GRAFT_KIR_ATOMIC_ADD, .variable = memory, .index = index, .value = value};
  append(builder, add);
}

void graft_kir_copy(graft_kir_builder *builder, const graft_kir_variable *to,
                    graft_kir_value to_index, const graft_kir_variable *from,
                    graft_kir_value from_index, int32_t count) {
  const graft_kir_statement copy = {
      .kind = GRAFT_KIR_COPY,
      .variable = to,
      .index = to_index,
      .value = graft_kir_load(builder, from, from_index),
      .count = count,
  };
  append(builder, copy);
}

graft_kir_value graft_kir_is_aligned(graft_kir_builder *builder, const graft_kir_variable *memory,
                                     graft_kir_value index, int32_t alignment_bytes) {
  const graft_kir_expr test = {
      .op = GRAFT_KIR_IS_ALIGNED,
      .type = {.dtype = GRAFT_DTYPE_BOOL},
      .operands = {graft_kir_load(builder, memory, index)},
      .integer = alignment_bytes,
  };
  return new_expr(builder, test);
}

/* The low 32 bits. */
static graft_kir_value exchange_word(graft_kir_builder *builder, graft_kir_value integer,
                                     graft_kir_value mask) {
  graft_kir_value operands[GRAFT_KIR_MAX_OPERANDS] = {
      graft_kir_convert(builder, integer, GRAFT_DTYPE_UINT32)};
  operands[1] = graft_kir_convert(builder, mask, GRAFT_DTYPE_INT32);
  return graft_kir_let(builder, "theirs", graft_kir_call(builder, GRAFT_KIR_EXCHANGE, operands));
}

graft_kir_value graft_kir_exchange(graft_kir_builder *builder, graft_kir_value value,
                                   graft_kir_value mask) {
  const graft_dtype dtype = value->type.dtype, bits_dtype = graft_kir_bits_dtype(dtype);
  const bool is_float = graft_dtype_is_floating(dtype);
  graft_kir_value bits =
      (is_float ? graft_kir_bitcast : graft_kir_convert)(builder, value, bits_dtype);
  graft_kir_value theirs =
      graft_kir_convert(builder, exchange_word(builder, bits, mask), bits_dtype);
  if (bits_dtype == GRAFT_DTYPE_UINT64) {
    graft_kir_value half = graft_kir_constant(builder, bits_dtype, 32);
    graft_kir_value high = graft_kir_apply(builder, GRAFT_PRIMITIVE_shift_right, bits, half);
    high = graft_kir_convert(builder, exchange_word(builder, high, mask), bits_dtype);
    high = graft_kir_apply(builder, GRAFT_PRIMITIVE_shift_left, high, half);
    theirs = graft_kir_apply(builder, GRAFT_PRIMITIVE_bit_or, high, theirs);
  }
  return graft_kir_let(builder, "theirs",
                       (is_float ? graft_kir_bitcast : graft_kir_convert)(builder, theirs, dtype));
}

void graft_kir_fragments(graft_kir_builder *builder, graft_kir_fragment_op op,
                         graft_kir_value first, graft_kir_value second, graft_kir_value third) {
  const graft_kir_statement statement = {
      .kind = GRAFT_KIR_FRAGMENTS, .fragment_op = op, .elements = {first, second, third}};
  append(builder, statement);
}

void graft_kir_barrier(graft_kir_builder *builder) {
  append(builder, (graft_kir_statement){.kind = GRAFT_KIR_BARRIER});
}

void graft_kir_global_barrier(graft_kir_builder *builder) {
  append(builder, (graft_kir_statement){.kind = GRAFT_KIR_BARRIER, .is_global = true});
}

void graft_kir_break(graft_kir_builder *builder) {
  append(builder, (graft_kir_statement){.kind = GRAFT_KIR_BREAK});
}

/* ------------------------------------------------------------------------ Vectors */

static graft_kir_type vector_of(graft_dtype dtype, int32_t width) {
  return (graft_kir_type){dtype, width > 1 ? width : 0};
}

graft_kir_value graft_kir_load_vector(graft_kir_builder *builder, const graft_kir_variable *memory,
                                      graft_kir_value index, int32_t width) {
  const graft_kir_expr load = {
      .op = GRAFT_KIR_LOAD,
      .type = vector_of(memory->type.dtype, width),
      .operands = {index},
      .variable = memory,
  };
  return new_expr(builder, load);
}

graft_kir_value graft_kir_splat(graft_kir_builder *builder, graft_kir_value scalar, int32_t width) {
  if (width == 1) return scalar;
  const graft_kir_type type = vector_of(scalar->type.dtype, width);
  return new_expr(builder,
                  (graft_kir_expr){.op = GRAFT_KIR_SPLAT, .type = type, .operands = {scalar}});
}

graft_kir_value graft_kir_multiply_add(graft_kir_builder *builder, graft_kir_value a,
                                       graft_kir_value b, graft_kir_value c) {
  if (!graft_dtype_is_floating(c->type.dtype)) {
    graft_kir_value product = graft_kir_apply(builder, GRAFT_PRIMITIVE_mul, a, b);
    return graft_kir_apply(builder, GRAFT_PRIMITIVE_add, product, c);
  }
  const graft_kir_expr sum = {.op = GRAFT_KIR_MULTIPLY_ADD, .type = c->type, .operands = {a, b, c}};
  return new_expr(builder, sum);
}

const graft_kir_variable *graft_kir_vector_array(graft_kir_builder *builder, const char *name,
                                                 graft_dtype dtype, int32_t length, int32_t width) {
  graft_kir_variable *array = new_variable(builder, GRAFT_KIR_PRIVATE, name, vector_of(dtype, 1));
  array->length = length;
  if (width > 1) array->alignment_bytes = width * (int32_t)graft_dtype_size_bytes(dtype);
  return declare(builder, array, NULL);
}

/* Each round is a perfect shuffle, which rotates the bits of an element's place by one. */
void graft_kir_transpose(graft_kir_builder *builder, graft_kir_value *rows, int32_t width) {
  assert(width <= GRAFT_KIR_MAX_WIDTH);
  for (int32_t done = 1; done < width; done *= 2) {
    graft_kir_value shuffled[GRAFT_KIR_MAX_WIDTH];
    for (int32_t i = 0; i < width; i++) {
      const graft_kir_expr pair = {
          .op = GRAFT_KIR_INTERLEAVE,
          .type = rows[0]->type,
          .operands = {rows[i / 2], rows[(i + width) / 2]},
          .integer = i % 2,
      };
      shuffled[i] = graft_kir_let(builder, "t", new_expr(builder, pair));
    }
    for (int32_t i = 0; i < width; i++) rows[i] = shuffled[i];
  }
}

/* ------------------------------------------------------------------------ Blocks */

static graft_kir_statement *open_body(graft_kir_builder *builder, graft_kir_statement statement) {
  graft_kir_statement *opened = append(builder, statement);
  builder->depth++;
  assert(builder->depth < GRAFT_KIR_MAX_DEPTH);
  builder->blocks[builder->depth].end = &opened->body;
  builder->blocks[builder->depth].serial = ++builder->block_count;
  return opened;
}

void graft_kir_open_block(graft_kir_builder *builder) {
  open_body(builder, (graft_kir_statement){.kind = GRAFT_KIR_BLOCK});
}

void graft_kir_open_if(graft_kir_builder *builder, graft_kir_value condition) {
  open_body(builder, (graft_kir_statement){.kind = GRAFT_KIR_IF, .condition = condition});
}

void graft_kir_open_unless(graft_kir_builder *builder, graft_kir_value condition) {
  graft_kir_open_if(builder, graft_kir_compare_zero(builder, GRAFT_PRIMITIVE_eq, condition));
}

void graft_kir_open_while(graft_kir_builder *builder, graft_kir_value condition) {
  open_body(builder, (graft_kir_statement){.kind = GRAFT_KIR_WHILE, .condition = condition});
}

graft_kir_value graft_kir_counter(graft_kir_builder *builder, const char *name, graft_dtype dtype) {
  const graft_kir_type type = {.dtype = dtype};
  return graft_kir_read(builder, new_variable(builder, GRAFT_KIR_IMMUTABLE, name, type));
}

graft_kir_statement *graft_kir_open_for(graft_kir_builder *builder, graft_kir_value counter,
                                        graft_kir_value first, graft_kir_value condition,
                                        graft_kir_value successor) {
  assert(counter->op == GRAFT_KIR_READ || builder->is_out_of_memory);
  const graft_kir_statement loop = {
      .kind = GRAFT_KIR_FOR,
      .variable = counter->variable,
      .value = first,
      .condition = condition,
      .successor = successor,
  };
  return open_body(builder, loop);
}

graft_kir_value graft_kir_open_range(graft_kir_builder *builder, const char *name,
                                     graft_kir_value first, graft_kir_value end, int64_t step) {
  const graft_dtype dtype = first->type.dtype;
  graft_kir_value counter = graft_kir_counter(builder, name, dtype);
  graft_kir_value condition = graft_kir_less(builder, counter, end);
  graft_kir_value successor =
      graft_kir_add(builder, counter, graft_kir_constant(builder, dtype, step));
  graft_kir_open_for(builder, counter, first, condition, successor);
  return counter;
}

graft_kir_value graft_kir_open_unrolled(graft_kir_builder *builder, const char *name,
                                        int64_t count) {
  graft_kir_value counter = graft_kir_counter(builder, name, builder->kernel->index_dtype);
  graft_kir_value condition = graft_kir_less(builder, counter, graft_kir_number(builder, count));
  graft_kir_statement *loop = graft_kir_open_for(builder, counter, graft_kir_number(builder, 0),
                                                 condition, graft_kir_plus(builder, counter, 1));
  loop->vectorization = GRAFT_KIR_UNROLLED;
  return counter;
}

void graft_kir_add_reduction(graft_kir_builder *builder, graft_kir_statement *loop,
                             const graft_kir_variable *accumulator, graft_primitive combiner) {
  graft_kir_reduction *reduction = take(builder, sizeof *reduction, NULL);
  if (!reduction) return;
  *reduction = (graft_kir_reduction){.accumulator = accumulator, .combiner = combiner};
  graft_kir_reduction **end = &loop->reductions;
  while (*end) end = &(*end)->next;
  *end = reduction;
}

void graft_kir_close(graft_kir_builder *builder) {
  assert(builder->depth > 0);
  builder->depth--;
}

graft_kir_scope graft_kir_current_scope(const graft_kir_builder *builder) {
  return (graft_kir_scope){builder->depth, builder->blocks[builder->depth].serial};
}

bool graft_kir_scope_is_open(const graft_kir_builder *builder, graft_kir_scope scope) {
  return scope.depth <= builder->depth && builder->blocks[scope.depth].serial == scope.serial;
}
