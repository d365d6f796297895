/* The simulator's library of products, for step 4. */
#ifndef GRAFT_DEVICES_SIM_PRODUCTS_H
#define GRAFT_DEVICES_SIM_PRODUCTS_H

#include <graft/program.h>

/* graft_program_ops.matmul, for float32, float16 and bfloat16. */
graft_status sim_products_multiply(const graft_matmul *product);

#endif
