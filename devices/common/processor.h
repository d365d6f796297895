/* What code that is made for this very processor depends on. */
#ifndef GRAFT_DEVICES_PROCESSOR_H
#define GRAFT_DEVICES_PROCESSOR_H

#include <stdint.h>

/* Its features, each after a space, or NULL if they are unknown. The text goes to free(). */
char *processor_features(void);

/* For graft_target, if its kernels run on this processor. */
uint32_t processor_vector_registers(uint32_t vector_bytes);

#endif
