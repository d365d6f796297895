#include <math.h>
#include <string.h>

#include "common/harness.h"
#include "ocl/ocl.h"
#include "runtime/base/testing.h"

#define OK(call) GRAFT_EXPECT(succeeded(call))

enum { LANES = 16, GROUPS = 3, COUNT = LANES * GROUPS, THREADS = 4, ROUNDS = 200, SKIPPED = 77 };

static const graft_settings settings = {.struct_size = sizeof settings};
static const graft_plugin *plugin;
static const graft_program_ops *programs;
static graft_device_info info;
static graft_target target;
static void *device, *stream, *adder;

/* Prints the text of an error. */
static bool succeeded(graft_status status) {
  harness_failed(status, GRAFT_CODE_OK, "");
  return !status;
}

static graft_status probe(const char *key, const char *value) {
  int32_t count = 0;
  return plugin->probe(NULL, &(graft_option){key, value}, 1, &count);
}

static graft_status open_device(void) {
  info = (graft_device_info){.struct_size = sizeof info};
  return plugin->open(NULL, 0, &info, &device);
}

static void start(const char *key, const char *value) {
  OK(probe(key, value));
  OK(open_device());
  target = (graft_target){.struct_size = sizeof target};
  OK(programs->describe(device, &target));
  OK(plugin->streams->create(device, false, &stream));
}

static void stop(void) {
  plugin->streams->release(device, stream);
  plugin->close(device);
}

static void *upload(const void *bytes, size_t size_bytes) {
  graft_span span = {.size_bytes = size_bytes};
  OK(plugin->memory->allocate(device, size_bytes, &span.handle));
  OK(plugin->memory->write(device, stream, &span, bytes));
  OK(plugin->streams->synchronize(device, stream));
  return span.handle;
}

/* Also frees the allocation. */
static void download(void *handle, void *bytes, size_t size_bytes) {
  const graft_span span = {.handle = handle, .size_bytes = size_bytes};
  OK(plugin->memory->read(device, stream, bytes, &span));
  OK(plugin->streams->synchronize(device, stream));
  plugin->memory->free(device, handle);
}

/* Compiles a kernel of two buffers of floats and two words, in which `i` numbers the lanes. */
static graft_status compile(const char *body, void **out_kernel) {
  const graft_dialect *d = target.dialect;
  char source[2048];
  snprintf(source, sizeof source,
           "%stypedef struct { %s w[2]; } graft_words;\n"
           "%s void graft_kernel(%s float *a, %s float *b, graft_words words) {\n"
           "  %s i = %s * %u + %s;\n  %s\n}\n",
           d->prelude, d->int64, d->kernel, d->global, d->global, d->int64, d->group_index,
           target.lanes, d->lane_index, body);
  return programs->compile(device, source, out_kernel);
}

static graft_status launch(void *kernel, void *on, void *handle, size_t handle_count,
                           uint64_t first_word, uint64_t second_word) {
  return programs->launch(&(graft_launch){
      sizeof(graft_launch), device, on, kernel, "aten::test", (void *[]){handle, handle},
      handle_count, (uint64_t[]){first_word, second_word}, 2, GROUPS, .storages = NULL});
}

/* Adds the first third of a buffer, times `factor`, to the second. The last is a guard. */
static void expect_sums(void *kernel, void *on, int factor, int rounds) {
  float values[3 * COUNT] = {0};
  for (int i = 0; i < COUNT; i++) values[i] = (float)i;
  void *handle = upload(values, sizeof values);
  for (int i = 0; i < rounds; i++) OK(launch(kernel, on, handle, 2, COUNT, (uint64_t)factor << 32));
  OK(plugin->streams->synchronize(device, on));
  download(handle, values, sizeof values);
  for (int i = 0; i < COUNT; i++) {
    GRAFT_EXPECT(values[COUNT + i] == (float)(i * factor * rounds) && values[2 * COUNT + i] == 0);
  }
}

static void *launch_many(void *factor) {
  void *own = NULL;
  OK(plugin->streams->create(device, false, &own));
  expect_sums(adder, own, (int)(intptr_t)factor, ROUNDS);
  plugin->streams->release(device, own);
  return NULL;
}

