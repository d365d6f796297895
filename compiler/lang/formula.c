#include "compiler/lang/formula.h"

#include "compiler/lang/builtin.h"

enum { MAX_DEPTH = 500 }; /* Of nested nodes, so that endless recursion declines. */

static const graft_term none;

static graft_term evaluate(graft_formula *formula, const graft_syntax *node, graft_term *locals);

static const graft_syntax *node_at(const graft_formula *formula, uint32_t index) {
  return &formula->formulas->nodes[index];
}

static const graft_syntax *first_child(const graft_formula *formula, const graft_syntax *node) {
  return node_at(formula, node->first_child);
}

static const graft_syntax *next_sibling(const graft_formula *formula, const graft_syntax *node) {
  return node_at(formula, node->next_sibling);
}

static int32_t count_from(const graft_formula *formula, uint32_t first) {
  int32_t count = 0;
  for (uint32_t at = first; at; at = node_at(formula, at)->next_sibling) count++;
  return count;
}

/* Evaluates a node and its later siblings, and gives the last value. */
static graft_term run_from(graft_formula *formula, uint32_t first, graft_term *locals) {
  graft_term value = none;
  for (uint32_t at = first; at; at = node_at(formula, at)->next_sibling)
    value = evaluate(formula, node_at(formula, at), locals);
  return value;
}

static void evaluate_children(graft_formula *formula, const graft_syntax *node, graft_term *locals,
                              graft_term *out_values) {
  for (uint32_t at = node->first_child; at; at = node_at(formula, at)->next_sibling)
    *out_values++ = evaluate(formula, node_at(formula, at), locals);
}

static graft_term evaluate_as_list(graft_formula *formula, const graft_syntax *node,
                                   graft_term *locals) {
  const graft_term list = evaluate(formula, node, locals);
  return list.kind == GRAFT_TERM_LIST ? list : graft_term_fail(formula, "a list was expected");
}

static bool holds(graft_formula *formula, const graft_syntax *condition, graft_term *locals) {
  return graft_term_is_true(formula, evaluate(formula, condition, locals));
}

/* ------------------------------------------------------------------------ Expressions */

static graft_term make_list(graft_formula *formula, const graft_syntax *node, graft_term *locals) {
  graft_term *items;
  const graft_term list = graft_term_list(formula, count_from(formula, node->first_child), &items);
  if (items) evaluate_children(formula, node, locals, items);
  return list;
}

static graft_term comprehend(graft_formula *formula, const graft_syntax *node, graft_term *locals) {
  const graft_syntax *item = next_sibling(formula, first_child(formula, node));
  const graft_term source = evaluate_as_list(formula, first_child(formula, node), locals);
  graft_term *items, list = graft_term_list(formula, source.count, &items);
  list.count = 0;
  for (int32_t i = 0; items && i < source.count; i++) {
    locals[node->operand] = source.items[i];
    if (!item->next_sibling || holds(formula, next_sibling(formula, item), locals))
      items[list.count++] = evaluate(formula, item, locals);
  }
  return list;
}

/* A negative index counts from the end. */
static graft_term item_of(graft_formula *formula, graft_term list, graft_term index) {
  if (list.kind != GRAFT_TERM_LIST || index.kind != GRAFT_TERM_NUMBER ||
      index.number.kind != GRAFT_KIND_INT || index.number.integer < -list.count ||
      index.number.integer >= list.count)
    return graft_term_fail(formula, "a list has no such item");
  return list.items[(index.number.integer + list.count) % list.count];
}

static graft_term logical_not(graft_formula *formula, graft_term value) {
  if (value.kind != GRAFT_TERM_TENSOR)
    return graft_term_of_bool(!graft_term_is_true(formula, value));
  value = graft_term_of_tensor(graft_term_as_tensor(formula, value, GRAFT_DTYPE_BOOL));
  return graft_term_apply(formula, GRAFT_PRIMITIVE_bit_not, value, value);
}

static graft_term apply_operator(graft_formula *formula, const graft_syntax *node,
                                 graft_term *locals) {
  const graft_syntax *first = first_child(formula, node);
  const graft_term left = evaluate(formula, first, locals);
  const graft_term right =
      first->next_sibling ? evaluate(formula, next_sibling(formula, first), locals) : left;
  if (formula->program->failure) return none;
  const graft_primitive primitive = (graft_primitive)node->operand;
  switch (node->kind) {
    case GRAFT_SYNTAX_INDEX: return item_of(formula, left, right);
    case GRAFT_SYNTAX_NOT: return logical_not(formula, left);
    case GRAFT_SYNTAX_SWAPPED: return graft_term_apply(formula, primitive, right, left);
    default: return graft_term_apply(formula, primitive, left, right);
  }
}

static graft_term choose(graft_formula *formula, const graft_syntax *node, graft_term *locals) {
  const graft_syntax *condition = first_child(formula, node);
  const graft_syntax *then = next_sibling(formula, condition);
  const bool is_then = holds(formula, condition, locals);
  return evaluate(formula, is_then ? then : next_sibling(formula, then), locals);
}

/* ------------------------------------------------------------------------ Calls */

static graft_term call_builtin(graft_formula *formula, const graft_syntax *call,
                               graft_term *locals) {
  const graft_term args = make_list(formula, call, locals);
  if (formula->program->failure) return none;
  return graft_builtin_call(formula, (graft_builtin)call->operand, args.items);
}

