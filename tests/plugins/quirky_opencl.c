/* Stands before the OpenCL loader, and gives its devices those traits of real drivers that $QUIRKS
 * names. Link it with -lOpenCL, and load it with RTLD_GLOBAL. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <regex.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum { SMALL_BUFFER_BYTES = 1 << 20, SMALL_GROUP = 8, SMALL_LOCAL_BYTES = 64, MANY_UNITS = 132 };

static bool has(const char *quirk) {
  const char *quirks = getenv("QUIRKS");
  return quirks && strstr(quirks, quirk);
}

static cl_int answer(const void *bytes, size_t size_bytes, size_t room, void *value, size_t *out) {
  if (value && room < size_bytes) return CL_INVALID_VALUE;
  if (value) memcpy(value, bytes, size_bytes);
  if (out) *out = size_bytes;
  return CL_SUCCESS;
}

#define ANSWER(type, number) answer(&(type){number}, sizeof(type), room, value, out)
#define ANSWER_TEXT(text) answer(text, sizeof text, room, value, out)

cl_int clGetDeviceInfo(cl_device_id id, cl_device_info name, size_t room, void *value,
                       size_t *out) {
  char title[256] = "";
  REAL(clGetDeviceInfo)(id, CL_DEVICE_NAME, sizeof title, title, NULL);
  const bool is_embedded = has("embedded") && (!has("basic only") || strstr(title, "basic"));
  if (name == CL_DEVICE_PROFILE && is_embedded) return ANSWER_TEXT("EMBEDDED_PROFILE");
  if (name == CL_DEVICE_EXTENSIONS && has("int64")) return ANSWER_TEXT("cles_khr_int64");
  if (name == CL_DEVICE_TYPE && has("gpu")) return ANSWER(cl_device_type, CL_DEVICE_TYPE_GPU);
  if (name == CL_DEVICE_MAX_COMPUTE_UNITS && has("many units")) return ANSWER(cl_uint, MANY_UNITS);
  if (name == CL_DEVICE_MAX_MEM_ALLOC_SIZE && has("small buffers"))
    return ANSWER(cl_ulong, SMALL_BUFFER_BYTES);
  if (name == CL_DEVICE_LOCAL_MEM_SIZE && has("small local memory"))
    return ANSWER(cl_ulong, SMALL_LOCAL_BYTES);
  const cl_int error = REAL(clGetDeviceInfo)(id, name, room, value, out);
  if (name == CL_DEVICE_SINGLE_FP_CONFIG && value) {
    cl_device_fp_config *config = value;
    if (has("inexact")) *config &= ~CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    if (has("no nan")) *config &= ~CL_FP_INF_NAN;
    if (has("rounds to zero")) *config &= ~CL_FP_ROUND_TO_NEAREST;
  }
  return error;
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size_bytes, void *host,
                      cl_int *error) {
  if (size_bytes <= SMALL_BUFFER_BYTES || !(has("small buffers") || has("full")))
    return REAL(clCreateBuffer)(context, flags, size_bytes, host, error);
  if (error) *error = has("full") ? CL_MEM_OBJECT_ALLOCATION_FAILURE : CL_INVALID_BUFFER_SIZE;
  return NULL;
}

/* CLBlast's tuning for Adreno and Mali-G615. */
cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id id,
                                      cl_command_queue_properties properties, cl_int *error) {
  if (has("indirect from 64")) {
    int (*override)(cl_device_id, const char *, int, size_t, const char **, const size_t *) =
        dlsym(dlopen("libclblast.so.1", RTLD_LAZY), "CLBlastOverrideParameters");
    const char *parameter = "XGEMM_MIN_INDIRECT_SIZE";
    if (override(id, "GemmRoutine", 32, 1, &parameter, &(size_t){64})) abort();
  }
  return REAL(clCreateCommandQueue)(context, id, properties, error);
}

