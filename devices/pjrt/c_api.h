/* The part of PJRT's C API that the plugin uses, under PJRT's names, so that it builds with nothing
 * of XLA's. A test holds every declaration to XLA's header, but for names that start with `unused`.
 * To use another function, declare it with PJRT_FUNCTION and give it its slot in PJRT_Api. */
#ifndef GRAFT_DEVICES_PJRT_C_API_H
#define GRAFT_DEVICES_PJRT_C_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The version that these declarations follow. */
enum { PJRT_API_MAJOR = 0, PJRT_API_MINOR = 81 };

typedef struct PJRT_Buffer PJRT_Buffer;
typedef struct PJRT_Buffer_MemoryLayout PJRT_Buffer_MemoryLayout;
typedef struct PJRT_Client PJRT_Client;
typedef struct PJRT_Device PJRT_Device;
typedef struct PJRT_DeviceDescription PJRT_DeviceDescription;
typedef struct PJRT_Error PJRT_Error;
typedef struct PJRT_Event PJRT_Event;
typedef struct PJRT_Executable PJRT_Executable;
typedef struct PJRT_ExecuteContext PJRT_ExecuteContext;
typedef struct PJRT_LoadedExecutable PJRT_LoadedExecutable;
typedef struct PJRT_Memory PJRT_Memory;
typedef struct PJRT_RecvCallbackInfo PJRT_RecvCallbackInfo;
typedef struct PJRT_SendCallbackInfo PJRT_SendCallbackInfo;
typedef struct PJRT_SerializedExecutable PJRT_SerializedExecutable;

typedef enum { PJRT_Extension_Type_FFI = 5 } PJRT_Extension_Type;

typedef struct PJRT_Extension_Base {
  size_t struct_size;
  PJRT_Extension_Type type;
  struct PJRT_Extension_Base *next;
} PJRT_Extension_Base;

typedef enum {
  PJRT_Error_Code_DEADLINE_EXCEEDED = 4,
  PJRT_Error_Code_NOT_FOUND = 5,
  PJRT_Error_Code_RESOURCE_EXHAUSTED = 8,
  PJRT_Error_Code_INTERNAL = 13,
  PJRT_Error_Code_UNAVAILABLE = 14,
} PJRT_Error_Code;

typedef enum { PJRT_HostBufferSemantics_kImmutableOnlyDuringCall } PJRT_HostBufferSemantics;

// clang-format off
typedef enum {
  PJRT_NamedValue_kString, PJRT_NamedValue_kInt64, PJRT_NamedValue_kInt64List,
  PJRT_NamedValue_kFloat, PJRT_NamedValue_kBool,
} PJRT_NamedValue_Type;

typedef enum {
  PJRT_Buffer_Type_PRED = 1,
  PJRT_Buffer_Type_S8, PJRT_Buffer_Type_S16, PJRT_Buffer_Type_S32, PJRT_Buffer_Type_S64,
  PJRT_Buffer_Type_U8, PJRT_Buffer_Type_U16, PJRT_Buffer_Type_U32, PJRT_Buffer_Type_U64,
  PJRT_Buffer_Type_F16, PJRT_Buffer_Type_F32, PJRT_Buffer_Type_F64, PJRT_Buffer_Type_BF16,
  PJRT_Buffer_Type_C64, PJRT_Buffer_Type_C128,
} PJRT_Buffer_Type;

/* A struct that starts with its size, which leaves out the padding after its last field. The second
 * struct only measures that. */
