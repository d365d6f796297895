/* Step 4: kernels from the system's C compiler, run on PyTorch's threads. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "common/cc.h"
#include "host/host.h"

graft_program_use host_program_use;

static graft_program_use use(void *context) { return host_program_use; }

/* A kernel's arrays take up to graft_target.private_bytes of the stack, and its frame a little. */
enum { STACK_BYTES = 320 << 10 };

typedef struct run {
  const graft_launch *request;
  atomic_int error; /* Of a thread that could not be started. */
} run;

typedef struct part {
  const graft_launch *request;
  uint64_t first, end;
} part;

static void *run_part(void *given) {
  const part *own = given;
  const graft_launch *request = own->request;
  cc_function_of(request->kernel)(request->handles, request->words, (long long)own->first,
                                  (long long)own->end);
  return NULL;
}

/* False too on a stack that is not the thread's own, as a coroutine's is. */
static bool has_room_on_stack(void) {
  static _Thread_local void *lowest;
  static _Thread_local size_t size_bytes;
  pthread_attr_t attributes;
  if (!lowest && !pthread_getattr_np(pthread_self(), &attributes)) {
    pthread_attr_getstack(&attributes, &lowest, &size_bytes);
    pthread_attr_destroy(&attributes);
  }
  const uintptr_t free_bytes = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest;
  return free_bytes >= STACK_BYTES && free_bytes <= size_bytes;
}

static int run_on_a_larger_stack(part *own) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, (size_t)4 * STACK_BYTES); /* Thread-locals take of it. */
  pthread_t thread;
  const int error = pthread_create(&thread, &attributes, run_part, own);
  pthread_attr_destroy(&attributes);
  return error ? error : pthread_join(thread, NULL);
}

static void run_groups(void *context, uint64_t first, uint64_t end) {
  run *whole = context;
  part own = {.request = whole->request, .first = first, .end = end};
  if (has_room_on_stack()) {
    run_part(&own);
    return;
  }
  const int error = run_on_a_larger_stack(&own);
  if (error) whole->error = error;
}

static graft_status launch(const graft_launch *request) {
  run whole = {.request = request};
  host_services->parallel_for(request->group_count, run_groups, &whole);
  if (!whole.error) return NULL;
  return host_services->fail(GRAFT_CODE_FAILED,
                             "host: this thread's stack is too small for a kernel, and no other "
                             "thread could be started: %s",
                             strerror(whole.error));
}

const graft_program_ops host_programs = {
    .struct_size = sizeof host_programs,
    .version = GRAFT_PROGRAM_VERSION,
    .describe = cc_describe,
    .compile = cc_compile,
    .release = cc_release,
    .launch = launch,
    .save = cc_save,
    .load = cc_load,
    .use = use,
};
