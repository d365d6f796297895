/* What is legal in kernel IR. Each function returns the rule that is broken, or NULL. */
#include "compiler/kernel/kir.h"
#include "runtime/base/heap.h"
#include "runtime/base/status.h"

#define REQUIRE(condition, violation) \
  if (!(condition)) return (violation)

#define VERIFY(call)              \
  do {                            \
    const char *broken_ = (call); \
    if (broken_) return broken_;  \
  } while (0)

typedef struct variable_state {
  const graft_kir_variable *variable; /* NULL until it is declared. */
  bool is_in_scope;
  bool is_uniform;                        /* All lanes of a group have the same value. */
  const graft_kir_statement *vector_loop; /* The one around its declaration, or NULL. */
} variable_state;

typedef struct verifier {
  const graft_kir_kernel *kernel;
  variable_state *variables; /* By id. */
  graft_kir_value exchange;  /* The one place where a GRAFT_KIR_EXCHANGE may be, or NULL. */
} verifier;

/* What surrounds a statement. */
typedef struct context {
  bool is_prologue;
  bool is_uniform;                               /* All lanes of a group get here, or none. */
  const graft_kir_statement *loop, *vector_loop; /* The innermost, or NULL. */
} context;

/* ------------------------------------------------------------------------ Expressions */

static bool has_dtype(graft_kir_value value, graft_dtype dtype) {
  return graft_kir_type_equal(value->type, (graft_kir_type){.dtype = dtype});
}

static bool is_index(graft_kir_value value) {
  return has_dtype(value, GRAFT_DTYPE_INT32) || has_dtype(value, GRAFT_DTYPE_INT64);
}

static bool has_valid_id(const verifier *state, const graft_kir_variable *variable) {
  return variable && variable->id >= 0 && variable->id < state->kernel->variable_count;
}

static const char *verify_use(const verifier *state, const graft_kir_variable *variable) {
  REQUIRE(has_valid_id(state, variable), "a variable is not the kernel's");
  const variable_state *known = &state->variables[variable->id];
  REQUIRE(known->variable == variable && known->is_in_scope, "a variable is not in scope");
  return NULL;
}

static int32_t arity_of(graft_kir_value expr) {
  switch (expr->op) {
    case GRAFT_KIR_LOAD:
    case GRAFT_KIR_CONVERT:
    case GRAFT_KIR_SPLAT:
    case GRAFT_KIR_IS_ALIGNED:
    case GRAFT_KIR_BITCAST: return 1;
    case GRAFT_KIR_INDEX:
    case GRAFT_KIR_INTERLEAVE:
    case GRAFT_KIR_AND: return 2;
    case GRAFT_KIR_MULTIPLY_ADD:
    case GRAFT_KIR_SELECT: return 3;
    case GRAFT_KIR_APPLY: return graft_primitive_arity(expr->primitive);
    case GRAFT_KIR_CALL: return graft_kir_signatures[expr->function].operand_count;
    default: return 0;
  }
}

static const char *verify_apply(graft_kir_value expr) {
  REQUIRE(expr->operand_count > 0, "a primitive is not arithmetic");
  const graft_kir_type type = expr->operands[0]->type;
  REQUIRE(graft_kir_type_equal(type, expr->operands[expr->operand_count - 1]->type),
          "the operands differ in type");
  REQUIRE(graft_primitive_pattern(expr->primitive, type.dtype),
          "a primitive does not take that dtype");
  REQUIRE(!type.width || expr->primitive <= GRAFT_PRIMITIVE_mul,
          "a primitive does not take vectors");
  REQUIRE(graft_primitive_compares(expr->primitive) ? has_dtype(expr, GRAFT_DTYPE_BOOL)
                                                    : graft_kir_type_equal(expr->type, type),
          "a primitive does not give that type");
  return NULL;
}

static const char *verify_index_arithmetic(graft_kir_value expr) {
  const graft_primitive primitive = expr->primitive;
  REQUIRE((primitive >= GRAFT_PRIMITIVE_add && primitive <= GRAFT_PRIMITIVE_rem) ||
              primitive == GRAFT_PRIMITIVE_bit_and,
          "index arithmetic has no such primitive");
  REQUIRE(is_index(expr), "an index is not an int32 or an int64");
  REQUIRE(graft_kir_type_equal(expr->type, expr->operands[0]->type) &&
              graft_kir_type_equal(expr->type, expr->operands[1]->type),
          "the operands differ in type");
  return NULL;
}

