/* The features of this CPU, on which code that is compiled with -march=native depends. */
#ifndef GRAFT_DEVICES_PROCESSOR_H
#define GRAFT_DEVICES_PROCESSOR_H

#include <stdint.h>

/* The CPU's features, each after a space, or NULL if they are unknown. The caller frees the
 * text. */
char *processor_features(void);

/* For graft_target, if its kernels run on this processor. */
uint32_t processor_vector_registers(uint32_t vector_bytes);

#endif