static void launches_one_kernel_from_several_threads(void) {
  pthread_t threads[THREADS];
  for (intptr_t i = 0; i < THREADS; i++) {
    GRAFT_EXPECT(!pthread_create(&threads[i], NULL, launch_many, (void *)(i + 1)));
  }
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  GRAFT_EXPECT(
      harness_failed(launch(adder, stream, NULL, 1, 0, 0), GRAFT_CODE_FAILED, "aten::test"));
}

static void speaks_its_dialect(void) {
  const graft_dialect *d = target.dialect;
  char body[512];
  snprintf(body, sizeof body,
           "%s float row[%d]; row[i %% %d] = nearbyint(i + 0.5f); %s; b[4 + i] = row[i %% %d ^ 1];"
           "if (i == 0) { a[0] = a[0] * a[0] + a[1]; %s((%s unsigned *)a + 2, 0u, 0x3f800000u); }",
           d->shared, LANES, LANES, d->barrier, LANES, d->compare_and_swap32, d->global);
  void *kernel = NULL;
  OK(compile(body, &kernel));
  float values[4 + COUNT] = {1 + 0x1p-12f, -1};
  void *handle = upload(values, sizeof values);
  OK(launch(kernel, stream, handle, 2, 0, 0));
  download(handle, values, sizeof values);
  GRAFT_EXPECT(values[0] == 0x1p-11f); /* A fused multiply-add would keep another 2^-24. */
  GRAFT_EXPECT(values[2] == 1);
  for (int i = 0; i < COUNT; i++) GRAFT_EXPECT(values[4 + i] == rintf((float)(i ^ 1) + 0.5f));
  programs->release(device, kernel);
}

static void gives_the_log_of_a_compile_error(void) {
  void *kernel = NULL;
  GRAFT_EXPECT(harness_failed(compile("a[i] = nonsense;", &kernel), GRAFT_CODE_FAILED, "nonsense"));
}

typedef struct saved {
  unsigned char *bytes;
  size_t size_bytes;
} saved;

static void keep(void *file, const void *bytes, size_t size_bytes) {
  saved *copy = file;
  *copy = (saved){malloc(size_bytes), size_bytes};
  GRAFT_EXPECT(copy->bytes);
  memcpy(copy->bytes, bytes, size_bytes);
}

static void loads_what_it_saved(void) {
  saved file = {0};
  void *kernel = NULL;
  OK(programs->save(device, adder, keep, &file));
  OK(programs->load(device, file.bytes, file.size_bytes, &kernel));
  expect_sums(kernel, stream, 5, 1);
  programs->release(device, kernel);
  free(file.bytes);
}

/* No kernel fails on demand, so the driver's answer is replaced. */
static cl_int say_failed(cl_event event, cl_event_info name, size_t size, void *value,
                         size_t *out) {
  *(cl_int *)value = CL_OUT_OF_RESOURCES;
  return CL_SUCCESS;
}

static void reports_a_failed_command_once(void) {
  void *handle = upload((float[COUNT]){0}, sizeof(float[COUNT]));
  OK(launch(adder, stream, handle, 2, 0, 0));
  const struct ocl_api real = cl;
  cl.GetEventInfo = say_failed;
  OK(plugin->streams->synchronize(device, stream));
  graft_status status = services_take_failed_work();
  GRAFT_EXPECT(harness_failed(status, GRAFT_CODE_FAILED, "aten::test failed with OpenCL error -5"));
  OK(plugin->streams->synchronize(device, stream));
  OK(services_take_failed_work());
  cl = real;
  plugin->memory->free(device, handle);
}

static cl_int say_lost(cl_event event, cl_event_info name, size_t size, void *value, size_t *out) {
  *(cl_int *)value = CL_DEVICE_NOT_AVAILABLE;
  return CL_SUCCESS;
}

static void tells_each_wait_of_a_command_that_lost_the_device(void) {
  void *handle = upload((float[COUNT]){0}, sizeof(float[COUNT]));
  OK(launch(adder, stream, handle, 2, 0, 0));
  const struct ocl_api real = cl;
  cl.GetEventInfo = say_lost;
  for (int wait = 0; wait < 2; wait++) {
    graft_status status = plugin->streams->synchronize(device, stream);
    GRAFT_EXPECT(harness_failed(status, GRAFT_CODE_DEVICE_LOST, "OpenCL error -2"));
    cl = real;
  }
  GRAFT_EXPECT(harness_failed(services_take_failed_work(), GRAFT_CODE_DEVICE_LOST, "aten::test"));
  plugin->memory->free(device, handle);
}