static const char *verify_convert(graft_dtype from, graft_dtype to) {
  const graft_family source = graft_dtype_family(from), result = graft_dtype_family(to);
  REQUIRE(source < GRAFT_FAMILY_COMPLEX && result < GRAFT_FAMILY_COMPLEX,
          "a dtype that is only moved is converted");
  REQUIRE((source != GRAFT_FAMILY_HALF || to == GRAFT_DTYPE_FLOAT32) &&
              (result != GRAFT_FAMILY_HALF || from == GRAFT_DTYPE_FLOAT32),
          "a 16-bit float is converted to or from another dtype than float32");
  return NULL;
}

static const char *verify_bitcast(graft_dtype from, graft_dtype to) {
  REQUIRE(graft_dtype_size_bytes(from) == graft_dtype_size_bytes(to), "a bitcast changes the size");
  if (graft_dtype_family(from) == GRAFT_FAMILY_HALF && to == GRAFT_DTYPE_UINT16) return NULL;
  REQUIRE(from == graft_kir_bits_dtype(to) || to == graft_kir_bits_dtype(from),
          "a bitcast is neither to nor from uint32 or uint64");
  return NULL;
}

static const char *verify_call(graft_kir_value expr) {
  const graft_kir_signature *signature = &graft_kir_signatures[expr->function];
  bool matches = has_dtype(expr, signature->result);
  for (int32_t i = 0; i < expr->operand_count; i++)
    matches &= has_dtype(expr->operands[i], signature->operands[i]);
  REQUIRE(matches, "a call does not match its function's signature");
  return NULL;
}

static const char *verify_type(graft_kir_type type) {
  REQUIRE(graft_dtype_family(type.dtype), "kernels have no such dtype");
  if (!type.width) return NULL;
  REQUIRE(type.width > 1 && !(type.width & (type.width - 1)), "a width is no power of two");
  REQUIRE(graft_dtype_family(type.dtype) == GRAFT_FAMILY_REAL || type.dtype == GRAFT_DTYPE_INT32,
          "there are no vectors of that dtype");
  return NULL;
}

static bool has_type_of_operands(graft_kir_value expr) {
  for (int32_t i = 0; i < expr->operand_count; i++)
    if (!graft_kir_type_equal(expr->type, expr->operands[i]->type)) return false;
  return true;
}

static bool is_exchange(graft_kir_value expr) {
  return expr->op == GRAFT_KIR_CALL && expr->function == GRAFT_KIR_EXCHANGE;
}

static bool is_element(graft_kir_value expr) {
  return expr->op == GRAFT_KIR_LOAD && !expr->type.width;
}