static graft_term call_function(graft_formula *formula, const graft_syntax *function,
                                const graft_syntax *call, graft_term *locals) {
  graft_term *own = graft_program_take(formula->program, function->operand, sizeof *own);
  if (!own) return none;
  evaluate_children(formula, call, locals, own);
  return run_from(formula, function->first_child, own);
}

/* A lambda's parameters are locals of the function around it. That is sound because a closure can
 * only be passed down to a callee: it outlives no caller, and cannot be called while it runs. */
static graft_term call_closure(graft_formula *formula, const graft_syntax *call,
                               graft_term *locals) {
  const graft_term callee = locals[call->operand];
  const graft_syntax *code = node_at(formula, callee.closure.node);
  if (code->kind == GRAFT_SYNTAX_FUNCTION) return call_function(formula, code, call, locals);
  const graft_term args = make_list(formula, call, locals);
  for (int32_t i = 0; i < args.count; i++)
    callee.closure.locals[code->operand + (uint32_t)i] = args.items[i];
  return run_from(formula, code->first_child, callee.closure.locals);
}

/* ------------------------------------------------------------------------ Statements */

static void unpack(graft_formula *formula, const graft_syntax *node, graft_term *locals) {
  const graft_syntax *target = first_child(formula, node);
  const graft_term list = evaluate_as_list(formula, target, locals);
  if (list.count != count_from(formula, target->next_sibling)) {
    graft_term_fail(formula, "a list has the wrong length");
    return;
  }
  for (int32_t i = 0; i < list.count; i++) {
    target = next_sibling(formula, target);
    locals[target->operand] = list.items[i];
  }
}

static void write_argument(graft_formula *formula, const graft_syntax *node, graft_term *locals) {
  graft_bound_argument *target = &formula->arguments[node->operand];
  target->written = run_from(formula, node->first_child, locals);
  target->write_turn = ++formula->write_count;
}

static void run_loop(graft_formula *formula, const graft_syntax *node, graft_term *locals) {
  const graft_syntax *first = first_child(formula, node);
  const graft_term list = evaluate_as_list(formula, first, locals);
  for (int32_t i = 0; i < list.count; i++) {
    locals[node->operand] = list.items[i];
    run_from(formula, first->next_sibling, locals);
  }
}

/* ------------------------------------------------------------------------ Any node */

static graft_term dispatch(graft_formula *formula, const graft_syntax *node, graft_term *locals) {
  switch ((graft_syntax_kind)node->kind) {
    case GRAFT_SYNTAX_CONSTANT: return formula->formulas->constants[node->operand];
    case GRAFT_SYNTAX_LOCAL: return locals[node->operand];
    case GRAFT_SYNTAX_ARGUMENT: return formula->arguments[node->operand].value;
    case GRAFT_SYNTAX_LIST: return make_list(formula, node, locals);
    case GRAFT_SYNTAX_COMPREHENSION: return comprehend(formula, node, locals);
    case GRAFT_SYNTAX_INDEX:
    case GRAFT_SYNTAX_NOT:
    case GRAFT_SYNTAX_PRIMITIVE:
    case GRAFT_SYNTAX_SWAPPED: return apply_operator(formula, node, locals);
    case GRAFT_SYNTAX_CHOICE: return choose(formula, node, locals);
    case GRAFT_SYNTAX_DECLINE:
      return graft_term_fail(formula, "the lowering does not cover these arguments");
    case GRAFT_SYNTAX_BUILTIN: return call_builtin(formula, node, locals);
    case GRAFT_SYNTAX_CALL:
      return call_function(formula, node_at(formula, node->operand), node, locals);
    case GRAFT_SYNTAX_CALL_CLOSURE: return call_closure(formula, node, locals);
    case GRAFT_SYNTAX_CLOSURE:
      return (graft_term){GRAFT_TERM_CLOSURE, .closure = {node->operand, locals}};
    case GRAFT_SYNTAX_ASSIGN:
      locals[node->operand] = run_from(formula, node->first_child, locals);
      break;
    case GRAFT_SYNTAX_UNPACK: unpack(formula, node, locals); break;
    case GRAFT_SYNTAX_WRITE: write_argument(formula, node, locals); break;
    case GRAFT_SYNTAX_FOR: run_loop(formula, node, locals); break;
    case GRAFT_SYNTAX_FUNCTION:
    case GRAFT_SYNTAX_LAMBDA: break; /* A call runs their children. */
  }
  return none;
}

static graft_term evaluate(graft_formula *formula, const graft_syntax *node, graft_term *locals) {
  if (formula->program->failure) return none;
  formula->depth++;
  const graft_term value = formula->depth > MAX_DEPTH
                               ? graft_term_fail(formula, "calls are nested too deeply")
                               : dispatch(formula, node, locals);
  formula->depth--;
  if (!formula->program->failure) return value;
  if (!formula->failed_at) formula->failed_at = node;
  return none;
}

graft_term graft_formula_evaluate(graft_formula *formula, uint32_t stage) {
  const graft_syntax *function = node_at(formula, stage);
  graft_term *locals = graft_program_take(formula->program, function->operand, sizeof *locals);
  if (!locals) return none;
  const graft_term value = run_from(formula, function->first_child, locals);
  if (value.kind == GRAFT_TERM_LIST) return value;
  graft_term *items;
  const graft_term list = graft_term_list(formula, 1, &items);
  if (items) *items = value;
  return list;
}
