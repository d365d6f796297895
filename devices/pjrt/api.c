#include "pjrt/api.h"

#include <dlfcn.h>
#include <string.h>

enum { OLDEST_MINOR = 57 }; /* That version reordered the table. */

PJRT_Api pjrt_api;
size_t pjrt_api_added_bytes;
_Thread_local unsigned pjrt_api_passing_errors;

graft_status pjrt_api_status(PJRT_Error *error, const char *action) {
  if (!error) return NULL;
  PJRT_ARGS(Error_GetCode, kind, .error = error);
  PJRT_Error *other = pjrt_api.PJRT_Error_GetCode(kind);
  PJRT_ARGS(Error_Message, text, .error = error);
  pjrt_api.PJRT_Error_Message(text);
  const bool is_full = !other && kind->code == PJRT_Error_Code_RESOURCE_EXHAUSTED;
  pjrt_api_passing_errors +=
      is_full || (!other && (kind->code == PJRT_Error_Code_UNAVAILABLE ||
                             kind->code == PJRT_Error_Code_DEADLINE_EXCEEDED));
  graft_status status = pjrt_host->fail(is_full ? GRAFT_CODE_OUT_OF_MEMORY : GRAFT_CODE_FAILED,
                                        "%s: %.*s", action, (int)text->message_size, text->message);
  if (other) pjrt_api.PJRT_Error_Destroy(PJRT_NEW(Error_Destroy_Args, .error = other));
  pjrt_api.PJRT_Error_Destroy(PJRT_NEW(Error_Destroy_Args, .error = error));
  return status;
}

// clang-format off
#define REQUIRED(X) \
  X(Error_Destroy) X(Error_Message) X(Error_GetCode) X(Plugin_Initialize) X(Event_Destroy) \
  X(Event_OnReady) X(Client_Create) X(Client_PlatformName) \
  X(Client_PlatformVersion) X(Client_AddressableDevices) X(Client_Compile) \
  X(Client_BufferFromHostBuffer) X(Device_GetDescription) X(DeviceDescription_Kind) \
  X(LoadedExecutable_Destroy) X(LoadedExecutable_Execute) X(Buffer_Destroy) X(Buffer_ToHostBuffer)
// clang-format on

static graft_status copy_table(const PJRT_Api *table, const char *path) {
  if (!table || table->struct_size < offsetof(PJRT_Api, PJRT_Error_Destroy))
    return PJRT_FAIL(FAILED, "GetPjrtApi of %s gives no table", path);
  const PJRT_Api_Version *version = &table->pjrt_api_version;
  if (version->major_version != PJRT_API_MAJOR || version->minor_version < OLDEST_MINOR)
    return PJRT_FAIL(FAILED, "%s has version %d.%d of PJRT, and %d.%d or a later %d.x is needed",
                     path, version->major_version, version->minor_version, PJRT_API_MAJOR,
                     OLDEST_MINOR, PJRT_API_MAJOR);
  memset(&pjrt_api, 0, sizeof pjrt_api);
  memcpy(&pjrt_api, table,
         table->struct_size < sizeof pjrt_api ? table->struct_size : sizeof pjrt_api);
  pjrt_api_added_bytes = version->minor_version > PJRT_API_MINOR ? PJRT_SPARE_BYTES : 0;
#define CHECK(function) \
  if (!pjrt_api.PJRT_##function) return PJRT_FAIL(FAILED, "%s lacks PJRT_" #function, path);
  REQUIRED(CHECK)
  return NULL;
}

graft_status pjrt_api_load(const char *path) {
  void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  if (!library) return PJRT_FAIL(FAILED, "cannot load the PJRT library: %s", dlerror());
  void *address = dlsym(library, "GetPjrtApi");
  if (!address) return PJRT_FAIL(FAILED, "%s is no PJRT library: it has no GetPjrtApi", path);
  const PJRT_Api *(*get_table)(void);
  memcpy(&get_table, &address, sizeof address);
  PJRT_TRY(copy_table(get_table(), path));
  return PJRT_DO(Plugin_Initialize, .extension_start = NULL);
}