static const char *verify_expr(const verifier *state, graft_kir_value expr) {
  REQUIRE(expr, "an expression is missing");
  VERIFY(verify_type(expr->type));
  REQUIRE(expr->operand_count == arity_of(expr), "an op has the wrong number of operands");
  const graft_kir_value *in = expr->operands;
  for (int32_t i = 0; i < expr->operand_count; i++) VERIFY(verify_expr(state, in[i]));
  REQUIRE(!is_exchange(expr) || expr == state->exchange, "some lanes may not reach an exchange");

  switch (expr->op) {
    case GRAFT_KIR_CONSTANT: return expr->type.width ? "a constant is a vector" : NULL;
    case GRAFT_KIR_READ:
    case GRAFT_KIR_LOAD:
      VERIFY(verify_use(state, expr->variable));
      REQUIRE(graft_kir_is_memory(expr->variable) == (expr->op == GRAFT_KIR_LOAD),
              "memory needs an index, and nothing else takes one");
      REQUIRE(expr->op == GRAFT_KIR_READ || is_index(in[0]),
              "an index is not an int32 or an int64");
      REQUIRE(expr->op == GRAFT_KIR_READ ? graft_kir_type_equal(expr->type, expr->variable->type)
                                         : expr->type.dtype == expr->variable->type.dtype,
              "a value does not have its variable's type");
      return NULL;
    case GRAFT_KIR_GROUP_INDEX:
    case GRAFT_KIR_LANE_INDEX:
    case GRAFT_KIR_LANE_COUNT:
      REQUIRE(expr->op == GRAFT_KIR_GROUP_INDEX || state->kernel->lanes > 1,
              "a kernel of one lane asks about lanes");
      REQUIRE(has_dtype(expr, state->kernel->index_dtype), "a builtin is not of the index dtype");
      return NULL;
    case GRAFT_KIR_APPLY: return verify_apply(expr);
    case GRAFT_KIR_INDEX: return verify_index_arithmetic(expr);
    case GRAFT_KIR_CONVERT:
    case GRAFT_KIR_BITCAST:
      REQUIRE(!in[0]->type.width && !expr->type.width, "a vector is converted");
      return (expr->op == GRAFT_KIR_CONVERT ? verify_convert : verify_bitcast)(in[0]->type.dtype,
                                                                               expr->type.dtype);
    case GRAFT_KIR_CALL: return verify_call(expr);
    case GRAFT_KIR_IS_ALIGNED: return is_element(in[0]) ? NULL : "only an element has an address";
    case GRAFT_KIR_MULTIPLY_ADD:
      REQUIRE(graft_dtype_family(expr->type.dtype) == GRAFT_FAMILY_REAL,
              "a primitive does not take that dtype");
      return has_type_of_operands(expr) ? NULL : "the operands differ in type";
    case GRAFT_KIR_SPLAT:
      REQUIRE(expr->type.width && has_dtype(in[0], expr->type.dtype),
              "a splat does not make a vector of a scalar");
      return NULL;
    case GRAFT_KIR_INTERLEAVE:
      REQUIRE(expr->type.width, "scalars are interleaved");
      return has_type_of_operands(expr) ? NULL : "the operands differ in type";
    case GRAFT_KIR_SELECT:
      REQUIRE(has_dtype(in[0], GRAFT_DTYPE_BOOL), "a condition is not a bool");
      REQUIRE(graft_kir_type_equal(expr->type, in[1]->type) &&
                  graft_kir_type_equal(expr->type, in[2]->type),
              "the operands differ in type");
      return NULL;
    case GRAFT_KIR_AND:
      REQUIRE(has_dtype(in[0], GRAFT_DTYPE_BOOL) && has_dtype(in[1], GRAFT_DTYPE_BOOL),
              "a condition is not a bool");
      return NULL;
  }
  return "there is no such op";
}

/* Errs towards false: whatever comes from memory or from a mutable variable may differ. */
static bool is_uniform(const verifier *state, graft_kir_value expr) {
  if (expr->op == GRAFT_KIR_LANE_INDEX || expr->op == GRAFT_KIR_LOAD) return false;
  if (expr->op == GRAFT_KIR_READ) return state->variables[expr->variable->id].is_uniform;
  for (int32_t i = 0; i < expr->operand_count; i++)
    if (!is_uniform(state, expr->operands[i])) return false;
  return true;
}

static const char *verify_typed(const verifier *state, graft_kir_value value, graft_kir_type type) {
  VERIFY(verify_expr(state, value));
  REQUIRE(graft_kir_type_equal(value->type, type), "a value does not have its variable's type");
  return NULL;
}

static const char *verify_condition(const verifier *state, graft_kir_value condition) {
  VERIFY(verify_expr(state, condition));
  REQUIRE(has_dtype(condition, GRAFT_DTYPE_BOOL), "a condition is not a bool");
  return NULL;
}

/* ------------------------------------------------------------------------ Statements */

static const char *verify_block(verifier *state, const graft_kir_statement *first, context around);

static const char *enter_scope(verifier *state, const graft_kir_variable *variable, context around,
                               bool is_same_in_all_lanes) {
  REQUIRE(has_valid_id(state, variable), "a variable is not the kernel's");
  REQUIRE(!state->variables[variable->id].variable, "a variable is declared twice");
  REQUIRE(graft_dtype_family(variable->type.dtype), "kernels have no such dtype");
  state->variables[variable->id] = (variable_state){
      .variable = variable,
      .is_in_scope = true,
      .is_uniform = is_same_in_all_lanes,
      .vector_loop = around.vector_loop,
  };
  return NULL;
}

