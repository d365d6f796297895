/* What the tests share: a backend with a stand-in for PyTorch, and short ways to use it. */
#ifndef GRAFT_TESTS_FIXTURE_H
#define GRAFT_TESTS_FIXTURE_H

#include <stdatomic.h>

#include "compiler/programs.h"
#include "runtime/backend/backend.h"
#include "runtime/base/heap.h"
#include "runtime/base/testing.h"
#include "runtime/copy/copy.h"
#include "runtime/device/device.h"
#include "runtime/device/event.h"
#include "runtime/device/stream.h"
#include "runtime/device/timeline.h"
#include "runtime/dispatch/kernel.h"
#include "runtime/memory/allocator.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/race_uses.h"
#include "tests/runtime/support/element.h"
#include "tests/runtime/support/mock.h"
#include "tests/runtime/support/mock_kernels.h"

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)

/* Both consume the status. */
#define EXPECT_OK(call) EXPECT_STATUS(call, GRAFT_CODE_OK, "")
#define EXPECT_STATUS(call, code, text) fixture_expect(call, code, text, __FILE__, __LINE__)
#define EXPECT_DECLINED(call) EXPECT_STATUS(call, GRAFT_CODE_DECLINED, "")
void fixture_expect(graft_status status, graft_code code, const char *text, const char *file,
                    int line);

typedef struct fixture_state {
  graft_backend *backend;
  graft_device *devices[2];
  graft_stream *streams[2]; /* The default stream of each device. */
  graft_arena arena;

  /* Replaces the shape function, which otherwise gives one result: the broadcast of the tensor
   * inputs, with the dtype of the first, and with its strides too if it is dense and of those
   * sizes. */
  graft_status (*infer)(graft_invocation *invocation, graft_value *results);

  /* The schema that PyTorch is said to have for the op of that name. Default: the row's own. */
  const char *live_schema;

  atomic_int conversions, inferences, warnings;
} fixture_state;

extern fixture_state fixture;
extern const graft_frontend fixture_frontend;

/* Opens two devices of the mock, or of any plugin. */
void fixture_start(mock_config config);
void fixture_start_plugin(graft_plugin_entry_function entry, const char *options);

/* Releases the backend, and expects the mock to have got everything back. */
void fixture_stop(void);

graft_stream *fixture_stream(int device, int64_t id);
graft_buffer *fixture_allocate(graft_stream *stream, uint64_t size_bytes);
int64_t fixture_gauge(int device, graft_gauge gauge);
uint64_t fixture_route_count(const char *op, graft_route route);
void fixture_set_policy(const char *name);

/* A buffer whose contents are still queued. */
graft_buffer *fixture_upload(graft_stream *stream, const void *bytes, uint64_t size_bytes);
void fixture_download(graft_stream *stream, graft_buffer *buffer, void *bytes);

/* One dimension of floats, in a buffer of its own on the first stream. */
#define FIXTURE_FLOATS(...) \
  fixture_floats((const float[]){__VA_ARGS__}, GRAFT_COUNT_OF(((const float[]){__VA_ARGS__})))
graft_view fixture_floats(const float *values, size_t count);

/* Whether a device view holds these values, in row-major order. */
#define FIXTURE_HOLDS(view, ...)                     \
  fixture_holds(view, (const double[]){__VA_ARGS__}, \
                GRAFT_COUNT_OF(((const double[]){__VA_ARGS__})))
bool fixture_holds(const graft_view *view, const double *values, size_t count);

#define ARGS(...) ((const graft_value[]){__VA_ARGS__})
#define TENSOR(view) ((graft_value){.kind = GRAFT_KIND_TENSOR, .tensor = &(view).tensor})
#define INT(value) ((graft_value){.kind = GRAFT_KIND_INT, .integer = (value)})
#define FLOAT(value) ((graft_value){.kind = GRAFT_KIND_FLOAT, .real = (value)})
#define NONE ((graft_value){.kind = GRAFT_KIND_NONE})

/* Runs an op on the first stream. The results last until fixture_stop. */
graft_status fixture_run(const char *schema, uint32_t traits, const graft_value *args,
                         graft_value *results);

/* A Python number, INT or FLOAT, as a tensor argument. It points into `number`. */
graft_view fixture_number(graft_value *number);

/* Each thread has a sequence of its own. */
void fixture_seed(uint64_t seed);
uint64_t fixture_below(uint64_t bound);
bool fixture_one_in(uint64_t count);

/* Strides in any order, perhaps with gaps, under which no two elements meet except along a stride
 * of 0. */
void fixture_random_strides(int32_t rank, const int64_t *sizes, bool may_repeat,
                            int64_t *out_strides);

#endif
