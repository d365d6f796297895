/* Elements of a vector, by strides or by indices. */
#ifndef GRAFT_DEVICES_PJRT_STRIDED_H
#define GRAFT_DEVICES_PJRT_STRIDED_H

#include "pjrt/hlo.h"

typedef struct hlo_layout {
  hlo_shape shape;
  int64_t strides[HLO_MAX_RANK], offset;
  hlo_value start; /* An integer scalar that is added to the offset, unless it has no type. */
} hlo_layout;

/* Where each element is. */
hlo_value hlo_positions(hlo *code, const hlo_layout *layout, const pjrt_type *type);

hlo_value hlo_read(hlo *code, hlo_value vector, const hlo_layout *layout);

/* Gives the vector as it is afterwards. No element may be written twice. */
hlo_value hlo_write(hlo *code, hlo_value vector, const hlo_layout *layout, hlo_value values);

/* A position that is out of range gives any element. */
hlo_value hlo_gather(hlo *code, hlo_value vector, hlo_value positions);

/* Each position has a run of updates, and is left out if that is out of range. */
hlo_value hlo_scatter(hlo *code, hlo_value vector, hlo_value positions, hlo_value updates,
                      const char *combiner_op);

#endif
