/* Bunch and Kaufman's LDL of the lower triangle, stored as LAPACK's sytrf and hetrf store it.
 *
 * A step takes one column or two, as the data decide. But all lanes have to reach each sync, so
 * every column has a step, and that of a block's second column works on empty ranges. */
#include "compiler/templates/matrix/factor.h"

#define APPLY(primitive, left, right) graft_kir_apply(kir, GRAFT_PRIMITIVE_##primitive, left, right)
#define NOT(truth) graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, truth)

/* (1 + sqrt(17)) / 8, which bounds the growth of elements best. */
static const double alpha = 0.6403882032022076;

typedef struct factorer {
  graft_factoring *work;
  graft_kir_builder *kir;
  bool is_hermitian;
  graft_dense multipliers; /* Two columns of scratch. */
} factorer;

typedef struct step {
  graft_kir_value k, last; /* Its first column and its last. */
  graft_kir_value partner; /* The row and column that change places with the last. */
  graft_kir_value is_pair, is_singular;
} step;

/* What the other triangle has. */
static graft_element mirrored(const factorer *state, graft_element x) {
  return state->is_hermitian ? graft_element_conj(state->kir, x) : x;
}

static graft_element load_diagonal(const factorer *state, graft_kir_value i) {
  const graft_element x = graft_dense_load(state->kir, &state->work->a, i, i);
  return state->is_hermitian ? graft_element_of_real(x.re) : x;
}

/* `end` is the matrix's size, or k for a step with nothing to do. */
static step choose_pivot(const factorer *state, graft_kir_value k, graft_kir_value end) {
  graft_kir_builder *kir = state->kir;
  graft_factoring *work = state->work;
  graft_kir_value own = graft_kir_let(kir, "own", graft_element_abs1(kir, load_diagonal(state, k)));
  const graft_largest below =
      graft_team_find_largest(&work->team, &work->a, k, graft_kir_plus(kir, k, 1), end);
  graft_kir_value has_below = graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_ne, below.size);
  graft_kir_value row = graft_kir_let(kir, "row", graft_kir_select(kir, has_below, below.row, k));
  graft_kir_value other =
      graft_kir_let(kir, "other", graft_element_abs1(kir, load_diagonal(state, row)));
  const graft_dense across = graft_dense_transposed(work->a);
  graft_kir_value left = graft_team_find_largest(&work->team, &across, row, k, row).size;
  graft_kir_value under =
      graft_team_find_largest(&work->team, &work->a, row, graft_kir_plus(kir, row, 1), end).size;
  graft_kir_value in_row = graft_kir_let(kir, "in_row", APPLY(max, left, under));

  graft_kir_value factor = graft_real_constant(work->team.state, own->type.dtype, alpha);
  graft_kir_value bound = APPLY(mul, APPLY(mul, factor, below.size),
                                graft_real_divide(work->team.state, below.size, in_row));
  graft_kir_value moves = graft_kir_let(kir, "moves", graft_kir_less(kir, own, bound));
  step chosen = {.k = k};
  chosen.is_pair = graft_kir_let(
      kir, "is_pair",
      graft_kir_and(kir, moves, graft_kir_less(kir, other, APPLY(mul, factor, in_row))));
  chosen.last = graft_kir_let(kir, "last",
                              graft_kir_select(kir, chosen.is_pair, graft_kir_plus(kir, k, 1), k));
  chosen.partner = graft_kir_let(kir, "partner", graft_kir_select(kir, moves, row, k));
  graft_kir_value is_regular =
      graft_kir_less(kir, graft_kir_constant(kir, own->type.dtype, 0), APPLY(max, own, below.size));
  chosen.is_singular = graft_kir_let(kir, "is_singular", NOT(is_regular));
  return chosen;
}

/* In the whole symmetric matrix from k on, element i of row `last` changes places with that of row
 * `partner`. The lane of i = last exchanges their diagonal elements instead. */
static void exchange(const factorer *state, const step *chosen) {
  graft_kir_builder *kir = state->kir;
  graft_factoring *work = state->work;
  graft_kir_value last = chosen->last, partner = chosen->partner;
  graft_kir_open_if(kir, APPLY(ne, last, partner));
  graft_kir_value i = graft_team_open_outer(&work->team, "i", chosen->k, work->rows);
  graft_kir_value j = graft_kir_select(kir, APPLY(eq, i, last), partner, i);
  j = graft_kir_let(kir, "j", graft_kir_select(kir, APPLY(eq, i, partner), last, j));
  const graft_kir_value rows[] = {APPLY(max, i, last), APPLY(max, j, partner)};
  const graft_kir_value columns[] = {APPLY(min, i, last), APPLY(min, j, partner)};
  graft_kir_value crosses = graft_kir_and(kir, graft_kir_less(kir, last, i), APPLY(le, i, partner));
  graft_element values[2];
  for (int side = 0; side < 2; side++) {
    const graft_element x = graft_dense_load(kir, &work->a, rows[side], columns[side]);
    values[side] =
        state->is_hermitian ? graft_element_select(kir, crosses, mirrored(state, x), x) : x;
  }
  for (int side = 0; side < 2; side++)
    graft_dense_store(kir, &work->a, rows[side], columns[side], values[1 - side]);
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_team_sync(&work->team);
}

/* Row i of the pair of columns, times the inverse of their block. All is divided by the element off
 * the diagonal first, which is the block's largest. */
