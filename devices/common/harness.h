/* For tests: calls the plugin that it is linked with, under the host of graft-contract. */
#ifndef GRAFT_DEVICES_HARNESS_H
#define GRAFT_DEVICES_HARNESS_H

#include "contract/fixture/services.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Lists that last until the end of the enclosing block. */
#define DIMS(...) ((const int64_t[]){__VA_ARGS__})
#define ARGS(...) ((const graft_value[]){__VA_ARGS__})

#define TENSOR(x) ((graft_value){.kind = GRAFT_KIND_TENSOR, .tensor = &(x)})
#define BOOL(x) ((graft_value){.kind = GRAFT_KIND_BOOL, .boolean = (x)})
#define INT(x) ((graft_value){.kind = GRAFT_KIND_INT, .integer = (x)})
#define FLOAT(x) ((graft_value){.kind = GRAFT_KIND_FLOAT, .real = (x)})
#define COMPLEX(x, y) ((graft_value){.kind = GRAFT_KIND_COMPLEX, .parts = {(x), (y)}})

const graft_plugin *harness_load(void);

/* Whether `status` is an error with this code and `text` in its message. Frees it. */
bool harness_failed(graft_status status, graft_code code, const char *text);

/* A tensor with no memory yet. It borrows `sizes` and `strides`. */
graft_tensor harness_tensor(graft_dtype dtype, uint32_t element_size_bytes, int32_t rank,
                            const int64_t *sizes, const int64_t *strides);

/* Calls the first row of the op `name` whose set has `dtype`. `out` is the result, if the op has
 * one. A kernel that sizes its result must ask for the sizes of `out`, or is declined if NULL. */
graft_status harness_call(void *device, void *stream, const char *name, graft_dtype dtype,
                          const graft_value *args, const graft_tensor *out);

#endif
