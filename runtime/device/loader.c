#include "runtime/device/loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/heap.h"

#define INVALID(...) graft_status_make(GRAFT_CODE_INVALID, __VA_ARGS__)

/* dlopen maps a truncated library without complaint, and then dies of SIGBUS. */
static graft_status check_complete(int file) {
  struct stat facts;
  ElfW(Ehdr) header;
  if (fstat(file, &facts) || !S_ISREG(facts.st_mode))
    return INVALID("it is not a file; name the plugin's shared library");
  ssize_t got = pread(file, &header, sizeof header, 0);
  if (got < SELFMAG || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    return INVALID("it is not a shared library; build one with `cc -shared -fPIC`");

  bool complete = got == sizeof header;
  if (complete && header.e_phentsize != sizeof(ElfW(Phdr))) return NULL; /* dlopen explains. */
  for (size_t i = 0; complete && i < header.e_phnum; i++) {
    ElfW(Phdr) part;
    off_t place = (off_t)(header.e_phoff + i * sizeof part);
    complete = pread(file, &part, sizeof part, place) == sizeof part &&
               part.p_offset + part.p_filesz <= (uint64_t)facts.st_size;
  }
  if (complete) return NULL;
  return INVALID("it is truncated at %lld bytes; rebuild or reinstall it",
                 (long long)facts.st_size);
}

static graft_status open_library(const char *path, const char *name, void (**out_function)(void)) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return INVALID("%s; check the path", strerror(errno));
  graft_status status = check_complete(file);
  close(file);
  if (status) return status;

  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return INVALID("%s; build it for this machine, and install the libraries it needs", dlerror());
  void *function = dlsym(library, name);
  const char *kind = strcmp(name, "graft_addon_entry") != 0 ? "plugin" : "add-on";
  if (!function)
    return INVALID("it is not a Graft %s, which would export %s; name the %s's library", kind, name,
                   kind);
  memcpy(out_function, &function, sizeof function);
  return NULL;
}

graft_status graft_loader_open(const char *path, const char *name, void (**out_function)(void)) {
  *out_function = NULL;
  if (path[0] != '/') return INVALID("the path %s is not absolute", path);
  return graft_status_note(open_library(path, name, out_function), "cannot load %s", path);
}

static void copy_table(void *copy, size_t copy_bytes, const void *table, size_t table_bytes) {
  memset(copy, 0, copy_bytes);
  if (table) memcpy(copy, table, table_bytes < copy_bytes ? table_bytes : copy_bytes);
}

#define COPY_TABLE(copy, table) \
  copy_table(&(copy), sizeof(copy), table, (table) ? (table)->struct_size : 0)

graft_status graft_loader_check_name(const char *name) {
  size_t length = strlen(name);
  if (length && length <= GRAFT_MAX_NAME_LENGTH &&
      strspn(name, "abcdefghijklmnopqrstuvwxyz_") == length)
    return NULL;
  return INVALID("its name '%.64s' is invalid; use 1 to %d lower-case letters and underscores",
                 name, GRAFT_MAX_NAME_LENGTH);
}

