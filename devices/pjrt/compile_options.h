/* The options of a compile, which PJRT takes as a serialized xla.CompileOptionsProto. */
#ifndef GRAFT_DEVICES_PJRT_COMPILE_OPTIONS_H
#define GRAFT_DEVICES_PJRT_COMPILE_OPTIONS_H

#include "pjrt/pjrt.h"

/* How many of XLA's flags Graft overrides. See pjrt_traits.refused_overrides. */
enum { PJRT_OVERRIDE_COUNT = 4 };

graft_status pjrt_compile_options_make(const pjrt_device *device, bool is_deterministic,
                                       pjrt_bytes *out_options);

/* The value of `prefix`, such as "--xla_dump_to=", in XLA_FLAGS or in the file that it names. Of
 * several, XLA takes the last, or if the flag `is_list`, all of them, which are then joined by
 * commas. It goes to free(), and is NULL if there is none. */
char *pjrt_xla_flag(const char *prefix, bool is_list);

#endif
