/* A stub that is built in place of a plugin whose headers are missing. Its probe fails with the
 * reason, which the build defines along with the name. */
#include <graft/plugin.h>

static const graft_host *host;

static graft_status probe(void *context, const graft_option *options, size_t count, int32_t *out) {
  return host->fail(GRAFT_CODE_FAILED, "%s: built without %s: build it again", UNBUILT_NAME,
                    UNBUILT_NEED);
}

/* Graft requires these slots, but never calls them, since there is no device. */
static graft_status allocate(void *device, uint64_t size, void **out) { __builtin_trap(); }
static void drop(void *device, void *handle) { __builtin_trap(); }
static graft_status put(void *d, void *s, const graft_span *to, const void *x) { __builtin_trap(); }
static graft_status get(void *d, void *s, void *to, const graft_span *x) { __builtin_trap(); }
static const graft_memory_ops memory = {sizeof memory, allocate, drop, put, .read = get};
static const graft_plugin plugin = {sizeof plugin, GRAFT_ABI_MAJOR, .name = UNBUILT_NAME,
                                    .probe = probe, .memory = &memory};

const graft_plugin *graft_plugin_entry(const graft_host *given) {
  host = given;
  return host->abi_major == GRAFT_ABI_MAJOR ? &plugin : NULL;
}
