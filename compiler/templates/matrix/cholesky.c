/* Right-looking Cholesky, in strips. After a failure it goes on, with NaNs. */
#include "compiler/templates/matrix/factor.h"

static void factor_column(graft_factoring *work, graft_kir_value j) {
  graft_kir_builder *kir = work->team.kir;
  graft_kir_value square = graft_dense_load(kir, &work->a, j, j).re;
  graft_kir_value is_positive =
      graft_kir_less(kir, graft_kir_constant(kir, square->type.dtype, 0), square);
  graft_factoring_note_failure(work, graft_kir_compare_zero(kir, GRAFT_PRIMITIVE_eq, is_positive),
                               j);
  const graft_element root =
      graft_element_of_real(graft_kir_let(kir, "root", graft_real_sqrt(work->team.state, square)));
  graft_team_sync(&work->team);
  graft_team_open_leader(&work->team);
  graft_dense_store(kir, &work->a, j, j, root);
  graft_kir_close(kir);
  graft_factoring_clear_above(work, j);
  graft_factoring_divide(work, (graft_range){graft_kir_plus(kir, j, 1), work->rows}, j, root);
  graft_team_sync(&work->team);
}

/* Takes the finished columns of `depth` from the later ones, up to `end`. */
static void eliminate(graft_factoring *work, graft_range depth, graft_kir_value end) {
  graft_factoring_update(work, &(graft_update){.rows = {depth.end, work->rows},
                                               .columns = {depth.end, end},
                                               .depth = depth,
                                               .right = graft_dense_transposed(work->a),
                                               .conjugates = true,
                                               .is_lower = true});
}

graft_status graft_template_cholesky(graft_template *state) {
  graft_kir_builder *kir = state->kir;
  graft_factoring work = graft_factoring_begin(state, "cholesky");
  const graft_range strip = graft_factoring_open_strips(&work, work.columns);
  graft_kir_value j = graft_kir_open_range(kir, "j", strip.first, strip.end, 1);
  factor_column(&work, j);
  eliminate(&work, (graft_range){j, graft_kir_plus(kir, j, 1)}, strip.end);
  graft_kir_close(kir);
  eliminate(&work, strip, work.columns);
  graft_kir_close(kir);
  return graft_factoring_end(&work);
}
