#include "runtime/device/loader.h"

#include <unistd.h>

#include "runtime/dispatch/kernel_table.h"
#include "tests/runtime/support/fixture.h"

/* ------------------------------------------------------------------------ Files */

static graft_status load(const char *path, const char *name) {
  void (*function)(void) = abort;
  graft_status status = graft_loader_open(path, name, &function);
  GRAFT_EXPECT(function != abort && !function == !!status);
  return status;
}

/* Each file gets a new name, as dlopen remembers names. */
static graft_status load_bytes(const void *bytes, size_t size_bytes) {
  char name[] = "library_XXXXXX";
  int file = mkstemp(name);
  GRAFT_EXPECT(file >= 0 && write(file, bytes, size_bytes) == (ssize_t)size_bytes && !close(file));
  char *path = realpath(name, NULL);
  graft_status status = load(path, "empty_library_function");
  GRAFT_EXPECT(!unlink(path));
  free(path);
  return status;
}

static void refuses_what_is_not_a_plugin(void) {
  EXPECT_STATUS(load("plugin.so", "f"), GRAFT_CODE_INVALID, "not absolute");
  EXPECT_STATUS(load(EMPTY_LIBRARY ".missing", "f"), GRAFT_CODE_INVALID, ".missing: No such file");
  EXPECT_STATUS(load("/", "f"), GRAFT_CODE_INVALID, "not a file");
  EXPECT_STATUS(load_bytes("int main;\n", 10), GRAFT_CODE_INVALID, "not a shared library");
  EXPECT_STATUS(load(EMPTY_LIBRARY, "graft_plugin_entry"), GRAFT_CODE_INVALID,
                "would export graft_plugin_entry");
  EXPECT_OK(load(EMPTY_LIBRARY, "empty_library_function"));
}

static void survives_truncation_at_any_length(void) {
  static char bytes[1 << 20];
  FILE *file = fopen(EMPTY_LIBRARY, "rb");
  GRAFT_EXPECT(file);
  size_t size_bytes = fread(bytes, 1, sizeof bytes, file);
  GRAFT_EXPECT(feof(file) && !fclose(file));

  /* A library loads once only its unmapped tail is missing. */
  size_t length = 0;
  for (graft_status status; (status = load_bytes(bytes, length));) {
    EXPECT_STATUS(status, GRAFT_CODE_INVALID, length < 4 ? "not a shared library" : "truncated");
    length += length < 128 ? 1 : size_bytes / 300;
    GRAFT_EXPECT(length < size_bytes);
  }
  GRAFT_EXPECT(length > 1024);
}

/* ------------------------------------------------------------------------ Tables */

static graft_status try_plugin(graft_plugin_entry_function entry) {
  graft_backend *backend;
  graft_status status = graft_backend_create(entry, "", graft_programs_hooks(), &backend);
  GRAFT_EXPECT(!backend == !!status);
  graft_backend_release(backend);
  return status;
}

static void configure_everything(void) {
  static graft_kernel entry;
  entry = mock_kernel_for(ADD, 0);
  mock_configure(
      (mock_config){.features = MOCK_STREAMS | MOCK_COPY | MOCK_WRAP | MOCK_PINNED | MOCK_PEER_COPY,
                    .entries = &entry,
                    .entry_count = 1});
}

static const graft_plugin *unwilling_entry(const graft_host *host) { return NULL; }

static void refuses_other_major_versions(void) {
  EXPECT_STATUS(try_plugin(unwilling_entry), GRAFT_CODE_INVALID, "does not work with ABI 1.");
  configure_everything();
  mock.plugin.abi_major = GRAFT_ABI_MAJOR + 1;
  EXPECT_STATUS(try_plugin(mock_entry), GRAFT_CODE_INVALID, "upgrade Graft");
  mock.plugin.abi_major = GRAFT_ABI_MAJOR - 1;
  EXPECT_STATUS(try_plugin(mock_entry), GRAFT_CODE_INVALID, "rebuild it");
}

static graft_plugin *resized_plugin;

