#include "target.h"

#include <stddef.h>

#include "clauses.h"
#include "compiler/emit/target.h"
#include "services.h"

static graft_target describe_within(rig *r, const device *d, size_t struct_size) {
  enum { FENCE = 0xA5, FENCED_BYTES = sizeof(graft_target) + GUARD_BYTES };
  const graft_program_ops *ops = &r->tables.programs;
  if (!ops->version) rig_not_applicable(r, "the plugin has no programs");
  if (ops->use && ops->use(r->tables.plugin.context) == GRAFT_PROGRAMS_FOR_NONE)
    rig_not_applicable(r, "the plugin's programs are turned off");
  if (ops->translate) rig_not_applicable(r, "the plugin translates whole programs");

  uint8_t *bytes = rig_heap(r, FENCED_BYTES);
  memset(bytes + struct_size, FENCE, FENCED_BYTES - struct_size);
  graft_target *given = (graft_target *)(void *)bytes, target = {0};
  given->struct_size = struct_size;
  CALL(r, programs, describe, d->impl, given);
  for (size_t i = struct_size; i < FENCED_BYTES; i++)
    if (bytes[i] != FENCE)
      rig_broken(r, "programs.describe wrote byte %zu of a target whose struct_size is %zu", i,
                 struct_size);
  memcpy(&target, given, struct_size);
  return target;
}

static const graft_dialect *complete_dialect(rig *r, const graft_dialect *given) {
  if (!given) rig_broken(r, "the target has no dialect");
  graft_dialect *dialect = rig_heap(r, sizeof *dialect);
  memcpy(dialect, given, given->struct_size < sizeof *given ? given->struct_size : sizeof *given);
  graft_dialect_fill_in(dialect);
  return dialect;
}

graft_target target_describe(rig *r, const device *d) {
  graft_target target = describe_within(r, d, sizeof target);
  target.dialect = complete_dialect(r, target.dialect);
  rig_require_own(r, "the target is refused", graft_target_complete(&target, &r->tables.programs));
  return target;
}

static bool takes_host_of_1_0(rig *r) {
  static graft_host older; /* The plugin may keep it. */
  older = services_host;
  older.abi_minor = 0;
  trail_enter(r->trail, "graft_plugin_entry");
  const bool takes = r->entry(&older);
  rig_enter(r);
  return takes;
}

void clause_programs_target(rig *r) {
  const bool serves_older_hosts = r->tables.plugin.abi_minor >= 1 && takes_host_of_1_0(r);
  rig_probe(r);
  const device *d = device_open(r, 0);
  target_describe(r, d);
  if (!serves_older_hosts) return;
  rig_doing(r, "a call from a host of ABI 1.0");
  describe_within(r, d, offsetof(graft_target, most_kernels));
}
