/* Finds the devices. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ocl/ocl.h"

enum { MOST = 127, PATIENCE_SECONDS = 30 };

typedef struct census {
  bool is_complete;
  int32_t count;
  cl_device_id ids[MOST];
  char others[1024]; /* The devices that were left out, and why. */
} census;

static bool has_drivers;

static void consider(census *found, cl_device_id id, bool wants_gpu) {
  cl_bool is_available = CL_FALSE, has_compiler = CL_FALSE;
  char name[256] = "", version[256] = "";
  OCL_INFO(id, AVAILABLE, is_available);
  OCL_INFO(id, COMPILER_AVAILABLE, has_compiler);
  OCL_INFO(id, NAME, name);
  OCL_INFO(id, VERSION, version);
  const char *type = ocl_api_type(id);
  if (wants_gpu != !strcmp(type, "gpu") || found->count == MOST) return;
  const bool is_usable = is_available && has_compiler && strverscmp(version, "OpenCL 1.2") >= 0;
  if (is_usable && strstr(type, ocl_settings.type) && strcasestr(name, ocl_settings.name)) {
    found->ids[found->count++] = id;
    return;
  }
  const size_t used = strlen(found->others);
  snprintf(found->others + used, sizeof found->others - used, "; the %s '%s' %s", type, name,
           is_usable ? "does not match the options" : "is offline or cannot compile OpenCL 1.2");
}

static census take(void) {
  census found = {.is_complete = true};
  cl_platform_id platforms[MOST];
  cl_device_id ids[MOST];
  cl_uint platform_count = 0, count = 0;
  if (cl.GetPlatformIDs(MOST, platforms, &platform_count)) return found;
  for (int pass = 0; pass < 2; pass++) {
    for (cl_uint p = 0; p < platform_count && p < MOST; p++) {
      if (cl.GetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MOST, ids, &count)) continue;
      for (cl_uint i = 0; i < count && i < MOST; i++) consider(&found, ids[i], pass == 0);
    }
  }
  return found;
}

/* Drivers start threads when asked for devices, after which the process is unsafe to fork. */
static census take_in_child(void) {
  census *page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0);
  if (page == MAP_FAILED) return (census){0};
  const pid_t child = fork();
  if (child == 0) {
    signal(SIGALRM, SIG_DFL);
    alarm(PATIENCE_SECONDS);
    *page = take();
    _exit(0);
  }
  if (child > 0) TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
  const census found = *page;
  munmap(page, sizeof *page);
  return found;
}

graft_status ocl_census_count(int32_t *out_count) {
  const census found = has_drivers ? take() : take_in_child();
  *out_count = found.count;
  if (!found.is_complete) return OCL_FAIL(FAILED, "a driver crashed or hung, or fork failed");
  const char *advice = "; install your GPU's driver, or PoCL (on Debian, pocl-opencl-icd)";
  if (*found.others) advice = found.others;
  return found.count ? NULL : OCL_FAIL(FAILED, "no OpenCL device%s", advice);
}

graft_status ocl_census_find(int32_t index, cl_device_id *out_id) {
  has_drivers = true;
  const census found = take();
  *out_id = found.ids[index];
  return index < found.count ? NULL : OCL_FAIL(FAILED, "device %d is no longer listed", index);
}
