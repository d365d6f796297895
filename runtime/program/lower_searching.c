/* Lowerings of ops that search and count. */
#include "lowering.h"

const graft_lowering graft_searching_lowerings[] = {

    {0},
};
