#include "runtime/dispatch/kernel_table.h"

#include "runtime/device/state.h"
#include "runtime/dispatch/op_record.h"

enum { BUCKET_COUNT = 256 };

typedef struct node {
  graft_kernel_entry entry; /* First, so that an entry leads back here. */
  struct node *next_in_bucket;
  atomic_bool is_removed;
} node;

/* The entries of one table. */
typedef struct batch {
  struct batch *older;
  graft_kernel_ops kernels;
  uint64_t owner;
  bool is_removed;
  node *nodes;
  size_t count;
  graft_arena arena;
} batch;

typedef struct bucket {
  node *newest;
  bool is_touched;
} bucket;

struct graft_kernel_table {
  pthread_mutex_t mutex;
  const graft_entry_watcher *watcher;
  batch *newest;
  bucket buckets[BUCKET_COUNT];

  /* By index. An outgrown array stays in the arena, for whoever is still reading it. */
  _Atomic(node **) nodes;
  atomic_size_t count;
  size_t capacity;
  graft_arena arena;
};

/* An op and its in-place form share a bucket. */
static bucket *bucket_of(graft_kernel_table *table, const graft_schema *schema) {
  size_t length = schema->name_length, hash = 0;
  while (length && schema->full_name[length - 1] == '_') length--;
  for (size_t i = 0; i < length; i++) hash = 31 * hash + (unsigned char)schema->full_name[i];
  return &table->buckets[hash % BUCKET_COUNT];
}

/* ------------------------------------------------------------------------ Reading a table */

static graft_status load_entry(graft_kernel_entry *entry, graft_arena *arena) {
  graft_kernel *kernel = &entry->kernel;
  if (!kernel->schema || !(kernel->run || kernel->flags & GRAFT_KERNEL_BORROWED))
    return graft_status_make(GRAFT_CODE_INVALID, "it lacks a schema or a function");
  GRAFT_TRY(graft_schema_parse(kernel->schema, arena, &entry->schema));
  if (!kernel->dtypes) kernel->dtypes = ~UINT64_C(0);
  kernel->dtypes &= ~GRAFT_DTYPE_BIT(GRAFT_DTYPE_UNKNOWN);
  if (kernel->flags & GRAFT_KERNEL_BORROWED) entry->source.route = GRAFT_ROUTE_BORROWED;
  if (kernel->flags & GRAFT_KERNEL_RULE) entry->source.precedence = GRAFT_PRECEDENCE_RULE;
  if (graft_schema_is_view(&entry->schema))
    entry->refusal = "the op makes a view, and Graft keeps views to itself";
  if (graft_schema_is_out_form(&entry->schema))
    entry->refusal = "it has an out= schema; give it the functional one, which serves both";
  return NULL;
}

static graft_status load_batch(batch *loaded, graft_entry_source source,
                               const graft_entry_watcher *watcher) {
  graft_arena *arena = &loaded->arena;
  const char *origin = source.origin;
  if (origin) source.origin = graft_arena_string(arena, origin, strlen(origin));
  loaded->nodes = GRAFT_ARENA_NEW(arena, node, loaded->kernels.row_count);
  if (!loaded->nodes || (origin && !source.origin)) return graft_status_no_memory();
  for (size_t i = 0; i < loaded->kernels.row_count; i++) {
    const graft_kernel kernel = graft_loader_kernel(&loaded->kernels, i);
    /* A flag from a newer version may change what the rest of its entry means. */
    if (kernel.flags & ~(uint32_t)GRAFT_KNOWN_KERNEL_FLAGS) continue;
    node *added = &loaded->nodes[loaded->count++];
    *added = (node){.entry = {.kernel = kernel, .source = source}};
    graft_status status = load_entry(&added->entry, arena);
    if (status) return graft_status_note(status, "kernel row %zu is malformed", i);
    if (watcher && !added->entry.refusal) added->entry.refusal = watcher->refusal(&added->entry);
  }
  return NULL;
}

static void release_batch(batch *loaded) {
  graft_arena_release(&loaded->arena);
  free(loaded);
}

/* ------------------------------------------------------------------------ Changes */

static void mark(graft_kernel_table *table, batch *changed, bool is_removed) {
  for (node *each = changed->nodes; each < changed->nodes + changed->count; each++) {
    each->is_removed = is_removed;
    bucket_of(table, &each->entry.schema)->is_touched = true;
  }
}

static void end_change(graft_kernel_table *table) {
  for (bucket *each = table->buckets; each < table->buckets + BUCKET_COUNT; each++) {
    for (node **link = &each->newest; each->is_touched && *link;) {
      if ((*link)->is_removed)
        *link = (*link)->next_in_bucket;
      else
        link = &(*link)->next_in_bucket;
    }
    each->is_touched = false;
  }
}

static graft_status make_room(graft_kernel_table *table, size_t needed) {
  if (needed <= table->capacity) return NULL;
  node **nodes = GRAFT_ARENA_NEW(&table->arena, node *, 2 * needed);
  if (!nodes) return graft_status_no_memory();
  if (table->count) memcpy(nodes, table->nodes, table->count * sizeof(node *));
  table->nodes = nodes;
  table->capacity = 2 * needed;
  return NULL;
}