static const char *verify_declare(verifier *state, const graft_kir_statement *statement,
                                  context around) {
  const graft_kir_kernel *kernel = state->kernel;
  const graft_kir_variable *variable = statement->variable;
  REQUIRE(variable, "a variable is not the kernel's");
  const graft_kir_storage storage = variable->storage;
  if (storage == GRAFT_KIR_IMMUTABLE || storage == GRAFT_KIR_MUTABLE) {
    REQUIRE(!around.is_prologue, "the prologue does more than declare arguments and memory");
    state->exchange = around.is_uniform ? statement->value : NULL;
    VERIFY(verify_typed(state, statement->value, variable->type));
    state->exchange = NULL;
    return enter_scope(state, variable, around,
                       storage == GRAFT_KIR_IMMUTABLE && is_uniform(state, statement->value));
  }

  REQUIRE(!statement->value, "an argument or memory has an initial value");
  REQUIRE(around.is_prologue || storage == GRAFT_KIR_PRIVATE,
          "an argument or shared memory is declared outside the prologue");
  if (storage == GRAFT_KIR_ARGUMENT || storage == GRAFT_KIR_GLOBAL) {
    REQUIRE(variable->scalar_arg >= 0 && variable->scalar_arg < kernel->scalar_arg_count,
            "there is no such scalar argument");
  } else {
    REQUIRE(variable->length > 0, "an array is empty");
  }
  if (storage == GRAFT_KIR_GLOBAL) {
    REQUIRE(variable->buffer >= 0 && variable->buffer < kernel->buffer_count,
            "there is no such buffer");
    REQUIRE(variable->type.dtype == kernel->buffer_dtypes[variable->buffer],
            "global memory does not have its buffer's dtype");
  }
  REQUIRE(storage != GRAFT_KIR_ARGUMENT ||
              graft_dtype_family(variable->type.dtype) != GRAFT_FAMILY_REAL,
          "a float argument is not passed by its bits");
  REQUIRE(storage != GRAFT_KIR_WORKGROUP || kernel->lanes > 1,
          "a kernel of one lane has workgroup memory");
  return enter_scope(state, variable, around, storage == GRAFT_KIR_ARGUMENT);
}

static bool is_reduced_by(const graft_kir_statement *loop, const graft_kir_variable *variable) {
  for (const graft_kir_reduction *each = loop->reductions; each; each = each->next)
    if (each->accumulator == variable) return true;
  return false;
}

static const char *verify_assign(const verifier *state, const graft_kir_statement *statement,
                                 context around) {
  const graft_kir_variable *variable = statement->variable;
  VERIFY(verify_use(state, variable));
  REQUIRE(variable->storage == GRAFT_KIR_MUTABLE, "a variable that is not mutable is assigned");
  REQUIRE(state->variables[variable->id].vector_loop == around.vector_loop ||
              is_reduced_by(around.vector_loop, variable),
          "a vector loop assigns an outer variable that is not among its reductions");
  return verify_typed(state, statement->value, variable->type);
}

static const char *verify_element(const verifier *state, const graft_kir_statement *statement) {
  VERIFY(verify_use(state, statement->variable));
  REQUIRE(graft_kir_is_memory(statement->variable),
          "memory needs an index, and nothing else takes one");
  VERIFY(verify_expr(state, statement->index));
  REQUIRE(is_index(statement->index), "an index is not an int32 or an int64");
  return NULL;
}

static const char *verify_swap(verifier *state, const graft_kir_statement *statement,
                               context around) {
  VERIFY(verify_element(state, statement));
  const graft_dtype dtype = statement->variable->type.dtype;
  REQUIRE(statement->variable->storage == GRAFT_KIR_GLOBAL && graft_dtype_size_bytes(dtype) >= 4,
          "a compare-and-swap is not of 4 or 8 bytes of global memory");
  REQUIRE(!state->kernel->lacks_int64 || graft_dtype_size_bytes(dtype) == 4,
          "a pair of words cannot be swapped at once");
  REQUIRE(!around.vector_loop, "a vector loop has a compare-and-swap");
  const graft_kir_type bits = {.dtype = graft_kir_bits_dtype(dtype)};
  VERIFY(verify_typed(state, statement->expected, bits));
  VERIFY(verify_typed(state, statement->value, bits));
  VERIFY(enter_scope(state, statement->result, around, false));
  REQUIRE(graft_kir_type_equal(statement->result->type, bits),
          "a value does not have its variable's type");
  return NULL;
}

static const char *verify_atomic_add(const verifier *state, const graft_kir_statement *statement) {
  VERIFY(verify_element(state, statement));
  REQUIRE(statement->variable->storage == GRAFT_KIR_GLOBAL &&
              graft_kir_adds_atomically(statement->variable->type.dtype),
          "there is no atomic add of that memory");
  return verify_typed(state, statement->value, statement->variable->type);
}

