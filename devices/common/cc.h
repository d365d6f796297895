/* Step 4 through the system's C compiler, for devices that compute on the host's processor. */
#ifndef GRAFT_DEVICES_COMMON_CC_H
#define GRAFT_DEVICES_COMMON_CC_H

#include <graft/program.h>

#include "common/settings.h"

typedef void cc_function(void *const *buffers, const void *words, long long first, long long end);

/* Call it before any other function here. */
void cc_start(const graft_host *host);

/* The option `programs`. */
setting cc_programs_setting(graft_program_use *field);

cc_function *cc_function_of(void *kernel);

/* Slots of graft_program_ops. */
graft_status cc_describe(void *device, graft_target *target);
graft_status cc_compile(void *device, const char *source, void **out_kernel);
void cc_release(void *device, void *kernel);
graft_status cc_save(void *device, void *kernel,
                     void (*write)(void *file, const void *bytes, size_t size_bytes), void *file);
graft_status cc_load(void *device, const void *bytes, size_t size_bytes, void **out_kernel);

#endif
