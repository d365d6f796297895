/* The syntax of GRAFT_OPTIONS: `key=value,key=value`. */
#ifndef GRAFT_OPTIONS_H
#define GRAFT_OPTIONS_H

#include "runtime/base/arena.h"
#include "runtime/base/status.h"

/* The options live in `arena`. Spaces around keys and values, and empty entries, are dropped. */
graft_status graft_options_parse(const char *text, graft_arena *arena, graft_option **out_options,
                                 size_t *out_count);

#endif
