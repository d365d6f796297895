/* An add-on for sim whose kernels fill their result with VALUE, so that a test sees who ran.
 * SCHEMA, FLAGS and DEVICE choose its one row. With IS_SIZED the kernel allocates a result like its
 * first argument, and fills it with 1, 2, 3 and so on. */
#include <graft/plugin.h>
#include <graft/sim.h>

#ifndef SCHEMA
#define SCHEMA "aten::add.Tensor(Tensor self, Tensor other) -> Tensor"
#endif
#ifndef FLAGS
#define FLAGS 0
#endif
#ifndef DEVICE
#define DEVICE "sim"
#endif
#ifndef VALUE
#define VALUE 7
#endif

#ifndef IS_SIZED
#define IS_SIZED 0
#endif

static const graft_host *services;
static const graft_sim_launcher *sim;

static graft_status run_fill(char *const data[], const void *count) {
  for (int64_t i = 0; i < *(const int64_t *)count; i++)
    ((float *)data[0])[i] = IS_SIZED ? (float)(i + 1) : VALUE;
  return NULL;
}

static graft_status fill(graft_call *call) {
  const graft_tensor *out = call->results[0].tensor;
  if (IS_SIZED) {
    const graft_tensor *like = call->args[0].tensor;
    graft_status status =
        services->allocate_result(call, 0, like->dtype, like->rank, like->sizes, &out);
    if (status) return status;
  }
  return sim->launch(call, run_fill, &out, 1, &out->element_count, sizeof out->element_count);
}

static const graft_kernel rows[] = {{.schema = SCHEMA,
                                     .run = fill,
                                     .dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32),
                                     .flags = FLAGS}};
static const graft_kernel_ops kernels = GRAFT_KERNEL_OPS(rows);

graft_status graft_addon_entry(const graft_host *host) {
  services = host;
  sim = host->find_extension("sim", GRAFT_SIM_LAUNCHER);
  return host->add_kernels(DEVICE, &kernels);
}
