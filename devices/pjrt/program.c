/* Step 4. A kernel is a loaded executable. */
#include <stdlib.h>
#include <string.h>

#include "pjrt/ops/ops.h"
#include "pjrt/pjrt.h"

enum { FEW_BUFFERS = 32 };

typedef struct pjrt_kernel {
  PJRT_LoadedExecutable *executable;
  bool was_loaded; /* From bytes. */

  /* The last launch's words, cached since the next launch is likely to have the same. */
  PJRT_Buffer *word_buffer;
  uint64_t *words;
} pjrt_kernel;

static graft_status describe(void *device, graft_target *target) {
  target->identity = ((pjrt_device *)device)->identity;
  /* Each loaded executable uses memory mappings, and a process may only have so many. Releasing one
   * is safe while its work is queued, since the library keeps what that work needs. */
  target->max_kernels = pjrt.max_executables;
  target->matmul_dtypes =
      GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT32) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64);
  target->primitives = pjrt_ops_list();
  return NULL;
}

/* ------------------------------------------------------------------ Keeping kernels */

/* Consumes the executable. */
static graft_status adopt(PJRT_LoadedExecutable *executable, bool was_loaded, void **out_kernel) {
  pjrt_kernel *kernel = *out_kernel = calloc(1, sizeof *kernel);
  if (!kernel) {
    pjrt_executable_release(executable);
    return PJRT_NO_MEMORY;
  }
  kernel->executable = executable;
  kernel->was_loaded = was_loaded;
  return NULL;
}

static graft_status compile(void *device, const char *source, void **out_kernel) {
  PJRT_LoadedExecutable *executable;
  PJRT_TRY(pjrt_executable_offer(device, source, &executable));
  return adopt(executable, false, out_kernel);
}

static graft_status load(void *device, const void *bytes, size_t size_bytes, void **out_kernel) {
  PJRT_LoadedExecutable *executable;
  PJRT_TRY(pjrt_executable_load((pjrt_bytes){(char *)bytes, size_bytes}, &executable));
  return adopt(executable, true, out_kernel);
}

static graft_status save(void *device, void *compiled,
                         void (*write)(void *file, const void *bytes, size_t size_bytes),
                         void *file) {
  const pjrt_kernel *kernel = compiled;
  if (kernel->was_loaded) return GRAFT_DECLINED; /* XLA would save it without its machine code. */
  pjrt_bytes code;
  PJRT_TRY(pjrt_executable_save(kernel->executable, &code));
  write(file, code.bytes, code.size_bytes);
  free(code.bytes);
  return NULL;
}

static void release(void *device, void *compiled) {
  pjrt_kernel *kernel = compiled;
  pjrt_executable_release(kernel->executable);
  pjrt_buffer_release(kernel->word_buffer);
  free(kernel->words);
  free(kernel);
}

/* ------------------------------------------------------------------ Launching */

static graft_status upload_words(pjrt_device *device, pjrt_kernel *kernel,
                                 const graft_launch *run) {
  const size_t size_bytes = run->word_count * sizeof *run->words;
  if (kernel->word_buffer && !memcmp(kernel->words, run->words, size_bytes)) return NULL;
  if (!kernel->words) kernel->words = malloc(size_bytes);
  if (!kernel->words) return PJRT_NO_MEMORY;
  PJRT_Buffer *buffer;
  PJRT_TRY(pjrt_buffer_upload(device, run->words, size_bytes, &pjrt_i32, &buffer));
  pjrt_buffer_release(kernel->word_buffer);
  kernel->word_buffer = buffer;
  memcpy(kernel->words, run->words, size_bytes);
  return NULL;
}

/* The device's lock is held. `inputs` has room for the arguments, and then for the results. */
static graft_status execute(pjrt_device *device, const graft_launch *run, PJRT_Buffer **inputs) {
  pjrt_kernel *kernel = run->kernel;
  const graft_span *end = run->storages + run->storage_count;
  size_t count = 0;
  for (const graft_span *span = run->storages; span < end; span++) {
    if (!pjrt_is_argument(span)) continue;
    PJRT_TRY(pjrt_storage_retype(device, span->handle, pjrt_type_stored(span->dtype)));
    inputs[count++] = ((pjrt_storage *)span->handle)->buffer;
  }
  if (run->word_count) {
    PJRT_TRY(upload_words(device, kernel, run));
    inputs[count++] = kernel->word_buffer;
  }
  PJRT_Buffer **output = inputs + count;
  PJRT_TRY(pjrt_executable_run(device, kernel->executable, inputs, count, output, run->name));
  for (const graft_span *span = run->storages; span < end; span++)
    if (span->access & GRAFT_ACCESS_WRITE)
      pjrt_storage_replace(span->handle, *output++, pjrt_type_stored(span->dtype));
  return NULL;
}

static graft_status launch(const graft_launch *run) {
  pjrt_device *device = run->device;
  const size_t most = 2 * run->storage_count + 1;
  PJRT_Buffer *few[FEW_BUFFERS] = {0};
  PJRT_Buffer **buffers = most <= FEW_BUFFERS ? few : calloc(most, sizeof(PJRT_Buffer *));
  if (!buffers) return PJRT_NO_MEMORY;
  pthread_mutex_lock(&device->lock);
  graft_status status = execute(device, run, buffers);
  pthread_mutex_unlock(&device->lock);
  if (buffers != few) free(buffers);
  return status;
}

const graft_program_ops pjrt_program_ops = {
    .struct_size = sizeof pjrt_program_ops,
    .version = GRAFT_PROGRAM_VERSION,
    .describe = describe,
    .compile = compile,
    .release = release,
    .launch = launch,
    .save = save,
    .load = load,
    .translate = pjrt_translate_channels_last,
};
