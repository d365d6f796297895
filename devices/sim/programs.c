/* Step 4: kernels from the system's C compiler, queued and checked as any other. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cc.h"
#include "sim/launch.h"
#include "sim/options.h"
#include "sim/products.h"
#include "sim/source.h"

enum { MAX_WORDS = 2 * SIM_JOB_EXTENTS /* Each buffer has a word for its start. */ };

typedef struct program_run {
  cc_function *function;
  uint64_t group_count;
  uint64_t words[MAX_WORDS];
} program_run;

static graft_program_use use(void *context) { return sim_settings.programs; }

/* Code that was compiled for a device with more types must not spare a source its check. */
static const char *identity_of(sim_device *device, const char *compilers) {
  const graft_dtype_set refused = sim_settings.missing_dtypes & SIM_SOURCE_DTYPES;
  if (!compilers || !refused) return compilers;
  if (!device->identity && asprintf(&device->identity, "%s; %" PRIx64, compilers, refused) < 0)
    device->identity = NULL;
  return device->identity;
}

static graft_status describe(void *device, graft_target *target) {
  graft_status status = cc_describe(device, target);
  target->identity = identity_of(device, target->identity);
  target->argument_bytes = sizeof(uint64_t[MAX_WORDS]);
  target->matmul_dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32);
  target->narrow_matmul_dtypes =
      GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT16) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_BFLOAT16);
  target->max_groups = sim_settings.max_groups;
  return status;
}

/* The kernel is compiled under its label, which a debugger then shows, and the entry calls it. */
static graft_status build(const graft_compilation *request, void **out_kernel) {
  graft_status status = sim_source_check(request->source, sim_settings.missing_dtypes);
  if (status) return status;
  char *source;
  if (asprintf(&source,
               "#define " GRAFT_PROGRAM_ENTRY " %s\n#line 1\n%s\n#undef " GRAFT_PROGRAM_ENTRY "\n"
               "void " GRAFT_PROGRAM_ENTRY "(void *b, void *w, long long first, long long end) {\n"
               "  %s(b, w, first, end);\n}\n",
               request->label, request->source, request->label) < 0)
    return sim_host->fail(GRAFT_CODE_FAILED, "there is no memory for a kernel's source");
  status = cc_compile(request->device, source, out_kernel);
  free(source);
  return status;
}

/* Runs the groups in reverse, to expose a kernel that relies on their order. */
static graft_status run_groups(char *const data[SIM_JOB_EXTENTS], const void *arguments) {
  const program_run *run = arguments;
  for (long long group = (long long)run->group_count; group--;)
    run->function((void *const *)data, run->words, group, group + 1);
  return NULL;
}

static graft_status launch(const graft_launch *request) {
  sim_device *device = request->device;
  if (request->handle_count + request->word_count > MAX_WORDS ||
      request->handle_count > SIM_JOB_EXTENTS)
    return sim_host->fail(GRAFT_CODE_INVALID, "sim:%d: %s: a launch has too many arguments",
                          device->index, request->name);
  if (request->group_count > sim_settings.max_groups)
    return sim_host->fail(GRAFT_CODE_INVALID, "sim:%d: %s: a launch has too many groups",
                          device->index, request->name);
  program_run run = {cc_function_of(request->kernel), request->group_count, {0}};
  memcpy(run.words, request->words, request->word_count * sizeof *run.words);
  sim_job job = {request->name, run_groups, .arguments = &run, .arguments_size_bytes = sizeof run};
  for (size_t i = 0; i < request->handle_count; i++)
    job.extents[i] = sim_memory_whole(device, request->handles[i]);
  return sim_launch_job(device, request->stream, &job);
}

const graft_program_ops sim_programs = {
    .struct_size = sizeof sim_programs,
    .version = GRAFT_PROGRAM_VERSION,
    .describe = describe,
    .release = cc_release,
    .launch = launch,
    .save = cc_save,
    .load = cc_load,
    .matmul = sim_products_multiply,
    .use = use,
    .build = build,
};