static const graft_plugin *resized_entry(const graft_host *host) {
  mock_entry(host);
  return resized_plugin;
}

/* On the heap and of exactly that size, so that a sanitizer sees any read past the end. */
static void *resize(const void *table, size_t table_bytes, size_t size_bytes) {
  char *copy = malloc(size_bytes);
  GRAFT_EXPECT(copy);
  memset(copy, 0xEE, size_bytes);
  memcpy(copy, table, size_bytes < table_bytes ? size_bytes : table_bytes);
  memcpy(copy, &size_bytes, sizeof size_bytes);
  return copy;
}

static void expect_adding_to_work(void) {
  graft_view x = FIXTURE_FLOATS(1, 2);
  graft_value sum;
  EXPECT_OK(fixture_run(ADD, GRAFT_OP_ELEMENTWISE, ARGS(TENSOR(x), TENSOR(x), INT(1)), &sum));
  GRAFT_EXPECT(FIXTURE_HOLDS(graft_view_of(&sum), 2, 4));
  graft_buffer_release(graft_view_of(&sum)->buffer);
  graft_buffer_release(x.buffer);
}

static void runs_a_newer_minor_version(void) {
  enum { EXTRA = 24, UNKNOWN_FLAG = 1 << 30 };
  const struct {
    graft_kernel entry;
    uint64_t newer_fields[3];
  } entries[] = {
      {mock_kernel_for(REVERSE, UNKNOWN_FLAG), {1, 2, 3}},
      {{.schema = "a notation to come", .flags = UNKNOWN_FLAG}, {1, 2, 3}},
      {mock_kernel_for(ADD, 0), {1, 2, 3}},
  };
  configure_everything();
  mock.kernels = (graft_kernel_ops){0, &entries[0].entry, GRAFT_COUNT_OF(entries), sizeof *entries,
                                    GRAFT_ABI_MINOR};
  void *tables[] = {resize(&mock.memory, sizeof mock.memory, sizeof mock.memory + EXTRA),
                    resize(&mock.streams, sizeof mock.streams, sizeof mock.streams + EXTRA),
                    resize(&mock.kernels, sizeof mock.kernels, sizeof mock.kernels + EXTRA)};
  mock.plugin.abi_minor = GRAFT_ABI_MINOR + 7;
  mock.plugin.memory = tables[0];
  mock.plugin.streams = tables[1];
  mock.plugin.kernels = tables[2];
  resized_plugin = resize(&mock.plugin, sizeof mock.plugin, sizeof mock.plugin + EXTRA);

  fixture_start_plugin(resized_entry, "");
  GRAFT_EXPECT(graft_kernel_table_size(fixture.backend) == 1);
  expect_adding_to_work();
  fixture_stop();
  for (size_t i = 0; i < GRAFT_COUNT_OF(tables); i++) free(tables[i]);
  free(resized_plugin);
}

static void takes_the_end_of_a_short_table_as_zero(void) {
  const struct {
    const char *schema;
    graft_status (*run)(graft_call *call);
  } entries[] = {{REVERSE, mock_kernel_for(REVERSE, 0).run}, {ADD, mock_kernel_for(ADD, 0).run}};
  configure_everything();
  mock.kernels.rows = (const void *)entries;
  mock.kernels.row_count = GRAFT_COUNT_OF(entries);
  mock.kernels.row_size_bytes = sizeof *entries;
  void *memory = resize(&mock.memory, sizeof mock.memory, offsetof(graft_memory_ops, copy));
  mock.plugin.memory = memory;
  mock.streams.struct_size = offsetof(graft_stream_ops, event_elapsed);

  fixture_start_plugin(mock_entry, "");
  const graft_tables *tables = graft_backend_tables(fixture.backend);
  GRAFT_EXPECT(!tables->memory.copy && !tables->memory.wrap);
  GRAFT_EXPECT(tables->streams.wait && !tables->streams.event_elapsed);
  GRAFT_EXPECT(!tables->streams.peer_copy);
  expect_adding_to_work();
  fixture_stop();

  resized_plugin = resize(&mock.plugin, sizeof mock.plugin, offsetof(graft_plugin, streams));
  fixture_start_plugin(resized_entry, "");
  GRAFT_EXPECT(!mock.live_streams && !graft_kernel_table_size(fixture.backend));
  fixture_stop();
  free(resized_plugin);
  free(memory);
}

