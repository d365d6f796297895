/* The three passes of a convolution as matrix products. Each gives its sums, not yet rounded. */
#ifndef GRAFT_DEVICES_PJRT_OPS_COLUMNS_H
#define GRAFT_DEVICES_PJRT_OPS_COLUMNS_H

#include "pjrt/ops/ops.h"

typedef struct hlo_columns {
  hlo_shape input, weight, output; /* Whichever of them the pass computes. */
  const graft_conv *settings;
  const pjrt_type *type; /* Of the sums. */
  const char *precision;
} hlo_columns;

/* Than the library's own convolution. The rest need this to hold. */
bool hlo_columns_are_faster(const hlo_columns *conv);

hlo_value hlo_columns_forward(hlo *code, const hlo_columns *conv, hlo_value input,
                              hlo_value weight);
hlo_value hlo_columns_input_gradient(hlo *code, const hlo_columns *conv, hlo_value gradient,
                                     hlo_value weight);
hlo_value hlo_columns_weight_gradient(hlo *code, const hlo_columns *conv, hlo_value gradient,
                                      hlo_value input);

#endif
