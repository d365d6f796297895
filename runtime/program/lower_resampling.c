/* Lowerings of ops that resample and pad, and of their gradients. */
#include "lowering.h"

const graft_lowering graft_resampling_lowerings[] = {

    {0},
};