static graft_status check_slots(const graft_tables *tables) {
  const graft_memory_ops *memory = &tables->memory;
  const graft_stream_ops *streams = &tables->streams;
  const graft_program_ops *programs = &tables->programs;
  bool has_streams = tables->plugin.streams;
#define SLOT(table, slot, is_needed) \
  { #table "." #slot, (is_needed) && !tables->table.slot }
  const struct {
    const char *name;
    bool is_missing;
  } slots[] = {
      SLOT(plugin, name, true),
      SLOT(plugin, probe, true),
      SLOT(plugin, memory, true),
      SLOT(memory, allocate, true),
      SLOT(memory, free, true),
      SLOT(memory, write, true),
      SLOT(memory, read, true),
      SLOT(memory, wrap, memory->unwrap),
      SLOT(memory, unwrap, memory->wrap),
      SLOT(streams, create, has_streams),
      SLOT(streams, release, has_streams),
      SLOT(streams, synchronize, has_streams),
      SLOT(streams, event_record, has_streams),
      SLOT(streams, event_release, has_streams),
      SLOT(streams, event_query, has_streams),
      SLOT(streams, event_synchronize, has_streams),
      SLOT(streams, wait, has_streams),
      SLOT(streams, pinned_allocate, streams->pinned_free),
      SLOT(streams, pinned_free, streams->pinned_allocate),
      SLOT(programs, describe, programs->version),
      SLOT(programs, compile, programs->version && !programs->build),
      SLOT(programs, release, programs->version),
      SLOT(programs, launch, programs->version),
      SLOT(programs, save, programs->load),
      SLOT(programs, load, programs->save),
      SLOT(programs, claim, programs->call),
      SLOT(programs, call, programs->claim),
      SLOT(kernels, rows, tables->kernels.row_count),
      SLOT(kernels, row_size_bytes, tables->plugin.kernels),
  };
#undef SLOT
  for (size_t i = 0; i < GRAFT_COUNT_OF(slots); i++)
    if (slots[i].is_missing)
      return INVALID("it lacks the required %s; set that, and the struct_size of its table",
                     slots[i].name);
  return NULL;
}

graft_status graft_loader_negotiate(graft_plugin_entry_function entry, const graft_host *host,
                                    graft_tables *out_tables) {
  const graft_plugin *plugin = entry(host);
  if (!plugin)
    return INVALID("it does not work with ABI %u.%u; upgrade Graft or the plugin", host->abi_major,
                   host->abi_minor);
  if (plugin->abi_major != host->abi_major)
    return INVALID("it was built for ABI %u.%u, and this Graft has ABI %u.%u; %s",
                   plugin->abi_major, plugin->abi_minor, host->abi_major, host->abi_minor,
                   plugin->abi_major > host->abi_major
                       ? "upgrade Graft"
                       : "rebuild it with abi_major set to GRAFT_ABI_MAJOR");
  COPY_TABLE(out_tables->plugin, plugin);
  COPY_TABLE(out_tables->memory, out_tables->plugin.memory);
  COPY_TABLE(out_tables->streams, out_tables->plugin.streams);
  COPY_TABLE(out_tables->kernels, out_tables->plugin.kernels);
  const graft_program_ops *programs = out_tables->plugin.programs;
  if (programs && programs->version != GRAFT_PROGRAM_VERSION) programs = NULL;
  COPY_TABLE(out_tables->programs, programs);
  GRAFT_TRY(check_slots(out_tables));
  out_tables->collectives = (graft_collective_ops){0};
  if (out_tables->plugin.collectives)
    GRAFT_TRY(
        graft_loader_copy_collectives(out_tables->plugin.collectives, &out_tables->collectives));
  return graft_loader_check_name(out_tables->plugin.name);
}

graft_status graft_loader_copy_kernels(const graft_kernel_ops *kernels,
                                       graft_kernel_ops *out_copy) {
  COPY_TABLE(*out_copy, kernels);
  if (out_copy->row_size_bytes && (out_copy->rows || !out_copy->row_count)) return NULL;
  return INVALID("its table of kernels is incomplete; initialise it with GRAFT_KERNEL_OPS");
}

graft_status graft_loader_copy_collectives(const graft_collective_ops *collectives,
                                           graft_collective_ops *out_copy) {
  COPY_TABLE(*out_copy, collectives);
  if (out_copy->connect && out_copy->disconnect && out_copy->abort) return NULL;
  return INVALID(
      "its collectives lack connect, disconnect or abort; set those, and the table's struct_size");
}

graft_kernel graft_loader_kernel(const graft_kernel_ops *kernels, size_t index) {
  size_t size_bytes = kernels->row_size_bytes;
  graft_kernel entry;
  copy_table(&entry, sizeof entry, (const char *)kernels->rows + index * size_bytes, size_bytes);
  return entry;
}