/* Only the launch knows where global memory starts. */
static bool can_be_aligned(const graft_kir_variable *memory, int32_t bytes) {
  return memory->storage == GRAFT_KIR_GLOBAL || memory->alignment_bytes >= bytes;
}

static const char *verify_copy(const verifier *state, const graft_kir_statement *copy) {
  VERIFY(verify_element(state, copy));
  VERIFY(verify_expr(state, copy->value));
  REQUIRE(is_element(copy->value), "only an element has an address");
  REQUIRE(copy->count > 1 && !(copy->count & (copy->count - 1)), "a width is no power of two");
  const int32_t bytes = copy->count * (int32_t)graft_dtype_size_bytes(copy->variable->type.dtype);
  REQUIRE(can_be_aligned(copy->variable, bytes) && can_be_aligned(copy->value->variable, bytes),
          "an array is not aligned for its accesses");
  return NULL;
}

static bool lies_in(graft_kir_value element, graft_kir_storage storage, graft_dtype dtype) {
  return element && element->variable->storage == storage && has_dtype(element, dtype);
}

static const char *verify_fragments(const verifier *state, const graft_kir_statement *statement,
                                    context around) {
  REQUIRE(around.is_uniform && state->kernel->lanes >= GRAFT_FRAGMENT_LANES,
          "some lanes may not reach an op on fragments");
  const graft_kir_value *in = statement->elements;
  for (int32_t i = 0; i < GRAFT_KIR_MAX_OPERANDS && (in[i] || i < 2); i++) {
    VERIFY(verify_expr(state, in[i]));
    REQUIRE(is_element(in[i]), "only an element has an address");
  }
  if (statement->fragment_op < GRAFT_KIR_LOAD_PLAIN) {
    REQUIRE(lies_in(in[0], GRAFT_KIR_PRIVATE, GRAFT_DTYPE_FLOAT32) &&
                lies_in(in[1], GRAFT_KIR_PRIVATE, GRAFT_DTYPE_UINT32) &&
                lies_in(in[2], GRAFT_KIR_PRIVATE, GRAFT_DTYPE_UINT32),
            "an op on fragments has the wrong operands");
    return NULL;
  }
  REQUIRE(lies_in(in[0], GRAFT_KIR_PRIVATE, GRAFT_DTYPE_UINT32) && in[1] && !in[2] &&
              in[1]->variable->storage == GRAFT_KIR_WORKGROUP &&
              graft_dtype_family(in[1]->type.dtype) == GRAFT_FAMILY_HALF,
          "an op on fragments has the wrong operands");
  return can_be_aligned(in[1]->variable, 16) ? NULL : "an array is not aligned for its accesses";
}

/* OpenMP takes no other form. */
static bool counts_up_by_one(const graft_kir_statement *loop) {
  graft_kir_value test = loop->condition;
  return test->op == GRAFT_KIR_APPLY && test->primitive == GRAFT_PRIMITIVE_lt &&
         test->operands[0]->op == GRAFT_KIR_READ && test->operands[0]->variable == loop->variable &&
         graft_kir_is_constant(graft_kir_loop_step(loop), 1);
}

static const char *verify_vectorization(const verifier *state, const graft_kir_statement *loop) {
  if (loop->vectorization != GRAFT_KIR_VECTOR) {
    REQUIRE(!loop->reductions, "a loop has reductions, and is no vector loop");
    return NULL;
  }
  REQUIRE(counts_up_by_one(loop), "a vector loop does not count up by 1");
  for (const graft_kir_reduction *each = loop->reductions; each; each = each->next) {
    VERIFY(verify_use(state, each->accumulator));
    REQUIRE(each->accumulator->storage == GRAFT_KIR_MUTABLE, "an accumulator is not mutable");
  }
  return NULL;
}

static const char *verify_for(verifier *state, const graft_kir_statement *loop, context around) {
  const graft_kir_variable *counter = loop->variable;
  REQUIRE(counter && counter->storage == GRAFT_KIR_IMMUTABLE, "a loop's counter can be assigned");
  VERIFY(verify_typed(state, loop->value, counter->type));
  VERIFY(enter_scope(state, counter, around, is_uniform(state, loop->value)));
  VERIFY(verify_condition(state, loop->condition));
  VERIFY(verify_typed(state, loop->successor, counter->type));
  VERIFY(verify_vectorization(state, loop));
  state->variables[counter->id].is_uniform &= is_uniform(state, loop->successor);

  context inside = around;
  inside.is_uniform &= is_uniform(state, loop->condition);
  inside.loop = loop;
  if (loop->vectorization == GRAFT_KIR_VECTOR) inside.vector_loop = loop;
  VERIFY(verify_block(state, loop->body, inside));
  state->variables[counter->id].is_in_scope = false;
  return NULL;
}

