/* The features of this CPU, on which code that is compiled with -march=native depends. */
#ifndef GRAFT_DEVICES_PROCESSOR_H
#define GRAFT_DEVICES_PROCESSOR_H

#include <stdbool.h>
#include <stdint.h>

/* The CPU's features, each after a space, or NULL if they are unknown. The caller frees the
 * text. */
char *processor_features(void);

/* For graft_target, if its kernels run on this processor. */
uint32_t processor_vector_registers(uint32_t vector_bytes);

/* Whether it is an x86 with AVX2 on which MKL, which is PyTorch's BLAS there, does not run its
 * fastest kernels. MKL keeps those for Intel's processors. */
bool processor_is_slow_in_mkl(void);

#endif