static bool has_already(const graft_kernel_table *table, const batch *wanted) {
  for (const batch *each = table->newest; each; each = each->older)
    if (!each->is_removed && each->owner == wanted->owner &&
        each->kernels.rows == wanted->kernels.rows &&
        each->kernels.row_count == wanted->kernels.row_count)
      return true;
  return false;
}

/* The table keeps the batch even if this fails, since a reader may have seen its entries. */
static graft_status insert(graft_backend *backend, batch *added) {
  graft_kernel_table *table = backend->kernel_table;
  size_t start = table->count;
  for (size_t i = 0; i < added->count; i++) {
    node *each = &added->nodes[i];
    each->entry.index = start + i;
    each->entry.table_start = start;
    each->entry.needs_plain_bools = !added->kernels.abi_minor;
    bucket *home = bucket_of(table, &each->entry.schema);
    each->next_in_bucket = home->newest;
    home->newest = table->nodes[start + i] = each;
  }
  added->older = table->newest;
  table->newest = added;
  mark(table, added, false);
  table->count += added->count;
  graft_status status = graft_op_rebind_all(backend);
  added->is_removed = status != NULL;
  if (status) mark(table, added, true);
  end_change(table);
  return status;
}

graft_status graft_kernel_table_add(graft_backend *backend, const graft_kernel_ops *kernels,
                                    const graft_entry_source *source) {
  graft_kernel_table *table = backend->kernel_table;
  batch *added = graft_heap_zeroed(sizeof *added);
  if (!added) return graft_status_no_memory();
  graft_arena_init(&added->arena);
  added->owner = source->owner;
  graft_status status = graft_loader_copy_kernels(kernels, &added->kernels);
  if (!status) status = load_batch(added, *source, table->watcher);

  pthread_mutex_lock(&table->mutex);
  size_t start = table->count;
  if (!status) status = make_room(table, start + added->count);
  bool is_kept = !status && added->count && !has_already(table, added);
  if (is_kept) status = insert(backend, added);
  pthread_mutex_unlock(&table->mutex);

  if (!is_kept)
    release_batch(added);
  else if (!status && table->watcher)
    table->watcher->added(start, added->count);
  return status;
}

static void mark_owned(graft_kernel_table *table, uint64_t owner, bool is_removed) {
  for (batch *each = table->newest; each; each = each->older)
    if (each->owner == owner && !each->is_removed) mark(table, each, is_removed);
}

graft_status graft_kernel_table_remove(graft_backend *backend, uint64_t owner) {
  if (!owner) return graft_status_make(GRAFT_CODE_INVALID, "rows with no owner cannot be removed");
  graft_kernel_table *table = backend->kernel_table;
  pthread_mutex_lock(&table->mutex);
  mark_owned(table, owner, true);
  graft_status status = graft_op_rebind_all(backend);
  if (status) mark_owned(table, owner, false);
  for (batch *each = table->newest; each && !status; each = each->older)
    each->is_removed |= each->owner == owner;
  end_change(table);
  pthread_mutex_unlock(&table->mutex);
  return status;
}

void graft_kernel_table_refuse(graft_backend *backend, size_t index, const char *reason) {
  backend->kernel_table->nodes[index]->entry.refusal = reason;
}

void graft_kernel_table_watch(graft_backend *backend, const graft_entry_watcher *watcher) {
  backend->kernel_table->watcher = watcher;
}

/* ------------------------------------------------------------------------ Looking up */

size_t graft_kernel_table_size(const graft_backend *backend) {
  return backend->kernel_table->count;
}

const graft_kernel_entry *graft_kernel_table_entry(const graft_backend *backend, size_t index) {
  return &backend->kernel_table->nodes[index]->entry;
}

bool graft_entry_is_removed(const graft_kernel_entry *entry) {
  return ((const node *)entry)->is_removed;
}

void graft_kernel_table_lock(graft_backend *backend) {
  pthread_mutex_lock(&backend->kernel_table->mutex);
}

void graft_kernel_table_unlock(graft_backend *backend) {
  pthread_mutex_unlock(&backend->kernel_table->mutex);
}

const graft_kernel_entry *graft_kernel_table_next(const graft_backend *backend,
                                                  const graft_schema *op,
                                                  const graft_kernel_entry *previous) {
  const node *each = previous ? ((const node *)previous)->next_in_bucket
                              : bucket_of(backend->kernel_table, op)->newest;
  for (; each; each = each->next_in_bucket)
    if (!each->is_removed && !each->entry.refusal &&
        graft_schema_is_named_after(op, &each->entry.schema))
      return &each->entry;
  return NULL;
}

bool graft_kernel_table_touches(const graft_backend *backend, const graft_schema *op) {
  return bucket_of(backend->kernel_table, op)->is_touched;
}

graft_status graft_kernel_table_create(graft_kernel_table **out_table) {
  *out_table = graft_heap_zeroed(sizeof **out_table);
  if (!*out_table) return graft_status_no_memory();
  pthread_mutex_init(&(*out_table)->mutex, NULL);
  graft_arena_init(&(*out_table)->arena);
  return NULL;
}

void graft_kernel_table_release(graft_kernel_table *table) {
  if (!table) return;
  for (batch *each = table->newest, *older; each; each = older) {
    older = each->older;
    release_batch(each);
  }
  graft_arena_release(&table->arena);
  pthread_mutex_destroy(&table->mutex);
  free(table);
}
