/* A backend's kernel entries, with their schemas parsed. Entries come and go while ops run. */
#ifndef GRAFT_KERNEL_TABLE_H
#define GRAFT_KERNEL_TABLE_H

#include "runtime/dispatch/op.h"
#include "runtime/dispatch/schema.h"

typedef struct graft_kernel_table graft_kernel_table;

/* In the order in which entries are tried. */
typedef enum graft_precedence {
  GRAFT_PRECEDENCE_RULE,  /* Any entry with GRAFT_KERNEL_RULE. Later tables go first. */
  GRAFT_PRECEDENCE_OWN,   /* graft_plugin.kernels */
  GRAFT_PRECEDENCE_ADDED, /* graft_host.add_kernels */
  GRAFT_PRECEDENCE_LAST,
} graft_precedence;

/* What all the entries of one table share. */
typedef struct graft_entry_source {
  const char *origin; /* For people. NULL stands for the device's own plugin. */
  graft_precedence precedence;
  graft_route route; /* Under which the entries' calls are counted and metered. */
  uint64_t owner;    /* What graft_kernel_table_remove knows them by; 0 if they stay. */
} graft_entry_source;

/* Its address and its index last as long as the backend, even once it is removed. */
typedef struct graft_kernel_entry {
  graft_kernel kernel;
  graft_schema schema;
  const char *refusal; /* Why it is never run, or NULL. */
  graft_entry_source source;
  size_t index;
  size_t table_start;     /* The index of the first entry of its table. */
  bool needs_plain_bools; /* It was built against ABI 1.0. See bools.h. */
} graft_kernel_entry;

/* How the framework hears of new entries. Both are called with no lock held. */
typedef struct graft_entry_watcher {
  /* Before the entry is added: why it may never run, as a text that lasts, or NULL. */
  const char *(*refusal)(const graft_kernel_entry *entry);

  /* Afterwards, to have the ops of these entries sent to the runtime. It warns of any trouble. */
  void (*added)(size_t first_index, size_t count);
} graft_entry_watcher;

/* Adds all of a table or none of it, in time linear in its entries and in the ops made so far.
 * Fails on an entry that is malformed. Does nothing if this owner has added these very entries
 * already. Ownership: the entries and the origin are copied; each entry's `schema` is borrowed for
 * good. */
graft_status graft_kernel_table_add(graft_backend *backend, const graft_kernel_ops *kernels,
                                    const graft_entry_source *source);

/* Removes all of an owner's entries, or none. A call that is under way may still run one. */
graft_status graft_kernel_table_remove(graft_backend *backend, uint64_t owner);

/* These three take no lock. Entries that were removed keep their place. */
GRAFT_API size_t graft_kernel_table_size(const graft_backend *backend);
GRAFT_API const graft_kernel_entry *graft_kernel_table_entry(const graft_backend *backend,
                                                             size_t index);
GRAFT_API bool graft_entry_is_removed(const graft_kernel_entry *entry);

/* Only before the first op. Each borrows its last argument for good. */
GRAFT_API void graft_kernel_table_refuse(graft_backend *backend, size_t index, const char *reason);
GRAFT_API void graft_kernel_table_watch(graft_backend *backend, const graft_entry_watcher *watcher);

/* For binding ops. The lock is never held across a call of the plugin. */
void graft_kernel_table_lock(graft_backend *backend);
void graft_kernel_table_unlock(graft_backend *backend);

/* Under the lock: the next entry, newest first, that `op` is named after. NULL starts and ends. */
const graft_kernel_entry *graft_kernel_table_next(const graft_backend *backend,
                                                  const graft_schema *op,
                                                  const graft_kernel_entry *previous);

/* Under the lock: whether the change that is under way may concern `op`. */
bool graft_kernel_table_touches(const graft_backend *backend, const graft_schema *op);

graft_status graft_kernel_table_create(graft_kernel_table **out_table);
void graft_kernel_table_release(graft_kernel_table *table);

#endif
