/* Lowerings of special functions. */
#include "lowering.h"

const graft_lowering graft_special_lowerings[] = {

    {0},
};