static void solve_pair(const factorer *state, const step *chosen, graft_kir_value i) {
  graft_kir_builder *kir = state->kir;
  graft_template *context = state->work->team.state;
  const graft_dense *a = &state->work->a;
  const graft_kir_value columns[] = {chosen->k, chosen->last};
  const graft_element off = graft_dense_load(kir, a, chosen->last, chosen->k);
  graft_element diagonal[2], x[2];
  for (int side = 0; side < 2; side++) {
    const graft_element scale = side ? mirrored(state, off) : off;
    diagonal[side] = graft_element_divide(context, load_diagonal(state, columns[side]), scale);
    x[side] = graft_element_divide(context, graft_dense_load(kir, a, i, columns[side]), scale);
  }
  const graft_element determinant =
      graft_element_sub(kir, graft_element_mul(kir, diagonal[0], diagonal[1]),
                        graft_element_constant(kir, off.re->type.dtype, 1));
  for (int side = 0; side < 2; side++) {
    const graft_element sum =
        graft_element_sub(kir, graft_element_mul(kir, diagonal[1 - side], x[side]), x[1 - side]);
    graft_dense_store(kir, &state->multipliers, i, graft_kir_number(kir, side),
                      graft_element_divide(context, sum, determinant));
  }
}

/* `rest` is the rows after the step's own. */
static void eliminate(const factorer *state, const step *chosen, graft_range rest) {
  graft_kir_builder *kir = state->kir;
  graft_factoring *work = state->work;
  graft_kir_value k = chosen->k;
  graft_kir_value i = graft_team_open_outer(&work->team, "i", rest.first, rest.end);
  graft_kir_open_if(kir, chosen->is_pair);
  solve_pair(state, chosen, i);
  graft_kir_close(kir);
  graft_kir_open_unless(kir, chosen->is_pair);
  const graft_element x = graft_dense_load(kir, &work->a, i, k);
  graft_dense_store(kir, &state->multipliers, i, NULL,
                    graft_element_divide(work->team.state, x, load_diagonal(state, k)));
  graft_kir_close(kir);
  graft_kir_close(kir);
  graft_team_sync(&work->team);

  graft_dense shifted = state->multipliers; /* Its columns are numbered from k. */
  shifted.start = graft_kir_sub(kir, shifted.start, graft_kir_mul(kir, k, shifted.column_stride));
  const graft_range depth = {k, graft_kir_plus(kir, chosen->last, 1)};
  graft_factoring_update(work, &(graft_update){.rows = rest,
                                               .columns = rest,
                                               .depth = depth,
                                               .right = graft_dense_transposed(shifted),
                                               .conjugates = state->is_hermitian,
                                               .is_lower = true});
  graft_kir_value column = graft_kir_open_range(kir, "column", depth.first, depth.end, 1);
  i = graft_team_open_each(&work->team, "i", rest.first, rest.end);
  graft_dense_store(kir, &work->a, i, column, graft_dense_load(kir, &shifted, i, column));
  graft_kir_close(kir);
  graft_kir_close(kir);
}

graft_status graft_template_ldl(graft_template *context) {
  graft_kir_builder *kir = context->kir;
  const graft_node *op = context->op;
  const int64_t batch = op->shape.sizes[0], size = op->shape.sizes[1];
  const graft_place scratch = graft_template_scratch(context, op->dtype, 2 * batch * size);
  graft_factoring work = graft_factoring_begin(context, "ldl");
  const factorer state = {.work = &work,
                          .kir = kir,
                          .is_hermitian = ((const graft_ldl *)op->attributes)->is_hermitian,
                          .multipliers = graft_dense_of_scratch(context, &scratch, op->dtype, size,
                                                                2, work.team.number)};
  const graft_dense pivots = graft_dense_of_result(context, 1, work.team.number);
  const graft_kir_variable *pair = graft_kir_mutable(kir, "pair", graft_kir_number(kir, 0));

  graft_kir_value k = graft_kir_open_range(kir, "k", graft_kir_number(kir, 0), work.rows, 1);
  graft_kir_value open_pair = graft_kir_let(kir, "open_pair", graft_kir_read(kir, pair));
  graft_kir_value is_new = NOT(open_pair);
  const step chosen = choose_pivot(&state, k, graft_kir_select(kir, is_new, work.rows, k));
  graft_factoring_note_failure(&work, graft_kir_and(kir, is_new, chosen.is_singular), k);
  exchange(&state, &chosen);
  graft_kir_value has_work = graft_kir_and(kir, is_new, NOT(chosen.is_singular));
  graft_kir_value first =
      graft_kir_select(kir, has_work, graft_kir_plus(kir, chosen.last, 1), work.rows);
  eliminate(&state, &chosen, (graft_range){graft_kir_let(kir, "first", first), work.rows});

  /* Both columns of a pair get the negated number of the partner. */
  graft_kir_value number = graft_kir_plus(kir, chosen.partner, 1);
  graft_kir_value negated = APPLY(neg, number, NULL);
  graft_kir_assign(kir, pair,
                   graft_kir_select(kir, chosen.is_pair, negated, graft_kir_number(kir, 0)));
  number = graft_kir_select(kir, is_new, graft_kir_select(kir, chosen.is_pair, negated, number),
                            open_pair);
  graft_team_open_leader(&work.team);
  graft_dense_store(kir, &pivots, k, NULL,
                    graft_element_of_real(graft_kir_convert(kir, number, GRAFT_DTYPE_INT32)));
  if (state.is_hermitian) graft_dense_store(kir, &work.a, k, k, load_diagonal(&state, k));
  graft_kir_close(kir);
  graft_factoring_clear_above(&work, k);
  graft_team_sync(&work.team);
  graft_kir_close(kir);
  return graft_factoring_end(&work);
}
