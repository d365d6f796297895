#include "rig.h"

#include <stdarg.h>
#include <stdio.h>

#include "runtime/base/types.h"
#include "services.h"

static void give_back_all(rig *r) {
  rig_doing(r, "the clean-up");
  rig_unwind(r, NULL);
}

static void run_until_verdict(rig *r, rig_body *body) {
  if (!setjmp(r->end)) body(r);
}

int rig_run(rig *r, rig_body *body) {
  run_until_verdict(r, body);
  if (r->verdict != GRAFT_CONTRACT_BROKEN) run_until_verdict(r, give_back_all);
  return r->verdict;
}

void rig_doing(rig *r, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(r->trail->activity, sizeof r->trail->activity, format, values);
  va_end(values);
}

void rig_broken(rig *r, const char *format, ...) {
  const char *activity = r->trail->activity;
  const int used = snprintf(r->message, sizeof r->message, "%s%s", activity, *activity ? ": " : "");
  va_list values;
  va_start(values, format);
  vsnprintf(r->message + used, sizeof r->message - (size_t)used, format, values);
  va_end(values);
  r->verdict = GRAFT_CONTRACT_BROKEN;
  longjmp(r->end, 1);
}

void rig_not_applicable(rig *r, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(r->message, sizeof r->message, format, values);
  va_end(values);
  r->verdict = GRAFT_CONTRACT_NOT_APPLICABLE;
  longjmp(r->end, 1);
}

/* ------------------------------------------------------------------------ Statuses */

static graft_code consume(rig *r, graft_status status) {
  const graft_code code = graft_status_code(status);
  snprintf(r->failure, sizeof r->failure, "%s", graft_status_message(status));
  graft_status_free(status);
  return code;
}

void rig_require_own(rig *r, const char *context, graft_status status) {
  if (consume(r, status) != GRAFT_CODE_OK) rig_broken(r, "%s: %s", context, r->failure);
}

graft_code rig_receive(rig *r, graft_status status) {
  trail_leave(r->trail);
  if (status && status != GRAFT_DECLINED && !services_take_back(status))
    rig_broken(r, "%s returned the status %p, which host.fail did not make, or which was spent",
               r->trail->function, (void *)status);
  return consume(r, status);
}

const char *rig_code_name(graft_code code) {
  switch (code) {
    case GRAFT_CODE_DECLINED: return "GRAFT_DECLINED";
    case GRAFT_CODE_OUT_OF_MEMORY: return "GRAFT_CODE_OUT_OF_MEMORY";
    case GRAFT_CODE_INVALID: return "GRAFT_CODE_INVALID";
    case GRAFT_CODE_DEVICE_LOST: return "GRAFT_CODE_DEVICE_LOST";
    default: return "GRAFT_CODE_FAILED";
  }
}

void rig_require(rig *r, graft_code code) {
  if (!rig_accepted(r, code)) rig_broken(r, "%s declined, which it may not", r->trail->function);
}

bool rig_accepted(rig *r, graft_code code) {
  if (code != GRAFT_CODE_OK && code != GRAFT_CODE_DECLINED)
    rig_broken(r, "%s failed with %s: %s", r->trail->function, rig_code_name(code), r->failure);
  return code == GRAFT_CODE_OK;
}

/* ------------------------------------------------------------------------ Start-up */

void rig_enter(rig *r) {
  trail_enter(r->trail, "graft_plugin_entry");
  graft_status status = graft_loader_negotiate(r->entry, &services_host, &r->tables);
  trail_leave(r->trail);
  rig_require_own(r, "the plugin is refused", status);
}

void rig_probe(rig *r) {
  r->device_count = 0;
  CALL(r, plugin, probe, r->tables.plugin.context, r->options, r->option_count, &r->device_count);
  if (r->device_count < 1 || r->device_count > GRAFT_MAX_DEVICES)
    rig_broken(r, "plugin.probe counted %d devices, and a check needs 1 to %d", r->device_count,
               GRAFT_MAX_DEVICES);
}

/* ------------------------------------------------------------------------ Holdings */

void rig_hold(rig *r, rig_holding holding) {
  rig_holding *held = malloc(sizeof *held);
  if (!held) rig_broken(r, "the checker is out of memory");
  *held = holding;
  held->older = r->holdings;
  r->holdings = held;
}

static void release_heap(rig *r, void *device, void *object) { free(object); }

void *rig_heap(rig *r, size_t size_bytes) {
  rig_hold(r, (rig_holding){.release = release_heap});
  r->holdings->object = calloc(1, size_bytes);
  if (!r->holdings->object) rig_broken(r, "the checker is out of memory");
  return r->holdings->object;
}

void rig_unwind(rig *r, const rig_holding *mark) {
  for (const rig_holding *held = r->holdings; held; held = held->older)
    if (held->settle) held->settle(r, held->device, held->object);
  while (r->holdings && r->holdings != mark) {
    const rig_holding newest = *r->holdings;
    free(r->holdings);
    r->holdings = newest.older;
    newest.release(r, newest.device, newest.object);
  }
}
