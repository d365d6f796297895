#include "runtime/base/settings.h"

#define IN_BOTH_MODES(precision) \
  [precision] = {{sizeof(graft_settings), 0, precision}, {sizeof(graft_settings), 1, precision}}

const graft_settings *graft_settings_get(bool is_deterministic, graft_precision matmul_precision) {
  static const graft_settings all[][2] = {
      IN_BOTH_MODES(GRAFT_PRECISION_HIGHEST),
      IN_BOTH_MODES(GRAFT_PRECISION_HIGH),
      IN_BOTH_MODES(GRAFT_PRECISION_MEDIUM),
  };
  return &all[matmul_precision][is_deterministic];
}
