/* Step 4 through the system's C compiler, for devices that compute on the host's processor. */
#ifndef GRAFT_DEVICES_COMMON_CC_H
#define GRAFT_DEVICES_COMMON_CC_H

#include <graft/program.h>

typedef void cc_function(void *const *buffers, const void *words, long long first, long long end);

/* Before the rest. */
void cc_start(const graft_host *host);

/* Reads the value of the option `programs`. Returns false if it is none of CC_USES. */
#define CC_USES "all, graphs or none"
bool cc_parse_use(const char *value, graft_program_use *out_use);

cc_function *cc_function_of(void *kernel);

/* Slots of graft_program_ops. */
graft_status cc_describe(void *device, graft_target *target);
graft_status cc_compile(void *device, const char *source, void **out_kernel);
void cc_release(void *device, void *kernel);
graft_status cc_save(void *device, void *kernel,
                     void (*write)(void *file, const void *bytes, size_t size_bytes), void *file);
graft_status cc_load(void *device, const void *bytes, size_t size_bytes, void **out_kernel);

#endif
