/* GRAFT_OPTIONS: Graft's own keys, and for any other, an option of the client. */
#ifndef GRAFT_DEVICES_PJRT_OPTIONS_H
#define GRAFT_DEVICES_PJRT_OPTIONS_H

#include "pjrt/api.h"

typedef struct pjrt_options {
  char *library;
  bool has_coordinator;
  uint64_t max_executables, alias_count;
  PJRT_NamedValue *values; /* Their names are borrowed from the host's options. */
  size_t count;
} pjrt_options;

/* Pass the result to `release`, even after a failure. */
graft_status pjrt_options_parse(const graft_option *options, size_t count, pjrt_options *out);
void pjrt_options_release(pjrt_options *options);

/* As in "a whole number". */
const char *pjrt_options_type_name(PJRT_NamedValue_Type type);

#endif