static const char *verify_statement(verifier *state, const graft_kir_statement *statement,
                                    context around) {
  REQUIRE(!around.is_prologue || statement->kind == GRAFT_KIR_DECLARE,
          "the prologue does more than declare arguments and memory");
  context inside = around;
  switch (statement->kind) {
    case GRAFT_KIR_DECLARE: return verify_declare(state, statement, around);
    case GRAFT_KIR_ASSIGN: return verify_assign(state, statement, around);
    case GRAFT_KIR_STORE:
      VERIFY(verify_element(state, statement));
      VERIFY(verify_expr(state, statement->value));
      REQUIRE(statement->value->type.dtype == statement->variable->type.dtype,
              "a value does not have its variable's type");
      return NULL;
    case GRAFT_KIR_COMPARE_AND_SWAP: return verify_swap(state, statement, around);
    case GRAFT_KIR_ATOMIC_ADD: return verify_atomic_add(state, statement);
    case GRAFT_KIR_COPY: return verify_copy(state, statement);
    case GRAFT_KIR_FRAGMENTS: return verify_fragments(state, statement, around);
    case GRAFT_KIR_BARRIER:
      REQUIRE(state->kernel->lanes > 1, "a kernel of one lane has a barrier");
      REQUIRE(around.is_uniform, "some lanes may not reach a barrier");
      return NULL;
    case GRAFT_KIR_BLOCK: return verify_block(state, statement->body, inside);
    case GRAFT_KIR_IF:
      VERIFY(verify_condition(state, statement->condition));
      inside.is_uniform &= is_uniform(state, statement->condition);
      return verify_block(state, statement->body, inside);
    case GRAFT_KIR_FOR: return verify_for(state, statement, around);
    case GRAFT_KIR_WHILE:
      VERIFY(verify_condition(state, statement->condition));
      inside.is_uniform = false; /* It ends by a mutable variable, or by a break. */
      inside.loop = statement;
      return verify_block(state, statement->body, inside);
    case GRAFT_KIR_BREAK:
      REQUIRE(around.loop && around.loop->kind == GRAFT_KIR_WHILE,
              "a break is not in a while loop");
      return NULL;
  }
  return "there is no such statement";
}

static const char *verify_block(verifier *state, const graft_kir_statement *first, context around) {
  for (const graft_kir_statement *each = first; each; each = each->next)
    VERIFY(verify_statement(state, each, around));
  if (around.is_prologue) return NULL;
  for (const graft_kir_statement *each = first; each; each = each->next) {
    if (each->kind == GRAFT_KIR_DECLARE) state->variables[each->variable->id].is_in_scope = false;
    if (each->kind == GRAFT_KIR_COMPARE_AND_SWAP)
      state->variables[each->result->id].is_in_scope = false;
  }
  return NULL;
}

static const char *verify_kernel(verifier *state) {
  const graft_kir_kernel *kernel = state->kernel;
  REQUIRE(kernel->lanes && !(kernel->lanes & (kernel->lanes - 1)), "its lanes are no power of two");
  REQUIRE(kernel->index_dtype == GRAFT_DTYPE_INT32 || kernel->index_dtype == GRAFT_DTYPE_INT64,
          "an index is not an int32 or an int64");
  REQUIRE(kernel->scalar_arg_count > 0 && kernel->scalar_arg_count <= GRAFT_MAX_SCALAR_ARGS,
          "it has no scalar argument, or too many");
  VERIFY(verify_block(state, kernel->prologue, (context){.is_prologue = true}));
  return verify_block(state, kernel->body, (context){.is_uniform = true});
}

graft_status graft_kir_verify(const graft_kir_kernel *kernel) {
  const size_t count = (size_t)kernel->variable_count + 1;
  verifier state = {.kernel = kernel,
                    .variables = graft_heap_zeroed(count * sizeof(variable_state))};
  if (!state.variables) return graft_status_no_memory();
  const char *broken = verify_kernel(&state);
  free(state.variables);
  if (!broken) return NULL;
  return graft_status_make(GRAFT_CODE_FAILED, "Graft made an ill-formed kernel: %s", broken);
}