static cl_int say_full(cl_command_queue queue) { return CL_OUT_OF_RESOURCES; }

static void runs_out_of_memory_when_allocating(void) {
  void *handle = NULL;
  uint64_t free_bytes = 0, total_bytes = 0;
  const struct ocl_api real = cl;
  cl.Finish = say_full;
  graft_status status = plugin->memory->allocate(device, 64, &handle);
  cl = real;
  GRAFT_EXPECT(harness_failed(status, GRAFT_CODE_OUT_OF_MEMORY, "allocating"));
  status = plugin->memory->allocate(device, info.max_allocation_bytes * 1024, &handle);
  GRAFT_EXPECT(harness_failed(status, GRAFT_CODE_OUT_OF_MEMORY, "allocating"));
  OK(plugin->memory->query(device, &free_bytes, &total_bytes));
  GRAFT_EXPECT(free_bytes == total_bytes);
}

enum { MARGIN = 64 };

typedef struct matrix {
  graft_tensor tensor;
  float *values; /* With MARGIN elements on either side. */
  size_t count;
} matrix;

/* Of small whole numbers, so that sums are exact in any order, or of NaN if `seed` is 0. */
static matrix make_matrix(const int64_t *sizes, const int64_t *strides, uint32_t seed) {
  matrix x = {harness_tensor(GRAFT_DTYPE_FLOAT32, 4, 3, sizes, strides), NULL, 2 * MARGIN + 1};
  for (int dim = 0; dim < 3; dim++) x.count += (size_t)((sizes[dim] - 1) * strides[dim]);
  x.values = malloc(x.count * sizeof(float));
  GRAFT_EXPECT(x.values);
  for (size_t i = 0; i < x.count; i++) x.values[i] = seed ? (float)(rand_r(&seed) % 9 - 4) : NAN;
  x.tensor.handle = upload(x.values, x.count * sizeof(float));
  x.tensor.offset_bytes = MARGIN * sizeof(float);
  return x;
}

static float at(const matrix *x, int64_t b, int64_t i, int64_t j) {
  const int64_t *strides = x->tensor.strides;
  return x->values[MARGIN + b * strides[0] + i * strides[1] + j * strides[2]];
}

static void expect_product(int64_t count, int64_t m, int64_t n, int64_t k,
                           const int64_t *left_strides, const int64_t *right_strides) {
  matrix left = make_matrix(DIMS(count, m, k), left_strides, 1);
  matrix right = make_matrix(DIMS(count, k, n), right_strides, 2);
  matrix out = make_matrix(DIMS(count, m, n), DIMS(m * n, n, 1), 0);
  OK(programs->matmul(&(graft_matmul){sizeof(graft_matmul), device, stream, &out.tensor,
                                      &left.tensor, &right.tensor, &settings, .scratch = NULL}));
  download(out.tensor.handle, out.values, out.count * sizeof(float));
  for (size_t i = 0; i < out.count; i++) {
    GRAFT_EXPECT(!isnan(out.values[i]) == (i >= MARGIN && i < out.count - MARGIN));
  }
  for (int64_t e = 0; e < count * m * n; e += m < 100 ? 1 : 997) {
    const int64_t b = e / (m * n), i = e / n % m, j = e % n;
    float sum = 0;
    for (int64_t x = 0; x < k; x++) sum += at(&left, b, i, x) * at(&right, b, x, j);
    GRAFT_EXPECT(at(&out, b, i, j) == sum);
  }
  plugin->memory->free(device, left.tensor.handle);
  plugin->memory->free(device, right.tensor.handle);
  free(left.values);
  free(right.values);
  free(out.values);
}

static void multiplies_matrices(void) {
  expect_product(1, 3, 5, 7, DIMS(0, 9, 1), DIMS(0, 1, 8));
  expect_product(1, 4, 1, 6, DIMS(0, 6, 1), DIMS(0, 1, 6));
  expect_product(3, 3, 5, 7, DIMS(40, 1, 4), DIMS(0, 5, 1));
  expect_product(2, 1, 5, 7, DIMS(7, 1, 1), DIMS(35, 5, 1));
  /* For the indirect kernel. With no padding needed, a strided batch would ignore the offsets. */
  expect_product(2, 1024, 1024, 768, DIMS(768 * 1024, 1, 1024), DIMS(0, 1024, 1));
}

