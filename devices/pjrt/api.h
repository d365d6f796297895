/* Calls into a PJRT library, which may be older or newer than c_api.h. */
#ifndef GRAFT_DEVICES_PJRT_API_H
#define GRAFT_DEVICES_PJRT_API_H

#include <graft/program.h>

#include "pjrt/c_api.h"

#define PJRT_TRY(call)                     \
  do {                                     \
    graft_status tried_status = (call);    \
    if (tried_status) return tried_status; \
  } while (0)

#define PJRT_FAIL(code, ...) pjrt_host->fail(GRAFT_CODE_##code, __VA_ARGS__)
#define PJRT_NO_MEMORY PJRT_FAIL(FAILED, "out of host memory")

extern const graft_host *pjrt_host;

/* A copy of the library's table. What that lacks is NULL. */
extern PJRT_Api pjrt_api;

/* Loads and initialises the library. Fails if it lacks a function that we call unconditionally. */
graft_status pjrt_api_load(const char *path);

/* Turns a PJRT error into a status with the same message, and destroys it. NULL stays NULL. */
graft_status pjrt_api_status(PJRT_Error *error, const char *action);

/* Counts this thread's errors that may pass, such as a lack of memory. They say nothing of what the
 * library can do. */
extern _Thread_local unsigned pjrt_api_passing_errors;

/* A library rejects a struct that is shorter than its own, so a newer library gets zeros
 * appended. */
enum { PJRT_SPARE_BYTES = 256 };
extern size_t pjrt_api_added_bytes;

/* A pointer to a struct of the API, which lasts as long as the enclosing block. */
#define PJRT_NEW(type, ...)                                                                 \
  (&(struct {                                                                               \
      PJRT_##type fields;                                                                   \
      char spare[PJRT_SPARE_BYTES];                                                         \
    }){{.struct_size = PJRT_##type##_STRUCT_SIZE + pjrt_api_added_bytes, __VA_ARGS__}, {0}} \
        .fields)

/* Some libraries reject a longer struct too. This truncates one before a field that the library
 * lacks. */
#define PJRT_FIT(pointer, field, first_minor)                  \
  if (pjrt_api.pjrt_api_version.minor_version < (first_minor)) \
  (pointer)->struct_size = (size_t)((char *)&(pointer)->field - (char *)(pointer))

#define PJRT_ARGS(function, name, ...) \
  PJRT_##function##_Args *name = PJRT_NEW(function##_Args, __VA_ARGS__)
#define PJRT_CALL(function, args) pjrt_api_status(pjrt_api.PJRT_##function(args), "PJRT_" #function)

/* For a call with no results. */
#define PJRT_DO(function, ...) PJRT_CALL(function, PJRT_NEW(function##_Args, __VA_ARGS__))
#define PJRT_DESTROY(type, ...) pjrt_host->discard(PJRT_DO(type##_Destroy, __VA_ARGS__))

#endif
