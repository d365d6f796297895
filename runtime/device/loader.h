/* Loads a plugin, agrees a version with it, and checks its tables. */
#ifndef GRAFT_LOADER_H
#define GRAFT_LOADER_H

#include <graft/program.h>

#include "runtime/base/status.h"

enum {
  GRAFT_MAX_NAME_LENGTH = 31,
  GRAFT_KNOWN_KERNEL_FLAGS = GRAFT_KERNEL_TAKES_STRIDES | GRAFT_KERNEL_TAKES_NUMBERS |
                             GRAFT_KERNEL_SIZES_RESULTS | GRAFT_KERNEL_RULE | GRAFT_KERNEL_FUSIBLE |
                             GRAFT_KERNEL_BORROWED | GRAFT_KERNEL_TAKES_ANY_ATTENTION,
};

typedef const graft_plugin *(*graft_plugin_entry_function)(const graft_host *host);

/* A plugin's tables at this runtime's sizes, so that no caller checks a version. What the plugin
 * lacks is zero. The pointers to tables in `plugin` are the plugin's own: use the copies. */
typedef struct graft_tables {
  graft_plugin plugin;
  graft_memory_ops memory;
  graft_stream_ops streams;
  graft_kernel_ops kernels;
  graft_program_ops programs; /* All zero if it is of another version. */
  graft_collective_ops collectives;
} graft_tables;

/* Loads a library, which is never unloaded, and finds a function in it. `path` is absolute. */
GRAFT_API graft_status graft_loader_open(const char *path, const char *name,
                                         void (**out_function)(void));

graft_status graft_loader_negotiate(graft_plugin_entry_function entry, const graft_host *host,
                                    graft_tables *out_tables);

/* Checks a table that was passed to graft_host.add_kernels, and copies it at this runtime's
 * size. */
graft_status graft_loader_copy_kernels(const graft_kernel_ops *kernels, graft_kernel_ops *out_copy);

/* The same for a table of collectives. */
graft_status graft_loader_copy_collectives(const graft_collective_ops *collectives,
                                           graft_collective_ops *out_copy);

graft_kernel graft_loader_kernel(const graft_kernel_ops *kernels, size_t index);

/* Fails unless `name` is a valid name for a device type. */
graft_status graft_loader_check_name(const char *name);

#endif
