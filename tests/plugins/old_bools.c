/* An add-on for sim whose kernels count on a bool being 0 or 1, as ABI 1.0 allowed. */
#include <graft/plugin.h>
#include <graft/sim.h>

static const graft_sim_launcher *sim;

static graft_status run_and(char *const data[], const void *count) {
  for (int64_t i = 0; i < *(const int64_t *)count; i++)
    data[0][i] = (char)(data[1][i] & data[2][i]);
  return NULL;
}

static graft_status launch_and(graft_call *call, const graft_tensor *out) {
  const graft_tensor *operands[] = {out, call->args[0].tensor, call->args[1].tensor};
  return sim->launch(call, run_and, operands, 3, &out->element_count, sizeof out->element_count);
}

static graft_status logical_and(graft_call *call) {
  return launch_and(call, call->results[0].tensor);
}

static graft_status bitwise_and_in_place(graft_call *call) {
  return launch_and(call, call->args[0].tensor);
}

static const graft_kernel rows[] = {
    {.schema = "aten::logical_and(Tensor self, Tensor other) -> Tensor",
     .run = logical_and,
     .dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_BOOL)},
    {.schema = "aten::bitwise_and_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)",
     .run = bitwise_and_in_place,
     .dtypes = GRAFT_DTYPE_BIT(GRAFT_DTYPE_BOOL)},
};
static const graft_kernel_ops kernels = GRAFT_KERNEL_OPS(rows);

graft_status graft_addon_entry(const graft_host *host) {
  sim = host->find_extension("sim", GRAFT_SIM_LAUNCHER);
  return host->add_kernels("sim", &kernels);
}