#define EXPECT_REQUIRED(table, slot)            \
  (configure_everything(), mock.table.slot = 0, \
   EXPECT_STATUS(try_plugin(mock_entry), GRAFT_CODE_INVALID, "required " #table "." #slot ";"))

static void names_each_missing_slot(void) {
  EXPECT_REQUIRED(plugin, name);
  EXPECT_REQUIRED(plugin, probe);
  EXPECT_REQUIRED(plugin, memory);
  EXPECT_REQUIRED(memory, allocate);
  EXPECT_REQUIRED(memory, free);
  EXPECT_REQUIRED(memory, write);
  EXPECT_REQUIRED(memory, read);
  EXPECT_REQUIRED(memory, wrap);
  EXPECT_REQUIRED(memory, unwrap);
  EXPECT_REQUIRED(streams, create);
  EXPECT_REQUIRED(streams, release);
  EXPECT_REQUIRED(streams, synchronize);
  EXPECT_REQUIRED(streams, event_record);
  EXPECT_REQUIRED(streams, event_release);
  EXPECT_REQUIRED(streams, event_query);
  EXPECT_REQUIRED(streams, event_synchronize);
  EXPECT_REQUIRED(streams, wait);
  EXPECT_REQUIRED(streams, pinned_allocate);
  EXPECT_REQUIRED(streams, pinned_free);
  EXPECT_REQUIRED(kernels, rows);
  EXPECT_REQUIRED(kernels, row_size_bytes);

  size_t *const sizes[] = {&mock.plugin.struct_size, &mock.memory.struct_size,
                           &mock.streams.struct_size, &mock.kernels.struct_size};
  for (size_t i = 0; i < GRAFT_COUNT_OF(sizes); i++) {
    configure_everything();
    *sizes[i] = 0;
    EXPECT_STATUS(try_plugin(mock_entry), GRAFT_CODE_INVALID, "struct_size");
  }
}

static void checks_the_name(void) {
  const char *const bad[] = {"",       "Sim", "sim2",
                             "my-sim", "a b", "abcdefghijklmnopqrstuvwxyz_abcde"};
  configure_everything();
  for (size_t i = 0; i < GRAFT_COUNT_OF(bad); i++) {
    mock.plugin.name = bad[i];
    EXPECT_STATUS(try_plugin(mock_entry), GRAFT_CODE_INVALID, "lower-case letters");
  }
  mock.plugin.name = "abcdefghijklmnopqrstuvwxyz_abcd";
  EXPECT_OK(try_plugin(mock_entry));
}

static void refuses_a_malformed_entry(void) {
  graft_kernel entries[] = {mock_kernel_for(ADD, 0),
                            mock_kernel_for("add(Tensor self) -> Tensor", 0)};
  mock_configure((mock_config){.entries = entries, .entry_count = 2});
  EXPECT_STATUS(try_plugin(mock_entry), GRAFT_CODE_INVALID, "row 1 is malformed: expected a name");
  entries[1] = (graft_kernel){.schema = ADD};
  EXPECT_STATUS(try_plugin(mock_entry), GRAFT_CODE_INVALID, "lacks a schema or a function");
}

int main(void) {
  GRAFT_RUN(refuses_what_is_not_a_plugin);
  GRAFT_RUN(survives_truncation_at_any_length);
  GRAFT_RUN(refuses_other_major_versions);
  GRAFT_RUN(runs_a_newer_minor_version);
  GRAFT_RUN(takes_the_end_of_a_short_table_as_zero);
  GRAFT_RUN(names_each_missing_slot);
  GRAFT_RUN(checks_the_name);
  GRAFT_RUN(refuses_a_malformed_entry);
}