/* ------------------------------------------------------------------------ Work-groups */

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id id, cl_kernel_work_group_info name,
                                size_t room, void *value, size_t *out) {
  if (name == CL_KERNEL_WORK_GROUP_SIZE && has("small groups")) return ANSWER(size_t, SMALL_GROUP);
  return REAL(clGetKernelWorkGroupInfo)(kernel, id, name, room, value, out);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t *offset, const size_t *global, const size_t *local,
                              cl_uint wait_count, const cl_event *waits, cl_event *event) {
  size_t group = 1;
  cl_ulong local_bytes = 0;
  for (cl_uint dim = 0; local && dim < rank; dim++) group *= local[dim];
  if (has("small groups") && group > SMALL_GROUP) return CL_INVALID_WORK_GROUP_SIZE;
  if (has("small local memory")) {
    clGetKernelWorkGroupInfo(kernel, NULL, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local_bytes,
                             &local_bytes, NULL);
  }
  if (local_bytes > SMALL_LOCAL_BYTES) return CL_OUT_OF_RESOURCES;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, global, local, wait_count, waits,
                                      event);
}

/* ------------------------------------------------------------------------ The compiler */

/* Moves a float by up to 2 units in the last place, on top of the half that rounding lost. A result
 * with few digits, such as a whole number, always falls. */
static const char inexact_prelude[] =
    "float skew(float x) {\n"
    "  return isnormal(x) && fabs(x) < 1e38f ? as_float(as_int(x) + (as_int(x) & 255) % 5 - 2) : "
    "x;\n"
    "}\n"
    "#define SKEW(x) __builtin_choose_expr(__builtin_types_compatible_p(__typeof__(x), float), "
    "skew(x), x)\n"
    "float skewed_sqrt(float x) { return skew(sqrt(x)); }\n"
    "#undef sqrt\n"
    "#define sqrt skewed_sqrt\n";

/* PoCL takes lanes and groups in rising order, which no GPU promises. Not for CLBlast's kernels. */
static const char backwards_prelude[] =
    "#define get_local_id(dim) (get_local_size(dim) - 1 - get_local_id(dim))\n"
    "#define get_group_id(dim) (get_num_groups(dim) - 1 - get_group_id(dim))\n";

/* Writes the source with each match of the pattern replaced, by a format that takes its 2 parts. */
static void rewrite(FILE *out, const char *source, const char *pattern, const char *format) {
  regex_t compiled;
  regmatch_t at[3];
  regcomp(&compiled, pattern, REG_EXTENDED);
  for (; !regexec(&compiled, source, 3, at, 0); source += at[0].rm_eo) {
    fwrite(source, 1, at[0].rm_so, out);
    fprintf(out, format, at[1].rm_eo - at[1].rm_so, source + at[1].rm_so, at[2].rm_eo - at[2].rm_so,
            source + at[2].rm_so);
  }
  fputs(source, out);
  regfree(&compiled);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **sources,
                                     const size_t *lengths, cl_int *error) {
  if (!has("inexact") && !has("short loops") && !has("backwards"))
    return REAL(clCreateProgramWithSource)(context, count, sources, lengths, error);
  char *source;
  size_t length;
  FILE *out = open_memstream(&source, &length);
  if (has("inexact")) {
    fputs(inexact_prelude, out);
    rewrite(out, *sources, "([(=] ?)([a-z0-9]+ / [a-z0-9]+)", "%.*sSKEW(%.*s)");
  } else if (has("backwards")) {
    fprintf(out, "%s%s", backwards_prelude, *sources);
  } else {
    rewrite(out, *sources, "(for \\([^;]*;)([^;]+);",
            "for (int turns = 0; !turns; turns = -1) %.*s (%.*s) && turns++ < 65535;");
  }
  fclose(out);
  cl_program program =
      REAL(clCreateProgramWithSource)(context, 1, (const char **)&source, &length, error);
  free(source);
  return program;
}
