/* Matrix fragments for the simulated devices, as graft/program.h defines them. Kernels call these.
 */
#ifndef GRAFT_TESTS_FRAGMENTS_H
#define GRAFT_TESTS_FRAGMENTS_H

void fragments_multiply(int is_bfloat16, float *c, const unsigned *a, const unsigned *b);
void fragments_load(int transposes, unsigned *out, const unsigned short *row);

#endif
