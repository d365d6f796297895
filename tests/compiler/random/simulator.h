/* A plugin that runs generated kernels on the calling thread, and is hostile to wrong ones.
 *
 * - Its memory is that of guarded.h.
 * - Workgroup memory holds NaN at the start of each group.
 * - Groups and lanes run forwards and backwards by turns.
 * - Kernels trap on a signed overflow, an index outside an array and a misaligned access.
 *
 * It has a device for each kind of target. Starting the C compiler costs more than a kernel does,
 * so a device compiles all its new kernels together, at the first launch of one. */
#ifndef GRAFT_TESTS_SIMULATOR_H
#define GRAFT_TESTS_SIMULATOR_H

#include <graft/program.h>

/* Devices of each schedule. Those of one lane come first. */
enum { SIMULATOR_VARIANTS = 3, SIMULATOR_DEVICES = 2 * SIMULATOR_VARIANTS };

/* A handle is the allocation's address. With the option `lacks_int64`, each device says so, and
 * refuses a source that has a 64-bit integer type. */
const graft_plugin *simulator_entry(const graft_host *host);

const char *simulator_device_name(int32_t index);

#endif
