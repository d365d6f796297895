/* The whole ops of graft/program.h, as StableHLO's own. */
#ifndef GRAFT_DEVICES_PJRT_OPS_OPS_H
#define GRAFT_DEVICES_PJRT_OPS_OPS_H

#include "pjrt/hlo.h"

typedef struct hlo_whole_op {
  const graft_instruction *step;
  const void *attributes;
  const hlo_value *in;
  graft_dtype operand_dtype; /* Of the first. */
  hlo_value like;            /* The result's type and shape. */
  graft_precision precision;
  hlo_value *out_indices; /* Receives those of a sort or a topk, in any integer type. */
} hlo_whole_op;

typedef hlo_value hlo_whole_writer(hlo *code, const hlo_whole_op *op);

/* For graft_target.primitives, once the client has started. */
const graft_listed_primitive *pjrt_ops_list(void);

/* As pjrt_translate, but first rewrites a program that convolves, if the library needs that. */
graft_status pjrt_translate_channels_last(const graft_translation *program);

/* NULL if the primitive is no whole op. */
hlo_whole_writer *pjrt_ops_find(const char *primitive);

hlo_whole_writer hlo_matmul, hlo_conv, hlo_conv_input_gradient, hlo_conv_weight_gradient;
hlo_whole_writer hlo_reduce_window, hlo_padded, hlo_scan;
hlo_whole_writer hlo_argsort, hlo_sort, hlo_topk;
hlo_whole_writer hlo_complex, hlo_part, hlo_fft, hlo_triangular_solve;

#define HLO_PRECISIONS "precision_config = [#stablehlo<precision %s>, #stablehlo<precision %s>]"

/* [batch, rows, depth] by [batch, depth, columns]. `precision` is as StableHLO names it. */
hlo_value hlo_product(hlo *code, const pjrt_type *type, hlo_value left, hlo_value right,
                      const char *precision);

#endif
