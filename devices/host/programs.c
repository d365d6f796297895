/* Step 4: kernels from the system's C compiler, run on PyTorch's threads. */
#include "common/cc.h"
#include "host/host.h"

graft_program_use host_program_use;

static graft_program_use use(void *context) { return host_program_use; }

static void run_groups(void *context, uint64_t first, uint64_t end) {
  const graft_launch *request = context;
  cc_function_of(request->kernel)(request->handles, request->words, (long long)first,
                                  (long long)end);
}

static graft_status launch(const graft_launch *request) {
  host_services->parallel_for(request->group_count, run_groups, (void *)request);
  return NULL;
}

const graft_program_ops host_programs = {
    .struct_size = sizeof host_programs,
    .version = GRAFT_PROGRAM_VERSION,
    .describe = cc_describe,
    .compile = cc_compile,
    .release = cc_release,
    .launch = launch,
    .save = cc_save,
    .load = cc_load,
    .use = use,
};