#define PJRT_FIELDS(...) size_t struct_size; PJRT_Extension_Base *extension_start; __VA_ARGS__
#define PJRT_STRUCT(name, ...)                                          \
  typedef struct PJRT_##name { PJRT_FIELDS(__VA_ARGS__) } PJRT_##name;  \
  struct unused_##name { PJRT_FIELDS(__VA_ARGS__) char end; };          \
  enum { PJRT_##name##_STRUCT_SIZE = offsetof(struct unused_##name, end) }

/* A function takes one struct, which also receives its results. */
#define PJRT_FUNCTION(name, ...)          \
  PJRT_STRUCT(name##_Args, __VA_ARGS__);  \
  typedef PJRT_Error *PJRT_##name(PJRT_##name##_Args *)

/* ------------------------------------------------------------------ Errors and events */

PJRT_STRUCT(Error_Destroy_Args, PJRT_Error *error;);
typedef void PJRT_Error_Destroy(PJRT_Error_Destroy_Args *);
PJRT_STRUCT(Error_Message_Args, const PJRT_Error *error; const char *message; size_t message_size;);
typedef void PJRT_Error_Message(PJRT_Error_Message_Args *);
PJRT_FUNCTION(Error_GetCode, const PJRT_Error *error; PJRT_Error_Code code;);

PJRT_FUNCTION(Event_Destroy, PJRT_Event *event;);
PJRT_FUNCTION(Event_Await, PJRT_Event *event;);
PJRT_FUNCTION(Event_OnReady,
  PJRT_Event *event; void (*callback)(PJRT_Error *, void *); void *user_arg;);

/* ------------------------------------------------------------------ The client and its devices */

PJRT_STRUCT(NamedValue,
  const char *name; size_t name_size; PJRT_NamedValue_Type type;
  union {
    const char *string_value; int64_t int64_value; const int64_t *int64_array_value;
    float float_value; bool bool_value;
  };
  size_t value_size;);

typedef PJRT_Error *(*PJRT_CallbackError)(PJRT_Error_Code, const char *, size_t);
PJRT_STRUCT(KeyValueGetCallback_Args,
  const char *key; size_t key_size; int timeout_in_ms; PJRT_CallbackError *callback_error;
  void *user_arg; char *value; size_t value_size; void (*value_deleter_callback)(char *););
PJRT_STRUCT(KeyValueTryGetCallback_Args,
  const char *key; size_t key_size; PJRT_CallbackError *callback_error;
  void *user_arg; char *value; size_t value_size; void (*value_deleter_callback)(char *););
PJRT_STRUCT(KeyValuePutCallback_Args,
  const char *key; size_t key_size; const char *value; size_t value_size;
  PJRT_CallbackError *callback_error; void *user_arg;);

PJRT_FUNCTION(Plugin_Initialize, );
PJRT_FUNCTION(Client_Create,
  const PJRT_NamedValue *create_options; size_t num_options;
  PJRT_Error *(*kv_get_callback)(PJRT_KeyValueGetCallback_Args *); void *kv_get_user_arg;
  PJRT_Error *(*kv_put_callback)(PJRT_KeyValuePutCallback_Args *); void *kv_put_user_arg;
  PJRT_Client *client;
  PJRT_Error *(*kv_try_get_callback)(PJRT_KeyValueTryGetCallback_Args *);
  void *kv_try_get_user_arg;);
PJRT_FUNCTION(Client_PlatformName,
  PJRT_Client *client; const char *platform_name; size_t platform_name_size;);
PJRT_FUNCTION(Client_PlatformVersion,
  PJRT_Client *client; const char *platform_version; size_t platform_version_size;);
PJRT_FUNCTION(Client_AddressableDevices,
  PJRT_Client *client; PJRT_Device *const *addressable_devices; size_t num_addressable_devices;);

PJRT_FUNCTION(Device_GetDescription,
  PJRT_Device *device; PJRT_DeviceDescription *device_description;);
PJRT_FUNCTION(DeviceDescription_Id, PJRT_DeviceDescription *device_description; int id;);
PJRT_FUNCTION(DeviceDescription_Attributes,
  PJRT_DeviceDescription *device_description;
  size_t num_attributes; const PJRT_NamedValue *attributes;);
PJRT_FUNCTION(DeviceDescription_Kind,
  PJRT_DeviceDescription *device_description; const char *device_kind; size_t device_kind_size;);
#define PJRT_OPTIONAL(name) int64_t name; bool name##_is_set;
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is PJRT's.
PJRT_FUNCTION(Device_MemoryStats,
  PJRT_Device *device; int64_t bytes_in_use;
  PJRT_OPTIONAL(peak_bytes_in_use) PJRT_OPTIONAL(num_allocs) PJRT_OPTIONAL(largest_alloc_size)
  PJRT_OPTIONAL(bytes_limit) PJRT_OPTIONAL(bytes_reserved) PJRT_OPTIONAL(peak_bytes_reserved)
  PJRT_OPTIONAL(bytes_reservable_limit) PJRT_OPTIONAL(largest_free_block_bytes)
  PJRT_OPTIONAL(pool_bytes) PJRT_OPTIONAL(peak_pool_bytes));

/* ------------------------------------------------------------------ Buffers */

PJRT_FUNCTION(Client_BufferFromHostBuffer,
  PJRT_Client *client; const void *data; PJRT_Buffer_Type type;
  const int64_t *dims; size_t num_dims; const int64_t *byte_strides; size_t num_byte_strides;
  PJRT_HostBufferSemantics host_buffer_semantics; PJRT_Device *device; PJRT_Memory *memory;
  PJRT_Buffer_MemoryLayout *device_layout; PJRT_Event *done_with_host_buffer; PJRT_Buffer *buffer;);
PJRT_FUNCTION(Buffer_Destroy, PJRT_Buffer *buffer;);
PJRT_FUNCTION(Buffer_ReadyEvent, PJRT_Buffer *buffer; PJRT_Event *event;);
PJRT_FUNCTION(Buffer_CopyToDevice,
  PJRT_Buffer *buffer; PJRT_Device *dst_device; PJRT_Buffer *dst_buffer;);
PJRT_FUNCTION(Buffer_ToHostBuffer,
  PJRT_Buffer *src; PJRT_Buffer_MemoryLayout *host_layout; void *dst; size_t dst_size;
  PJRT_Event *event;);
PJRT_FUNCTION(Buffer_CopyRawToHost,
  PJRT_Buffer *buffer; void *dst; int64_t offset, transfer_size; PJRT_Event *event;);

/* ------------------------------------------------------------------ Executables */

PJRT_STRUCT(Program, char *code; size_t code_size; const char *format; size_t format_size;);
PJRT_FUNCTION(Client_Compile,
  PJRT_Client *client; const PJRT_Program *program;
  const char *compile_options; size_t compile_options_size; PJRT_LoadedExecutable *executable;);
PJRT_FUNCTION(Executable_Destroy, PJRT_Executable *executable;);
PJRT_FUNCTION(Executable_Serialize,
  const PJRT_Executable *executable; const char *serialized_bytes; size_t serialized_bytes_size;
  PJRT_SerializedExecutable *serialized_executable;
  void (*serialized_executable_deleter)(PJRT_SerializedExecutable *););
PJRT_FUNCTION(Executable_DeserializeAndLoad,
  PJRT_Client *client; const char *serialized_executable; size_t serialized_executable_size;
  PJRT_LoadedExecutable *loaded_executable; const char *overridden_serialized_compile_options;
  size_t overridden_serialized_compile_options_size;);
PJRT_FUNCTION(LoadedExecutable_Destroy, PJRT_LoadedExecutable *executable;);
PJRT_FUNCTION(LoadedExecutable_GetExecutable,
  PJRT_LoadedExecutable *loaded_executable; PJRT_Executable *executable;);

PJRT_STRUCT(ExecuteOptions,
  PJRT_SendCallbackInfo **send_callbacks; PJRT_RecvCallbackInfo **recv_callbacks;
  size_t num_send_ops, num_recv_ops; int launch_id;
  const int64_t *non_donatable_input_indices; size_t num_non_donatable_input_indices;
  PJRT_ExecuteContext *context; const char *call_location;
  size_t num_tasks; int *task_ids; int64_t *incarnation_ids;);
PJRT_FUNCTION(LoadedExecutable_Execute,
  PJRT_LoadedExecutable *executable; PJRT_ExecuteOptions *options;
  PJRT_Buffer *const *const *argument_lists; size_t num_devices, num_args;
  PJRT_Buffer **const *output_lists; PJRT_Event **device_complete_events;
  PJRT_Device *execute_device;);

/* ------------------------------------------------------------------ The table */

PJRT_STRUCT(Api_Version, int major_version, minor_version;);

/* The union puts each function at its index, so the ones between need no names. */
#define PJRT_SLOT(index, name) struct { void *unused_##name[index]; PJRT_##name *PJRT_##name; }
typedef struct PJRT_Api {
  PJRT_FIELDS(PJRT_Api_Version pjrt_api_version;)
  union {
    PJRT_Error_Destroy *PJRT_Error_Destroy;
    PJRT_SLOT(1, Error_Message);
    PJRT_SLOT(2, Error_GetCode);
    PJRT_SLOT(3, Plugin_Initialize);
    PJRT_SLOT(5, Event_Destroy);
    PJRT_SLOT(8, Event_Await);
    PJRT_SLOT(9, Event_OnReady);
    PJRT_SLOT(10, Client_Create);
    PJRT_SLOT(12, Client_PlatformName);
    PJRT_SLOT(14, Client_PlatformVersion);
    PJRT_SLOT(16, Client_AddressableDevices);
    PJRT_SLOT(20, Client_Compile);
    PJRT_SLOT(22, Client_BufferFromHostBuffer);
    PJRT_SLOT(23, DeviceDescription_Id);
    PJRT_SLOT(25, DeviceDescription_Attributes);
    PJRT_SLOT(26, DeviceDescription_Kind);
    PJRT_SLOT(29, Device_GetDescription);
    PJRT_SLOT(34, Device_MemoryStats);
    PJRT_SLOT(40, Executable_Destroy);
    PJRT_SLOT(49, Executable_Serialize);
    PJRT_SLOT(50, LoadedExecutable_Destroy);
    PJRT_SLOT(51, LoadedExecutable_GetExecutable);
    PJRT_SLOT(55, LoadedExecutable_Execute);
    PJRT_SLOT(56, Executable_DeserializeAndLoad);
    PJRT_SLOT(58, Buffer_Destroy);
    PJRT_SLOT(69, Buffer_CopyToDevice);
    PJRT_SLOT(70, Buffer_ToHostBuffer);
    PJRT_SLOT(72, Buffer_ReadyEvent);
    PJRT_SLOT(100, Buffer_CopyRawToHost);
    void *unused[118];
  };
} PJRT_Api;
// clang-format on

#endif
