#include "runtime/base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct graft_error {
  graft_code code;
  char *message;
};

static struct graft_error no_memory = {GRAFT_CODE_FAILED, "the host is out of memory"};

static bool is_allocated(graft_status status) {
  return status && status != GRAFT_DECLINED && status != &no_memory;
}

graft_status graft_status_make(graft_code code, const char *format, ...) {
  if (code == GRAFT_CODE_DECLINED) return GRAFT_DECLINED;
  graft_status status = malloc(sizeof *status);
  if (!status) return &no_memory;
  bool known = code == GRAFT_CODE_OUT_OF_MEMORY || code == GRAFT_CODE_INVALID ||
               code == GRAFT_CODE_DEVICE_LOST;
  status->code = known ? code : GRAFT_CODE_FAILED;
  va_list values;
  va_start(values, format);
  int length = vasprintf(&status->message, format, values);
  va_end(values);
  if (length >= 0) return status;
  free(status);
  return &no_memory;
}

graft_status graft_status_no_memory(void) { return &no_memory; }

graft_status graft_status_note(graft_status status, const char *format, ...) {
  if (!status) return NULL;
  char *context;
  va_list values;
  va_start(values, format);
  int length = vasprintf(&context, format, values);
  va_end(values);
  if (length < 0) return status == GRAFT_DECLINED ? &no_memory : status;
  graft_code code = graft_status_code(status);
  if (code == GRAFT_CODE_DECLINED || code == GRAFT_CODE_DEVICE_LOST) code = GRAFT_CODE_FAILED;
  graft_status noted = graft_status_make(code, "%s: %s", context, graft_status_message(status));
  free(context);
  graft_status_free(status);
  return noted;
}

graft_status graft_status_first(graft_status earlier, graft_status later) {
  if (!earlier) return later;
  graft_status_free(later);
  return earlier;
}

graft_status graft_status_copy(graft_status status) {
  return is_allocated(status) ? graft_status_make(status->code, "%s", status->message) : status;
}

graft_code graft_status_code(graft_status status) {
  if (!status) return GRAFT_CODE_OK;
  return status == GRAFT_DECLINED ? GRAFT_CODE_DECLINED : status->code;
}

const char *graft_status_message(graft_status status) {
  if (!status) return "";
  return status == GRAFT_DECLINED ? "the plugin declined, which this call may not"
                                  : status->message;
}

void graft_status_free(graft_status status) {
  if (!is_allocated(status)) return;
  free(status->message);
  free(status);
}
