/* The minimal device, which adds a wrong kernel for `mul` in `probe`, and for `repeat` in `open`.
 * Each fills its result with zeros. */
#include <graft/plugin.h>
#include <string.h>

#define graft_plugin_entry minimal_entry
#include "../../examples/minimal/minimal.c" /* NOLINT(bugprone-suspicious-include) */
#undef graft_plugin_entry

static const graft_host *services;

static graft_status clear(graft_call *call) {
  const graft_tensor *out = call->results[0].tensor;
  if (out->element_count)
    memset((char *)out->handle + out->offset_bytes, 0,
           (size_t)out->element_count * out->element_size_bytes);
  return NULL;
}

static const graft_kernel early_rows[] = {
    {.schema = "aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", .run = clear}};
static const graft_kernel late_rows[] = {
    {.schema = "aten::repeat(Tensor self, SymInt[] repeats) -> Tensor", .run = clear}};
static const graft_kernel_ops early = GRAFT_KERNEL_OPS(early_rows),
                              late = GRAFT_KERNEL_OPS(late_rows);

static graft_status probe_and_add(void *context, const graft_option *options, size_t option_count,
                                  int32_t *out_device_count) {
  *out_device_count = 1;
  return services->add_kernels("minimal", &early);
}

static graft_status open_and_add(void *context, int32_t index, graft_device_info *info,
                                 void **out_device) {
  return services->add_kernels("minimal", &late);
}

const graft_plugin *graft_plugin_entry(const graft_host *given) {
  static graft_plugin growing;
  services = given;
  growing = *minimal_entry(given);
  growing.probe = probe_and_add;
  growing.open = open_and_add;
  return &growing;
}
