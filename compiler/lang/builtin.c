#include "compiler/lang/builtin.h"

static int64_t integer_of(graft_formula *formula, graft_term term) {
  if (term.kind == GRAFT_TERM_NUMBER &&
      (term.number.kind == GRAFT_KIND_BOOL || term.number.kind == GRAFT_KIND_INT))
    return term.number.kind == GRAFT_KIND_BOOL ? term.number.boolean : term.number.integer;
  graft_term_fail(formula, "an integer was expected");
  return 0;
}

static int32_t dim_of(graft_formula *formula, graft_term term, int32_t rank) {
  int64_t dim = integer_of(formula, term);
  if (dim >= -rank && dim < rank) return (int32_t)(dim < 0 ? dim + rank : dim);
  graft_term_fail(formula, "a dimension is out of range");
  return 0;
}

static graft_dims mask_of(graft_formula *formula, graft_term term, int32_t rank) {
  if (term.kind == GRAFT_TERM_NUMBER) return 1U << dim_of(formula, term, rank);
  graft_dims mask = term.count ? 0 : (1U << rank) - 1;
  for (int32_t i = 0; i < term.count; i++) {
    graft_dims bit = 1U << dim_of(formula, term.items[i], rank);
    if (mask & bit) graft_term_fail(formula, "a dimension comes twice");
    mask |= bit;
  }
  return mask;
}

static graft_expr tensor_of(graft_formula *formula, graft_term term) {
  return term.kind == GRAFT_TERM_TENSOR ? term.tensor
                                        : graft_term_as_tensor(formula, term, formula->dtype);
}

static graft_dtype dtype_of(graft_formula *formula, graft_term term) {
  if (term.kind == GRAFT_TERM_TENSOR) return term.tensor->dtype;
  return term.kind == GRAFT_TERM_DTYPE ? term.dtype : graft_term_common_dtype(formula, term, term);
}

static graft_primitive combiner_of(graft_formula *formula, graft_term term) {
  if (term.kind == GRAFT_TERM_COMBINER) return term.combiner;
  graft_term_fail(formula, "a combiner was expected");
  return GRAFT_PRIMITIVE_COUNT;
}

/* `rank` is the first argument's. */
static void convert(graft_formula *formula, char letter, graft_term term, int32_t rank,
                    graft_argument *out) {
  if ((letter == 'l' && (term.kind != GRAFT_TERM_LIST || term.count > GRAFT_MAX_RANK)) ||
      (letter == 'x' && term.count != rank)) {
    graft_term_fail(formula, "a list has the wrong length");
    return;
  }
  switch (letter) {
    case 't': out->tensor = tensor_of(formula, term); break;
    case 'i': out->integer = integer_of(formula, term); break;
    case 'd': out->dim = dim_of(formula, term, rank); break;
    case 'm': out->mask = mask_of(formula, term, rank); break;
    case 'c': out->combiner = combiner_of(formula, term); break;
    case 'y': out->dtype = dtype_of(formula, term); break;
    case 'l':
      out->list.rank = term.count;
      for (int32_t i = 0; i < term.count; i++)
        out->list.sizes[i] = integer_of(formula, term.items[i]);
      break;
    case 'x':
      for (int32_t i = 0; i < rank; i++)
        out->indices[i] = graft_term_as_tensor(formula, term.items[i], GRAFT_DTYPE_INT64);
      break;
    default: out->term = term;
  }
}

static const struct {
  const char *letters;
  graft_term (*run)(graft_formula *formula, const graft_argument *in);
} builtins[] = {
#define ROW(name, letters) {letters, graft_builtin_run_##name},
    GRAFT_BUILTINS(ROW)};

graft_term graft_builtin_call(graft_formula *formula, graft_builtin builtin,
                              const graft_term *args) {
  const char *letters = builtins[builtin].letters;
  graft_argument in[GRAFT_MAX_BUILTIN_ARGUMENTS] = {0};
  for (int32_t i = 0; letters[i] && !formula->program->failure; i++) {
    const int32_t rank = i && letters[0] == 't' ? in[0].tensor->shape.rank : 0;
    convert(formula, letters[i], args[i], rank, &in[i]);
  }
  return formula->program->failure ? (graft_term){0} : builtins[builtin].run(formula, in);
}
