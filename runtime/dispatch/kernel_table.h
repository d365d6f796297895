/* A backend's kernel rows, with their schemas parsed. Rows come and go while ops run. */
#ifndef GRAFT_KERNEL_TABLE_H
#define GRAFT_KERNEL_TABLE_H

#include "runtime/dispatch/op.h"
#include "runtime/dispatch/schema.h"

typedef struct graft_kernel_table graft_kernel_table;

/* In the order in which rows are tried. */
typedef enum graft_precedence {
  GRAFT_PRECEDENCE_RULE,  /* Any row with GRAFT_KERNEL_RULE. Later tables go first. */
  GRAFT_PRECEDENCE_OWN,   /* graft_plugin.kernels */
  GRAFT_PRECEDENCE_ADDED, /* graft_host.add_kernels */
  GRAFT_PRECEDENCE_LAST,
} graft_precedence;

/* What all the rows of one table share. */
typedef struct graft_row_source {
  const char *origin; /* For people. NULL stands for the device's own plugin. */
  graft_precedence precedence;
  graft_route route; /* Under which the rows' calls are counted and metered. */
  uint64_t owner;    /* What graft_kernel_table_remove knows them by; 0 if they stay. */
} graft_row_source;

/* Its address and its index last as long as the backend, even once it is removed. */
typedef struct graft_row {
  graft_kernel kernel;
  graft_schema schema;
  const char *refusal; /* Why it is never run, or NULL. */
  graft_row_source source;
  size_t index;
  size_t table_start;     /* The index of the first row of its table. */
  bool needs_plain_bools; /* It was built against ABI 1.0. See bools.h. */
} graft_row;

/* How the framework hears of new rows. Both are called with no lock held. */
typedef struct graft_row_watcher {
  /* Before the row is added: why it may never run, as a text that lasts, or NULL. */
  const char *(*refusal)(const graft_row *row);

  /* Afterwards, to have the ops of these rows sent to the runtime. It warns of any trouble. */
  void (*added)(size_t first_index, size_t count);
} graft_row_watcher;

/* Adds all of a table or none of it, in time linear in its rows and in the ops made so far. Fails
 * on a row that is malformed. Does nothing if this owner has added these very rows already.
 * Ownership: the rows and the origin are copied; each row's `schema` is borrowed for good. */
graft_status graft_kernel_table_add(graft_backend *backend, const graft_kernel_ops *kernels,
                                    const graft_row_source *source);

/* Removes all of an owner's rows, or none. A call that is under way may still run one. */
graft_status graft_kernel_table_remove(graft_backend *backend, uint64_t owner);

/* These three take no lock. Rows that were removed keep their place. */
GRAFT_API size_t graft_kernel_table_size(const graft_backend *backend);
GRAFT_API const graft_row *graft_kernel_table_row(const graft_backend *backend, size_t index);
GRAFT_API bool graft_row_is_removed(const graft_row *row);

/* Only before the first op. Each borrows its last argument for good. */
GRAFT_API void graft_kernel_table_refuse(graft_backend *backend, size_t index, const char *reason);
GRAFT_API void graft_kernel_table_watch(graft_backend *backend, const graft_row_watcher *watcher);

/* For binding ops. The lock is never held across a call of the plugin. */
void graft_kernel_table_lock(graft_backend *backend);
void graft_kernel_table_unlock(graft_backend *backend);

/* Under the lock: the next row, newest first, that `op` is named after. NULL starts and ends. */
const graft_row *graft_kernel_table_next(const graft_backend *backend, const graft_schema *op,
                                         const graft_row *previous);

/* Under the lock: whether the change that is under way may concern `op`. */
bool graft_kernel_table_touches(const graft_backend *backend, const graft_schema *op);

graft_status graft_kernel_table_create(graft_kernel_table **out_table);
void graft_kernel_table_release(graft_kernel_table *table);

#endif