static cl_int refuse_launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                            const size_t *offset, const size_t *global, const size_t *local,
                            cl_uint wait_count, const cl_event *waits, cl_event *event) {
  return CL_INVALID_OPERATION;
}

/* No buffer here is that large, so the launch is stopped, and its name tells whose it was. */
static void keeps_products_past_32_bits_from_clblast(void) {
  const graft_tensor far =
      harness_tensor(GRAFT_DTYPE_FLOAT32, 4, 3, DIMS(2, 1, 1), DIMS(INT32_MAX, 1, 1));
  const struct ocl_api real = cl;
  cl.EnqueueNDRangeKernel = refuse_launch;
  const graft_matmul product = {.struct_size = sizeof product,
                                .settings = &settings,
                                .device = device,
                                .stream = stream,
                                .out = &far,
                                .left = &far,
                                .right = &far};
  GRAFT_EXPECT(harness_failed(programs->matmul(&product), GRAFT_CODE_FAILED, "a matrix product"));
  cl = real;
}

static void refuses_bad_options(void) {
  const graft_option bad[] = {{"lanes", "0"},      {"lanes", "48"},  {"lanes", "2048"},
                              {"lanes", "-8"},     {"lanes", "8x"},  {"type", "fpga"},
                              {"float64", "nope"}, {"clblast", "2"}, {"colour", "red"}};
  for (size_t i = 0; i < COUNT_OF(bad); i++) {
    GRAFT_EXPECT(harness_failed(probe(bad[i].key, bad[i].value), GRAFT_CODE_INVALID, bad[i].key));
  }
  GRAFT_EXPECT(harness_failed(probe("name", "no such"), GRAFT_CODE_FAILED, "does not match"));
}

static void follows_options(void) {
  start("lanes", "8");
  GRAFT_EXPECT(target.lanes == 8);
  char name[256];
  snprintf(name, sizeof name, "%s", info.description);
  stop();

  start("name", name + 1);
  GRAFT_EXPECT(!strcmp(info.description, name));
  stop();

  start("Float64", "No");
  void *kernel = NULL;
  GRAFT_EXPECT(info.missing_dtypes ==
               (GRAFT_DTYPE_BIT(GRAFT_DTYPE_FLOAT64) | GRAFT_DTYPE_BIT(GRAFT_DTYPE_COMPLEX128)));
  GRAFT_EXPECT(harness_failed(compile("double x;", &kernel), GRAFT_CODE_FAILED, "no_float64"));
  stop();

  OK(probe("type", "Any"));
  GRAFT_EXPECT(harness_failed(probe("TYPE", "Accelerator"), GRAFT_CODE_FAILED, "does not match"));

  start("clblast", "off");
  GRAFT_EXPECT(!target.matmul_dtypes);
  stop();
}

/* An argument leaves out what Oclgrind cannot run: threads, and CLBlast in any useful time. */
int main(int argc, char **argv) {
  setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 1); /* Or else kernels are not saved. */
  plugin = harness_load();
  programs = plugin->programs;
  if (harness_failed(probe("lanes", "16"), GRAFT_CODE_FAILED, "ocl: no OpenCL")) return SKIPPED;
  GRAFT_RUN(refuses_bad_options);
  GRAFT_RUN(follows_options);

  start("lanes", "16");
  GRAFT_EXPECT(target.lanes == LANES);
  OK(compile("b[words.w[0] + i] += a[i] * (words.w[1] >> 32);", &adder));
  if (argc == 1) GRAFT_RUN(launches_one_kernel_from_several_threads);
  GRAFT_RUN(speaks_its_dialect);
  GRAFT_RUN(gives_the_log_of_a_compile_error);
  GRAFT_RUN(loads_what_it_saved);
  GRAFT_RUN(reports_a_failed_command_once);
  GRAFT_RUN(runs_out_of_memory_when_allocating);
  GRAFT_RUN(keeps_products_past_32_bits_from_clblast);
  GRAFT_RUN(tells_each_wait_of_a_command_that_lost_the_device);
  programs->release(device, adder);
  stop();

  start("clblast", "on");
  GRAFT_EXPECT(target.matmul_dtypes || !getenv("CI"));
  if (target.matmul_dtypes && argc == 1) GRAFT_RUN(multiplies_matrices);
  stop();
  GRAFT_EXPECT(!services_misuse());
  return 0;
}
